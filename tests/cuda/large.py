"""Kernels are right to the end of a tensor of more than 2^31 elements, with an axis over 65,535.

    large.py TENSORYARD [DEVICE]

Skipped without the device, or without room on it.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ROWS, COLUMNS, PROJECTED = 66000, 32768, 16
NEEDED_BYTES = 32 << 30
SKIPPED = 77
OUTPUTS = ("projected", "peaks", "normalised_peaks", "column_peaks")
OUTPUTS += ("gathered", "totals", "pooled")
PADDING, WINDOW = 64, 64


def write_model(path: Path, weights: np.ndarray) -> None:
    nodes = [
        helper.make_node("Mul", ["x", "y"], ["product"]),
        helper.make_node("Relu", ["product"], ["large"]),
        helper.make_node("MatMul", ["large", "weights"], ["projected"]),
        helper.make_node("Softmax", ["large"], ["shares"], axis=1),
        helper.make_node("ReduceMax", ["shares"], ["peaks"], axes=[1]),
        helper.make_node("LayerNormalization", ["large", "scale"], ["normalised"]),
        helper.make_node("ReduceMax", ["normalised"], ["normalised_peaks"], axes=[1]),
        helper.make_node("ReduceMax", ["large"], ["column_peaks"], axes=[0]),
        helper.make_node("Gather", ["large", "last_rows"], ["gathered"]),
        helper.make_node("CumSum", ["large", "one"], ["running"]),
        helper.make_node("ReduceMax", ["running"], ["totals"], axes=[1]),
        helper.make_node("Pad", ["large", "pads"], ["padded"], mode="edge"),
        helper.make_node("Unsqueeze", ["padded", "ones"], ["lines"]),
        helper.make_node(
            "AveragePool", ["lines"], ["pooled"], kernel_shape=[WINDOW], strides=[8192]
        ),
    ]
    shapes = {"x": [ROWS, 1], "y": [1, COLUMNS]}
    graph = helper.make_graph(
        nodes,
        "large",
        [helper.make_tensor_value_info(key, TensorProto.FLOAT, shapes[key]) for key in shapes],
        [helper.make_tensor_value_info(key, TensorProto.FLOAT, None) for key in OUTPUTS],
        [
            numpy_helper.from_array(weights, "weights"),
            numpy_helper.from_array(np.ones(COLUMNS, np.float32), "scale"),
            numpy_helper.from_array(np.arange(ROWS - 256, ROWS), "last_rows"),
            numpy_helper.from_array(np.array(1), "one"),
            numpy_helper.from_array(np.array([1]), "ones"),
            numpy_helper.from_array(np.array([0, 0, 0, PADDING]), "pads"),
        ],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def expected_tails(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """The last rows of each output. These lie past element 2^31 of the large tensor."""
    large = np.maximum(x[-256:].astype(np.float64) * y, 0)
    shares = np.exp(large) / np.exp(large).sum(1, keepdims=True)
    spread = np.sqrt(large.var(1, keepdims=True) + 1e-5)
    normalised = (large - large.mean(1, keepdims=True)) / spread
    peaks = [values.max(1, keepdims=True) for values in (shares, normalised)]
    column_peaks = np.maximum(np.maximum(x.max() * y, x.min() * y), 0)
    padded = np.pad(large, ((0, 0), (0, PADDING)), mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, WINDOW, 1)[:, ::8192]
    pooled = windows.mean(2)[:, np.newaxis]
    return [large @ weights, *peaks, column_peaks, large, large.sum(1, keepdims=True), pooled]


def main() -> int:
    program, device = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "cuda:0"
    listing = subprocess.run([program, "devices", "--json"], capture_output=True, check=True)
    room = {each["name"]: each["available"] for each in json.loads(listing.stdout)["devices"]}
    if (room.get(device) or 0) < NEEDED_BYTES:
        print(f"skipped: there is no {device} with {NEEDED_BYTES >> 30} GiB free")
        return SKIPPED
    generator = np.random.default_rng(0)
    x, y, weights = (
        generator.uniform(-2, 2, shape).astype(np.float32)
        for shape in ((ROWS, 1), (1, COLUMNS), (COLUMNS, PROJECTED))
    )
    x[-1] = 2.5
    failures = 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_model(folder / "large.onnx", weights)
        command = [program, "run", f"{folder}/large.onnx", "--output-dir", name]
        command += ["--devices", device, "--set", "core.fallback=forbid"]
        for key, value in {"x": x, "y": y}.items():
            np.save(folder / key, value)
            command += ["--input", f"{key}={folder / key}.npy"]
        for precision, tolerance in (("f32", 1e-4), ("f16", 1e-2)):
            subprocess.run(
                [*command, "--precision", precision], stdout=subprocess.DEVNULL, check=True
            )
            for index, expected in enumerate(expected_tails(x, y, weights)):
                actual = np.load(folder / f"output_{index}.npy")[-len(expected) :]
                error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
                print(f"{precision} {OUTPUTS[index]}: error {error:.1e}")
                failures += not error < tolerance
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
