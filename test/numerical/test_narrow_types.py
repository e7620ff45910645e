"""Floats of at most 8 bits, and integers of under 8 bits."""

import ml_dtypes
import numpy as np
import pytest
from models import parse, run
from onnx import TensorProto, helper

import dropforge

pytestmark = pytest.mark.usefixtures("target")

FLOATS = ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "FLOAT4E2M1"]
INTEGERS = ["INT4", "UINT4", "INT2", "UINT2"]


def cast(x, name, folded, attributes=""):
    """Casts the values at run time, or by constant folding."""
    number = getattr(TensorProto, name)
    graph = f"""({"" if folded else "float[n] x"}) => (float[] y) {{
        y = Cast<to={number}{attributes}>(x) }}"""
    model = parse(graph, 25, **({"x": x} if folded else {}))
    if not folded:
        model.graph.input[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(x.dtype)
    return run(model, {} if folded else {"x": x})[0]


def list_values(name):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))
    bits = (ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo)(dtype).bits
    return np.arange(2**bits, dtype=np.uint8).view(dtype)


def assert_same(found, expected):
    assert found.dtype == expected.dtype
    found, expected = found.astype("f"), expected.astype("f")
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("name", [*FLOATS, "FLOAT8E8M0", *INTEGERS])
def test_every_value_widens(name, folded):
    values = list_values(name)
    assert_same(cast(values, "FLOAT", folded), values.astype("f"))


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("name", FLOATS)
def test_every_tie_and_its_neighbours_round(name, folded):
    dtype = list_values(name).dtype
    finite = np.unique([value for value in list_values(name).astype("f") if np.isfinite(value)])
    ties = (finite[1:] + finite[:-1]) / 2
    beyond = finite.max() * np.float32([1.01, 1.04, 1.08, 1.2, 2, 1e20, np.inf])
    x = np.concatenate(
        [finite, ties, np.nextafter(ties, 9e9), np.nextafter(ties, -9e9), beyond, -beyond]
    )
    x = np.append(x, np.float32([-0.0, -1e-30] + [np.nan] * (name != "FLOAT4E2M1"))).astype("f")
    assert_same(cast(x, name, folded), x.clip(finite.min(), finite.max()).astype(dtype))
    assert_same(cast(x, name, folded, ", saturate=0"), x.astype(dtype))


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize(
    ("mode", "expected"),
    [("up", [1, 2, 2, 2, 0.125]), ("down", [1, 1, 1, 1, 0.0625]), ("nearest", [1, 1, 2, 2, 0.125])],
)
def test_powers_of_two(mode, expected, folded):
    x = np.float32([1, 1.49, 1.5, 1.9, 0.1, 0, np.inf, np.nan])
    found = cast(x, "FLOAT8E8M0", folded, f', round_mode="{mode}"').astype("f")
    np.testing.assert_array_equal(found, [*expected, 2.0**-127, 2.0**127, np.nan])


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("name", INTEGERS)
def test_integers_wrap(name, folded):
    x = np.arange(-140, 141, dtype=np.int32)
    assert_same(cast(x, name, folded), x.astype(list_values(name).dtype))


def test_arithmetic_needs_a_cast():
    with pytest.raises(dropforge.Error, match="'x' cannot be float8_e5m2 for this op"):
        dropforge.compile(parse("(float8e5m2[2] x) => (float[] y) { y = Add(x, x) }"))
