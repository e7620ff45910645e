"""Starts jobs of several ranks with mpirun, on this machine only."""

import inspect
import os
import runpy
import subprocess
import sys

from models import BUILD

import dropforge

# Shared memory and the loopback interface are all that the ranks may use.
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",  # A waiting rank leaves its core to the other tests.
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}
TRAIN = str(BUILD / "bin" / "dropforge-train")


def start(*programs):
    """Starts a job. Each program is a tuple of a number of ranks and the words of their command."""
    line = [word for count, *words in programs for word in (":", "-n", str(count), *words)][1:]
    environment = {**os.environ, **SETTINGS, "PYTHONPATH": os.pathsep.join(sys.path)}
    pipe = subprocess.PIPE
    return subprocess.Popen(
        ["mpirun", *line], env=environment, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe,
        text=True,
    )  # fmt: skip


def finish(job, *, fails=False):
    """Waits for the job, and returns its stdout and stderr. The timeout only ends a hang."""
    try:
        output, errors = job.communicate(timeout=240)
    finally:
        job.terminate()
    assert (job.returncode != 0) == fails, output + errors
    return output, errors


def train(ranks, line, *, fails=False):
    return finish(start((ranks, TRAIN, *line.split())), fails=fails)


def run_on_ranks(count, function, *arguments, fails=False):
    """Calls a test file's function on each rank, with a communicator and the arguments as text."""
    words = __file__, inspect.getfile(function), function.__name__, *map(str, arguments)
    return finish(start((count, sys.executable, *words)), fails=fails)


if __name__ == "__main__":
    _, path, name, *texts = sys.argv
    module = runpy.run_path(path)
    module[name](dropforge.Communicator(), *texts)
