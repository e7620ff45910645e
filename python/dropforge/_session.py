"""`dropforge.Session`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _runtime
from ._runtime import ELEMENT_TYPES, Error
from ._values import find_dtype, to_dense, to_integer, to_items, to_path, to_text

_ONNX_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output, as ONNX Runtime describes one."""

    name: str
    type: str
    """Such as "tensor(float)"."""
    shape: list[int | str]
    """A symbolic size is text, such as "batch"."""


class Session:
    """Runs a module. Threads may share a session, and then take turns."""

    def __init__(
        self,
        module: str | os.PathLike[str],
        threads: int | None = None,
        seed: int | None = None,
        stream: int = 0,
    ) -> None:
        """`module` is a `Module` or a path. By default it uses all cores that the process may.

        Random numbers depend on `seed`, `stream` and the number of runs so far. The default seed
        comes from the operating system. Give each of several workers its own stream.
        """
        thread_count = to_integer("threads", 0 if threads is None else threads, bits=31)
        self._session = _runtime.Session(
            os.fsencode(to_path("a module's path", module)), thread_count
        )
        if seed is not None or stream != 0:
            self._session.set_seed(
                self.seed if seed is None else to_integer("seed", seed, bits=64),
                to_integer("stream", stream, bits=32),
            )
        outputs = self._session.describe(False)
        self._output_positions = {name: position for position, (name, *_) in enumerate(outputs)}
        self._output_types = [find_dtype(element) for _, element, *_ in outputs]

    @property
    def seed(self) -> int:
        """The seed in use, with which another session repeats this one's draws."""
        return self._session.get_seed()

    def get_inputs(self) -> list[TensorSpec]:
        """The inputs that a run needs."""
        return self._describe(inputs=True, optional=False)

    def get_overridable_initializers(self) -> list[TensorSpec]:
        """The inputs that have defaults."""
        return self._describe(inputs=True, optional=True)

    def get_outputs(self) -> list[TensorSpec]:
        return self._describe(inputs=False, optional=False)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, ArrayLike]
    ) -> list[NDArray[Any]]:
        """Return the named outputs, or all of them. Contiguous inputs are not copied."""
        positions = [self._find_output(name) for name in output_names or ()]
        inputs = []
        for name, value in to_items("input_feed", input_feed):
            array = to_dense(name, value)
            data = array.reshape(-1).view(np.uint8)
            inputs.append((name, ELEMENT_TYPES[array.dtype.name], array.shape, data))
        outputs = [
            data.view(dtype).reshape(shape)
            for (shape, data), dtype in zip(
                self._session.run(inputs), self._output_types, strict=True
            )
        ]
        return [outputs[position] for position in positions] or outputs

    def _find_output(self, name: str) -> int:
        if to_text("an output's name", name) not in self._output_positions:
            known = ", ".join(map(repr, self._output_positions))
            raise Error(f"the model has no output named {name!r}; it has {known}")
        return self._output_positions[name]

    def _describe(self, *, inputs: bool, optional: bool) -> list[TensorSpec]:
        return [
            TensorSpec(name, f"tensor({_ONNX_NAMES.get(element, element)})", shape)
            for name, element, shape, is_optional in self._session.describe(inputs)
            if is_optional == optional
        ]
