"""`dropforge.RunOptions`."""

from . import _runtime
from ._diagnostics import Error


class RunOptions:
    """Settings for the runs that are given this object, as in ONNX Runtime.

    Only `terminate` has an effect. The others tune ONNX Runtime's log and memory.
    """

    __slots__ = (
        "_entries",
        "_stop",
        "log_severity_level",
        "log_verbosity_level",
        "logid",
        "only_execute_path_to_fetches",
    )

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}
        self._stop = _runtime.StopFlag()
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False

    @property
    def terminate(self) -> bool:
        """While this is true, runs with these options fail, even those that have begun."""
        return self._stop.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.is_set = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise Error(f"the run's options have no entry {key!r}", "invalid-argument")
        return self._entries[key]


def to_stop_flag(options: RunOptions | None) -> _runtime.StopFlag | None:
    if options is None:
        return None
    if not isinstance(options, RunOptions):
        raise Error(f"run_options must be a dropforge.RunOptions or None, but is {options!r}")
    return options._stop
