"""ONNX Runtime's own ops, other than those for attention and those of test_qlinear_ops.py."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from contrib_ops import check_graph, for_each_float
from low_precision import (
    F16,
    F32,
    I8,
    U8,
    Graph,
    assert_within_one_level,
    check_outputs,
    draw_feed,
    draw_scales,
    noise,
)
from models import assert_close, ints, normal, run, run_onnxruntime

import dropforge

pytestmark = pytest.mark.usefixtures("target")
I32 = np.int32
SIZES = [{"b": 2, "s": 5}, {"b": 1, "s": 1}]


def rows(dtype, count, size=19):
    return [normal(size, seed=seed, dtype=dtype) for seed in range(count)]


@for_each_float
def test_activations(dtype):
    g = Graph()
    x, (bias,) = g.input("x", dtype, "b", "s", 19), rows(dtype, 1)
    g.output("Gelu", "ms.Gelu", x)
    g.output("BiasGelu", "ms.BiasGelu", x, bias)
    g.output("FastGelu", "ms.FastGelu", x)
    g.output("FastGelu with a bias", "ms.FastGelu", x, bias)
    g.output("QuickGelu", "ms.QuickGelu", x)
    g.output("QuickGelu with alpha", "ms.QuickGelu", x, alpha=0.6)
    check_graph(g, *SIZES)


@for_each_float
@pytest.mark.parametrize("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_skip_norms(op, dtype):
    g, vectors = Graph(), rows(dtype, 2 if "Simplified" in op else 3)
    x, skip = g.input("x", dtype, "b", "s", 19), g.input("skip", dtype, "b", "s", 19)
    g.output("plain", f"ms.{op}", x, skip, vectors[0])
    g.output("shared skip", f"ms.{op}", x, g.input("one", dtype, 1, "s", 19), *vectors[:2])
    g.output("skip of 2 axes", f"ms.{op}", x, g.input("matrix", dtype, "s", 19), *vectors)
    g.output("input of 2 axes", f"ms.{op}", "matrix", "matrix", *vectors)
    y, mean, factor, total = g.add(f"ms.{op}", x, skip, *vectors, epsilon=0.3, results=4)
    g.outputs += [y, total] if dtype == F16 else [y, mean, factor, total]
    check_graph(g, *SIZES)


def test_the_residual_sum_may_exceed_float16():
    g = Graph()
    x = g.input("x", F16, 1, 1, 3)
    for op in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"):
        g.output(op, f"ms.{op}", x, x, np.ones(3, F16))
    check_graph(g, {"x": [[[60_000, -300, 20_000]]]})


@for_each_float
def test_norms_of_the_default_domain(dtype):
    g, (gain, shift) = Graph(), rows(dtype, 2)
    x, results = g.input("x", dtype, "b", 3, 19), dtype == F32
    g.output("layer", "LayerNormalization", x, gain, shift, results=1 + 2 * results)
    g.output("RMS", "SimplifiedLayerNormalization", x, gain, stash_type=1, results=1 + results)
    for op in ("LayerNormalization", "SimplifiedLayerNormalization"):
        g.output(op, op, x, normal(3, 19, dtype=dtype), axis=1, epsilon=0.3)
    check_graph(g, *SIZES, opset=11)


def read_ids(g):
    return [g.add("Abs", g.input(name, I32, "b", "s")) for name in ("words", "segments")]


MASKS = [SIZES[0] | {"mask": [[1, 1, 1, 0, 0], [1] * 5]}, SIZES[1] | {"mask": [[0]]}]


@for_each_float
def test_embed_layer_normalization(dtype):
    g, op, affine = Graph(), "ms.EmbedLayerNormalization", rows(dtype, 2)
    (words, segments), mask = read_ids(g), g.input("mask", I32, "b", "s")
    tables = [g.input(f"table {number}", dtype, 10, 19) for number in range(3)]
    plain = words, None, *tables[:2], None, *affine
    g.output("all", op, words, segments, *tables, *affine, mask, mask_index_type=1, results=3)
    g.output("no segments or mask", op, *plain, epsilon=0.3, results=2)
    g.output("positions", op, *plain, None, segments, results=2)
    shared = g.add("Abs", g.input("shared", I32, 1, "s"))
    g.output("shared positions", op, *plain, mask, shared, results=2)
    check_graph(g, *MASKS)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([3, -1], "token -1 is outside a table of 10 rows"),
        ([0] * 5, "each position must have an embedding"),
    ],
)
def test_embeddings_that_are_missing_fail_the_run(words, message):
    g = Graph()
    inputs = g.input("words", I32, 1, "s"), None, normal(10, 19), normal(4, 19), None
    g.output("y", "ms.EmbedLayerNormalization", *inputs, *rows(F32, 2))
    with pytest.raises(dropforge.Error, match=message):
        run(g.build(), {"words": np.array([words], I32)})


@pytest.mark.parametrize("dtype", [U8, I8])
def test_quantized_embed_layer_normalization(dtype):
    g, op = Graph(), "ms.QEmbedLayerNormalization"
    codes = [noise(dtype, *[10] * (seed < 3), 19, seed=seed) for seed in range(5)]
    inputs = [
        *read_ids(g),
        *codes,
        g.input("mask", I32, "b", "s"),
        *draw_scales(5),
        *noise(dtype, 5),
    ]
    g.output("all", op, *inputs, results=2)
    fewer = [None if at in (1, 4, 7, 10, 15) else x for at, x in enumerate(inputs)]
    g.output("no segments or mask", op, *fewer, epsilon=0.3, results=2)
    check_graph(g, *MASKS)


@for_each_float
def test_fused_matmul(dtype):
    g = Graph()

    def operand(side, shape, transposes, moves):
        shape = shape[::-1] if transposes else shape
        shape = [shape[0], "b", 2, shape[1]] if moves else ["b", 2, *shape]
        return g.input(f"{side} {len(g.inputs)}", dtype, *shape)

    for flags in itertools.product((0, 1), repeat=4):
        names = dict(zip(("transA", "transBatchA", "transB", "transBatchB"), flags, strict=True))
        lhs, rhs = operand("A", ["s", 3], *flags[:2]), operand("B", [3, 4], *flags[2:])
        g.output(str(names), "ms.FusedMatMul", lhs, rhs, alpha=0.3, **names)
    x, weights = g.input("x", dtype, "b", "s", 3), normal(4, 3, dtype=dtype)
    g.output("weights", "ms.FusedMatMul", x, weights, transB=1)
    g.output("vector", "ms.FusedMatMul", x, weights[0], transB=1)
    g.output("old name", "ms.TransposeMatMul", x, x, transA=1, alpha=2.0)
    check_graph(g, *SIZES)


@for_each_float
def test_fused_gemm(dtype):
    g = Graph()
    x, weights = g.input("x", dtype, "s", 6), normal(6, 19, dtype=dtype)
    parameters = dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), "")
    parameters |= dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), "alpha")
    parameters |= dict.fromkeys(("HardSigmoid", "ParametricSoftplus", "ScaledTanh"), "alpha beta")
    for name, keys in (parameters | {"Selu": "alpha gamma"}).items():
        values = {f"activation_{key}": x for key, x in zip(keys.split(), (0.3, 0.6), strict=False)}
        g.output(name, "ms.FusedGemm", x, weights, activation=name, **values)
    columns, (bias,) = g.input("columns", dtype, 6, "s"), rows(dtype, 1)
    settings = {"transA": 1, "transB": 1, "alpha": 0.5, "beta": 2.0, "activation": "Relu"}
    g.output("Gemm's attributes", "ms.FusedGemm", columns, weights.T, bias, **settings)
    check_graph(g, *SIZES)


@for_each_float
def test_fused_conv(dtype):
    g = Graph()
    x = g.input("x", dtype, "b", 4, 7, 6), normal(6, 4, 3, 3, dtype=dtype) / 4
    parameters = {"LeakyRelu": [0.2], "Clip": [-0.5, 1.0], "HardSigmoid": [0.3, 0.4]}
    for name, values in parameters.items():
        g.output(name, "ms.FusedConv", *x, activation=name, activation_params=values)
    for name in ("Relu", "Sigmoid", "Tanh", "HardSwish"):
        g.output(name, "ms.FusedConv", *x, activation=name, auto_pad="SAME_UPPER")
    bias, residual = normal(6, dtype=dtype), g.input("z", dtype, "b", 6, 5, 4)
    g.output("sum", "ms.FusedConv", *x, bias, residual, activation="Relu")
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1], "kernel_shape": [3, 3]}
    g.output("window", "ms.FusedConv", "x", x[1][:, :2], bias, group=2, **window)
    check_graph(g, *SIZES)


def test_quantized_ops_with_channels_last():
    g = Graph()
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1], "kernel_shape": [3, 3]}
    for dtype in (U8, I8):
        x, zero = g.input(dtype.__name__, dtype, "b", 6, 7, 6), dtype(100)
        g.output(f"pool of {x}", "ms.NhwcMaxPool", x, ceil_mode=1, **window)
        g.output(
            f"same pool of {x}", "ms.NhwcMaxPool", x, kernel_shape=[2, 3], auto_pad="SAME_UPPER"
        )
        # Without VNNI, ONNX Runtime saturates its sums unless signed weights fit in 7 bits.
        weights = noise(I8, 4, 3, 3, 3, limit=63), draw_scales(4), np.zeros(4, I8)
        inputs = x, F32(0.02), zero, *weights, F32(0.4), zero, noise(I32, 4, limit=999)
        for last in (0, 1):
            g.output(
                f"{x} {last}", "ms.QLinearConv", *inputs, channels_last=last, group=2, **window
            )
    model = g.build()
    check_outputs(model, [draw_feed(model, b=2)], {}, compare=assert_within_one_level)


def lstm_weights(dtype, directions, is_by_column):
    """W and R, and then their scales and zero points, for 6 features and 5 hidden units."""
    shape = (directions, 20) if is_by_column else (directions,)
    zero = np.full(shape, 0 if dtype == I8 else 131, dtype)
    codes = [
        noise(dtype, directions, depth, 20, limit=63 if dtype == I8 else None) for depth in (6, 5)
    ]
    return codes, [draw_scales(*shape) / 3, zero, draw_scales(*shape)[::-1] / 4, zero]


@pytest.mark.parametrize("dtype", [U8, I8])
def test_dynamic_quantize_lstm(dtype):
    g = Graph()
    x = g.input("x", F32, "s", "b", 6)

    def add(name, optional=(None,) * 5, is_by_column=False, **attributes):
        directions = 2 if attributes.get("direction") == "bidirectional" else 1
        codes, parameters = lstm_weights(dtype, directions, is_by_column)
        inputs = x, *codes, *optional, *parameters
        g.output(name, "ms.DynamicQuantizeLSTM", *inputs, hidden_size=5, results=3, **attributes)

    states = [g.input(name, F32, 2, "b", 5) for name in "hc"]
    add("plain")
    add("all", (normal(2, 40), None, *states, normal(2, 15)), True, direction="bidirectional")
    add("reverse", direction="reverse", clip=0.4, input_forget=1)
    add("with lengths", (None, g.input("lengths", I32, "b"), None, None, None))
    functions = {"activation_alpha": [0.3, 0.2], "activation_beta": [0.4]}
    add("activations", activations=["HardSigmoid", "LeakyRelu", "Tanh"], **functions)
    check_graph(g, {"b": 1, "s": 7, "lengths": [7]}, {"b": 3, "s": 4, "lengths": [4, 2, 3]})


def test_dynamic_quantize_lstm_multiplies_integers():
    g, (codes, parameters) = Graph(), lstm_weights(I8, 2, True)
    inputs = g.input("x", F32, "s", 1, 6), *codes, *[None] * 5, *parameters
    g.output("y", "ms.DynamicQuantizeLSTM", *inputs, direction="bidirectional")
    lines = dropforge.compile(g.build(), emit="import", variants=False).text.splitlines()
    matmuls = [line for line in lines if "df.matmul" in line]
    assert len(matmuls) == 4
    assert all("xi32" in line for line in matmuls)


def test_old_ops_of_the_default_domain():
    g = Graph()
    x = g.input("x", F32, "b", 3, "s", 4)
    g.output("Scale", "Scale", x, scale=0.3)
    g.output("ThresholdedRelu", "ThresholdedRelu", x)
    g.output("ThresholdedRelu with alpha", "ThresholdedRelu", x, alpha=0.3)
    for op in ("ScaledTanh", "ParametricSoftplus"):
        g.output(op, op, x, alpha=0.3, beta=1.7)
    for op in ("MemcpyFromHost", "MemcpyToHost"):
        g.output(op, op, x)
    g.output("DynamicSlice", "DynamicSlice", x, ints(0, 1), ints(1, -1))
    g.output("DynamicSlice with axes", "DynamicSlice", x, ints(1), ints(9), ints(3))
    for across, divides in itertools.product((0, 1), repeat=2):
        flags = {"across_channels": across, "normalize_variance": divides}
        g.output(str(flags), "MeanVarianceNormalization", x, **flags)
    check_graph(g, *SIZES, opset=8)


def test_old_spellings_of_standard_ops():
    g = Graph()
    x, grid = g.input("x", F32, "b", 3, "s", 4), g.input("grid", F32, "b", 2, 3, 2)
    g.output("Trilu", "ms.Trilu", x)
    g.output("lower Trilu", "ms.Trilu", x, np.int64(-1), upper=0)
    g.output("GatherND", "ms.GatherND", x, ints([0, 2], [0, 1]))
    g.output("GridSample", "ms.GridSample", x, grid)
    g.output(
        "nearest", "ms.GridSample", x, grid, mode="nearest", padding_mode="border", align_corners=1
    )
    g.output("Range", "ms.Range", I32(2), I32(7))
    g.output("Range with a step", "ms.Range", F32(2), F32(7), F32(1.5))
    check_graph(g, *SIZES)


@for_each_float
def test_ops_that_only_gpus_run(dtype):
    """The optimiser writes these for diffusion models. Each is compared with its definition."""
    g, plain = Graph(), Graph()
    for graph in (g, plain):
        x, skip = (graph.input(name, dtype, "b", 3, "s", 6) for name in ("x", "skip"))
        tokens, channels = (
            graph.input("tokens", dtype, "b", "s", 6),
            graph.input("c", dtype, "b", 6),
        )
        mask = graph.input("mask", dtype, "b", 1, 1, 6)
    gain, shift, bias = rows(dtype, 3, 6)

    def first(image):
        return plain.add("Transpose", image, perm=[0, 3, 1, 2])

    def last(image):
        return plain.add("Transpose", image, perm=[0, 2, 3, 1])

    def normalize(image, **attributes):
        return last(plain.add("GroupNormalization", first(image), gain, shift, **attributes))

    def expect(name, op, *inputs, definition, **attributes):
        g.output(name, f"ms.{op}", *inputs, **attributes)
        plain.outputs += definition

    biased = plain.add("Add", tokens, bias)
    expect(
        "BiasAdd", "BiasAdd", tokens, bias, tokens, definition=[plain.add("Add", biased, tokens)]
    )
    left, right = plain.add("Split", biased, axis=2, num_outputs=2, results=2)
    gated = plain.add("Mul", left, plain.add("Gelu", right))
    expect("BiasSplitGelu", "BiasSplitGelu", tokens, bias, definition=[gated])
    for name, other, inner in (("inner", mask, 1), ("outer", bias, 0)):
        shares = plain.add("Softmax", plain.add("Add", x, other))
        expect(name, "BiasSoftmax", x, other, axis=3, is_inner_broadcast=inner, definition=[shares])

    y = normalize(x, num_groups=2, epsilon=0.3)
    settings = {"groups": 2, "activation": 1, "epsilon": 0.3}
    swish = plain.add("Mul", y, plain.add("Sigmoid", y))
    expect("GroupNorm", "GroupNorm", x, gain, shift, **settings, definition=[swish])
    settings = {"groups": 3, "activation": 0}
    image, y = g.add("Transpose", x, perm=[0, 3, 1, 2]), first(normalize(x, num_groups=3))
    expect("NCHW", "GroupNorm", image, gain, shift, **settings, channels_last=0, definition=[y])
    total = plain.add("Sum", x, skip, bias)
    both = [normalize(total, num_groups=3), total]
    expect(
        "with a skip",
        "SkipGroupNorm",
        x,
        gain,
        shift,
        skip,
        bias,
        **settings,
        results=2,
        definition=both,
    )
    y = normalize(plain.add("Add", x, plain.add("Unsqueeze", channels, ints(1, 2))), num_groups=3)
    expect("skip by channel", "SkipGroupNorm", x, gain, shift, channels, **settings, definition=[y])

    weights, window = normal(6, 3, 2, 3, dtype=dtype) / 4, {"pads": [1, 1, 0, 1], "group": 2}
    y = last(plain.add("Conv", first(x), first(weights), bias, **window))
    expect("NhwcConv", "NhwcConv", x, weights, bias, **window, definition=[y])
    check_graph(g, *SIZES, reference=plain)


def test_qlinear_reduce_mean():
    """ONNX Runtime has no kernel for this op, and so is given its definition."""
    g, plain = Graph(), Graph()
    given, result = (F32(0.04), U8(120)), (F32(0.0171), U8(99))
    for graph in (g, plain):
        x = graph.input("x", U8, "b", 3, "s", 7)
    for keeps in (0, 1):
        g.output(
            str(keeps), "ms.QLinearReduceMean", x, *given, *result, axes=[-1, 1], keepdims=keeps
        )
        real = plain.add("DequantizeLinear", x, *given)
        mean = plain.add("ReduceMean", real, ints(-1, 1), keepdims=keeps)
        plain.output(str(keeps), "QuantizeLinear", mean, *result)
    feed = draw_feed(g.build(), **SIZES[0])
    assert_within_one_level(run(g.build(), feed), run_onnxruntime(plain.build(), feed))


def test_a_file_that_onnx_runtime_has_optimized(tmp_path):
    """Such a file also imports every domain that ONNX Runtime knows."""
    g = Graph()
    y = g.add("Relu", g.add("Conv", g.input("x", F32, 2, 3, 8), normal(4, 3, 1)))
    y = g.add("Div", g.add("MatMul", y, g.add("Transpose", y, perm=[0, 2, 1])), F32(8))
    y = g.add("Mul", y, g.add("Sigmoid", y))
    g.output("y", "Tanh", g.add("Gemm", g.add("Flatten", y), normal(16, 5) / 16))
    model, options = g.build(), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    saved, feed = onnx.load(options.optimized_model_filepath), draw_feed(model)
    fused = {node.op_type for node in saved.graph.node if node.domain}
    assert fused == {"FusedConv", "FusedMatMul", "QuickGelu", "FusedGemm"}
    assert "com.microsoft.nchwc" in [opset.domain for opset in saved.opset_import]
    assert_close(run(saved, feed), run_onnxruntime(model, feed))
