"""Passes PyTorch CUDA tensors through BERT-base and back, on PyTorch's own stream.

    TENSORYARD_LIBRARIES=build/lib pytorch_stream.py MODELS

MODELS is a folder written by export_models.py. Exits 1 if a check fails.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from export_models import example_inputs

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples" / "python"))
import tensoryard

OUTPUT = "last_hidden_state"
# About a second of the GPU's clock: far longer than the host needs to enqueue a run.
SLEEP_CYCLES = 2 * 10**9


def report(passed: bool, text: str) -> bool:
    print(f"{'ok    ' if passed else 'FAILED'} {text}", flush=True)
    return passed


def error_of(result: torch.Tensor, expected: torch.Tensor) -> float:
    return float((result.cpu() - expected).norm() / expected.norm())


def check_order(session: Any, inputs: dict[str, Any], expected: torch.Tensor) -> bool:
    """The inputs are written, and the output is read, by work that is only queued."""
    stream = torch.cuda.current_stream()
    late = {name: torch.zeros_like(tensor) for name, tensor in inputs.items()}
    output = torch.zeros(expected.shape, device="cuda")
    session.run(late, {OUTPUT: output}, stream.cuda_stream)
    # PyTorch loads a kernel at its first use, and that waits for the device.
    doubled = output * 2
    torch.cuda._sleep(1)
    session.begin_trace()
    torch.cuda._sleep(SLEEP_CYCLES)
    for name, tensor in late.items():
        tensor.copy_(inputs[name])
    session.run(late, {OUTPUT: output}, stream.cuda_stream)
    torch.mul(output, 2, out=doubled)
    unfinished = not stream.query()
    stream.synchronize()
    error = error_of(doubled / 2, expected)
    events = json.loads(session.end_trace())["traceEvents"]
    kinds = sorted({event["cat"] for event in events if event["ph"] == "X"})
    return all(
        [
            report(unfinished, "the host went on while the stream was busy"),
            report(error < 1e-4, f"error against ONNX Runtime {error:.1e}"),
            report(kinds == ["launch"], f"the trace holds only {kinds}"),
        ]
    )


def check_views(session: Any, inputs: dict[str, Any], expected: torch.Tensor) -> bool:
    """Transposed inputs, and an output that the library allocates and PyTorch then borrows."""
    views = {name: tensor.T.contiguous().T for name, tensor in inputs.items()}
    result = session.run(views, stream=torch.cuda.current_stream().cuda_stream)[OUTPUT]
    output = torch.from_dlpack(result)
    error = error_of(output, expected)
    shared = output.is_cuda and output.data_ptr() == result.memory().address
    return report(error < 1e-4 and shared, f"strided inputs and a lent output: error {error:.1e}")


def time_calls(session: Any, inputs: dict[str, Any], expected: torch.Tensor) -> None:
    outputs = {OUTPUT: torch.empty(expected.shape, device="cuda")}
    times = []
    for _ in range(20):
        start = time.perf_counter()
        session.run(inputs, outputs, torch.cuda.current_stream().cuda_stream)
        times.append(time.perf_counter() - start)
        session.wait()
    print(f"a call takes the host {statistics.median(times) * 1e6:.0f} µs, Python included")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    path = parser.parse_args().models / "bert.onnx"
    arrays = example_inputs("bert", batch=2, padded=True)
    expected = torch.from_numpy(onnxruntime.InferenceSession(path).run(None, arrays)[0])
    session = tensoryard.Session(path, {"core.devices": "cuda:0", "core.fallback": "forbid"})
    inputs = {name: torch.from_numpy(array).cuda() for name, array in arrays.items()}
    torch.cuda.synchronize()
    passed = True
    for name, stream in ("default", torch.cuda.default_stream()), ("side", torch.cuda.Stream()):
        print(f"On PyTorch's {name} stream:")
        with torch.cuda.stream(stream):
            passed &= check_order(session, inputs, expected)
            passed &= check_views(session, inputs, expected)
            time_calls(session, inputs, expected)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
