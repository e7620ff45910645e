"""`OrtValue`: a tensor on the host or on the GPU."""

import ctypes
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._gpu import is_on_gpu
from .._runtime import ELEMENT_TYPES
from .._session_base import to_onnx_type
from .._values import Array, find_dtype, to_dense, to_integer
from .errors import invalid_argument, unsupported
from .gpu_tensor import GpuTensor, Tensor, copy, get_address
from .providers import require_first_gpu

_NAME = "OrtValue"


def is_gpu(device_type: str, device_id: int) -> bool:
    if device_type not in ("cpu", "cuda"):
        raise unsupported(f"the device must be 'cpu' or 'cuda', but is {device_type!r}")
    if device_type == "cuda":
        require_first_gpu(device_id)
    return device_type == "cuda"


def _to_dtype(element_type: Any) -> np.dtype[Any]:
    """`element_type` is NumPy's, or ONNX's number for it."""
    if isinstance(element_type, int):
        name = next((x for x, number in ELEMENT_TYPES.items() if number == element_type), None)
    else:
        name = np.dtype(element_type).name
    if name not in ELEMENT_TYPES:
        raise unsupported(f"the element type {element_type!r} is not supported")
    if name.endswith(("int2", "int4")) or name.startswith("float4"):
        raise unsupported(f"ONNX Runtime packs {name} elements, so pass them to run as an array")
    return find_dtype(name)


def _to_shape(shape: Iterable[int]) -> tuple[int, ...]:
    return tuple(to_integer("a size", size, bits=63) for size in shape)


def view_address(address: int, shape: Iterable[int], element_type: Any, on_gpu: bool) -> "OrtValue":
    """A value in memory that the caller keeps alive."""
    sizes, dtype = _to_shape(shape), _to_dtype(element_type)
    address = to_integer("buffer_ptr", address, bits=64)
    count = math.prod(sizes)
    if count > 0 and (address == 0 or address % dtype.alignment != 0):
        raise invalid_argument(f"buffer_ptr must be an aligned address, but is {address:#x}")
    if on_gpu:
        return OrtValue(GpuTensor(address, sizes, dtype))
    if count == 0:
        return OrtValue(np.empty(sizes, dtype))
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return OrtValue(np.ndarray(sizes, dtype, memoryview(memory)))


def _describe(tensor: Tensor) -> str:
    return f"{tensor.dtype} {list(tensor.shape)}"


class OrtValue:
    """Make one with a class method. It may be an input of any run."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    @classmethod
    def ortvalue_from_numpy(
        cls, array: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """On the CPU, it shares the memory of a contiguous array."""
        dense = to_dense(_NAME, array)
        if not is_gpu(device_type, device_id):
            return cls(dense)
        on_gpu = GpuTensor.allocate(dense.shape, dense.dtype)
        copy(on_gpu, dense)
        return cls(on_gpu)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, array: Array, /, onnx_element_type: int
    ) -> "OrtValue":
        """Read the array's bits as another type of the same size, such as bfloat16."""
        dense, dtype = to_dense(_NAME, array), _to_dtype(onnx_element_type)
        if dense.itemsize != dtype.itemsize:
            raise invalid_argument(f"{dense.dtype} and {dtype} differ in size")
        return cls(dense.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Iterable[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        """Its elements are not initialised."""
        allocate = GpuTensor.allocate if is_gpu(device_type, device_id) else np.empty
        return cls(allocate(_to_shape(shape), _to_dtype(element_type)))

    @classmethod
    def from_dlpack(cls, tensor: Any, /) -> "OrtValue":
        """View a contiguous tensor of another library, such as PyTorch."""
        return cls(GpuTensor.view(tensor) if is_on_gpu(tensor) else to_dense(_NAME, tensor))

    def __repr__(self) -> str:
        return f"OrtValue({_describe(self._tensor)}, {self.device_name()})"

    def data_ptr(self) -> int:
        return get_address(self._tensor)

    def device_name(self) -> str:
        return "cuda" if isinstance(self._tensor, GpuTensor) else "cpu"

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        """Such as "tensor(float)"."""
        return to_onnx_type(self._tensor.dtype.name)

    def element_type(self) -> int:
        """ONNX's number for the type."""
        return ELEMENT_TYPES[self._tensor.dtype.name]

    def tensor_size_in_bytes(self) -> int:
        return self._tensor.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def numpy(self) -> NDArray[Any]:
        """A view of a value on the CPU, or a copy of one on the GPU."""
        if isinstance(self._tensor, np.ndarray):
            return self._tensor.view()
        array = np.empty(self._tensor.shape, self._tensor.dtype)
        copy(array, self._tensor)
        return array

    def update_inplace(self, data: "Array | OrtValue") -> None:
        """Overwrite the elements with as many of the same type, from either device."""
        own = self._tensor
        new = data._tensor if isinstance(data, OrtValue) else to_dense(_NAME, data)
        if (new.dtype, new.nbytes) != (own.dtype, own.nbytes):
            raise invalid_argument(f"the value is {_describe(own)}, but is given {_describe(new)}")
        copy(own, new)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> object:
        return self._tensor.__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()
