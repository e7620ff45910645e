"""What PyTorch's exporter would lose, respelt while it traces."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ._runtime import Error

STOP_GRADIENT = "dropforge::StopGradient"

_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
_CHANNEL_DROPOUT = {
    torch.nn.functional.dropout1d: 1,
    torch.nn.functional.dropout2d: 2,
    torch.nn.functional.dropout3d: 3,
}


class _StopGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: torch.Tensor) -> torch.Tensor:
        return value.clone()

    @staticmethod
    def symbolic(graph: Any, value: Any) -> Any:
        return graph.op(STOP_GRADIENT, value).setType(value.type())


def _stop(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.requires_grad:
        with torch.no_grad():
            return _StopGradient.apply(value)
    return value


def _unstack(function: Callable[..., Any], x: torch.Tensor, state: Any, *rest: Any) -> Any:
    """One recurrent layer at a time, with the dropout between them that the exporter drops."""
    weights, has_biases, layers, ratio, trains, is_bidirectional, is_batch_first = rest
    states = state if isinstance(state, list | tuple) else [state]
    each, directions, finals = len(weights) // layers, 1 + is_bidirectional, []
    for layer in range(layers):
        own = [item[layer * directions : (layer + 1) * directions] for item in states]
        x, *final = function(
            torch.nn.functional.dropout(x, ratio, trains) if layer > 0 else x,
            own if len(own) > 1 else own[0],
            weights[layer * each : (layer + 1) * each],
            *(has_biases, 1, 0.0, trains, is_bidirectional, is_batch_first),
        )
        finals.append(final)
    return x, *map(torch.cat, zip(*finals, strict=True))


def _drop_channels(x: torch.Tensor, ratio: float, rank: int) -> torch.Tensor:
    corner = x[(..., *[slice(1)] * rank)]
    return x * torch.nn.functional.dropout(torch.ones_like(corner), ratio)


def _embed(indices: torch.Tensor, table: torch.Tensor, padding: int) -> torch.Tensor:
    rows = torch.nn.functional.embedding(indices, table)
    padding += table.shape[0] if padding < 0 else 0
    return torch.where((indices == padding).unsqueeze(-1), _stop(rows), rows)


class KeepTrainingSemantics(torch.overrides.TorchFunctionMode):
    """Keeps `detach`, `no_grad`, `padding_idx` and the dropout of channels and between layers."""

    def __init__(self, *, keeps_gradients: bool) -> None:
        super().__init__()
        self._keeps_gradients = keeps_gradients

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        # A packed sequence has its sizes where the others have their state.
        if function in _RECURRENT and isinstance(args[3], bool) and args[4] > 1 and args[5] > 0:
            return _unstack(function, *args)
        if function in _CHANNEL_DROPOUT and kwargs["training"]:
            # dropout2d takes three axes as a batch of one-dimensional signals.
            rank = min(_CHANNEL_DROPOUT[function], args[0].ndim - 1)
            is_batch = function is torch.nn.functional.dropout2d
            return _drop_channels(args[0], kwargs["p"], args[0].ndim - 2 if is_batch else rank)
        if not self._keeps_gradients:
            return function(*args, **kwargs)
        if function in (torch.detach, torch.Tensor.detach) or function == torch.Tensor.data.__get__:
            return _stop(args[0])
        if function in (torch.detach_, torch.Tensor.detach_) and args[0].requires_grad:
            raise Error("an export cannot hold `x.detach_()`; write `x = x.detach()`")
        if not torch.is_grad_enabled():
            args, kwargs = torch.utils._pytree.tree_map(_stop, (args, kwargs))
        elif function is torch.nn.functional.embedding and kwargs.get("padding_idx") is not None:
            return _embed(args[0], args[1], kwargs["padding_idx"])
        return function(*args, **kwargs)
