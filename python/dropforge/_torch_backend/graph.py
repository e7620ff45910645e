"""The callable that Dynamo gets for a graph."""

import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._diagnostics import CompileWarning, Error
from .export import list_symbolic_axes
from .flattening import flatten, get_example
from .specialisation import Specialisation

_MANY_SPECIALISATIONS = 8
_MOST_REMEMBERED_CALLS = 4096
_exporting = threading.RLock()
"""An export patches PyTorch while it runs."""


class Graph:
    """Compiles in the first call, since an export cannot start while Dynamo is at work.

    Dynamo's guards fix the inputs' types and layouts, and the grad mode. So calls differ only in
    their numbers and their symbolic sizes, and one specialisation usually serves them all.
    """

    def __init__(self, module: torch.fx.GraphModule, options: Mapping[str, Any]) -> None:
        self._options = options
        self._flat = flat = flatten(module)
        used = [(at, x) for at, x in enumerate(flat.graph.find_nodes(op="placeholder")) if x.users]
        numbers = [at for at, node in used if not isinstance(get_example(node), Tensor)]
        self._numbers = numbers + flat.floats
        self._symbolic = [at for at, node in used if list_symbolic_axes(node)]
        self._specialisations: list[Specialisation] = []
        self._calls: dict[object, Specialisation] = {}

    def run(self, *given: Any) -> Any:
        if forward_ad._current_level >= 0:
            raise Error("the back end has no forward-mode gradients; call the uncompiled model")
        inputs = [*given, *self._flat.constants]
        for position in self._flat.floats:
            inputs[position] = inputs[position].item()
        key = *(inputs[at] for at in self._numbers), *(inputs[at].shape for at in self._symbolic)
        if (specialisation := self._calls.get(key)) is None:
            if len(self._calls) == _MOST_REMEMBERED_CALLS:
                self._calls.clear()
            specialisation = self._calls[key] = self._specialise(inputs)
        return specialisation.run(inputs)

    def _specialise(self, inputs: Sequence[Any]) -> Specialisation:
        # Leaving inference mode would also switch gradients on.
        grad_mode = torch.is_grad_enabled()
        with _exporting, torch.inference_mode(False), torch.set_grad_enabled(grad_mode):
            for specialisation in self._specialisations:
                if specialisation.serves(inputs):
                    return specialisation
            self._specialisations.append(Specialisation(self._flat.graph, inputs, self._options))
        if len(self._specialisations) == _MANY_SPECIALISATIONS:
            text = (
                f"one graph has been compiled {_MANY_SPECIALISATIONS} times, since an op needs a "
                "number or a size to be constant; pass a number that changes as a tensor"
            )
            warnings.warn(CompileWarning(text), stacklevel=2)
        return self._specialisations[-1]
