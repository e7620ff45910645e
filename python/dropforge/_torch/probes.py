"""Derives variants of an exported model, to be compared with PyTorch."""

import os
from collections.abc import Iterator
from pathlib import Path

import onnx

from .onnx_ops import TRACE_CHECK
from .reference import NORMAL_DRAW, UNIFORM_DRAW


def _walk(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _walk(attribute.g)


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
