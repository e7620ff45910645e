"""Models of one op or a few, from ONNX's text syntax, and seeded values for them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
rng = np.random.default_rng(0)


@dataclass
class Case:
    model: onnx.ModelProto
    inputs: Mapping[str, Array]


Builder = Callable[[], Case]


def build(builder: Builder) -> Case:
    """The case, with numbers that do not depend on the cases that were built before it."""
    rng.bit_generator.state = np.random.PCG64(0).state
    return builder()


def case(
    nodes: str,
    inputs: Mapping[str, Array],
    symbols: Mapping[str, Mapping[int, str]] | None = None,
    opset: int = 20,
    **constants: Array,
) -> Case:
    """A model from nodes in ONNX's text syntax. Its outputs are the values that nothing reads.

    An input has its array's shape, but for the axes that `symbols` names.
    """
    graph = onnx.parser.parse_graph(f"case () => () {{ {nodes} }}")
    for name, x in inputs.items():
        named = (symbols or {}).get(name, {})
        shape = [named.get(axis, size) for axis, size in enumerate(x.shape)]
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.input.append(helper.make_tensor_value_info(name, kind, shape))
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in constants.items())
    read = {name for node in graph.node for name in node.input}
    unread = [name for node in graph.node for name in node.output if name not in read]
    graph.output.extend(map(helper.make_empty_tensor_value_info, unread))
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
    return Case(onnx.shape_inference.infer_shapes(model, strict_mode=True), inputs)


def normal(*shape: int) -> Array:
    return rng.standard_normal(shape, np.float32)


def uniform(low: float, high: float, *shape: int) -> Array:
    return rng.uniform(low, high, shape).astype(np.float32)


def below(limit: int, *shape: int) -> Array:
    return rng.integers(limit, size=shape)


def weight(*shape: int) -> Array:
    return normal(*shape) * np.float32((shape[0] / np.prod(shape)) ** 0.5)


def distinct(*shape: int) -> Array:
    """Values in [0, 1) with no ties, so that only one order is right."""
    count = int(np.prod(shape))
    return (rng.permutation(count).reshape(shape) / count).astype(np.float32)


def boxes(count: int, extent: float) -> Array:
    """Pairs of corners within a square."""
    corner = uniform(0, 0.7 * extent, count, 2)
    return np.hstack([corner, corner + uniform(0.05 * extent, 0.3 * extent, count, 2)])


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def floats(*values: float) -> Array:
    return np.array(values, np.float32)
