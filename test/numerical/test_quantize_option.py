"""`quantize` turns a float model's large layers into int8 or int4, with no calibration."""

import re

import numpy as np
import pytest
from low_precision import F32, I8, Graph, in_every_configuration, noise, with_and_without_rewrites
from models import assert_close, normal, run
from quantized_ops import convolve

import dropforge

# Bounds on the relative RMS error for normal operands. Rounding a range of +/-3 sigma to 255 levels
# costs each operand 0.7%, and rounding a block's +/-2.3 sigma to 15 levels costs 9.5%. The bounds
# allow for the spread between rows, and for weights that give up a bit to avoid saturation.
BOUNDS = {"int8": 0.03, "int4": 0.17}
for_each_width = pytest.mark.parametrize("width", BOUNDS)


def start(graph, **options):
    return dropforge.Session(dropforge.compile(graph.build(), **options), threads=2)


def build_matmul(w):
    graph = Graph()
    graph.output("y", "MatMul", graph.input("x", F32, "m", len(w)), w)
    return graph


def assert_quantized(found, expected, width, axes=(None,)):
    """The error along each of `axes` is within the bound, and too large for float32's rounding."""
    assert (found.shape, found.dtype) == (expected.shape, F32)
    for axis in axes:
        errors = np.sqrt(((found - expected) ** 2).sum(axis) / (expected**2).sum(axis))
        assert errors.min() > 1e-4 and errors.max() < BOUNDS[width]


def spread(count, decades=3):
    """Magnitudes that differ too much to share a scale."""
    return (10 ** np.random.default_rng(count).uniform(-decades, decades, count)).astype(F32)


@in_every_configuration
@for_each_width
def test_each_row_and_channel_has_its_own_scale(width, options):
    rows, columns = spread(45)[:, None], spread(77)
    x, w = normal(45, 203) * rows, normal(203, 77) * columns
    session = start(build_matmul(w), quantize=width, **options)
    (y,) = session.run(None, {"x": x})
    assert_quantized(y / rows / columns, x.astype(float) @ w / rows / columns, width, (0, 1))

    for count in (0, 1, 2, 3, 5, 7):
        (few,) = session.run(None, {"x": x[9 : 9 + count]})
        np.testing.assert_array_equal(few, y[9 : 9 + count])

    x[0], x[1, 0], x[2, 100], x[44, -1] = 0, np.nan, np.inf, -np.inf
    (spoiled,) = session.run(None, {"x": x})
    assert not spoiled[0].any()
    assert not np.isfinite(spoiled[[1, 2, 44]]).any()
    np.testing.assert_array_equal(spoiled[3:44], y[3:44])
    assert not np.isfinite(session.run(None, {"x": x[1:2]})[0]).any()


def test_int4_scales_each_block_of_both_operands():
    blocks = spread(8).repeat(32)
    x, w = normal(7, 256) / blocks, normal(256, 77) * blocks[:, None]
    (y,) = run(build_matmul(w).build(), {"x": x}, quantize="int4")
    assert_quantized(y, x.astype(float) @ w, "int4", [1])


@for_each_width
def test_a_channel_of_zeros_and_rows_of_one_sign(width):
    x, w = abs(normal(2, 128)) * F32([[1], [-1]]), normal(128, 77)
    w[:, 5] = 0
    (y,) = run(build_matmul(w).build(), {"x": x}, quantize=width)
    assert_quantized(y, x.astype(float) @ w, width, [1])
    assert not y[:, 5].any()


@for_each_width
def test_a_weight_that_is_not_finite_is_not_hidden(width):
    x, w = normal(7, 128), normal(128, 77)
    w[3, 0], w[70, 1] = np.nan, np.inf
    (y,) = run(build_matmul(w).build(), {"x": x}, quantize=width)
    assert not np.isfinite(y[:, :2]).any()
    assert_close([y[:, 2:]], [x @ w[:, 2:]], 4 * BOUNDS[width])


@for_each_width
def test_layers_with_biases_and_a_tied_table(width):
    graph, table, w, bias = Graph(), normal(4096, 256), normal(256, 96) / 10, normal(96)
    shared = graph.constant(table)
    graph.output("rows", "Gather", shared, graph.input("tokens", np.int64, 2, "m"))
    x = graph.input("x", F32, 2, "m", 256)
    graph.output("layer", "Relu", graph.add("Add", graph.add("MatMul", x, w), bias))
    head = graph.add("Reshape", x, np.int64([-1, 256]))
    graph.output("head", "Gemm", head, shared, transB=1, alpha=0.5)
    tokens, x = np.int64([[0, 4095, -1], [5, 5, 1000]]), normal(2, 3, 256)
    rows, layer, head = start(graph, quantize=width).run(None, {"tokens": tokens, "x": x})
    assert_quantized(rows, table[tokens].astype(float), "int8", [-1])
    assert_quantized(layer, np.maximum(x.astype(float) @ w + bias, 0), width)
    assert_quantized(head, x.reshape(-1, 256).astype(float) @ table.T / 2, width, [-1])


@with_and_without_rewrites
@pytest.mark.parametrize(
    ("shape", "window"),
    [((70, 64, 1, 1), {}), ((21, 30, 3, 3), {"pads": [1, 1, 1, 1], "strides": [1, 2]})],
    ids=["pointwise", "window"],
)
def test_each_image_has_its_own_scale(shape, window, options):
    images, channels = spread(3).reshape(-1, 1, 1, 1), spread(shape[0]).reshape(-1, 1, 1)
    x, w = normal(3, shape[1], 9, 11) * images, normal(*shape) * channels[..., None]
    graph = Graph()
    graph.output("y", "Conv", graph.input("x", F32, "n", *x.shape[1:]), w, **window)
    session = start(graph, quantize="int8", **options)
    (y,), expected = session.run(None, {"x": x}), convolve(x.astype(float), w, **window)
    assert_quantized(y / images / channels, expected / images / channels, "int8", [(2, 3)])
    np.testing.assert_array_equal(session.run(None, {"x": x[1:2]})[0], y[1:2])

    x[0, 3, 4, 4], x[2, -1, -1, -1] = np.nan, np.inf
    (spoiled,) = session.run(None, {"x": x})
    with np.errstate(invalid="ignore"):
        is_reached = ~np.isfinite(convolve(x, w, **window))
    assert is_reached.any() and not np.isfinite(spoiled[is_reached]).any()
    np.testing.assert_array_equal(spoiled[1], y[1])


def find_entries(report, label):
    """The lines that have a label, with the unlabelled lines that continue them."""
    return "".join(re.findall(rf"^{label} +(.*\n(?: .*\n)*)", report, re.MULTILINE)).splitlines()


@for_each_width
def test_the_report_says_what_was_left_in_float_and_why(width):
    graph, x, short = Graph(), normal(5, 64), normal(5, 31)
    weights = {"large": normal(64, 64), "narrow": normal(64, 63), "thin": normal(31, 200)}
    graph.input("x", F32, "m", 64)
    graph.output("large_node", "MatMul", "x", weights["large"])
    graph.output("narrow_node", "MatMul", "x", weights["narrow"])
    graph.output("thin_node", "MatMul", graph.input("short", F32, "m", 31), weights["thin"])
    graph.output("scores_node", "MatMul", "x", graph.input("keys", F32, 64, 70))
    module = dropforge.compile(graph.build(), quantize=width)
    assert find_entries(module.report, "Quantised")
    left = find_entries(module.report, "Left float")
    assert not any("large_node" in line for line in left)
    for name in ("narrow_node", "thin_node", "scores_node"):
        (line,) = [line for line in left if name in line]
        assert len(line.split()) >= 3, "a reason must go with the name"

    feed = {"x": x, "short": short, "keys": normal(64, 70)}
    large, *exact = dropforge.Session(module).run(None, feed)
    assert_quantized(large, x.astype(float) @ weights["large"], width)
    assert_close(exact, [x @ weights["narrow"], short @ weights["thin"], x @ feed["keys"]])


@for_each_width
def test_a_file_with_quantised_weights_keeps_them_and_gets_quantised_activations(width):
    graph, codes, x = Graph(), noise(I8, 64, 70), normal(5, 64)
    w = graph.add("DequantizeLinear", codes, F32(0.5))
    graph.output("y", "MatMul", graph.input("x", F32, "m", 64), w)
    module = dropforge.compile(graph.build(), quantize=width)
    (summary,) = find_entries(module.report, "Quantised")
    assert "1 matmul to int8 activations" in summary
    (y,) = dropforge.Session(module).run(None, {"x": x})
    assert_quantized(y, x.astype(float) @ codes / 2, "int8")


def test_weights_that_no_integer_kernel_takes_keep_float_activations():
    graph, codes, scales, x = Graph(), noise(I8, 64, 70), abs(normal(64)), normal(5, 64)
    w = graph.add("DequantizeLinear", codes, scales, axis=0)
    graph.output("scaled_by_row", "MatMul", graph.input("x", F32, "m", 64), w)
    module = dropforge.compile(graph.build(), quantize="int8")
    assert "scaled_by_row" in find_entries(module.report, "Left float")[0]
    assert_close(dropforge.Session(module).run(None, {"x": x}), [x @ (codes * scales[:, None])])


def test_huge_activations_do_not_overflow_before_the_weights_scale_them():
    x, w = normal(3, 64) * F32(1e36), normal(64, 64) / 100
    (y,) = start(build_matmul(w), quantize="int8").run(None, {"x": x})
    assert_quantized(y / F32(1e36), x.astype(float) @ w / 1e36, "int8")


def test_nothing_is_quantised_unasked():
    report = dropforge.compile(build_matmul(normal(64, 64)).build()).report
    assert not find_entries(report, "Quantised") + find_entries(report, "Left float")


@for_each_width
def test_training_is_refused(width):
    model = build_matmul(normal(64, 64)).build()
    with pytest.raises(dropforge.Error, match=r"(?s)(?=.*quanti[sz])(?=.*(loss|train))"):
        dropforge.compile(model, mode="training", loss="mse", quantize=width)
