"""Decompositions of the losses that the exporter lacks, or writes in a way that overflows."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .decompositions import decomposes, gradient_only, stop_gradient
from .elementwise_ops import log1p
from .reduction_ops import pairwise_distance


def _reduce(terms: Tensor, reduction: str) -> Tensor:
    return terms if reduction == "none" else terms.sum() if reduction == "sum" else terms.mean()


@decomposes(functional.binary_cross_entropy_with_logits)
def _binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    positive = target if pos_weight is None else target * pos_weight
    terms = positive * functional.softplus(-input) + (1 - target) * functional.softplus(input)
    return _reduce(terms if weight is None else terms * weight, reduction)


@decomposes(functional.binary_cross_entropy)
def _binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """PyTorch keeps each logarithm above -100, and the gradient's divisor above 1e-12."""
    p = stop_gradient(input)
    terms = (target - 1) * log1p(-p).clamp_min(-100) - target * p.log().clamp_min(-100)
    slope = (p - stop_gradient(target)) / (p * (1 - p)).clamp_min(1e-12)
    terms = terms + gradient_only(input) * slope if input.requires_grad else terms
    return _reduce(terms if weight is None else terms * weight, reduction)


@decomposes(functional.cross_entropy)
def _cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    """ONNX's loss has neither label smoothing nor targets that are probabilities."""
    if input.ndim == 1:  # Nor does it take a single example.
        batch = (input[None], target[None], weight)
        loss = _cross_entropy(*batch, ignore_index, reduction, label_smoothing)
        if loss is NotImplemented:
            loss = functional.cross_entropy(*batch, ignore_index=ignore_index, reduction=reduction)
        return loss.reshape(())
    if not (label_smoothing or target.is_floating_point()):
        return NotImplemented
    scores = input.log_softmax(1)
    if weight is not None:
        scores = scores * weight.reshape(-1, *[1] * (input.ndim - 2))
    if target.is_floating_point():
        smoothed = target * (1 - label_smoothing) + label_smoothing / input.shape[1]
        return _reduce(-(scores * smoothed).sum(1), reduction)
    is_counted = target != ignore_index
    picked = functional.nll_loss(scores, target, ignore_index=ignore_index, reduction="none")
    uniform = scores.mean(1).masked_fill(~is_counted, 0)
    terms = (1 - label_smoothing) * picked - label_smoothing * uniform
    if reduction != "mean":
        return _reduce(terms, reduction)
    counts = is_counted.to(input.dtype)
    return terms.sum() / (counts if weight is None else counts * weight[target * is_counted]).sum()


@decomposes(functional.gaussian_nll_loss)
def _gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """PyTorch tests the variance's values in Python, and raises it to `eps` unseen by autograd."""
    variance = var if isinstance(var, Tensor) else torch.full_like(input, var)
    variance = variance[..., None] if variance.ndim < input.ndim else variance
    variance = stop_gradient(variance.clamp_min(eps)) + gradient_only(variance)
    terms = (variance.log() + (input - target) ** 2 / variance) / 2
    return _reduce(terms + math.log(2 * math.pi) / 2 if full else terms, reduction)


@decomposes(functional.triplet_margin_loss)
def _triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """The distances need their own decomposition, for the gradient at 0."""
    near, far = (pairwise_distance(anchor, x, p, eps) for x in (positive, negative))
    if swap:
        far = torch.minimum(far, pairwise_distance(positive, negative, p, eps))
    return _reduce((margin + near - far).clamp_min(0), reduction)
