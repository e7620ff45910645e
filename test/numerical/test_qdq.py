"""Models in QDQ form give the codes that they give when each node runs in floats.

Most scales here are powers of two. Floats then round nothing, so the codes must be equal even after
several layers.
"""

import numpy as np
import pytest
from low_precision import (
    F32,
    I8,
    U8,
    Graph,
    assert_within_one_level,
    check_outputs,
    draw_feed,
    draw_powers_of_two,
    draw_scales,
    for_each_vector_width,
    noise,
    with_and_without_rewrites,
)
from models import ints, normal, run, run_onnxruntime

import dropforge

SAME = {"pads": [1, 1, 1, 1]}


class QdqGraph(Graph):
    def snap(self, x, scale, zero, name=None, **attributes):
        """Quantises and dequantises. With a name, the result is an output."""
        codes = self.add("QuantizeLinear", x, F32(scale), zero, **attributes)
        result = self.add("DequantizeLinear", codes, F32(scale), zero, name=name, **attributes)
        if name:
            self.outputs.append(name)
        return result

    def weights(self, *shape, axis=0, exponent=-9):
        scales, zeros = draw_powers_of_two(exponent, shape[axis]), np.zeros(shape[axis], I8)
        return self.add("DequantizeLinear", noise(I8, *shape), scales, zeros, axis=axis)

    def bias(self, size, input_scale, exponent=-9):
        """An int32 bias, at the input's scale times that of `weights`."""
        scales = F32(input_scale) * draw_powers_of_two(exponent, size)
        codes = noise(np.int32, size, limit=3000)
        return self.add("DequantizeLinear", codes, scales, 0 * codes, axis=0)


def assert_equal(found, expected):
    np.testing.assert_array_equal(*found, *expected, strict=True)


def check_codes(graph, sizes, options, compare=assert_equal):
    model = graph.build()
    feeds = [draw_feed(model, **values) for values in sizes]
    # An output that is all saturated, or all zero, would hide a fault.
    for output, values in zip(model.graph.output, run_onnxruntime(model, feeds[-1]), strict=True):
        assert len(np.unique(values)) > 8, output.name
    check_outputs(model, feeds, options, compare=compare)


@for_each_vector_width
def test_a_residual_network(options):
    g, step = QdqGraph(), 1 / 32
    x = g.snap(g.input("x", F32, "n", 3, "h", 14), step, U8(121))
    x = g.add("Conv", x, g.weights(20, 3, 3, 3), g.bias(20, step), strides=[2, 2], **SAME)
    x = g.snap(g.add("Relu", x), step, U8(0))
    skip = g.snap(g.add("MaxPool", x, kernel_shape=[3, 3], **SAME), step, U8(0))
    x = g.add("Conv", skip, g.weights(20, 1, 3, 3), g.bias(20, step), group=20, **SAME)
    x = g.snap(g.add("Clip", x, F32(0), F32(6)), step, U8(0))
    x = g.snap(g.add("Conv", x, g.weights(20, 20, 1, 1)), 2 * step, U8(131))
    x = g.snap(g.add("Relu", g.add("Add", x, skip)), 2 * step, U8(3), "features")
    x = g.snap(g.add("GlobalMaxPool", x), 2 * step, U8(3))
    x = g.snap(g.add("Flatten", x), 2 * step, U8(3))
    g.output("logits", "Gemm", x, g.weights(11, 20), g.bias(11, 2 * step), transB=1)
    check_codes(g, [{"n": 1, "h": 5}, {"n": 3, "h": 16}], options)


@with_and_without_rewrites
@pytest.mark.parametrize("zero", [U8(125), I8(-3)], ids=["uint8", "int8"])
def test_attention_multiplies_two_activations(zero, options):
    g, step = QdqGraph(), 1 / 32
    x = g.snap(g.input("x", F32, "m", 24), step, zero)
    heads = []
    for exponent, order in [(-9, [1, 0, 2]), (-10, [1, 2, 0])]:
        y = g.snap(g.add("MatMul", x, g.weights(24, 18, axis=1, exponent=exponent)), step, zero)
        y = g.snap(g.add("Add", y, g.snap(normal(18) / 4, step / 2, zero)), step, zero)
        y = g.snap(g.add("Reshape", y, ints(-1, 2, 9)), step, zero)
        heads.append(g.snap(g.add("Transpose", y, perm=order), step, zero))
    g.snap(g.add("MatMul", *heads), 2 * step, zero, "scores")
    check_codes(g, [{"m": rows} for rows in (1, 2, 45)], options)


@with_and_without_rewrites
def test_only_equal_quantisations_cancel_around_a_move(options):
    g, step, zero = QdqGraph(), 1 / 32, U8(121)
    raw, indices = g.input("x", F32, 2, 10, "h", 6), g.input("indices", np.int64, 7)
    x = g.snap(raw, step, zero)
    moves = {
        "Reshape": g.add("Reshape", x, ints(4, -1)),
        "Transpose": g.add("Transpose", x, perm=[0, 3, 1, 2]),
        "Slice": g.add("Slice", x, ints(8), ints(1), ints(1), ints(-2)),
        "Gather": g.add("Gather", x, indices, axis=1),
        "MaxPool": g.add("MaxPool", x, kernel_shape=[2, 2], **SAME),
        "Pad": g.add("Pad", x, ints(0, 0, 1, 0, 0, 0, 0, 2)),
        "Concat": g.add("Concat", x, g.snap(raw, step / 2, U8(7)), axis=1),
    }
    for name, moved in moves.items():
        g.snap(moved, step, zero, name)
    g.snap(moves["Reshape"], 4 * step, zero, "another scale")
    g.snap(moves["Reshape"], step, U8(250), "another zero point")
    g.snap(moves["Reshape"], step, I8(121), "another type")
    # A negative scale reverses the order of the codes.
    pooled = g.add("MaxPool", g.snap(raw, -step, zero), kernel_shape=[2, 2])
    g.snap(pooled, -step, zero, "a negative scale")
    # The transposition takes the quantised axis elsewhere.
    by_channel = draw_powers_of_two(-5, 6), noise(I8, 6, limit=9)
    square = g.snap(g.input("square", F32, 6, 6), *by_channel)
    g.snap(g.add("Transpose", square), *by_channel, "another axis")
    check_codes(g, [{"h": 5}], options)


@with_and_without_rewrites
def test_an_activation_that_the_range_does_not_imply(options):
    g, step = QdqGraph(), 1 / 32
    x = g.snap(g.input("x", F32, "m", 33), step, U8(121))
    y = g.add("MatMul", x, g.weights(33, 19, axis=1))
    g.snap(g.add("Relu", y), step, U8(100), "Relu above the lowest code")
    g.snap(g.add("Relu", y), step, I8(-128), "Relu at the lowest code")
    g.snap(g.add("Relu", y), -step, I8(0), "Relu with a negative scale")
    g.snap(g.add("Clip", y, F32(-0.3), F32(0.77)), step, I8(5), "Clip between codes")
    g.outputs.append(y)
    check_codes(g, [{"m": 1}, {"m": 7}], options)


@with_and_without_rewrites
def test_forms_of_weights_and_biases(options):
    """Some of these have no integer GEMM, since a scale varies along the reduction."""
    g, step = QdqGraph(), 1 / 32
    raw, w = g.input("x", F32, "m", 20), g.weights(20, 20, axis=1)
    x, scales = g.snap(raw, step, U8(121)), draw_powers_of_two(-6, 20)
    trained = g.snap(normal(20, 20), scales, np.zeros(20, I8))
    offset = g.add("DequantizeLinear", noise(U8, 20, 20), scales, noise(U8, 20))
    g.output("float weights", "MatMul", x, trained)
    g.output("zero points by column", "MatMul", x, offset)
    g.output("transposed weights", "MatMul", x, g.add("Transpose", g.weights(20, 20)))
    g.output("weights' scales along K", "MatMul", x, g.weights(20, 20, axis=0))
    g.output("input's scales along K", "MatMul", g.snap(raw, scales, noise(I8, 20, limit=9)), w)
    g.output("a bias at another scale", "Gemm", x, w, g.bias(20, step / 4))
    g.output("a float bias", "Gemm", x, w, noise(I8, 20).astype(F32) / 2**16, alpha=0.5, beta=2.0)
    g.output("transposed input", "Gemm", x, x, transA=1)
    image = g.snap(g.input("image", F32, 1, 6, 5, 5), step, I8(-7))
    g.output("filters' scales along K", "Conv", image, g.weights(6, 6, 3, 3, axis=1), **SAME)
    g.output("ConvTranspose", "ConvTranspose", image, g.weights(6, 4, 2, 2, axis=1), strides=[2, 2])
    check_codes(g, [{"m": 1}, {"m": 7}], options)


@with_and_without_rewrites
def test_a_channel_whose_scale_is_zero_keeps_its_bias(options):
    """Quantisers give a pruned channel such a scale."""
    g = QdqGraph()
    x, scales = g.snap(g.input("x", F32, 9, 20), 1 / 32, U8(121)), F32([0, -1, 1, 0, 2]) / 512
    w = g.add("DequantizeLinear", noise(I8, 20, 5), scales)
    g.snap(g.add("Gemm", x, w, F32([1, 2, -1, -0.5, 0])), 1 / 32, U8(128), "y")
    check_codes(g, [{}], options)


@with_and_without_rewrites
def test_any_scales_give_codes_within_one_level(options):
    g, before, after = QdqGraph(), (F32(0.023), U8(119)), (F32(0.31), U8(77))
    x = g.add("DequantizeLinear", g.input("x", U8, 2, 10, "h", 19), *before)
    scales = draw_scales(13)
    w = g.add("DequantizeLinear", noise(I8, 13, 10, 3, 3), scales, axis=0)
    bias = g.add("DequantizeLinear", noise(np.int32, 13, limit=9000), scales * before[0], axis=0)
    g.output("Conv", "QuantizeLinear", g.add("Conv", x, w, bias, **SAME), *after)
    w = g.add("DequantizeLinear", noise(I8, 19, 13), scales)
    g.output("MatMul", "QuantizeLinear", g.add("MatMul", x, w), *after)
    check_codes(g, [{"h": 7}], options, assert_within_one_level)


@pytest.mark.usefixtures("target")
def test_a_small_network_on_each_target():
    g, step = QdqGraph(), 1 / 32
    x = g.snap(g.input("x", F32, 1, 3, 4, 4), step, U8(121))
    x = g.snap(g.add("Conv", x, g.weights(4, 3, 3, 3), g.bias(4, step), **SAME), step, U8(99))
    g.output("y", "MatMul", x, g.weights(4, 3, axis=1))
    check_codes(g, [{}], {})


def test_a_relu_between_a_dequantisation_and_its_convolution():
    """PyTorch's quantisation-aware training exports this, and the convolution stays in integers."""
    graph = QdqGraph()
    x = graph.add("Relu", graph.snap(graph.input("x", F32, 1, 8, 6, 6), 2**-5, U8(100)))
    graph.snap(graph.add("Conv", x, graph.weights(20, 8, 3, 3), **SAME), 2**-5, U8(128), "y")
    check_codes(graph, [{}], {})
    assert "Narrow GEMM" in dropforge.compile(graph.build()).report


def test_sums_that_would_overflow_32_bits_do_not_wrap_around():
    graph, depth = QdqGraph(), 40_000
    a = graph.add("DequantizeLinear", graph.input("a", U8, 1, depth), F32(2**-8))
    w = graph.add("DequantizeLinear", np.full((depth, 3), 255, U8), F32(2**-8))
    graph.output("y", "MatMul", a, w)
    (y,) = run(graph.build(), {"a": np.full((1, depth), 255, U8)})
    np.testing.assert_allclose(y, depth * (255 / 256) ** 2, rtol=1e-4)
