#!/usr/bin/env python3
"""Quantises resnet18 with ONNX Runtime's tools, and runs it on the simulated NPU beside the CPU.

Compares the logits with both of ONNX Runtime's ways to run a QDQ model, in steps of the output's
scale. Fails if a convolution leaves the NPU, or if the result is further from the nearer of those
than they are from each other. MODEL is a resnet18 that pretrained_models.py wrote.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "vendor"))
from qdq import output_step, quantise, run_peer  # noqa: E402

NPU = ["--devices", "sim:npu,cpu:0", "--set", "device.sim:npu.npu=on"]


def image(seed: int) -> dict[str, np.ndarray]:
    """Patches at three scales, which excite the network more as a photograph does than noise."""
    generator = np.random.default_rng(seed)
    layers = [
        np.kron(generator.standard_normal((1, 3, 224 // size, 224 // size)), np.ones((size, size)))
        for size in (4, 16, 56)
    ]
    return {"image": (np.sum(layers, axis=0) / 2).astype(np.float32)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    arguments = parser.parse_args()
    command = str(arguments.bin / "tensoryard")
    feed = image(0)
    with tempfile.TemporaryDirectory() as folder:
        samples = [image(seed) for seed in range(1, 9)]
        model = quantise(arguments.model, Path(folder) / "qdq.onnx", samples, per_channel=True)
        np.save(f"{folder}/image.npy", feed["image"])
        run = [command, "run", model, "--input", f"{folder}/image.npy", "--output-dir", folder]
        plan = json.loads(subprocess.check_output([*run, *NPU, "--json"]))["plan"]
        step = output_step(model)
        results = [
            np.load(f"{folder}/output_0.npy"),
            run_peer(model, feed),
            run_peer(model, feed, True),
        ]
    ours, floats, integers = (np.rint(result / step) for result in results)

    places = [node["devices"] for node in plan["nodes"] if node["op"] == "conv"]
    print(f"{places.count(['sim:npu'])} of {len(places)} convolutions are on the NPU")
    distances = []
    for title, left, right in (
        ("ours, and ONNX Runtime in floats", ours, floats),
        ("ours, and ONNX Runtime in integers", ours, integers),
        ("ONNX Runtime's two", floats, integers),
    ):
        steps = abs(left - right)
        distances.append(steps.max())
        print(
            f"{title}: {(steps == 0).sum()} logits equal, and at most {steps.max():.0f} steps apart"
        )
    print(f"top class: {ours.argmax()}, {floats.argmax()} and {integers.argmax()}")
    on_npu = places == [["sim:npu"]] * 20
    return int(not on_npu or min(distances[:2]) > max(distances[2], 1))


if __name__ == "__main__":
    sys.exit(main())
