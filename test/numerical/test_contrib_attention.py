"""The attention ops of com.microsoft, against ONNX Runtime."""

import numpy as np
import pytest
from contrib_ops import check_graph, for_each_float
from low_precision import F32, I8, U8, Graph, check_outputs, draw_feed, draw_scales, noise
from models import assert_close, normal, run, run_onnxruntime

import dropforge

pytestmark = pytest.mark.usefixtures("target")
I32 = np.int32
SIZES = [{"b": 2, "s": 5, "p": 3, "t": 8}, {"b": 1, "s": 1, "p": 6, "t": 7}]


def projection(dtype, columns=24):
    return normal(6, columns, dtype=dtype) / 3, normal(columns, dtype=dtype)


@for_each_float
def test_attention(dtype):
    g = Graph()
    x = g.input("x", dtype, "b", "s", 6), *projection(dtype)
    past = g.input("past", dtype, 2, "b", 2, "p", 4)

    def add(name, *inputs, **attributes):
        g.output(name, "ms.Attention", *inputs, num_heads=2, **attributes)

    add("plain", *x)
    add("scale", *x, scale=0.3, results=2)
    add("scale of 0", *x, scale=0.0)
    add("sizes", "x", *projection(dtype, 14), qkv_hidden_sizes=[4, 4, 6])
    add("causal", *x, unidirectional=1)
    add("with a past", *x, g.input("long", I32, "b", "t"), past, unidirectional=1, results=2)
    add("with a bias", *x, None, None, g.input("bias", dtype, "b", 2, "s", "s"))
    add("shared bias", *x, None, None, g.input("shared", dtype, 1, 1, "s", "s"))
    add("with a mask", *x, g.input("mask", I32, "b", "s"), mask_filter_value=-2.0)
    add("mask of pairs", *x, g.input("pairs", I32, "b", "s", "s"), mask_filter_value=-3.0)
    check_graph(
        g,
        *(
            sizes | {"long": np.arange(sizes["t"]) % [[3], [2]][: sizes["b"]] != 1}
            for sizes in SIZES
        ),
    )


@pytest.mark.parametrize("op", ["Attention", "MultiHeadAttention"])
def test_masks_of_lengths(op):
    g = Graph()
    x = g.input("x", F32, "b", "s", 6)
    inputs = (x, *projection(F32)) if op == "Attention" else (x, x, x, None)
    g.output("ends", f"ms.{op}", *inputs, g.input("lengths", I32, "b"), num_heads=2)
    g.output("any form", f"ms.{op}", *inputs, g.input("bounds", I32, "m"), num_heads=2)
    forms = [[3, 5], [3, 5, 0, 3, 8, 0, 3, 8]] + [[4, 5, 1, 2]] * (op == "Attention")
    cases = [{"b": 2, "s": 5, "lengths": [2, 4], "m": len(x), "bounds": x} for x in forms]
    check_graph(g, *cases)
    feed = draw_feed(g.build(), b=2, s=5, m=3)
    with pytest.raises(dropforge.Error, match="1 or 2 numbers for each example"):
        run(g.build(), feed)


def test_attention_without_a_bias():
    def build(bias):
        g = Graph()
        x = g.input("x", F32, "b", "s", 6)
        g.output("y", "ms.Attention", x, normal(6, 24) / 3, bias, num_heads=2)
        return g

    check_graph(build(None), SIZES[0], reference=build(np.zeros(24, F32)))


def test_an_example_that_is_all_padding_gives_numbers():
    g = Graph()
    x = g.input("x", F32, 1, 5, 6), *projection(F32)
    g.output("y", "ms.Attention", *x, np.zeros((1, 5), I32), num_heads=2)
    model = g.build()
    feed = draw_feed(model)
    assert_close(run(model, feed), run_onnxruntime(model, feed), 3e-3)


def test_quantized_attention():
    g = Graph()
    x, bias, scale = g.input("x", U8, "b", "s", 6), normal(24), F32(0.003)
    mask, past = g.input("mask", I32, "b"), g.input("past", F32, 2, "b", 2, "p", 4)
    # Without VNNI, ONNX Runtime saturates its sums unless signed weights fit in 7 bits.
    signed = x, noise(I8, 6, 24, limit=63), bias, scale, draw_scales(24) / 2
    unsigned = x, noise(U8, 6, 24), bias, scale, F32(0.004)
    g.output(
        "by column", "ms.QAttention", *signed, mask, U8(120), noise(I8, 24, limit=9), num_heads=2
    )
    g.output("no zero points", "ms.QAttention", *signed, num_heads=4, scale=0.1)
    causal = {"num_heads": 2, "unidirectional": 1, "mask_filter_value": -3.0, "results": 2}
    g.output("with a past", "ms.QAttention", *unsigned, mask, U8(120), U8(131), past, **causal)
    check_graph(g, SIZES[0] | {"mask": [3, 4]}, SIZES[1] | {"mask": [1]})


@for_each_float
def test_multi_head_attention(dtype):
    g = Graph()
    q, new = g.input("q", dtype, "b", "s", 8), g.input("new", dtype, "b", "s", 8)
    k, v = g.input("k", dtype, "b", "t", 8), g.input("v", dtype, "b", "t", 6)
    past = [g.input(name, dtype, "b", 2, "p", 4) for name in ("past key", "past value")]
    mask, bias = g.input("mask", I32, "b", "t"), g.input("bias", dtype, 1, 2, "s", "t")

    def add(name, *inputs, **attributes):
        g.output(name, "ms.MultiHeadAttention", *inputs, num_heads=2, **attributes)

    add("cross", q, k, v, normal(22, dtype=dtype), scale=0.3)
    add("causal cross", q, k, v, unidirectional=1)
    add("masks", q, k, v, None, mask, bias, mask_filter_value=-2.0)
    add(
        "mask of pairs", q, k, v, None, g.input("pairs", I32, "b", "s", "t"), mask_filter_value=-2.0
    )
    add("cached", q, *past, normal(24, dtype=dtype))
    add("past", q, new, q, normal(24, dtype=dtype), None, bias, *past, unidirectional=1, results=3)
    check_graph(g, *SIZES)


def test_scores_of_multi_head_attention():
    g = Graph()
    x, mask = g.input("x", F32, 2, 5, 8), g.input("mask", I32, 2, 5)
    bias = g.input("bias", F32, 1, 2, 5, 5)
    settings = {"num_heads": 2, "mask_filter_value": -2.0, "results": 4}
    g.output("y", "ms.MultiHeadAttention", x, x, x, None, mask, bias, **settings)
    model = g.build()
    # ONNX Runtime cannot infer the type of the scores.
    model.graph.output[3].type.tensor_type.elem_type = model.graph.input[
        0
    ].type.tensor_type.elem_type
    check_outputs(model, [draw_feed(model)], {})


def test_packed_multi_head_attention():
    """ONNX Runtime's CPU kernel takes only separate inputs, and so is given those."""

    def build(is_packed):
        g = Graph()
        q = g.input("q", F32, "b", "s", 8)
        for first, count in (([], 3), ([q], 2)):
            parts = [g.input(f"packed {count}", F32, "b", "t", 2, count, 4)]
            if not is_packed:
                parts = g.add("Split", *parts, axis=3, num_outputs=count, results=count)
                parts = [g.add("Reshape", part, [0, 0, 8]) for part in parts]
            inputs = [*first, *parts, None, None][:3]
            g.output(f"of {count}", "ms.MultiHeadAttention", *inputs, normal(24), num_heads=2)
        return g

    check_graph(build(True), *SIZES, reference=build(False))


def tables(dtype, pairs):
    angles = normal(20, pairs)
    return np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)


@for_each_float
def test_rotary_embedding(dtype):
    g = Graph()
    x, heads = g.input("x", dtype, "b", "s", 16), g.input("heads", dtype, "b", 2, "s", 8)
    ids = g.add("Abs", g.input("ids", np.int64, "b", "s"))
    first = g.add("Abs", g.input("first", np.int64, 1))
    op, whole, part = "ms.RotaryEmbedding", tables(dtype, 4), tables(dtype, 2)
    g.output("plain", op, x, ids, *whole)
    g.output("offset", op, x, first, *whole, num_heads=2, scale=1.0)
    g.output("interleaved", op, heads, ids, *whole, interleaved=1)
    g.output("partial", op, x, ids, *part, num_heads=2, rotary_embedding_dim=4)
    g.output("partial heads", op, heads, first, *part, num_heads=2, rotary_embedding_dim=4)
    check_graph(g, *SIZES)


class Decoder(Graph):
    """The inputs of GroupQueryAttention, with 4 heads of 16 elements in 2 groups."""

    def __init__(self, dtype=F32):
        super().__init__()
        self.defaults = {
            "query": self.input("q", dtype, "b", "s", 64),
            "key": self.input("k", dtype, "b", "s", 32),
            "value": self.input("v", dtype, "b", "s", 32),
            "past_key": self.input("past key", dtype, "b", 2, "p", 16),
            "past_value": self.input("past value", dtype, "b", 2, "p", 16),
            "seqlens_k": self.input("last", I32, "b"),
            "total": self.input("total", I32),
        }
        later = "cos sin positions bias sinks k_scale v_scale q_norm k_norm query_seqlens"
        self.defaults |= dict.fromkeys(later.split())

    def attend(self, name, results=3, **given):
        inputs = [given.pop(key, default) for key, default in self.defaults.items()]
        op = "ms.GroupQueryAttention"
        self.output(name, op, *inputs, num_heads=4, kv_num_heads=2, results=results, **given)


def step(s, p, *lengths):
    """`s` queries, a past with room for `p`, and each example's length afterwards."""
    total = max(*lengths, s)
    last = np.array(lengths) - 1
    return {"b": len(lengths), "s": s, "p": p, "t": total, "total": total, "last": last}


# A prompt, a later chunk and one token, with a growing cache and one of the greatest length.
STEPS = [step(5, 0, 5, 5), step(3, 4, 7), step(1, 6, 7, 4), step(5, 12, 5), step(1, 12, 3, 8)]


@for_each_float
def test_group_query_attention(dtype):
    g = Decoder(dtype)
    cos, sin = tables(dtype, 8)
    rotary = {"do_rotary": 1, "cos": cos, "sin": sin}
    packed = {"query": g.input("packed", dtype, "b", "s", 128), "key": None, "value": None}
    g.attend("plain")
    g.attend("packed inputs", **packed, **rotary, scale=0.1)
    g.attend("interleaved", **rotary, rotary_interleaved=1)
    g.attend("positions", **rotary, positions=g.add("Abs", g.input("ids", np.int64, "b", "s")))
    g.attend("window", local_window_size=2)
    g.attend("bidirectional", causal=0)
    check_graph(g, *STEPS)


@for_each_float
def test_scores_of_group_query_attention(dtype):
    g = Decoder(dtype)
    g.attend("softcap", softcap=0.7, bias=g.input("bias", dtype, "b", 1, "s", "t"))
    g.attend("smooth", smooth_softmax=1)
    g.attend("sinks", sinks=normal(4, dtype=dtype), local_window_size=3)
    g.attend("scores", qk_output=1, results=4)
    g.attend("weights", qk_output=2, results=4)
    check_graph(g, *STEPS)


def test_group_query_attention_without_a_past():
    g = Decoder()
    g.attend("y", past_key=None, past_value=None)
    check_graph(g, step(5, 0, 5, 5), step(1, 0, 1))


def test_group_query_attention_with_the_cache_of_another_layer():
    g = Decoder()
    empty = g.input("empty", F32, "b", 0, 32)
    cos, sin = tables(F32, 8)
    g.attend("y", key=empty, value=empty, do_rotary=1, cos=cos, sin=sin)
    check_graph(g, step(1, 6, 6), step(3, 7, 7), step(5, 5, 5))


def test_norms_of_group_query_attention():
    """ONNX Runtime's CPU kernel has no norms, and so is given them as nodes."""
    cos, sin = tables(F32, 8)
    rotary = {"do_rotary": 1, "cos": cos, "sin": sin}
    gains = {"q_norm": normal(16), "k_norm": normal(16, seed=1)}
    fused, apart = Decoder(), Decoder()

    def normalize(x, gain, epsilon):
        heads = apart.add("Reshape", x, [0, 0, -1, 16])
        heads = apart.add("SimplifiedLayerNormalization", heads, gains[gain], epsilon=epsilon)
        return apart.add("Reshape", heads, [0, 0, -1])

    for name, attributes, epsilons in (
        ("default", {}, (1e-6, 1e-6)),
        ("queries", {"qk_norm_epsilon": 0.5, "q_norm_epsilon": 2.0}, (2.0, 0.5)),
        ("keys", {"k_norm_epsilon": 2.0}, (1e-6, 2.0)),
    ):
        fused.attend(name, **rotary, **gains, **attributes)
        query, key = normalize("q", "q_norm", epsilons[0]), normalize("k", "k_norm", epsilons[1])
        apart.attend(name, **rotary, query=query, key=key)
    check_graph(fused, *STEPS[:3], reference=apart)


@pytest.mark.parametrize("is_chunk", [False, True])
def test_right_padded_batch(is_chunk):
    """The rows of the padding are unspecified, but must be finite, since later layers read them."""
    g = Decoder()
    cos, sin = tables(F32, 8)
    counts, lengths = [5, 1, 3], [9, 7, 3] if is_chunk else [5, 1, 3]
    chunk = {"query_seqlens": np.array(counts, I32)} if is_chunk else {}
    g.attend("y", do_rotary=1, cos=cos, sin=sin, local_window_size=2, **chunk)
    model, sizes = g.build(), step(5, 12 if is_chunk else 0, *lengths)
    feed = draw_feed(model, **sizes) | {key: np.array(sizes[key], I32) for key in ("last", "total")}
    found, expected = run(model, feed), run_onnxruntime(model, feed)
    assert all(np.isfinite(x).all() for x in found)
    for example, (count, length) in enumerate(zip(counts, lengths, strict=True)):
        ours, theirs = (
            [y[example, :count], keys[example, :, :length], values[example, :, :length]]
            for y, keys, values in (found, expected)
        )
        assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("last", "total", "message"),
    [
        (7, 7, "'seqlens_k' must be less than the total length, and not negative, but has 7"),
        (-1, 7, "'seqlens_k' must be less than the total length, and not negative, but has -1"),
        (8, 9, "the past is too short for 8 tokens"),
    ],
)
def test_lengths_that_do_not_fit_fail_the_run(last, total, message):
    g = Decoder()
    g.attend("y")
    model = g.build()
    feed = draw_feed(model, b=1, s=1, p=6)
    with pytest.raises(dropforge.Error, match=message):
        run(model, feed | {"last": np.array([last], I32), "total": np.array(total, I32)})
