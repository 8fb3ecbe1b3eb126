"""ONNX Runtime as the CPU benchmarks' peer.

It reads the processor's features once, so it is imported only after `hold_to_avx2` had its chance.
"""

from __future__ import annotations

import ctypes
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np


def open_session(model: Path, threads: int) -> Any:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])


def vector_lanes() -> int:
    """The floats in its kernels' vectors, to which it pads a convolution's filters."""
    import onnx
    import onnxruntime

    text = """<ir_version: 8, opset_import: ["" : 17]>
              lanes (float[1, 16, 8, 8] image) => (float[1, 1, 8, 8] out)
              { out = Conv(image, filter) }"""
    model = onnx.parser.parse_model(text)
    weights = np.ones((1, 16, 1, 1), dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "filter"))
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.log_severity_level = 3
    with tempfile.NamedTemporaryFile(suffix=".onnx") as optimised:
        settings.optimized_model_filepath = optimised.name
        onnxruntime.InferenceSession(model.SerializeToString(), settings)
        return int(onnx.load(optimised.name).graph.initializer[0].dims[0])


def describe() -> str:
    import onnxruntime

    return f"ONNX Runtime {onnxruntime.__version__}, with vectors of {vector_lanes()} floats"


def hold_to_avx2(program: str) -> None:
    """It has no setting for this, so AVX-512 is hidden from the whole process."""
    if "avx512f" not in Path("/proc/cpuinfo").read_text():
        return
    library = Path(shutil.which(program) or program).with_name("bench-hide-avx512.so")
    if not library.exists():
        sys.exit(f"{library} is missing: --program must be in a build with the tests")
    if not ctypes.CDLL(str(library.resolve())).hide_avx512():
        sys.exit("ONNX Runtime cannot be held to AVX2: this machine cannot trap CPUID")
    if vector_lanes() != 8:
        sys.exit("ONNX Runtime still uses AVX-512")
