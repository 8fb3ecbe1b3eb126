"""Builds small models, and runs them through the command and through ONNX Runtime."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

COMMAND = Path(os.environ.get("TENSORYARD_BIN", "build/bin")) / "tensoryard"
BAD_FILE = 2
NOT_IMPLEMENTED = 3

generator = np.random.default_rng(0)


def normal(*shape, scale=1.0, dtype=np.float32):
    return (generator.standard_normal(shape) * scale).astype(dtype)


def build(text, opset=17, **weights):
    """A model from ONNX's text syntax. Functions may use the domain `local`."""
    imports = f'["": {opset}, "local": 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}>\n{text}")
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def field_header(number, size):
    encoded = [number << 3 | 2]
    while size >= 128:
        encoded.append(size & 127 | 128)
        size >>= 7
    return bytes([*encoded, size])


def save(folder, model):
    if isinstance(model, Path):
        return model
    path = folder / "model.onnx"
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return path


def invoke(folder, model, inputs=None, verb="run"):
    arguments = [COMMAND, verb, save(folder, model), "--devices", "cpu:0"]
    arguments += ["--set", "core.probe=inline"]
    for number, (name, value) in enumerate((inputs or {}).items()):
        np.save(folder / f"input_{number}.npy", value)
        arguments += ["--input", f"{name}={folder}/input_{number}.npy"]
    if verb == "run":
        arguments += ["--output-dir", folder / "outputs"]
    return subprocess.run(arguments, capture_output=True, errors="replace", timeout=500)


def run(folder, model, inputs):
    result = invoke(folder, model, inputs)
    assert result.returncode == 0, result.stderr
    count = len(list((folder / "outputs").glob("output_*.npy")))
    return [np.load(folder / "outputs" / f"output_{number}.npy") for number in range(count)]


def refusal(folder, model, status, inputs=None):
    """The one line with which the command turns a model down."""
    result = invoke(folder, model, inputs, verb="run" if inputs else "plan")
    assert result.returncode == status, result.stderr
    assert result.stderr.count("\n") == 1, result.stderr
    return result.stderr


def run_peer(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    # Its rewrites of quantised models change their arithmetic.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, inputs)


def relative_error(actual, expected):
    difference = actual.astype(np.float64) - expected.astype(np.float64)
    return np.linalg.norm(difference) / max(np.linalg.norm(expected.astype(np.float64)), 1e-30)


def assert_agrees(folder, model, inputs, tolerance=1e-5):
    path = save(folder, model)
    for actual, expected in zip(run(folder, path, inputs), run_peer(path, inputs), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert relative_error(actual, expected) < tolerance
