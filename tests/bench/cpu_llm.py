#!/usr/bin/env python3
"""Times tensoryard-llm on the CPU beside llama.cpp's llama-bench: the same file and threads.

The two take turns. Each figure is the median over the rounds, and a ratio is Tensoryard's figure
over llama.cpp's. A model that the folder lacks is first written with random weights.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

MAX_MEMORY_RATIO = 1.1


@dataclass
class Figures:
    prefill: float  # tokens a second
    decode: float
    peak_mib: float  # resident, mapped pages of the file included


@dataclass
class Row:
    type: str
    threads: int
    ours: Figures
    theirs: Figures

    def ratio(self, figure: str) -> float:
        return float(getattr(self.ours, figure) / getattr(self.theirs, figure))

    @property
    def meets_target(self) -> bool:
        fast = min(self.ratio("prefill"), self.ratio("decode")) >= 1
        return fast and self.ratio("peak_mib") <= MAX_MEMORY_RATIO


def run(command: list[str]) -> tuple[Any, float]:
    """Gives a command's JSON output and its peak resident MiB."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        child = subprocess.Popen(command, stdout=output, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if child.returncode != 0:
            sys.exit(f"{shlex.join(command)} failed:\n{errors.read().decode(errors='replace')}")
        return json.load(output), usage.ru_maxrss / 1024


def time_ours(options: argparse.Namespace, model: Path, threads: int) -> Figures:
    command = [*shlex.split(options.program), str(model), "--bench", "--json", "--devices", "cpu:0"]
    command += ["--threads", str(threads), "--runs", str(options.runs)]
    command += ["--prefill", str(options.prefill), "--tokens", str(options.tokens)]
    result, peak = run([*command, "--set", f"plugin.cpu.isa={options.isa}"])
    return Figures(result["prefill_tokens_per_second"], result["decode_tokens_per_second"], peak)


def time_theirs(options: argparse.Namespace, model: Path, threads: int) -> Figures:
    command = [*shlex.split(options.peer), "-m", str(model), "-o", "json", "-ngl", "0"]
    command += ["-t", str(threads), "-r", str(options.runs)]
    (prefill, decode), peak = run([*command, "-p", str(options.prefill), "-n", str(options.tokens)])
    return Figures(
        statistics.median(prefill["samples_ts"]), statistics.median(decode["samples_ts"]), peak
    )


def median(rounds: list[Figures]) -> Figures:
    return Figures(
        statistics.median(figures.prefill for figures in rounds),
        statistics.median(figures.decode for figures in rounds),
        statistics.median(figures.peak_mib for figures in rounds),
    )


def measure(options: argparse.Namespace, type_name: str, threads: int) -> Row:
    model = options.models / f"{options.shape}-{type_name}.gguf"
    if not model.exists():
        options.models.mkdir(parents=True, exist_ok=True)
        writer = Path(__file__).with_name("random_gguf.py")
        subprocess.run([sys.executable, writer, options.shape, type_name, model], check=True)
    ours = []
    theirs = []
    for _ in range(options.rounds):
        ours.append(time_ours(options, model, threads))
        theirs.append(time_theirs(options, model, threads))
    return Row(type_name, threads, median(ours), median(theirs))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder that holds SHAPE-TYPE.gguf")
    parser.add_argument("--program", default="tensoryard-llm", help="with any further arguments")
    parser.add_argument("--peer", default="llama-bench", help="with any further arguments")
    parser.add_argument("--shape", default="llama3-1b", help="one of random_gguf.py's")
    parser.add_argument("--types", nargs="+", default=["Q4_0", "Q4_K", "Q8_0"])
    parser.add_argument("--threads", nargs="+", type=int, default=[2])
    parser.add_argument("--isa", default="auto", help="plugin.cpu.isa")
    parser.add_argument("--prefill", type=int, default=512, help="tokens in the prompt")
    parser.add_argument("--tokens", type=int, default=128, help="tokens to decode")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--runs", type=int, default=1, help="timed, in each turn")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    options = parser.parse_args()
    if min(options.prefill, options.tokens, options.rounds, options.runs) < 1:
        parser.error("--prefill, --tokens, --rounds and --runs must be at least 1")
    return options


def main() -> int:
    options = parse_options()
    print("Tensoryard, llama.cpp and their ratio")
    print(f"type  threads {'prefill, tokens/s':>23}{'decode, tokens/s':>23}{'peak MiB':>23}")
    rows = []
    for threads in options.threads:
        for type_name in options.types:
            row = measure(options, type_name, threads)
            rows.append(row)
            cells = "".join(
                f"{ours:9.1f}{getattr(row.theirs, figure):8.1f}{row.ratio(figure):6.2f}"
                for figure, ours in asdict(row.ours).items()
            )
            print(f"{type_name:5} {threads:7} {cells}", flush=True)
    if options.json:
        options.json.write_text(json.dumps([asdict(row) for row in rows], indent=2) + "\n")
    if not all(row.meets_target for row in rows):
        print(f"a row is slower, or takes over {MAX_MEMORY_RATIO}x the memory", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
