"""Makes `import onnxruntime` give Dropforge, for libraries that do that import themselves.

`sys.modules` gets a stand-in for the package, and for each module of `onnxruntime.capi` that
programs import from. If the real package is installed, the stand-ins have its search paths, so its
tools, such as `onnxruntime.quantization`, still import.
"""

import importlib
import os
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from .. import _ort
from .errors import CLASSES, NATIVE_MODULE

API_VERSION = "1.32.0"
"""The release of ONNX Runtime whose API this follows. Libraries compare it with their minimum."""

_PACKAGE, _CAPI = "onnxruntime", "onnxruntime.capi"
_DROPFORGE = __name__.partition(".")[0]


class _StandIn(ModuleType):
    def __init__(self, name: str, members: dict[str, Any]) -> None:
        super().__init__(name, "Dropforge, in ONNX Runtime's place.")
        vars(self).update(members, __spec__=ModuleSpec(name, None))

    def make_package(self, folders: Sequence[str]) -> None:
        assert self.__spec__
        self.__path__ = self.__spec__.submodule_search_locations = list(folders)


class _NativeStandIn(_StandIn):
    def __getattr__(self, name: str) -> Any:
        """ONNX Runtime's quantiser gets its kernels from here, so those come from the real one."""
        if name.startswith("__") or not _package.__path__:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        import_onnxruntime()
        return getattr(_displaced[NATIVE_MODULE], name)


_api = {name: getattr(_ort, name) for name in _ort.__all__}
_leaves = {
    "onnxruntime_pybind11_state": _NativeStandIn(NATIVE_MODULE, _api | CLASSES),
    "_pybind_state": _NativeStandIn(f"{_CAPI}._pybind_state", _api | CLASSES),
    "onnxruntime_inference_collection": _StandIn(f"{_CAPI}.onnxruntime_inference_collection", _api),
}
capi = _StandIn(_CAPI, _leaves)
_package = _StandIn(
    _PACKAGE,
    _api | {"capi": capi, "__version__": API_VERSION, "get_version_string": lambda: API_VERSION},
)
_package.make_package([])
_stand_ins = {module.__name__: module for module in (_package, capi, *_leaves.values())}

_displaced: dict[str, ModuleType] = {}
"""The real modules whose names the stand-ins have taken."""
_lock = threading.RLock()


def replace_onnxruntime() -> None:
    """Make each later `import onnxruntime` in this process give Dropforge.

    A module that has imported it already keeps the real one, so call this before importing a
    library.
    """
    with _lock:
        real = PathFinder.find_spec(_PACKAGE)
        folders = list((real and real.submodule_search_locations) or ())
        _package.make_package(folders)
        capi.make_package([os.path.join(folder, "capi") for folder in folders])
        for name, stand_in in _stand_ins.items():
            if sys.modules.get(name) not in (None, stand_in, sys.modules[_DROPFORGE]):
                _displaced[name] = sys.modules[name]
            sys.modules[name] = stand_in


def import_onnxruntime() -> ModuleType:
    """The real ONNX Runtime, even if Dropforge has taken its place."""
    with _lock:
        if sys.modules.get(_PACKAGE) not in (_package, sys.modules[_DROPFORGE]):
            return importlib.import_module(_PACKAGE)
        replace_onnxruntime()
        if _PACKAGE not in _displaced:
            # Its modules import each other by their full names, so it gets those back meanwhile.
            for name in _stand_ins:
                del sys.modules[name]
            sys.modules.update(_displaced)
            try:
                importlib.import_module(_PACKAGE)
            finally:
                replace_onnxruntime()
        return _displaced[_PACKAGE]


class AssignmentWatcher:
    """An import hook that completes `sys.modules["onnxruntime"] = dropforge`.

    Python would look for the submodules in Dropforge's own folder. So the first import of one makes
    the full replacement. Otherwise the hook does nothing.
    """

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.rpartition(".")[0] != _PACKAGE:
            return None
        if sys.modules.get(_PACKAGE) is not sys.modules.get(_DROPFORGE):
            return None
        replace_onnxruntime()
        if name != _CAPI:
            return PathFinder.find_spec(name, _package.__path__)
        del sys.modules[name]  # Otherwise Python would ignore the spec, and so this loader.
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return capi

    def exec_module(self, module: ModuleType) -> None:
        """The stand-in is complete already."""
