"""Floats of at most 8 bits, integers of under 8 bits, and quantised models."""

import ml_dtypes
import numpy as np
import pytest
from models import assert_close, compare, normal, parse, run, run_reference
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


def test_blocks_of_four_bit_weights_also_after_an_export():
    graph = """(float[n, 21] x) => (float[] y) {
        w = DequantizeLinear<axis=0, block_size=16>(q, scale, zero)  y = MatMul(x, w) }"""
    q, zero = ((normal(rows, 5) * 3).clip(-8, 7).astype(ml_dtypes.int4) for rows in (21, 2))
    model = parse(graph, q=q, scale=normal(2, 5), zero=zero)
    compare(model, {"x": normal(3, 21)}, reference=run_reference)
    written = dropforge.compile(model, emit="onnx")
    assert_close(run(written, {"x": normal(3, 21)}), run(model, {"x": normal(3, 21)}), 0)


def noise(dtype, *shape):
    info = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(info.min, info.max + 1, shape, dtype)


@pytest.mark.parametrize("depth", ["1500", "k"])
@pytest.mark.parametrize("extreme", [False, True])
def test_integer_matmuls_are_exact_beyond_float32(depth, extreme):
    graph = f"""(uint8[2, {depth}] a, int8[{depth}, 3] b) => (int32[] y) {{
        y = MatMulInteger(a, b, p, q) }}"""
    a, b, q = noise(np.uint8, 2, 1500), noise(np.int8, 1500, 3), np.int8([-128, 0, 127])
    if extreme:
        a, b = a | 254, b % 2 + 126
    (y,) = run(parse(graph, p=np.uint8(0), q=q), {"a": a, "b": b})
    np.testing.assert_array_equal(y, a.astype(int) @ (b.astype(int) - q))


@pytest.mark.parametrize("groups", [1, 2])
def test_integer_convolutions_are_exact_beyond_float32(groups):
    graph = f"""(uint8[1, 120, n, 3] x) => (int32[] y) {{
        y = ConvInteger<pads=[1, 1, 1, 1], group={groups}>(x, w, zero) }}"""
    model = parse(graph, w=noise(np.uint8, 2, 120 // groups, 3, 3) | 252, zero=np.uint8(1))
    compare(model, {"x": noise(np.uint8, 1, 120, 3, 3) | 252})


def test_a_quantised_convolution_with_a_scale_for_each_channel():
    graph = """(float[1, 3, n, 5] x) => (uint8[] y) {
        q = QuantizeLinear(x, s, z)
        y = QLinearConv<pads=[1, 0, 1, 0]>(q, s, z, w, ws, wz, s, z, b) }"""
    weights = {
        "s": np.float32(1 / 32), "z": np.uint8(120), "w": noise(np.int8, 4, 3, 3, 3) // 4,
        "ws": 2 ** np.float32([-6, -7, -8, -5]), "wz": np.zeros(4, np.int8),
        "b": np.int32([9, -900, 0, 77]),
    }  # fmt: skip
    compare(parse(graph, **weights), {"x": normal(1, 3, 6, 5)})


def test_dynamic_quantisation_also_of_zeros():
    graph = "(float[n] x) => (uint8[] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }"
    compare(parse(graph), *({"x": x} for x in (normal(99), abs(normal(9)), np.zeros(3, "f"))))
