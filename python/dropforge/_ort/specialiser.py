"""Compiles a model again for the runs whose ranks its module does not serve."""

import functools
import itertools
import os
import re
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from .._compile import compile_quietly
from .._diagnostics import Error
from .._session import Session

Result = TypeVar("Result")

_MOST_SESSIONS = 32


def _find_rank_condition(error: Error) -> str | None:
    """The name of the condition that a run failed, if its module was compiled for other ranks."""
    found = re.search(r"the rank of its result depends on the condition '(.*?)'", str(error))
    return found and found[1]


def identify_file(model: object) -> object:
    """What changes when the model's file does. None for a model in memory, or a missing file."""
    if not isinstance(model, str | os.PathLike) or not os.path.exists(model):
        return None
    status = os.stat(model)
    return status.st_ino, status.st_size, status.st_mtime_ns


def load_state(session: Session, state: dict[str, np.ndarray]) -> None:
    """As `set_state`, but also takes an initial state, which has no batch yet."""
    session.reset()
    if not all(np.array_equal(state[name], x) for name, x in session.get_state().items()):
        session.set_state(state)


class Specialiser:
    """Keeps a session for each of the most recent combinations of ranks. Threads may share it."""

    def __init__(
        self, model: object, identity: object, options: Mapping[str, Any], cuda_graphs: bool
    ) -> None:
        """`identity` is what `identify_file` gave before the model was first compiled."""
        streams = itertools.count(1)  # So that no session repeats another's random numbers.

        @functools.lru_cache(_MOST_SESSIONS)
        def find_session(ranks: frozenset[str], threads: int, seed: int) -> Session:
            module = compile_quietly(model, **{**options, "ranks": sorted(ranks) or ["none"]})
            if identify_file(model) != identity:
                raise Error(
                    f"this run's ranks need another compilation, but {model} has changed since the "
                    "session was opened; open a new session",
                    "run-failed",
                )
            return Session(module, threads, seed, next(streams), cuda_graphs=cuda_graphs)

        self._find_session = find_session
        self._compiling, self._advancing_state = threading.Lock(), threading.Lock()

    def run(self, owner: Session, run: Callable[[Session], Result]) -> Result:
        """Call `run` on `owner`, or else on a session that serves the run's ranks.

        Either way, the run starts from the state of `owner`, and advances it.
        """
        if not owner._state_types:
            return self._search(owner, run)
        if not self._advancing_state.acquire(blocking=False):
            text = "the session keeps state, and another thread is running it"
            raise Error(f"{text}; give each sequence a session of its own", "busy")
        try:
            return self._search(owner, run)
        finally:
            self._advancing_state.release()

    def _search(self, owner: Session, run: Callable[[Session], Result]) -> Result:
        """After `owner`, starts with no condition holding, and reverses each that the run fails."""
        try:
            return run(owner)
        except Error as error:
            if not _find_rank_condition(error):
                raise
        ranks: frozenset[str] = frozenset()
        tried = set()
        while True:
            tried.add(ranks)
            try:
                return self._run_for(ranks, owner, run)
            except Error as error:
                condition = _find_rank_condition(error)
                if not condition or (ranks := ranks ^ {condition}) in tried:
                    raise

    def _run_for(
        self, ranks: frozenset[str], owner: Session, run: Callable[[Session], Result]
    ) -> Result:
        with self._compiling:
            session = self._find_session(ranks, owner.threads, owner.seed)
        session.cuda_stream = owner.cuda_stream
        if not owner._state_types:
            return run(session)
        load_state(session, owner.get_state())
        result = run(session)
        owner.set_state(session.get_state())
        return result
