"""Older opsets, and uses of ops that ONNX's own node cases leave out, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from harness import assert_agrees, build, normal, run

IMAGE = (2, 4, 6, 5)
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def floats(*values):
    return np.array(values, dtype=np.float32)


def one_node(opset, node, shape, **weights):
    """`node` reads `x`, and gives floats, or an integer `i`."""
    names = [name.strip() for name in node.split("=")[0].split(",")]
    model = build(f"main (float[1] x) => (float[1] y) {{ {node} }}", opset, **weights)
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", 1, shape))
    del model.graph.output[:]
    for name in names:
        element = onnx.TensorProto.INT64 if name == "i" else onnx.TensorProto.FLOAT
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, element, None))
    return model


CASES = [
    (7, 'y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 1.5]>(x)', {}),
    (7, "y = Clip<min = -0.5, max = 0.25>(x)", {}),
    (7, "y = Pad<pads = [0, 0, 1, -1, 0, 1, -2, 3], value = 2.5>(x)", {}),
    (9, "y = Slice<starts = [1, -4], ends = [99, -1], axes = [1, 3]>(x)", {}),
    (9, "y, i = TopK<k = 2, axis = 2>(x)", {}),
    (10, "y = Resize(x, s)", {"s": floats(1, 1, 0.6, 2)}),
    (11, "y = Softmax(x)", {}),
    (11, "y = LogSoftmax<axis = 2>(x)", {}),
    (11, "y, z = Split<axis = 1, split = [1, 3]>(x)", {}),
    (11, "y = Unsqueeze<axes = [-1, 0]>(x)", {}),
    (11, "y = ReduceSum<axes = [1, -1], keepdims = 0>(x)", {}),
    (13, "y = Slice(x, a, b, c, d)", {"a": [-1], "b": [-(2**63)], "c": [2], "d": [-2]}),
    (13, 'y = Pad<mode = "reflect">(x, p)', {"p": [0, 0, 2, 1, 0, 0, 3, 4]}),
    (13, "y = Tile(x, r)", {"r": [2, 1, 3, 2]}),
    (13, "y = GatherElements<axis = 2>(x, j)", {"j": np.arange(12).reshape(1, 3, 2, 2) - 6}),
    (13, "y = GatherND<batch_dims = 1>(x, j)", {"j": [[[3, -1], [0, 2]], [[-4, 5], [1, 1]]]}),
    (
        13,
        "y = ScatterElements<axis = 2>(x, j, u)",
        {"j": np.arange(6).reshape(1, 3, 1, 2), "u": normal(1, 3, 1, 2)},
    ),
    (13, "y = LRN<size = 3, alpha = 0.5>(x)", {}),
    (
        17,
        'y = Einsum<equation = "...ij,kj,ik->k...">(x, a, b)',
        {"a": normal(3, 5), "b": normal(6, 3)},
    ),
    (17, 'y = Einsum<equation = "abcd,bb">(x, a)', {"a": normal(4, 4)}),
    (17, "y = GlobalLpPool<p = 3>(x)", {}),
    (17, "y, i = MaxPool<kernel_shape = [3, 2], pads = [1, 0, 1, 1], strides = [2, 1]>(x)", {}),
    (
        17,
        'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 3], group = 2>(x, w)',
        {"w": normal(6, 2, 3, 4)},
    ),
    (
        17,
        "y = ConvTranspose<strides = [2, 2], pads = [1, 0, 0, 1], output_padding = [1, 1],"
        " group = 2>(x, w, b)",
        {"w": normal(4, 3, 3, 2), "b": normal(6)},
    ),
    (17, "y = LayerNormalization<axis = 1>(x, g, b)", {"g": normal(4, 6, 5), "b": normal(4, 6, 5)}),
    (18, 'y = Resize<mode = "cubic", axes = [2, 3]>(x, , , s)', {"s": [13, 3]}),
    (18, "y = Resize(x, , s)", {"s": floats(1, 1, 2, 3)}),
    (20, 'y = GridSample<padding_mode = "reflection">(x, g)', {"g": normal(2, 3, 7, 2, scale=2)}),
]


@pytest.mark.parametrize(("opset", "node", "weights"), CASES, ids=[case[1] for case in CASES])
def test_op_agrees(tmp_path, opset, node, weights):
    assert_agrees(tmp_path, one_node(opset, node, IMAGE, **weights), {"x": normal(*IMAGE)})


@pytest.mark.parametrize(
    ("opset", "options", "scale"),
    [
        (10, 'mode = "nearest"', 1.2),
        (13, 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"', 0.6),
        (13, 'mode = "nearest"', 0.7),
        (13, 'mode = "linear", coordinate_transformation_mode = "align_corners"', 1.5),
        (13, 'mode = "linear", coordinate_transformation_mode = "pytorch_half_pixel"', 0.1),
        (13, 'mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize"', 0.5),
        (
            20,
            'mode = "cubic", coordinate_transformation_mode = "align_corners",'
            ' nearest_mode = "floor"',
            0.5,
        ),
    ],
)
def test_resize_by_a_scale_that_gives_no_whole_length(tmp_path, opset, options, scale):
    node = f"y = Resize<{options}>({'x, s' if opset == 10 else 'x, r, s'})"
    weights = {"s": floats(1, 1, scale, scale), "r": floats(0, 0, 0.1, 0.2, 1, 1, 0.9, 0.7)}
    x = normal(1, 2, 13, 15)
    assert_agrees(tmp_path, one_node(opset, node, x.shape, **weights), {"x": x})


@pytest.mark.parametrize("op", ["Asinh", "Atanh", "Sinh", "Asin"])
def test_small_arguments_keep_their_precision(tmp_path, op):
    assert_agrees(tmp_path, one_node(17, f"y = {op}(x)", [50]), {"x": normal(50, scale=1e-6)})


def test_half_batch_norm_takes_a_mean_far_from_zero(tmp_path):
    text = """
    main (float16[1, 2, 2] x) => (float16[1, 2, 2] y) { y = BatchNormalization(x, g, b, m, v) }"""
    weights = {"g": [1, 1], "b": [0, 0.01], "m": [1000, 100], "v": [1e-4, 0.3]}
    model = build(text, **{name: np.float16(value) for name, value in weights.items()})
    x = np.float16([[[1000, 1001], [100, 101]]])
    expected = [[[0, 1 / 1.1e-4**0.5], [0.01, 0.01 + 1 / 0.3**0.5]]]
    np.testing.assert_allclose(run(tmp_path, model, {"x": x})[0], expected, rtol=2e-3)


@pytest.mark.parametrize("cap", [0.0, 3.0])
def test_a_query_that_sees_no_key_gives_zeros(tmp_path, cap):
    mask = [[False, False], [True, True]]
    model = one_node(23, f"y = Attention<softcap = {cap}>(x, x, x, m)", (1, 2, 2, 4), m=mask)
    assert_agrees(tmp_path, model, {"x": normal(1, 2, 2, 4)})


def test_determinant_pivots(tmp_path):
    x = normal(3, 6, 6)
    x[:, 0, 0] = 0
    assert_agrees(tmp_path, one_node(17, "y = Det(x)", x.shape), {"x": x})


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("RNN", 'activations = ["Relu", "Tanh"]'),
        ("GRU", "linear_before_reset = 1"),
        ("GRU", "clip = 0.8"),
        ("LSTM", "clip = 0.8"),
    ],
)
def test_recurrent_layer_runs_both_ways_over_uneven_sequences(tmp_path, op, options):
    rows = GATES[op] * 4
    outputs = "y, h, c" if op == "LSTM" else "y, h"
    options += ', hidden_size = 4, direction = "bidirectional"'
    weights = {"w": normal(2, rows, 5), "r": normal(2, rows, 4), "b": normal(2, 2 * rows)}
    weights |= {"n": np.array([6, 2, 4], dtype=np.int32), "s": normal(2, 3, 4)}
    model = one_node(17, f"{outputs} = {op}<{options}>(x, w, r, b, n, s)", (6, 3, 5), **weights)
    assert_agrees(tmp_path, model, {"x": normal(6, 3, 5)})
