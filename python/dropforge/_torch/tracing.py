"""The `TorchFunctionMode` under which `torch.export` runs a module.

It applies the decompositions, adds the trace checks, and records where a gradient is stopped and
where a buffer is updated.
"""

import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from types import FunctionType
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils import _pytree as pytree

from .._diagnostics import Error
from . import (  # noqa: F401
    division_ops,
    elementwise_ops,
    factory_ops,
    indexing_ops,
    layer_ops,
    loss_ops,
    reduction_ops,
)
from .aliases import Aliases
from .buffers import MovingBuffers
from .decompositions import DECOMPOSITIONS, needs_gradient, stop_gradient
from .recurrent_ops import skipping_size_checks
from .size_checks import checking_sizes
from .trace_checks import Site, TraceChecks

_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
_RARE_OPTIONS = ("out", "dtype", "size_average", "reduce", "weight")
"""Options that a decomposition need not have. PyTorch passes them on as `None`."""
_DESCRIPTIONS = (
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__),
    *(x.__get__ for x in (Tensor.shape, Tensor.ndim, Tensor.dtype, Tensor.device)),
    *(x.__get__ for x in (Tensor.requires_grad, Tensor.grad_fn, Tensor.is_leaf, Tensor._base)),
)
"""The functions that read none of a tensor's values."""


def _refuse_untraceable(function: Callable[..., Any], args: Sequence[Any]) -> None:
    if function == Tensor.data.__set__:
        raise Error("an export cannot hold `x.data = y`; compute a new tensor")
    if function in (torch.detach_, Tensor.detach_) and args[0].requires_grad:
        raise Error("an export cannot hold `x.detach_()`; write `x = x.detach()`")
    if function is Tensor.register_hook:
        raise Error("forward calls register_hook, but a compiled backward pass runs no hooks")


def _refuse_subgraph(*args: object, **kwargs: object) -> None:
    """PyTorch traces their bodies with Dynamo, under which this mode cannot run."""
    raise Error("an export cannot hold torch.cond or torch.while_loop; use torch.where, or an `if`")


def _decompose(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The result of the function's decomposition, or `NotImplemented` if none covers this call."""
    decomposition = DECOMPOSITIONS.get(function)
    if decomposition is None:
        return NotImplemented
    if decomposition.is_for_gradient and not any(map(needs_gradient, (*args, *kwargs.values()))):
        return NotImplemented
    options = {
        _NUMPY_NAMES.get(name, name): value
        for name, value in kwargs.items()
        if value is not None or name not in _RARE_OPTIONS
    }
    is_in_place = options.pop("inplace", False) or decomposition.is_in_place
    try:
        inspect.signature(decomposition.function).bind(*args, **options)
    except TypeError:
        return NotImplemented
    result = decomposition.function(*args, **options)
    return args[0].copy_(result) if is_in_place and result is not NotImplemented else result


def _without_dispatch(function: Any) -> Callable[..., Any]:
    """A copy of one of PyTorch's Python functions that runs its body although a mode is active."""
    checks = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")
    scope = {**function.__globals__, **dict.fromkeys(checks, lambda *_: False)}
    opened = FunctionType(function.__code__, scope, function.__name__, function.__defaults__)
    opened.__kwdefaults__ = function.__kwdefaults__
    return opened


_COMPOSITES = {
    function: _without_dispatch(function)
    for function in (
        functional.multi_head_attention_forward,
        functional.multilabel_soft_margin_loss,
        functional.triplet_margin_with_distance_loss,
    )
}
"""A mode sees each of these as one op, but they call ops that need decompositions."""


class Tracing(torch.overrides.TorchFunctionMode):
    """Makes the export mean what PyTorch computes, gradients included."""

    def __init__(
        self, model: torch.nn.Module, logged: Container[Site], moving: Sequence[str]
    ) -> None:
        super().__init__()
        self._checks, self._aliases = TraceChecks(logged), Aliases()
        self._buffers = MovingBuffers(model, moving)

    def run(
        self, call: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]
    ) -> tuple[Tensor, ...]:
        """The outputs to export."""
        with (
            self._buffers.watching_assignments(),
            checking_sizes(self._checks),
            skipping_size_checks(),
            mock.patch.multiple(torch, cond=_refuse_subgraph, while_loop=_refuse_subgraph),
            self,
        ):
            outputs = call(*inputs)
        self._aliases.check_reads(outputs)
        return self._checks.attach(outputs)

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        _refuse_untraceable(function, args)
        if function in _DESCRIPTIONS:
            return function(*args, **kwargs)
        self._aliases.check_reads(pytree.tree_leaves((args, kwargs)))
        if function in (torch.detach, Tensor.detach, Tensor.data.__get__):
            return self._detach(args[0])
        if function in _COMPOSITES:
            with self:
                return _COMPOSITES[function](*args, **kwargs)
        if not torch.is_grad_enabled():
            args, kwargs = pytree.tree_map(self._detach, (args, kwargs))
        out = kwargs["out"] if isinstance(kwargs.get("out"), Tensor) else None
        kwargs = {name: x for name, x in kwargs.items() if name != "out" or out is None}
        target = args[0] if out is None and args and isinstance(args[0], Tensor) else out
        version = None if target is None else target._version
        result = _decompose(function, args, kwargs)
        if result is NotImplemented:
            result = self._checks.call(function, args, kwargs)
        if out is not None:
            result = out.copy_(result)
        if target is not None and target._version != version:
            self._aliases.note_write(target)
            self._buffers.note_write(target)
        return result

    def _detach(self, value: Any) -> Any:
        if not needs_gradient(value):
            return value
        self._aliases.add(detached := stop_gradient(value), value)
        return detached
