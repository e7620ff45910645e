"""`dropforge.compile`."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import Protocol, TypeVar, runtime_checkable

from numpy.typing import ArrayLike

from ._module import Module
from ._runtime import Error
from ._values import to_dense, to_integer, to_items, to_path, to_text

Choice = TypeVar("Choice", bound=Enum)


@runtime_checkable
class ModelProto(Protocol):
    """Stands for `onnx.ModelProto`, so that the onnx package is not needed."""

    def SerializeToString(self) -> bytes: ...


def _choose(option: str, value: str, choices: type[Choice]) -> Choice:
    if to_text(option, value) not in choices.__members__:
        raise Error(f"{option} must be one of {', '.join(choices.__members__)}, but is {value!r}")
    return choices[value]


def _to_size(name: str, size: object) -> int:
    return to_integer(f"a size for {name!r}", size, bits=63)


def _to_shape(name: str, shape: object) -> list[int]:
    if not isinstance(shape, Iterable):
        raise Error(f"the shape of {name!r} must be a list of sizes, but is {shape!r}")
    return [_to_size(name, size) for size in shape]


def _to_globs(what: str, globs: object) -> list[str]:
    if globs is None:
        return []
    several = globs if isinstance(globs, Iterable) and not isinstance(globs, str) else [globs]
    return [to_text(f"a glob in {what}", glob) for glob in several]


def _to_source(model: object) -> tuple[bytes, bytes | None]:
    """A path, or a name for messages together with the contents."""
    if isinstance(model, str | os.PathLike):
        return to_path("a model's path", model), None
    if isinstance(model, bytes | bytearray | memoryview):
        return b"<bytes>", bytes(model)
    if isinstance(model, ModelProto):
        return b"<ModelProto>", model.SerializeToString()
    raise Error(f"a model must be a path, bytes or a ModelProto, but is a {type(model).__name__}")


def compile(
    model: str | os.PathLike[str] | bytes | ModelProto,
    *,
    mode: str = "auto",
    dropout: str | None = None,
    batch_norm: str | None = None,
    fuse_dropout: bool = False,
    loss: str | None = None,
    class_axis: int | None = None,
    optimizer: str | None = None,
    train: str | Iterable[str] | None = None,
    freeze: str | Iterable[str] | None = None,
    weights: str | os.PathLike[str] | None = None,
    target: str = "cpu",
    cpu: str | None = None,
    triple: str | None = None,
    gpu_arch: str | None = None,
    cudnn_dropout: bool = True,
    tf32: bool = False,
    tiles_for: str | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    fix_defaults: bool = False,
    prepack: bool = True,
    reuse_buffers: bool = True,
    optimize: bool = True,
    emit: str = "module",
    report: bool = False,
) -> Module:
    """Compile an ONNX model. The keywords are the options of `dropforge-compile`.

    `report=True` prints the report, which the result holds in any case.
    """
    from . import _compiler  # Loads LLVM, which running a module does not need.

    if dropout not in (None, "always"):
        raise Error(f"dropout must be 'always' or None, but is {dropout!r}")
    options = _compiler.Options()
    options.dropout_always = dropout is not None
    options.fuse_dropout = bool(fuse_dropout)
    options.loss = to_text("loss", loss or "")
    options.optimizer = to_text("optimizer", optimizer or "")
    if class_axis is not None:
        options.class_axis = to_integer("class_axis", class_axis, bits=31, signed=True)
    options.train = _to_globs("train", train)
    options.freeze = _to_globs("freeze", freeze)
    if train is not None and not options.train:
        raise Error("train must have a glob; leave it out to train all parameters")
    if weights is not None:
        options.set_weights(to_path("the weights' path", weights))
    if batch_norm is not None:
        options.batch_norm = _choose("batch_norm", batch_norm, _compiler.BatchNorm)
    options.mode = _choose("mode", mode, _compiler.Mode)
    options.emit = _choose("emit", emit, _compiler.Emit)
    options.cpu = to_text("cpu", cpu or "")
    options.triple = to_text("triple", triple or "")
    options.target = _choose("target", target, _compiler.Target)
    options.gpu_arch = to_text("gpu_arch", gpu_arch or "")
    options.cudnn_dropout = bool(cudnn_dropout)
    options.tf32 = bool(tf32)
    options.tiles_for = to_text("tiles_for", tiles_for or "")
    options.dims = {name: _to_size(name, size) for name, size in to_items("dims", dims)}
    options.shapes = {name: _to_shape(name, shape) for name, shape in to_items("shapes", shapes)}
    for name, value in to_items("constants", constants):
        array = to_dense(name, value)
        options.add_constant(name, array.dtype.name, array.shape, array.tobytes())
    options.fix_defaults = bool(fix_defaults)
    options.prepack = bool(prepack)
    options.reuse_buffers = bool(reuse_buffers)
    options.optimize = bool(optimize)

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
