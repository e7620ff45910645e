"""Compile ONNX models to native modules, and run or train them."""

import importlib
import sys
from types import ModuleType

from . import _dynamo_registration, _runtime
from ._batches import pad_batch
from ._communicator import Communicator
from ._comparison import Comparison
from ._compile import compile
from ._diagnostics import CompileWarning, Diagnostic, Error, FixIt
from ._gpu import GpuArray, GraphCounts
from ._groups import ParameterGroup
from ._module import Module
from ._ort import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    InferenceSession,
    IOBinding,
    ModelMetadata,
    NodeArg,
    OrtValue,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from ._ort.replacement import AssignmentWatcher, capi, replace_onnxruntime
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
    "ExecutionOrder",
    "FixIt",
    "GpuArray",
    "GraphCounts",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "Metrics",
    "ModelMetadata",
    "Module",
    "NodeArg",
    "OrtValue",
    "ParameterGroup",
    "RunOptions",
    "Session",
    "SessionOptions",
    "StateSpec",
    "TensorSpec",
    "Traffic",
    "Trainer",
    "capi",
    "compile",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "pad_batch",
    "preload_dlls",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]

_dynamo_registration.register()
sys.meta_path.insert(0, AssignmentWatcher())


def __getattr__(name: str) -> ModuleType:
    if name in ("backend", "onnxruntime_ep"):  # On demand: the first needs the onnx package.
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
