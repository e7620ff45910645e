"""Orders of axes in memory.

A module's tensors are contiguous. A tensor in another dense layout, such as `channels_last`, passes
in or out as the transpose that is contiguous, which copies nothing.
"""

from torch import Tensor

Order = tuple[int, ...] | None
"""A tensor's axes from the outermost to the innermost. None stands for their own order."""


def find_order(x: Tensor) -> Order:
    """None also for a tensor that no transpose makes contiguous, or whose sizes depend on data."""
    if not all(isinstance(n, int) for n in (*x.shape, *x.stride())) or x.is_contiguous():
        return None
    order = tuple(sorted(range(x.ndim), key=lambda axis: -x.stride(axis)))
    return order if x.permute(order).is_contiguous() else None


def to_memory_order(x: Tensor, order: Order) -> Tensor:
    return x if order is None else x.permute(order)


def from_memory_order(x: Tensor, order: Order) -> Tensor:
    return x if order is None else x.permute([order.index(axis) for axis in range(x.ndim)])


def with_order(x: Tensor, order: Order) -> Tensor:
    """`x`, or a copy of it that has this layout."""
    stored = to_memory_order(x, order)
    return x if stored.is_contiguous() else from_memory_order(stored.contiguous(), order)
