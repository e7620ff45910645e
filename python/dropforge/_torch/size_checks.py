"""Keeps the sizes of an export symbolic where `torch.export` would assume them to be the example's.

Where Python needs the value of a symbolic size, `torch.export` adds a *guard*: an assumption that
it uses to simplify other sizes, and that ONNX has no place for. The guards of PyTorch's own code
are its ops' preconditions and their choices of memory layout, and can be dropped. Those of the
model's code become trace checks instead, and those of slices are avoided.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import SymBool, SymFloat, SymInt
from torch._subclasses import fake_impls
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv, statically_known_true

from .._diagnostics import Error
from .formatting import is_formatting
from .trace_checks import NeedsValues, TraceChecks, find_line, is_library

_CONVERSIONS: dict[type, dict[str, Callable[..., Any]]] = {
    SymBool: {"__bool__": bool, "__int__": int},
    SymInt: {"__bool__": bool, "__int__": int, "__index__": int, "__hash__": hash},
    SymFloat: {"__bool__": bool, "__int__": int, "__float__": float},
}


def _find_value(size: Any) -> Any:
    """The example's value. A size that depends on data has one only if the export computes it."""
    node = size.node
    if node.hint is not None:
        return node.hint
    known = {**node.shape_env.var_to_val, **node.shape_env.unbacked_var_to_val}
    if (value := node.expr.xreplace(known)).free_symbols:
        raise NeedsValues
    return node.pytype(value)


def _compares_with_one(test: SymBool) -> bool:
    """A test such as `length > 1` needs no check, since the samples cover both outcomes."""
    expression = test.node.expr
    if not expression.is_Relational or test.node.hint is None:
        return False
    return any(x.is_Symbol and y == 1 for x, y in (expression.args, expression.args[::-1]))


def _refuse(*_: object) -> None:
    """An export that has the example's values would let an op assume them, with no check."""
    raise Error(
        f"at {find_line()}, an op needs the value of a size that depends on data; pass it a "
        "Python number, or use a mask of fixed shape"
    )


@contextlib.contextmanager
def checking_sizes(checks: TraceChecks) -> Iterator[None]:
    """Gives the model's code the example's value of each size that it converts, with a check."""

    def intercept(original: Callable[..., Any], convert: Callable[..., Any]) -> Callable[..., Any]:
        def method(size: Any) -> Any:
            if is_library(sys._getframe(1)):
                return original(size)
            if convert is bool and not isinstance(size, SymBool):
                size = size != 0
            value = _find_value(size)
            if isinstance(size, SymBool):
                if not _compares_with_one(size):
                    checks.require(size if value else torch.sym_not(size))
            elif not is_formatting():
                checks.require(size == value)
            return convert(value)

        return method

    def format_size(size: Any, specification: str) -> str:
        return format(_find_value(size), specification) if specification else str(size)

    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(ShapeEnv, "_log_real_tensor_propagation", _refuse))
        # PyTorch's own comparison of the symbolic sizes with the example's would need that too.
        comparison = "_maybe_infer_fake_kernel_from_pytree_out"
        patches.enter_context(mock.patch.object(FakeTensorMode, comparison, lambda *_: None))
        for kind, conversions in _CONVERSIONS.items():
            for name, convert in conversions.items():
                method = intercept(getattr(kind, name), convert)
                patches.enter_context(mock.patch.object(kind, name, method))
            patches.enter_context(mock.patch.object(kind, "__format__", format_size))
        yield


def exact_slices() -> contextlib.AbstractContextManager[Any]:
    """Makes the length of `x[:8]` `min(8, n)`, rather than whichever of the two the example has."""

    def clamp(size: Any, index: Any) -> Any:
        if statically_known_true(index >= sys.maxsize):
            return size
        if not statically_known_true(index >= 0):
            is_known = statically_known_true(index < 0)
            is_negative = 1 if is_known else torch.sym_min(torch.sym_max(-index, 0), 1)
            index += is_negative * size
        index = index if statically_known_true(index >= 0) else torch.sym_max(index, 0)
        return index if statically_known_true(index <= size) else torch.sym_min(index, size)

    return mock.patch.object(fake_impls, "_compute_slice_index", clamp)
