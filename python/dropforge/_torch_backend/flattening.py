"""Rewrites Dynamo's graph so that it has only inputs, plain calls and outputs."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from .evaluation import refuse
from .substitutes import SUBSTITUTES

_CHECKPOINTS = ("tag_activation_checkpoint", "wrap_activation_checkpoint")
_ARITHMETIC = {
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.neg),
    *(operator.iadd, operator.isub, operator.imul, operator.itruediv),
}


def get_example(node: Node) -> Any:
    """Dynamo's fake value for the node, whose sizes may be symbolic."""
    return node.meta.get("example_value")


@dataclass
class FlatGraph:
    graph: Graph = field(default_factory=Graph)
    constants: list[Tensor] = field(default_factory=list)
    """The tensors that the graph held as attributes. They are further inputs, after Dynamo's."""
    floats: list[int] = field(default_factory=list)
    """The inputs that Dynamo passes as tensors, but that the graph takes as Python floats."""


def _lift(flat: FlatGraph, constant: Tensor) -> Node:
    """Makes a tensor an input, so that no module holds a copy that could go stale."""
    inputs = flat.graph.find_nodes(op="placeholder")
    with flat.graph.inserting_after(inputs[-1]) if inputs else flat.graph.inserting_before():
        lifted = flat.graph.placeholder(f"constant{len(flat.constants)}")
    lifted.meta["example_value"] = constant
    flat.constants.append(constant)
    return lifted


def _inline(flat: FlatGraph, module: GraphModule, inputs: Sequence[Any]) -> Any:
    """Copies the module's ops into `flat`, and gives its outputs."""
    copies = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
    for node in module.graph.nodes:
        if node.op == "placeholder":
            continue
        args = map_arg(node.args, copies.__getitem__)
        if node.op == "output":
            return args[0]
        if node.op == "get_attr":
            value = operator.attrgetter(node.target)(module)
            copies[node] = _lift(flat, value) if isinstance(value, Tensor) else value
        elif node.op == "call_module":
            raise refuse(node, "it is a whole module, since inline_inbuilt_nn_modules is off")
        elif isinstance(node.target, torch._ops.HigherOrderOperator):
            if node.target.name() == "autograd_function_apply":
                raise refuse(node, "a torch.autograd.Function has a backward of its own")
            if node.target.name() not in _CHECKPOINTS:
                raise refuse(node, "it runs a graph of its own")
            copies[node] = _inline(flat, args[0], args[1:])
        elif node.target is operator.getitem and isinstance(args[0], tuple | list):
            copies[node] = args[0][args[1]]
        else:
            copies[node] = flat.graph.node_copy(node, copies.__getitem__)
    raise AssertionError("a graph ends with its outputs")


def _is_only_operand(number: Node) -> bool:
    """Whether a float only takes part in arithmetic that a scalar tensor can do in its place."""

    def accepts(user: Node) -> bool:
        result = get_example(user)
        if isinstance(result, Tensor):
            return bool(result.is_floating_point())
        return isinstance(result, torch.SymFloat) and _is_only_operand(user)

    return all(user.target in _ARITHMETIC and accepts(user) for user in number.users)


def _cast_for_readers(number: Node) -> None:
    """Gives each reader the type that a Python float would have taken."""
    for user in list(number.users):
        if not isinstance(result := get_example(user), Tensor):
            _cast_for_readers(user)
            continue
        with number.graph.inserting_before(user):
            user.replace_input_with(number, number.graph.call_method("to", (number, result.dtype)))


def _unwrap_floats(flat: FlatGraph) -> None:
    """Dynamo passes a float that may change as a tensor, whose `item()` the graph reads.

    It stays a tensor if it can. Otherwise each of its values gets a specialisation.
    """
    for position, node in enumerate(flat.graph.find_nodes(op="placeholder")):
        items = list(node.users)
        is_wrapped = getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
        if not is_wrapped or not items or any(item.target != "item" for item in items):
            continue
        if all(map(_is_only_operand, items)):
            for item in items:
                _cast_for_readers(item)
        else:
            flat.floats.append(position)
        for item in items:
            item.replace_all_uses_with(node)
            flat.graph.erase_node(item)


def flatten(module: GraphModule) -> FlatGraph:
    flat = FlatGraph()
    inputs = [flat.graph.node_copy(x) for x in module.graph.find_nodes(op="placeholder")]
    outputs = tuple(_inline(flat, module, inputs))
    # An export needs an input, and a graph such as `torch.arange(3)` reads none.
    if not any(x.users and getattr(get_example(x), "ndim", 0) for x in inputs):
        flat.graph.call_method("numel", (_lift(flat, torch.empty(0)),))
    flat.graph.output(outputs)
    _unwrap_floats(flat)
    for node in flat.graph.nodes:
        node.meta.pop("grapharg", None)  # It holds the first call's tensor.
        if node.op == "call_function":
            node.target = SUBSTITUTES.get(node.target, node.target)
        elif node.op == "call_method" and node.target == "item":
            # The export would take the method's result for a constant.
            node.op, node.target = "call_function", torch.ops.aten.item.default
    return flat
