"""Compiles a model again for the runs whose ranks its module does not serve."""

import functools
import itertools
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._compile import compile
from ._diagnostics import CompileWarning, Error
from ._session import Session
from ._values import Array

_MOST_SESSIONS = 32


def find_rank_condition(error: Error) -> str | None:
    """The name of the condition that a run failed, if its module was compiled for other ranks."""
    found = re.search(r"the rank of its result depends on the condition '(.*?)'", str(error))
    return found and found[1]


def _is_equal(state: Mapping[str, NDArray[Any]], other: Mapping[str, NDArray[Any]]) -> bool:
    return all(np.array_equal(value, other[name]) for name, value in state.items())


class Specialiser:
    """Keeps a session for each of the most recent combinations of ranks."""

    def __init__(
        self, model: Any, options: Mapping[str, Any], threads: int, seed: int, cuda_graphs: bool
    ) -> None:
        """`model` and `options` are the arguments of `compile`."""
        self._model = os.path.abspath(model) if isinstance(model, str | os.PathLike) else model
        self._options, self._threads, self._seed = options, threads, seed
        self._cuda_graphs = cuda_graphs
        self._streams = itertools.count(1)  # So that no session repeats another's random numbers.
        self._find_session = functools.lru_cache(_MOST_SESSIONS)(self._compile)

    def run(
        self, owner: Session, names: Sequence[str] | None, feed: Mapping[str, Array]
    ) -> list[NDArray[Any]]:
        """Starts with no condition holding, and reverses each one that the run fails.

        The run starts from the state of `owner`, and advances it.
        """
        state = owner.get_state()
        ranks: frozenset[str] = frozenset()
        tried = set()
        while True:
            tried.add(ranks)
            try:
                session = self._find_session(ranks)
                session.cuda_stream = owner.cuda_stream
                session.reset()
                # An initial state has no batch yet, so it is not copied.
                if not _is_equal(state, session.get_state()):
                    session.set_state(state)
                outputs = session.run(names, feed)
                owner.set_state(session.get_state())
                return outputs
            except Error as error:
                condition = find_rank_condition(error)
                if not condition or (ranks := ranks ^ {condition}) in tried:
                    raise

    def _compile(self, ranks: frozenset[str]) -> Session:
        options: dict[str, Any] = {**self._options, "ranks": sorted(ranks) or ["none"]}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CompileWarning)  # The first compilation gave them.
            module = compile(self._model, **options)
        stream = next(self._streams)
        return Session(module, self._threads, self._seed, stream, cuda_graphs=self._cuda_graphs)
