"""Python's values in the form that native code reads and writes."""

import operator
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._runtime import ELEMENT_TYPES, Error


def to_integer(what: str, value: object, *, bits: int) -> int:
    if not isinstance(value, SupportsIndex) or not 0 <= operator.index(value) < 2**bits:
        raise Error(f"{what} must be an integer from 0 to 2**{bits} - 1, but is {value!r}")
    return operator.index(value)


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
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError as error:
        raise Error("bfloat16 outputs need the ml_dtypes package") from error
    return np.dtype(ml_dtypes.bfloat16)
