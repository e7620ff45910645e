"""Python's values in the form that native code reads and writes."""

import contextlib
import importlib
import operator
import os
from collections.abc import Mapping
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._runtime import ELEMENT_TYPES, Error, view_bfloat16

Item = TypeVar("Item")

_DLPACK_HOSTS = (1, 3)  # The CPU's memory, plain and pinned.


class SupportsDLPack(Protocol):
    """Such as a tensor of PyTorch or JAX."""

    def __dlpack_device__(self) -> tuple[Any, int]: ...


Array = ArrayLike | SupportsDLPack


def to_integer(what: str, value: Any, *, bits: int, signed: bool = False) -> int:
    with contextlib.suppress(TypeError):
        if (-(2**bits) if signed else 0) <= operator.index(value) < 2**bits:
            return operator.index(value)
    lowest = f"-2**{bits}" if signed else "0"
    raise Error(f"{what} must be an integer from {lowest} to 2**{bits} - 1, but is {value!r}")


def to_text(what: str, value: object) -> str:
    """Native code would stop reading at a NUL."""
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
    if getattr(tensor, "requires_grad", False):  # PyTorch exports only what has no history.
        tensor = tensor.detach()
    try:
        return np.from_dlpack(tensor)
    except (BufferError, RuntimeError):
        if (bits := view_bfloat16(tensor)) is None:
            raise
        return bits.view(find_dtype("bfloat16"))


def to_dense(name: str, value: Array) -> NDArray[Any]:
    """The same memory if it is row-major, aligned and in native byte order, and else a copy."""
    is_foreign = not isinstance(value, np.ndarray) and hasattr(value, "__dlpack_device__")
    try:
        array = _from_dlpack(value) if is_foreign else np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"input {name!r} is not an array: {error}") from error
    if array.dtype.name not in ELEMENT_TYPES:
        raise Error(f"input {name!r} must hold real numbers or booleans, but is {array.dtype}")
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def to_element_type(name: str, value: Array, wanted: str | None) -> NDArray[Any]:
    """Converts where the meaning is plain, as the commands do. The runtime refuses the rest."""
    array = to_dense(name, value)
    if wanted is None or array.dtype.name == wanted or not hasattr(np, wanted):
        return array
    kinds = array.dtype.kind + np.dtype(wanted).kind
    # Python's own numbers have no element type to go by, so 1 may stand for 1.0.
    is_literal = isinstance(value, int | list | tuple) and (kinds[1] == "f" or array.size == 0)
    if not (kinds == "ff" or set(kinds) <= set("biu") or is_literal):
        return array
    with np.errstate(over="ignore"):
        converted = array.astype(wanted)
    lost = np.isinf(converted) & ~np.isinf(array) if kinds[1] == "f" else converted != array
    if lost.any():
        raise Error(f"input {name!r}: its value {array[lost].flat[0]} does not fit in {wanted}")
    return converted


def find_dtype(name: str) -> np.dtype[Any]:
    if not hasattr(np, name):
        try:
            importlib.import_module("ml_dtypes")  # It teaches NumPy the name.
        except ImportError as error:
            raise Error(f"{name} arrays need the ml_dtypes package") from error
    return np.dtype(name)
