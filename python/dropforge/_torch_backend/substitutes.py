"""Functions that stand in for those of Dynamo's graphs which the export lacks or gets wrong."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Spells out the update of the running statistics, which the export would leave out."""
    if use_input_stats and running_mean is not None and running_var is not None:
        x = input.detach().flatten(2)
        for running, own in ((running_mean, x.mean(2)), (running_var, x.var(2))):
            running.mul_(1 - momentum).add_(own.mean(0) * momentum)
    statistics = (None, None) if use_input_stats else (running_mean, running_var)
    return functional.instance_norm(input, *statistics, weight, bias, use_input_stats, eps=eps)


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    needs_weights: bool = True,
    averages_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The fast path of `nn.MultiheadAttention`. Any element of the mask but 0 hides its key."""
    projections = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    q, k, v = (functional.linear(*x).unflatten(2, (heads, -1)).transpose(1, 2) for x in projections)
    scores = q @ k.transpose(2, 3) * (width // heads) ** -0.5
    if mask is not None:
        is_padding = mask_type == 1
        scores = scores.masked_fill((mask[:, None, None] if is_padding else mask) != 0, -torch.inf)
    weights = scores.softmax(-1)
    y = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not needs_weights:
        return y, None
    return y, weights.mean(1) if averages_weights else weights


def _encode(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    """The fast path of `nn.TransformerEncoderLayer`."""
    projections, (uses_gelu, is_norm_first, epsilon), norms = rest[:4], rest[4:7], rest[7:11]
    inner, outer, (mask, mask_type) = rest[11:13], rest[13:15], rest[15:]

    def attend(y: Tensor) -> Tensor:
        arguments: Any = y, y, y, width, heads, *projections, mask, False, False, mask_type
        return _attend(*arguments)[0]

    def feed_forward(y: Tensor) -> Tensor:
        activate = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activate(functional.linear(y, *inner)), *outer)

    for block, (gain, shift) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if is_norm_first:
            x = x + block(functional.layer_norm(x, (width,), gain, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), gain, shift, epsilon)
    return x


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    torch._C._autograd._get_data_attr: torch.detach,
    functional.instance_norm: _instance_norm,
    torch._native_multi_head_attention: _attend,
    torch._transformer_encoder_layer_fwd: _encode,
}
