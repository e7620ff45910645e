"""The table of PyTorch functions that are traced as other functions, and helpers to write those.

A decomposition stands in for a function that PyTorch's exporter would give another value or another
gradient. It has that function's parameters, and returns `NotImplemented` for a call that the
exporter gets right.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from . import custom_ops

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Decomposition:
    function: Callable[..., Any]
    is_in_place: bool
    is_for_gradient: bool
    """Whether the exporter gets the value right, so that only training needs the decomposition."""


DECOMPOSITIONS: dict[Callable[..., Any], Decomposition] = {}


def decomposes(
    *originals: str | Callable[..., Any], for_gradient: bool = False
) -> Callable[[Function], Function]:
    """Registers the decorated function as the decomposition of the `originals`.

    A name stands for each function and method of that name, and for their in-place forms.
    """
    owners = (torch, Tensor, torch.nn.functional, torch.special)

    def register(function: Function) -> Function:
        for original in originals:
            if not isinstance(original, str):
                DECOMPOSITIONS[original] = Decomposition(function, False, for_gradient)
                continue
            in_place = f"__i{original[2:]}" if original.startswith("__") else f"{original}_"
            for owner in owners:
                for name in (original, in_place):
                    if found := getattr(owner, name, None):
                        DECOMPOSITIONS[found] = Decomposition(
                            function, name != original, for_gradient
                        )
        return function

    return register


def needs_gradient(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def stop_gradient(value: Any) -> Any:
    """A `detach` that the export keeps."""
    return custom_ops.stop_gradient(value.detach()) if needs_gradient(value) else value


def gradient_where(condition: Tensor, x: Tensor) -> Tensor:
    """`x`, whose gradient is 0 where the condition is false, even if infinity or NaN arrives."""
    return torch.where(condition, x, stop_gradient(x)) if needs_gradient(x) else x


def gradient_only(x: Tensor) -> Tensor:
    """Zeros that pass their gradient to `x`. Adding them changes a gradient, but not a value."""
    if not needs_gradient(x):
        return torch.zeros_like(x)
    finite = torch.where(x.abs() < torch.inf, x, torch.zeros_like(x))
    return finite - stop_gradient(finite)


def widen(x: Tensor) -> Tensor:
    """Converts half precision to float32, in which PyTorch computes each op on such values."""
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x
