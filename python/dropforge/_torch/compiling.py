"""The steps from a PyTorch module to a compiled module that is known to agree with it."""

import dataclasses
import fnmatch
import glob
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import onnx
import torch

from .._module import Module
from .._request import Request
from .._runtime import Error
from . import graph_edits, verify
from .export import Exported, Names, export
from .samples import make_samples

Compile = Callable[[Request], tuple[Module, list[str]]]

_MEANING = ("mode", "batch_norm", "loss", "class_axis", "train", "freeze", "dims", "shapes")
"""The options that change what a module computes, rather than how or where."""


def _matches(name: str, globs: list[str]) -> bool:
    return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in globs)


def _choose_parameters(exported: Exported, train: list[str], freeze: list[str]) -> dict[str, Any]:
    """The `train` and `freeze` options that leave only what autograd would give a gradient."""
    for pattern in train:
        if not any(_matches(name, [pattern]) for name in exported.parameters):
            known = ", ".join(map(repr, exported.parameters[:5])) or "none"
            raise Error(
                f"train's glob {pattern!r} matches no parameter that gets a gradient in PyTorch; "
                f"the module has {known}{' and others' if exported.parameters[5:] else ''}"
            )
    globs = train or ["*"]  # The glob also keeps a BatchNorm with no trained weights moving.
    chosen = [x for x in exported.parameters if _matches(x, globs) and not _matches(x, freeze)]
    # Freezing a running statistic would stop it from moving.
    kept = {*exported.parameters, *exported.statistics}
    constants = [x.name for x in exported.proto.graph.initializer if x.name not in kept]
    return {"train": globs + chosen, "freeze": freeze + list(map(glob.escape, constants))}


def _runs_as_given(request: Request) -> bool:
    """Whether the request gives a module that runs on this CPU, with the traced weights."""
    options = request.options
    is_native = options["target"] == "cpu" and not options.keys() & {"cpu", "triple", "tiles_for"}
    is_altered = request.weights or request.constants
    return is_native and options["emit"] == "module" and not is_altered


def compile_module(
    model: torch.nn.Module, example: Any, names: Names, request: Request, run: Compile
) -> tuple[Module, list[str]]:
    """`request` has all but the model. Also gives the compiler's warnings."""
    options = dict(request.options)
    with tempfile.TemporaryDirectory(prefix="dropforge-") as folder:
        exported = export(model, example, names, options, Path(folder))

        def compile_probe(proto: onnx.ModelProto, chosen: Mapping[str, Any]) -> Module:
            path, contents = graph_edits.to_source(proto, type(model).__name__, Path(folder))
            return run(Request(path, contents, None, {}, dict(chosen)))[0]

        names_parameters = bool(options["train"] or options["freeze"])
        if options.get("loss"):
            options |= _choose_parameters(exported, options["train"], options["freeze"])
        path, contents = graph_edits.to_source(exported.proto, type(model).__name__, Path(folder))
        source = dataclasses.replace(request, path=path, contents=contents, options=options)
        module, messages = run(source)

        # A module that is random or for another machine is checked through a stand-in for it.
        meaning = {name: options[name] for name in _MEANING if name in options}
        probe = module
        if graph_edits.is_random(exported.proto):
            probe = compile_probe(graph_edits.fix_draws(exported.proto), meaning)
        elif not _runs_as_given(request):
            probe = compile_probe(exported.proto, meaning)

        samples = make_samples(exported.inputs, exported.axes, options["dims"], options["shapes"])
        if not options.get("loss"):
            verify.check_outputs(exported, probe, samples)
            return module, messages
        verify.check_gradients(exported, probe, samples, moves_all=not names_parameters)
        # Evaluation removes a dropout that is spelt with draws only if those are still there.
        if graph_edits.has_draws(exported.proto):
            sizes = {name: options[name] for name in ("dims", "shapes")}
            probe = compile_probe(exported.proto, {"mode": "inference", **sizes})
            verify.check_evaluation(exported, verify.open_session(probe), samples)
        else:
            verify.check_evaluation(exported, verify.open_trainer(probe).evaluate, samples)
        return module, messages
