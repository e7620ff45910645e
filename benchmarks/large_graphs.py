"""Graphs of any size, with structures on which a compiler's time tends to grow superlinearly."""

from collections.abc import Callable

import numpy as np
import onnx

UNARY = ("Relu", "Neg", "Tanh", "Abs")


def _parse(nodes: list[str], outputs: list[str], inputs: str = "float[8,8] v0") -> onnx.ModelProto:
    results = ", ".join(f"float[] {name}" for name in outputs)
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g ({inputs}) => ({results}) {{'
        + "\n".join(nodes)
        + "}"
    )


def _add_weights(model: onnx.ModelProto, count: int, *shape: int) -> onnx.ModelProto:
    values = np.random.default_rng(0).normal(0, 0.1, (count, *shape)).astype(np.float32)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(value, f"w{index}") for index, value in enumerate(values)
    )
    return model


def chain(size: int) -> onnx.ModelProto:
    return _parse([f"v{i + 1} = {UNARY[i % 4]}(v{i})" for i in range(size)], [f"v{size}"])


def diamonds(size: int) -> onnx.ModelProto:
    nodes = [f"a{i} = Tanh(v{i}) v{i + 1} = Add(a{i}, v{i})" for i in range(size // 2)]
    return _parse(nodes, [f"v{size // 2}"])


def layers(size: int) -> onnx.ModelProto:
    nodes = [
        f"a{i} = MatMul(v{i}, w{i}) b{i} = Tanh(a{i}) v{i + 1} = Add(b{i}, v{i})"
        for i in range(size // 3)
    ]
    model = _parse(nodes, [f"v{size // 3}"], "float[batch,8] v0")
    return _add_weights(model, size // 3, 8, 8)


def _branches(size: int) -> tuple[list[str], list[str]]:
    return [f"a{i} = Mul(v0, w{i})" for i in range(size)], [f"a{i}" for i in range(size)]


def concat(size: int) -> onnx.ModelProto:
    nodes, names = _branches(size)
    return _add_weights(_parse([*nodes, f"y = Concat<axis=0>({', '.join(names)})"], ["y"]), size, 8)


def total(size: int) -> onnx.ModelProto:
    nodes, names = _branches(size)
    return _add_weights(_parse([*nodes, f"y = Sum({', '.join(names)})"], ["y"]), size, 8)


def outputs(size: int) -> onnx.ModelProto:
    return _add_weights(_parse(*_branches(size)), size, 8)


def views(size: int) -> onnx.ModelProto:
    ops = ("Transpose", "Flatten", "Softmax", "Identity")
    return _parse([f"v{i + 1} = {ops[i % 4]}(v{i})" for i in range(size)], [f"v{size}"])


def skips(size: int) -> onnx.ModelProto:
    """As in a U-Net, half of all values are alive at once."""
    half = size // 2
    down = [f"v{i + 1} = Softmax(v{i})" for i in range(half)]
    up = [f"v{half + i + 1} = MatMul(v{half + i}, v{half - i})" for i in range(half)]
    return _parse(down + up, [f"v{2 * half}"])


GRAPHS: dict[str, Callable[[int], onnx.ModelProto]] = {
    make.__name__: make for make in (chain, diamonds, layers, concat, total, outputs, views, skips)
}
