"""Compiles a model again for the runs whose ranks its module does not serve."""

import functools
import itertools
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._compile import compile
from ._diagnostics import CompileWarning, Diagnostic, Error
from ._session import Session
from ._values import Array, to_dense

_MOST_SESSIONS = 16


def lacks_rank(error: Error) -> bool:
    """Whether a run failed only because its module was compiled for other ranks."""
    return "the rank of its result depends on the run" in str(error)


class Specialiser:
    """Keeps the sessions of the most recent specialisations."""

    def __init__(
        self,
        base: Session,
        warning: Diagnostic,
        model: Any,
        options: Mapping[str, Any],
        threads: int,
    ) -> None:
        """`base` runs what `compile` made of the `model` with the `options`, and `warning` says
        what decides its ranks."""
        self._axes = {spec.name: spec.shape for spec in base.get_inputs()}
        self._fixes = {fix.option: fix.values for fix in warning.fixes}
        self._model = os.path.abspath(model) if isinstance(model, str | os.PathLike) else model
        self._options, self._threads, self._seed = options, threads, base.seed
        self._streams = itertools.count(1)  # So that no session repeats another's random numbers.
        self._find_session = functools.lru_cache(_MOST_SESSIONS)(self._compile)

    def run(self, names: Sequence[str] | None, feed: Mapping[str, Array]) -> list[NDArray[Any]]:
        arrays = {name: to_dense(name, value) for name, value in feed.items()}
        constants = tuple(
            (name, arrays[name].dtype, arrays[name].shape, arrays[name].tobytes())
            for name in self._fixes.get("constants", ())
            if name in arrays
        )
        variable = {k: x for k, x in arrays.items() if k not in self._fixes.get("constants", ())}
        *narrow, exact = self._list_sizes(arrays)
        for sizes in narrow:
            try:
                return self._find_session(*sizes, constants).run(names, variable)
            except Error as error:
                if not lacks_rank(error):
                    raise
        return self._find_session(*exact, constants).run(names, variable)

    def _list_sizes(self, arrays: Mapping[str, NDArray[Any]]) -> Iterator[tuple[str, Any]]:
        """The sizes to fix: first only those that are 1, so that one module serves many runs."""
        sizes: dict[int | str, set[int]] = {}
        for name, axes in self._axes.items():
            for axis, size in zip(axes, arrays[name].shape, strict=True):
                sizes.setdefault(axis, set()).add(size)
        ones = tuple((name, 1) for name in self._fixes.get("dims", ()) if sizes.get(name) == {1})
        if ones or "constants" in self._fixes:
            yield "dims", ones
        yield "shapes", tuple((name, arrays[name].shape) for name in self._axes)

    def _compile(self, option: str, sizes: Any, constants: Any) -> Session:
        values = {
            name: np.frombuffer(data, dtype).reshape(shape)
            for name, dtype, shape, data in constants
        }
        options = dict(self._options)
        for name, fixed in ((option, dict(sizes)), ("constants", values)):
            options[name] = {**(options.get(name) or {}), **fixed}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CompileWarning)  # The first compilation gave them.
            module = compile(self._model, **options)
        return Session(module, self._threads, self._seed, next(self._streams))
