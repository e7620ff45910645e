"""`dropforge.compile`."""

import dataclasses
import os
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from . import _cache
from ._module import Module
from ._request import Request
from ._runtime import Error
from ._values import Array, to_dense, to_integer, to_items, to_path, to_text

if TYPE_CHECKING:
    import torch


@runtime_checkable
class ModelProto(Protocol):
    """Stands for `onnx.ModelProto`, so that the onnx package is not needed."""

    def SerializeToString(self) -> bytes: ...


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
    raise Error(
        "a model must be a path, bytes, a ModelProto or a torch.nn.Module, "
        f"but is a {type(model).__name__}"
    )


def _is_torch_module(model: object) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _run(request: Request, cache: Path | None) -> tuple[Module, list[str]]:
    """Also gives the warnings."""
    files = (request.path if request.contents is None else None, request.weights)
    name = "model.o" if request.options.get("emit") == "object" else "model.so"
    module = Module(name, [Path(os.fsdecode(file)) for file in files if file])
    if cache:
        outcome, module.from_cache = _cache.run_cached(cache, request, Path(module))
    else:
        outcome = request.run(Path(module))
    if outcome.error:  # A warning may be what explains it.
        raise Error("\nwarning: ".join([outcome.error, *outcome.warnings]))
    module.report = outcome.report
    return module, outcome.warnings


def compile(
    model: "str | os.PathLike[str] | bytes | ModelProto | torch.nn.Module",
    example_inputs: Any = None,
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str]] | None = None,
    mode: str = "auto",
    dropout: str | None = None,
    batch_norm: str | None = None,
    fuse_dropout: bool = False,
    loss: str | None = None,
    loss_reduction: str | None = None,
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
    constants: Mapping[str, Array] | None = None,
    fix_defaults: bool = False,
    prepack: bool = True,
    reuse_buffers: bool = True,
    optimize: bool = True,
    guard_pages: bool = False,
    emit: str = "module",
    symbol: str | None = None,
    report: bool = False,
    cache: bool | str | os.PathLike[str] | None = None,
) -> Module:
    """Compile an ONNX model or a PyTorch module. Most keywords are `dropforge-compile`'s options.

    A PyTorch module needs `example_inputs`: a tensor, a tuple of them, or a mapping by parameter.
    The first axis is symbolic, unless `dynamic_axes` says which are. `input_names` and
    `output_names` replace the names that `forward` gives. A module is refused if what is compiled
    from it does not agree with it.

    `report=True` prints the report, which the result holds in any case. `cache` is a folder, or
    `True` for the user's own. By default it is `$DROPFORGE_CACHE`, if that is set.
    """
    if dropout not in (None, "always"):
        raise Error(f"dropout must be 'always' or None, but is {dropout!r}")
    if class_axis is not None:
        class_axis = to_integer("class_axis", class_axis, bits=31, signed=True)
    texts = {
        "mode": mode, "batch_norm": batch_norm, "loss": loss, "optimizer": optimizer,
        "target": target, "cpu": cpu, "triple": triple, "gpu_arch": gpu_arch,
        "tiles_for": tiles_for, "emit": emit, "symbol": symbol, "loss_reduction": loss_reduction,
    }  # fmt: skip
    flags = {
        "dropout_always": dropout, "fuse_dropout": fuse_dropout, "cudnn_dropout": cudnn_dropout,
        "tf32": tf32, "fix_defaults": fix_defaults, "prepack": prepack,
        "reuse_buffers": reuse_buffers, "optimize": optimize, "guard_pages": guard_pages,
    }  # fmt: skip
    options: dict[str, Any] = {
        **{name: to_text(name, text) for name, text in texts.items() if text is not None},
        **{name: bool(flag) for name, flag in flags.items()},
        "class_axis": class_axis,
        "train": _to_globs("train", train),
        "freeze": _to_globs("freeze", freeze),
        "dims": {name: _to_size(name, size) for name, size in to_items("dims", dims)},
        "shapes": {name: _to_shape(name, shape) for name, shape in to_items("shapes", shapes)},
    }
    if train is not None and not options["train"]:
        raise Error("train must have a glob; leave it out to train all parameters")

    request = Request(
        b"",
        None,
        None if weights is None else to_path("the weights' path", weights),
        {name: to_dense(name, value) for name, value in to_items("constants", constants)},
        options,
    )
    folder = _cache.find_folder(cache)
    if _is_torch_module(model):
        from . import _torch

        names = _torch.Names(input_names, output_names, dynamic_axes)
        module, messages = _torch.compile_module(
            model, example_inputs, names, request, lambda source: _run(source, folder)
        )
    elif any(x is not None for x in (example_inputs, input_names, output_names, dynamic_axes)):
        raise Error(
            "example_inputs, input_names, output_names and dynamic_axes apply only to a "
            "torch.nn.Module"
        )
    else:
        path, contents = _to_source(model)
        module, messages = _run(dataclasses.replace(request, path=path, contents=contents), folder)
    for message in messages:
        warnings.warn(message, stacklevel=2)
    if report:
        print(module.report, end="")
    return module
