#!/usr/bin/env python3
"""Times Tensoryard's CPU plugin beside ONNX Runtime: the same files, inputs and threads.

The two take turns, and each row is the median over the rounds of each side's median run. The
models are those that export_models.py writes.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime_peer
from export_models import NAMES, example_inputs, input_flags

# ONNX Runtime's workers spin for a while after a run, on the cores that the other side needs.
SETTLING_SECONDS = 0.15
MAX_ERROR = 1e-4


@dataclass
class Row:
    model: str
    batch: int
    threads: int
    tensoryard_ms: float
    onnxruntime_ms: float
    predicted_ms: float
    error: float  # relative L2
    memory_ratio: float  # peak resident memory over weights plus planned activations

    @property
    def ratio(self) -> float:
        return self.tensoryard_ms / self.onnxruntime_ms


def time_peer(session: Any, inputs: dict[str, np.ndarray], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times)


def run_with_peak(command: list[str]) -> tuple[Any, int]:
    """Gives a command's JSON output and its peak resident bytes.

    A small process starts it, since a child inherits its parent's peak.
    """
    launcher = (
        "import os, sys;"
        "_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0);"
        "print(usage.ru_maxrss); sys.exit(status != 0)"
    )
    output = subprocess.check_output([sys.executable, "-S", "-c", launcher, *command], text=True)
    report, kibibytes = output.rsplit(maxsplit=1)
    return json.loads(report), int(kibibytes) * 1024


def measure(options: argparse.Namespace, session: Any, name: str, batch: int, work: Path) -> Row:
    threads = session.get_session_options().intra_op_num_threads
    inputs = example_inputs(name, batch)
    arguments = [str(options.models / f"{name}.onnx"), "--json", "--devices", "cpu:0"]
    arguments += ["--threads", str(threads), "--set", f"plugin.cpu.isa={options.isa}"]
    arguments += input_flags(inputs, work)

    expected = session.run(None, inputs)[0]
    runs = max(3, round(options.seconds * 1e3 / time_peer(session, inputs, 1)))
    bench = [options.program, "bench", *arguments, "--runs", str(runs), "--warmup", "1"]
    ours = []
    theirs = []
    for _ in range(options.rounds):
        time.sleep(SETTLING_SECONDS)
        report, resident = run_with_peak([*bench, "--output-dir", str(work)])
        ours.append(report["median_ms"])
        theirs.append(time_peer(session, inputs, runs))
    difference = np.load(work / "output_0.npy") - expected
    return Row(
        model=name,
        batch=batch,
        threads=threads,
        tensoryard_ms=statistics.median(ours),
        onnxruntime_ms=statistics.median(theirs),
        predicted_ms=report["plan"]["predicted_ms"],
        error=float(np.linalg.norm(difference) / np.linalg.norm(expected)),
        memory_ratio=resident / report["plan"]["devices"][0]["peak_bytes"],
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder that holds NAME.onnx")
    parser.add_argument("--program", default="tensoryard", help="the tensoryard command")
    parser.add_argument("--names", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--threads", nargs="+", type=int, default=[2])
    parser.add_argument("--isa", default="auto", help="plugin.cpu.isa; avx2 holds the peer too")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1, help="of runs in each turn")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    if options.isa.startswith("avx2"):
        onnxruntime_peer.hold_to_avx2(options.program)
    print(f"{onnxruntime_peer.describe()}; times in ms")
    print("model     batch threads  tensoryard  onnxruntime  ratio  predicted    error  memory")
    rows = []
    for threads in options.threads:
        for name in options.names:
            session = onnxruntime_peer.open_session(options.models / f"{name}.onnx", threads)
            for batch in options.batches:
                with tempfile.TemporaryDirectory() as work:
                    row = measure(options, session, name, batch, Path(work))
                rows.append(row)
                print(
                    f"{name:9} {batch:5} {threads:7} {row.tensoryard_ms:11.2f}"
                    f" {row.onnxruntime_ms:12.2f} {row.ratio:6.2f} {row.predicted_ms:10.1f}"
                    f" {row.error:8.1e} {row.memory_ratio:7.2f}",
                    flush=True,
                )
    ratios = [row.ratio for row in rows]
    print(f"geometric mean {statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.2f}")
    if options.json:
        options.json.write_text(json.dumps([asdict(row) for row in rows], indent=2) + "\n")
    if not all(row.error < MAX_ERROR for row in rows):
        print(f"an error is not under {MAX_ERROR}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
