"""Questions about an ONNX graph's structure."""

import heapq
from collections.abc import Collection, Iterable, Iterator, Sequence

import onnx

from .._compiler import printable, quote

Node = onnx.NodeProto


def list_subgraphs(node: Node) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, and all those in their subgraphs."""
    for node in nodes:
        yield node
        for subgraph in list_subgraphs(node):
            yield from walk(subgraph.node)


def walk_model(model: onnx.ModelProto) -> Iterator[Node]:
    for body in (model.graph, *model.functions):
        yield from walk(body.node)


def list_reads(node: Node) -> list[str]:
    """The node's inputs, and the values that its subgraphs take from outside."""
    names = list(node.input)
    for subgraph in list_subgraphs(node):
        own = {value.name for value in (*subgraph.input, *subgraph.initializer)}
        own.update(name for inner in subgraph.node for name in inner.output)
        used = [name for inner in subgraph.node for name in list_reads(inner)]
        names += [name for name in used + [x.name for x in subgraph.output] if name not in own]
    return list(dict.fromkeys(filter(None, names)))


def get_name(node: Node) -> str:
    """An unnamed node goes by its first output, as in the compiler's messages."""
    return str(node.name or next(filter(None, node.output)))


def describe_node(node: Node) -> str:
    return f"node {quote(get_name(node))} ({printable(node.op_type)})"


class Graph:
    """A model's main graph, which can be cut into parts."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self._functions = {(x.domain, x.name): x for x in model.functions}
        self._nodes: Sequence[Node] = list(model.graph.node)
        self._reads = [list_reads(node) for node in self._nodes]
        self._producers = {x: at for at, node in enumerate(self._nodes) for x in node.output}

    def expand(self, nodes: Iterable[Node]) -> Iterator[Node]:
        """The nodes, and all those that they run in subgraphs and functions."""
        for node in walk(nodes):
            yield node
            if function := self._functions.get((node.domain, node.op_type)):
                yield from self.expand(function.node)

    def find_nodes(self, outputs: Iterable[str], given: Collection[str] = ()) -> list[Node]:
        """The nodes that compute `outputs` from the `given` values and the graph's inputs.

        They keep the file's order, except that each comes after those whose results it reads.
        """
        waiting: dict[int, set[int]] = {}
        users: dict[int, list[int]] = {}
        pending = [self._producers[name] for name in outputs if name in self._producers]
        while pending:
            if (at := pending.pop()) not in waiting:
                reads = (name for name in self._reads[at] if name not in given)
                waiting[at] = {self._producers[x] for x in reads if x in self._producers}
                pending += waiting[at]
                for producer in waiting[at]:
                    users.setdefault(producer, []).append(at)
        ready = sorted(at for at, producers in waiting.items() if not producers)
        order = []
        while ready:
            order.append(self._nodes[at := heapq.heappop(ready)])
            for user in users.get(at, ()):
                waiting[user].remove(at)
                if not waiting[user]:
                    heapq.heappush(ready, user)
        return order

    def extract(
        self, outputs: Sequence[str], given: Sequence[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        """The part of the model that computes `outputs` from the `given` values."""
        names = {value.name for value in given}
        nodes = self.find_nodes(outputs, names)
        made = {name for node in nodes for name in node.output}
        needed = {name for node in nodes for name in list_reads(node)}.union(outputs) - made
        whole = self.model.graph
        graph = onnx.helper.make_graph(
            nodes,
            "part",
            [value for value in given if value.name in needed],
            [onnx.helper.make_empty_tensor_value_info(name) for name in outputs],
            [x for x in whole.initializer if x.name in needed and x.name not in names],
            sparse_initializer=[x for x in whole.sparse_initializer if x.values.name in needed],
        )
        return onnx.ModelProto(
            ir_version=self.model.ir_version,
            opset_import=self.model.opset_import,
            functions=self.model.functions,
            graph=graph,
        )
