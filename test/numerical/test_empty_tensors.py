"""Axes that are empty, or shorter than a window, wherever ONNX Runtime gives a result for them."""

import numpy as np
import pytest
from models import check, compare, ints, normal, parse, run

import dropforge

pytestmark = pytest.mark.usefixtures("target")


@pytest.mark.parametrize(
    "pool",
    [
        "y = MaxPool<",
        "y = MaxPool<ceil_mode=1,",
        "y = AveragePool<",
        "y = AveragePool<count_include_pad=1,",
        "y = AveragePool<count_include_pad=1, pads=[1,0,0,0],",
        "y = LpPool<",
    ],
)
@pytest.mark.parametrize("sizes", ["h,w", "3,7"])
def test_a_pool_of_an_image_that_is_smaller_than_its_window(pool, sizes):
    model = parse(
        f"(float[2,3,{sizes}] x) => (float[] y) {{ {pool} kernel_shape=[5,2], strides=[3,2]>(x) }}"
    )
    check(model, *[{"h": h, "w": w} for h, w in [(9, 7), (4, 7), (3, 1), (2, 4), (1, 1), (6, 1)]])


def test_the_indices_of_a_window_that_overhangs():
    graph = """(float[1,2,n] x) => (float[] y, int64[] at) {
        y, at = MaxPool<kernel_shape=[3], strides=[3]>(x) }"""
    check(parse(graph), {"n": 7}, {"n": 2})


def test_a_window_that_overhangs_by_two_strides_is_an_error():
    model = parse("(float[1,1,n] x) => (float[] y) { y = MaxPool<kernel_shape=[3]>(x) }")
    with pytest.raises(dropforge.Error, match=r"the window must fit in the padded input.*n = 1"):
        run(model, {"x": normal(1, 1, 1)})


def test_a_transposed_convolution_of_an_empty_image_is_its_bias():
    graph = "(float[1,2,h,w] x) => (float[] y) { y = ConvTranspose<strides=[2,1]>(x, k, b) }"
    model = parse(graph, k=normal(2, 3, 4, 3), b=normal(3))
    check(model, {"h": 2, "w": 3}, {"h": 0, "w": 3}, {"h": 2, "w": 0})


@pytest.mark.parametrize("axes", [[0], [1], [0, 1]])
@pytest.mark.parametrize("sizes", ["n,m", "0,3"])
def test_the_mean_of_nothing_is_zero(axes, sizes):
    graph = f"(float[{sizes}] x) => (float[] y) {{ y = ReduceMean(x, axes) }}"
    check(parse(graph, axes=ints(*axes)), {"n": 2, "m": 3}, {"n": 0, "m": 3}, {"n": 2, "m": 0})


def test_argmax_needs_elements_only_if_it_has_a_result():
    model = parse("(float[n,m] x) => (int64[] y) { y = ArgMax<axis=1>(x) }")
    check(model, {"n": 2, "m": 3}, {"n": 0, "m": 3}, {"n": 0, "m": 0})
    with pytest.raises(dropforge.Error, match="the axis must not be empty"):
        run(model, {"x": normal(2, 0)})


def test_roi_align_needs_pixels_only_if_it_has_boxes():
    graph = """(float[1,2,h,3] x, float[n,4] boxes, int64[n] images) => (float[] y) {
        y = RoiAlign(x, boxes, images) }"""
    check(parse(graph), {"h": 3, "n": 0}, {"h": 0, "n": 0})
    with pytest.raises(dropforge.Error, match="the image must not be empty"):
        run(parse(graph), {"x": normal(1, 2, 0, 3), "boxes": normal(1, 4), "images": ints(0)})


def test_compress_ignores_a_condition_beyond_the_axis():
    model = parse("(float[n,2] x, bool[m] keep) => (float[] y) { y = Compress<axis=0>(x, keep) }")
    compare(model, *[{"x": normal(n, 2), "keep": ints(1, 0, 1) > 0} for n in (4, 2, 0)])


@pytest.mark.parametrize("inputs", ["nothing, x", "x, nothing, x"])
def test_concat_ignores_the_shape_of_an_input_that_adds_nothing(inputs):
    graph = f"(float[n,m] x) => (float[] y) {{ y = Concat<axis=0>({inputs}) }}"
    check(parse(graph, nothing=normal(0, 0)), {"n": 2, "m": 3})


@pytest.mark.parametrize("sizes", [("n", "m"), (0, 0)])
def test_reshape_infers_a_size_beside_a_zero(sizes):
    graph = f"""(float[{sizes[0]},3,4] x, float[{sizes[1]}] rows) => (float[] y) {{
        count = Shape(rows)  shape = Concat<axis=0>(count, rest)
        y = Reshape<allowzero=1>(x, shape) }}"""
    check(parse(graph, rest=ints(-1)), {"n": 2, "m": 3}, {"n": 0, "m": 0}, {"n": 0, "m": 2})


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("LSTM", 4)])
def test_a_recurrent_layer_with_no_steps(op, gates):
    graph = f"""(float[t,2,3] x, float[2,2,5] first) => (float[] y, float[] last) {{
        y, last = {op}<hidden_size=5, direction="bidirectional">(x, w, r, b, , first) }}"""
    width = 5 * gates
    model = parse(graph, w=normal(2, width, 3), r=normal(2, width, 5), b=normal(2, 2 * width))
    check(model, {"t": 3}, {"t": 0})


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_an_empty_sequence_in_a_batch(op, gates):
    graph = f"""(float[3,n,3] x, int32[n] lengths, float[1,n,5] first) => (float[] y, float[] last)
        {{ y, last = {op}<hidden_size=5>(x, w, r, , lengths, first) }}"""
    model = parse(graph, w=normal(1, 5 * gates, 3), r=normal(1, 5 * gates, 5))
    compare(model, {"x": normal(3, 2, 3), "lengths": np.int32([0, 2]), "first": normal(1, 2, 5)})
