#!/usr/bin/env python3
"""Times a model's first result, with the file and the drivers' caches warm.

Tensoryard's time is that of `tensoryard run`, from the start of the process to its exit. On cpu:0
it takes turns with ONNX Runtime, whose time is only that of creating a session and running it once,
in a new process that has already imported it.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import onnxruntime_peer
from export_models import NAMES, example_inputs, input_flags


def time_ours(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def time_peer(model: Path, threads: int) -> float:
    import onnxruntime  # noqa: F401

    inputs = example_inputs(model.stem)
    start = time.perf_counter()
    session = onnxruntime_peer.open_session(model, threads)
    session.run(None, inputs)
    return time.perf_counter() - start


def summary(times: list[float]) -> str:
    each = " ".join(f"{seconds * 1e3:.0f}" for seconds in times)
    return f"{statistics.median(times) * 1e3:.0f} ms (of {each})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder that holds NAME.onnx")
    parser.add_argument("--program", default="tensoryard", help="the tensoryard command")
    parser.add_argument("--name", choices=NAMES, default="minilm")
    parser.add_argument("--device", default="cpu:0")
    parser.add_argument("--precision", default="f32")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7, help="timed, after one that is not")
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    model = options.models / f"{options.name}.onnx"
    command = [options.program, "run", str(model), "--devices", options.device]
    command += ["--precision", options.precision, "--threads", str(options.threads)]
    command += [word for each in ["core.fallback=forbid", *options.set] for word in ("--set", each)]
    ours = []
    theirs = []
    with tempfile.TemporaryDirectory() as work:
        command += input_flags(example_inputs(options.name), Path(work))
        for _ in range(options.rounds + 1):
            ours.append(time_ours(command))
            if options.device == "cpu:0":
                with ProcessPoolExecutor(1) as process:
                    theirs.append(process.submit(time_peer, model, options.threads).result())
    print(f"{options.name} on {options.device}: {summary(ours[1:])}")
    if theirs:
        print(f"ONNX Runtime: {summary(theirs[1:])}")
        print(f"ratio {statistics.median(ours[1:]) / statistics.median(theirs[1:]):.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
