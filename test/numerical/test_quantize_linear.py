"""QuantizeLinear and DynamicQuantizeLinear give exactly the codes that ONNX defines."""

import ml_dtypes
import numpy as np
import pytest
from low_precision import (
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
    for_each_vector_width,
    noise,
    with_and_without_rewrites,
)
from models import assert_close, compare, normal, parse, run

DYNAMIC = parse(
    "(float[n] x) => (uint8[] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }"
)


def surround_ties(scale, levels):
    """The points halfway between codes, and the floats on each side of them."""
    ties = (np.arange(-levels, levels, dtype=F32) + F32(0.5)) * scale
    return np.concatenate([ties, np.nextafter(ties, F32(9e9)), np.nextafter(ties, F32(-9e9))])


@for_each_vector_width
def test_ties_round_to_even_and_the_ends_saturate(options):
    """An odd zero point must be added after the rounding, and 0.1 has no exact reciprocal."""
    cases = [(0.25, U8(0)), (0.1, U8(127)), (0.1, I8(-3)), (-0.25, I8(0)), (0.25, np.int16(5))]
    cases += [(0.1, I4(1)), (0.25, U4(7))]
    graph = Graph()
    graph.input("x", F32, "n")
    for scale, zero in cases:
        codes = graph.add("QuantizeLinear", "x", F32(scale), zero)
        if zero.dtype in (I4, U4):
            codes = graph.add("Cast", codes, to=3)
        graph.outputs.append(codes)
    huge = F32([0, 1e4, 3e9, 1e30, np.inf])
    x = np.concatenate([surround_ties(F32(0.25), 270), surround_ties(F32(0.1), 270), huge, -huge])
    for found, (scale, zero) in zip(run(graph.build(), {"x": x}, **options), cases, strict=True):
        info = ml_dtypes.iinfo(zero.dtype)
        expected = (np.rint(x / F32(scale)) + int(zero)).clip(info.min, info.max)
        np.testing.assert_array_equal(found, expected, f"a scale of {scale}, to {zero.dtype}")


@with_and_without_rewrites
def test_scales_by_channel_and_by_block(options):
    graph = Graph()
    x = graph.input("x", F32, "n", 5, 37)
    cases = {
        "no zero point": (F32(0.01), None, {}),
        "channels": (draw_scales(5), noise(I8, 5), {}),
        "last axis": (draw_scales(37), noise(U8, 37), {"axis": -1}),
        "ragged blocks": (draw_scales(2, 5, 3), noise(I8, 2, 5, 3), {"axis": 2, "block_size": 16}),
    }
    for name, (scale, zero, attributes) in cases.items():
        graph.output(name, "QuantizeLinear", x, scale, zero, **attributes)
        graph.output(f"{name} and back", "DequantizeLinear", name, scale, zero, **attributes)
    model = graph.build()
    check_outputs(model, [draw_feed(model, n=2)], options)


@for_each_vector_width
def test_dynamic_codes_are_those_of_onnx_runtime(options):
    ties = np.append(surround_ties(F32(0.1), 100), F32([-12.7, 12.8]))
    inputs = [normal(size) * F32(size) for size in (1, 2, 15, 99, 100_003)]
    inputs += [abs(normal(70)) + 1, -abs(normal(70)) - 1, np.zeros(33, F32), np.zeros(0, F32)]
    inputs += [ties, F32([-0.5, 254.5]), F32([-1.5, 253.5]), normal(9) * F32(1e-30)]
    feeds = [{"x": x} for x in inputs]
    check_outputs(DYNAMIC, feeds, options, compare=lambda *pair: assert_close(*pair, 0))


@pytest.mark.usefixtures("target")
def test_dynamic_quantisation_also_of_zeros():
    compare(DYNAMIC, *({"x": x} for x in (normal(99), abs(normal(9)), np.zeros(3, F32))))


def add_dynamic_layer(graph, name, op, quantized, weights, scales, zeros, bias, **window):
    """Adds the nodes that ONNX Runtime's `quantize_dynamic` writes for a layer."""
    codes, scale, zero = quantized
    sums = graph.add("Cast", graph.add(op, codes, weights, zero, zeros, **window), to=1)
    graph.output(name, "Add", graph.add("Mul", sums, graph.add("Mul", scale, scales)), bias)


@for_each_vector_width
def test_dynamically_quantised_layers(options):
    """Two matmuls share one quantisation, as a transformer's queries and keys do."""
    graph = Graph()
    x = graph.add("Mul", graph.input("x", F32, 2, "m", 70), normal(70))
    rows = graph.add("DynamicQuantizeLinear", x, results=3)
    symmetric = noise(I8, 70, 37, limit=64), draw_scales(37), np.zeros(37, I8)
    add_dynamic_layer(graph, "symmetric", "MatMulInteger", rows, *symmetric, normal(37))
    offset = noise(U8, 70, 37), F32(0.01), U8(119)
    add_dynamic_layer(graph, "offset", "MatMulInteger", rows, *offset, normal(37))
    image = graph.add("DynamicQuantizeLinear", graph.input("image", F32, 2, 6, 5, 7), results=3)
    filters = noise(U8, 9, 6, 3, 3), F32(0.01), U8(119)
    add_dynamic_layer(graph, "conv", "ConvInteger", image, *filters, normal(9, 1, 1), pads=[1] * 4)
    model = graph.build()
    check_outputs(model, [draw_feed(model, m=rows) for rows in ROWS], options)
