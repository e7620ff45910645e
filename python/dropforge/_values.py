"""Checks a user's values, and converts them to the forms that native code takes.

In each `to_` function, `what` or `name` says in an error message which value was wrong.
"""

import contextlib
import functools
import importlib
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._diagnostics import Error
from ._runtime import ELEMENT_TYPES, convert_input, is_convertible, view_bfloat16

Item = TypeVar("Item")

_OPAQUE_BYTE = np.dtype("V1")
_DLPACK_HOSTS = (1, 3)  # DLPack's device types for host memory: plain, and pinned by CUDA.


class SupportsDLPack(Protocol):
    """A tensor of another library, such as PyTorch or JAX."""

    def __dlpack_device__(self) -> tuple[Any, int]: ...


Array = ArrayLike | SupportsDLPack


@functools.lru_cache(maxsize=64)
def get_type_name(dtype: np.dtype[Any]) -> str:
    """NumPy takes longer to build this name than a small model takes to run."""
    return dtype.name


def to_integer(what: str, value: Any, *, bits: int, signed: bool = False) -> int:
    with contextlib.suppress(TypeError):
        if (-(2**bits) if signed else 0) <= operator.index(value) < 2**bits:
            return operator.index(value)
    lowest = f"-2**{bits}" if signed else "0"
    raise Error(f"{what} must be an integer from {lowest} to 2**{bits} - 1, but is {value!r}")


def to_text(what: str, value: object) -> str:
    """Refuses a string with a NUL, since native code would stop reading there."""
    if not isinstance(value, str) or "\0" in value:
        raise Error(f"{what} must be a string with no NUL in it, but is {value!r}")
    return value


def to_number(what: str, value: Any) -> float:
    if not isinstance(value, str | bytes):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return float(value)
    raise Error(f"{what} must be a number, but is {value!r}")


def to_path(what: str, value: object) -> bytes:
    return os.fsencode(
        to_text(what, os.fsdecode(value) if isinstance(value, os.PathLike) else value)
    )


def to_items(what: str, value: Mapping[str, Item] | None) -> list[tuple[str, Item]]:
    if value is not None and not isinstance(value, Mapping):
        raise Error(f"{what} must map names to values, but is a {type(value).__name__}")
    return [(to_text(f"a name in {what}", name), item) for name, item in (value or {}).items()]


def _from_dlpack(tensor: Any) -> NDArray[Any]:
    if tensor.__dlpack_device__()[0] not in _DLPACK_HOSTS:
        raise ValueError("it is on a device; copy it to the CPU first")
    if getattr(tensor, "requires_grad", False):  # PyTorch refuses to export such a tensor.
        tensor = tensor.detach()
    try:
        return np.from_dlpack(tensor)
    except (BufferError, RuntimeError):
        if (bits := view_bfloat16(tensor)) is None:
            raise
        return bits.view(find_dtype("bfloat16"))


def to_dense(name: str, value: Array) -> NDArray[Any]:
    """A row-major, aligned array in native byte order. It is a copy only if it must be."""
    is_foreign = not isinstance(value, np.ndarray) and hasattr(value, "__dlpack_device__")
    try:
        array = _from_dlpack(value) if is_foreign else np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        is_ragged = "inhomogeneous" in str(error)
        cause = "its rows differ in length; dropforge.pad_batch pads them" if is_ragged else error
        raise Error(f"input {name!r} is not an array: {cause}") from error
    if get_type_name(array.dtype) not in ELEMENT_TYPES:
        raise Error(f"input {name!r} must hold real numbers or booleans, but is {array.dtype}")
    flags = array.flags
    if flags.c_contiguous and flags.aligned and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def to_writable(name: str, value: Any) -> NDArray[Any]:
    """A view of the caller's array for the output `name`."""
    try:
        array = np.asarray(value) if isinstance(value, np.ndarray) else _from_dlpack(value)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        kind = type(value).__name__
        raise Error(f"output {name!r} must be an array on the CPU, but is a {kind}") from error
    if get_type_name(array.dtype) not in ELEMENT_TYPES:
        raise Error(f"output {name!r} must hold real numbers or booleans, but is {array.dtype}")
    if not array.flags.writeable:
        raise Error(f"output {name!r} must be writable, but the array is read-only")
    return array


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def to_element_type(name: str, value: Array, wanted: str | None) -> NDArray[Any]:
    """A dense array, converted to the `wanted` type if that is safe.

    The rules are those of the commands. The runtime refuses an array that keeps another type.
    """
    # NumPy's files do not say which of the types of one byte they hold.
    is_narrow = wanted and not hasattr(np, wanted) and wanted != "bfloat16"
    if wanted and is_narrow and isinstance(value, np.ndarray) and value.dtype == _OPAQUE_BYTE:
        value = value.view(find_dtype(wanted))
    array = to_dense(name, value)
    if wanted is None or get_type_name(array.dtype) == wanted or not hasattr(np, wanted):
        return array
    # Python's own numbers have no element type to go by, so 1 may stand for 1.0.
    if isinstance(value, int | list | tuple) and (wanted.startswith("float") or array.size == 0):
        array = array.astype(np.float64 if array.size else wanted)
    source, target = ELEMENT_TYPES[get_type_name(array.dtype)], ELEMENT_TYPES[wanted]
    if not is_convertible(source, target):
        return array
    converted = np.empty(array.shape, wanted)
    convert_input(name, as_bytes(array), source, as_bytes(converted), target)
    return converted


def read_arrays(path: bytes, positional: Sequence[str] = ()) -> dict[str, NDArray[Any]]:
    """Reads a file as the commands do. Arrays that have no names take the `positional` ones."""
    from . import _compiler

    arrays = {}
    for at, (name, element_type, shape, data) in enumerate(_compiler.read_arrays(path)):
        key = name or (positional[at] if at < len(positional) else "")
        dtype = _OPAQUE_BYTE if element_type == _OPAQUE_BYTE.name else find_dtype(element_type)
        arrays[key] = np.frombuffer(data, dtype).reshape(shape)
    return arrays


def find_dtype(name: str) -> np.dtype[Any]:
    if not hasattr(np, name):
        try:
            importlib.import_module("ml_dtypes")  # Importing it registers its types with NumPy.
        except ImportError as error:
            raise Error(f"{name} arrays need the ml_dtypes package") from error
    return np.dtype(name)
