"""A PyTorch module's call, as a function from named tensors to named tensors."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .._diagnostics import Error


def _flatten(name: str, value: Any, *, is_root: bool = False) -> Iterator[tuple[str, torch.Tensor]]:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _flatten(str(key) if is_root else f"{name}.{key}", item)
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from _flatten(f"{name}_{position}", item)


def _copy(value: Any) -> Any:
    return torch.as_tensor(value).detach().cpu().clone() if hasattr(value, "__dlpack__") else value


class Call:
    """The example's tensors become inputs, and its other arguments stay as they are."""

    def __init__(self, model: torch.nn.Module, example: Any) -> None:
        if example is None:
            raise Error("a PyTorch module needs example_inputs, as in compile(model, (image,))")
        if isinstance(example, Mapping):
            arguments: Any = ((), dict(example))
        else:
            arguments = (example if isinstance(example, tuple) else (example,), {})
        # One tensor that is given twice must still become two inputs.
        self._model, self._arguments = model, torch.utils._pytree.tree_map(_copy, arguments)
        try:
            bound = inspect.signature(model.forward).bind(*self._arguments[0], **self._arguments[1])
        except TypeError as error:
            raise Error(f"example_inputs do not fit the module's forward: {error}") from error
        self.inputs = dict(_flatten("", {**bound.arguments, **bound.kwargs}, is_root=True))
        if not self.inputs:
            raise Error("example_inputs must hold a tensor")

    def __call__(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        given = dict(zip(map(id, self.inputs.values()), tensors, strict=True))
        args, kwargs = torch.utils._pytree.tree_map(lambda x: given.get(id(x), x), self._arguments)
        return dict(_flatten("output", self._model(*args, **kwargs), is_root=True))

    def run_example(self) -> dict[str, torch.Tensor]:
        return self(*(x.clone() for x in self.inputs.values()))
