"""examples/python, and through it DLPack, against NumPy."""

import gc
import importlib
import os
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

os.environ["TENSORYARD_LIBRARIES"] = str(Path(os.environ["TENSORYARD_PLUGINS"]).parents[1])
sys.path.insert(0, str(Path(os.environ["TENSORYARD_SOURCE"], "examples", "python")))
tensoryard = importlib.import_module("tensoryard")

WEIGHT = np.random.default_rng(0).standard_normal((8, 5), dtype=np.float32)
X = np.random.default_rng(1).standard_normal((6, 8), dtype=np.float32)
CPU = {"core.devices": "cpu"}


def open_session(folder, nodes, element_type, weights=(), settings=CPU):
    ports = [[helper.make_tensor_value_info(name, element_type, ["m", None])] for name in "xy"]
    graph = helper.make_graph(nodes, "test", *ports, list(weights))
    onnx.save(helper.make_model(graph), folder / "model.onnx")
    return tensoryard.Session(folder / "model.onnx", settings)


@pytest.fixture(params=[CPU, {"core.devices": "sim", "device.sim:a.kind": "discrete"}])
def product(request, tmp_path):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    weights = [numpy_helper.from_array(WEIGHT, "w")]
    return open_session(tmp_path, nodes, TensorProto.FLOAT, weights, request.param)


def assert_product(result, x):
    np.testing.assert_allclose(result, x @ WEIGHT, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "x",
    [X, np.asfortranarray(X), X[::-2, ::-1], np.broadcast_to(X[0], (4, 8)), X[:0]],
    ids=["dense", "transposed", "backwards", "broadcast and read-only", "empty"],
)
def test_any_view_is_an_input(product, x):
    assert_product(np.from_dlpack(product.run({"x": x})["y"]), x)


def test_a_result_is_written_into_the_callers_array(product):
    whole = np.zeros((6, 12), np.float32)
    result = product.run({"x": X}, {"y": whole[:, 2:12:2]})["y"]
    assert_product(whole[:, 2::2], X)
    assert not whole[:, 1::2].any() and not whole[:, 0].any()
    assert np.shares_memory(np.from_dlpack(result), whole)


def test_a_result_is_shared_and_outlives_its_session(tmp_path):
    session = open_session(tmp_path, [helper.make_node("Neg", ["x"], ["y"])], TensorProto.FLOAT)
    result = session.run({"x": X})["y"]
    array = np.from_dlpack(result)
    assert array.ctypes.data == result.memory().address
    del session, result
    gc.collect()
    np.testing.assert_array_equal(array, -X)


@pytest.mark.parametrize("kind", "f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8 ?".split())
def test_every_type_passes_both_ways(tmp_path, kind):
    x = (np.arange(12).reshape(3, 4) % 5).astype(kind)
    nodes = [helper.make_node("Transpose", ["x"], ["y"])]
    session = open_session(tmp_path, nodes, helper.np_dtype_to_tensor_dtype(x.dtype))
    np.testing.assert_array_equal(np.from_dlpack(session.run({"x": x})["y"]), x.T, strict=True)


class BeforeVersions:
    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def test_the_unversioned_form_passes_both_ways(product):
    assert_product(np.from_dlpack(BeforeVersions(product.run({"x": BeforeVersions(X)})["y"])), X)


def test_arrays_are_given_back(product):
    x, y = X.copy(), np.empty((6, 5), np.float32)
    references = weakref.ref(x), weakref.ref(y)
    result = product.run({"x": x}, {"y": y})["y"]
    unused = result.__dlpack__(max_version=(1, 0)), result.__dlpack__()
    del x, y, result
    assert references[0]() is None and references[1]() is not None
    del unused
    assert references[1]() is None


def test_a_library_that_refuses_a_result_gives_its_own_error(tmp_path):
    nodes = [helper.make_node("Cast", ["x"], ["y"], to=TensorProto.BFLOAT16)]
    ports = [
        [helper.make_tensor_value_info(name, element_type, X.shape)]
        for name, element_type in (("x", TensorProto.FLOAT), ("y", TensorProto.BFLOAT16))
    ]
    onnx.save(helper.make_model(helper.make_graph(nodes, "test", *ports)), tmp_path / "model.onnx")
    session = tensoryard.Session(tmp_path / "model.onnx", CPU)
    with pytest.raises((BufferError, RuntimeError), match="dtype"):
        np.from_dlpack(session.run({"x": X})["y"])


def test_mistakes_raise_with_their_cause(product):
    with pytest.raises(tensoryard.Error, match="f64"):
        product.run({"x": X.astype(np.float64)})
    with pytest.raises(tensoryard.Error, match="128 bits"):
        product.run({"x": X.astype(np.complex128)})
    frozen = np.zeros((6, 5), np.float32)
    frozen.flags.writeable = False
    with pytest.raises(tensoryard.Error, match="read-only"):
        product.run({"x": X}, {"y": frozen})
    with pytest.raises(ValueError, match="takes"):
        product.run({"input": X})
    assert_product(np.from_dlpack(product.run({"x": X})["y"]), X)
    assert "single" in product.plan()


def test_another_thread_cancels_a_run(tmp_path):
    steps = 200
    names = ["x", *(f"t{index}" for index in range(1, steps)), "y"]
    nodes = [helper.make_node("Softmax", [names[i]], [names[i + 1]]) for i in range(steps)]
    slow = {"core.devices": "sim", "device.sim:a.delay": "1 s", "device.sim:a.node_cost": "1 s"}
    session = open_session(tmp_path, nodes, TensorProto.FLOAT, settings=slow)
    threading.Timer(0.5, session.cancel).start()
    with pytest.raises(tensoryard.Error, match="cancelled"):
        session.run({"x": X})


def test_pytorch_tensors_are_shared_too(product):
    torch = pytest.importorskip("torch")
    y = torch.empty(6, 5)
    result = torch.from_dlpack(product.run({"x": torch.from_numpy(X)}, {"y": y})["y"])
    assert result.data_ptr() == y.data_ptr()
    assert_product(y.numpy(), X)
