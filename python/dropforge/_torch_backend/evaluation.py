"""Runs a flat graph node by node, and names the node that fails."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import Graph, Node
from torch.fx.node import map_arg

from .._diagnostics import Error
from .._torch.trace_checks import NeedsValues


def refuse(node: Node, reason: str) -> Error:
    """An error that names the node's op, and the line of the user's code that called it."""
    name = getattr(node.target, "__name__", node.target)
    lines = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
    place = " at {}:{}".format(*lines[-1]) if lines else ""
    advice = "to leave it to PyTorch, call it in a function under @torch.compiler.disable"
    return Error(f"cannot compile the op {name}{place}: {reason}; {advice}", "unsupported-op")


def evaluate(
    graph: Graph, inputs: Sequence[Any], observe: Callable[[Node, Any], Any]
) -> dict[Node, Any]:
    """The value of each node. `observe` sees each result, and gives the value to go on with."""
    values = dict(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
    for node in graph.nodes:
        if node.op in ("placeholder", "output"):
            continue
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        try:
            if node.op == "call_method":
                result = getattr(args[0], node.target)(*args[1:], **kwargs)
            else:
                result = node.target(*args, **kwargs)
            values[node] = observe(node, result)
        except NeedsValues:
            raise refuse(node, "it turns a tensor's values into Python values") from None
        except Exception as error:
            raise refuse(node, str(error).partition("\n")[0] or repr(error)) from error
    return values
