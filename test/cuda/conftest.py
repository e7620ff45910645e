"""Lets the tests see which calls the runtime makes to the simulated GPU."""

import pytest


@pytest.fixture
def calls(stand_in, tmp_path, monkeypatch):
    """A function that counts the lines of the stand-in's log that start with a given text."""
    log = tmp_path / "calls.log"
    log.touch()
    monkeypatch.setenv("STAND_IN_LOG", str(log))
    return lambda start: sum(line.startswith(start) for line in log.read_text().splitlines())
