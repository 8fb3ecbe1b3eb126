#!/usr/bin/env python3
"""The benchmark models on one GPU device: their answers, a split with the CPU, and their speed.

Steps, the first three by default:
  answers  the four models under fallback = forbid, in f32 and f16, against ONNX Runtime
  split    each with the device's memory capped below its size, across the device and the CPU
  speed    f16 at batch 1 and 32, beside eager PyTorch on the same GPU
  best     the same beside PyTorch at its best, which takes minutes to compile, and predicted times
  tuned    the same rows before and after tuning them into an empty cache (CUDA only)
  kernels  each kernel's time in those runs, by Nsight Compute (CUDA only)
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import export_models
import numpy as np
import pytorch_peer

TOLERANCES = {"f32": 1e-4, "f16": 1e-2}
TIMED_NAMES = ("resnet50", "bert", "vit")


@dataclass
class Bench:
    program: Path
    device: str
    models: Path
    scratch: Path
    settings: list[str]
    rows: list[tuple[str, int]]
    failures: int = 0

    def fail(self, message: str) -> None:
        self.failures += 1
        print(f"FAILED {message}", flush=True)

    def inputs(self, name: str, batch: int, padded: bool) -> list[str]:
        inputs = export_models.example_inputs(name, batch, padded=padded)
        return export_models.input_flags(inputs, Path(tempfile.mkdtemp(dir=self.scratch)))

    def command(self, verb: str, name: str, *flags: str) -> list[str]:
        settings = [word for each in self.settings for word in ("--set", each)]
        model = str(self.models / f"{name}.onnx")
        return [str(self.program), verb, model, "--set", "core.fallback=forbid", *settings, *flags]

    def output(self, command: list[str]) -> str | None:
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
        if done.returncode != 0:
            self.fail(f"{' '.join(command)}\n{done.stderr[-1500:]}")
            return None
        return done.stdout

    def compare(self, title: str, name: str, batch: int, precision: str, *flags: str) -> list[str]:
        """Runs a model, checks its answer, and returns the devices that its nodes ran on."""
        import onnxruntime

        folder = tempfile.mkdtemp(dir=self.scratch)
        flags += (*self.inputs(name, batch, True), "--precision", precision, "--output-dir", folder)
        report = self.output(self.command("run", name, "--json", *flags))
        if report is None:
            return []
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 4
        session = onnxruntime.InferenceSession(self.models / f"{name}.onnx", options)
        expected = session.run(None, export_models.example_inputs(name, batch, padded=True))[0]
        difference = np.load(Path(folder) / "output_0.npy") - expected
        error = float(np.linalg.norm(difference) / np.linalg.norm(expected))
        nodes = json.loads(report)["plan"]["nodes"]
        devices = sorted({device for node in nodes for device in node["devices"]})
        line = f"{title} {name:8} batch {batch:2} {precision}: error {error:.1e}"
        line += f", {len(nodes)} nodes on {', '.join(devices)}"
        if error < TOLERANCES[precision]:
            print(f"{line}\n", end="", flush=True)
        else:
            self.fail(line)
        return devices

    def timed_flags(self, name: str, batch: int) -> list[str]:
        return [*self.inputs(name, batch, False), "--devices", self.device, "--precision", "f16"]

    def warm_report(self, name: str, batch: int, *flags: str) -> Any:
        # Under Vulkan, clocks rise only with a steady load.
        flags += (*self.timed_flags(name, batch), "--warmup", str(100 + 1000 // batch))
        text = self.output(self.command("bench", name, *flags, "--runs", "200", "--json"))
        return json.loads(text) if text is not None else None


def export_missing(models: Path) -> None:
    def export(name: str) -> None:
        if not (models / f"{name}.onnx").exists():
            command = [sys.executable, export_models.__file__, "--random", str(models), name]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    with ThreadPoolExecutor() as pool:
        list(pool.map(export, export_models.NAMES))


def answers(bench: Bench) -> None:
    def check(case: tuple[str, tuple[int, str]]) -> None:
        name, (batch, precision) = case
        bench.compare("whole", name, batch, precision, "--devices", bench.device)

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(check, product(export_models.NAMES, ((2, "f32"), (1, "f16"), (32, "f16")))))


def split(bench: Bench) -> None:
    def check(name: str) -> None:
        cap = (bench.models / f"{name}.onnx").stat().st_size * 2 // 3
        flags = ["--devices", f"{bench.device},cpu:0", "--set", "plan.weights=resident"]
        flags += ["--set", f"device.{bench.device}.memory={cap}", "--threads", "4"]
        if len(bench.compare(f"capped at {cap >> 20} MiB", name, 2, "f32", *flags)) != 2:
            bench.fail(f"{name} did not run across both devices")
        if name == "bert":
            dimensions = ["--dim", "batch=2", "--dim", "sequence=128"]
            print(bench.output(bench.command("plan", name, *flags, *dimensions)))

    with ThreadPoolExecutor() as pool:
        list(pool.map(check, export_models.NAMES))


def speed(bench: Bench) -> None:
    print("f16, ms            Tensoryard  PyTorch  ratio predicted   load")
    for name, batch in bench.rows:
        flags = [*bench.timed_flags(name, batch), "--runs", "200", "--warmup", "20", "--json"]
        text = bench.output(bench.command("bench", name, *flags))
        if text is None:
            continue
        report = json.loads(text)
        own, peer = report["median_ms"], pytorch_peer.eager_ms(name, batch)
        line = f"{name:9} batch {batch:2} {own:10.3f} {peer:8.3f} {own / peer:6.2f}"
        print(f"{line} {report['plan']['predicted_ms']:9.3f} {report['load_ms']:6.0f}", flush=True)
        if own >= peer:
            bench.fail(f"{name} at batch {batch} is no faster than eager PyTorch")


def best(bench: Bench) -> None:
    print("f16, ms            Tensoryard  graphed compiled  ratio  predicted over measured")
    ratios = []
    for name, batch in bench.rows:
        report = bench.warm_report(name, batch)
        if report is None:
            continue
        own = report["median_ms"]
        graphed = pytorch_peer.graphed_ms(name, batch, compiled=False)
        compiled = pytorch_peer.graphed_ms(name, batch, compiled=True)
        ratios.append(own / min(graphed, compiled))
        line = f"{name:9} batch {batch:2} {own:10.3f} {graphed:8.3f} {compiled:8.3f}"
        print(f"{line} {ratios[-1]:6.2f} {report['plan']['predicted_ms'] / own:10.2f}", flush=True)
    if ratios:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


def tuned(bench: Bench) -> None:
    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=bench.scratch)
    print(
        "f16, ms               untuned    tuned  ratio  measured  changed  predicted over untuned"
    )
    for name, batch in bench.rows:
        before, after = (
            bench.warm_report(name, batch, "--set", f"plugin.cuda.tuning={tuning}")
            for tuning in ("off", "measure")
        )
        if before is None or after is None:
            continue
        old, new = before["median_ms"], after["median_ms"]
        counters = next(each for each in after["devices"] if each["name"] == bench.device)
        line = f"{name:9} batch {batch:2} {old:10.3f} {new:8.3f} {new / old:6.2f}"
        line += f" {counters['measured_nodes']:9} {counters['tuned_nodes']:8}"
        print(f"{line} {before['plan']['predicted_ms'] / old:10.2f}", flush=True)


def kernels(bench: Bench) -> None:
    profiler = ["ncu", "--clock-control", "none", "--cache-control", "none", "--csv"]
    profiler += ["--metrics", "gpu__time_duration.sum", "--print-units", "base"]
    for name, batch in bench.rows:
        flags = [*bench.timed_flags(name, batch), "--set", "plugin.cuda.graphs=false"]
        text = bench.output([*profiler, *bench.command("run", name, *flags)]) or ""
        times = defaultdict(list)
        for row in csv.DictReader(line for line in text.splitlines() if line.startswith('"')):
            microseconds = float(row["Metric Value"].replace(",", "")) / 1e3
            times[row["Kernel Name"], row["Grid Size"].strip("()").split(",")[0]].append(
                microseconds
            )
        print(f"{name} batch {batch}: {sum(map(sum, times.values())):.0f} us in kernels")
        for (kernel, blocks), values in sorted(times.items(), key=lambda item: -sum(item[1])):
            first = " ".join(f"{value:.1f}" for value in values[:16])
            print(
                f"  {kernel:24} {blocks:>6} blocks {len(values):3}x {sum(values):6.0f} us: {first}"
            )


def main() -> int:
    steps = {step.__name__: step for step in (answers, split, speed, best, tuned, kernels)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("program", type=Path, help="the tensoryard command")
    parser.add_argument("device", help="such as cuda:0")
    parser.add_argument("steps", nargs="*", metavar="STEP", help=", ".join(steps))
    parser.add_argument("--models", type=Path, help="missing ones are made with random weights")
    parser.add_argument("--names", nargs="+", choices=TIMED_NAMES, default=TIMED_NAMES)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.steps) - set(steps):
        parser.error(f"there is no step named {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        models = arguments.models or Path(scratch)
        export_missing(models)
        rows = list(product(arguments.names, arguments.batches))
        bench = Bench(
            arguments.program, arguments.device, models, Path(scratch), arguments.set, rows
        )
        for step in arguments.steps or ("answers", "split", "speed"):
            steps[step](bench)
    return 1 if bench.failures else 0


if __name__ == "__main__":
    sys.exit(main())
