"""Decompositions of the divisions that round down, which the exporter rounds towards zero."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .decompositions import decomposes, gradient_only, needs_gradient, stop_gradient


def _promote(x: Any, y: Any) -> tuple[Tensor, Tensor, torch.dtype]:
    """Both operands in the type that PyTorch computes in, and the type of the result."""
    dtype = torch.result_type(x, y)
    wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype

    def convert(value: Any) -> Tensor:
        if not isinstance(value, Tensor):
            return torch.full((), value, dtype=wide)
        return value if value.dtype == wide else value.to(wide)

    return convert(x), convert(y), dtype


def _divide_integers(x: Tensor, y: Tensor) -> Tensor:
    """For opposite signs, the floor is 1 below the quotient of an `x` that is 1 closer to 0."""
    if not x.dtype.is_signed:
        return x.div(y, rounding_mode="trunc")
    sign = y.sign()
    step = (x.sign() * sign).clamp_max(0)
    return (x - step * sign).div(y, rounding_mode="trunc") + step


def _divide_floats(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The quotient and the remainder. `floor(x / y)` would be 10 for `1 // 0.1`, which is 9."""
    x, y = stop_gradient(x), stop_gradient(y)
    rest = x.fmod(y)
    is_above = rest.sign() * y.sign() < 0
    quotient = ((x - rest) / y).round() - is_above.to(x.dtype)
    return torch.where(y == 0, x / y, quotient), torch.where(is_above, rest + y, rest)


@decomposes("floor_divide", Tensor.__floordiv__)
def _floor_divide(input: Any, other: Any) -> Tensor:
    x, y, dtype = _promote(input, other)
    if not dtype.is_floating_point:
        return _divide_integers(x, y)
    quotient = _divide_floats(x, y)[0]
    for operand in filter(needs_gradient, (x, y)):  # Autograd gives each a gradient of 0.
        quotient = quotient + 0 * gradient_only(operand)
    return quotient.to(dtype)


@decomposes("div", "divide")
def _div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    return _floor_divide(input, other) if rounding_mode == "floor" else NotImplemented


@decomposes("remainder")
def _remainder(input: Any, other: Any) -> Tensor:
    x, y, dtype = _promote(input, other)
    if not dtype.is_floating_point:
        return x - _divide_integers(x, y) * y
    if dtype != x.dtype:  # Unlike a quotient, a remainder first rounds a scalar to half precision.
        x, y = (operand.to(dtype).float() for operand in (x, y))
    quotient, rest = _divide_floats(x, y)
    if needs_gradient(x):
        rest = rest + gradient_only(x)
    if needs_gradient(y):
        rest = rest - quotient * gradient_only(y)
    return rest.to(dtype)


@decomposes("__lshift__", "bitwise_left_shift")
def _shift_left(input: Any, other: Any) -> Tensor:
    x, count, dtype = _promote(input, other)
    if dtype == torch.uint8:  # The exporter's shifts turn these into signed bytes.
        return torch.bitwise_left_shift(x.int(), count.int()).byte()
    return torch.bitwise_left_shift(x, count)


@decomposes("__rshift__", "bitwise_right_shift")
def _shift_right(input: Any, other: Any) -> Tensor:
    x, count, dtype = _promote(input, other)
    if dtype == torch.uint8:
        return torch.bitwise_right_shift(x.int(), count.int()).byte()
    most = torch.iinfo(dtype).bits - 2  # A higher power of 2 overflows, and leaves only the sign.
    if isinstance(other, int) and 0 <= other <= most:
        return _floor_divide(x, 2**other)
    safe = count.clamp(0, most)
    shifted = _divide_integers(x, _shift_left(torch.ones_like(safe), safe))
    return torch.where(count == safe, shifted, x.clamp(-1, 0))


def _reflect(function: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    return lambda x, y: function(y, x)


decomposes(Tensor.__rfloordiv__)(_reflect(_floor_divide))
decomposes(Tensor.__rmod__)(_reflect(_remainder))
decomposes(Tensor.__rlshift__)(_reflect(_shift_left))
decomposes(Tensor.__rrshift__)(_reflect(_shift_right))
