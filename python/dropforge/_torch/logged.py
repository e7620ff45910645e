"""Finds the calls of `.item()` whose numbers `forward` only stores or prints. They need no check.

The module runs with a stand-in for each such number. It is no subclass of `float`, so even C code
cannot read it unnoticed.
"""

import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .call import Call
from .reference import Repeatable, scratch_state
from .trace_checks import Site, find_site

_ARITHMETIC = ("add", "sub", "mul", "truediv")
_READS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "index")},
    **{x.__name__: x for x in (bool, int, float, hash, abs, round, pow)},
    **{name: getattr(operator, name) for name in ("neg", "floordiv", "mod")},
}
"""Any other use of a stand-in raises an error, and then each `.item()` is checked."""


class _Number:
    """The stand-in for a number that came from the `sites`.

    It adds those to `read` as soon as its value could affect what `forward` does.
    """

    def __init__(self, value: Any, sites: set[Site], read: set[Site]) -> None:
        self._value, self._sites, self._read = value, sites, read

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Keeps `isinstance` on the path that the real number takes."""
        return type(self._value)

    def __repr__(self) -> str:
        return repr(self._value)

    def __format__(self, specification: str) -> str:
        return format(self._value, specification)

    def _take(self) -> Any:
        self._read.update(self._sites)
        return self._value

    def _combine(self, function: Callable[..., Any], other: Any) -> Any:
        """Arithmetic on numbers, as in a running total, does not count as a read."""
        if type(other) is _Number:
            value = function(self._value, other._value)
            return _Number(value, self._sites | other._sites, self._read)
        if type(other) in (int, float):
            return _Number(function(self._value, other), self._sites, self._read)
        return function(self._take(), other)


def _add_arithmetic(name: str) -> None:
    function = getattr(operator, name)
    setattr(_Number, f"__{name}__", lambda x, y: x._combine(function, y))
    setattr(_Number, f"__r{name}__", lambda x, y: x._combine(lambda a, b: function(b, a), y))


def _add_read(name: str) -> None:
    setattr(_Number, f"__{name}__", lambda x, *others: _READS[name](x._take(), *others))


for _name in _ARITHMETIC:
    _add_arithmetic(_name)
for _name in _READS:
    _add_read(_name)


class _Watching(torch.overrides.TorchFunctionMode):
    """Replaces the result of each `.item()` by a stand-in."""

    def __init__(self) -> None:
        super().__init__()
        self.sites: set[Site] = set()
        self.read: set[Site] = set()

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function is not Tensor.item:
            return result
        self.sites.add(site := find_site())
        return _Number(result, {site}, self.read)


def find_logged_items(model: torch.nn.Module, call: Call) -> set[Site]:
    """The lines whose `.item()` is read neither in the same call of the module nor in the next."""
    mode = _Watching()
    try:
        with scratch_state(model), warnings.catch_warnings(), Repeatable(), mode:
            warnings.simplefilter("ignore")  # The other runs show the model's warnings.
            call.run_example()
            if mode.sites - mode.read:
                call.run_example()
    except Exception:  # The module has run before, so the stand-in must be the cause.
        return set()
    return mode.sites - mode.read
