"""Decompositions of reductions, norms and distances, for their gradients at 0 and at ties."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .decompositions import decomposes, gradient_only, gradient_where, stop_gradient, widen
from .elementwise_ops import maximum, minimum


def _root(x: Tensor, power: float = 0.5) -> Tensor:
    """A root whose gradient at 0 is 0 and not infinite, as for PyTorch's norms and deviations."""
    masked = gradient_where(x != 0, x)
    return masked.sqrt() if power == 0.5 else masked**power


@decomposes("std", for_gradient=True)
def _std(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return _root(torch.var(input, *args, **kwargs))


@decomposes("std_mean", for_gradient=True)
def _std_mean(input: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(input, *args, **kwargs)
    return _root(variance), mean


def _find_norm(
    x: Tensor, order: float, dim: Any, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    x = x if dtype is None else x.to(dtype)
    axes = list(range(x.ndim)) if dim is None else dim
    if order in (0, 1, 2, math.inf, -math.inf):
        return torch.linalg.vector_norm(x, order, axes, keepdim)
    wide = widen(x)
    powers = gradient_where(wide != 0, wide).abs() ** order
    return _root(powers.sum(axes, keepdim), 1 / order).to(x.dtype)


@decomposes(torch.linalg.vector_norm)
def _vector_norm(
    x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    return _find_norm(x, ord, dim, keepdim, dtype)


@decomposes("frobenius_norm")
def _frobenius_norm(input: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    return _find_norm(input, 2, dim, keepdim)


@decomposes("norm")
def _norm(
    input: Tensor, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    if p == "nuc":
        return NotImplemented
    return _find_norm(input, 2 if p in ("fro", None) else p, dim, keepdim, dtype)


@decomposes(torch.linalg.matrix_norm)
def _matrix_norm(
    input: Tensor, ord: Any = "fro", dim: Any = (-2, -1), keepdim: bool = False
) -> Any:
    if ord == "fro":
        return _find_norm(input, 2, dim, keepdim)
    if ord not in (1, -1, math.inf, -math.inf):
        return NotImplemented
    summed, compared = dim if abs(ord) == 1 else reversed(dim)
    sums = input.abs().sum(summed, keepdim=True)
    extreme = sums.amax(compared, keepdim=True) if ord > 0 else sums.amin(compared, keepdim=True)
    return extreme if keepdim else extreme.sum(dim)


@decomposes(torch.linalg.norm)
def _linalg_norm(
    input: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    input = input if dtype is None else input.to(dtype)
    axes = list(range(input.ndim)) if dim is None else [dim] if isinstance(dim, int) else dim
    if ord is not None and len(axes) == 2:
        return _matrix_norm(input, ord, axes, keepdim)
    return _find_norm(input, 2 if ord is None else ord, axes, keepdim)


@decomposes(functional.normalize)
def _normalize(input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Tensor:
    return input / _find_norm(input, p, dim, keepdim=True).clamp_min(eps)


@decomposes("dist")
def _dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return _find_norm(input - other, p, None)


@decomposes("pairwise_distance")
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    return _find_norm(x1 - x2 + eps, p, -1, keepdim)


@decomposes("cdist")
def _cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "") -> Tensor:
    """This subtracts the points in each mode. A matrix product would lose small distances."""
    differences = x1.unsqueeze(-2) - x2.unsqueeze(-3)
    if p != math.inf:
        return _find_norm(differences, p, -1)
    # Each coordinate that ties for the largest gets the whole gradient.
    sizes = differences.abs()
    largest = stop_gradient(sizes.amax(-1))
    return largest + (gradient_only(sizes) * (sizes == largest.unsqueeze(-1))).sum(-1)


@decomposes("cosine_similarity")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """PyTorch raises each norm to `eps`, unseen by autograd."""

    def normalize(x: Tensor) -> Tensor:
        norm = _find_norm(x, 2, dim, keepdim=True)
        return x / (stop_gradient(norm.clamp_min(eps)) + gradient_only(norm))

    a, b = torch.broadcast_tensors(widen(x1), widen(x2))
    return (normalize(a) * normalize(b)).sum(dim).to(torch.result_type(x1, x2))


@decomposes("any")
def _any(input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    """The exporter's maximum is true for no elements, and is a boolean for bytes."""
    found = input.bool().sum(dim, keepdim) > 0
    return found.byte() if input.dtype == torch.uint8 else found


@decomposes("all")
def _all(input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    found = (~input.bool()).sum(dim, keepdim) == 0
    return found.byte() if input.dtype == torch.uint8 else found


decomposes(torch._is_all_true, Tensor._is_all_true)(_all)


@decomposes("sort")
def _sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Any:
    """ONNX's sort is always stable, and the exporter lacks the overload that asks for it."""
    return torch.sort(input, dim, descending)


@decomposes("argsort")
def _argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Any:
    return torch.sort(input, dim, descending).indices


def _take_first(x: Tensor, indices: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    """Along an axis, the first of equal extremes gets the whole gradient."""
    values = x.gather(dim, indices)
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


@decomposes("max", for_gradient=True)
def _max(input: Tensor, dim: Any = None, keepdim: bool = False, other: Any = None) -> Any:
    if isinstance(dim, Tensor) or other is not None:
        return maximum(input, dim if other is None else other)
    if dim is None or input.ndim == 0:
        return NotImplemented
    return torch.return_types.max(_take_first(input, input.argmax(dim, True), dim, keepdim))


@decomposes("min", for_gradient=True)
def _min(input: Tensor, dim: Any = None, keepdim: bool = False, other: Any = None) -> Any:
    if isinstance(dim, Tensor) or other is not None:
        return minimum(input, dim if other is None else other)
    if dim is None or input.ndim == 0:
        return NotImplemented
    return torch.return_types.min(_take_first(input, input.argmin(dim, True), dim, keepdim))


def _decompose_adaptive_pool(kind: str, rank: int) -> None:
    @decomposes(getattr(functional, f"adaptive_{kind}_pool{rank}d"))
    def pool(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        """The exporter lacks most adaptive pools. These are the ones with even windows."""
        if return_indices:
            return NotImplemented
        sizes = output_size if isinstance(output_size, list | tuple) else [output_size] * rank
        own = input.shape[-rank:]
        if all(size == 1 for size in sizes):
            if kind == "avg":
                return input.mean(list(range(-rank, 0)), keepdim=True)
            if not input.requires_grad:
                return input.amax(list(range(-rank, 0)), keepdim=True)
            return _max(input.flatten(-rank), -1).values[(..., *[None] * rank)]
        sizes = [old if new is None else new for old, new in zip(own, sizes, strict=True)]
        is_static = all(isinstance(size, int) for size in (*own, *sizes))
        if not is_static or any(old % new for old, new in zip(own, sizes, strict=True)):
            return NotImplemented
        window = [old // new for old, new in zip(own, sizes, strict=True)]
        return getattr(functional, f"{kind}_pool{rank}d")(input, window)


for _kind, _rank in itertools.product(("avg", "max"), (1, 2, 3)):
    _decompose_adaptive_pool(_kind, _rank)
