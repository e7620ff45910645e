"""The base class of `Session` and `Trainer`, and the descriptions of their tensors."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _runtime
from ._gpu import DEFAULT_STREAM, GraphCounts, is_on_gpu, to_capsule, to_stream
from ._runtime import ELEMENT_TYPES
from ._values import (
    Array,
    as_bytes,
    find_dtype,
    get_type_name,
    to_element_type,
    to_integer,
    to_items,
    to_path,
    to_text,
)

_ONNX_NAMES = {"float32": "float", "float64": "double"}

Tensor = tuple[str, int, tuple[int, ...], NDArray[np.uint8]]
Tensors = list[Tensor]
Feed = tuple[Tensors, list[tuple[str, object]], int]
Native = TypeVar("Native", "_runtime.Session", "_runtime.Trainer")


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output, as ONNX Runtime describes one."""

    name: str
    type: str
    """Such as "tensor(float)"."""
    shape: Sequence[int | str | None]
    """A symbolic size is text, such as "batch". Only an `InferenceSession` gives `None`."""


@dataclass(frozen=True)
class StateSpec(TensorSpec):
    """A tensor that a session keeps, with the name and the layout of the ONNX file's input."""

    output: str
    """The ONNX file's output that gives its next value."""
    growing_axis: int | None


def to_onnx_type(element: str) -> str:
    return f"tensor({_ONNX_NAMES.get(element, element)})"


def to_tensor(name: str, dense: NDArray[Any]) -> Tensor:
    return name, ELEMENT_TYPES[get_type_name(dense.dtype)], dense.shape, as_bytes(dense)


def to_specs(
    described: Iterable[tuple[str, str, list[int | str], bool]], *, optional: bool = False
) -> list[TensorSpec]:
    """Convert the native descriptions of the required tensors, or of the `optional` ones."""
    return [
        TensorSpec(name, to_onnx_type(element), shape)
        for name, element, shape, is_optional in described
        if is_optional == optional
    ]


def to_path_and_threads(module: str | os.PathLike[str], threads: int | None) -> tuple[bytes, int]:
    count = to_integer("threads", 0 if threads is None else threads, bits=31)
    return to_path("a module's path", getattr(module, "_load_path", module)), count


class SessionBase(Generic[Native]):
    """A loaded module that can be evaluated: its signature, its metadata and its seed."""

    def __init__(
        self, native: Native, seed: int | None, stream: int, cuda_stream: object, cuda_graphs: bool
    ) -> None:
        self._native: Native = native
        self._gpu = native.get_gpu()
        self.cuda_stream = cuda_stream
        native.set_cuda_graphs(bool(cuda_graphs))
        if seed is not None or stream != 0:
            self._native.set_seed(
                self.seed if seed is None else to_integer("seed", seed, bits=64),
                to_integer("stream", stream, bits=32),
            )
        self._input_types = {spec[0]: spec[1] for spec in self._native.describe_inputs()}
        self._usual_inputs = {
            name: (np.dtype(element), ELEMENT_TYPES[element])
            for name, element in self._input_types.items()
            if hasattr(np, element)
        }
        self._output_types = [find_dtype(spec[1]) for spec in self._native.describe_outputs()]

    @property
    def seed(self) -> int:
        """The seed in use. Another session or trainer with this seed draws the same numbers."""
        return self._native.get_seed()

    @property
    def cpu(self) -> str:
        """The CPU whose code runs, of those that the module was compiled for."""
        return self._native.get_cpu()

    @property
    def metadata(self) -> dict[str, str]:
        """The ONNX file's `metadata_props`, and fields such as "onnx.producer_name"."""
        return self._native.get_metadata()

    @property
    def cuda_stream(self) -> object:
        """The caller's CUDA stream, in whose order runs use tensors on the GPU, or `None`."""
        return self._cuda_stream

    @cuda_stream.setter
    def cuda_stream(self, stream: object) -> None:
        self._stream_handle = DEFAULT_STREAM if stream is None else to_stream(stream)
        self._cuda_stream = stream  # This also keeps the stream alive.

    @property
    def graph_counts(self) -> GraphCounts:
        return GraphCounts(*self._native.get_graph_counts())

    def get_outputs(self) -> list[TensorSpec]:
        return to_specs(self._native.describe_outputs())

    def _to_tensors(self, what: str, values: Mapping[str, Array]) -> Tensors:
        tensors = []
        for name, value in values.items() if type(values) is dict else to_items(what, values):
            # Most inputs need no conversion, and the general checks would outlast a small model.
            dtype, code = self._usual_inputs.get(name, (None, 0))
            if code and type(value) is np.ndarray and value.dtype == dtype and value.flags.carray:
                tensors.append((name, code, value.shape, as_bytes(value)))
            else:
                wanted = self._input_types.get(to_text(f"a name in {what}", name))
                tensors.append(to_tensor(name, to_element_type(name, value, wanted)))
        return tensors

    def _to_feed(self, what: str, values: Mapping[str, Array]) -> Feed:
        stream = self._stream_handle
        if self._gpu < 0 or not isinstance(values, Mapping):
            return self._to_tensors(what, values), [], stream
        on_gpu = {
            name: to_capsule(f"input {name!r}", value, self._gpu, stream)
            for name, value in to_items(what, values)
            if is_on_gpu(value)
        }
        on_host = {name: value for name, value in values.items() if name not in on_gpu}
        return self._to_tensors(what, on_host), list(on_gpu.items()), stream

    def _run(
        self,
        what: str,
        inputs: Mapping[str, Array],
        targets: Tensors | None = None,
        stop: _runtime.StopFlag | None = None,
    ) -> list[Any]:
        """An array for each output, or None for one that has gone to one of the `targets`."""
        outputs = self._native.run(self._to_feed(what, inputs), targets or [], stop)
        return [
            output and output[1].view(dtype).reshape(output[0])
            for output, dtype in zip(outputs, self._output_types, strict=True)
        ]
