"""A graph, compiled for the calls that one export holds for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph

from .._diagnostics import Error
from .aliases import Epilogue
from .export import Export, Input
from .layouts import from_memory_order
from .passes import Passes
from .survey import Survey


def _find_extent(x: Tensor) -> tuple[int, int]:
    """The address of the first byte, and of the one after the last."""
    last = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return x.data_ptr(), x.data_ptr() + (last + 1) * x.element_size() * (x.numel() > 0)


def _overlap(x: Tensor, y: Tensor) -> bool:
    starts, ends = zip(_find_extent(x), _find_extent(y), strict=True)
    return bool(max(starts) < min(ends))


class Specialisation:
    def __init__(self, graph: Graph, inputs: Sequence[Any], options: Mapping[str, Any]) -> None:
        survey = Survey(graph, inputs)
        epilogue = Epilogue(graph, survey)
        sources = {x: survey.find_sources(x) for x in (*epilogue.results, *survey.written)}
        export = Export(graph, inputs, survey, epilogue.results, set().union(*sources.values()))
        self.serves = export.serves
        self._inputs, self._written, self._orders = export.inputs, export.written, export.orders
        self._kinds = [type(survey.values[node]) for node in epilogue.results]
        self._finish = epilogue.run
        self._ends_with_grad = survey.ends_with_grad

        names = {x.node: name for x, name in zip(export.inputs, export.input_names, strict=True)}
        nodes = [*epilogue.results, *(x.node for x in export.written)]
        named_sources = {
            name: {names[source] for source in sources.get(node, ())}
            for name, node in zip(export.output_names, nodes, strict=True)
        }
        overwritten = {names[x.node] for x in export.written}
        self._has_gradients = any(sources.values())
        self._passes = Passes(export.model, named_sources, overwritten, options) if nodes else None

    def run(self, inputs: Sequence[Any]) -> Any:
        # The graph may switch gradients on or off itself, and may leave them so.
        with torch.set_grad_enabled(self._has_gradients or torch.is_grad_enabled()):
            tensors = [x.read(inputs) for x in self._inputs]
            if self._written:
                self._refuse_overlaps(inputs)
            outputs = self._passes.run(tensors) if self._passes else ()
            for x, new in zip(self._written, outputs[len(self._orders) :], strict=True):
                self._write(x, inputs, new)
            results = list(map(self._to_result, outputs, self._orders, self._kinds))
            outputs = self._finish(inputs, results)
        torch.set_grad_enabled(self._ends_with_grad)
        return outputs

    @staticmethod
    def _to_result(x: Tensor, order: Any, kind: type) -> Any:
        if issubclass(kind, Tensor):
            return from_memory_order(x, order)
        return kind(x.tolist()) if x.ndim else x.item()

    @staticmethod
    def _write(x: Input, inputs: Sequence[Any], new: Tensor) -> None:
        target = inputs[x.position]
        if target.requires_grad and not new.requires_grad:
            target = target.detach()
        target.copy_(from_memory_order(new, x.order))

    def _refuse_overlaps(self, inputs: Sequence[Any]) -> None:
        """The module reads all inputs as they were before any write."""
        tensors = {x: inputs[x.position] for x in self._inputs}
        storages = {
            x: y.untyped_storage()._cdata for x, y in tensors.items() if isinstance(y, Tensor)
        }
        counts = Counter(storages.values())
        for x in (x for x in self._written if counts[storages[x]] > 1):
            for other, storage in storages.items():
                if (
                    other is not x
                    and storage == storages[x]
                    and _overlap(tensors[x], tensors[other])
                ):
                    raise Error(
                        f"the graph changes its input {x.node.name} in place, which overlaps its "
                        f"input {other.node.name} in memory; pass a clone"
                    )
