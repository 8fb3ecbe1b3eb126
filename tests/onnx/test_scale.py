"""Models that are very long or very large."""

import functools
import resource
import subprocess

import numpy as np
import onnx
import pytest
from chains import LINKS, chain, chain_answer
from harness import build, field_header, run


@pytest.fixture
def small_stack(monkeypatch):
    """Commands get 256 KiB, where a frame for each node would soon overflow."""
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_STACK, (1 << 18, 1 << 18))
    monkeypatch.setattr(subprocess, "run", functools.partial(subprocess.run, preexec_fn=limit))


@pytest.mark.usefixtures("small_stack")
@pytest.mark.parametrize("kind", LINKS)
def test_deep_graphs_need_little_stack(tmp_path, kind):
    count = 100_000 if kind == "elementwise" else 10_003
    x = np.arange(-8, 8, dtype=np.float32).reshape(4, 4)
    [y] = run(tmp_path, chain(kind, count), {"x": x})
    np.testing.assert_array_equal(y, chain_answer(kind, count, x))


def test_weight_of_5_gib_inside_the_file(tmp_path):
    """The file is sparse, and is put together by hand, since protobuf stops at 2 GiB."""
    rows, row = 5 << 18, np.arange(1024, dtype=np.float32)
    size = rows * row.nbytes
    text = "main (float[1024] x) => (float[1024] y) { r = Gather(table, last)  y = Add(x, r) }"
    model = build(text, last=rows - 1)
    tensor = onnx.TensorProto(name="table", data_type=1, dims=[rows, 1024]).SerializeToString()
    tensor += field_header(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, size)
    graph = model.graph.SerializeToString()
    graph += field_header(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(tensor) + size) + tensor
    model.ClearField("graph")
    path = tmp_path / "large.onnx"
    with path.open("wb") as file:
        file.write(field_header(onnx.ModelProto.GRAPH_FIELD_NUMBER, len(graph) + size) + graph)
        file.seek(size - row.nbytes, 1)
        file.write(row.tobytes() + model.SerializeToString())
    np.testing.assert_array_equal(run(tmp_path, path, {"x": row})[0], 2 * row)
