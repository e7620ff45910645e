"""MatMulInteger and QLinearMatMul are exact with every microkernel."""

import numpy as np
import pytest
from low_precision import (
    F32,
    I8,
    ROWS,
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


def draw_bounded(limit, depth, columns):
    """Weights up to `limit`. The columns at each end stay at the limit, for the largest sums."""
    weights = noise(I8, depth, columns, limit=limit)
    weights[:, [0, -2]], weights[:, [1, -1]] = min(limit, 127), -limit
    return weights


def add_outliers(weights):
    """Adds pairs that saturate `vpmaddubsw`: at both ends of K and N, and several in a column."""
    weights = weights.copy()
    weights[:4, 0] = weights[-3:, -1] = weights[100:102, 40] = 127
    weights[100:102, 41] = weights[300:302, 40] = -128
    weights[200:202, 5] = 127, 2
    weights[202:204, 5] = 127, -128
    return weights


def fill(feed, extreme):
    """Sets every element to its type's "min" or "max"."""
    return {name: np.full_like(x, getattr(np.iinfo(x.dtype), extreme)) for name, x in feed.items()}


def check_exact(graph, sizes, options):
    model = graph.build()
    feeds = [draw_feed(model, **values) for values in sizes]
    feeds += [fill(feed, extreme) for feed in feeds for extreme in ("min", "max")]
    check_outputs(model, feeds, options, run_numpy)


@in_every_configuration
def test_no_range_of_weights_saturates(options):
    """255 times 128 just fits in 16 bits, so each power of two bounds some chain of sums."""
    graph, shape = Graph(), (515, 77)
    a, signed = graph.input("a", U8, "m", 515), graph.input("signed", I8, "m", 515)
    for limit in (2, 16, 17, 33, 64, 65, 128):
        graph.output(f"up to {limit}", "MatMulInteger", a, draw_bounded(limit, *shape))
    tiny, small = (add_outliers(draw_bounded(limit, *shape)) for limit in (8, 60))
    graph.output("tiny with outliers", "MatMulInteger", a, tiny)
    graph.output("small with outliers", "MatMulInteger", a, small, U8(131))
    graph.output("signed with outliers", "MatMulInteger", signed, small, I8(-3))
    check_exact(graph, [{"m": rows} for rows in ROWS], options)


@in_every_configuration
def test_types_and_zero_points(options):
    graph = Graph()
    u, i = graph.input("u", U8, "m", 70), graph.input("i", I8, "m", 70)
    unsigned, signed = noise(U8, 70, 19), draw_bounded(128, 70, 19)
    scalar, rows = graph.input("scalar", U8), graph.input("rows", I8, "m")
    cases = {
        "u8 by u8": (u, unsigned),
        "i8 by i8": (i, signed),
        "i8 by u8, scalars": (i, unsigned, I8(-128), U8(255)),
        "u8 by 7 bits, a run-time scalar": (u, unsigned // 2, scalar, U8([64])),
        "by column": (u, signed, U8(255), noise(I8, 19)),
        "run-time rows and columns": (i, unsigned, rows, graph.input("columns", U8, 19)),
    }
    for name, inputs in cases.items():
        graph.output(name, "MatMulInteger", *inputs)
    check_exact(graph, [{"m": rows} for rows in ROWS], options)


@in_every_configuration
def test_run_time_weights_of_any_size(options):
    graph = Graph()
    a, b = graph.input("a", U8, "m", "k"), graph.input("b", I8, "k", "n")
    graph.output("matrices", "MatMulInteger", a, b)
    a, b = graph.input("as", I8, 2, "m", "k"), graph.input("bs", U8, 2, "k", 21)
    graph.output("batches", "MatMulInteger", a, b, I8(5), graph.input("zero", U8))
    shapes = [(0, 5, 3), (3, 0, 5), (2, 9, 0), (1, 1, 1), (2, 6, 17), (7, 1027, 33), (45, 64, 70)]
    check_exact(graph, [dict(zip("mkn", shape, strict=True)) for shape in shapes], options)


@in_every_configuration
def test_a_deep_reduction(options):
    """The unsigned weights' sums pass 2^31 before their zero point is taken off."""
    graph = Graph()
    a, weights = graph.input("a", U8, "m", 40_000), draw_bounded(128, 40_000, 5)
    graph.output("signed", "MatMulInteger", a, weights)
    graph.output("unsigned", "MatMulInteger", a, weights.view(U8) ^ 128, U8(1), U8(127))
    check_exact(graph, [{"m": 1}, {"m": 7}], options)


@with_and_without_rewrites
def test_odd_shapes(options):
    graph = Graph()
    a, weights = graph.input("a", U8, 2, "m", 13), noise(I8, 13, 9)
    vector, empty = graph.input("vector", U8, 13), graph.input("empty", U8, "m", 0)
    cases = {
        "no depth": (empty, noise(I8, 0, 9), U8(3), I8(4)),
        "a depth of one": (graph.input("thin", I8, "m", 1), noise(I8, 1, 9), I8(3)),
        "a batch of rows": (a, weights, U8(3), noise(I8, 9)),
        "broadcast batches": (a, noise(I8, 3, 1, 13, 9), U8(3), noise(I8, 3, 1, 1, 9)),
        "a vector on the left": (vector, weights, U8(3)),
        "a vector on the right": (a, weights[:, 0], U8(3), I8(4)),
        "a constant on the left": (weights.T, graph.input("b", U8, 13, "m"), noise(I8, 9), U8(4)),
        "equal weights": (a, np.full((13, 9), -128, I8), None, I8(127)),
    }
    for name, inputs in cases.items():
        graph.output(name, "MatMulInteger", *inputs)
    check_exact(graph, [{"m": rows} for rows in (0, 1, 7)], options)


@for_each_vector_width
def test_requantising_rounds_to_even_and_saturates(options):
    """Small weights and a scale near 1/16 make many ties, and reach both ends of the range."""
    graph = Graph()
    u, i = graph.input("u", U8, "m", 37), graph.input("i", I8, "m", 37)
    weights, zeros = noise(I8, 37, 35, limit=4), np.zeros(35, I8)
    b = weights, draw_powers_of_two(-3, 35), zeros
    graph.output("u8", "QLinearMatMul", u, F32(0.25), U8(127), *b, F32(0.5), U8(101))
    b = weights, F32(0.125), I8(1)
    graph.output("i8", "QLinearMatMul", i, F32(0.25), I8(-2), *b, F32(0.5), I8(-7))
    check_exact(graph, [{"m": rows} for rows in ROWS], options)


@with_and_without_rewrites
def test_requantising_with_any_scales(options):
    graph = Graph()
    a, b = graph.input("a", U8, 2, "m", 99), noise(I8, 99, 21)
    scale, zero, after = graph.input("scale", F32), graph.input("zero", U8), (F32(0.37), U8(120))
    columns = b, draw_scales(21), noise(I8, 21, limit=9)
    graph.output("columns", "QLinearMatMul", a, F32(0.021), U8(130), *columns, *after)
    graph.output("run-time", "QLinearMatMul", a, scale, zero, b, scale, I8(0), F32(0.37), zero)
    model, given = graph.build(), {"scale": np.array(0.017, F32), "zero": np.array(125, U8)}
    feeds = [draw_feed(model, m=rows) | given for rows in (1, 45)]
    check_outputs(model, feeds, options, run_numpy, assert_within_one_level)


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("depth", [1500, "k"])
def test_sums_are_exact_beyond_float32(depth):
    graph = Graph()
    a, b = graph.input("a", U8, 2, depth), graph.input("b", I8, depth, 3)
    graph.output("y", "MatMulInteger", a, b, U8(0), I8([-128, 0, 127]))
    model = graph.build()
    feed = draw_feed(model, k=1500)
    check_outputs(model, [feed, {"a": feed["a"] | 254, "b": feed["b"] % 2 + 126}], {}, run_numpy)
