"""The back end for `torch.compile(model, backend="dropforge")`.

Dynamo hands over a graph of PyTorch's functions, whose inputs include the parameters. It becomes
two modules, for the forward and the backward pass, inside one `torch.autograd.Function`:

    graph           What Dynamo calls. It finds the specialisation that serves a call's sizes.
    flattening      Rewrites Dynamo's graph into plain calls, and refuses what has no such form.
    substitutes     Stands in for the few functions that the export lacks.
    survey          Runs that on fake tensors, to learn what eager PyTorch would write, alias and
                    differentiate.
    aliases         Leaves the views among the outputs to PyTorch, so that they stay views.
    export          Makes an ONNX model of the rest, which changes none of its inputs.
    passes          Compiles that model's passes, and runs them for autograd.
    specialisation  Puts the above together, and applies the writes to the inputs.
    evaluation, layouts   Helpers for running a graph, and for orders of axes in memory.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .._diagnostics import Error
from .graph import Graph

_OPTIONS = ("cache", "cpu", "fuse_dropout", "optimize", "precision", "report")
"""The keywords of `dropforge.compile` that `torch.compile` may pass on."""


def compile_graph(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """The entry point. `mode` only tunes PyTorch's own back end, so it has no effect."""
    if unknown := (options or {}).keys() - set(_OPTIONS):
        raise Error(f"the back end has no option {min(unknown)!r}; it has {', '.join(_OPTIONS)}")
    return Graph(module, options or {}).run
