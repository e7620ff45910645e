"""Finds the node that makes outputs differ, or shows that only rounding does.

A *probe* is a module that gives intermediate tensors too. One probe gives them all, and ONNX
Runtime then runs each node alone on the probe's own operands. So a node is not blamed for a small
difference that it only magnifies. That probe is fused less than the real module, so if it does not
show the difference, a bisection follows with probes that are the module cut short.
"""

import bisect
import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._compiler import quote
from .._sequences import Value
from .graph import Node, describe_node, list_reads
from .reference import ReferenceFailure
from .subject import Subject, Values, is_quantizing, is_random
from .tolerance import (
    Difference,
    get_precision,
    is_float,
    make_nudge,
    measure_sizes,
)

_NUDGED_PAIRS = 3
_LARGE_WEIGHT = 1 << 16
_FUNCTION_ERROR = 1e-6
"""The absolute error of a function such as Sigmoid or GELU, for operands of 1 or more."""


@dataclass(frozen=True)
class Finding:
    is_fault: bool
    node: Node | None = None
    text: str = ""


def _find(node: Node, name: str, difference: Difference, is_fault: bool, note: str) -> Finding:
    text = f"first at {describe_node(node)}{note}.\nIts output {quote(name)}: {difference.locate()}"
    return Finding(is_fault, node, text)


class Search:
    def __init__(self, subject: Subject, outputs: Values) -> None:
        """`outputs` has the module's values for the outputs that are outside their tolerance."""
        self._subject, self._graph, self._outputs = subject, subject.graph, outputs
        self._nodes = self._graph.find_nodes(outputs)
        wanted = subject.open_reference(self._list_results()).run(subject.inputs)
        self._wanted = {
            name: x for name, x in wanted.items() if isinstance(x, np.ndarray) or name in outputs
        }
        self._probe = subject.run_probe(self._wanted)
        self._precision = max(subject.find_precision(self._nodes), get_precision(*wanted.values()))

    def _list_results(self) -> list[str]:
        """Every value that is read, except constants and what is computed from large weights.

        To expose those would copy the weights, and keep the compiler from packing them.
        """
        sizes = {x.name: math.prod(x.dims) for x in self._graph.model.graph.initializer}
        sizes = {name: size for name, size in sizes.items() if name not in self._subject.inputs}
        hidden = set()
        for node in self._nodes:
            if all(name in sizes for name in list_reads(node)):
                operands = [sizes[name] for name in list_reads(node)]
                size = max(operands + [math.prod(x.t.dims) for x in node.attribute], default=0)
                sizes |= dict.fromkeys(node.output, size)
                if size > _LARGE_WEIGHT or node.op_type == "Constant":
                    hidden.update(node.output)
        read = {name for node in self._nodes for name in list_reads(node)} - hidden
        made = [name for node in self._nodes for name in node.output if name in read]
        return list(dict.fromkeys([*made, *self._outputs]))

    def run(self) -> Finding:
        for node in self._nodes:
            if fault := self._judge(node, self._probe, self._probe):
                return _find(node, *fault, is_fault=True, note="")
        if not self._find_unexplained(self._outputs):
            return self._find_magnifier()
        return self._bisect()

    def _judge(
        self, node: Node, operands: Values, results: Values
    ) -> tuple[str, Difference] | None:
        """The first of the node's `results` that ONNX Runtime does not get from the `operands`."""
        names = [name for name in node.output if name in results]
        if not names or is_random(self._graph, [node]):
            return None
        tensors = {x: value for x, value in operands.items() if isinstance(value, np.ndarray)}
        known = tensors.keys() - set(node.output) - self._subject.inputs.keys()
        part = self._graph.find_nodes(names, known)
        reads = [name for inner in part for name in list_reads(inner)]
        # A node that makes a sequence is run with its reader, and may make a known tensor too.
        known -= {name for inner in part for name in inner.output}
        given = {name: tensors[name] for name in reads if name in known}
        feed = {x: value for x, value in self._subject.inputs.items() if x in reads} | given
        if is_random(self._graph, part):
            return None
        reference = self._subject.open_reference(names, given)
        wanted = reference.run(feed)
        precision = max(
            self._subject.find_precision(part), get_precision(*feed.values(), *wanted.values())
        )

        @functools.cache
        def run_nudged() -> list[dict[str, Value]]:
            """Opposite nudges come in pairs, so that one crosses any threshold that is near."""
            runs = []
            for seed in range(_NUDGED_PAIRS):
                for sign in (1, -1):
                    nudge = make_nudge(precision, sign, seed)
                    with contextlib.suppress(ReferenceFailure):
                        runs.append(reference.run({x: nudge(value) for x, value in feed.items()}))
            return runs

        for name in names:
            difference = Difference(results[name], wanted[name])
            if not difference.largest or difference.is_within(precision):
                continue
            floor = self._find_floor(part, list(feed.values()), wanted[name])
            if not difference.is_within(precision, floor) and not difference.is_within_nudges(
                precision, floor, [run[name] for run in run_nudged()]
            ):
                return name, difference
        return None

    def _find_floor(self, part: Sequence[Node], operands: Sequence[Value], result: Value) -> float:
        """The absolute difference that is allowed in a result, however small that is."""
        if not isinstance(result, np.ndarray):
            return 0
        if not is_float(result.dtype):  # A quantised value may round to the next code.
            return 1 if is_quantizing(self._graph, part) and result.dtype != np.bool_ else 0
        largest = max((float(measure_sizes(x).max(initial=0)) for x in operands), default=0)
        return _FUNCTION_ERROR * min(largest, 1)

    def _find_unexplained(self, values: Values) -> tuple[str, Difference] | None:
        """A value that is much further from ONNX Runtime's than the first probe's is."""
        for name, value in values.items():
            difference = Difference(value, self._wanted[name])
            if not difference.is_within(self._precision) and not difference.is_as_small_as(
                Difference(self._probe[name], self._wanted[name])
            ):
                return name, difference
        return None

    def _find_magnifier(self) -> Finding:
        """The first node whose result is outside its type's tolerance, though no node is wrong."""
        for node in self._nodes:
            for name in filter(self._wanted.__contains__, node.output):
                difference = Difference(self._probe[name], self._wanted[name])
                if not difference.is_within(get_precision(self._wanted[name])):
                    if is_random(self._graph, [node]):
                        return Finding(is_fault=False)
                    return _find(node, name, difference, is_fault=False, note="")
        return Finding(is_fault=False)

    def _run_first(self, count: int) -> Values:
        """Runs a module of the first `count` nodes, for the values that the others need."""
        if count == len(self._nodes):
            return self._outputs
        needed = {name for node in self._nodes[count:] for name in list_reads(node)}
        needed.update(self._outputs)
        made = [name for node in self._nodes[:count] for name in node.output]
        like = {x: self._wanted[x] for x in made if x in needed and x in self._wanted}
        return self._subject.run_probe(like) if like else {}

    def _bisect(self) -> Finding:
        run_first = functools.cache(self._run_first)
        count = bisect.bisect_left(
            range(len(self._nodes)),
            True,
            1,
            key=lambda x: bool(self._find_unexplained(run_first(x))),
        )
        node, results = self._nodes[count - 1], run_first(count)
        unexplained = self._find_unexplained(results)
        assert unexplained  # The bisection ends at a count for which this holds.
        operands = {**self._probe, **run_first(count - 1)}
        if unexplained[0] in node.output and not self._judge(node, operands, results):
            return _find(node, *unexplained, is_fault=False, note="")
        note = ", but only when it is optimised together with the nodes before it"
        return _find(node, *unexplained, is_fault=True, note=note)
