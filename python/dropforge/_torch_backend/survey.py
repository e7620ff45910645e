"""Runs a graph on fake tensors, to learn the facts of eager PyTorch that ONNX has no place for."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from .._diagnostics import Error
from .evaluation import evaluate
from .layouts import Order, find_order

_TYPES = {
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.bool, torch.uint8),
    *(torch.int8, torch.int16, torch.int32, torch.int64, torch.uint16, torch.uint32, torch.uint64),
}


def _check_tensor(what: str, x: Tensor) -> None:
    if x.device.type != "cpu":
        raise Error(f"{what} is on the device {x.device}, but the back end runs only on the CPU")
    if x.layout != torch.strided or x.is_nested:
        raise Error(f"{what} is a sparse or nested tensor, but the back end takes only dense ones")
    if x.dtype not in _TYPES:
        raise Error(f"{what} has the type {x.dtype}, which the back end does not have")


def _list_storages(value: Any) -> set[int]:
    return {x.untyped_storage()._cdata for x in pytree.tree_leaves(value) if isinstance(x, Tensor)}


def _describe(x: Tensor) -> object:
    return str((x.shape, x.stride(), x.storage_offset())), _list_storages(x)


class Survey:
    """What one eager call of a graph does, for inputs with the sizes and strides of the given."""

    values: dict[Node, Any]
    """Each node's fake value, as the call leaves it."""
    viewed: dict[Node, Node]
    """For a node whose result shares the memory of an operand, that operand."""
    orders: dict[Node, Order]
    """The layout of each result that is a new tensor."""
    without_grad: set[Node]
    """The nodes that ran while gradients were off."""
    written: list[Node]
    """The inputs that are changed in place. PyTorch does not count BatchNorm's statistics."""
    ends_with_grad: bool

    def __init__(self, graph: Graph, inputs: Sequence[Any]) -> None:
        self.values, self.viewed, self.orders, self.without_grad = {}, {}, {}, set()
        self._leaves: dict[Tensor, Node] = {}
        placeholders = graph.find_nodes(op="placeholder")
        mode = FakeTensorMode(shape_env=ShapeEnv())
        with mode, torch.set_grad_enabled(torch.is_grad_enabled()):
            for node, x in zip(placeholders, inputs, strict=True):
                self.values[node] = self._imitate(node, x) if isinstance(x, Tensor) else x
            tensors = {node: x for node, x in self.values.items() if isinstance(x, Tensor)}
            versions = {node: x._version for node, x in tensors.items()}
            self._layouts = {node: _describe(x) for node, x in tensors.items()}
            self._histories = {node: x._base.grad_fn for node, x in tensors.items()}
            evaluate(graph, list(self.values.values()), self._observe)
            self.ends_with_grad = torch.is_grad_enabled()
        self.written = [node for node, x in tensors.items() if x._version != versions[node]]
        for node in self.written:
            if self.is_reshaped(node):
                raise Error(
                    f"the graph changes the shape or the storage of its input {node.name} in "
                    "place, which a compiled module cannot do; compute a new tensor"
                )

    def _imitate(self, node: Node, x: Tensor) -> Tensor:
        """The fake is no leaf, so that the graph may change it in place."""
        _check_tensor(f"the input {node.name}", x)
        if type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            raise Error(f"the input {node.name} is a {type(x).__name__}, and not a plain tensor")
        extent = 1 + sum(
            max(size - 1, 0) * step for size, step in zip(x.shape, x.stride(), strict=True)
        )
        leaf = torch.empty(extent, dtype=x.dtype, requires_grad=x.requires_grad)
        self._leaves[leaf] = node
        with torch.enable_grad():
            return leaf.clone().as_strided(x.shape, x.stride())

    def _observe(self, node: Node, result: Any) -> Any:
        for x in pytree.tree_leaves(result):
            if isinstance(x, Tensor):
                _check_tensor("its result", x)
                if x.requires_grad and x.is_leaf and x._base is None:
                    raise Error("it makes a leaf that requires a gradient")
                if isinstance(x.grad_fn, torch.autograd.function.BackwardCFunction):
                    raise Error("it has a backward of its own")
        if "as_strided" in str(node.target):
            raise Error("its result depends on how its operand lies in memory")
        if node.kwargs.get("sparse") or (
            node.target is torch.nn.functional.embedding and any(node.args[5:])
        ):
            raise Error("the back end has neither sparse gradients nor scale_grad_by_freq")
        storages = _list_storages(result)
        shared = (x for x in node.all_input_nodes if storages & _list_storages(self.values[x]))
        if (operand := next(shared, None)) is not None:
            self.viewed[node] = operand
        elif isinstance(result, Tensor):
            self.orders[node] = find_order(result)
        if isinstance(result, Tensor):
            self._layouts[node] = _describe(result)
        if not torch.is_grad_enabled():
            self.without_grad.add(node)
        self.values[node] = result
        return result

    def is_reshaped(self, node: Node) -> bool:
        """Whether a later op, such as `t_`, has changed the layout of the tensor in place."""
        return node in self._layouts and self._layouts[node] != _describe(self.values[node])

    def find_sources(self, node: Node) -> set[Node]:
        """The inputs to which autograd would pass a gradient of the node's last value.

        For an input, that is empty unless autograd has recorded a write to it.
        """
        x = self.values[node]
        if not isinstance(x, Tensor):
            return set()
        if node in self._histories and x._base.grad_fn is self._histories[node]:
            return set()
        pending, seen, sources = [x.grad_fn], {None}, set()
        while pending:
            if (step := pending.pop()) not in seen:
                seen.add(step)
                pending += [earlier for earlier, _ in step.next_functions]
                if hasattr(step, "variable"):
                    sources.add(self._leaves[step.variable])
        return sources
