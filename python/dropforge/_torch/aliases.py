"""Finds the writes that a trace loses: those to a view of a tensor that is read afterwards.

The comparison with PyTorch would miss one that happens to change nothing on its samples.
"""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from .._diagnostics import Error
from .trace_checks import find_line


class Aliases:
    """Tracks which tensors of a trace are views of others, and which writes are lost."""

    def __init__(self) -> None:
        self._sources: dict[Tensor, tuple[Tensor, str | None]] = {}
        """What each alias was made from, and for a subscript, on which line."""
        self._lost_writes: dict[Tensor, str] = {}

    def add(self, alias: Tensor, source: Tensor, *, is_subscript: bool = False) -> None:
        if alias is not source:
            self._sources[alias] = source, find_line() if is_subscript else None

    def note_write(self, written: Tensor) -> None:
        """The exporter follows a write only through the subscripts of the same line."""
        line, is_followed = find_line(), True
        while written in self._sources:
            written, made_at = self._sources[written]
            is_followed = is_followed and made_at == line
            if not is_followed:
                self._lost_writes[written] = line

    def check_reads(self, values: Iterable[Any]) -> None:
        for x in values:
            if isinstance(x, Tensor) and x in self._lost_writes:
                raise Error(
                    f"at {self._lost_writes[x]}, forward writes to a tensor through a view, "
                    "`.data` or `no_grad`, and the export would not agree with it, since a trace "
                    "loses that write; assign to a subscript, or compute a new tensor"
                )
