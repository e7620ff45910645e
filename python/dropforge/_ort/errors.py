"""ONNX Runtime's exception classes, which libraries catch by name."""

import functools
import sys
from types import ModuleType
from typing import Any

from .._diagnostics import Error

NATIVE_MODULE = "onnxruntime.capi.onnxruntime_pybind11_state"
"""Where ONNX Runtime defines its exceptions."""


class OrtError(Error, RuntimeError):
    """The base of those classes. ONNX Runtime's IO binding raises a plain `RuntimeError`."""

    def __reduce__(self) -> tuple[Any, ...]:
        """The class is made on demand, so pickle could not find it by its name."""
        return translate, (Error(str(self), self.code, self.node, self.fixes),)


CLASSES: dict[str, type[OrtError]] = {
    name: type(name, (OrtError,), {"__module__": "dropforge"})
    for name in (
        *("DeviceReset", "EPFail", "EngineError", "Fail", "InvalidArgument", "InvalidGraph"),
        *("InvalidProtobuf", "ModelLoadCanceled", "ModelLoaded", "ModelRequiresCompilation"),
        *("NoModel", "NoSuchFile", "NotFound", "NotImplemented", "RuntimeException"),
    )
}

_NAMES_BY_CODE = {
    None: ("InvalidArgument",),
    "invalid-argument": ("InvalidArgument",),
    "invalid-option": ("InvalidArgument",),
    "file-error": ("NoSuchFile",),
    "invalid-model": ("InvalidGraph", "InvalidProtobuf", "InvalidArgument", "Fail"),
    "run-failed": ("Fail", "InvalidArgument", "RuntimeException"),
    "device-failed": ("EPFail",),
    "unsupported": ("NotImplemented", "InvalidGraph", "Fail"),
}
"""Where ONNX Runtime's choice depends on the op or the check that failed, an error is of each."""


@functools.cache
def _make_class(names: tuple[str, ...], native: ModuleType | None) -> type[OrtError]:
    """A program that changed only one import still catches the classes of the `native` module."""
    bases: list[type] = [CLASSES[name] for name in names]
    bases += [getattr(native, name) for name in names if native]
    if names[0] == "InvalidArgument":
        bases.append(ValueError)  # ONNX Runtime raises this for a missing input.
    return type(names[0], tuple(dict.fromkeys(bases)), {"__module__": "dropforge"})


def translate(error: Error) -> OrtError:
    """The same error, as an instance of the classes that ONNX Runtime would raise."""
    kind = "unsupported" if (error.code or "").startswith("unsupported-") else error.code
    made = _make_class(_NAMES_BY_CODE.get(kind, ("Fail",)), sys.modules.get(NATIVE_MODULE))
    return made(str(error), error.code, error.node, error.fixes)


def invalid_argument(text: str) -> OrtError:
    return translate(Error(text, "invalid-argument"))


def unsupported(text: str) -> OrtError:
    return translate(Error(text, "unsupported-feature"))
