"""Convolutions that are large enough to be computed over transformed tiles."""

import numpy as np
import pytest
from models import TILES, check, compare, normal, parse, run

import dropforge


def convolution(image, filter_shape, attributes, tail="y = Identity(c)"):
    return parse(
        f"(float[{image}] x) => (float[] y) {{ c = Conv<{attributes}>(x, w, b) {tail} }}",
        w=normal(*filter_shape),
        b=normal(filter_shape[0]),
    )


def is_transformed(model, op="df.from_tiles"):
    return op in dropforge.compile(model, emit="graph").text


@pytest.mark.parametrize(
    ("image", "filter_shape", "attributes"),
    [
        ("1, 64, 28, 28", (64, 64, 3, 3), "pads = [1, 1, 1, 1]"),
        ("2, 61, 19, 23", (150, 61, 3, 3), "pads = [0, 2, 3, 0]"),
        ("1, 300, 30, 14", (70, 300, 3, 3), "pads = [4, 0, 0, 5]"),
        ("1, 192, 24, 24", (128, 96, 3, 3), "group = 2"),
        ("1, 96, 21, 22", (128, 96, 5, 5), 'auto_pad = "SAME_UPPER"'),
        ("1, 160, 24, 24", (160, 160, 4, 4), 'auto_pad = "SAME_LOWER"'),
        ("40, 256, 2, 2", (256, 256, 3, 3), "pads = [1, 1, 1, 1]"),
    ],
)
@pytest.mark.parametrize("tiles_for", TILES)
def test_shapes(image, filter_shape, attributes, tiles_for):
    model = convolution(image, filter_shape, attributes)
    assert is_transformed(model)
    check(model, tolerance=2e-5, tiles_for=tiles_for)


@pytest.mark.parametrize("tiles_for", TILES)
@pytest.mark.parametrize(
    ("image", "filter_shape"),
    [("1, 64, 82, 77", (64, 64, 3, 3)), ("3, 135, 50, 41", (75, 135, 3, 3))],
)
def test_many_tiles_with_a_small_filter(image, filter_shape, tiles_for):
    model = convolution(image, filter_shape, "pads = [1, 2, 1, 0]", "y = Relu(c)")
    assert is_transformed(model, "df.tiled_conv")
    check(model, tolerance=2e-5, tiles_for=tiles_for)


def test_many_tiles_of_a_symbolic_batch():
    model = convolution("n, 64, 80, 80", (64, 64, 3, 3), "pads = [1, 1, 1, 1]", "y = Add(c, x)")
    assert is_transformed(model, "df.tiled_conv")
    check(model, {"n": 0}, {"n": 1}, {"n": 2}, tolerance=2e-5)


def test_symbolic_sizes_and_an_epilogue():
    model = convolution(
        "n, 64, h, w", (64, 64, 3, 3), "pads = [1, 1, 1, 1]", "s = Add(c, x) y = Relu(s)"
    )
    assert is_transformed(model)
    sizes = [{"n": n, "h": h, "w": w} for n, h, w in [(1, 1, 1), (3, 9, 16), (0, 4, 4), (1, 30, 7)]]
    check(model, *sizes, tolerance=2e-5)


def test_a_filter_that_is_an_input():
    model = parse("(float[4, 64, 30, 30] x, float[72, 64, 3, 3] w) => (float[] y) {y = Conv(x, w)}")
    assert is_transformed(model)
    compare(model, {"x": normal(4, 64, 30, 30), "w": normal(72, 64, 3, 3)}, tolerance=2e-5)


def test_integer_sums_stay_exact():
    random = np.random.default_rng(0)
    w = random.integers(200, 256, (96, 96, 3, 3), np.uint8)
    model = parse("(uint8[1, 96, 30, 30] x) => (int32[] y) { y = ConvInteger(x, w) }", w=w)
    compare(model, {"x": random.integers(200, 256, (1, 96, 30, 30), np.uint8)})


def test_a_nan_stays_near_its_pixel_in_its_own_example():
    x = normal(2, 64, 28, 28)
    x[0, 0, 13, 13] = np.nan
    (y,) = run(convolution("2, 64, 28, 28", (64, 64, 3, 3), "pads = [1, 1, 1, 1]"), {"x": x})
    assert np.isnan(y[0, :, 12:15, 12:15]).all()
    y[0, :, 9:18, 9:18] = 0
    assert np.isfinite(y).all()
