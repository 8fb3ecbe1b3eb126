#!/usr/bin/env python3
"""Checks and times the Vulkan plugin on a real GPU. Exits 1 if a check fails.

MODELS is a folder written by export_models.py. The checks run side by side, and then the timings
one at a time. The times to beat are PyTorch's best on an H100 80GB HBM3, in f16, as the `best`
step of gpu_models.py measures them.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from export_models import NAMES, example_inputs

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "vulkan"))
from large_activation import run_large_activation

PEER_MILLISECONDS = {
    ("resnet50", 1): 0.355,
    ("resnet50", 32): 1.351,
    ("bert", 1): 0.450,
    ("bert", 32): 1.807,
    ("vit", 1): 0.597,
    ("vit", 32): 3.285,
}
TOLERANCES = {"f32": 1e-4, "f16": 1e-2}
SMALL_DIT = ["--width", "512", "--heads", "4", "--mlp", "2048", "--tokens", "520"]


def require(condition: object, text: str) -> str:
    if not condition:
        raise AssertionError(text)
    return text


def devices_of(plan: Any) -> set[str]:
    return {device for node in plan["nodes"] for device in node["devices"]}


class Bench:
    def __init__(self, arguments: argparse.Namespace, work: Path) -> None:
        self.programs: Path = arguments.bin
        self.models: Path = arguments.models
        self.device: str = arguments.device
        self.work = work
        self.forbid = ["--set", "core.fallback=forbid"]
        self.alone = ["--devices", self.device, *self.forbid]

    def call(self, program: str, *arguments: object) -> Any:
        command = [str(self.programs / program), *map(str, arguments), "--json"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        require(done.returncode == 0, f"status {done.returncode}: {done.stderr[-600:]}")
        return json.loads(done.stdout)

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.work))

    def model_arguments(self, name: str, inputs: dict[str, np.ndarray]) -> list[object]:
        folder = self.folder()
        arguments: list[object] = [self.models / f"{name}.onnx"]
        for key, value in inputs.items():
            np.save(folder / f"{key}.npy", value)
            arguments += ["--input", f"{key}={folder / key}.npy"]
        return arguments

    def compare(self, name: str, batch: int, precision: str, flags: list[str]) -> tuple[Any, str]:
        inputs = example_inputs(name, batch, padded=True)
        folder = self.folder()
        report = self.call(
            "tensoryard", "run", *self.model_arguments(name, inputs), *flags,
            "--precision", precision, "--output-dir", folder,
        )  # fmt: skip
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 2
        session = onnxruntime.InferenceSession(self.models / f"{name}.onnx", options)
        # Samples are independent, and the last two lie at the tiles' edges.
        expected = session.run(None, {key: value[-2:] for key, value in inputs.items()})[0]
        actual = np.load(folder / "output_0.npy")[-2:]
        error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        return report["plan"], require(error < TOLERANCES[precision], f"error {error:.1e}")

    def model(self, name: str, batch: int, precision: str) -> str:
        plan, error = self.compare(name, batch, precision, self.alone)
        return require(devices_of(plan) == {self.device}, f"{error} on {devices_of(plan)}")

    def example(self, program: str, *flags: str) -> str:
        saved = self.folder() / "result"
        self.call(program, *flags, "--devices", "cpu:0", "--runs", 1, "--output", saved)
        report = self.call(program, *flags, *self.alone, "--runs", 1, "--expect", saved)
        used = devices_of(report["plan"])
        return require(
            used == {self.device}, f"error {report['error']:.1e} from the CPU's, on {used}"
        )

    def large(self, mebibytes: int, whole: bool) -> str:
        plan = run_large_activation(
            self.programs / "tensoryard", self.folder(), mebibytes, self.alone
        )
        chunks = max(node["chunks"] for node in plan["nodes"])
        largest = plan["devices"][0]["largest_binding"]
        return require(
            devices_of(plan) == {self.device} and (chunks == 1) == whole,
            f"{chunks} chunks on {devices_of(plan)}, largest binding {largest >> 20} MiB",
        )

    def three_plugins(self) -> str:
        named = ["cuda:0", self.device, "cpu:0"]
        flags = [
            "--devices",
            ",".join(named),
            "--set",
            "plan.strategy=layer",
            "--set",
            "plan.split=1,1,1",
        ]
        plan, error = self.compare("bert", 2, "f32", [*flags, *self.forbid])
        counts = {name: sum(name in node["devices"] for node in plan["nodes"]) for name in named}
        return require(all(counts.values()), f"{error}, nodes {counts}")

    def counted_once(self) -> str:
        """Told to use every device that `auto` offers, a plan uses the GPU under one name."""
        uuids = {d["name"]: d["uuid"] for d in self.call("tensoryard", "devices")["devices"]}
        require(uuids["cuda:0"] == uuids[self.device], f"UUIDs {uuids}")
        model = self.model_arguments("bert", example_inputs("bert"))
        plan = self.call("tensoryard", "plan", *model, "--set", "plan.strategy=layer")
        offered = {device["name"] for device in plan["devices"]} | devices_of(plan)
        return require(len(offered & {"cuda:0", self.device}) == 1, f"auto uses {offered}")

    def checks(self) -> dict[str, Callable[[], str]]:
        checks: dict[str, Callable[[], str]] = {}
        for name, batch in PEER_MILLISECONDS:
            checks[f"{name} f16, batch {batch}"] = partial(self.model, name, batch, "f16")
        checks["minilm f16, batch 2"] = partial(self.model, "minilm", 2, "f16")
        for name in NAMES:
            checks[f"{name} f32, batch 2"] = partial(self.model, name, 2, "f32")
        return checks | {
            "dit": partial(self.example, "example-dit", *SMALL_DIT),
            "fft": partial(self.example, "example-fft", "--x", "96", "--y", "67", "--z", "128"),
            "1.5 GiB activation": partial(self.large, 1536, True),
            "6 GiB activation": partial(self.large, 6144, False),
            "three plugins": self.three_plugins,
            "one GPU under two plugins": self.counted_once,
        }

    def time_models(self, flags: list[str]) -> None:
        ratios = []
        for (name, batch), peer in PEER_MILLISECONDS.items():
            model = self.model_arguments(name, example_inputs(name, batch))
            # It warms up for a second: under Vulkan, clocks rise only with a steady load.
            report = self.call(
                "tensoryard",
                "bench",
                *model,
                *self.alone,
                *flags,
                "--precision",
                "f16",
                "--warmup",
                int(600 / peer),
                "--runs",
                100,
            )
            time = report["median_ms"]
            ratios.append(time / peer)
            line = f"{name} f16, batch {batch}: {time:.3f} ms, {ratios[-1]:.2f}x the peer"
            print(f"{line}, predicted {report['plan']['predicted_ms'] / time:.2f}x", flush=True)
        print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}x")

    def time_examples(self) -> None:
        for program in ("example-dit", "example-fft"):
            report = self.call(program, *self.alone, "--runs", 5)
            print(f"{program}: {report['median_ms']:.2f} ms on {devices_of(report['plan'])}")


def attempt(check: Callable[[], str]) -> str:
    try:
        return f"ok: {check()}"
    except (AssertionError, KeyError, OSError, subprocess.SubprocessError) as failure:
        return f"FAILED: {failure!r}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bin", type=Path, help="the folder of tensoryard and the examples")
    parser.add_argument("models", type=Path, metavar="MODELS")
    parser.add_argument("--device", default="vulkan:0")
    parser.add_argument("--only", choices=["checks", "times"])
    parser.add_argument("--set", action="append", default=[], help="a setting for the timings")
    arguments = parser.parse_args()
    failed = False
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(12) as pool:
        bench = Bench(arguments, Path(work))
        checks = bench.checks() if arguments.only != "times" else {}
        for name, verdict in zip(checks, pool.map(attempt, checks.values()), strict=True):
            print(f"{name}: {verdict}", flush=True)
            failed |= verdict.startswith("FAILED")
        if arguments.only != "checks":
            bench.time_models([f"--set={setting}" for setting in arguments.set])
            bench.time_examples()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
