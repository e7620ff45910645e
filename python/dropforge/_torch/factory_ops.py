"""Decompositions of the functions that make a new tensor, from others, from sizes or at random."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from .decompositions import decomposes, stop_gradient

_SYMBOLIC = (Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)


def _promote(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The exporter joins tensors of different types without converting them."""
    dtype = functools.reduce(torch.promote_types, (x.dtype for x in tensors))
    return [x if x.dtype == dtype else x.to(dtype) for x in tensors]


@decomposes("cat", "concat", "concatenate")
def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return torch.cat(_promote(tensors), dim)


@decomposes("stack")
def _stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return torch.stack(_promote(tensors), dim)


def _from_lists(data: Any) -> Tensor:
    if isinstance(data, list | tuple):
        return _stack([_from_lists(item) for item in data])
    return stop_gradient(data).reshape(()) if isinstance(data, Tensor) else torch.tensor(data)


@decomposes(torch.tensor)
def _tensor(data: Any, dtype: torch.dtype | None = None, device: object = None) -> Any:
    """PyTorch would read the value of each tensor and size in a list."""
    if isinstance(data, Tensor):
        return stop_gradient(data).to(dtype=dtype, copy=True)
    if not any(isinstance(x, _SYMBOLIC) for x in pytree.tree_leaves(data)):
        return NotImplemented
    return _from_lists(data).to(dtype=dtype)


@decomposes(torch.as_tensor)
def _as_tensor(data: Any, dtype: torch.dtype | None = None, device: object = None) -> Any:
    return NotImplemented if isinstance(data, Tensor) else _tensor(data, dtype)


@decomposes(Tensor.new_tensor)
def _new_tensor(like: Tensor, data: Any, dtype: Any = None, device: object = None) -> Any:
    return _tensor(data, dtype or like.dtype)


@decomposes(torch.linspace)
def _linspace(start: Any, end: Any, steps: Any, dtype: Any = None, device: object = None) -> Any:
    """The exporter fixes a symbolic number of steps."""
    if not isinstance(steps, torch.SymInt):
        return NotImplemented
    values = start + torch.arange(steps) * (end - start) / torch.sym_max(steps - 1, 1)
    return values.to(dtype=dtype)


@decomposes("uniform")
def _uniform(input: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    return torch.rand_like(input) * (b - a) + a
