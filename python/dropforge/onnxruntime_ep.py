"""Dropforge as a plugin execution provider of ONNX Runtime."""

import os
import threading
import warnings
from pathlib import Path

from ._diagnostics import Error
from ._installation import require_compiler
from ._ort.replacement import import_onnxruntime
from ._request import find_libraries

__all__ = ["get_ep_name", "get_library_path", "register"]

_registering = threading.Lock()


def get_ep_name() -> str:
    """The name that selects the provider, once its library is registered."""
    return "DropforgeExecutionProvider"


def get_library_path() -> str:
    """The plugin's library, which a program in any language can register."""
    require_compiler("the plugin for ONNX Runtime")
    path = Path(os.fsdecode(find_libraries()), "libdropforge-onnxruntime.so")
    if not path.is_file():
        raise Error(f"this build of Dropforge has no plugin for ONNX Runtime: {path} is missing")
    return str(path.resolve())


def register() -> None:
    """Register the plugin with the installed ONNX Runtime, unless that has been done."""
    path = get_library_path()
    onnxruntime = import_onnxruntime()
    if not hasattr(onnxruntime, "register_execution_provider_library"):
        version = onnxruntime.__version__
        raise Error(f"Dropforge's plugin needs ONNX Runtime 1.24 or later, but this is {version}")
    with _registering:
        if all(device.ep_name != get_ep_name() for device in onnxruntime.get_ep_devices()):
            onnxruntime.register_execution_provider_library(get_ep_name(), path)
    if get_ep_name() not in onnxruntime.get_available_providers():
        warnings.warn(
            f"ONNX Runtime {onnxruntime.__version__} cannot select a plugin by its name in "
            "`providers`; upgrade it to 1.25, or use SessionOptions.add_provider_for_devices",
            stacklevel=2,
        )
