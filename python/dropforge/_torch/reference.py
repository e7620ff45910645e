"""Runs a module in PyTorch, repeatably and without changing it, for comparison."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

UNIFORM_DRAW, NORMAL_DRAW = 0.375, 0.5
"""What each random number is replaced by, here and in the graph that is compared with this."""

_DRAWS = {
    **dict.fromkeys((torch.rand, torch.rand_like), UNIFORM_DRAW),
    **dict.fromkeys((torch.randn, torch.randn_like), NORMAL_DRAW),
}
_BERNOULLI = (torch.bernoulli, Tensor.bernoulli, Tensor.bernoulli_)
_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
_DROPOUT_RATIOS = {
    **{getattr(functional, f"dropout{rank}"): (1, "p") for rank in ("", "1d", "2d", "3d")},
    torch.dropout: (1, "p"),
    functional.scaled_dot_product_attention: (4, "dropout_p"),
    functional.multi_head_attention_forward: (10, "dropout_p"),
}
"""The position and the name of each function's dropout ratio."""


def _sort(input: Tensor, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    return torch.sort(input, dim=dim, descending=descending, stable=True)


def _topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return torch.return_types.topk([x.narrow(dim, 0, k) for x in _sort(input, dim, largest)])


_STABLE_SORTS: dict[Callable[..., Any], Callable[..., Any]] = {
    **dict.fromkeys((torch.sort, Tensor.sort), _sort),
    **dict.fromkeys((torch.argsort, Tensor.argsort), lambda *x, **y: _sort(*x, **y).indices),
    **dict.fromkeys((torch.topk, Tensor.topk), _topk),
}
"""PyTorch leaves the order of equal elements open, and ONNX puts the earlier one first."""


class Repeatable(torch.overrides.TorchFunctionMode):
    """Turns dropout off, replaces the usual random ops by constants, and sorts stably."""

    def __init__(self, *, fixes_draws: bool = True, refuses_nan: bool = False) -> None:
        super().__init__()
        self._fixes_draws, self._refuses_nan = fixes_draws, refuses_nan
        self.epsilon = torch.finfo(torch.float32).eps
        """The machine epsilon of the coarsest type so far. Exported constants may be float32."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = self._call(function, list(args), dict(kwargs or {}))
        if isinstance(result, Tensor) and result.is_floating_point():
            self.epsilon = max(self.epsilon, torch.finfo(result.dtype).eps)
            if self._refuses_nan and result.isnan().any():
                raise FloatingPointError("an op gives NaN")
        return result

    def _call(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        if function in _RECURRENT:  # A packed sequence has one more argument before the ratio.
            args[5 if isinstance(args[3], bool) else 6] = 0.0
        elif function in _DROPOUT_RATIOS:
            position, name = _DROPOUT_RATIOS[function]
            if position < len(args):
                args[position] = 0.0
            else:
                kwargs[name] = 0.0
        elif function in _STABLE_SORTS and not kwargs.keys() & {"out", "axis"}:
            function = _STABLE_SORTS[function]
        elif self._fixes_draws and (function in _DRAWS or function in _BERNOULLI):
            with torch.random.fork_rng(devices=[]):
                result = function(*args, **kwargs)
            if function in _DRAWS:
                return result.fill_(_DRAWS[function])
            default = 0.5 if function is Tensor.bernoulli_ else args[0]
            chance = args[1] if len(args) > 1 else kwargs.get("p", default)
            return result.copy_(torch.as_tensor(chance > UNIFORM_DRAW))
        return function(*args, **kwargs)


@contextlib.contextmanager
def scratch_state(
    model: torch.nn.Module, change: Callable[[Tensor], Tensor] | None = None
) -> Iterator[None]:
    """Undoes what the block does to modes and buffers. `change` alters the state for the block.

    A buffer that is assigned a tensor of another shape is a cache, and keeps it.
    """
    slots = [(x._buffers, *item) for x in model.modules() for item in x._buffers.items()]
    modes = [(layer, layer.training) for layer in model.modules()]
    saved = [(x, x.data) for x in (*model.buffers(), *(model.parameters() if change else ()))]
    for tensor, data in saved:
        tensor.data = change(data) if change else data.clone()
    try:
        yield
    finally:
        for tensor, data in saved:
            tensor.data = data
        for layer, mode in modes:
            layer.training = mode
        for buffers, name, old in slots:
            if old is not None and getattr(buffers.get(name), "shape", None) == old.shape:
                buffers[name] = old


@contextlib.contextmanager
def scratch_attributes(model: torch.nn.Module) -> Iterator[None]:
    """Undoes what the block stores in the layers' attributes, and in their lists and dicts."""
    tables = [vars(layer) for layer in model.modules()]
    containers = [x for table in tables for x in table.values() if isinstance(x, dict | list)]
    saved = [(x, x.copy()) for x in (*tables, *containers)]
    try:
        yield
    finally:
        for container, contents in saved:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(contents)
