"""Makes one batch from examples of different lengths."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._diagnostics import Error
from ._values import Array, to_dense, to_items

_IGNORED_LABEL = -100


def pad_batch(
    examples: Iterable[Mapping[str, Array]], pad_values: Mapping[str, float] | None = None
) -> dict[str, NDArray[Any]]:
    """Stack examples into a batch, and pad each array at the end of its axes to the longest.

    The padding is the value in `pad_values` for that name. The default is 0, but -100 for integer
    `labels`, which cross-entropy ignores. Float labels have no default, since no loss ignores them.
    """
    rows = [dict(to_items("an example", example)) for example in examples]
    if not rows:
        raise Error("a batch needs at least one example")
    for position, row in enumerate(rows):
        if row.keys() != rows[0].keys():
            raise Error(
                f"example 0 has {sorted(rows[0])}, but example {position} has {sorted(row)}"
            )
    fills = dict(to_items("pad_values", pad_values))
    if unknown := sorted(fills.keys() - rows[0].keys()):
        raise Error(f"pad_values names {unknown[0]!r}, but the examples have {sorted(rows[0])}")
    return {
        name: _stack(name, [to_dense(name, row[name]) for row in rows], fills.get(name))
        for name in rows[0]
    }


def _stack(name: str, arrays: Sequence[NDArray[Any]], fill: float | None) -> NDArray[Any]:
    if len(ranks := {array.ndim for array in arrays}) > 1:
        raise Error(f"{name!r} has {min(ranks)} axes in one example, but {max(ranks)} in another")
    shape = tuple(map(max, zip(*(array.shape for array in arrays), strict=True)))
    # NumPy reads an empty list as float64, which says nothing about the other examples.
    dtype = np.result_type(*({array.dtype for array in arrays if array.size} or {arrays[0].dtype}))
    if all(array.shape == shape for array in arrays):
        fill = 0
    elif fill is None and name == "labels":
        if dtype.kind not in "iu":
            raise Error(
                "the labels are not integers, so the loss would count their padding; mask it in "
                "the model's own loss, and give its value in pad_values"
            )
        fill, dtype = _IGNORED_LABEL, np.dtype(np.int64)
    batch = np.full((len(arrays), *shape), _to_fill(name, 0 if fill is None else fill, dtype))
    for row, array in enumerate(arrays):
        batch[(slice(row, row + 1), *(slice(size) for size in array.shape))] = array
    return batch


def _to_fill(name: str, fill: float, dtype: np.dtype[Any]) -> NDArray[Any]:
    given = to_dense(f"the padding of {name}", fill)
    with np.errstate(invalid="ignore"):
        converted = given.astype(dtype)
    if given.ndim > 0 or (dtype.kind in "iub" and converted != given):
        raise Error(f"{name!r} is {dtype}, and cannot be padded with {fill!r}")
    return converted
