"""Decompositions of elementwise ops, for extreme values and for the gradient at a kink."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .decompositions import (
    decomposes,
    gradient_only,
    gradient_where,
    needs_gradient,
    stop_gradient,
    widen,
)


@decomposes("log1p")
def log1p(input: Tensor) -> Any:
    """The exporter's `log(1 + x)` loses a small `x`. This adds back what the sum rounded away."""
    if not input.is_floating_point():
        return NotImplemented
    x = widen(input)
    rounded = 1 + x
    lost = torch.where(x.abs() < 0.5, (x - (rounded - 1)) / rounded, torch.zeros_like(x))
    return (rounded.log() + stop_gradient(lost)).to(input.dtype)


@decomposes("expm1")
def _expm1(input: Tensor) -> Any:
    """Near 0 this uses the identity `expm1(x) = tanh(x / 2) * (exp(x) + 1)`, which is precise."""
    if not input.is_floating_point():
        return NotImplemented
    x = widen(input)
    power = x.exp()
    near_zero = stop_gradient((x / 2).tanh() * (power + 1)) + gradient_only(power)
    return torch.where(x.abs() < 1, near_zero, power - 1).to(input.dtype)


@decomposes(functional.logsigmoid)
def _logsigmoid(input: Tensor) -> Tensor:
    """The exporter's `log(sigmoid(x))` is -inf far below 0, and 0 far above."""
    return -functional.softplus(-input)


@decomposes("logaddexp")
def _logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """The exporter's exponentials overflow."""
    return torch.stack(torch.broadcast_tensors(input, other)).logsumexp(0)


@decomposes("xlogy")
def _xlogy(input: Any, other: Any) -> Any:
    """Where the input is 0, the logarithm of 0 must not reach its gradient."""
    if not (isinstance(input, Tensor) and isinstance(other, Tensor)):
        return NotImplemented
    is_undefined = (input == 0) & (other <= 0)
    return input * torch.where(is_undefined, torch.ones_like(other), other).log()


@decomposes("atan2", "arctan2")
def _atan2(input: Tensor, other: Tensor) -> Any:
    """The exporter's quotient gives -pi on the negative real axis."""
    if not input.is_floating_point() or input.dtype != other.dtype:
        return NotImplemented
    y, x = torch.broadcast_tensors(widen(input), widen(other))
    is_steep = y.abs() > x.abs()
    small, large = torch.where(is_steep, x, y), torch.where(is_steep, y, x)
    is_nonzero = large != 0
    ratio = gradient_where(is_nonzero, small) / torch.where(is_nonzero, large, torch.ones_like(x))
    # A reciprocal tells -0 from 0.
    is_below, is_left = (y < 0) | (1 / y < 0), (x < 0) | (1 / x < 0)
    half_turn = (1 - 2 * is_below.to(y.dtype)) * math.pi
    angle = ratio.atan()
    shallow = torch.where(is_left, angle + half_turn, angle)
    return torch.where(is_steep, half_turn / 2 - angle, shallow).to(input.dtype)


@decomposes("maximum", for_gradient=True)
def maximum(input: Tensor, other: Tensor) -> Tensor:
    return _pick_extreme(torch.maximum, input, other)


@decomposes("minimum", for_gradient=True)
def minimum(input: Tensor, other: Tensor) -> Tensor:
    return _pick_extreme(torch.minimum, input, other)


def _pick_extreme(function: Any, a: Tensor, b: Tensor) -> Tensor:
    """Each side of a tie gets half the gradient, even if the other side is a constant."""
    extreme = function(a, b)
    halves = [gradient_only(x).to(extreme.dtype) / 2 for x in (a, b) if needs_gradient(x)]
    return torch.where(a == b, sum(halves, stop_gradient(extreme)), extreme)


@decomposes("clamp", "clip", for_gradient=True)
def _clamp(input: Tensor, min: Any = None, max: Any = None) -> Any:
    """At a bound the input gets the whole gradient, even if the bound is trained too."""
    if not (needs_gradient(min) or needs_gradient(max)):
        return NotImplemented
    raised = input if min is None else torch.where(input < min, min, input)
    if max is None:
        return raised
    if isinstance(min, Tensor):
        # PyTorch gives no gradient to a lower bound that equals the upper one.
        raised = gradient_where((input >= min) | (min != max), raised)
    return torch.where(raised > max, max, raised)


@decomposes("clamp_min", for_gradient=True)
def _clamp_min(input: Tensor, min: Any) -> Any:
    return _clamp(input, min=min)


@decomposes("clamp_max", for_gradient=True)
def _clamp_max(input: Tensor, max: Any) -> Any:
    return _clamp(input, max=max)


@decomposes("hardtanh", for_gradient=True)
def _hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """Unlike a clamp, it passes no gradient at its bounds."""
    # A ReLU's gradient needs only its output, which saves storing a mask.
    raised = input.relu() if min_val == 0 else input.masked_fill(input <= min_val, min_val)
    return raised.masked_fill(raised >= max_val, max_val)


@decomposes("relu6", for_gradient=True)
def _relu6(input: Tensor) -> Tensor:
    return _hardtanh(input, 0.0, 6.0)


@decomposes("hardsigmoid", for_gradient=True)
def _hardsigmoid(input: Tensor) -> Tensor:
    return ((input + 3).relu() * (1 / 6)).masked_fill(input >= 3, 1)


@decomposes("hardswish", for_gradient=True)
def _hardswish(input: Tensor) -> Tensor:
    return input * _hardsigmoid(input)
