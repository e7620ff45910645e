"""Exchanges tensors in a GPU's memory with other libraries, through DLPack."""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _runtime
from ._diagnostics import Error
from ._values import as_bytes, to_integer

# DLPack's device types.
_CPU, _CUDA, _CUDA_MANAGED = 1, 2, 13

DEFAULT_STREAM = 1
"""DLPack's number for CUDA's legacy default stream, which PyTorch and CuPy use by default."""
_PER_THREAD_STREAM, _NO_STREAM = 2, -1


@dataclass(frozen=True)
class GraphCounts:
    """How often a session has used CUDA graphs. Each part of a training step counts as a run."""

    captures: int
    replays: int
    failed_captures: int
    """Those runs launch their kernels one by one instead."""


class GpuArray:
    """An output in a GPU's memory. `torch.from_dlpack` and `cupy.from_dlpack` view it in place.

    It may also be an input of another run. Its memory lives as long as it or any view does.
    """

    def __init__(self, native: "_runtime.GpuOutput", dtype: np.dtype[Any]) -> None:
        self._native, self.dtype, self.shape = native, dtype, tuple(native.shape)

    def __repr__(self) -> str:
        return f"GpuArray(shape={self.shape}, dtype={self.dtype}, gpu={self._native.gpu})"

    def numpy(self) -> NDArray[Any]:
        """Wait for the run, and return a copy on the host."""
        array = np.empty(self.shape, self.dtype)
        self._native.read(as_bytes(array))
        return array

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self._native.gpu

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Make the consumer's `stream` wait for the run. The host does not wait."""
        if dl_device == (_CPU, 0) and copy is not False:
            return self.numpy().__dlpack__(max_version=max_version)
        if stream != _NO_STREAM:
            self._native.use_in_stream(to_integer("stream", stream or DEFAULT_STREAM, bits=64))
        return self._native.view().__dlpack__(
            max_version=max_version, dl_device=dl_device, copy=copy
        )


def to_stream(stream: Any) -> int:
    """DLPack's number for a stream of PyTorch, CuPy or cuda.core, or for a raw handle."""
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    number = to_integer("cuda_stream, unless it is a stream object,", handle, bits=64)
    # The legacy stream is ordered against each thread's default one, which PyTorch refuses.
    return number if number > _PER_THREAD_STREAM else DEFAULT_STREAM


def is_on_gpu(value: Any) -> bool:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return False
    with contextlib.suppress(BufferError, RuntimeError, ValueError):  # The conversion reports it.
        return value.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED)
    return False


def to_capsule(what: str, tensor: Any, gpu: int, stream: int) -> object:
    """Borrow a tensor on a GPU. Its library makes `stream` wait until the tensor is ready."""
    kind, index = tensor.__dlpack_device__()
    if kind == _CUDA and index != gpu:
        text = f"{what} is on GPU {index}, but the session is on GPU {gpu}"
        raise Error(text, "invalid-argument")
    if getattr(tensor, "requires_grad", False):  # PyTorch refuses to export such a tensor.
        tensor = tensor.detach()
    try:
        try:
            return tensor.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:  # Its library is from before DLPack 1.0.
            return tensor.__dlpack__(stream=stream)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"{what} cannot be shared: {error}", "invalid-argument") from error
