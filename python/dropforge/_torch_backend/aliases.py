"""Leaves to PyTorch the outputs that share memory with an input or with each other.

A module's outputs are all new tensors. A later write through one alias must show in the others, so
the module computes only the tensors that own the memory, and an *epilogue* takes the views again.
"""

import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from .evaluation import refuse
from .survey import Survey


def _find_owner(survey: Survey, node: Node) -> Node:
    """The node that made the memory of this one's result. For a tuple, that is the item's."""
    owner = node
    while node in survey.viewed:
        node = survey.viewed[node]
        if isinstance(survey.values[node], Tensor):
            owner = node
    return owner


class Epilogue:
    results: list[Node]
    """The nodes whose values the module must give: tensors, numbers and tuples of sizes."""
    run: Callable[..., Any]
    """Takes a list of the graph's inputs and a list of the `results`, and gives its outputs."""

    def __init__(self, graph: Graph, survey: Survey) -> None:
        self.results = []
        self._survey, self._graph = survey, Graph()
        self._copies: dict[Node, Node] = {}
        self._inputs = self._graph.placeholder("inputs")
        self._results = self._graph.placeholder("results")
        self._positions = {x: at for at, x in enumerate(graph.find_nodes(op="placeholder"))}
        output = graph.output_node()
        self._sharers = Counter(_find_owner(survey, x) for x in output.all_input_nodes)
        self._graph.output(map_arg(output.args[0], self._copy))
        self.run = GraphModule({}, self._graph).forward
        del self._survey, self._copies

    def _copy(self, node: Node) -> Node:
        if node not in self._copies:
            self._copies[node] = self._build(node)
        return self._copies[node]

    def _build(self, node: Node) -> Node:
        survey, graph = self._survey, self._graph
        if node in self._positions:
            return graph.call_function(operator.getitem, (self._inputs, self._positions[node]))
        owner = _find_owner(survey, node)
        if owner is node or (owner not in self._positions and self._sharers[owner] < 2):
            self.results.append(node)
            return graph.call_function(operator.getitem, (self._results, len(self.results) - 1))
        # An op in place gives its operand, and the module has already done its work.
        if survey.values[node] is survey.values[survey.viewed[node]]:
            return self._copy(survey.viewed[node])
        if survey.is_reshaped(node) or survey.is_reshaped(survey.viewed[node]):
            raise refuse(
                node, "an output shares this view, whose shape another op changes in place"
            )
        view = graph.node_copy(node, self._copy)
        view.meta = {}
        if node in survey.without_grad and isinstance(survey.values[node], Tensor):
            return graph.call_function(torch.detach, (view,))
        return view
