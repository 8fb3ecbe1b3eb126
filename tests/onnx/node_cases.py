#!/usr/bin/env python3
"""Runs the node cases that the installed onnx package ships, on one device.

Fails if any case crashes, gives a wrong answer, or stops for another reason than a refusal.
"""

from __future__ import annotations

import argparse
import collections
import fnmatch
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import onnx

ORDINARY_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13}
NOT_PLAIN = {"If", "Loop", "Scan", "NonZero", "Unique", "Compress", "NonMaxSuppression"}
NOT_PLAIN |= {"Bernoulli", "RandomUniformLike"}
ACCEPTED = ("passed", "refused", "unplaced")
BAD_SETTINGS = 2


@dataclass
class Case:
    folder: Path
    op: str
    plain: bool
    verdict: str = ""
    reason: str = ""


def read_case(folder: Path) -> Case:
    model = onnx.load(folder / "model.onnx")
    graph = model.graph
    ports = [*graph.input, *graph.output]
    drops_at_random = "training_dropout" in folder.name and "zero_ratio" not in folder.name
    plain = (
        all(port.type.tensor_type.elem_type in ORDINARY_TYPES for port in ports)
        and not any(opset.domain for opset in model.opset_import)
        and not any(node.op_type in NOT_PLAIN for node in graph.node)
        and not drops_at_random
    )
    return Case(folder, graph.node[0].op_type if len(graph.node) == 1 else "(expanded)", plain)


def run_cases(command: list[str], cases: list[Case]) -> None:
    """Fills in the verdicts, starting the runner again after a case that ends it."""
    while cases:
        folders = [str(case.folder) for case in cases]
        result = subprocess.run([*command, *folders], capture_output=True, errors="replace")
        lines = result.stdout.splitlines()
        if result.returncode == BAD_SETTINGS and not lines:
            sys.exit(result.stderr)
        if result.returncode != 0:
            lines = lines[: len(cases) - 1]
            lines.append(f"crashed status {result.returncode}: {result.stderr[:2000]}")
        for case, line in zip(cases, lines, strict=False):
            case.verdict, _, case.reason = line.partition(" ")
        cases = cases[len(lines) :]


def save_verdicts(path: Path, devices: str, cases: list[Case]) -> None:
    rows = [[case.folder.name, case.op, case.plain, case.verdict, case.reason] for case in cases]
    path.write_text(json.dumps({"devices": devices, "cases": rows}))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="such as test_conv*; all by default")
    parser.add_argument("--bin", type=Path, default=os.environ.get("TENSORYARD_BIN", "build/bin"))
    parser.add_argument(
        "--cases", type=Path, default=Path(onnx.__file__).parent / "backend/test/data/node"
    )
    parser.add_argument("--devices", default="cpu:0")
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--at-least", type=int, default=1, help="plain cases that must pass")
    parser.add_argument("--verbose", action="store_true", help="list the refusals too")
    parser.add_argument("--save", type=Path, metavar="FILE", help="the verdicts, for op_table.py")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    folders = sorted(arguments.cases.resolve().glob("test_*"))
    if not folders:
        print(f"skipped: there are no cases in {arguments.cases}")
        return 77
    cases = [
        read_case(folder)
        for folder in folders
        if any(fnmatch.fnmatch(folder.name, pattern) for pattern in arguments.patterns or ["*"])
    ]
    settings = [f"core.devices={arguments.devices}", "core.fallback=forbid", *arguments.set]
    command = [str(arguments.bin / "run-onnx-cases"), *settings]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        shares = [cases[first :: arguments.jobs] for first in range(arguments.jobs)]
        list(pool.map(lambda share: run_cases(command, share), shares))

    for case in cases:
        if case.verdict not in ACCEPTED or (arguments.verbose and case.verdict != "passed"):
            print(f"{case.folder.name}: {case.verdict}: {case.reason}")
    plain = [case for case in cases if case.plain]
    if arguments.save:
        save_verdicts(arguments.save, arguments.devices, cases)
    for title, group in (("plain cases", plain), ("cases in all", cases)):
        counts = collections.Counter(case.verdict for case in group)
        summary = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
        print(f"{arguments.devices}, {len(group)} {title}: {summary}")
    enough = sum(case.verdict == "passed" for case in plain) >= arguments.at_least
    return 0 if enough and all(case.verdict in ACCEPTED for case in cases) else 1


if __name__ == "__main__":
    sys.exit(main())
