"""Runs ONNX models with Tensoryard on NumPy arrays and PyTorch tensors, copying neither.

    session = tensoryard.Session("model.onnx", {"core.devices": "cuda:0"})
    logits = torch.from_dlpack(session.run({"pixels": batch})["logits"])

The libraries are found as the dynamic linker finds any, or in the folder TENSORYARD_LIBRARIES.
"""

from .library import Error
from .session import Session
from .tensor import Tensor

__all__ = ["Error", "Session", "Tensor"]
