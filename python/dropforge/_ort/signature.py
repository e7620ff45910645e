"""Describes a model as ONNX Runtime does: in the file's own terms, and not the compiler's."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from .._session_base import TensorSpec

NodeArg = TensorSpec

_DECLARED_SHAPES = "onnx.declared_shapes"
_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def to_model_metadata(metadata: Mapping[str, str]) -> ModelMetadata:
    custom = {key: value for key, value in metadata.items() if key != _DECLARED_SHAPES}
    fields = ("producer_name", "graph_name", "domain", "doc_string", "graph_doc_string")
    producer, graph, domain, text, graph_text = (custom.pop(f"onnx.{x}", "") for x in fields)
    has_version = re.fullmatch(r"-?[0-9]+", custom.get("onnx.model_version", ""))
    version = int(custom.pop("onnx.model_version")) if has_version else _NO_VERSION
    return ModelMetadata(producer, graph, domain, text, graph_text, version, custom)


def to_declared_sizes(specs: Sequence[TensorSpec], metadata: Mapping[str, str]) -> list[NodeArg]:
    """Give each symbolic size the name that the file has for it, or `None` if it has none.

    Programs act on these names. Optimum evaluates them to allocate outputs, and its exporter fixes
    the size of an axis whose name it does not know.
    """
    declared = json.loads(metadata.get(_DECLARED_SHAPES, "{}"))
    names = {size for shape in declared.values() for size in shape}

    def rename(spec: TensorSpec) -> NodeArg:
        shape = declared.get(spec.name, [])
        if len(shape) != len(spec.shape):
            shape = [None] * len(spec.shape)
        sizes = [
            size if isinstance(size, int) or (own is None and size in names) else own
            for size, own in zip(spec.shape, shape, strict=True)
        ]
        return replace(spec, shape=sizes)

    return [rename(spec) for spec in specs]
