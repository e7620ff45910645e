"""Elementwise arithmetic and casts at the edges of each type, folded and at run time."""

import math
import platform
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from models import parse, run
from onnx import TensorProto, helper

import dropforge

pytestmark = pytest.mark.usefixtures("target")


def compute(node, result_type, folded, **inputs):
    """Applies one node to arrays, which are initializers if `folded`, and otherwise inputs."""
    model = parse(f"() => (float[] y) {{ y = {node} }}", **(inputs if folded else {}))
    model.graph.output[0].type.tensor_type.elem_type = to_onnx(result_type)
    for name, value in ({} if folded else inputs).items():
        model.graph.input.append(
            helper.make_tensor_value_info(name, to_onnx(value.dtype), value.shape)
        )
    return run(model, {} if folded else inputs)[0]


def to_onnx(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


both_ways = pytest.mark.parametrize("folded", [False, True], ids=["kernel", "folded"])
erf = np.vectorize(math.erf)

FUNCTIONS = {
    "Exp(x)": np.exp,
    "Log(x)": np.log,
    "Sqrt(x)": np.sqrt,
    "Tanh(x)": np.tanh,
    "Cos(x)": np.cos,
    "Erf(x)": erf,
    "Floor(x)": np.floor,
    "Relu(x)": lambda x: np.maximum(x, 0),
    "Sigmoid(x)": lambda x: 1 / (1 + np.exp(-x)),
    "Gelu(x)": lambda x: x / 2 * (1 + erf(x / math.sqrt(2))),
    'Gelu<approximate="tanh">(x)': lambda x: (
        x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    ),
}


@both_ways
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("node", FUNCTIONS)
def test_function(node, dtype, folded):
    edges = [0, 1e-42, 1e-30, -1e-30, 88, -88, 200, -200, 1e30, -1e30, np.inf, np.nan]
    x = np.concatenate([np.linspace(-12, 12, 1001), edges]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[node](x.astype(np.float64)).astype(dtype)
    tolerance = 2e-6 if dtype == np.float32 else 1e-14
    np.testing.assert_allclose(compute(node, dtype, folded, x=x), expected, tolerance, tolerance)


@both_ways
@pytest.mark.parametrize(("op", "reference"), [("Max", np.maximum), ("Min", np.minimum)])
def test_extremes_propagate_nan(op, reference, folded):
    a, b = np.float32([np.nan, 1, -np.inf, 2]), np.float32([1, np.nan, 0, -2])
    np.testing.assert_array_equal(compute(f"{op}(a, b)", "f", folded, a=a, b=b), reference(a, b))


@both_ways
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_integer_division_truncates_and_never_traps(dtype, folded):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    a, b = dtype([7, -7, 7, -7, low, high]), dtype([2, 2, -2, -2, -1, 1])
    assert compute("Div(a, b)", dtype, folded, a=a, b=b).tolist() == [3, -3, -3, 3, low, high]


@both_ways
@pytest.mark.parametrize("exponent_type", [np.int64, np.int32, np.uint64, np.float32, np.float64])
def test_integer_powers_are_exact(exponent_type, folded):
    pairs = [(3, 39), (-7, 21), (2**62 + 1, 1), (2**31 + 1, 2), (0, 0), (-1, 1001), (-2, 63)]
    x, n = np.int64([x for x, _ in pairs]), exponent_type([n for _, n in pairs])
    assert compute("Pow(x, n)", np.int64, folded, x=x, n=n).tolist() == [x**n for x, n in pairs]


@both_ways
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_powers_wrap_and_truncate(dtype, folded):
    x, n = dtype([31, -5]), dtype([50, 77])
    np.testing.assert_array_equal(compute("Pow(x, n)", dtype, folded, x=x, n=n), x**n)
    x, n = dtype([2, -3, 1, -1, -1]), dtype([-1, -1, -5, -5, np.iinfo(dtype).min])
    assert compute("Pow(x, n)", dtype, folded, x=x, n=n).tolist() == [0, 0, 1, -1, 1]
    x, n = dtype([10, 2]), np.float32([0.5, 1.75])
    assert compute("Pow(x, n)", dtype, folded, x=x, n=n).tolist() == [3, 3]


@both_ways
def test_a_large_odd_exponent_keeps_the_sign(folded):
    x, n = np.float32([-1, -1]), np.int64([2**24 + 1, 2**24 + 2])
    assert compute("Pow(x, n)", "f", folded, x=x, n=n).tolist() == [-1, 1]


@both_ways
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32, np.uint64])
def test_integer_means_are_exact(dtype, folded):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    rows = [[high, high - 2, high - 3], [low, low + 1, low + 4], [low, high, 7], [1, 1, 0]]
    rows += [[6, -1, 0], [-6, 1, 0]] if low else []
    for row in rows:
        found = compute("ReduceMean<keepdims=0>(x)", dtype, folded, x=dtype(row))
        assert found.tolist() == math.trunc(Fraction(sum(row), 3))


@both_ways
def test_large_integers_do_not_pass_through_float64(folded):
    x, grid = np.int64([[[[2**62 + 1]]]]), np.zeros((1, 1, 1, 2), "f")
    assert compute('GridSample<mode="nearest">(x, grid)', "l", folded, x=x, grid=grid) == x
    above_a_tie = np.uint64([2**63 + 2**39 + 1])
    assert compute("Cast<to=1>(x)", "f", folded, x=above_a_tie).tolist() == [2**63 + 2**40]


@both_ways
def test_integer_division_by_zero_is_an_error(folded):
    with pytest.raises(dropforge.Error, match=r"node 'y' \(Div\): an integer division by zero"):
        compute("Div(a, b)", np.int32, folded, a=np.int32([1, 2, 3]), b=np.int32([1, 0, 1]))


@both_ways
def test_unsigned_integers_have_no_sign(folded):
    a, b = np.uint64([2**64 - 1, 1]), np.uint64([2, 2**63])
    assert compute("Div(a, b)", np.uint64, folded, a=a, b=b).tolist() == [2**63 - 1, 0]
    assert compute("Less(a, b)", bool, folded, a=a, b=b).tolist() == [False, True]
    assert compute("Cast<to=11>(a)", "d", folded, a=a).tolist() == [2.0**64, 1]


@both_ways
@pytest.mark.parametrize("count", [1, 3, 64, 65])
def test_booleans_keep_their_values(count, folded):
    x = np.arange(count) % 3 == 0
    np.testing.assert_array_equal(compute("Not(x)", bool, folded, x=x), ~x)


@both_ways
def test_casts_to_integers_saturate(folded):
    x = np.float32([1.9, -1.9, 300, -300, np.inf, np.nan])
    assert compute("Cast<to=3>(x)", np.int8, folded, x=x).tolist() == [1, -1, 127, -128, 127, 0]
    assert compute("Cast<to=2>(x)", np.uint8, folded, x=x).tolist() == [1, 0, 255, 0, 255, 0]


@both_ways
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_half_precision_value_and_every_tie(dtype, folded):
    halves = np.arange(2**16).astype(np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        floats = halves.astype(np.float32)
        ties = (floats[:-1].astype(np.float64) / 2 + floats[1:] / np.float64(2)).astype(np.float32)
        near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
        x = np.concatenate([floats, ties, *near, np.float32([65519, 65520, 3.4e38])])
        rounded = x.astype(dtype).astype(np.float32)
    widened = compute(f"Cast<to={TensorProto.FLOAT}>(x)", "f", folded, x=halves)
    np.testing.assert_array_equal(widened, floats)
    narrowed = compute(f"Cast<to={to_onnx(dtype)}>(x)", dtype, folded, x=x)
    np.testing.assert_array_equal(narrowed.astype(np.float32), rounded)


@both_ways
def test_half_precision_does_not_overflow_inside_an_op(folded):
    x, one, zero = np.float16([[300], [0]]), np.float32([1]), np.float32([0])
    inputs = {"x": x, "one": one, "zero": zero, "variance": np.float32([90_000])}
    norm = compute("BatchNormalization(x, one, zero, zero, variance)", "e", folded, **inputs)
    assert norm.tolist() == [[1], [0]]
    assert compute("Gemm<transA=1, alpha=0.01>(x, x)", "e", folded, x=x).tolist() == [[900]]
    assert compute("Pow(x, n)", "e", folded, x=np.float16([-1]), n=np.int64([2049])).tolist() == [
        -1
    ]


def test_exp_over_its_whole_range():
    x = np.linspace(-86.9, 88.72, 200_001, dtype=np.float32)
    found = compute("Exp(x)", np.float32, folded=False, x=x)
    np.testing.assert_allclose(found, np.exp(x.astype(np.float64)), rtol=2.5e-7)
    edges = np.float32([0, -np.inf, -200, 88.73, np.inf, np.nan])
    np.testing.assert_array_equal(
        compute("Exp(x)", np.float32, folded=False, x=edges), [1, 0, 0, np.inf, np.inf, np.nan]
    )


@pytest.mark.parametrize(
    "options", [{}, {"cpu": "x86-64"}] if platform.machine() == "x86_64" else [{}]
)
@pytest.mark.parametrize(("op", "function"), [("Sin", np.sin), ("Cos", np.cos)])
def test_sines_are_accurate_at_every_size(op, function, options):
    zeros = np.pi / 2 * np.concatenate([np.arange(2000), np.geomspace(2e3, 1e7, 4000).round()])
    x = np.float32([*zeros, *np.geomspace(1e-40, 3e38, 8000), 2**24, np.inf, np.nan])
    x = np.random.default_rng(0).permutation(np.concatenate([x, -x]))
    (y,) = run(parse(f"(float[n] x) => (float[] y) {{ y = {op}(x) }}"), {"x": x}, **options)
    with np.errstate(invalid="ignore"):
        expected = function(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(y, expected, rtol=2.5e-7, atol=0)
    np.testing.assert_array_equal(np.signbit(y[x == 0]), np.signbit(expected[x == 0]))
    assert np.nanmax(abs(y)) == 1
