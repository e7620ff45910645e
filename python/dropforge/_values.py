"""Python's values in the form that native code reads and writes."""

import contextlib
import importlib
import operator
import os
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._runtime import ELEMENT_TYPES, Error

Item = TypeVar("Item")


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


def to_dense(name: str, value: ArrayLike) -> NDArray[Any]:
    """The same array if it is row-major, aligned and in native byte order, and else a copy."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise Error(f"input {name!r} is not an array: {error}") from error
    if array.dtype.name not in ELEMENT_TYPES:
        raise Error(f"input {name!r} must hold real numbers or booleans, but is {array.dtype}")
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def find_dtype(name: str) -> np.dtype[Any]:
    if not hasattr(np, name):
        try:
            importlib.import_module("ml_dtypes")  # It teaches NumPy the name.
        except ImportError as error:
            raise Error(f"{name} outputs need the ml_dtypes package") from error
    return np.dtype(name)
