"""Marks each write to a buffer that training updates, such as a spectral norm's vectors."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from . import custom_ops
from .aliases import find_base


class MovingBuffers:
    """Passes each new value of the named buffers through `custom_ops.update`."""

    def __init__(self, model: torch.nn.Module, names: Sequence[str]) -> None:
        self._model = model
        self._originals = {name: model.get_buffer(name) for name in names}
        self._stored = {name: x.clone() for name, x in self._originals.items()}

    def note_write(self, written: Tensor) -> None:
        if name := self._find_name(find_base(written)):
            buffer = self._model.get_buffer(name)
            buffer.copy_(custom_ops.update(buffer, self._stored[name], name))

    @contextlib.contextmanager
    def watching_assignments(self) -> Iterator[None]:
        """An export sees only writes in place, so an assignment ends as a copy to the original."""

        def assign(layer: torch.nn.Module, key: str, value: Tensor | None) -> Tensor | None:
            old = layer._buffers.get(key)
            name = None if value is None or value is old else self._find_name(old)
            return custom_ops.update(value, self._stored[name], name) if name else value

        with torch.nn.modules.module.register_module_buffer_registration_hook(assign):
            yield
        for name, original in self._originals.items():
            if (buffer := self._model.get_buffer(name)) is not original:
                original.copy_(buffer)

    def _find_name(self, x: Tensor | None) -> str | None:
        return next((name for name in self._originals if self._model.get_buffer(name) is x), None)
