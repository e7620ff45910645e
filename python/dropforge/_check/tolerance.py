"""Measures how two values differ, and decides whether rounding explains that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._sequences import Value

MARGIN = 4
"""How many times further a result may be off than another valid computation of it is."""
_SURVEYED = 10_000


@dataclass(frozen=True, order=True)
class Precision:
    """How coarsely something is computed."""

    tolerance: float
    """The difference that is allowed, relative to an element plus its tensor's typical size."""
    nudge: float
    """The relative change in the operands that rounding amounts to."""
    step: float = 0
    """A further change, relative to an operand's largest element, which sets a quantiser's step."""


EXACT = Precision(0, 0)
PRECISIONS = {
    "float64": Precision(1e-6, 1e-7),  # Attributes are float32, and so are some of the kernels.
    "float32": Precision(1e-4, 4e-6),
    "float16": Precision(4e-3, 2e-3),
    "bfloat16": Precision(3e-2, 1.6e-2),
    "int8": Precision(5e-2, 2e-2, 1 / 128),
    "int4": Precision(0.2, 0.15, 1 / 128),
}


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def list_tensors(value: Value) -> list[NDArray[Any]]:
    return [] if value is None else value if isinstance(value, list) else [value]


def get_precision(*values: Value) -> Precision:
    """That of the coarsest floats among the values. Floats of 8 bits or fewer must be equal."""
    types = {x.dtype for value in values for x in list_tensors(value)}
    return max((PRECISIONS.get(x.name, EXACT) for x in types if is_float(x)), default=EXACT)


def describe_type(value: Value) -> str:
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return "an empty optional" if value is None else f"{value.dtype.name} {list(value.shape)}"


def _flatten(value: Value) -> NDArray[Any]:
    tensors = [x.ravel() for x in list_tensors(value)] or [np.empty(0)]
    return tensors[0] if len(tensors) == 1 else np.concatenate(tensors)


def _widen(x: NDArray[Any]) -> NDArray[Any]:
    return x if x.dtype in (np.float32, np.float64) else x.astype(np.float64)


def _subtract(found: NDArray[Any], wanted: NDArray[Any]) -> NDArray[Any]:
    """The absolute differences. NaN equals NaN, and is infinitely far from any number."""
    with np.errstate(all="ignore"):
        x, y = _widen(found), _widen(wanted)
        gaps: NDArray[Any] = np.abs(x - y)
        if not is_float(wanted.dtype):  # A float64 does not tell large integers apart.
            return np.where(found == wanted, 0, np.maximum(gaps, 1))
        if (unordered := np.isnan(gaps)).any():
            gaps[unordered] = np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.inf)[unordered]
        return gaps


def measure_sizes(value: Value) -> NDArray[Any]:
    """The absolute value of each element, or 0 if it is not finite."""
    sizes = np.abs(_widen(_flatten(value)))
    return np.where(np.isfinite(sizes), sizes, 0)


def _find_typical_size(sizes: NDArray[Any]) -> float:
    """The largest of the `sizes`, unless that is far above most others, as a mask's -1e9 is."""
    some = sizes[sizes != 0]
    if not some.size:
        return 0
    quartile = float(np.quantile(some[:: 1 + some.size // _SURVEYED], 0.25))
    return min(float(some.max()), max(100 * quartile, 1))


def _find_root_mean_square(gaps: NDArray[Any]) -> float:
    finite = gaps[np.isfinite(gaps)]
    return float(np.sqrt(np.square(finite, dtype=np.float64).mean())) if finite.size else 0


class Difference:
    """How Dropforge's value differs from the one that is wanted."""

    def __init__(self, found: Value, wanted: Value) -> None:
        self._found, self._wanted = found, wanted
        self.mismatch = self._find_mismatch()
        """Says how their types or shapes differ, if they do."""
        self._gaps = (
            np.array([np.inf]) if self.mismatch else _subtract(_flatten(found), _flatten(wanted))
        )
        self.largest = float(self._gaps.max(initial=0))

    def _find_mismatch(self) -> str | None:
        pairs: list[tuple[str, Value, Value]] = [("it", self._found, self._wanted)]
        if isinstance(self._found, list) and isinstance(self._wanted, list):
            items = enumerate(zip(self._found, self._wanted, strict=False))
            pairs += [(f"item {at}", x, y) for at, (x, y) in items]
        for what, x, y in pairs:
            if describe_type(x) != describe_type(y):
                return f"{what} is {describe_type(x)}, where ONNX Runtime's is {describe_type(y)}"
        return None

    def _find_excess(self, precision: Precision, floor: float) -> NDArray[Any]:
        """By how much each element is outside the tolerance. An integer has only the `floor`."""
        if self.mismatch or not is_float(_flatten(self._wanted).dtype):
            return np.asarray(self._gaps - floor)
        sizes = measure_sizes(self._wanted)
        absolute = max(precision.tolerance * _find_typical_size(sizes), floor)
        excess: NDArray[Any] = self._gaps - precision.tolerance * sizes - absolute
        return excess

    def is_within(self, precision: Precision, floor: float = 0) -> bool:
        return self.largest <= floor or not (self._find_excess(precision, floor) > 0).any()

    def is_within_nudges(self, precision: Precision, floor: float, nudged: Sequence[Value]) -> bool:
        """Whether the wanted value moves about as far in the results of `nudged` operands."""
        others = [Difference(value, self._wanted) for value in nudged]
        if self.mismatch:  # A size may depend on a value that is close to a threshold.
            return any(other.mismatch for other in others)
        excess = self._find_excess(precision, floor)
        is_left = excess > 0
        for other in others:
            if not other.mismatch:
                moved = other._gaps
                if is_float(_flatten(self._wanted).dtype):
                    moved = np.maximum(moved, _find_root_mean_square(moved))
                is_left &= excess > MARGIN * moved
        return not is_left.any()

    def is_as_small_as(self, other: "Difference") -> bool:
        """Whether it is of the same order as `other`, which rounding is known to explain."""
        if self.mismatch or other.mismatch:
            return bool(other.mismatch)
        if np.isinf(self._gaps).sum() > MARGIN * np.isinf(other._gaps).sum():
            return False
        return _find_root_mean_square(self._gaps) <= MARGIN * _find_root_mean_square(other._gaps)

    def summarize(self) -> str:
        if self.mismatch:
            return self.mismatch
        wanted = _flatten(self._wanted)
        if not wanted.size:
            return "empty in both"
        if not self.largest:
            return "all NaN in both" if np.isnan(_widen(wanted)).all() else "identical"
        if not is_float(wanted.dtype):
            count = np.count_nonzero(self._gaps)
            return f"{count} of {wanted.size} elements differ, by up to {self.largest:.0f}"
        if count := np.count_nonzero(np.isinf(self._gaps)):
            return f"{count} of {wanted.size} elements differ in being NaN or infinite"
        scale = float(measure_sizes(wanted).max())
        return f"largest difference {self.largest:.2g}, in values up to {scale:.3g}"

    def locate(self) -> str:
        """The summary, with the element that is furthest outside the tolerance."""
        if self.mismatch:
            return self.mismatch
        worst = at = int(self._find_excess(get_precision(self._wanted), 0).argmax())
        place = ""
        for index, item in enumerate(list_tensors(self._wanted)):
            if at < item.size:
                place = f"at {list(map(int, np.unravel_index(at, item.shape)))} " * (item.ndim > 0)
                place = f"in item {index} " * isinstance(self._wanted, list) + place
                break
            at -= item.size
        found, wanted = (_flatten(x)[worst] for x in (self._found, self._wanted))
        return f"{self.summarize()}; {place}it is {found!s}, where ONNX Runtime's is {wanted!s}"


def make_nudge(by: Precision, sign: int, seed: int) -> Callable[[Value], Value]:
    """A function that changes floats as rounding `by` that precision might have.

    Equal elements stay equal and round ones stay, since both runtimes must break such ties alike.
    """
    generator = np.random.default_rng(seed)
    multiplier = generator.integers(2**63, dtype=np.uint64) * np.uint64(2) + np.uint64(1)

    def nudge(x: NDArray[Any]) -> NDArray[Any]:
        if (precision := get_precision(x)) == EXACT:
            return x
        with np.errstate(all="ignore"):
            wide = x.astype(np.float64).ravel()
            bits = wide.view(np.uint64)
            steps = ((bits ^ (bits >> np.uint64(32))) * multiplier) / 2.0**63 - 1
            is_round = np.frexp(wide)[0] * 2 ** int(-np.log2(precision.nudge) * 2 / 3) % 1 == 0
            step = by.step * measure_sizes(x).max(initial=0)
            nudged = np.where(is_round, wide, wide + sign * steps * (by.nudge * abs(wide) + step))
            return nudged.astype(x.dtype).reshape(x.shape)

    def nudge_value(value: Value) -> Value:
        if isinstance(value, list):
            return list(map(nudge, value))
        return None if value is None else nudge(value)

    return nudge_value
