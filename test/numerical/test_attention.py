"""The fused attention kernels, against PyTorch in float64."""

import re

import numpy as np
import pytest
from attention import LOWEST, Attention, make_visible
from models import (
    TILES,
    assert_close,
    check,
    compare,
    ints,
    make_inputs,
    normal,
    parse,
    run_onnxruntime,
)
from philox import dropout_mask

import dropforge

# The batch, the queries and the keys: prompts, pieces of prompts and single tokens, around the
# sizes of a vector, a tile, a task, a block of keys and a part.
SIZES = [
    (1, 1, 1), (2, 5, 5), (3, 1, 17), (1, 1, 127), (2, 1, 128), (1, 1, 2100), (2, 3, 700),
    (2, 64, 64), (1, 33, 530), (1, 600, 600), (0, 4, 4), (2, 0, 4), (2, 3, 0), (2, 1, 0),
]  # fmt: skip
KINDS = ["all", "causal", "window", "right padding", "left padding", "scattered"]


def list_kernels(model, **options):
    """The leading op of each kernel that has one."""
    text = dropforge.compile(model, emit="graph", variants=False, **options).text
    return re.findall(r"df\.(\w*attention\w*|softmax\w*|matmul)\b", text)


def open_fused(attention, threads=2, **options):
    model = attention.build()
    assert list_kernels(model, **options) == ["attention", "merge_attention"]
    module = dropforge.compile(model, guard_pages=True, variants=False, **options)
    return dropforge.Session(module, threads=threads, seed=7)


def assert_right(session, attention, inputs, kept=None, tolerance=1e-5):
    expected = attention.compute(inputs, kept)[0].detach().float().numpy()
    assert_close(session.run(None, inputs), [expected], tolerance, floor=0.5)


@pytest.mark.parametrize("tiles", TILES)
@pytest.mark.parametrize(
    "attention",
    [
        Attention(heads=6, key_heads=2, size=64, value_size=64, fill=LOWEST),
        Attention(heads=7, key_heads=1, size=26, value_size=91, fill=-np.inf, replaces=True),
    ],
)
def test_each_size_with_each_kind_of_mask(attention, tiles):
    session = open_fused(attention, tiles_for=tiles)
    for sizes in SIZES:
        for kind in KINDS:
            assert_right(session, attention, attention.make_inputs(make_visible(kind, *sizes)))


@pytest.mark.parametrize(
    "attention",
    [
        Attention(size=1, value_size=3),
        Attention(heads=200, key_heads=1, size=2, value_size=2),
        Attention(heads=1, key_heads=1, size=512, value_size=512),
        Attention(softcap=1.5, fill=LOWEST),
        Attention(has_bias=True),
        Attention(key_heads=2, has_bias=True, fill=-1e4, replaces=True),
        Attention(has_sinks=True, fill=-np.inf),
        Attention(fill=-np.inf, guards_nan=True),
        Attention(fill=LOWEST, replaces=True),
    ],
)
def test_each_feature(attention):
    session = open_fused(attention)
    for sizes in (sizes for sizes in SIZES if attention.heads * np.prod(sizes) < 2e6):
        assert_right(
            session, attention, attention.make_inputs(make_visible("left padding", *sizes))
        )


@pytest.mark.parametrize("fill", [-np.inf, LOWEST, -1e9, -1e4])
@pytest.mark.parametrize("replaces", [False, True])
def test_a_row_that_sees_no_key_gives_what_the_ops_give(fill, replaces):
    attention = Attention(fill=fill, replaces=replaces)
    session = open_fused(attention)
    for sizes in [(2, 20, 20), (2, 1, 300)]:
        visible = make_visible("causal", *sizes).copy()
        visible[1, -1] = False
        inputs = attention.make_inputs(visible)
        # Adding -10000 leaves a score three decimals.
        tolerance = 2e-3 if fill == -1e4 else 1e-5
        assert_close(
            session.run(None, inputs),
            run_onnxruntime(attention.build(), inputs),
            tolerance,
            floor=0.5,
        )


@pytest.mark.parametrize("sizes", [(2, 40, 40), (2, 1, 300)])
def test_a_huge_score_outweighs_a_finite_mask(sizes):
    attention = Attention(fill=-1e4)
    inputs = attention.make_inputs(make_visible("right padding", *sizes))
    inputs["q"], inputs["k"][1, :, -1] = abs(inputs["q"]) + 1, 1e4
    session = open_fused(attention)
    assert_right(session, attention, inputs)
    np.testing.assert_allclose(session.run(None, inputs)[0][1, :, 0], inputs["v"][1, :, -1])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_query_that_is_not_finite_spoils_only_its_row(value):
    attention = Attention(fill=LOWEST)
    session = open_fused(attention)
    for sizes in [(1, 20, 20), (1, 1, 300)]:
        inputs = attention.make_inputs(make_visible("causal", *sizes))
        inputs["q"][0, 1, -1, 3] = value
        assert_right(session, attention, inputs)


@pytest.mark.parametrize("tiles", TILES)
def test_dropout_has_the_masks_of_the_opaque_op(tiles):
    attention = Attention(key_heads=2, fill=LOWEST, ratio=0.25)
    session = open_fused(attention, mode="training", tiles_for=tiles)
    for step, (b, m, n) in enumerate(SIZES):
        kept = dropout_mask((b, 4, m, n), 0.25, 7, step=step)
        assert_right(
            session, attention, attention.make_inputs(make_visible("window", b, m, n)), kept
        )


def test_results_do_not_depend_on_the_number_of_threads():
    attention = Attention(key_heads=2, fill=LOWEST)
    inputs = attention.make_inputs(make_visible("causal", 1, 1, 3000))
    one, five = (open_fused(attention, threads).run(None, inputs)[0] for threads in (1, 5))
    np.testing.assert_array_equal(one, five)


@pytest.mark.parametrize(
    "graph",
    [
        # Heads and examples in one axis, as PyTorch's MultiheadAttention has them.
        """(float[m, h, 8] a, float[n, h, 8] b) => (float[] y) {
        q = Transpose<perm=[1, 0, 2]>(a)  k = Transpose<perm=[1, 2, 0]>(b)
        v = Transpose<perm=[1, 0, 2]>(b)  s = MatMul(q, k)  p = Softmax(s)  o = MatMul(p, v)
        y = Transpose<perm=[1, 0, 2]>(o) }""",
        # One head, whose keys have their channels first, and a maximum that is subtracted by hand.
        """(float[m, 8] q, float[8, n] k, float[n, 5] v) => (float[] y) {
        s = MatMul(q, k)  top = ReduceMax(s, last)  d = Sub(s, top)
        p = Softmax(d)  y = MatMul(p, v) }""",
        # An image whose channels come first, as in YOLO.
        """(float[h, 2, 8, m] a, float[h, 2, 8, n] k, float[h, 2, 5, n] v) => (float[] y) {
        q = Transpose<perm=[0, 1, 3, 2]>(a)  s = MatMul(q, k)  p = Softmax(s)
        t = Transpose<perm=[0, 1, 3, 2]>(p)  y = MatMul(v, t) }""",
        # The keys along the rows of the scores, and a bias for them.
        """(float[h, 8, m] q, float[h, n, 8] k, float[h, 5, n] v, float[n, 1] b) => (float[] y) {
        s = MatMul(k, q)  t = Add(s, b)  p = Softmax<axis=1>(t)  y = MatMul(v, p) }""",
        # One head of keys for all queries, which the importer makes a plain matrix.
        """(float[1, 8, m, 8] q, float[1, 1, 8, n] k, float[1, 1, n, 8] v) => (float[] y) {
        s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }""",
        """(float[h, m, 8] q, float[8, n] k, float[n, 5] v) => (float[] y) {
        s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }""",
        # Windows of an image, with a temperature for each head, and a bias that is scaled.
        """(float[h, 3, 2, m, 8] q, float[h, 3, 2, 8, n] k, float[h, 3, 2, n, 8] v, float[m, n] b)
        => (float[] y) { s = MatMul(q, k)  t = Mul(s, warmth)  u = Sub(t, b)  w = Div(u, two)
        p = Softmax(w)  y = MatMul(p, v) }""",
    ],
)
def test_other_forms(graph):
    model = parse(graph, last=np.array([-1]), warmth=normal(2, 1, 1), two=np.float32(2))
    assert list_kernels(model) == ["attention", "merge_attention"]
    check(model, {"m": 7, "n": 19, "h": 3}, {"m": 1, "n": 200, "h": 1}, floor=0.5)


@pytest.mark.parametrize("fill", [-np.inf, -1e4])
def test_a_mask_that_is_applied_again_after_the_softmax(fill):
    graph = """(float[b, m, 8] q, float[b, 8, n] k, float[b, n, 8] v, bool[b, 1, n] hidden)
        => (float[] y) { s = MatMul(q, k)  t = Where(hidden, fill, s)  p = Softmax(t)
        w = Where(hidden, zero, p)  y = MatMul(w, v) }"""
    model = parse(graph, fill=np.float32(fill), zero=np.float32(0))
    assert list_kernels(model) == ["attention", "merge_attention"]
    session = dropforge.Session(dropforge.compile(model))
    for sizes in [{"m": 20, "n": 20}, {"m": 1, "n": 300}]:
        inputs = make_inputs(model, b=3, **sizes)
        inputs["hidden"][1], inputs["q"][2, 0, 0] = True, np.nan
        assert_close(session.run(None, inputs), run_onnxruntime(model, inputs), floor=0.5)


@pytest.mark.parametrize("hidden", [False, np.float32(-np.inf), np.float32(LOWEST)])
def test_the_onnx_op_gives_zeros_for_a_query_that_sees_no_key(hidden, target):
    graph = f"""(float[2, 2, 9, 8] q, float[2, 2, 9, 8] k,
        {"bool" if hidden is False else "float"}[2, 1, 9, 9] mask) => (float[] y) {{
        y = Attention(q, k, k, mask) }}"""
    model = parse(graph, opset=23)
    assert list_kernels(model) == ["attention"]
    inputs = make_inputs(model)
    visible = make_visible("left padding", 2, 9, 9)[:, None]
    inputs["mask"], inputs["q"][0, 0, 4, 0] = np.where(visible, inputs["mask"], hidden), np.nan
    compare(model, inputs, floor=0.5)


def test_causal_queries_are_the_last_of_the_keys_that_are_not_padding(target):
    graph = """(float[3, 2, m, 8] q, float[3, 2, 30, 8] k, int64[3] counts) => (float[] y) {
        y = Attention<is_causal=1>(q, k, k, "", "", "", counts) }"""
    model = parse(graph, opset=24)
    compare(
        model, *(make_inputs(model, m=m) | {"counts": ints(7, 0, 30)} for m in (1, 9)), floor=0.5
    )


def find_buffer_sizes(model, **options):
    """The formulas of all slots of the memory plan."""
    text = dropforge.compile(model, emit="graph", **options).text
    return " ".join(re.findall(r"df\.slots = #df\.dims<(.*)>", text))


@pytest.mark.parametrize("options", [{}, {"mode": "training", "loss": "mse"}])
def test_memory_grows_with_the_length_and_not_its_square(options):
    graph = """(float[1, 8, n, 4] x) => (float[1, 8, n, 4] y) {
        q = MatMul(x, w)  y = Attention<is_causal=1>(q, q, q) }"""
    model = parse(graph, opset=23, w=normal(4, 4))
    assert "n*n" not in find_buffer_sizes(model, **options)
    assert "n*n" in find_buffer_sizes(model, optimize=False, **options)
