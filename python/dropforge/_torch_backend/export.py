"""Exports a graph as an ONNX model that takes and gives contiguous tensors, and changes none."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import SymInt, Tensor
from torch.fx import Graph, Node

from .._diagnostics import Error
from .._torch.translation import capture, to_onnx
from .evaluation import evaluate
from .flattening import get_example
from .layouts import Order, find_order, from_memory_order, to_memory_order, with_order
from .survey import Survey

_NUMBER_TYPES = {
    **dict.fromkeys((bool, torch.SymBool), torch.bool),
    **dict.fromkeys((int, SymInt), torch.int64),
    **dict.fromkeys((float, torch.SymFloat), torch.float64),
}


def _find_symbol(size: Any) -> object:
    """Dynamo's expression for a size that may vary, and None for anything else."""
    return size.node.expr if isinstance(size, SymInt) and size.node.expr.free_symbols else None


def list_symbolic_axes(node: Node) -> list[int]:
    shape = getattr(get_example(node), "shape", ())
    return [axis for axis, size in enumerate(shape) if _find_symbol(size) is not None]


@dataclass(frozen=True, eq=False)
class Input:
    """An input of the model. An integer travels as the second size of an empty tensor."""

    node: Node
    position: int
    """Among the graph's inputs."""
    order: Order

    def read(self, inputs: Sequence[Any]) -> Tensor:
        x = inputs[self.position]
        return to_memory_order(x, self.order) if isinstance(x, Tensor) else torch.empty(0, x)


def _to_tensor(value: Any, order: Order) -> Tensor:
    if isinstance(value, Tensor):
        return to_memory_order(value, order)
    if isinstance(value, tuple | list):
        return torch.stack([_to_tensor(item, None) for item in value])
    return torch.full((), value, dtype=_NUMBER_TYPES[type(value)])


class Export:
    inputs: list[Input]
    input_names: list[str]
    output_names: list[str]
    """The names of the `results`, and then of the new values of the `written` inputs."""
    orders: list[Order]
    """The layout in which eager PyTorch gives each of the `results`."""
    written: list[Input]
    model: bytes

    def __init__(
        self,
        graph: Graph,
        given: Sequence[Any],
        survey: Survey,
        results: Sequence[Node],
        sources: Collection[Node],
    ) -> None:
        """The model gives the values of `results`, and has gradients for the inputs `sources`."""
        self._nodes = graph.find_nodes(op="placeholder")
        self._choose_inputs(given)
        values = [survey.values[node] for node in results]
        self.orders = [find_order(x) if isinstance(x, Tensor) else None for x in values]
        self.written = [x for x in self.inputs if x.node in survey.written]
        self.input_names = [f"input.{x.node.name}" for x in self.inputs]
        self.output_names = [f"output.{node.name}" for node in results]
        self.output_names += [f"input.{x.node.name}.next" for x in self.written]

        def imitate_eager(node: Node, result: Any) -> Any:
            """A later `view` or write needs a new tensor to be one, and to have its layout."""
            if node not in survey.orders:
                return result
            result = with_order(result, survey.orders[node])
            return result.clone() if survey.values[node]._version > 0 else result

        def call(*tensors: Tensor) -> list[Tensor]:
            if any(x.real_tensor is not None for x in tensors):
                raise Error("the export of this graph would hold only for one input's values")
            self._note_sizes(tensors)
            with torch.set_grad_enabled(has_grad):
                values = evaluate(graph, self._receive(tensors, given), imitate_eager)
            for x in self.written:
                if values[x.node]._version == 0:
                    raise Error(f"the export loses an op's write to the input {x.node.name}")
            outputs = list(map(_to_tensor, map(values.get, results), self.orders))
            return outputs + [to_memory_order(values[x.node], x.order) for x in self.written]

        has_grad = torch.is_grad_enabled()
        examples = [
            torch.empty(like.shape, dtype=like.dtype, requires_grad=x.node in sources)
            for x, like in ((x, x.read(given)) for x in self.inputs)
        ]
        with torch.enable_grad():
            program = capture(torch.nn.Module(), examples, self._axes, call=call)
        with torch.no_grad():  # The exporter's type promotion fails on ops that autograd records.
            proto = to_onnx(program, self.input_names, self.output_names)
        # The export finds further writes, such as BatchNorm's.
        for output in proto.graph.output[len(self.output_names) :]:
            self.written.append(
                self.inputs[self.input_names.index(output.name.removesuffix(".next"))]
            )
            self.output_names.append(output.name)
        self.model = proto.SerializeToString()
        self._check_guards = self._compile_guards()

    def serves(self, given: Sequence[Any]) -> bool:
        """Whether the model also holds for these inputs, which have passed Dynamo's guards."""
        if any(given[position] != value for position, value in self._fixed.items()):
            return False
        if any(isinstance(n := given[x.position], int) and n < 0 for x in self.inputs):
            return False
        shapes = [x.read(given).shape for x in self.inputs]
        pairs = zip(shapes, self._axes, strict=True)
        return self._check_guards([shape[axis] for shape, axes in pairs for axis in axes])

    def _choose_inputs(self, given: Sequence[Any]) -> None:
        self.inputs = []
        self._axes: list[list[int]] = []
        self._fixed: dict[int, Any] = {}
        self._sizes: dict[object, tuple[int, int]] = {}
        """For each of Dynamo's symbols, an input's position and the axis of that size."""
        used = [(at, node) for at, node in enumerate(self._nodes) if node.users]
        for position, node in used:
            if isinstance(x := given[position], Tensor):
                order, axes = find_order(x), list_symbolic_axes(node)
                self.inputs.append(Input(node, position, order))
                self._axes.append([order.index(axis) if order else axis for axis in axes])
                for axis in axes:
                    symbol = _find_symbol(get_example(node).shape[axis])
                    self._sizes.setdefault(symbol, (position, axis))
        for position, node in used:
            x = given[position]
            if isinstance(x, Tensor) or _find_symbol(get_example(node)) in self._sizes:
                continue
            if type(x) not in _NUMBER_TYPES:
                raise Error(f"the input {node.name} is a {type(x).__name__}, and not a tensor")
            if type(x) is int and x >= 2:  # An export takes any size to be at least 2.
                self.inputs.append(Input(node, position, None))
                self._axes.append([1])
            else:
                self._fixed[position] = x

    def _receive(self, tensors: Sequence[Tensor], given: Sequence[Any]) -> list[Any]:
        """The graph's inputs, from the model's."""
        inputs: list[Any] = [self._fixed.get(position) for position in range(len(given))]
        for x, tensor in zip(self.inputs, tensors, strict=True):
            if isinstance(given[x.position], Tensor):
                own = tensor.clone() if x in self.written else tensor
                inputs[x.position] = from_memory_order(own, x.order)
            else:
                inputs[x.position] = tensor.shape[1]

        def read_size(size: SymInt) -> Any:
            position, axis = self._sizes[_find_symbol(size)]
            return inputs[position].shape[axis]

        for position, node in enumerate(self._nodes):
            example = get_example(node)
            if _find_symbol(example) in self._sizes:
                inputs[position] = read_size(example)
            for axis in list_symbolic_axes(node) if node.users else ():
                torch._check(inputs[position].shape[axis] == read_size(example.shape[axis]))
        return inputs

    def _note_sizes(self, tensors: Sequence[Tensor]) -> None:
        pairs = zip(tensors, self._axes, strict=True)
        self._symbols = [x.shape[axis] for x, axes in pairs for axis in axes]

    def _compile_guards(self) -> Callable[[list[int]], bool]:
        """Decomposing an op may assume more about sizes than Dynamo did, which saw it whole."""
        fixed = {at: size for at, size in enumerate(self._symbols) if isinstance(size, int)}
        shapes: Any = next((x.node.shape_env for x in self._symbols if isinstance(x, SymInt)), None)
        guards = shapes and shapes.produce_guards_expression(self._symbols, ignore_static=False)
        return lambda sizes: (
            all(sizes[at] == size for at, size in fixed.items())
            and (not guards or shapes.evaluate_guards_expression(guards, sizes))
        )
