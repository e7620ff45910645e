"""The C API, in programs that bring their own MPI communicators."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from launcher import finish, start
from models import BUILD, ROOT, parse
from problems import tagger
from trainers import compile_for_training


def test_groups_train_apart():
    """The loss is (w - 4)^2 + 2, so a step halves the distance. The last group takes two."""
    model = parse("(float[n] x) => (float[n] y) { y = Mul(x, w) }", w=np.ones(1, "f"))
    compile_for_training(model, "mse", optimizer="sgd").save("model.so")
    output, _ = finish(start((3, BUILD / "test" / "own-mpi", "model.so")))
    assert sorted(output.splitlines()) == [
        "0: rank 0 of 2, status 3 'rank 1: no data yet', loss 11, weight 2.5",
        "1: rank 1 of 2, status 0 '', loss 11, weight 2.5",
        "2: rank 0 of 1, status 0 '', loss 4.25, weight 3.25",
    ]


@pytest.fixture
def program():
    """The program is built as users would build it, with the GCC behind `mpicc`."""
    source, library = ROOT / "test/distributed/shared-mpi.c", BUILD / "lib"
    subprocess.run(
        ["mpicc", source, "-o", "program", f"-I{ROOT}/include", f"-L{library}",
         f"-Wl,-rpath,{library}", "-ldropforge-runtime"],
        env={**os.environ, "OMPI_CC": "gcc"}, check=True,
    )  # fmt: skip
    return "./program"


def test_a_program_may_name_mpis_constants(program):
    assert finish(start((2, program, "sum")))[0].splitlines() == ["status 0, sum 4"] * 2


def test_a_delayed_rank_writes_to_no_freed_memory(program):
    finish(start((2, program, "timeout")), fails=True)
    assert Path("report").read_text() == "status 9, 0 bytes changed"


@pytest.mark.parametrize("stack", [8192, 1024])
def test_sums_overlap_the_pass_whatever_the_callers_stack(program, stack):
    compile_for_training(tagger(width=160)).save("model.so")
    job = start((2, "sh", "-c", f"ulimit -s {stack}; exec {program} train model.so"))
    assert finish(job)[0].splitlines() == ["overlaps: 1"] * 2
