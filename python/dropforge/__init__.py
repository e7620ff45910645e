"""Compile ONNX models to native modules, and run or train them."""

import importlib
from types import ModuleType

from . import _dynamo_registration, _runtime
from ._batches import pad_batch
from ._communicator import Communicator
from ._comparison import Comparison
from ._compile import compile
from ._diagnostics import CompileWarning, Diagnostic, Error, FixIt
from ._gpu import GpuArray, GraphCounts
from ._groups import ParameterGroup
from ._inference_session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    ModelMetadata,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from ._module import Module
from ._run_options import RunOptions
from ._session import Session
from ._session_base import StateSpec, TensorSpec
from ._trainer import Metrics, Traffic, Trainer

__version__ = _runtime.VERSION
__all__ = [
    "Communicator",
    "Comparison",
    "CompileWarning",
    "Diagnostic",
    "Error",
    "ExecutionMode",
    "FixIt",
    "GpuArray",
    "GraphCounts",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Metrics",
    "ModelMetadata",
    "Module",
    "ParameterGroup",
    "RunOptions",
    "Session",
    "SessionOptions",
    "StateSpec",
    "TensorSpec",
    "Traffic",
    "Trainer",
    "compile",
    "get_available_providers",
    "get_device",
    "pad_batch",
    "set_default_logger_severity",
]

_dynamo_registration.register()


def __getattr__(name: str) -> ModuleType:
    if name in ("backend", "onnxruntime_ep"):  # On demand: the first needs the onnx package.
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
