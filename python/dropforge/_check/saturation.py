"""Keeps ONNX Runtime's 8-bit products exact.

Without VNNI, its kernels for unsigned activations and signed weights saturate. Its own cure is an
optimisation, and the reference runs without those. So this makes such weights unsigned.
"""

import onnx
from onnx import TensorProto, helper

_POSITIONS = {
    "ConvInteger": (2, 1, 3),
    "DynamicQuantizeMatMul": (None, 1, 3),
    "MatMulInteger": (2, 1, 3),
    "MatMulIntegerToFloat": (4, 1, 5),
    "QAttention": (6, 1, 7),
    "QGemm": (2, 3, 5),
    "QLinearConv": (2, 3, 5),
    "QLinearMatMul": (2, 3, 5),
}
"""Among each op's inputs: the activations' zero point, the weights, and the weights' zero point."""


def _find_types(graph: onnx.GraphProto) -> dict[str, int]:
    types = {x.name: x.type.tensor_type.elem_type for x in (*graph.input, *graph.value_info)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "DynamicQuantizeLinear":
            types[node.output[0]] = TensorProto.UINT8
    return types


def _make_unsigned(name: str, result: str) -> list[onnx.NodeProto]:
    """Nodes that add 128 to the int8 value `name`. An empty name stands for zero."""
    wide, offset, moved = (f"{result}:{step}" for step in ("wide", "offset", "moved"))
    value = helper.make_tensor("", TensorProto.INT32, [], [128])
    nodes = [helper.make_node("Constant", [], [offset], value=value)]
    if name:
        nodes.append(helper.make_node("Cast", [name], [wide], to=TensorProto.INT32))
        nodes.append(helper.make_node("Add", [wide, offset], [moved]))
    last = moved if name else offset
    return [*nodes, helper.make_node("Cast", [last], [result], to=TensorProto.UINT8)]


def avoid_saturation(model: onnx.ModelProto) -> onnx.ModelProto:
    """An equivalent model. Only the main graph's nodes change."""
    if not any(node.op_type in _POSITIONS for node in model.graph.node):
        return model
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    types, added = _find_types(model.graph), []
    for node in copy.graph.node:
        if node.op_type not in _POSITIONS:
            continue
        activations_zero, weights, zero = _POSITIONS[node.op_type]
        inputs = [*node.input, *[""] * (zero + 1 - len(node.input))]
        is_unsigned = activations_zero is None or TensorProto.UINT8 in (
            types.get(inputs[0]),
            types.get(inputs[activations_zero]),
        )
        if is_unsigned and types.get(inputs[weights]) == TensorProto.INT8:
            for position in (weights, zero):
                result = f"{node.output[0]}:unsigned:{position}"
                added += _make_unsigned(inputs[position], result)
                inputs[position] = result
            node.input[:] = inputs
    copy.graph.node.extend(added)  # ONNX Runtime sorts the nodes itself.
    return copy
