#!/usr/bin/env python3
"""Shows how the CPU time and the memory of `tensoryard run` grow with a model's length and weight.

Each model is loaded, planned and run once with a stack of 256 KiB, beside ONNX Runtime on request.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

sys.path.insert(0, str(Path(__file__).parents[1] / "onnx"))
from chains import LINKS, chain  # noqa: E402

WIDTH = 4096
PEER = """import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
onnxruntime.InferenceSession(sys.argv[1], options).run(None, {"x": numpy.load(sys.argv[2])})"""


def save_heavy(path: Path, layers: int) -> np.ndarray:
    """A chain of products with 64 MiB of external data each. Returns an input."""
    model = chain("elementwise", 0)
    graph = model.graph
    del graph.node[:]
    for port in (graph.input[0], graph.output[0]):
        port.type.tensor_type.shape.dim[1].dim_value = WIDTH
    weight = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5
    names = ["x", *(f"v{i}" for i in range(1, layers)), "y"]
    with path.with_suffix(".data").open("wb") as file:
        for i in range(layers):
            tensor = graph.initializer.add(name=f"w{i}", data_type=1, dims=weight.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=path.with_suffix(".data").name)
            tensor.external_data.add(key="offset", value=str(file.tell()))
            tensor.external_data.add(key="length", value=str(weight.nbytes))
            weight.tofile(file)
            graph.node.add(op_type="MatMul", input=[names[i], tensor.name], output=[names[i + 1]])
    onnx.save(model, path)
    return np.ones((4, WIDTH), np.float32)


def measure(command: list[str]) -> str:
    """GNU time starts it, since a child's peak memory begins at that of its parent."""
    timed = ["/usr/bin/time", "--format", "%U %S %M", "timeout", "60", *command]
    result = subprocess.run(timed, capture_output=True, text=True)
    if result.returncode != 0:
        return f"status {result.returncode} |"
    user, system, kibibytes = map(float, result.stderr.splitlines()[-1].split())
    return f"{user:.2f} + {system:.2f} | {kibibytes / 1024:.0f}"


def report(title: str, path: Path, value: np.ndarray, arguments: argparse.Namespace) -> None:
    data = str(path.with_suffix(".npy"))
    np.save(data, value)
    command = ["prlimit", "--stack=262144", str(arguments.bin / "tensoryard"), "run", str(path)]
    cells = measure([*command, "--input", data, "--devices", "cpu:0", "--threads", "1"])
    if arguments.peer:
        cells += " | " + measure([sys.executable, "-c", PEER, str(path), data])
    print(f"| {title} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--chains", nargs="*", choices=LINKS, default=list(LINKS))
    parser.add_argument("--nodes", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--layers", nargs="*", type=int, default=[12, 48], help="of 64 MiB each")
    parser.add_argument("--peer", action="store_true")
    arguments = parser.parse_args()
    print(
        "| model | user + system seconds | MiB |"
        + " ONNX Runtime's seconds | MiB |" * arguments.peer
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        for kind in arguments.chains:
            for nodes in arguments.nodes:
                onnx.save(chain(kind, nodes), path)
                report(f"{nodes} nodes, {kind}", path, np.ones((4, 4), np.float32), arguments)
        for layers in arguments.layers:
            report(f"{layers / 16} GiB of weights", path, save_heavy(path, layers), arguments)


if __name__ == "__main__":
    main()
