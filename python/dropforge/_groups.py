"""A trainer's parameter groups, as the dictionaries that `torch.optim` has for them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from . import _runtime
from ._diagnostics import Error
from ._values import to_items, to_number, to_text

_Values = list[tuple[str, float]]


def to_betas(values: Any) -> tuple[float, float]:
    if not isinstance(values, Sequence | np.ndarray) or len(values) != 2:
        raise Error(f"betas must be two numbers, but is {values!r}")
    return to_number("a beta", values[0]), to_number("a beta", values[1])


def _to_values(name: str, value: Any) -> _Values:
    """The native hyperparameters that one key of a group stands for."""
    if name == "betas":
        return list(zip(("beta1", "beta2"), to_betas(value), strict=True))
    return [(name, to_number(f"a group's {name}", value))]


def _to_patterns(given: Any) -> list[str]:
    patterns = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [to_text("each glob in a group's 'params'", pattern) for pattern in patterns]


def to_native_groups(groups: Iterable[Mapping[str, Any]]) -> list[tuple[list[str], _Values]]:
    if isinstance(groups, Mapping | str) or not isinstance(groups, Iterable):
        raise Error(f"groups must be a list of dictionaries, but is a {type(groups).__name__}")
    converted = []
    for group in groups:
        own = group.overrides() if isinstance(group, ParameterGroup) else group
        items = dict(to_items("a group", own))
        if "params" not in items:
            raise Error(f"a group needs 'params', a glob or a list of globs, but has {list(items)}")
        patterns = _to_patterns(items.pop("params"))
        converted.append((patterns, [x for item in items.items() for x in _to_values(*item)]))
    return converted


class ParameterGroup(Mapping[str, Any]):
    """A live view of the trainer's group at one position: `params`, and each hyperparameter.

    It has the trainer's value for a hyperparameter until it is given its own.
    """

    def __init__(self, native: "_runtime.Trainer", index: int) -> None:
        self._native, self._index = native, index

    def overrides(self) -> dict[str, Any]:
        """`params`, and only the hyperparameters that the group has its own values for."""
        groups = self._native.get_groups()
        if self._index >= len(groups):
            raise Error(f"the trainer no longer has a group {self._index}")
        patterns, values = groups[self._index]
        return {"params": patterns, **dict(values)}

    def __getitem__(self, name: str) -> Any:
        if name == "betas":
            return self["beta1"], self["beta2"]
        if name in (own := self.overrides()):
            return own[name]
        try:
            return self._native.get_hyperparameter(name)
        except (Error, TypeError):
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: Any) -> None:
        if name in ("params", "betas"):  # Replacing all groups changes everything or nothing.
            groups: list[Mapping[str, Any]] = [*view_groups(self._native)]
            groups[self._index] = self.overrides() | {name: value}
            self._native.set_groups(to_native_groups(groups))
        else:
            ((key, number),) = _to_values(to_text("a hyperparameter's name", name), value)
            self._native.set_group_hyperparameter(self._index, key, number)

    def __iter__(self) -> Iterator[str]:
        names = ("params", "lr", "weight_decay", "momentum", "nesterov", "betas", "eps")
        return (name for name in names if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))


def view_groups(native: "_runtime.Trainer") -> tuple[ParameterGroup, ...]:
    return tuple(ParameterGroup(native, index) for index in range(len(native.get_groups())))
