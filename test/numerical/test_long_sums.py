"""Sums of millions of float32 terms, against float64. A plain running sum fails these."""

import numpy as np
import pytest
from models import parse, run

pytestmark = pytest.mark.usefixtures("target")
both_ways = pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])


def draw(*shape):
    """Values between 100 and 101, so that rounding errors do not cancel."""
    return np.random.default_rng(shape).uniform(100, 101, shape).astype(np.float32)


def compute(nodes, x, symbolic, **weights):
    sizes = [
        f"d{axis}" if symbolic and size > 8 else str(size) for axis, size in enumerate(x.shape)
    ]
    model = parse(f"(float[{', '.join(sizes)}] x) => (float[] y) {{ {nodes} }}", **weights)
    return run(model, {"x": x})[0]


def normalize(x, axes):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@pytest.mark.cuda_in_full
@both_ways
@pytest.mark.parametrize(
    ("nodes", "axes"),
    [
        ("y = InstanceNormalization(x, one, zero)", (2, 3, 4)),
        ("y = GroupNormalization<num_groups=1>(x, one, zero)", (1, 2, 3, 4)),
        ("y = LayerNormalization<axis=2>(x, unit)", (2, 3, 4)),
        (
            "c = MaxPool<kernel_shape=[1, 1, 1]>(x)  y = InstanceNormalization(c, one, zero)",
            (2, 3, 4),
        ),
        ("y, m, v = BatchNormalization<training_mode=1>(x, one, zero, zero, one)", (0, 2, 3, 4)),
    ],
)
@pytest.mark.filterwarnings("ignore:.*training mode")
def test_norms_of_a_volume(nodes, axes, symbolic):
    x = draw(1, 2, 151, 150, 149)
    weights = {"one": np.ones(2, "f"), "zero": np.zeros(2, "f"), "unit": np.ones(1, "f")}
    np.testing.assert_allclose(
        compute(nodes, x, symbolic, **weights), normalize(x, axes), atol=3e-5
    )


@both_ways
@pytest.mark.parametrize("length", [2047, 4097, 3 * 4096, 20_011])
def test_rows_of_a_few_blocks(length, symbolic):
    x = draw(3, length)
    found = compute("y = LayerNormalization(x, unit)", x, symbolic, unit=np.ones(1, "f"))
    np.testing.assert_allclose(found, normalize(x, 1), atol=1e-4)


@pytest.mark.cuda_in_full
@both_ways
@pytest.mark.parametrize("axis", [0, 1])
def test_softmax(axis, symbolic):
    """One large term makes the running sum coarse for all that follow it."""
    x = np.full((2, 2_000_003), -16.7, np.float32)
    x[:, :64] = 0
    expected = x - np.log(np.exp(x.astype(np.float64)).sum(1, keepdims=True))
    x, expected = (x.T.copy(), expected.T) if axis == 0 else (x, expected)
    np.testing.assert_allclose(
        compute(f"y = LogSoftmax<axis={axis}>(x)", x, symbolic), expected, 2e-6
    )
    found = compute(f"y = Softmax<axis={axis}>(x)", x, symbolic)
    np.testing.assert_allclose(found, np.exp(expected), 5e-6)


SIDE = 1500


@pytest.mark.cuda_in_full
@both_ways
@pytest.mark.parametrize(
    ("nodes", "reference"),
    [
        ("y = ReduceSum(x)", np.sum),
        ("y = ReduceL2(x)", np.linalg.norm),
        ("y = GlobalAveragePool(x)", lambda x: x.mean((2, 3))),
        (f"y = AveragePool<kernel_shape=[{SIDE}, {SIDE}]>(x)", lambda x: x.mean((2, 3))),
        (f"y = LpPool<kernel_shape=[{SIDE}, {SIDE}]>(x)", lambda x: np.linalg.norm(x, axis=(2, 3))),
        ("f = Flatten(x)  y = CumSum(f, last)", np.cumsum),
        (
            "f = Flatten<axis=2>(x)  y = Gemm<transB=1>(f, f)",
            lambda x: np.einsum("nahw,nbhw", x, x),
        ),
        ("y = Conv(x, ones)", np.sum),
        ("y = Conv<group=2>(x, halves)", lambda x: x.sum((2, 3)) / 2),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sums_over_an_image(nodes, reference, symbolic):
    x = draw(1, 2, SIDE, SIDE)
    weights = {
        "last": np.int64(1),
        "ones": np.ones_like(x),
        "halves": np.full((2, 1, SIDE, SIDE), 0.5, "f"),
    }
    found = compute(
        nodes, x, symbolic, **{name: weights[name] for name in weights if name in nodes}
    )
    np.testing.assert_allclose(found.ravel(), np.ravel(reference(x.astype(np.float64))), 1e-5)


@pytest.mark.cuda_in_full
@both_ways
@pytest.mark.parametrize(("rows", "depth"), [(1, 1_000_003), (20, 300_001), (9, 4099)])
def test_matmuls_with_a_large_reduction_depth(rows, depth, symbolic):
    x = draw(rows, depth)
    found = compute("y = Gemm<transB=1>(x, x)", x, symbolic)
    np.testing.assert_allclose(found, x.astype(np.float64) @ x.astype(np.float64).T, 5e-6)


@pytest.mark.cuda_in_full
@both_ways
def test_mean_variance_normalization(symbolic):
    x = draw(1, 2, 1500, 1400)
    found = compute("y = MeanVarianceNormalization(x)", x, symbolic)
    expected = (x - x.mean((0, 2, 3), "d", keepdims=True)) / x.std((0, 2, 3), "d", keepdims=True)
    np.testing.assert_allclose(found, expected, atol=3e-5)


@pytest.mark.cuda_in_full
@both_ways
def test_a_scatter_that_adds(symbolic):
    nodes = """s = Shape(x)  i = Expand(first, s)
        y = ScatterElements<reduction="add">(zeros, i, x)"""
    x = draw(4_000_000)
    found = compute(nodes, x, symbolic, first=[0], zeros=np.zeros(2, "f"))
    np.testing.assert_allclose(found, [x.sum(dtype="d"), 0], rtol=1e-6)
