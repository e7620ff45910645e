"""Trace checks: run-time checks of each value that `forward` took out of a tensor into Python.

An export runs `forward` on tensors that have no values. Where it asks for one, it gets the
example's, which the export then holds as a constant, with whatever `if` or `for` it steered. So the
graph also computes the tensor, and a run fails if that no longer has the traced value.
"""

import functools
import inspect
import os
import traceback
from collections.abc import Callable, Container, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes

from .._diagnostics import Error
from . import custom_ops
from .decompositions import needs_gradient

Site = tuple[CodeType, int] | None
"""A line of the model's Python code."""


def _are_equal(x: Tensor, y: Tensor) -> Tensor:
    return (x == y).all() if x.shape == y.shape else torch.tensor(False)


_TRUTHS = (Tensor.__bool__, Tensor.is_nonzero, torch.is_nonzero)
_CONVERSIONS = {
    *_TRUTHS, Tensor.__int__, Tensor.__index__, Tensor.__float__, Tensor.__array__,
    Tensor.item, Tensor.tolist, Tensor.numpy,
}  # fmt: skip
_TESTS: dict[Callable[..., Any], Callable[..., Tensor]] = {
    Tensor.__contains__: lambda x, element: (x == element).any(),
    torch.equal: _are_equal,
    Tensor.equal: _are_equal,
    **dict.fromkeys(
        (torch.allclose, Tensor.allclose), lambda *x, **y: torch.isclose(*x, **y).all()
    ),
}
"""For each function that gives a Python truth value, the same value as a tensor."""
_LIBRARIES = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))


class NeedsValues(BaseException):
    """Starts the export again, with the example's values. The model's code must not catch it."""


def is_library(frame: FrameType) -> bool:
    """Whether the frame runs PyTorch's code or this package's, rather than the model's."""
    return frame.f_code.co_filename.startswith(_LIBRARIES)


def find_site() -> Site:
    """The innermost line of the model's own code."""
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if not is_library(frame):
            return frame.f_code, line
    return None


def find_line() -> str:
    site = find_site()
    return f"{os.path.basename(site[0].co_filename)}:{site[1]}" if site else "an unknown line"


def fill_parameters(model: torch.nn.Module, values: Mapping[str, Tensor]) -> None:
    """An export that computes the example's values leaves those of the parameters uninitialised."""
    with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
        for name, fake in model.named_parameters():
            if fake.real_tensor is not None:
                fake.real_tensor.copy_(values[name])


def _call_on_example(function: Callable[..., Any], x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Calls the function on the example's value of `x`, unseen by the export."""
    if isinstance(x, FakeTensor) and x.real_tensor is None and x.constant is None:
        raise NeedsValues
    if isinstance(x, FakeTensor):
        x = x.constant if x.real_tensor is None else x.real_tensor
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        return function(x.detach().clone(), *args, **kwargs)


class TraceChecks:
    """Collects the checks of one export."""

    def __init__(self, logged: Container[Site]) -> None:
        """`logged` has the lines whose `.item()` has no effect on the outputs."""
        self._logged = logged
        self._conditions: dict[object, tuple[Any, str]] = {}

    def call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Calls the function, and checks any value that it takes out of the export."""
        if function in _TESTS:
            return self.call(Tensor.__bool__, [_TESTS[function](*args, **kwargs)], {})
        if function is Tensor.__format__ and args[1]:
            return _call_on_example(function, *args)
        if function in (torch.split, Tensor.split):
            return self._split(*args, **kwargs)
        if function not in _CONVERSIONS:
            return function(*args, **kwargs)
        result = _call_on_example(function, *args, **kwargs)
        if function in _TRUTHS:
            self._hold(args[0].bool())
        elif function is not Tensor.item or find_site() not in self._logged:
            self._hold(args[0])
        return result

    def require(self, holds: Tensor | torch.SymBool | bool) -> None:
        """Makes a run fail unless `holds` is true. The error names the model's current line."""
        if isinstance(holds, Tensor):
            self._conditions[id(holds)] = holds, find_line()
        elif isinstance(holds, torch.SymBool) and holds.node.expr.free_symbols:
            self._conditions.setdefault(holds.node.expr, (holds, find_line()))

    def attach(self, outputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Tensors equal to the `outputs`, which cannot be computed without passing each check."""
        passed = [
            custom_ops.check(
                holds if isinstance(holds, Tensor) else torch.full((), holds, dtype=torch.bool),
                f"traced for one value at {line}",
            )
            for holds, line in self._conditions.values()
        ]
        if not passed:
            return tuple(outputs)
        all_passed = functools.reduce(torch.logical_and, passed)
        return tuple(torch.where(all_passed, x, x.new_zeros(())) for x in outputs)

    def _split(self, tensor: Tensor, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]:
        """The number of parts is a Python value too."""
        parts: tuple[Tensor, ...] = tensor.split(split_size, dim)
        if isinstance(split_size, int) and split_size > 0:
            size = tensor.shape[dim]
            self.require(size <= len(parts) * split_size)
            self.require(len(parts) == 1 or size > (len(parts) - 1) * split_size)
        return parts

    def _hold(self, x: Tensor) -> None:
        if needs_gradient(x):
            raise Error(
                f"at {find_line()}, forward turns a value that training changes into a Python "
                "value, which the trace would hold constant; keep it a tensor"
            )
        values, shape = _call_on_example(lambda y: (y.flatten().tolist(), y.shape), x)
        for size, traced_size in zip(x.shape, shape, strict=True):
            self.require(size == traced_size)
        if not values:
            return
        # Padding to the traced length keeps the sizes of `x` symbolic.
        flat = torch.cat([x.flatten(), x.new_zeros(len(values))])[: len(values)] if shape else x
        traced = torch.tensor(values if shape else values[0], dtype=x.dtype)
        holds = flat == traced
        if x.is_floating_point():  # The compiled module may round differently.
            holds = holds | ((flat - traced).abs() <= traced.abs() * 1e-5)
        self.require(holds.all() if shape else holds)
