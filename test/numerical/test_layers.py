"""Pools, norms, softmax, reductions, and the patterns that stand for them."""

import numpy as np
import pytest
from models import assert_close, check, make_inputs, normal, parse, run

pytestmark = pytest.mark.usefixtures("target")


@pytest.mark.parametrize("op", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,"])
@pytest.mark.parametrize(
    "window",
    [
        "kernel_shape=[2,2], strides=[2,2]",
        "kernel_shape=[3,2], pads=[1,0,2,1], strides=[2,1]",
        "kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2], ceil_mode=1",
        "kernel_shape=[6,6], pads=[2,2,2,2]",
    ],
)
def test_pool(op, window):
    model = parse(f"(float[n,37,h,w] x) => (float[] y) {{ y = {op}{window}>(x) }}")
    check(model, {"n": 1, "h": 8, "w": 7}, {"n": 2, "h": 5, "w": 10})


@pytest.mark.parametrize("length", [1, 5, 8, 37, 384, "n"])
@pytest.mark.parametrize(
    "layer", ["Softmax(t)", "Softmax<axis=1>(t)", "LayerNormalization(t, g, g)"]
)
def test_rows_with_a_prologue_and_an_epilogue(layer, length):
    graph = f"""(float[2,3,{length}] x, float[{length}] g) => (float[] y) {{
        t = Mul(x, g)
        u = {layer}
        y = Add(u, x) }}"""
    check(parse(graph), {"n": 3}, {"n": 16}, {"n": 61})


def test_layer_norm_of_values_far_from_zero():
    x = normal(4, 100) + np.float32(1000)
    model = parse(
        "(float[4,100] x) => (float[] y) { y = LayerNormalization(x, g) }", g=np.ones(100, "f")
    )
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    assert_close(run(model, {"x": x}), [expected.astype(np.float32)], 1e-4)


def test_softmax_of_masked_rows():
    x = np.array([[0, -np.inf, 1000], [-3e38, -3e38, -3e38], [-np.inf] * 3, [0, np.nan, 0]], "f")
    expected = np.array([[0, 0, 1], [1 / 3] * 3, [np.nan] * 3, [np.nan] * 3], "f")
    assert_close(
        run(parse("(float[4,3] x) => (float[] y) { y = Softmax(x) }"), {"x": x}), [expected]
    )


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"])
@pytest.mark.parametrize("axes", [[0], [2], [1, 2], [0, 2], [0, 1, 2]])
def test_reduce(op, axes):
    graph = (
        f"(float[3,m,n] x) => (float[] y) {{ t = Abs(x) r = {op}<keepdims=0>(t, axes) y = Neg(r) }}"
    )
    check(parse(graph, axes=axes), {"m": 1, "n": 1}, {"m": 7, "n": 45}, {"m": 40, "n": 32})


def test_a_long_sum_keeps_its_precision(target):
    model = parse("(float[n] x) => (float y) { y = ReduceMean<keepdims=0>(x) }")
    mean = run(model, {"x": np.full(20_000_000, 0.1, np.float32)})[0]
    # A GPU's partial sums are float32.
    assert mean == pytest.approx(np.float32(0.1), rel=1e-6 if target == "cuda" else 0, abs=0)


@pytest.mark.parametrize(("axes", "is_recognised"), [([-1], True), ([1, 2], True), ([1], False)])
def test_layer_norm_in_pieces(axes, is_recognised):
    graph = """(float[2,6,6] x) => (float[] y, float[] d) {
        m = ReduceMean(x, axes)
        d = Sub(x, m)
        s = Pow(d, two)
        v = ReduceMean(s, axes)
        e = Add(v, epsilon)
        r = Sqrt(e)
        n = Div(d, r)
        y = Mul(n, gain_per_row) }"""
    constants = {"two": np.float32(2), "epsilon": np.float32(0.01), "gain_per_row": normal(6, 1)}
    assert ("layer_norm" in check(parse(graph, axes=axes, **constants)).report) == is_recognised


@pytest.mark.parametrize(("divisor", "is_recognised"), [(2**0.5, True), (1.42, False)])
def test_gelu_in_pieces(divisor, is_recognised):
    graph = """(float[1000] x) => (float[] y) {
        d = Div(x, divisor)
        e = Erf(d)
        g = Add(e, one)
        p = Mul(x, g)
        y = Mul(p, half) }"""
    model = parse(graph, divisor=np.float32(divisor), one=np.float32(1), half=np.float32(0.5))
    # For a negative x, 1 + erf cancels, and keeps the rounding error of numbers near 1.
    assert ("gelu" in check(model, tolerance=1e-6, floor=1).report) == is_recognised


def test_attention_with_symbolic_batch_and_length():
    graph = """(float[b,s,48] x, bool[b,s] keep) => (float[] y) {
        size = Shape<end=2>(x)
        split = Concat<axis=0>(size, heads)
        p = MatMul(x, w)
        h = Reshape(p, split)
        q = Transpose<perm=[0,2,1,3]>(h)
        k = Transpose<perm=[0,2,3,1]>(h)
        raw = MatMul(q, k)
        mask = Unsqueeze(keep, middle)
        scores = Where(mask, raw, low)
        weights = Softmax(scores)
        mixed = MatMul(weights, q)
        t = Transpose<perm=[0,2,1,3]>(mixed)
        joined = Shape(x)
        y = Reshape(t, joined) }"""
    model = parse(graph, w=normal(48, 48) / 20, heads=[4, -1], middle=[1, 2], low=np.float32(-1e9))
    check(model, {"b": 1, "s": 1}, {"b": 1, "s": 7}, {"b": 3, "s": 61}, {"b": 2, "s": 32})


@pytest.mark.parametrize(
    ("flag", "options", "uses_batch"),
    [
        (1, {"mode": "inference"}, False),
        (1, {"mode": "training"}, True),
        (0, {"mode": "training"}, False),
        (0, {"batch_norm": "batch"}, True),
        (1, {"batch_norm": "running"}, False),
    ],
)
def test_batch_norm_statistics_by_mode(flag, options, uses_batch):
    graph = f"""(float[4,3,5] x) => (float[] y) {{
        y{", m, v" * flag} = BatchNormalization<training_mode={flag}>(x, one, zero, zero, one) }}"""
    model = parse(graph, one=np.ones(3, "f"), zero=np.zeros(3, "f"))
    x = make_inputs(model)["x"] * 3 + 1
    mean, variance = (
        (x.mean((0, 2), keepdims=True), x.var((0, 2), keepdims=True)) if uses_batch else (0, 1)
    )
    expected = (x - mean) / np.sqrt(np.float32(variance + 1e-5))
    assert_close(run(model, {"x": x}, **options), [expected])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "corners", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_resize_of_symbolic_sizes(mode, corners):
    nodes = f"""(float[n, 3, h, w] x) => (float[n, 3, a, b] y) {{
        y = Resize<mode="{mode}", coordinate_transformation_mode="{corners}">(x, , scales) }}"""
    model = parse(nodes, scales=np.float32([1, 1, 2, 0.625]))
    check(model, {"n": 1, "h": 1, "w": 2}, {"n": 2, "h": 5, "w": 11})


@pytest.mark.parametrize(
    "attributes",
    [
        "strides=[2, 3], pads=[1, 0, 1, 2], output_padding=[1, 0]",
        "strides=[3, 2], dilations=[2, 2], group=2",
        'strides=[2, 2], auto_pad="SAME_LOWER"',
    ],
)
def test_transposed_convolution_of_symbolic_sizes(attributes):
    op = f"ConvTranspose<{attributes}>"
    nodes = f"(float[n, 6, h, w] x) => (float[n, c, a, b] y) {{ y = {op}(x, k) }}"
    check(parse(nodes, k=normal(6, 5, 3, 4)), {"n": 1, "h": 1, "w": 1}, {"n": 2, "h": 5, "w": 8})
