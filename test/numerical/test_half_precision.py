"""Chains of float16 and bfloat16 ops keep float32 between them."""

import ml_dtypes
import numpy as np
import pytest
from models import normal, parse, run

pytestmark = pytest.mark.usefixtures("target")

TYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
DIVIDE = "e = Add(m, tiny)  d = Sqrt(e)  y = Div(x, d)"


def find_rms_norm(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True))


NORMS = {
    "power": (f"s = Pow(x, two)  m = ReduceMean(s, last)  {DIVIDE}", find_rms_norm),
    "float32 exponent": (f"s = Pow(x, wide_two)  m = ReduceMean(s, last)  {DIVIDE}", find_rms_norm),
    "sum of squares": (f"s = ReduceSumSquare(x, last)  m = Div(s, count)  {DIVIDE}", find_rms_norm),
    "moved squares": (
        "s = Mul(x, x)  t = Transpose(s)  c = Concat<axis=0>(t, t)  r = ReduceMean(c, first)"
        f"  m = Transpose(r)  {DIVIDE}",
        find_rms_norm,
    ),
    "pooled squares": (
        "s = Mul(x, x)  u = Unsqueeze(s, first)  p = AveragePool<kernel_shape=[40]>(u)"
        f"  m = Squeeze(p, first)  {DIVIDE}",
        find_rms_norm,
    ),
    "layer norm": (
        "a = ReduceMean(x, last)  c = Sub(x, a)  s = Mul(c, c)  m = ReduceMean(s, last)"
        "  e = Add(m, tiny)  d = Sqrt(e)  y = Div(c, d)",
        lambda x: find_rms_norm(x - x.mean(-1, keepdims=True)),
    ),
}


def compute(nodes, x, element="float16", way="kernels"):
    dtype = TYPES[element]
    constants = {
        "two": np.array(2, dtype), "wide_two": np.float32(2), "count": np.array(40, dtype),
        "tiny": np.array(1e-5, dtype), "last": [-1], "first": [0],
    }  # fmt: skip
    if way == "folded":
        return run(parse(f"() => ({element}[] y) {{ {nodes} }}", x=x, **constants), {})[0]
    model = parse(f"({element}[n, {x.shape[1]}] x) => ({element}[] y) {{ {nodes} }}", **constants)
    return run(model, {"x": x}, optimize=way == "kernels")[0]


@pytest.mark.parametrize("way", ["kernels", "unfused", "folded"])
@pytest.mark.parametrize("norm", NORMS)
def test_a_norm_whose_squares_pass_the_largest_float16(norm, way):
    nodes, reference = NORMS[norm]
    x = (normal(1 if way == "folded" else 3, 40) * 1000).astype(np.float16)
    np.testing.assert_allclose(compute(nodes, x, way=way), reference(x.astype(float)), 6e-4, 1e-6)


@pytest.mark.parametrize("way", ["kernels", "unfused", "folded"])
@pytest.mark.parametrize("element", TYPES)
def test_only_a_cast_rounds(element, way):
    x = np.array([[4096, 1]], TYPES[element])
    assert compute(
        "s = Add(x, count)  t = Add(s, two)  y = Sub(t, x)", x, element, way
    ).tolist() == [[42, 42]]
    to = {"float16": 10, "bfloat16": 16}[element]
    nodes = f"w = Cast<to=1>(x)  s = Add(w, wide_two)  h = Cast<to={to}>(s)  y = Sub(h, x)"
    assert compute(nodes, x, element, way).tolist() == [[0, 2]]


@pytest.mark.cpu_only
def test_a_matmul_reaches_its_epilogue_unrounded():
    x = np.float16([[300, 400]])
    assert compute("p = Gemm<transB=1>(x, x)  y = Sqrt(p)", x).tolist() == [[500]]


def test_the_largest_of_unrounded_values_is_found():
    graph = """(float16[1, 1, 8] x) => (int64[] best, int64[] winners) {
        s = Sqrt(x)  best = ArgMax<axis=2>(s)
        p, winners = MaxPool<kernel_shape=[4], strides=[4]>(s) }"""
    best, winners = run(parse(graph), {"x": np.float16([[[2, 3, 7, 5, 6, 11, 10, 8]]])})
    assert (best.ravel().tolist(), winners.ravel().tolist()) == ([5], [2, 5])


def test_a_scatter_adds_in_float32():
    graph = (
        '(float16[3000] x) => (float16[] y) { y = ScatterElements<reduction="add">(base, at, x) }'
    )
    model = parse(graph, base=np.zeros(1, np.float16), at=np.zeros(3000, np.int64))
    assert run(model, {"x": np.ones(3000, np.float16)})[0].tolist() == [3000]


def test_all_readers_of_an_average_pool_see_one_value():
    """The maximum is compared with the elements, so neither may be rounded without the other."""
    model = parse(
        """(float16[2, 8, 7] x) => (float16[2, 8, 6] y) {
            h = Tanh(x)  p = AveragePool<kernel_shape=[2]>(h)  y = Hardmax<axis=1>(p) }"""
    )
    [found] = run(model, {"x": normal(2, 8, 7, dtype=np.float16)})
    assert (found.sum(1) == 1).all()
