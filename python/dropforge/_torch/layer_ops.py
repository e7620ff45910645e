"""Decompositions of the layers whose dropout, statistics or masks the exporter gets wrong."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._diagnostics import Error
from .decompositions import decomposes, widen


def _unstack(function: Callable[..., Any], x: Tensor, state: Any, *rest: Any) -> Any:
    """One recurrent layer at a time, with the dropout between them that the exporter drops."""
    if not isinstance(rest[1], bool):  # A packed sequence has its sizes before its state.
        layers, ratio, trains = rest[3:6]
        if layers > 1 and ratio > 0 and trains:
            raise Error(
                "the export would lose the dropout between recurrent layers on a packed sequence; "
                "pad the sequence, or set the layers' dropout to 0"
            )
        return NotImplemented
    weights, has_biases, layers, ratio, trains, is_bidirectional, is_batch_first = rest
    if layers == 1 or ratio == 0:
        return NotImplemented
    states = state if isinstance(state, list | tuple) else [state]
    each, directions, finals = len(weights) // layers, 1 + is_bidirectional, []
    for layer in range(layers):
        own = [item[layer * directions : (layer + 1) * directions] for item in states]
        x, *final = function(
            functional.dropout(x, ratio, trains) if layer > 0 else x,
            own if len(own) > 1 else own[0],
            weights[layer * each : (layer + 1) * each],
            *(has_biases, 1, 0.0, trains, is_bidirectional, is_batch_first),
        )
        finals.append(final)
    return x, *map(torch.cat, zip(*finals, strict=True))


for _function in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu):
    decomposes(_function)(partial(_unstack, _function))


def _drop_channels(rank: int, input: Tensor, p: float = 0.5, training: bool = True) -> Any:
    if not training:
        return NotImplemented
    # dropout2d takes three axes as a batch of one-dimensional signals.
    shared = input.ndim - 2 if rank == 2 else min(rank, input.ndim - 1)
    corner = input[(..., *[slice(1)] * shared)]
    return input * functional.dropout(torch.ones_like(corner), p)


for _rank in (1, 2, 3):
    decomposes(getattr(functional, f"dropout{_rank}d"))(partial(_drop_channels, _rank))


@decomposes(functional.batch_norm)
def _batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """A layer with no running statistics uses the batch's, in `eval()` too."""
    if running_mean is not None:
        return NotImplemented
    x, per_channel = widen(input), (-1, *[1] * (input.ndim - 2))
    variance, mean = torch.var_mean(x, [0, *range(2, x.ndim)], correction=0, keepdim=True)
    y = (x - mean) * (variance + eps).rsqrt()
    y = y if weight is None else y * weight.reshape(per_channel)
    return (y if bias is None else y + bias.reshape(per_channel)).to(input.dtype)


@decomposes(functional.instance_norm)
def _instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """With running statistics, the exporter fixes the batch's size."""
    if running_mean is None:
        return NotImplemented
    if use_input_stats:
        return functional.instance_norm(input, weight=weight, bias=bias, eps=eps)
    return functional.batch_norm(input, running_mean, running_var, weight, bias, eps=eps)


@decomposes("rms_norm")
def _rms_norm(
    input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    x = widen(input)
    mean_square = (x * x).mean(list(range(-len(normalized_shape), 0)), keepdim=True)
    y = x * (mean_square + (torch.finfo(x.dtype).eps if eps is None else eps)).rsqrt()
    return (y if weight is None else y * weight).to(input.dtype)


@decomposes(functional.scaled_dot_product_attention)
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """A query that may attend to nothing gives zeros, and no gradient.

    The exporter's softmax gives NaN there. It repairs only the values of a boolean mask.
    """
    if attn_mask is None:
        return NotImplemented
    if attn_mask.dtype != torch.bool:
        is_empty = attn_mask.amax(-1, keepdim=True) == -torch.inf
        mask = attn_mask.masked_fill(is_empty, 0)
    elif query.requires_grad or key.requires_grad:
        is_empty = ~attn_mask.any(-1, keepdim=True)
        mask = attn_mask | is_empty
    else:
        return NotImplemented
    result = functional.scaled_dot_product_attention(query, key, value, mask, *args, **kwargs)
    return result.masked_fill(is_empty, 0)
