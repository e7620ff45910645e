"""Exports a module so that the chosen axes stay symbolic, even where the example's size is 1."""

import functools
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from onnxscript import ir
from torch import Tensor
from torch.export import ExportedProgram

from .._diagnostics import Error
from .call import Call
from .logged import find_logged_items
from .reference import scratch_attributes, scratch_state
from .translation import capture

Axes = Sequence[Mapping[int, str]]
"""For each input, the symbol of each of its symbolic axes."""


def _find_sizes(inputs: Sequence[Tensor | ir.Value], axes: Axes) -> list[tuple[str, Any]]:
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


def _runs(model: torch.nn.Module, call: Call, inputs: Sequence[Tensor]) -> bool:
    with scratch_attributes(model), scratch_state(model), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The example has shown the model's warnings.
        try:
            with torch.no_grad():
                call(*(x.clone() for x in inputs))
        except Exception:
            return False
    return True


def export_with_axes(
    model: torch.nn.Module,
    call: Call,
    axes: Axes,
    moving: Sequence[str],
    translate: Callable[[ExportedProgram], ir.Model],
) -> tuple[ir.Model, list[str]]:
    """The exported model, and the symbols that it fixes although the module takes other sizes.

    `torch.export` takes sizes of 0 and 1 to be fixed, so it gets an example with 2 instead.
    """
    example, logged = list(call.inputs.values()), find_logged_items(model, call)
    for x, own in zip(example, axes, strict=True):
        if outside := [axis for axis in own if not -x.ndim <= axis < x.ndim]:
            raise Error(f"dynamic_axes names the axis {outside[0]} of an input of rank {x.ndim}")
    positions = [[axis % x.ndim for axis in own] for x, own in zip(example, axes, strict=True)]

    @functools.cache
    def may_grow(symbol: str) -> bool:
        return _runs(model, call, _double(example, axes, symbol))

    def export_doubled(symbols: Collection[str]) -> ir.Model:
        inputs = [x.clone() for x in example]
        for symbol in symbols:
            inputs = _double(inputs, axes, symbol)
        with scratch_state(model):
            program = capture(
                model,
                inputs,
                positions,
                call=lambda *given: list(call(*given).values()),
                logged=logged,
                moving=moving,
            )
        return translate(program)

    small = {symbol for symbol, size in _find_sizes(example, axes) if size < 2 and may_grow(symbol)}
    exported = export_doubled(small)
    sizes = _find_sizes(exported.graph.inputs, axes)
    fixed = {symbol for symbol, size in sizes if isinstance(size, int)}
    if fixed & small:
        exported = export_doubled(small - fixed)
    return exported, sorted(filter(may_grow, fixed))
