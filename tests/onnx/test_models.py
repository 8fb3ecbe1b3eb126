"""Small models with the patterns of exported ones, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from harness import BAD_FILE, NOT_IMPLEMENTED, assert_agrees, build, normal, refusal, run

WIDTH = 32

# Attention, a norm and a GELU written out in steps, with head shapes computed from the input's.
ENCODER = """
    dims = Shape(x)
    leading = Slice(dims, zero, two)
    split = Concat<axis = 0>(leading, heads)
    q1 = MatMul(x, wq)  q2 = Add(bq, q1)  q3 = Reshape(q2, split)
    k1 = MatMul(x, wk)  k2 = Reshape(k1, split)
    v1 = MatMul(x, wv)  v2 = Reshape(v1, split)
    q = Transpose<perm = [0, 2, 1, 3]>(q3)
    k = Transpose<perm = [0, 2, 3, 1]>(k2)
    v = Transpose<perm = [0, 2, 1, 3]>(v2)
    s1 = MatMul(q, k)  s2 = Div(s1, root)  s3 = Add(s2, bias)
    p = Softmax<axis = -1>(s3)
    c1 = MatMul(p, v)  c2 = Transpose<perm = [0, 2, 1, 3]>(c1)  c3 = Reshape(c2, dims)
    r = Add(c3, x)
    mean = ReduceMean<axes = [-1]>(r)  centred = Sub(r, mean)  squares = Pow(centred, square)
    variance = ReduceMean<axes = [-1]>(squares)  safe = Add(variance, epsilon)  spread = Sqrt(safe)
    n1 = Div(centred, spread)  n2 = Mul(n1, gain)  n = Add(n2, bq)
    u = MatMul(n, up)  g1 = Div(u, root_two)  g2 = Erf(g1)  g3 = Add(g2, one)  g4 = Mul(u, g3)
    g = Mul(g4, half)  d = MatMul(g, down)  sum = Add(d, n)
    hidden = LayerNormalization<axis = -1, epsilon = 1e-12>(sum, gain, bq)
"""


def encoder_weights():
    numbers = {"root": 8**0.5, "root_two": 2**0.5, "square": 2, "epsilon": 1e-12}
    numbers |= {"one": 1, "half": 0.5}
    return {
        **{name: np.float32(value) for name, value in numbers.items()},
        **{name: normal(WIDTH, WIDTH, scale=0.2) for name in ("wq", "wk", "wv")},
        "bq": normal(WIDTH),
        "gain": normal(WIDTH),
        "up": normal(WIDTH, 64, scale=0.2),
        "down": normal(64, WIDTH, scale=0.2),
        "zero": [0],
        "two": [2],
        "heads": [4, -1],
    }


def text_model():
    text = f"""
    text (int64[batch, sequence] ids, int64[batch, sequence] mask)
        => (float[batch, sequence, {WIDTH}] hidden) {{
        shape = Shape(ids)  length = Gather(shape, step)
        places = Range(start, length, step)
        words = Gather(vocabulary, ids)  offsets = Gather(positions, places)
        x = Add(words, offsets)
        m1 = Unsqueeze(mask, middle)  m2 = Cast<to = 1>(m1)  m3 = Sub(one, m2)
        bias = Mul(m3, lowest)
        {ENCODER}
    }}"""
    tables = {"vocabulary": normal(50, WIDTH), "positions": normal(40, WIDTH)}
    lowest = np.finfo(np.float32).min
    return build(text, start=0, step=1, middle=[1, 2], lowest=lowest, **tables, **encoder_weights())


def text_inputs(lengths):
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    return {"ids": np.arange(mask.size).reshape(mask.shape) % 50, "mask": mask}


@pytest.mark.parametrize("lengths", [[1], [40], [17, 3, 9]])
def test_text_encoder_takes_any_batch_and_length(tmp_path, lengths):
    assert_agrees(tmp_path, text_model(), text_inputs(lengths))


def test_extents_of_one_name_must_agree(tmp_path):
    inputs = {"ids": text_inputs([4])["ids"], "mask": text_inputs([5])["mask"]}
    assert "sequence" in refusal(tmp_path, text_model(), BAD_FILE, inputs)


@pytest.mark.parametrize("batch", [1, 3])
def test_vision_transformer(tmp_path, batch):
    text = f"""
    vision (float[batch, 3, 16, 16] image) => (float[batch, 10] logits) {{
        patches = Conv<strides = [4, 4]>(image, filters, bq)
        rows = Reshape(patches, flat)  tokens = Transpose<perm = [0, 2, 1]>(rows)
        count = Shape<end = 1>(image)  wanted = Concat<axis = 0>(count, ones)
        summary = Expand(token, wanted)
        x = Concat<axis = 1>(summary, tokens)
        {ENCODER}
        first = Gather<axis = 1>(hidden, start)
        logits = Gemm<transB = 1>(first, classes, offsets)
    }}"""
    weights = {"filters": normal(WIDTH, 3, 4, 4, scale=0.2), "token": normal(1, 1, WIDTH)}
    weights |= {"classes": normal(10, WIDTH), "offsets": normal(10), "bias": np.float32(0)}
    model = build(text, flat=[0, 0, -1], ones=[1, 1], start=0, **weights, **encoder_weights())
    assert_agrees(tmp_path, model, {"image": normal(batch, 3, 16, 16)})


@pytest.mark.parametrize(
    ("shape", "dtype", "tolerance"),
    [((1, 32, 32), "float", 1e-5), ((3, 21, 30), "float", 1e-5), ((2, 32, 32), "float16", 5e-3)],
)
def test_residual_network(tmp_path, shape, dtype, tolerance):
    text = f"""
    network ({dtype}[batch, 3, height, width] image) => ({dtype}[batch, 10] logits) {{
        c = Conv<strides = [2, 2], pads = [3, 3, 3, 3]>(image, stem)
        n = BatchNormalization(c, gain, shift, mean, variance)  r = Relu(n)
        x = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(r)
        a = Conv(x, narrow)  b = Relu(a)  d = Conv<pads = [1, 1, 1, 1]>(b, wide)
        e = BatchNormalization(d, gain, shift, mean, variance)  s = Add(e, x)  y = Relu(s)
        pooled = GlobalAveragePool(y)  flat = Flatten(pooled)
        logits = Gemm<transB = 1>(flat, classes)
    }}"""
    weights = {name: normal(16) for name in ("gain", "shift", "mean")}
    weights |= {"variance": normal(16) ** 2 + 0.5, "stem": normal(16, 3, 7, 7, scale=0.1)}
    weights |= {"narrow": normal(8, 16, 1, 1, scale=0.3), "wide": normal(16, 8, 3, 3, scale=0.1)}
    weights |= {"classes": normal(10, 16)}
    element = np.float32 if dtype == "float" else np.float16
    model = build(text, **{name: value.astype(element) for name, value in weights.items()})
    image = normal(shape[0], 3, *shape[1:], dtype=element)
    assert_agrees(tmp_path, model, {"image": image}, tolerance)


@pytest.mark.parametrize("past", [0, 5])
def test_cache_may_be_empty(tmp_path, past):
    text = """
    decode (float[2, n, 8] new, float[2, past, 8] cache) => (float[2, n, 8] y, float[2, t, 8] all) {
        all = Concat<axis = 1>(cache, new)
        keys = Transpose<perm = [0, 2, 1]>(all)
        scores = MatMul(new, keys)  shares = Softmax(scores)  y = MatMul(shares, all)
    }"""
    assert_agrees(tmp_path, build(text), {"new": normal(2, 3, 8), "cache": normal(2, past, 8)})


def test_bfloat16_weights(tmp_path):
    text = """
    half (float[4, 16] x) => (float[4, 8] y) {
        a = Cast<to = 16>(x)  b = MatMul(a, w)  y = Cast<to = 1>(b)
    }"""
    x, w = (np.round(normal(*shape) * 2) for shape in ((4, 16), (16, 8)))
    model = build(text)
    model.graph.initializer.append(onnx.helper.make_tensor("w", 16, w.shape, w.ravel()))
    np.testing.assert_array_equal(run(tmp_path, model, {"x": x})[0], x @ w)


def test_functions_nest_and_pass_attributes(tmp_path):
    text = """
    main (float[n, 6] x) => (float[n, 3, 2] y) {
        a = local.Twice<slope = 0.3>(x, bias)
        b = local.Twice(a)
        target = local.Target(b)
        y = Reshape(b, target)
    }
    <domain: "local", opset_import: ["": 17, "local": 1]>
    Twice <slope: float = 0.7> (x, floor) => (y) {
        a = local.Leak<rate: float = @slope>(x)  b = local.Leak<rate: float = @slope>(a)
        y = Clip(b, floor)
    }
    <domain: "local", opset_import: ["": 17]>
    Leak <rate> (x) => (y) { y = LeakyRelu<alpha: float = @rate>(x) }
    <domain: "local", opset_import: ["": 17]>
    Target (x) => (y) {
        a = Shape<end = 1>(x)  b = Constant<value_ints = [3, 2]>()  y = Concat<axis = 0>(a, b)
    }"""
    x = normal(4, 6)
    once = np.maximum(np.where(x < 0, x * 0.3**2, x), -0.1)
    expected = np.where(once < 0, once * 0.7**2, once).reshape(4, 3, 2)
    actual = run(tmp_path, build(text, bias=np.float32(-0.1)), {"x": x})[0]
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("rows", [1, 4])
def test_branch_follows_a_shape(tmp_path, rows):
    text = """
    main (float[n, 3] x) => (float[?, 3] y) {
        count = Size(x)  single = Equal(count, three)  doubled = Add(x, x)
        y = If(single) <
            then_branch = one () => (float[?, 3] a) { a = Concat<axis = 0>(doubled, x) },
            else_branch = many () => (float[?, 3] b) <float[1] k = {0.5}> { b = Sub(doubled, k) }>
    }"""
    assert_agrees(tmp_path, build(text, three=3), {"x": normal(rows, 3)})


def test_loop_ends_on_its_condition(tmp_path):
    text = """
    main (float[3] x, int64 limit) => (float[3] last, float[?, 3] all) {
        last, all = Loop(limit, yes, x) <body = step (int64 i, bool go, float[3] a)
            => (bool more, float[3] b, float[3] c) {
                more = Less(i, three)  b = Add(a, x)  c = Mul(b, b)
            }>
    }"""
    for limit in (2, 9):
        inputs = {"x": normal(3), "limit": np.array(limit)}
        assert_agrees(tmp_path, build(text, three=3, yes=True), inputs)


@pytest.mark.parametrize(
    "body",
    [
        "s = SplitToSequence<axis = -1>(p, two)  y = SequenceAt(s, last)",
        "s = SplitToSequence<axis = 1>(p, sizes)  y = SequenceAt(s, two)",
        """s = SplitToSequence<keepdims = 0>(p)  t = SequenceErase(s, one)  u = SequenceErase(t)
           y = ConcatFromSequence<axis = -1, new_axis = 1>(u)""",
        # Sequences that grow from one another must not see each other's ends.
        """n = Neg(p)  s = SequenceConstruct(x)  a = SequenceInsert(s, p)  b = SequenceInsert(s, n)
           c = SequenceInsert(b, p, last)  d = Identity(a)  e = ConcatFromSequence<axis = 0>(c)
           f = ConcatFromSequence<axis = 0>(d)  y = Concat<axis = 0>(e, f)""",
        """rows = SplitToSequence(p)  count = SequenceLength(rows)  none = SequenceEmpty()
           all = Loop(count, yes, none) <body = step (int64 i, bool go, seq(float[]) before)
               => (bool more, seq(float[]) after) {
                   more = Identity(go)  row = SequenceAt(rows, i)  square = Mul(row, row)
                   after = SequenceInsert(before, square)
               }>
           y = ConcatFromSequence<axis = 1>(all)""",
    ],
)
def test_sequences_within_a_model(tmp_path, body):
    text = f"main (float[n, 5] x) => (float[] y) {{ p = MatMul(x, w)  {body} }}"
    model = build(text, w=normal(5, 5), one=1, two=2, last=-1, sizes=[1, 1, 3], yes=True)
    assert_agrees(tmp_path, model, {"x": normal(4, 5)})


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("s = SplitToSequence(x)  y = SequenceAt(s, two)", "position 2 is outside a sequence of 2"),
        ("s = SequenceEmpty()  t = SequenceErase(s)  y = SequenceAt(t, two)", "a sequence of 0"),
        ("s = SequenceEmpty()  y = ConcatFromSequence<axis = 0>(s)", "is empty"),
        ("s = SplitToSequence(x, zero)  y = SequenceAt(s, zero)", "not above zero"),
        ("y = SequenceAt(x, zero)", "must be a sequence"),
        ("s = SplitToSequence(x)  y = Relu(s)", "a tensor is needed"),
        ("y = SplitToSequence(x)", "a tensor is needed"),
    ],
)
def test_misused_sequences_are_named(tmp_path, body, cause):
    model = build(f"main (float[2, 3] x) => (float[] y) {{ {body} }}", zero=0, two=2)
    assert cause in refusal(tmp_path, model, BAD_FILE)


def test_shape_from_a_product_is_refused(tmp_path):
    text = """
    main (float[2, 2] x) => (int64[2, ?] y) { product = MatMul(x, x)  y = NonZero(product) }"""
    assert "depends on the result of MatMul" in refusal(tmp_path, build(text), NOT_IMPLEMENTED)


def test_qdq_convolution_with_scales_by_channel(tmp_path):
    text = """
    main (float[2, 4, 9, 9] x) => (float[2, 6, 7, 7] y) {
        q = QuantizeLinear(x, scale, zero)  a = DequantizeLinear(q, scale, zero)
        w = DequantizeLinear<axis = 0>(stored, scales)
        b = DequantizeLinear(offsets, scale)
        y = Conv(a, w, b)
    }"""
    weights = {"stored": normal(6, 4, 3, 3, scale=30, dtype=np.int8), "scales": normal(6) ** 2}
    weights |= {"offsets": normal(6, scale=999, dtype=np.int32), "zero": np.uint8(120)}
    model = build(text, scale=np.float32(0.02), **weights)
    assert_agrees(tmp_path, model, {"x": normal(2, 4, 9, 9)})


def test_dynamically_quantised_product(tmp_path):
    text = """
    main (float[2, 5, 64] x) => (float[2, 5, 24] y) {
        q, scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, stored, zero, zeros)
        real = Cast<to = 1>(sums)  both = Mul(scale, scales)  y = Mul(real, both)
    }"""
    stored = (normal(64, 24, scale=20) + 128).astype(np.uint8)
    model = build(text, stored=stored, zeros=stored[0], scales=normal(24))
    assert_agrees(tmp_path, model, {"x": normal(2, 5, 64)})


def test_four_bit_weights_in_blocks(tmp_path):
    text = """
    main (float[3, 40] x) => (float[3, 5] y) {
        w = DequantizeLinear<axis = 0, block_size = 16>(stored, scales)  y = MatMul(x, w)
    }"""
    model = build(text, opset=21, scales=normal(3, 5))
    stored = np.arange(200) * 7 % 16 - 8
    model.graph.initializer.append(
        onnx.helper.make_tensor("stored", onnx.TensorProto.INT4, (40, 5), stored)
    )
    assert_agrees(tmp_path, model, {"x": normal(3, 40)})
