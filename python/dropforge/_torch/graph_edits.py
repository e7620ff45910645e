"""Corrects the ONNX model that PyTorch's exporter wrote, and derives variants of it to compare."""

import os
from collections.abc import Iterator
from pathlib import Path

import onnx
import torch

from .decompositions import STOP_GRADIENT
from .reference import NORMAL_DRAW, UNIFORM_DRAW
from .trace_checks import TRACE_CHECK


def _walk(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _walk(attribute.g)


def mark_nodes(graph: onnx.GraphProto) -> None:
    """Turns the tracer's own ops into standard ones, and marks where PyTorch differs from ONNX."""
    for position, node in enumerate(_walk(graph)):
        kind = f"{node.domain}::{node.op_type}"
        if kind == STOP_GRADIENT:
            node.domain, node.op_type = "", "Identity"
            node.metadata_props.add(key="dropforge.stop_gradient")
        elif kind == TRACE_CHECK:
            # A failed run reports the node's name, which ONNX wants to be unique.
            node.domain, node.op_type = "", "Gather"
            node.name = f"{node.attribute.pop().s.decode()} #{position}"
            node.metadata_props.add(key=TRACE_CHECK)
        elif kind == "::BatchNormalization":
            node.metadata_props.add(key="dropforge.unbiased_variance")


def restore_state(model: torch.nn.Module, graph: onnx.GraphProto) -> None:
    """Undoes two effects of tracing: it updates running statistics, and merges equal weights."""
    state = model.state_dict()

    def read(name: str, kind: int) -> onnx.TensorProto:
        value = state[name].contiguous()
        data = value.reshape(-1).view(torch.uint8).numpy().tobytes()
        return onnx.TensorProto(name=name, dims=value.shape, data_type=kind, raw_data=data)

    buffers = {name for name, _ in model.named_buffers()}
    kinds = {tensor.name: tensor.data_type for tensor in graph.initializer}
    for tensor in graph.initializer:
        if tensor.name in buffers and tensor.name in state:
            tensor.CopyFrom(read(tensor.name, tensor.data_type))
    for node in list(graph.node):
        if node.op_type != "Identity" or not {*node.input, *node.output} <= state.keys():
            continue
        if state[node.input[0]].data_ptr() != state[node.output[0]].data_ptr():
            graph.initializer.append(read(node.output[0], kinds[node.input[0]]))
            graph.node.remove(node)


def has_draws(proto: onnx.ModelProto) -> bool:
    """Whether the model draws random numbers other than in Dropout nodes."""
    return any(node.op_type.startswith("Random") for node in _walk(proto.graph))


def is_random(proto: onnx.ModelProto) -> bool:
    return has_draws(proto) or any(node.op_type == "Dropout" for node in _walk(proto.graph))


def _set_attributes(node: onnx.NodeProto, **values: float) -> None:
    kept = [attribute for attribute in node.attribute if attribute.name not in values]
    del node.attribute[:]
    node.attribute.extend(kept + [onnx.helper.make_attribute(*item) for item in values.items()])


def fix_draws(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with no dropout, whose random ops give the same constants as in `reference.py`."""
    fixed = onnx.ModelProto()
    fixed.CopyFrom(proto)
    for node in _walk(fixed.graph):
        if node.op_type == "Dropout":
            node.op_type = "Identity"
            del node.input[1:], node.output[1:], node.attribute[:]
        elif node.op_type.startswith("RandomUniform"):
            _set_attributes(node, low=UNIFORM_DRAW, high=UNIFORM_DRAW)
        elif node.op_type.startswith("RandomNormal"):
            _set_attributes(node, mean=NORMAL_DRAW, scale=0.0)
    return fixed


def list_trace_checks(proto: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [x for x in proto.graph.node if any(y.key == TRACE_CHECK for y in x.metadata_props)]


def expose_trace_checks(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with one output for each trace check, which is 0 unless that check would fail."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(proto)
    indices = dict.fromkeys(node.input[1] for node in list_trace_checks(proto))
    del exposed.graph.output[:]
    exposed.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, indices))
    return exposed


def to_source(proto: onnx.ModelProto, name: str, folder: Path) -> tuple[bytes, bytes | None]:
    """The `path` and `contents` of a `Request`. A model with external weights needs a real file."""
    contents = proto.SerializeToString()
    if not any(map(onnx.external_data_helper.uses_external_data, proto.graph.initializer)):
        return os.fsencode(f"<{name}>"), contents
    path = folder / "model.onnx"
    path.write_bytes(contents)
    return os.fsencode(path), None
