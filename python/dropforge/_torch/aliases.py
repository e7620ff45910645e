"""Finds the writes that an export loses: those through `detach()`, `.data` or `no_grad`.

The export holds a detached tensor as a copy, so a write to it never reaches the original. The
comparison with PyTorch would miss one that happens to change nothing on its samples.
"""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from .._diagnostics import Error
from .trace_checks import find_line


def find_base(x: Tensor) -> Tensor:
    """The tensor that `x` is a view of, or else `x`."""
    return x if x._base is None else x._base


class Aliases:
    """Tracks which tensors of an export were detached from others, and which writes are lost."""

    def __init__(self) -> None:
        self._sources: dict[Tensor, Tensor] = {}
        self._lost_writes: dict[Tensor, str] = {}

    def add(self, detached: Tensor, source: Tensor) -> None:
        self._sources[detached] = find_base(source)

    def note_write(self, written: Tensor) -> None:
        if (source := self._sources.get(find_base(written))) is None:
            return
        if source.is_leaf:
            raise Error(
                f"at {find_line()}, forward writes to a parameter through `.data`, `detach()` or "
                "`no_grad`, which a compiled module cannot do; compute a new tensor from it"
            )
        self._lost_writes[source] = find_line()

    def check_reads(self, values: Iterable[Any]) -> None:
        for x in values if self._lost_writes else ():
            if isinstance(x, Tensor) and (line := self._lost_writes.get(find_base(x))):
                raise Error(
                    f"at {line}, forward writes to a tensor through `.data`, `detach()` or "
                    "`no_grad`, and the export would not agree with it, since it loses that "
                    "write; compute a new tensor"
                )
