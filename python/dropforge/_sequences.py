"""Rebuilds a model's sequences and optionals from the tensors that a module gives for them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import onnx

Value = NDArray[Any] | list[NDArray[Any]] | None
"""A tensor, a sequence or an empty optional."""


def is_sequence(kind: "onnx.TypeProto") -> bool:
    content = kind.optional_type.elem_type if kind.HasField("optional_type") else kind
    return bool(content.HasField("sequence_type"))


def assemble_output(
    name: str, results: Mapping[str, NDArray[Any]], *, is_sequence: bool, is_optional: bool
) -> Value:
    """The graph's output called `name`, from all of a module's `results`."""
    if name in results:
        return list(results[name]) if is_sequence else results[name]
    if f"{name}[shapes]" in results:
        shapes = results[f"{name}[shapes]"]
        parts = np.split(results[f"{name}[elements]"], shapes.prod(axis=1).cumsum())
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]
    if f"{name}[]" in results and is_optional:
        return None
    items: list[NDArray[Any]] = []
    while (item := results.get(f"{name}[{len(items)}]")) is not None:
        items.append(item)
    return items
