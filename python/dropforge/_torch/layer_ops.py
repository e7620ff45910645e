"""Decompositions of the layers whose dropout, statistics or masks the exporter gets wrong."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import custom_ops
from .decompositions import decomposes, widen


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
    if running_mean is not None and running_var is not None:
        weight = torch.ones(running_mean.shape).to(input.dtype) if weight is None else weight
        bias = torch.zeros(weight.shape).to(weight.dtype) if bias is None else bias
        y, mean, variance = custom_ops.batch_norm(
            input, weight, bias, running_mean, running_var, training, momentum, eps
        )
        if training:
            running_mean.copy_(mean.detach())
            running_var.copy_(variance.detach())
        return y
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
    """With running statistics, the exporter makes each example's channels new ones."""
    if running_mean is None:
        return NotImplemented
    if use_input_stats:
        return functional.instance_norm(input, weight=weight, bias=bias, eps=eps)
    return functional.batch_norm(input, running_mean, running_var, weight, bias, eps=eps)


@decomposes(functional.scaled_dot_product_attention)
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """The exporter's dropout is off, and it gives NaN for a query that may attend to nothing.

    PyTorch gives such a query zeros, and no gradient.
    """
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    scores = query @ key.transpose(-2, -1) * (query.size(-1) ** -0.5 if scale is None else scale)
    zero = scores.new_zeros(())
    if is_causal:
        is_seen = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
        scores = scores + torch.where(is_seen, zero, -torch.inf)
    is_empty = None
    if attn_mask is None:
        weights = scores.softmax(-1)
    elif attn_mask.dtype != torch.bool:
        is_empty = attn_mask.amax(-1, keepdim=True) == -torch.inf
        weights = (scores + attn_mask.masked_fill(is_empty, 0).to(scores.dtype)).softmax(-1)
    elif scores.requires_grad:
        is_empty = ~attn_mask.any(-1, keepdim=True)
        weights = (scores + torch.where(attn_mask | is_empty, zero, -torch.inf)).softmax(-1)
    else:  # The compiler's attention does this at no cost, but its gradient would be NaN.
        weights = (scores + torch.where(attn_mask, zero, -torch.inf)).softmax(-1)
        weights = torch.where(weights.isnan(), zero, weights)
    result = (functional.dropout(weights, dropout_p) if dropout_p else weights) @ value
    return result if is_empty is None else result.masked_fill(is_empty, 0)


@decomposes(functional.rrelu)
def _rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Any:
    """Outside training the slope is the mean of its bounds."""
    if training:
        return NotImplemented
    return functional.leaky_relu(input, (lower + upper) / 2, inplace)


@decomposes(functional.embedding_bag)
def _embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Any:
    """The exporter writes a loop over the bags, which has no gradient."""
    if max_norm is not None:
        return NotImplemented
    ids = input.flatten()
    if offsets is None:
        count, slots = input.shape[0], input.shape[0]
        bags = torch.arange(count).unsqueeze(1).expand(input.shape).flatten()
    else:
        # With `include_last_offset`, one more slot takes the items after the last bag.
        count, slots = offsets.shape[0] - include_last_offset, offsets.shape[0]
        starts = offsets.new_zeros(ids.shape[0] + 1).index_add(0, offsets, torch.ones_like(offsets))
        bags = starts.cumsum(0)[:-1] - 1
    rows = functional.embedding(ids, weight, scale_grad_by_freq=scale_grad_by_freq)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(-1, 1)
    is_item = (ids != (-1 if padding_idx is None else padding_idx % weight.shape[0])).unsqueeze(1)
    sizes = rows.new_zeros(slots, 1).index_add(0, bags, is_item.to(rows.dtype))
    if mode == "max":
        lowest = rows.new_full((slots, rows.shape[1]), -torch.inf)
        places = bags.unsqueeze(1).expand(rows.shape)
        largest = lowest.scatter_reduce(0, places, rows.masked_fill(~is_item, -torch.inf), "amax")
        return largest.masked_fill(sizes == 0, 0)[:count]
    sums = rows.new_zeros(slots, rows.shape[1]).index_add(0, bags, rows.masked_fill(~is_item, 0))
    return (sums / sizes.clamp(min=1) if mode == "mean" else sums)[:count]
