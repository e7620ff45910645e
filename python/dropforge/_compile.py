"""`dropforge.compile`."""

import operator
import os
import warnings
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Protocol, TypeVar, runtime_checkable

from numpy.typing import ArrayLike

from ._arrays import to_dense
from ._module import Module
from ._runtime import Error

Choice = TypeVar("Choice", bound=Enum)


@runtime_checkable
class ModelProto(Protocol):
    """Stands for `onnx.ModelProto`, so that the onnx package is not needed."""

    def SerializeToString(self) -> bytes: ...


def _choose(option: str, value: str, choices: type[Choice]) -> Choice:
    if value not in choices.__members__:
        raise Error(f"{option} must be one of {', '.join(choices.__members__)}, but is {value!r}")
    return choices[value]


def _to_size(name: str, value: int) -> int:
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) < 2**63:
        raise Error(f"a size for {name!r} must be an integer of 0 or more, but is {value!r}")
    return operator.index(value)


def _to_source(model: object) -> tuple[bytes, bytes | None]:
    """A path, or a name for messages together with the contents."""
    if isinstance(model, str | os.PathLike):
        return os.fsencode(model), None
    if isinstance(model, bytes | bytearray | memoryview):
        return b"<bytes>", bytes(model)
    if isinstance(model, ModelProto):
        return b"<ModelProto>", model.SerializeToString()
    raise Error(f"a model must be a path, bytes or a ModelProto, but is a {type(model).__name__}")


def compile(
    model: str | os.PathLike[str] | bytes | ModelProto,
    *,
    mode: str = "auto",
    target: str = "cpu",
    cpu: str | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    fix_defaults: bool = False,
    prepack: bool = True,
    reuse_buffers: bool = True,
    emit: str = "module",
    report: bool = False,
) -> Module:
    """Compile an ONNX model. The keywords are the options of `dropforge-compile`.

    `report=True` prints the report, which the result holds in any case.
    """
    from . import _compiler  # Loads LLVM, which running a module does not need.

    if target != "cpu":
        raise Error(f"target must be cpu, but is {target!r}")
    options = _compiler.Options()
    options.mode = _choose("mode", mode, _compiler.Mode)
    options.emit = _choose("emit", emit, _compiler.Emit)
    options.cpu = cpu or ""
    options.dims = {name: _to_size(name, size) for name, size in (dims or {}).items()}
    options.shapes = {
        name: [_to_size(name, size) for size in shape] for name, shape in (shapes or {}).items()
    }
    for name, value in (constants or {}).items():
        array = to_dense(name, value)
        options.add_constant(name, array.dtype.name, array.shape, array.tobytes())
    options.fix_defaults = bool(fix_defaults)
    options.prepack = bool(prepack)
    options.reuse_buffers = bool(reuse_buffers)

    module = Module()
    path, contents = _to_source(model)
    error, messages, module.report = _compiler.compile(path, contents, os.fsencode(module), options)
    for message in messages:
        warnings.warn(message, stacklevel=2)
    if error:
        raise Error(error)
    if report:
        print(module.report, end="")
    return module
