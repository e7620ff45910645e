"""Lets the tests see which calls the runtime makes to the simulated GPU."""

import pytest


class Calls:
    def __init__(self, log):
        self.log = log

    def __call__(self, *starts):
        """Counts the lines of the stand-in's log that start with any of the texts."""
        return sum(line.startswith(starts) for line in self.log.read_text().splitlines())

    def clear(self):
        self.log.write_text("")

    @property
    def waits(self):
        return self("cuStreamSynchronize", "cuEventSynchronize", "cuMemFree")

    @property
    def allocations(self):
        return self("cuMemAlloc", "cuMemHostAlloc")


@pytest.fixture
def calls(stand_in, tmp_path, monkeypatch):
    monkeypatch.setenv("STAND_IN_LOG", str(tmp_path / "calls.log"))
    calls = Calls(tmp_path / "calls.log")
    calls.clear()
    return calls
