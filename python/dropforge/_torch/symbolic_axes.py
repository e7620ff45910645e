"""Captures a module so that the chosen axes stay symbolic, even where the example's size is 1."""

import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.export import ExportedProgram

from .._diagnostics import CompileWarning, Error
from .call import Call
from .logged import find_logged_items
from .reference import scratch_attributes, scratch_state
from .translation import capture

Axes = Sequence[Mapping[int, str]]
"""For each input, the symbol of each of its symbolic axes."""


def _find_sizes(inputs: Sequence[Tensor], axes: Axes) -> list[tuple[str, int | torch.SymInt]]:
    pairs = zip(inputs, axes, strict=True)
    return [(symbol, x.shape[axis]) for x, own in pairs for axis, symbol in own.items()]


def _double(inputs: Sequence[Tensor], axes: Axes, symbol: str) -> list[Tensor]:
    """The inputs with twice the size along the symbol's axes. An empty axis gets two zeros."""
    doubled = []
    for x, own in zip(inputs, axes, strict=True):
        for axis in (axis for axis, name in own.items() if name == symbol):
            half = x if x.shape[axis] else x.new_zeros(x.sum(axis, keepdim=True).shape)
            x = torch.cat([half, half], axis)
        doubled.append(x)
    return doubled


def _accepts(model: torch.nn.Module, call: Call, inputs: Sequence[Tensor]) -> bool:
    try:
        with scratch_attributes(model), scratch_state(model), torch.no_grad():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # The example has shown the model's warnings.
                call(*(x.clone() for x in inputs))
    except Exception:
        return False
    return True


def _find_fixed_symbols(program: ExportedProgram, axes: Axes) -> set[str]:
    """The symbols that an op has made the export replace by a number."""
    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    traced = [nodes[name].meta["val"] for name in program.graph_signature.user_inputs]
    return {symbol for symbol, size in _find_sizes(traced, axes) if str(size).isdigit()}


def capture_with_axes(
    model: torch.nn.Module, call: Call, axes: Axes, moving: Sequence[str]
) -> ExportedProgram:
    """`torch.export` takes sizes of 0 and 1 to be fixed, so it gets an example with 2 instead."""
    example, logged = list(call.inputs.values()), find_logged_items(model, call)
    for x, own in zip(example, axes, strict=True):
        if outside := [axis for axis in own if not -x.ndim <= axis < x.ndim]:
            raise Error(f"dynamic_axes names the axis {outside[0]} of an input of rank {x.ndim}")
    small = [symbol for symbol, size in dict(_find_sizes(example, axes)).items() if size < 2]

    def enlarge_and_capture(symbols: Sequence[str]) -> ExportedProgram:
        inputs = [x.clone() for x in example]
        for symbol in symbols:
            if _accepts(model, call, doubled := _double(inputs, axes, symbol)):
                inputs = doubled
        positions = [[axis % x.ndim for axis in own] for x, own in zip(inputs, axes, strict=True)]
        with scratch_state(model):
            return capture(
                model,
                inputs,
                positions,
                call=lambda *given: list(call(*given).values()),
                logged=logged,
                moving=moving,
            )

    program = enlarge_and_capture(small)
    fixed = _find_fixed_symbols(program, axes)
    varying = [x for x in sorted(fixed) if _accepts(model, call, _double(example, axes, x))]
    if set(varying) & set(small):
        program = enlarge_and_capture([symbol for symbol in small if symbol not in fixed])
    for symbol in varying:
        text = (
            f"one of the module's ops cannot be exported for a symbolic {symbol!r}, so the "
            "compiled module takes only the example's; leave that axis out of dynamic_axes"
        )
        warnings.warn(CompileWarning(text), stacklevel=6)
    return program
