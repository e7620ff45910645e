"""Gradients of float32 models against float64, with outliers and with very long sums."""

import numpy as np
import pytest
from models import assert_close_by_pixel, convolve, normal, parse

import dropforge


def find_gradients(nodes, x, dy, expected_op="", **weights):
    """The loss is `sum(y * dy)`. The batch is symbolic."""
    shapes = [", ".join(["n", *map(str, array.shape[1:])]) for array in (x, dy)]
    graph = f"""(float[{shapes[0]}] x, float[{shapes[1]}] dy) => (float loss) {{
        {nodes}  terms = Mul(y, dy)  loss = ReduceSum<keepdims=0>(terms) }}"""
    options = {"mode": "training", "loss": "output:loss"}
    model = parse(graph, **weights)
    if expected_op:
        assert expected_op in dropforge.compile(model, emit="graph", **options).text
    trainer = dropforge.Trainer(dropforge.compile(model, **options), threads=2)
    trainer.backward({"x": x, "dy": dy})
    return trainer.gradients()


@pytest.mark.parametrize("groups", [1, 2])
def test_a_masked_outlier_stays_out_of_a_winograd_filter_gradient(groups):
    x, dy = normal(2, 64 * groups, 20, 19), normal(2, 72 * groups, 20, 19)
    x[1, -3, 9, 9], dy[1, :, 8:11, 8:11] = 1e9, 0
    nodes = f"y = Conv<pads=[1, 1, 1, 1], group={groups}>(x, w)"
    w = normal(72 * groups, 64, 3, 3)
    found = find_gradients(nodes, x, dy, "or filter_gradient", w=w)["w"]
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    expected = [
        np.tensordot(outputs, inputs, ([0, 2, 3], [0, 2, 3]))
        for outputs, inputs in zip(
            np.split(dy, groups, 1), np.split(windows, groups, 1), strict=True
        )
    ]
    np.testing.assert_allclose(found, np.concatenate(expected), atol=5e-3)


def test_an_outlier_stays_in_its_windows_of_a_winograd_input_gradient():
    x, dy, w = normal(1, 64, 20, 19), normal(1, 72, 20, 19), normal(72, 64, 3, 3)
    dy[0, 5, 9, 9] = 1e9
    nodes = "a = Add(x, shift)  y = Conv<pads=[1, 1, 1, 1]>(a, w)"
    found = find_gradients(nodes, x, dy, "df.winograd_conv", w=w, shift=0 * x)["shift"]
    assert_close_by_pixel(found, convolve(dy, w.transpose(1, 0, 2, 3)[..., ::-1, ::-1]))


LENGTH = 3_000_000


def draw_offset(*shape):
    return np.random.default_rng(shape).uniform(100, 101, shape).astype(np.float32)


@pytest.mark.parametrize("groups", [1, 2])
def test_the_gradients_of_a_filter_and_a_bias_over_a_long_signal(groups):
    x, dy = draw_offset(1, 2, LENGTH), draw_offset(1, 2, LENGTH - 1) / 100
    weights = {"w": normal(2, 2 // groups, 2), "b": normal(2)}
    found = find_gradients(f"y = Conv<group={groups}>(x, w, b)", x, dy, **weights)
    x, dy = x[0].astype(np.float64), dy[0].astype(np.float64)
    dense = np.stack([dy @ x[:, :-1].T, dy @ x[:, 1:].T], -1)
    np.testing.assert_allclose(
        found["w"], dense if groups == 1 else dense[[0, 1], [0, 1], None], 1e-5
    )
    np.testing.assert_allclose(found["b"], dy.sum(1), 1e-6)


def test_the_gradient_of_a_norm_of_a_long_row():
    x, dy = draw_offset(1, 1, LENGTH), 10 + normal(1, 1, LENGTH)
    nodes = "a = Add(x, shift)  y = InstanceNormalization(a, gain, bias)"
    found = find_gradients(nodes, x, dy, shift=0 * x, gain=np.ones(1, "f"), bias=np.ones(1, "f"))
    x, dy = x.astype(np.float64), dy.astype(np.float64)
    deviation = np.sqrt(x.var() + 1e-5)
    y = (x - x.mean()) / deviation
    expected = (dy - dy.mean() - y * (y * dy).mean()) / deviation
    np.testing.assert_allclose(found["shift"], expected, atol=1e-4)


def test_the_gradient_through_a_float16_norm():
    """The gradient of the mean square is too small for float16."""
    x, dy = (1000 * normal(3, 40)).astype(np.float16).astype(np.float32), normal(3, 40, seed=1)
    nodes = """a = Add(x, shift)  h = Cast<to=10>(a)  s = Mul(h, h)  m = ReduceMean(s, last)
        d = Sqrt(m)  q = Div(h, d)  y = Cast<to=1>(q)"""
    found = find_gradients(nodes, x, dy, shift=0 * x[0], last=[-1])["shift"]
    x = x.astype(np.float64)
    length = np.sqrt((x * x).mean(1, keepdims=True))
    expected = (dy - x * (x * dy).mean(1, keepdims=True) / length**2) / length
    np.testing.assert_allclose(found, expected.sum(0), atol=1e-8)
