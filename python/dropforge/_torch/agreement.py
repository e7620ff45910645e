"""Decides whether results differ from PyTorch's by more than rounding explains.

No fixed tolerance can decide that. Rounding may move a deep network's gradients by several percent,
while a term that is lost from a shallow one may be a thousandth of its result. So a result that
misses a tight tolerance is compared with how far PyTorch's own result moves when the weights and
the inputs are *nudged*: perturbed at random in their last digits.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

_RELATIVE_TOLERANCE = 1e-4
_NUDGE = 4e-6
"""The relative size of a nudge, which is some 30 roundings of a float32."""
_NUDGED_PAIRS = 4
_SURVEYED = 10_000
"""How many of a tensor's elements tell its typical size."""
_MARGIN = 4
"""How many times further than a nudge moves it a result may be off."""


class Nudge:
    """Scales each element by a random factor close to 1."""

    def __init__(self, size: float, seed: int) -> None:
        self._size, self._generator = size, torch.Generator().manual_seed(seed)

    def __call__(self, x: Tensor, *, is_blank: bool = False) -> Tensor:
        """Whole numbers may be masks or indices, so they stay, unless the example is blank."""
        if not x.is_floating_point():
            return x.clone()
        step = self._size * (2 * torch.rand(x.shape, generator=self._generator) - 1)
        if is_blank:
            return (x + step).to(x.dtype)
        return torch.where(x == x.round(), x, (x * (1 + step)).to(x.dtype))


@dataclass(frozen=True)
class Expected:
    values: dict[str, Tensor]
    """PyTorch's values, by descriptions such as "output 'logits'"."""
    epsilon: float
    """The machine epsilon of the coarsest type in the run."""
    floor: float = 0
    """A difference that is always tolerated, for values that are 0 but for rounding."""


def _make_nudges(epsilon: float) -> Iterator[Nudge]:
    """Opposite nudges come in pairs, so that one crosses any nearby kink, such as ReLU's."""
    size = max(_NUDGE, 2 * epsilon)
    return (Nudge(sign * size, seed) for seed in range(_NUDGED_PAIRS) for sign in (1, -1))


def _widen(x: Tensor) -> Tensor:
    return x if x.element_size() >= 4 else x.float()


def _subtract(x: Tensor, wanted: Tensor) -> Tensor:
    """The absolute differences. Where PyTorch gives NaN, any value counts as equal."""
    if not wanted.is_floating_point():
        return (x.long() != wanted.long()).double()
    sizes = (_widen(x) - _widen(wanted)).abs_()
    if not sizes.sum().isnan():
        return sizes
    return sizes.nan_to_num(torch.inf, torch.inf).masked_fill((x == wanted) | wanted.isnan(), 0)


def _find_typical_size(sizes: Tensor) -> float:
    """The largest of the `sizes`, unless that is far above most others, as a mask's -1e9 is."""
    some = sizes.flatten()[:: 1 + sizes.numel() // _SURVEYED]
    some = some[some != 0]
    return min(float(some.max()), 100 * float(some.quantile(0.25))) if len(some) else 0


def _find_excess(found: Tensor, wanted: Tensor, expected: Expected) -> Tensor:
    """By how much each element is outside the tight tolerance."""
    if not wanted.is_floating_point():
        return _subtract(found, wanted)
    relative = max(_RELATIVE_TOLERANCE, 4 * expected.epsilon)
    sizes = _widen(wanted).abs().nan_to_num_(0, 0)
    absolute = max(relative / 10 * _find_typical_size(sizes), expected.floor)
    return _subtract(found, wanted).sub_(sizes, alpha=relative).sub_(absolute)


def _find_slack(nudged: Tensor, wanted: Tensor) -> Tensor:
    """How much more each element may be off, given what a nudge did."""
    moved = _subtract(nudged, wanted)
    if not wanted.is_floating_point():
        return moved
    return moved.clamp_min(moved.nan_to_num(0, 0).max()) * _MARGIN


def find_difference(
    found: Mapping[str, Tensor],
    expected: Expected,
    rerun: Callable[[Nudge], Mapping[str, Tensor] | None],
) -> str | None:
    """The first difference that rounding cannot explain. `rerun` gives None if PyTorch fails."""
    suspects: dict[str, Tensor | None] = {}  # None stands for another shape.
    for what, wanted in expected.values.items():
        if found[what].shape != wanted.shape:
            suspects[what] = None
        elif ((excess := _find_excess(found[what], wanted, expected)) > 0).any():
            suspects[what] = excess
    for nudge in _make_nudges(expected.epsilon):
        if not suspects:
            return None
        nudged = rerun(nudge) or {}
        for what in suspects.keys() & nudged.keys():
            wanted, left = expected.values[what], suspects[what]
            if nudged[what].shape != wanted.shape:  # A size depends on a value near a threshold.
                del suspects[what]
            elif left is not None:
                left.masked_fill_(left <= _find_slack(nudged[what], wanted), 0)
                if not left.any():
                    del suspects[what]
    if not suspects:
        return None
    what, left = next(iter(suspects.items()))
    ours, wanted = found[what], expected.values[what]
    if left is None:
        return f"{what} has the shape {list(ours.shape)}, where PyTorch's has {list(wanted.shape)}"
    worst = tuple(map(int, torch.unravel_index(left.argmax(), left.shape)))
    place = f" at {list(worst)}" if worst else ""
    return (
        f"{what} is {ours[worst].item():.7g}{place}, where PyTorch's is {wanted[worst].item():.7g}"
    )
