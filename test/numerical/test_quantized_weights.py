"""Float ops whose weights alone are quantised, by DequantizeLinear or GatherBlockQuantized."""

import numpy as np
import pytest
from low_precision import (
    F16,
    F32,
    I4,
    I8,
    ROWS,
    U4,
    U8,
    Graph,
    check_outputs,
    draw_feed,
    draw_scales,
    in_every_configuration,
    noise,
    with_and_without_rewrites,
)
from models import assert_close, normal, run
from quantized_ops import pack

import dropforge


def dequantize(graph, dtype, shape, axis=None, block_size=0, has_zeros=False, scale_type=F32):
    """Random weights, with a scale for the tensor, for each index of `axis`, or for each block."""
    sizes, attributes = [], {}
    if block_size:
        sizes, attributes = list(shape), {"axis": axis, "block_size": block_size}
        sizes[axis] = -(-shape[axis] // block_size)
    elif axis is not None:
        sizes, attributes = [shape[axis]], {"axis": axis}
    scales = draw_scales(*sizes, dtype=scale_type)
    zeros = noise(dtype, *sizes, seed=1) if has_zeros else None
    return graph.add("DequantizeLinear", noise(dtype, *shape), scales, zeros, **attributes)


def check_rows(graph, heights, options):
    model = graph.build()
    check_outputs(model, [draw_feed(model, m=rows) for rows in heights], options)


@in_every_configuration
def test_matmuls(options):
    """The activations stay float32, so the tolerance is that of a float32 GEMM."""
    g, shape = Graph(), (147, 37)
    x = g.input("x", F32, "m", 147)
    g.output("int8 by channel", "MatMul", x, dequantize(g, I8, shape, 1))
    g.output("uint8 by block", "MatMul", x, dequantize(g, U8, shape, 0, 64, True))
    g.output("int4 by block", "MatMul", x, dequantize(g, I4, shape, 0, 32))
    g.output("uint4 by block", "MatMul", x, dequantize(g, U4, shape, 0, 16, True))
    check_rows(g, ROWS, options)


@with_and_without_rewrites
def test_other_forms_of_matmuls(options):
    g, shape = Graph(), (75, 21)
    x, half = g.input("x", F32, "m", 75), g.input("half", F16, 2, "m", 75)
    cases = {
        "uint8 by tensor": (x, dequantize(g, U8, shape, has_zeros=True)),
        "int4 by tensor": (x, dequantize(g, I4, shape)),
        "uint4 by channel": (x, dequantize(g, U4, shape, -1, has_zeros=True)),
        "scales along K": (x, dequantize(g, I8, shape, 0, has_zeros=True)),
        "blocks along N": (x, dequantize(g, I4, shape, 1, 16, True)),
        "blocks of 7": (x, dequantize(g, I4, shape, 0, 7, True)),
        "one short block": (x, dequantize(g, U4, shape, 0, 128)),
        "a batch of weights": (x, dequantize(g, I4, (2, *shape), 1, 32)),
        "float16": (half, dequantize(g, I4, shape, 0, 32, True, F16)),
    }
    for name, inputs in cases.items():
        g.output(name, "MatMul", *inputs)
    g.output("transB by channel", "Gemm", x, dequantize(g, I8, (21, 75), 0), normal(21), transB=1)
    blocks = dequantize(g, U4, (21, 75), 1, 32, True)
    g.output("transB by block", "Gemm", x, blocks, normal(21), transB=1, alpha=0.5)
    check_rows(g, [1, 7], options)


@with_and_without_rewrites
def test_convolutions(options):
    g = Graph()
    x, same = g.input("x", F32, "m", 20, 6, 7), {"pads": [1, 1, 1, 1]}
    g.output("by channel", "Conv", x, dequantize(g, I8, (19, 20, 3, 3), 0), normal(19), **same)
    g.output("by tensor", "Conv", x, dequantize(g, U8, (19, 20, 1, 1), has_zeros=True))
    g.output("by block", "Conv", x, dequantize(g, I4, (19, 20, 3, 3), 1, 16, True), **same)
    g.output("grouped", "Conv", x, dequantize(g, U4, (6, 10, 2, 2), 0, has_zeros=True), group=2)
    g.output("depthwise", "Conv", x, dequantize(g, I8, (20, 1, 3, 3), 0), group=20, **same)
    check_rows(g, [1, 3], options)


@with_and_without_rewrites
def test_tables(options):
    """The rows have an odd length, so every other row of 4-bit codes starts inside a byte."""
    g, shape = Graph(), (11, 45)
    indices = g.input("indices", np.int64, 2, "m")
    tables = {
        "by tensor": dequantize(g, U8, shape, has_zeros=True),
        "by row": dequantize(g, I8, shape, 0),
        "by column": dequantize(g, U4, shape, 1, has_zeros=True),
        "blocks in a row": dequantize(g, I4, shape, 1, 16, True),
        "blocks of rows": dequantize(g, I4, shape, 0, 4),
        "float16": dequantize(g, U4, shape, 1, 32, True, F16),
    }
    for name, table in tables.items():
        g.output(name, "Gather", table, indices)
    g.output("columns", "Gather", tables["blocks in a row"], indices, axis=1)
    g.output("a tied head", "Gemm", g.input("x", F32, "m", 45), tables["blocks in a row"], transB=1)
    check_rows(g, [0, 1, 20], options)


@with_and_without_rewrites
def test_gather_block_quantized(options):
    g, op = Graph(), "ms.GatherBlockQuantized"
    wide, narrow = g.input("wide", np.int64, 2, "m"), g.input("narrow", np.int32, "m")
    scales, blocks = draw_scales(11, 3), {"block_size": 16}
    g.output("int4", op, noise(I4, 11, 45), wide, scales, **blocks)
    g.output("uint4", op, noise(U4, 11, 45), narrow, scales, **blocks)
    g.output("zero points", op, noise(I4, 11, 45), wide, scales, noise(I4, 11, 3), **blocks)
    g.output("float16", op, noise(U4, 11, 45), wide, scales.astype(F16), noise(U4, 11, 3), **blocks)
    g.output("default blocks", op, noise(I4, 11, 256), wide, draw_scales(11, 2))
    axes = {"gather_axis": 1, "quantize_axis": 0}
    g.output("other axes", op, noise(I4, 45, 11), narrow, scales.T, **axes, **blocks)
    axes = {"gather_axis": 0, "quantize_axis": -1}
    g.output("three axes", op, noise(I4, 11, 2, 32), wide, draw_scales(11, 2, 2), **axes, **blocks)
    for bits in (2, 4, 8):
        data, zeros = noise(U8, 11, 6 * bits), pack(noise(U8, 11, 3, limit=2**bits - 1), bits)
        g.output(f"{bits} bits", op, data, wide, scales, bits=bits, **blocks)
        g.output(f"{bits} bits, zero points", op, data, wide, scales, zeros, bits=bits, **blocks)
    check_rows(g, [0, 1, 20], options)


@pytest.mark.usefixtures("target")
def test_gather_block_quantized_gives_zeros_outside_the_table():
    g, codes, scales = Graph(), noise(I4, 3, 16), draw_scales(3, 1)
    indices = g.input("indices", np.int64, 6)
    g.output("y", "ms.GatherBlockQuantized", codes, indices, scales, block_size=16)
    expected = np.zeros((6, 16), F32)
    expected[:2] = (codes.astype(F32) * scales)[[2, 0]]
    assert_close(run(g.build(), {"indices": np.int64([2, -3, 3, -4, 2**32, -(2**40)])}), [expected])


@pytest.mark.usefixtures("target")
def test_blocks_of_four_bit_weights_also_after_an_export():
    g, feed = Graph(), {"x": normal(3, 21)}
    g.output("y", "MatMul", g.input("x", F32, "m", 21), dequantize(g, I4, (21, 5), 0, 16, True))
    model = g.build()
    module = check_outputs(model, [feed], {})
    expected = dropforge.Session(module).run(None, feed)
    assert_close(run(dropforge.compile(model, emit="onnx"), feed), expected, 0)
