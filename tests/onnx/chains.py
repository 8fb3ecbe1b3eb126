"""Models from float[4, 4] x to y that repeat a few nodes many times, each kind a different way of
being deep."""

import numpy as np
import onnx

ROTATION = np.roll(np.eye(4, dtype=np.float32), 1, axis=1)
WEIGHTS = {
    "one": np.float32(1),
    "rotation": ROTATION,
    "flat": np.array([2, 8]),
    "square": np.array([4, 4]),
    "zero": np.array([0]),
    "first": np.array([1]),
    "last": np.array([4]),
    "order": np.array([1, 2, 3, 0]),
}

# The nodes from a to z, and the same in NumPy. A kind that starts with "constant" starts from a
# weight, and the input is added at the end.
LINKS = {
    "elementwise": ("z = Add(a, one)", lambda a, x: a + 1),
    "shared input": ("z = Add(a, x)", lambda a, x: a + x),
    "diamonds": ("b = Neg(a)  c = Relu(a)  z = Add(b, c)", lambda a, x: np.maximum(a, 0) - a),
    "products": ("z = MatMul(a, rotation)", lambda a, x: a @ ROTATION),
    "transposes": ("z = Transpose(a)", lambda a, x: a.T),
    "reshapes": (
        "b = Reshape(a, flat)  c = Transpose(b)  z = Reshape(c, square)",
        lambda a, x: a.reshape(2, 8).T.reshape(4, 4),
    ),
    "joins": (
        "b = Slice(a, zero, first)  c = Slice(a, first, last)  z = Concat<axis=0>(c, b)",
        lambda a, x: np.roll(a, -1, axis=0),
    ),
    "gathers": ("z = Gather(a, order)", lambda a, x: np.roll(a, -1, axis=0)),
    "shapes": ("b = Shape(a)  z = Reshape(a, b)", lambda a, x: a),
    "constant sums": ("z = Add(a, one)", lambda a, x: a + 1),
    "constant diamonds": ("b = Neg(a)  z = Max(a, b)", lambda a, x: abs(a)),
}


def link_of(kind):
    return onnx.parser.parse_graph(f"link (a) => (z) {{ {LINKS[kind][0]} }}").node


def chain(kind, count):
    """About `count` nodes, listed in reverse order."""
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 17]> main (float[4, 4] x) => (float[4, 4] y) { }'
    )
    graph = model.graph
    graph.initializer.extend(onnx.numpy_helper.from_array(v, name) for name, v in WEIGHTS.items())
    link = link_of(kind)
    repeats = count // len(link)
    constant = kind.startswith("constant")
    ends = [f"z{repeats - 1}", "x"][: 1 + constant]
    graph.node.add(op_type="Add" if constant else "Identity", input=ends, output=["y"])
    for i in reversed(range(repeats)):
        source = f"z{i - 1}" if i else "rotation" if constant else "x"
        names = {"a": source, "b": f"b{i}", "c": f"c{i}", "z": f"z{i}"}
        for node in reversed(link):
            inputs = [names.get(name, name) for name in node.input]
            outputs = [names[node.output[0]]]
            graph.node.add(
                op_type=node.op_type, input=inputs, output=outputs, attribute=node.attribute
            )
    return model


def chain_answer(kind, count, x):
    constant = kind.startswith("constant")
    value = ROTATION if constant else x
    for _ in range(count // len(link_of(kind))):
        value = LINKS[kind][1](value, x)
    return value + x if constant else value
