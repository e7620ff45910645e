"""The vector formulas for the C library's functions, against NumPy in a wider type."""

import numpy as np
import pytest
from models import parse, run

TYPES = {"float": (np.float32, np.float64), "double": (np.float64, np.longdouble)}
UNARY = {
    "Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Asin": np.arcsin, "Acos": np.arccos,
    "Atan": np.arctan, "Sinh": np.sinh, "Cosh": np.cosh, "Asinh": np.arcsinh,
    "Acosh": np.arccosh, "Atanh": np.arctanh,
}  # fmt: skip
ONLY_DOUBLE = {"Exp": np.exp, "Log": np.log, "Tanh": np.tanh}
LAST_PLACES = 6
"""The largest error, in units of the result's last place."""


def list_arguments(dtype):
    """Every magnitude, and densely where a formula changes its method or a result its kind."""
    limits = np.finfo(dtype)
    magnitudes = np.exp2(np.linspace(limits.minexp - limits.nmant, limits.maxexp - 0.01, 4001))
    near_one = 1 + np.outer([-1, 1], np.exp2(-np.arange(60))).ravel()
    overflows = np.log(float(limits.max)) + np.linspace(-1, 40, 400)
    parts = [magnitudes, np.linspace(0, 12, 5001), near_one, np.pi / 2 * np.arange(3000), overflows]
    x = np.concatenate([*parts, [0, 1, limits.max, np.inf, np.nan]]).astype(dtype)
    return np.concatenate([x, -x])


def assert_accurate(found, exact, last_places=LAST_PLACES):
    expected = exact.astype(found.dtype)
    is_ordinary = np.isfinite(expected) & (exact != 0)
    np.testing.assert_array_equal(found[~is_ordinary], expected[~is_ordinary])
    np.testing.assert_array_equal(np.signbit(found[exact == 0]), np.signbit(exact[exact == 0]))
    errors = abs(found - exact)[is_ordinary] / np.spacing(abs(expected[is_ordinary]))
    assert errors.max() <= last_places, expected[is_ordinary][errors.argmax()]


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("cpu", ["native", "generic"])
@pytest.mark.parametrize("name", TYPES)
def test_unary_functions(name, cpu):
    dtype, wider = TYPES[name]
    functions = UNARY | (ONLY_DOUBLE if name == "double" else {})
    outputs = ", ".join(f"{name}[n] y{op}" for op in functions)
    nodes = " ".join(f"y{op} = {op}(x)" for op in functions)
    x = list_arguments(dtype)
    results = run(parse(f"({name}[n] x) => ({outputs}) {{ {nodes} }}"), {"x": x}, cpu=cpu)
    for found, function in zip(results, functions.values(), strict=True):
        assert_accurate(found, function(x.astype(wider)))


@pytest.mark.parametrize("cpu", ["native", "generic"])
def test_powers_and_remainders(cpu):
    graph = """(float[n] x, float[n] y) => (float[n] power, float[n] rest) {
        power = Pow(x, y)  rest = Mod<fmod=1>(x, y) }"""
    others = np.float32([0, 1e-40, 0.1, 0.5, 1, 2, 2.2, 3, 17, 150, 3e7, 1e38, np.inf, np.nan])
    x, y = (z.ravel() for z in np.meshgrid(list_arguments(np.float32), [*others, *-others]))
    power, rest = run(parse(graph), {"x": x, "y": y}, cpu=cpu)
    assert_accurate(power, np.power(x.astype(np.float64), y), last_places=1)
    assert_accurate(rest, np.fmod(x.astype(np.float64), y), last_places=0)
