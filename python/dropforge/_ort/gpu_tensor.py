"""A tensor on the GPU that is known by its address."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _runtime
from .._gpu import DEFAULT_STREAM, to_capsule
from .._values import find_dtype


@dataclass(frozen=True, eq=False)
class GpuTensor:
    """Dense and row-major, on the first visible GPU."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object = None
    """Keeps the memory alive. Without one, the caller who gave the address must."""
    source: Any = None
    """The DLPack tensor that this views. Its library knows which streams must wait for it."""

    @classmethod
    def allocate(cls, shape: tuple[int, ...], dtype: np.dtype[Any]) -> "GpuTensor":
        address, owner = _runtime.allocate_on_gpu(math.prod(shape) * dtype.itemsize)
        return cls(address, shape, dtype, owner)

    @classmethod
    def view(cls, source: Any) -> "GpuTensor":
        capsule = to_capsule("the tensor", source, 0, DEFAULT_STREAM)
        address, element, shape, owner = _runtime.locate_on_gpu(capsule)
        return cls(address, tuple(shape), find_dtype(element), owner, source)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0  # DLPack's number for CUDA, and the GPU's index.

    def __dlpack__(self, *, stream: int | None = None, **keywords: Any) -> object:
        if self.source is not None:
            return self.source.__dlpack__(stream=stream, **keywords)
        element = _runtime.ELEMENT_TYPES[self.dtype.name]
        view = _runtime.view_gpu_memory(self.address, element, list(self.shape), self)
        return view.__dlpack__(**keywords)


Tensor = NDArray[Any] | GpuTensor


def get_address(tensor: Tensor) -> int:
    return tensor.address if isinstance(tensor, GpuTensor) else tensor.ctypes.data


def copy(target: Tensor, source: Tensor) -> None:
    """Both are dense, and of one type and size."""
    if isinstance(target, np.ndarray) and isinstance(source, np.ndarray):
        target[...] = source.reshape(target.shape)
        return
    to_gpu, from_gpu = isinstance(target, GpuTensor), isinstance(source, GpuTensor)
    _runtime.copy_memory(get_address(target), to_gpu, get_address(source), from_gpu, target.nbytes)
