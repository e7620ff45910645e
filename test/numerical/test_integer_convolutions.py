"""ConvInteger and QLinearConv are exact with every microkernel and every kind of window."""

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
    in_every_configuration,
    noise,
    with_and_without_rewrites,
)
from quantized_ops import run_numpy

SAME = {"pads": [1, 1, 1, 1]}


def check_exact(graph, options):
    model = graph.build()
    feeds = [draw_feed(model, n=n, h=h) for n, h in [(1, 5), (3, 12), (0, 5)]]
    largest = {name: np.full_like(x, np.iinfo(x.dtype).max) for name, x in feeds[0].items()}
    check_outputs(model, [*feeds, largest], options, run_numpy)


@in_every_configuration
def test_the_layers_of_a_convolutional_network(options):
    """Padding stands for the real number 0, so it must read as the zero point."""
    graph = Graph()
    rgb, x = graph.input("rgb", U8, "n", 3, 12, 13), graph.input("x", U8, "n", 22, 5, 9)
    signed = graph.input("signed", I8, "n", 35, 6, 9)
    sparse = noise(I8, 37, 22, 3, 3, limit=30)
    sparse[0, :4, 0, 0] = sparse[-1, -2:, 2, 2] = sparse[20, 6:8, 1, 1] = 127
    stem = {"pads": [3, 3, 3, 3], "strides": [2, 2]}
    graph.output("RGB", "ConvInteger", rgb, noise(I8, 19, 3, 7, 7), U8(114), **stem)
    graph.output("outliers", "ConvInteger", x, sparse, graph.input("zero", U8), **SAME)
    graph.output("pointwise", "ConvInteger", x, noise(I8, 37, 22, 1, 1, limit=64))
    graph.output("unsigned", "ConvInteger", x, noise(U8, 9, 22, 3, 3), U8(7), noise(U8, 9), **SAME)
    depthwise = noise(I8, 35, 1, 3, 3)
    graph.output("depthwise", "ConvInteger", signed, depthwise, I8(-9), group=35, **SAME)
    check_exact(graph, options)


@with_and_without_rewrites
def test_windows_and_groups(options):
    graph = Graph()
    x, signed = graph.input("x", U8, "n", 12, "h", 9), graph.input("signed", I8, "n", 12, "h", 9)
    line, volume = (
        graph.input("line", U8, "n", 5, "h"),
        graph.input("volume", U8, "n", 6, 3, "h", 4),
    )
    cases = {
        "unpadded": (x, (7, 12, 2, 3), {}),
        "strided and pointwise": (x, (7, 12, 1, 1), {"strides": [2, 2]}),
        "wholly in the padding": (signed, (7, 12, 1, 1), {"pads": [2, 0, 1, 3]}),
        "dilated": (signed, (7, 12, 3, 2), {"dilations": [2, 3], "pads": [2, 0, 1, 3]}),
        "patches": (x, (7, 12, 3, 3), {"strides": [3, 3]}),
        "groups of four": (x, (15, 4, 3, 3), {"group": 3, **SAME}),
        "groups of three": (signed, (8, 3, 3, 1), {"group": 4, "strides": [1, 2], **SAME}),
        "strided depthwise": (x, (12, 1, 5, 5), {"group": 12, "strides": [2, 2], "pads": [2] * 4}),
        "depthwise with a multiplier": (x, (24, 1, 3, 3), {"group": 12, **SAME}),
        "1-D": (line, (7, 5, 4), {"pads": [3, 1], "strides": [2]}),
        "3-D": (volume, (7, 6, 2, 3, 3), {"pads": [1, 1, 0, 0, 1, 1]}),
    }
    for number, (name, (image, shape, window)) in enumerate(cases.items()):
        dtype = U8 if number % 3 == 1 else I8
        zeros = (
            I8(-77) if image == signed else U8(200),
            noise(dtype, shape[0]) if number % 2 else None,
        )
        graph.output(name, "ConvInteger", image, noise(dtype, *shape), *zeros, **window)
    w, zeros = graph.input("w", I8, 7, 12, 3, 3), (graph.input("p", U8), graph.input("q", I8))
    graph.output("run-time weights", "ConvInteger", x, w, *zeros, **SAME)
    check_exact(graph, options)


@for_each_vector_width
def test_requantising_rounds_to_even_and_saturates(options):
    graph = Graph()
    x = graph.input("x", U8, "n", 21, "h", 7), F32(0.25), U8(125)
    for name, channels, exponent in [("dense", 21, -4), ("depthwise", 1, -2)]:
        w = (
            noise(I8, 21, channels, 3, 3, limit=4),
            draw_powers_of_two(exponent, 21),
            np.zeros(21, I8),
        )
        after = F32(0.5), U8(101), noise(np.int32, 21, limit=900)
        graph.output(name, "QLinearConv", *x, *w, *after, group=21 // channels, **SAME)
    check_exact(graph, options)


@with_and_without_rewrites
def test_requantising_with_any_scales(options):
    graph = Graph()
    x = graph.input("x", I8, 2, 10, "h", 7), F32(0.021), I8(-5)
    w = noise(I8, 18, 5, 3, 3), draw_scales(18), noise(I8, 18, limit=9)
    after = F32(0.3), I8(11), noise(np.int32, 18, limit=40_000)
    graph.output("channels", "QLinearConv", *x, *w, *after, group=2, **SAME)
    graph.output(
        "tensor", "QLinearConv", *x, noise(U8, 5, 10, 1, 1), F32(0.03), U8(131), *after[:2]
    )
    model = graph.build()
    check_outputs(model, [draw_feed(model, h=9)], options, run_numpy, assert_within_one_level)


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("groups", [1, 2])
def test_sums_are_exact_beyond_float32(groups):
    graph = Graph()
    x, w = graph.input("x", U8, 1, 120, "h", 3), noise(U8, 2, 120 // groups, 3, 3) | 252
    graph.output("y", "ConvInteger", x, w, U8(1), group=groups, **SAME)
    check_outputs(graph.build(), [{"x": noise(U8, 1, 120, 3, 3) | 252}], {}, run_numpy)


@pytest.mark.usefixtures("target")
def test_a_scale_for_each_channel():
    graph, codes = Graph(), (F32(1 / 32), U8(120))
    x = graph.input("x", U8, 1, 3, "h", 5)
    w = noise(I8, 4, 3, 3, 3, limit=32), draw_powers_of_two(-7, 4), np.zeros(4, I8)
    graph.output("y", "QLinearConv", x, *codes, *w, *codes, np.int32([9, -900, 0, 77]), **SAME)
    model = graph.build()
    check_outputs(model, [draw_feed(model, h=6)], {}, run_numpy)
