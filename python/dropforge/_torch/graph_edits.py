"""Gives a translated graph the state and the signature that a compiled module has."""

from collections.abc import Mapping

import torch
from onnxscript import ir

from .onnx_ops import UPDATE


def _find_original(value: ir.Value) -> ir.Value:
    """The value that this is a copy of."""
    while (node := value.producer()) and node.op_type in ("Identity", "Cast", "CastLike", "Expand"):
        value = node.inputs[0]
    return value


def list_updates(graph: ir.Graph) -> set[str]:
    """The buffers that the graph updates, other than BatchNorm's."""
    return {node.metadata_props[UPDATE] for node in graph if UPDATE in node.metadata_props}


def connect_state(graph: ir.Graph, outputs: int) -> None:
    """Leaves it to the compiler to update the buffers, and removes what then has no effect.

    The graph keeps its first `outputs`. The others are the new values of buffers and inputs.
    """
    while len(graph.outputs) > outputs:
        graph.outputs.pop()
    stored: dict[ir.Value, ir.Value] = {}  # The running statistic that each new value is for.
    for node in graph:
        if UPDATE in node.metadata_props:
            node.replace_input_with(2, _find_original(node.inputs[2]))
        elif node.op_type == "BatchNormalization" and len(node.outputs) == 3:
            # A layer that is applied twice reads its initializers both times.
            for position, new in enumerate(node.outputs[1:], 3):
                old = node.inputs[position]
                stored[new] = stored.get(_find_original(old), old)
                node.replace_input_with(position, stored[new])
    for node in reversed(graph):
        is_read = any(x.uses() or x.is_graph_output() for x in node.outputs)
        if not is_read and UPDATE not in node.metadata_props:
            graph.remove(node, safe=True)
    for value in [x for x in graph.initializers.values() if not x.uses()]:
        del graph.initializers[value.name]
    for value in [x for x in graph.inputs if not x.uses()]:
        graph.inputs.remove(value)


def merge_tied_weights(graph: ir.Graph, model: torch.nn.Module) -> None:
    """Of a tied weight's names, the graph keeps the first, as `named_parameters` does."""
    names: dict[torch.Tensor, list[str]] = {}
    for named in (model.named_parameters, model.named_buffers):
        for name, tensor in named(remove_duplicate=False):
            names.setdefault(tensor, []).append(name)
    for own in names.values():
        if values := [graph.initializers[name] for name in own if name in graph.initializers]:
            for value in values[1:]:
                value.replace_all_uses_with(values[0])
            values[0].name = own[0]


def _require_shape(graph: ir.Graph, value: ir.Value) -> None:
    """Makes a run fail unless the input has the sizes that the export has fixed."""
    sizes = [size if isinstance(size, int) else 0 for size in value.shape]
    shape = ir.node("Constant", [], {"value_ints": sizes})
    reshape = ir.node("Reshape", [None, shape.outputs[0]], name=f"fixed sizes of {value.name}")
    shape.outputs[0].name, reshape.outputs[0].name = f"/{value.name}_shape", f"/{value.name}_fixed"
    value.replace_all_uses_with(reshape.outputs[0])
    reshape.replace_input_with(0, value)
    graph.insert_before(graph[0], [shape, reshape])


def name_axes(graph: ir.Graph, axes: Mapping[str, Mapping[int, str]]) -> None:
    """Replaces the exporter's symbols by the user's. An output's other sizes get no name."""
    symbols: dict[str, str] = {}
    for value in (*graph.inputs, *graph.outputs):
        sizes, is_input = list(value.shape), value.is_graph_input()
        named = {axis % len(sizes): name for axis, name in axes.get(value.name, {}).items()}
        if is_input and any(isinstance(sizes[axis], int) for axis in named):
            _require_shape(graph, value)
        for axis, size in enumerate(sizes):
            if not isinstance(size, int):
                sizes[axis] = named.get(axis, symbols.get(size.value))
                symbols.setdefault(size.value, sizes[axis])
            elif is_input:
                sizes[axis] = named.get(axis, size)
        value.shape = ir.Shape(sizes)
