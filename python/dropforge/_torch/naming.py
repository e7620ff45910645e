"""Names the nodes and tensors of an exported graph, and removes the exporter's notes from it."""

from collections import Counter
from collections.abc import Sequence

from onnxscript import ir

from .onnx_ops import TRACE_CHECK


def _find_layer(node: ir.Node) -> str:
    """The name of the innermost submodule that the node comes from."""
    source = node.meta.get("node")
    stack = source.meta.get("nn_module_stack", {}) if source else {}
    name = next((str(name) for name, _ in reversed(stack.values())), "")
    return "" if name.startswith("_empty_nn_module_stack") else name


def name_graph(graph: ir.Graph, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Names a node after its layer, as in `/encoder.0/MatMul_1`, and a trace check after its line.

    The exporter's notes hold the paths of source files, and sizes in terms of its own symbols.
    """
    # One tensor may be several outputs, or be an input or a weight too.
    for position, value in enumerate(graph.outputs):
        graph.append(copy := ir.node("Identity", [value]))
        copy.outputs[0].type, copy.outputs[0].shape = value.type, value.shape
        graph.outputs[position] = copy.outputs[0]
    counts: Counter[str] = Counter()
    for node in ir.traversal.RecursiveGraphIterator(graph):
        notes = node.metadata_props
        layer = _find_layer(node)
        stem = notes.get(TRACE_CHECK) or (f"/{layer}" if layer else "") + f"/{node.op_type}"
        separator = " #" if TRACE_CHECK in notes else "_"
        node.name = f"{stem}{separator}{counts[stem]}" if counts[stem] else stem
        counts[stem] += 1
        for key in [key for key in notes if not key.startswith("dropforge.")]:
            del notes[key]
        for position, value in enumerate(node.outputs):
            value.name = f"{node.name}_output_{position}"
            value.metadata_props.clear()
            if not value.is_graph_output():
                value.type = value.shape = None
    for value in list(graph.initializers.values()):
        value.metadata_props.clear()
        if value.name in (*inputs, *outputs):
            value.name = f"self.{value.name}"
    for value, name in zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True):
        value.name = name
        # The exporter writes a symbol that an op has fixed as a name made of digits.
        value.shape = ir.Shape([int(str(x)) if str(x).isdigit() else x for x in value.shape])
        value.metadata_props.clear()
    graph.metadata_props.clear()
