"""Trace checks: run-time checks of each value that `forward` took out of a tensor into Python.

A trace holds such a value as a constant, with whatever `if` or `for` it steered. So the graph also
computes the tensor, and a run fails if that no longer has the traced value.
"""

import inspect
import os
import traceback
import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from types import CodeType
from typing import Any

import torch
from torch import Tensor

from .._diagnostics import Error
from .decompositions import needs_gradient
from .formatting import is_formatting

Site = tuple[CodeType, int] | None
"""A line of the model's Python code."""

TRACE_CHECK = "dropforge::TraceCheck"
"""The op that the exporter writes for a check, which `graph_edits` turns into a Gather."""

_CONVERSIONS = {
    Tensor.__bool__, Tensor.__int__, Tensor.__index__, Tensor.__float__, Tensor.__array__,
    Tensor.item, Tensor.tolist, Tensor.numpy, Tensor.is_nonzero, torch.is_nonzero,
}  # fmt: skip
_TESTS: dict[Callable[..., Any], Callable[..., Tensor]] = {
    Tensor.__len__: lambda x: torch.as_tensor(x.shape[0]),
    Tensor.__contains__: lambda x, element: (x == element).any(),
    **dict.fromkeys((torch.equal, Tensor.equal), lambda x, y: (x == y).all()),
    **dict.fromkeys(
        (torch.allclose, Tensor.allclose), lambda *x, **y: torch.isclose(*x, **y).all()
    ),
}
"""For each function that gives a Python value, the same value as a tensor."""
_NUMBERS = (Tensor.__int__, Tensor.__index__, Tensor.__float__)
_STRINGS = (Tensor.__repr__, Tensor.__format__)
_FACTORIES = (torch.tensor, torch.as_tensor, Tensor.new_tensor)
_COMPARISONS = (Tensor.__eq__, Tensor.eq, Tensor.ne, Tensor.gt, Tensor.le)
_LIBRARIES = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))


class _Assertion(torch.autograd.Function):
    """ONNX has no assertion, so this becomes a Gather, which fails for an index out of range."""

    @staticmethod
    def forward(context: Any, table: Tensor, index: Tensor, name: str) -> Tensor:
        return table[0].clone()

    @staticmethod
    def symbolic(graph: Any, table: Any, index: Any, name: str) -> Any:
        return graph.op(TRACE_CHECK, table, index, name_s=name).setType(table.type().with_sizes([]))


def find_site() -> Site:
    """The innermost line of the model's own code."""
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            return frame.f_code, line
    return None


def find_line() -> str:
    site = find_site()
    return f"{os.path.basename(site[0].co_filename)}:{site[1]}" if site else "an unknown line"


class TraceChecks:
    """Collects the checks of one trace."""

    def __init__(self, logged: Container[Site]) -> None:
        """`logged` has the lines whose `.item()` has no effect on the outputs."""
        self._logged = logged
        self._passed: list[Tensor] = []
        self._sizes: set[Tensor] = set()
        self._unchecked: set[Tensor] = set()

    def call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Calls the function, and checks any value that it takes out of the trace."""
        taken: list[Tensor] | None
        if self._is_for_display(function):
            taken = []
        elif function in _CONVERSIONS:
            is_test = function in (Tensor.__bool__, Tensor.is_nonzero, torch.is_nonzero)
            taken = [args[0].bool() if is_test else args[0]]
        elif function in _TESTS:
            taken = None
        elif function in _FACTORIES and args and isinstance(args[-1], list | tuple):
            taken = [x for x in torch.utils._pytree.tree_leaves(args[-1]) if isinstance(x, Tensor)]
        else:
            result = function(*args, **kwargs)
            self._note_sizes(function, args, result)
            return result
        with warnings.catch_warnings():  # The tracer warns of what is now checked.
            warnings.simplefilter("ignore", torch.jit.TracerWarning)
            result = function(*args, **kwargs)
            for x in [_TESTS[function](*args, **kwargs)] if taken is None else taken:
                self._add_check(x)
        return result

    def attach(self, output: Tensor) -> Tensor:
        """A tensor equal to `output`, which cannot be computed without passing each check."""
        if not self._passed:
            return output
        passed = self._passed[0]
        for other in self._passed[1:]:
            passed = passed & other
        self._passed = [passed]
        return torch.where(passed, output, output.new_zeros(()))

    def _is_for_display(self, function: Callable[..., Any]) -> bool:
        if function is Tensor.item:
            return find_site() in self._logged
        return function in _STRINGS or (function in _NUMBERS and is_formatting())

    def _note_sizes(self, function: Callable[..., Any], args: Sequence[Any], result: Any) -> None:
        """A test such as `length > 1` needs no check, since the samples cover both outcomes."""
        if function is Tensor.size or function == Tensor.shape.__get__:
            self._sizes.update(result if isinstance(result, tuple) else [result])
        elif function in _COMPARISONS and len(args) == 2:
            size, bound = args
            if size in self._sizes and isinstance(bound, int) and bound == 1:
                self._unchecked.add(result)

    def _add_check(self, x: Tensor) -> None:
        if x in self._unchecked or x.numel() == 0:
            return
        if needs_gradient(x):
            raise Error(
                f"at {find_line()}, forward turns a value that training changes into a Python "
                "value, which the trace would hold constant; keep it a tensor"
            )
        traced = torch.tensor(x.tolist(), dtype=x.dtype)
        holds = x == traced
        if x.is_floating_point():  # The compiled module may round differently.
            holds = holds | ((x - traced).abs() <= traced.abs() * 1e-5)
        index = 2 * (~(holds.all() if x.ndim else holds)).long()
        name = f"traced for one value at {find_line()}"
        self._passed.append(_Assertion.apply(torch.tensor([True, False]), index, name))
