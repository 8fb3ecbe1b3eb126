"""Files as people have them: external data, odd but valid layouts, damage and missing ops."""

import numpy as np
import onnx
import pytest
from harness import BAD_FILE, NOT_IMPLEMENTED, build, field_header, normal, refusal, run

X = normal(2, 40)
W = normal(40, 30)
B = normal(30)


def linear():
    return build(
        "main (float[n, 40] x) => (float[n, 30] y) { p = MatMul(x, w)  y = Add(p, b) }", w=W, b=B
    )


def assert_linear(folder, model):
    np.testing.assert_allclose(run(folder, model, {"x": X})[0], X @ W + B, atol=1e-4)


def with_external_weight(location, **entries):
    model = linear()
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    return model


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_as_onnx_saves_it(tmp_path, one_file):
    path = tmp_path / "model.onnx"
    options = {"all_tensors_to_one_file": one_file, "location": "data", "size_threshold": 0}
    onnx.save(linear(), path, save_as_external_data=True, **options)
    assert path.stat().st_size < W.nbytes
    assert_linear(tmp_path, path)


def test_external_data_in_a_subfolder_at_an_odd_offset(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/w").write_bytes(b"abc" + W.tobytes())
    assert_linear(tmp_path, with_external_weight("parts/w", offset=3))


def test_hub_cache_links_model_and_data_to_blobs(tmp_path):
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    (tmp_path / "blobs/1").write_bytes(with_external_weight("data").SerializeToString())
    (tmp_path / "blobs/2").write_bytes(W.tobytes())
    (tmp_path / "snapshot/model.onnx").symlink_to("../blobs/1")
    (tmp_path / "snapshot/data").symlink_to("../blobs/2")
    assert_linear(tmp_path, tmp_path / "snapshot/model.onnx")


@pytest.mark.parametrize("location", ["../model-data/w", "{outside}", "link", "folder/w"])
def test_external_data_stays_in_the_models_folder(tmp_path, location):
    inside, outside = tmp_path / "model", tmp_path / "model-data/w"
    inside.mkdir()
    outside.parent.mkdir()
    outside.write_bytes(W.tobytes())
    (inside / "link").symlink_to(outside)
    (inside / "folder").symlink_to(outside.parent)
    model = with_external_weight(location.format(outside=outside))
    assert "outside the model's folder" in refusal(inside, model, BAD_FILE)


@pytest.mark.parametrize(
    ("location", "entries", "cause"),
    [
        ("absent", {}, "external data file 'absent': No such file"),
        ("data", {"offset": 8}, "'data' is truncated: tensor 'w' needs 4800 bytes from offset 8"),
        ("data", {"offset": 2**64 - 1}, "is truncated"),
        ("data", {"offset": -4}, "'-4'"),
        ("data", {"length": 100}, "needs 4800 bytes and has 100"),
        ("", {}, "does not say where"),
    ],
)
def test_bad_external_data_is_named(tmp_path, location, entries, cause):
    (tmp_path / "data").write_bytes(W.tobytes())
    assert cause in refusal(tmp_path, with_external_weight(location, **entries), BAD_FILE)


def test_older_writers_list_numbers_and_declare_weights_as_inputs(tmp_path):
    model = linear()
    for weight, value in zip(model.graph.initializer, (W, B), strict=True):
        weight.CopyFrom(onnx.helper.make_tensor(weight.name, 1, value.shape, value.ravel()))
        model.graph.input.insert(0, onnx.helper.make_tensor_value_info(weight.name, 1, value.shape))
    assert_linear(tmp_path, model)


def test_nodes_may_be_out_of_order_or_unused(tmp_path):
    text = """
    main (float[n, 40] x) => (float[n, 30] y) {
        y = Add(p, b)  unused = local.Mystery(y)  p = MatMul(x, w)
    }"""
    assert_linear(tmp_path, build(text, w=W, b=B))


def test_an_unused_body_keeps_nothing_alive(tmp_path):
    text = """
    main (float[n, 40] x) => (float[n, 30] y) {
        p = MatMul(x, w)  y = Add(p, b)  odd = local.Mystery(y)  called = local.Wrap(odd)
        chosen = If(yes) <then_branch = one () => (a) { a = Neg(odd) },
                          else_branch = other () => (c) { c = Abs(odd) }>
    }
    <domain: "local", opset_import: ["": 17]>
    Wrap (x) => (y) { y = Neg(x) }"""
    assert_linear(tmp_path, build(text, w=W, b=B, yes=True))


def test_declared_output_shape_may_be_stale(tmp_path):
    model = linear()
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 1
    assert_linear(tmp_path, model)


def test_every_truncation_is_refused(tmp_path):
    data = linear().SerializeToString()
    for size in [*range(1, 100, 7), len(data) // 2, len(data) - 1]:
        assert "truncated" in refusal(tmp_path, data[:size], BAD_FILE)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\3\4" + bytes(40), "PyTorch checkpoint"),
        (bytes(100), "not an ONNX file"),
        (b"\x38\x01", "wrong kind"),
    ],
)
def test_other_files_are_named(tmp_path, data, cause):
    assert cause in refusal(tmp_path, data, BAD_FILE)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Add(x, ghost)", "'ghost', which nothing defines"),
        ("y = Add(x, z)  z = Relu(y)", "depends on its own output"),
        ("y = Relu(x)  y = Neg(x)", "'y' is defined twice"),
        ("z = Relu(x)", "nothing computes output 'y'"),
        ("y = Add(x)", "input 1 is missing"),
        ("y = Softmax<axis = 4>(x)", "no axis 4"),
        ("y = Softmax<axis = 0.5>(x)", "'axis' must be one integer"),
        ("z, y = Relu(x)", "'y' is an output that its op does not have"),
        ("y = MatMul(x, x)", "MatMul"),
    ],
)
def test_broken_graphs_are_named(tmp_path, body, cause):
    model = build(f"main (float[2, 3] x) => (float[2, 3] y) {{ {body} }}")
    assert cause in refusal(tmp_path, model, BAD_FILE)


@pytest.mark.parametrize(
    ("shape", "cause"), [([40, 31], "needs 4960 bytes"), ([2**40, 2**40], "impossible shape")]
)
def test_weight_must_fit_its_shape(tmp_path, shape, cause):
    model = linear()
    model.graph.initializer[0].dims[:] = shape
    assert cause in refusal(tmp_path, model, BAD_FILE)


def test_everything_missing_is_listed_once(tmp_path):
    text = """
    main (float[3] x, string[1] words) => (float[3] y) {
        a = RandomNormalLike(x)  b = RandomNormalLike(a)  c = local.Mystery(b)  y = local.Wrap(c)
    }
    <domain: "local", opset_import: ["": 17]>
    Wrap (x) => (y) { y = Multinomial(x) }"""
    message = refusal(tmp_path, build(text), NOT_IMPLEMENTED)
    for name in ("op RandomNormalLike", "op local.Mystery", "op Multinomial", "type string"):
        assert message.count(name) == 1


def test_names_cannot_steer_the_terminal(tmp_path):
    model = linear()
    model.graph.node[0].op_type = "Odd\x1b[2J\nOp"
    assert "Odd?[2J?Op" in refusal(tmp_path, model, NOT_IMPLEMENTED)


def function_chain(count, body):
    """Each function's body calls the next one, and the last is a Relu."""
    text = "main (float[3] x) => (float[3] y) { y = local.F0(x) }"
    for i in range(count + 1):
        text += f'<domain: "local", opset_import: ["": 17, "local": 1]> F{i} (x) => (y) {{'
        text += body.format(next=f"local.F{i + 1}") if i < count else "y = Relu(x)"
        text += "}"
    return build(text)


def nested_branches(depth):
    """Put together as bytes, since protobuf's own library stops at a depth of 100."""

    def field(number, data):
        return field_header(number, len(data)) + data

    inner = b""
    for _ in range(depth):
        inner = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, inner)))
    return build("g (float[1] x) => (float[1] x) { }").SerializeToString() + field(7, inner)


LIMITS = {
    "name of 70000 bytes": lambda: build(f"g (float[1] {'x' * 70000}) => (float[1] y) {{ }}"),
    "the limit of 64": lambda: nested_branches(5000),
    "4 spatial axes": lambda: build(
        "g (float[1, 1, 2, 2, 2, 2] x) => (float[] y) { y = Conv(x, x) }"
    ),
    "unrolled": lambda: build(
        """g (float[1] x) => (float[1] y) {
            y = Loop(trips, , x) <body = b (i, c, a) => (c, a) { }>
        }""",
        trips=2**62,
    ),
    "the limit is 65536": lambda: build(
        "g (float[1] x) => (float[] y) { y = Reshape(x, shape) }", shape=np.ones(70000, np.int64)
    ),
    "the limit is 16777216": lambda: build(
        'g (float[2] x) => (float[] y) { y = Resize<mode = "cubic">(x, , , size) }', size=[2**30]
    ),
    "newest known is 27": lambda: build("g (float[1] x) => (float[1] y) { y = Relu(x) }", 99),
    "Tile before opset 7": lambda: build("g (float[1] x) => (float[1] y) { y = Tile(x) }", 1),
    "rank above the limit of 8": lambda: build(
        "g (float[1, 1, 1, 1, 1, 1, 1, 1, 1] x) => (int64 y) { y = Size(x) }"
    ),
    "recursive": lambda: function_chain(1, "y = local.F0(x)"),
    "limit of 64": lambda: function_chain(70, "y = {next}(x)"),
    "with its functions expanded": lambda: function_chain(40, "a = {next}(x)  y = {next}(a)"),
}


@pytest.mark.parametrize("cause", LIMITS)
def test_limits_are_stated(tmp_path, cause):
    assert cause in refusal(tmp_path, LIMITS[cause](), NOT_IMPLEMENTED)
