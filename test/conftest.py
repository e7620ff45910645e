"""Chooses the cases that run, and runs the numerical suites for each target.

For cuda, the GPU is simulated by the stand-in in test/cuda/stand_in.
"""

import os
import shutil
import subprocess
import tempfile
from functools import partial

# The tests already keep each core busy, and an idle pool of BLAS or OpenMP threads spins. This must
# come before NumPy is imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A hit would hide a compilation, and the user's own cache is not the tests' to fill.
os.environ["DROPFORGE_CACHE"] = "off"
os.environ.pop("DROPFORGE_CACHE_SIZE", None)

import pytest
from models import BUILD, STAND_IN

import dropforge


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the cases that CI leaves out")


def pytest_configure(config):
    """Makes the cache that `compile_for_training` uses. Workers and ranks inherit its name."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="dropforge-test-cache-")
        config.add_cleanup(folder.cleanup)
        os.environ["DROPFORGE_TEST_CACHE"] = folder.name


def pytest_collection_modifyitems(config, items):
    def is_left_out(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if parameters.get("target") != "cuda":
            return False
        names_a_cpus_tiles = "x86-64" in str(parameters)
        waits_for_full = item.get_closest_marker("cuda_in_full") and not config.getoption("full")
        return names_a_cpus_tiles or waits_for_full or item.get_closest_marker("cpu_only")

    items[:] = [item for item in items if not is_left_out(item)]


def pytest_terminal_summary(terminalreporter):
    if not STAND_IN.exists():
        terminalreporter.write_sep("!", "NO TEST OF THE CUDA TARGET RAN", red=True, bold=True)
        terminalreporter.write_line("The simulated GPU is built only with CUDA 13 and cuDNN.")


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """The prefix of an installation, which is moved afterwards to show that it is relocatable."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder / "first"], check=True)
    return shutil.move(folder / "first", folder / "prefix")


@pytest.fixture
def stand_in(monkeypatch):
    """Makes the runtime load the simulated GPU in place of NVIDIA's libraries."""
    if not STAND_IN.exists():
        pytest.skip("the simulated GPU needs CUDA 13 and cuDNN to be installed")
    monkeypatch.setenv("DROPFORGE_CUDA_STAND_IN", str(STAND_IN))


@pytest.fixture(params=["cpu", "cuda"])
def target(request, monkeypatch):
    """Runs a test once for each target, by changing the defaults of `dropforge.compile`.

    cuDNN's dropout is off, so that both targets draw the same masks.
    """
    if request.param == "cuda":
        request.getfixturevalue("stand_in")
        for_cuda = partial(dropforge.compile, target="cuda", gpu_arch="sm_90", cudnn_dropout=False)
        monkeypatch.setattr(dropforge, "compile", for_cuda)
    elif os.environ.get("DROPFORGE_TEST_GUARD_PAGES"):
        monkeypatch.setattr(dropforge, "compile", partial(dropforge.compile, guard_pages=True))
    return request.param
