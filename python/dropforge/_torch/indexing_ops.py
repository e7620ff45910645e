"""Decompositions of the ops that read and write by index, for symbolic and repeated indices."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .decompositions import decomposes, gradient_only, gradient_where, needs_gradient, stop_gradient


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype in (torch.bool, torch.uint8)


def _is_index_array(item: Any) -> bool:
    return isinstance(item, Tensor) and item.ndim > 0 and not _is_mask(item)


def _to_items(index: Any) -> tuple[Any, ...]:
    """The items of a subscript, with lists as tensors, masks as booleans and scalars as sizes."""

    def convert(item: Any) -> Any:
        if isinstance(item, list | range) and item and all(isinstance(x, int) for x in item):
            return torch.tensor(item)
        if isinstance(item, slice):
            bounds = (item.start, item.stop, item.step)
            return slice(*(x.item() if isinstance(x, Tensor) else x for x in bounds))
        if _is_mask(item):
            return item.bool()
        return item.item() if isinstance(item, Tensor) and item.ndim == 0 else item

    has_arrays = isinstance(index, list) and any(isinstance(x, Tensor | list) for x in index)
    return tuple(map(convert, index if isinstance(index, tuple) or has_arrays else [index]))


@decomposes(Tensor.__getitem__)
def _get_item(x: Tensor, index: Any) -> Tensor:
    """PyTorch would read the value of a tensor that is a bound or a single index."""
    return x[_to_items(index)]


@decomposes("masked_select")
def _masked_select(input: Tensor, mask: Tensor) -> Tensor:
    input, mask = torch.broadcast_tensors(input, mask)
    return input.flatten()[mask.flatten()]


@decomposes("roll")
def _roll(input: Tensor, shifts: Any, dims: Any = ()) -> Tensor:
    """The exporter takes no symbolic shift."""
    shifts, dims = ([*x] if isinstance(x, list | tuple) else [x] for x in (shifts, dims))
    if dims in ([], [None]):
        return _roll(input.flatten(), shifts, 0).reshape_as(input)
    x = input
    for shift, dim in zip(shifts, dims, strict=True):
        before = [slice(None)] * (dim % x.ndim)
        start = -shift % torch.sym_max(x.size(dim), 1)
        x = torch.cat([x[(*before, slice(start, None))], x[(*before, slice(start))]], dim)
    return x.reshape_as(input)  # The compiler cannot prove that the parts add up to the whole.


def _add_at(x: Tensor, select: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """Adds values to the elements that `select` reads, as often as it reads each."""
    positions = select(torch.arange(x.numel()).reshape(x.shape))
    spread = values.to(x.dtype).expand_as(positions)
    return x.reshape(-1).scatter_add(0, positions.reshape(-1), spread.reshape(-1)).reshape(x.shape)


@decomposes("index_add")
def _index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> Tensor:
    """The exporter keeps only one of the rows that have the same index."""
    along = [-1 if axis == dim % input.ndim else 1 for axis in range(input.ndim)]
    indices = index.long().reshape(along).expand_as(source)
    return input.scatter_add(dim, indices, source if alpha == 1 else source * alpha)


# Where an index repeats, one write wins, but autograd gives the gradient to all of them. So the
# next four write the values with no gradient, and then add zeros that carry it.


@decomposes("index_put")
def _index_put(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Any:
    def select(x: Tensor) -> Any:
        return _get_item(x, tuple(indices))

    if not any(_is_mask(item) or _is_index_array(item) for item in indices):
        return NotImplemented
    if accumulate:
        return _add_at(input, select, values)
    if not needs_gradient(values):
        return NotImplemented
    written = input.index_put(indices, stop_gradient(values).expand_as(select(input)))
    return _add_at(written, select, gradient_only(values))


@decomposes(Tensor.__setitem__)
def _set_item(x: Tensor, index: Any, values: Any) -> Any:
    items = _to_items(index)
    if not any(isinstance(item, Tensor | bool | list) for item in items):
        # Only a read of a subscript takes bounds that depend on data.
        part = x[items]
        if not isinstance(values, Tensor):
            values = torch.tensor(values, dtype=x.dtype)
        part.copy_(values[(0,) * max(values.ndim - part.ndim, 0)])
        return None
    if not (needs_gradient(values) and any(map(_is_index_array, items))):
        return NotImplemented
    written = x.clone()
    written[items] = stop_gradient(values)
    x.copy_(_add_at(written, lambda whole: _get_item(whole, items), gradient_only(values)))
    return None


@decomposes("scatter", for_gradient=True)
def _scatter(input: Tensor, dim: int, index: Tensor, src: Any) -> Any:
    if not needs_gradient(src):
        return NotImplemented
    return input.scatter(dim, index, stop_gradient(src)).scatter_add(dim, index, gradient_only(src))


@decomposes("index_copy", for_gradient=True)
def _index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    written = input.index_copy(dim, index, stop_gradient(source))
    return _index_add(written, dim, index, gradient_only(source))


@decomposes(functional.embedding, for_gradient=True)
def _embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """`max_norm` rewrites the weight, so such a module was refused before it was traced."""
    rows = functional.embedding(input, weight)
    if scale_grad_by_freq:
        indices = input.long().reshape(-1)
        ones = torch.ones_like(indices, dtype=weight.dtype)
        counts = ones.new_zeros(weight.shape[0]).scatter_add(0, indices, ones)
        rows = stop_gradient(rows) + gradient_only(rows) / counts[input].unsqueeze(-1)
    if padding_idx is not None:
        padding = padding_idx + weight.shape[0] if padding_idx < 0 else padding_idx
        rows = gradient_where((input != padding).unsqueeze(-1), rows)
    return rows
