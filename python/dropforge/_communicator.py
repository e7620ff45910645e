"""`dropforge.Communicator`."""

import atexit
import contextlib
import sys
from collections.abc import Iterator
from types import TracebackType

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _runtime
from ._diagnostics import Error
from ._values import to_dense, to_integer, to_number, to_text

# A failing rank waits only briefly for the others to hear of it. They may be blocked in an MPI call
# of the user's own, from which only the end of the job frees them.
_SECONDS_TO_ANNOUNCE_A_FAILURE = 10


def _describe(error: BaseException | None) -> str | None:
    """The reason to give the other ranks for leaving, or None for an orderly exit."""
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return None
    return f"{type(error).__name__}: {error}".encode(errors="replace").decode().replace("\0", "")


def _find_handle(communicator: object) -> int:
    """The `MPI_Comm` of a communicator of mpi4py."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(communicator, mpi.Comm):
        raise Error(f"expected a communicator of mpi4py, but found a {type(communicator).__name__}")
    if (vendor := mpi.get_vendor()[0]) != "Open MPI":
        raise Error(f"mpi4py uses {vendor}, but Dropforge needs Open MPI")
    return int(mpi._handleof(communicator))


class Communicator:
    """The ranks that take part in data-parallel training.

    Creating one is collective: all ranks must do it, in the same order as their other collective
    calls. Such a call that fails on one rank raises `Error` on all.
    """

    def __init__(self, mpi_communicator: object = None, *, timeout: float | None = None) -> None:
        """By default the ranks are all that the launcher started, or else just this process.

        `mpi_communicator` is a communicator of mpi4py. `timeout` is how many seconds a rank waits
        for the others, by default 600.
        """
        if not _runtime.CAN_TRAIN:
            raise Error("this inference-only build of Dropforge cannot train")
        handle = None if mpi_communicator is None else _find_handle(mpi_communicator)
        seconds = _runtime.DEFAULT_TIMEOUT if timeout is None else to_number("timeout", timeout)
        if not seconds > 0:
            raise Error(f"timeout must be a positive number of seconds, but is {timeout!r}")
        self._native = _runtime.Communicator(handle, seconds)
        self._rank, self._size = self._native.get_rank(), self._native.get_size()
        self._timeout = seconds
        atexit.register(self._close_at_exit)

    @property
    def rank(self) -> int:
        return self._rank

    @property
    def size(self) -> int:
        return self._size

    def share(self, count: int) -> slice:
        """This rank's part of `count` examples. The parts differ in size by one at most."""
        return slice(*self._native.share(to_integer("count", count, bits=63)))

    def sum(self, values: ArrayLike) -> NDArray[np.float64]:
        """Add up a number or an array over the ranks (an allreduce). Collective."""
        with self._before_collective():
            array = to_dense("values", values).astype(np.float64)
        self._native.agree(f"is adding up values of shape {array.shape}")
        return np.reshape(self._native.sum(array.ravel().tolist()), array.shape)

    def agree(self, claims: str) -> None:
        """Fail unless all ranks give the same text, such as "has 60000 examples". Collective."""
        with self._before_collective():
            text = to_text("claims", claims)
        self._native.agree(text)

    def refuse(self, reason: str) -> None:
        """Call this in place of a collective call that this rank cannot make.

        The other ranks' call then fails with `reason`, and the communicator stays usable.
        """
        with self._before_collective():
            text = to_text("reason", reason)
        self._native.refuse(text)

    def close(self, reason: str | None = None) -> None:
        """Leave, and wait for the other ranks to notice. This also happens at exit.

        With a `reason`, their next collective call fails with it, and the wait is short.
        """
        if reason is not None:
            text = to_text("reason", reason)
            with contextlib.suppress(Error):
                self._native.set_timeout(min(self._timeout, _SECONDS_TO_ANNOUNCE_A_FAILURE))
                self._native.leave(text)
        atexit.unregister(self._close_at_exit)
        self._native.close()

    def _close_at_exit(self) -> None:
        self.close(_describe(getattr(sys, "last_value", None)))

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close(_describe(error))

    @contextlib.contextmanager
    def _before_collective(self) -> Iterator[None]:
        """A context for the work before a collective call, such as checking its arguments.

        If that raises, the other ranks' call fails too, instead of waiting for this rank.
        """
        try:
            yield
        except Exception as error:
            self._native.refuse(str(error).encode(errors="replace").decode())
            raise
