"""ONNX Runtime's Python API, so that a program can switch with `import dropforge as ort`."""

from .._run_options import RunOptions
from .binding import IOBinding
from .environment import (
    disable_telemetry_events,
    enable_telemetry_events,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from .options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, SessionOptions
from .providers import get_all_providers, get_available_providers, get_device
from .session import InferenceSession
from .signature import ModelMetadata, NodeArg
from .value import OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]
