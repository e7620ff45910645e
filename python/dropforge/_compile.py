"""`dropforge.compile`."""

import dataclasses
import inspect
import os
import sys
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, runtime_checkable

from . import _check
from ._diagnostics import CompileWarning, Error
from ._installation import require_compiler
from ._module import Module
from ._options import OPTIONS, OptionKeywords
from ._request import CacheChoice, Request, check_cache, check_options
from ._values import Array, to_items, to_path

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack

Function = TypeVar("Function", bound=Callable[..., Any])


@runtime_checkable
class ModelProto(Protocol):
    """Stands for `onnx.ModelProto`, so that the onnx package is not needed."""

    def SerializeToString(self) -> bytes: ...


def _to_source(model: object) -> tuple[bytes, bytes | None]:
    """The `path` and the `contents` of a `Request` for an ONNX model."""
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


def _run(request: Request, cache: CacheChoice) -> Module:
    """Compile, or fetch the result from the `cache`. Raise the first error."""
    sources = (request.path if request.contents is None else None, request.options.get("weights"))
    name = "model.o" if request.options.get("emit") == "object" else "model.so"
    module = Module(name, [Path(os.fsdecode(file)) for file in sources if file])
    outcome = dataclasses.replace(request, cache=cache).run(module)
    if error := outcome.error:
        # The warnings are appended, since one of them may explain the error.
        earlier = [x.text for x in outcome.diagnostics if x.severity == "warning"]
        raise Error("\nwarning: ".join([error.text, *earlier]), error.code, error.node, error.fixes)
    module._adopt(outcome)
    return module


def compile_quietly(model: object, **keywords: Any) -> Module:
    """As `compile`, for an ONNX model that it has seen: it neither checks, prints nor warns."""
    checked = check_options({name: keywords[name] for name in keywords.keys() & OPTIONS.keys()})
    return _run(Request(*_to_source(model), checked), check_cache(keywords.get("cache")))


def _compare(module: Module, request: Request, inputs: Any) -> None:
    from ._check.compare import compare

    if isinstance(inputs, str | os.PathLike):
        inputs = to_path("the path of inputs", inputs)
    elif inputs is not None:
        inputs = dict(to_items("inputs", inputs))
    module.comparison = comparison = compare(module, request, inputs, threads=None, seed=0)
    print(comparison)
    if comparison.failure:
        raise Error(comparison.failure, "disagreement", comparison.node)


def _show_options(function: Function) -> Function:
    """Make `help` and `inspect.signature` list each option, in place of `**options`."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    types = OptionKeywords.__annotations__
    keywords = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=types[name]
        )
        for name, option in OPTIONS.items()
    ]
    vars(function)["__signature__"] = signature.replace(parameters=own + keywords)
    lines = [inspect.getdoc(function) or "", ""]
    for name, option in OPTIONS.items():
        value = str(not option.default) if option.kind == "switch" else option.choices or "..."
        lines += [f"{name}={value}", textwrap.indent(textwrap.fill(option.help, 90), "    ")]
    function.__doc__ = "\n".join(lines)
    return function


@_show_options
def compile(
    model: "str | os.PathLike[str] | bytes | ModelProto | torch.nn.Module",
    example_inputs: Any = None,
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str]] | None = None,
    report: bool = False,
    check: bool = False,
    inputs: Mapping[str, Array] | str | os.PathLike[str] | None = None,
    cache: bool | str | os.PathLike[str] | None = None,
    **options: "Unpack[OptionKeywords]",
) -> Module:
    """Compile an ONNX model or a PyTorch module.

    A PyTorch module needs `example_inputs`: a tensor, a tuple of them, or a mapping by parameter.
    The first axis is symbolic, unless `dynamic_axes` says which are. `input_names` and
    `output_names` replace the names that `forward` gives. The compiled module is compared with the
    PyTorch module, and refused if they disagree.

    `report=True` prints the report, which the result holds in any case. `cache` is a folder, or
    `True` for the user's own cache folder. By default it is `$DROPFORGE_CACHE`, if that is set.

    `check=True` runs ONNX Runtime beside the module, prints how they compare, and raises an error
    if they disagree. `inputs` maps names to arrays, or is a file of them. The default is random.

    The other keywords are the compiler's options:
    """
    require_compiler("compiling a model")
    checked = check_options(options)
    choice = check_cache(cache)
    if inputs is not None and not check:
        raise Error("inputs needs check=True")
    if _is_torch_module(model):
        if check:
            raise Error(
                "check is for ONNX models; a torch.nn.Module is always compared with PyTorch"
            )
        from . import _torch

        names = _torch.Names(input_names, output_names, dynamic_axes)
        module = _torch.compile_module(
            model, example_inputs, names, checked, lambda request: _run(request, choice)
        )
    elif any(x is not None for x in (example_inputs, input_names, output_names, dynamic_axes)):
        raise Error(
            "example_inputs, input_names, output_names and dynamic_axes apply only to a "
            "torch.nn.Module"
        )
    else:
        request = Request(*_to_source(model), checked)
        if check:
            _check.require_checkable(request.path, checked)
        module = _run(request, choice)
    for x in module.diagnostics:
        if x.severity == "warning":
            warnings.warn(CompileWarning(x.text, x.code, x.node, x.fixes), stacklevel=2)
    if checked["remarks"]:
        for remark in module.remarks:
            print(remark)
    print((module.report if report else "") + module.statistics, end="")
    if check:
        _compare(module, request, inputs)
    return module
