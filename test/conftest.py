"""Runs the numerical suites on each target. For cuda, the GPU is simulated by the stand-in."""

import os
from functools import partial

import pytest
from models import STAND_IN

import dropforge


def pytest_collection_modifyitems(items):
    """Leaves out, for cuda, what is marked for the CPU or names another CPU's tiles."""
    items[:] = [
        item
        for item in items
        if not hasattr(item, "callspec")
        or item.callspec.params.get("target") != "cuda"
        or not (item.get_closest_marker("cpu_only") or "x86-64" in str(item.callspec.params))
    ]


@pytest.fixture
def stand_in(monkeypatch):
    if not STAND_IN.exists():
        pytest.skip("the stand-in needs CUDA 13 and cuDNN to be installed")
    monkeypatch.setenv("DROPFORGE_CUDA_STAND_IN", str(STAND_IN))


@pytest.fixture(params=["cpu", "cuda"])
def target(request, monkeypatch):
    """Makes each compilation one for that target, with the masks that a CPU draws."""
    if request.param == "cuda":
        request.getfixturevalue("stand_in")
        for_cuda = partial(dropforge.compile, target="cuda", gpu_arch="sm_90", cudnn_dropout=False)
        monkeypatch.setattr(dropforge, "compile", for_cuda)
    elif os.environ.get("DROPFORGE_TEST_GUARD_PAGES"):
        monkeypatch.setattr(dropforge, "compile", partial(dropforge.compile, guard_pages=True))
    return request.param
