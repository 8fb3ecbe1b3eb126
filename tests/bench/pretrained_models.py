#!/usr/bin/env python3
"""Exports pretrained models with both of PyTorch's exporters, and compares them with ONNX Runtime.

Prints a row for each model, exporter, device and shape. Fails if an output differs, or if a matmul,
a convolution or attention leaves the device. Files that are already in DIR are used again.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from pretrained_networks import NETWORKS, Inputs, Network

EXPORTERS = ("torchscript", "dynamo")
HEAVY_OPS = ("matmul", "conv", "conv_transpose", "attention")
TOLERANCE = 1e-4


def export(network: Network, exporter: str, path: Path, random: bool, layers: int) -> None:
    import torch

    class Positional(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network.load(random, layers)

        def forward(self, *inputs: torch.Tensor) -> tuple[Any, ...]:
            return network.forward(self.network, *inputs)

    torch.manual_seed(0)
    torch.set_num_threads(1)
    inputs = network.inputs(layers, **network.extents[0])
    axes = {name: network.axes[name.rstrip("_0123456789")] for name in inputs}
    options: dict[str, Any] = {"dynamo": False, "opset_version": 17, "dynamic_axes": axes}
    if exporter == "dynamo":
        shapes = [dict.fromkeys(named, torch.export.Dim.DYNAMIC) for named in axes.values()]
        options = {"dynamo": True, "verbose": False, "dynamic_shapes": (tuple(shapes),)}
    tensors = tuple(torch.from_numpy(value) for value in inputs.values())
    with tempfile.TemporaryDirectory(dir=path.parent) as folder, torch.no_grad():
        warnings.simplefilter("ignore")
        partial = Path(folder) / path.name
        module = Positional().float().eval()
        torch.onnx.export(module, tensors, str(partial), input_names=list(inputs), **options)
        for file in sorted(Path(folder).iterdir(), reverse=True):
            file.replace(path.parent / file.name)


def run_peer(path: Path, inputs: Inputs) -> list[np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return list(onnxruntime.InferenceSession(path, options).run(None, inputs))


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return float("inf")
    wide = expected.astype(np.float64)
    return float(np.linalg.norm(actual - wide) / np.linalg.norm(wide))


def compare(command: list[str], device: str, inputs: Inputs, expected: list[np.ndarray]) -> str:
    """The last cells of a row."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["--devices", device, "--output-dir", folder, "--json"]
        for name, value in inputs.items():
            np.save(f"{folder}/{name}.npy", value)
            arguments += ["--input", f"{name}={folder}/{name}.npy"]
        result = subprocess.run([*command, *arguments], capture_output=True, text=True)
        if result.returncode != 0:
            return f"{result.stderr.strip()} | | | FAILED"
        outputs = [np.load(f"{folder}/output_{number}.npy") for number in range(len(expected))]
    error = np.max([relative_error(*pair) for pair in zip(outputs, expected, strict=True)])
    nodes = json.loads(result.stdout)["plan"]["nodes"]
    heavy = [node["devices"] == [device] for node in nodes if node["op"] in HEAVY_OPS]
    placed = sum(node["devices"] == [device] for node in nodes)
    verdict = "ok" if error < TOLERANCE and heavy and all(heavy) else "FAILED"
    return f"{error:.1e} | {sum(heavy)} of {len(heavy)} | {placed} of {len(nodes)} | {verdict}"


def check(name: str, exporter: str, arguments: argparse.Namespace) -> bool:
    network = NETWORKS[name]
    layers = min(arguments.layers or network.layers, network.layers)
    variant = ("-random" if arguments.random else "") + (f"-{layers}" if arguments.layers else "")
    path = arguments.folder / f"{name}-{exporter}{variant}.onnx"
    if not path.exists():
        export(network, exporter, path, arguments.random, layers)
    command = [str(arguments.bin / "tensoryard"), "run", str(path)]
    rows = []
    for extents in network.extents[1:]:
        inputs = network.inputs(layers, **extents)
        expected = run_peer(path, inputs)
        shape = ", ".join(f"{axis} {extent}" for axis, extent in extents.items())
        for device in arguments.devices.split(","):
            cells = compare(command, device, inputs, expected)
            rows.append(f"| {name} | {exporter} | {shape} | {device} | {cells} |")
            print(rows[-1], flush=True)
    return all(row.endswith("| ok |") for row in rows)


def check_apart(name: str, exporter: str, arguments: argparse.Namespace) -> bool:
    """In a process of its own, since an exporter may crash."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        outcome = process.submit(check, name, exporter, arguments)
    if outcome.exception() is not None:
        print(f"{name} from {exporter}: {outcome.exception()}", file=sys.stderr)
    return outcome.exception() is None and outcome.result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--models", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--exporters", nargs="+", choices=EXPORTERS, default=EXPORTERS)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--devices", default="cpu:0", help="each is checked alone")
    parser.add_argument("--random", action="store_true", help="seeded weights, and no download")
    parser.add_argument("--layers", type=int, help="keeps this many of a transformer's layers")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print("| model | exporter | shape | device | error | products on it | nodes on it | |")
    print("|---" * 8 + "|", flush=True)
    pairs = [(name, exporter) for name in arguments.models for exporter in arguments.exporters]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = list(pool.map(lambda pair: check_apart(pair[0], pair[1], arguments), pairs))
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
