"""Compile ONNX models to native modules, and run them."""

from . import _runtime
from ._compile import compile
from ._module import Module
from ._runtime import Error
from ._session import Session, TensorSpec

__version__ = _runtime.VERSION
__all__ = ["Error", "Module", "Session", "TensorSpec", "compile"]
