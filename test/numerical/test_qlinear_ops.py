"""The quantised ops of com.microsoft that ONNX Runtime's quantiser and optimiser write."""

import numpy as np
import pytest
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
    with_and_without_rewrites,
)
from models import normal

for_each_type = pytest.mark.parametrize("dtype", [U8, I8])


def codes(dtype, scale, zero):
    """A scale and a zero point. `zero` is uint8's, and moves down by 128 for int8."""
    return F32(scale), dtype(zero + np.iinfo(dtype).min)


def check_levels(graph, options):
    model = graph.build()
    feeds = [draw_feed(model, n=size) for size in (1, 5)]
    check_outputs(model, feeds, options, compare=assert_within_one_level)


@for_each_type
def test_elementwise_ops(dtype):
    g = Graph()
    x = g.input("x", dtype, "n", 7, 19), *codes(dtype, 0.0413, 120)
    y = g.input("y", dtype, "n", 7, 19), *codes(dtype, 0.0171, 99)
    row, result = (noise(dtype, 19), *codes(dtype, 0.0233, 140)), codes(dtype, 0.0377, 111)
    g.output("Add", "ms.QLinearAdd", *x, *y, *result)
    g.output("broadcast Add", "ms.QLinearAdd", *row, *x, *result)
    g.output("Mul", "ms.QLinearMul", *x, *row, *result)
    g.output("Sigmoid", "ms.QLinearSigmoid", *x, *codes(dtype, 1 / 256, 0))
    g.output("LeakyRelu", "ms.QLinearLeakyRelu", *x, *result, alpha=0.2)
    g.output("default LeakyRelu", "ms.QLinearLeakyRelu", *x, *result)
    g.output("Where", "ms.QLinearWhere", g.input("mask", bool, 7, 1), *x, *y, *result)
    g.output("Concat", "ms.QLinearConcat", *result, *x, *y, "x", *result, axis=-2)
    check_levels(g, {})


@for_each_type
def test_softmax_and_pools(dtype):
    g = Graph()
    x = g.input("x", dtype, "n", 5, 8, 7), *codes(dtype, 0.0413, 120)
    shares, result = codes(dtype, 1 / 256, 0), codes(dtype, 0.0177, 111)
    g.output("Softmax", "ms.QLinearSoftmax", *x, *shares, axis=-1, opset=13)
    g.output("Softmax of an inner axis", "ms.QLinearSoftmax", *x, *shares, axis=1, opset=13)
    g.output("Softmax of trailing axes", "ms.QLinearSoftmax", *x, *shares, axis=2, opset=11)
    padded = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}
    pools = {
        "padded": padded,
        "counting the padding": {"count_include_pad": 1, **padded},
        "ceil_mode": {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1},
        "channels last": {"channels_last": 1, **padded},
    }
    for name, window in pools.items():
        g.output(name, "ms.QLinearAveragePool", *x, *result, **window)
    for last in (0, 1):
        g.output(f"global {last}", "ms.QLinearGlobalAveragePool", *x, *result, channels_last=last)
    check_levels(g, {})


@with_and_without_rewrites
def test_gemms(options):
    """The signed weights have 7 bits, so that ONNX Runtime cannot saturate."""
    g = Graph()
    a, floats = g.input("a", U8, "n", 37), g.input("floats", F32, 2, "n", 37)
    signed, unsigned = noise(I8, 37, 21, limit=64), noise(U8, 37, 21)
    scale, zero, scales, zeros = F32(0.0213), U8(120), draw_scales(21), noise(I8, 21, limit=9)
    rows, bias, result = (a, scale, zero), noise(np.int32, 21, limit=9000), codes(U8, 0.11, 99)
    g.output("QGemm", "ms.QGemm", *rows, signed.T, scales, zeros, bias, *result, transB=1)
    g.output("QGemm to floats", "ms.QGemm", *rows, unsigned, scale, U8(131), bias, alpha=0.5)
    columns = g.input("columns", I8, 37, "n"), scale, I8(-3)
    weights = signed, scale, I8(0)
    g.output("transA", "ms.QGemm", *columns, *weights, None, *codes(I8, 0.11, 99), transA=1)
    op = "ms.MatMulIntegerToFloat"
    g.output("to floats", op, a, signed, scale, scales, zero, zeros, normal(21))
    g.output("to floats without zero points", op, a, unsigned, scale, scale)
    op = "ms.DynamicQuantizeMatMul"
    g.output("dynamic", op, floats, signed, scales, None, normal(21))
    g.output("dynamic with a zero point", op, floats, unsigned, scale, U8(131))
    check_levels(g, options)


def test_quantize_and_dequantize():
    g = Graph()
    x = g.input("x", F32, "n", 5, 19)
    cases = {
        "uint8": (*codes(U8, 0.0213, 120), {}),
        "int8 by channel": (draw_scales(5), noise(I8, 5), {"axis": 1}),
        "uint16": (F32(1e-4), np.uint16(30_000), {}),
        "int16 by column": (draw_scales(19) / 100, noise(np.int16, 19), {"axis": -1}),
    }
    for name, (scale, zero, axis) in cases.items():
        g.output(name, "ms.QuantizeLinear", x, scale, zero, **axis)
        g.output(f"{name} and back", "ms.DequantizeLinear", name, scale, zero, **axis)
    g.output("int32", "ms.DequantizeLinear", g.input("sums", np.int32, "n", 9), F32(0.3))
    g.output("float16", "ms.QuantizeLinear", g.input("half", F16, "n", 9), F16(1 / 32), I8(3))
    check_levels(g, {})


@pytest.mark.usefixtures("target")
def test_a_small_network_on_each_target():
    g, common = Graph(), codes(U8, 0.0413, 120)
    x = g.input("x", U8, "n", 6), *common
    y = g.output("Add", "ms.QLinearAdd", *x, noise(U8, 6), *codes(U8, 0.0171, 99), *common)
    g.output("QGemm", "ms.QGemm", *x, noise(U8, 6, 3), F32(0.01), U8(128), None, *common)
    g.outputs.append(g.add("ms.QLinearSigmoid", y, *common, F32(1 / 256), U8(0)))
    check_levels(g, {})
