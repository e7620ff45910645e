"""The steps from a PyTorch module to a compiled module that is known to agree with it."""

import dataclasses
import fnmatch
import functools
import glob
import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import onnx
import torch

from .._diagnostics import CompileWarning, Error
from .._module import Module
from .._request import Request
from . import probes, verify
from .export import Exported, Names, export
from .samples import make_samples

Compile = Callable[[Request], Module]

_MEANING = (
    *("mode", "batch_norm", "train", "freeze", "dims", "shapes"),
    *("loss", "class_axis", "label_smoothing", "class_weights"),
)
"""The options that change what a module computes, rather than how or where.

The PyTorch module has no adapters and no inserted dropout, so their options are not among them.
"""


def _matches(name: str, globs: list[str]) -> bool:
    return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in globs)


def _choose_parameters(exported: Exported, train: list[str], freeze: list[str]) -> dict[str, Any]:
    """Narrow the options `train` and `freeze` to the parameters that autograd gives a gradient."""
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


def _find_adapted(exported: Exported, globs: list[str]) -> list[str]:
    """The weights whose gradients are compared in place of the adapters'.

    Globs that name only nodes give no weights, and then all are compared.
    """
    weights = {name: exported.model.get_parameter(name) for name in exported.parameters}
    trainable = [name for name, x in weights.items() if x.element_size() >= 4]
    return [name for name in trainable if _matches(name, globs)] or trainable


def _runs_as_given(options: Mapping[str, Any]) -> bool:
    """Whether the options give a module for this CPU, with the traced weights and signature."""
    others = ("cpu", "triple", "tiles_for", "weights", "constants", "state", "insert_dropout")
    is_native = options["target"] == "cpu" and options["emit"] == "module"
    return is_native and not any(options[name] for name in others)


def _warn_of_fixed_symbols(exported: Exported, module: Module) -> Module:
    for symbol in exported.fixed_symbols:
        text = (
            f"one of the module's ops cannot be exported for a symbolic {symbol!r}, so the "
            "compiled module takes only the example's; leave that axis out of dynamic_axes"
        )
        warnings.warn(CompileWarning(text), stacklevel=4)
    return module


def compile_module(
    model: torch.nn.Module, example: Any, names: Names, options: dict[str, Any], run: Compile
) -> Module:
    """Export `model`, compile it with `run`, and compare the result with `model`.

    The comparison may need *probes*: variants of the module that are compiled only to be run here.
    """
    with tempfile.TemporaryDirectory(prefix="dropforge-") as folder:
        exported = export(model, example, names, options, Path(folder))

        def compile_proto(proto: onnx.ModelProto, chosen: Mapping[str, Any]) -> Module:
            path, contents = probes.to_source(proto, type(model).__name__, Path(folder))
            return run(Request(path, contents, dict(chosen)))

        @functools.cache
        def open_check_probe() -> verify.Evaluate:
            chosen = {name: options[name] for name in ("mode", "batch_norm", "dims", "shapes")}
            proto = probes.expose_trace_checks(probes.fix_draws(exported.proto))
            return verify.open_session(compile_proto(proto, chosen))

        def fails_trace_check(feed: verify.Values) -> bool:
            if not probes.list_trace_checks(exported.proto):
                return False
            try:
                return any(index.any() for index in open_check_probe()(feed))
            except Error:  # The inputs fail for another reason, before any check is reached.
                return False

        meaning = {name: options[name] for name in _MEANING}
        moves_all = not (options["train"] or options["freeze"] or options["lora"])
        if options["loss"] and options["lora"]:
            adapted = _find_adapted(exported, options["lora"] + options["train"])
            exported = dataclasses.replace(exported, parameters=adapted)
            meaning |= {"train": adapted, "freeze": []}
            if not adapted:  # A base in half precision cannot be trained.
                meaning = {name: options[name] for name in ("mode", "batch_norm", "dims", "shapes")}
        elif options["loss"]:
            chosen = _choose_parameters(exported, options["train"], options["freeze"])
            options, meaning = options | chosen, meaning | chosen
        module = compile_proto(exported.proto, options)

        # A module that is random or for another machine cannot be compared itself.
        probe = module
        if probes.is_random(exported.proto):
            probe = compile_proto(probes.fix_draws(exported.proto), meaning)
        elif options["lora"] or not _runs_as_given(options):
            probe = compile_proto(exported.proto, meaning)

        samples = make_samples(exported.inputs, exported.axes, options["dims"], options["shapes"])
        subject = verify.Subject(exported, samples, fails_trace_check)
        if not meaning.get("loss"):
            verify.check_outputs(subject, probe)
            return _warn_of_fixed_symbols(exported, module)
        verify.check_gradients(subject, probe, moves_all=moves_all)
        # The compiler recognises a dropout that is written with random ops, and leaves it out of
        # evaluation. It cannot do so in a probe whose random ops were replaced by constants.
        if probes.has_draws(exported.proto):
            sizes = {name: options[name] for name in ("dims", "shapes")}
            probe = compile_proto(exported.proto, {"mode": "inference", **sizes})
            verify.check_evaluation(subject, verify.open_session(probe))
        else:
            verify.check_evaluation(subject, verify.open_trainer(probe).evaluate)
        return _warn_of_fixed_symbols(exported, module)
