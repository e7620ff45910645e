"""Compile ONNX models to native modules, and run or train them."""

from . import _runtime
from ._compile import compile
from ._module import Module
from ._runner import TensorSpec
from ._runtime import Error
from ._session import Session
from ._trainer import Metrics, Trainer

__version__ = _runtime.VERSION
__all__ = ["Error", "Metrics", "Module", "Session", "TensorSpec", "Trainer", "compile"]
