"""ONNX's node cases, damaged at random.

Most changes keep the protobuf whole, so that they reach the lowerings.
"""

from __future__ import annotations

import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
INTEGERS = [*range(-3, 10), 64, 2**31 - 1, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 0.3, 1e-30, 1e30, float("inf"), float("nan")]


def read_seed(folder: Path) -> onnx.ModelProto:
    """The case's model, with its small inputs after the first made weights."""
    model = onnx.load(folder / "model.onnx")
    for number, port in list(enumerate(model.graph.input))[1:]:
        if port.type.tensor_type.elem_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.INT64):
            tensor = onnx.load_tensor(folder / f"test_data_set_0/input_{number}.pb")
            if len(tensor.dims) < 2:
                tensor.name = port.name
                model.graph.initializer.append(tensor)
    return model


def changed(chance: random.Random, items: list, pool: list) -> list:
    place = chance.randint(0, len(items))
    removed, added = chance.choice([(1, 1), (1, 1), (1, 0), (0, 1)])
    return items[:place] + chance.choices(pool, k=added) + items[place + removed :]


def change_tensor(chance: random.Random, tensor: onnx.TensorProto) -> None:
    value = numpy_helper.to_array(tensor)
    if value.dtype in (np.int64, np.float32):
        pool = INTEGERS if value.dtype == np.int64 else REALS
        items = changed(chance, value.ravel().tolist(), pool)
        shape = value.shape if len(items) == value.size else -1
        tensor.CopyFrom(
            numpy_helper.from_array(np.array(items, value.dtype).reshape(shape), tensor.name)
        )


def change_attribute(chance: random.Random, attribute: onnx.AttributeProto) -> None:
    if attribute.HasField("i"):
        attribute.i = chance.choice(INTEGERS)
    elif attribute.HasField("f"):
        attribute.f = chance.choice(REALS)
    elif attribute.HasField("s"):
        attribute.s = bytes(changed(chance, list(attribute.s), list(b"ijk,.-> ")))
    elif attribute.HasField("t"):
        change_tensor(chance, attribute.t)
    elif attribute.HasField("g"):
        change_graph(chance, attribute.g)
    else:
        attribute.ints[:] = changed(chance, list(attribute.ints), INTEGERS)


def change_graph(chance: random.Random, graph: onnx.GraphProto) -> None:
    node = chance.choice(graph.node)
    kind = chance.choice(["attribute"] * 3 + ["weight"] * 2 + ["shape"] * 3 + ["type", "links"])
    if kind == "attribute" and node.attribute:
        change_attribute(chance, chance.choice(node.attribute))
    elif kind == "weight" and graph.initializer:
        change_tensor(chance, chance.choice(graph.initializer))
    elif kind == "links" or not graph.input:
        names = chance.choice([node.input, node.input, node.output])
        names[:] = changed(chance, list(names), ["", *node.input])
    elif kind == "type":
        chance.choice(graph.input).type.tensor_type.elem_type = chance.randint(1, 16)
    else:
        dims = chance.choice(graph.input).type.tensor_type.shape.dim
        extents = changed(chance, [dim.dim_value for dim in dims], [0, 0, 1, 1, *INTEGERS])
        del dims[:]
        for extent in extents:
            dims.add(dim_value=extent)


def mutate(chance: random.Random, seed: onnx.ModelProto) -> bytes:
    model = onnx.ModelProto()
    model.CopyFrom(seed)
    for _ in range(chance.randint(1, 3)):
        change_graph(chance, model.graph)
    if chance.random() < 0.2:
        model.opset_import[0].version = chance.randint(7, 27)
    data = bytearray(model.SerializeToString())
    if chance.random() < 0.1:
        data[chance.randrange(len(data))] = chance.randrange(256)
    return bytes(data)


def seeds(chance: random.Random) -> Iterator[bytes]:
    for case in sorted(CASES.glob("test_*")):
        seed = read_seed(case)
        for _ in range(1 if "expanded" in case.name else 3):
            yield mutate(chance, seed)
    for path in sorted(CASES.glob("test_cast_*/test_data_set_0/input_0.pb")):
        yield path.read_bytes()
