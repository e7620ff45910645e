"""Faults in a job of several ranks. Each must end it with a message, and keep its checkpoint."""

import os
import platform
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from launcher import SETTINGS, TRAIN, finish, start, train
from models import command
from problems import assert_alike, read_tensors, tagger, tokens
from trainers import assert_same, compile_for_training, images, network, read_safetensors

BASIC = "model.so --data train.npz --batch-size 16 --seed 5 --checkpoint a.safetensors"
ENDLESS = f"{BASIC} --epochs 1000000 --checkpoint-every 3"


@pytest.fixture(autouse=True)
def files(in_a_folder_of_its_own):
    compile_for_training(tagger()).save("model.so")
    np.savez("train.npz", **tokens(200))


def list_errors(text):
    prefix = "dropforge-train: error: "
    return [line.removeprefix(prefix) for line in text.splitlines() if line.startswith(prefix)]


def signal_a_rank(count, rank, number, options=""):
    """Starts `count` ranks, signals one once there is a checkpoint, and returns their stderr."""
    script = 'echo $$ > $OMPI_COMM_WORLD_RANK.pid; exec "$@"'
    job = start((count, "sh", "-c", script, "sh", TRAIN, *f"{ENDLESS} {options}".split()))
    while not Path("a.safetensors").exists() and job.poll() is None:
        time.sleep(0.01)
    os.kill(int(Path(f"{rank}.pid").read_text()), number)
    return finish(job, fails=True)[1]


def resume_and_train_afresh(ranks, fresh_ranks):
    notes = read_safetensors(Path("a.safetensors"))[1]
    epochs = f"--epochs {int(notes['dropforge.note.finished_epochs']) + 2}"
    output, _ = train(ranks, f"{BASIC} {epochs} --resume")
    assert f"resuming after step {notes['dropforge.step']}," in output
    resumed = read_tensors("a.safetensors")
    train(fresh_ranks, f"{BASIC} {epochs} --overwrite")
    return resumed, read_tensors("a.safetensors")


@pytest.mark.parametrize(("killed", "ranks_after"), [(0, 3), (1, 1)])
def test_a_killed_job_resumes_on_another_number_of_ranks(killed, ranks_after):
    errors = signal_a_rank(2, killed, signal.SIGKILL)
    assert f"rank {killed} with PID" in errors and "signal 9" in errors
    assert_alike(*resume_and_train_afresh(ranks_after, 1))


def test_resuming_on_as_many_ranks_is_exact():
    """The model has dropout and BatchNorm, whose results depend on the number of ranks."""
    compile_for_training(network()).save("model.so")
    np.savez("train.npz", **images(200))
    signal_a_rank(2, 1, signal.SIGKILL)
    assert_same(*resume_and_train_afresh(2, 2))


def test_a_rank_that_stops_answering_ends_the_job():
    errors = signal_a_rank(2, 1, signal.SIGSTOP, "--timeout 5")
    assert list_errors(errors)[0].startswith("rank 0 has waited 5 s for the others")
    assert "a.safetensors holds step" in errors


def test_interrupting_one_rank_saves_and_stops_all():
    errors = signal_a_rank(3, 2, signal.SIGTERM)
    step = read_safetensors(Path("a.safetensors"))[1]["dropforge.step"]
    assert list_errors(errors) == ["interrupted"] and f"a.safetensors holds step {step}," in errors


def test_a_refused_example_ends_the_job():
    data = tokens(200)
    data["labels"][16 * 4 + 15] = 7
    np.savez("train.npz", **data)
    _, errors = train(3, f"{BASIC} --no-shuffle --checkpoint-every 3", fails=True)
    [error] = list_errors(errors)
    assert error.startswith("train.npz: rank 2: ") and "the label 7 is out of range" in error
    assert "a.safetensors holds step 3," in errors


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("model.so", "other.so", "but rank 2 has a module with the checksum"),
        (
            "train.npz",
            "other.npz",
            "but rank 2 has data whose 'x' has 16128 bytes with the checksum",
        ),
        ("model.so", "missing.so", "rank 2: missing.so: "),
        ("train.npz", "missing.npz", "rank 2: missing.npz: No such file"),
        ("train.npz", "damaged.npz", "array 'x': it is damaged"),
        ("16", "8", "rank 0 has batch_size = 16, but rank 2 has batch_size = 8"),
        ("--seed 5", "", "rank 0 has --seed 5, but rank 2 has no --seed"),
        ("5", "5 --eps 0.5", "rank 0 has eps = 1e-08, but rank 2 has eps = 0.5"),
        ("5", "5 --resume", "rank 0 starts afresh, but rank 2 resumes"),
    ],
)
def test_a_rank_that_differs_is_refused(old, new, message):
    compile_for_training(tagger(), freeze=["b1"]).save("other.so")
    data = tokens(200)
    first = data["x"][0].tobytes()
    Path("damaged.npz").write_bytes(Path("train.npz").read_bytes().replace(first, first[::-1]))
    data["x"][-1, -1, -1] += 1
    np.savez("other.npz", **data)
    job = start((2, TRAIN, *BASIC.split()), (1, TRAIN, *BASIC.replace(old, new).split()))
    [error] = list_errors(finish(job, fails=True)[1])
    assert message in error and not Path("a.safetensors").exists()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86 CPUs")
def test_ranks_must_run_the_code_for_one_cpu():
    compile_for_training(tagger(), cpu="x86-64,x86-64-v2").save("model.so")
    pinned = (1, "env", "DROPFORGE_CPU=x86-64", TRAIN, *BASIC.split())
    [error] = list_errors(finish(start((1, TRAIN, *BASIC.split()), pinned), fails=True)[1])
    assert "but rank 1 runs the module's code for x86-64 (DROPFORGE_CPU chooses" in error
    finish(start(pinned, pinned))


@pytest.mark.parametrize(
    ("options", "message"),
    [("--resume", "a.safetensors: No such file"), ("--export no/t.onnx", "cannot write no/t.onnx")],
)
def test_a_fault_of_the_first_rank_is_reported_once(options, message):
    [error] = list_errors(train(3, f"{BASIC} {options}", fails=True)[1])
    assert message in error


def test_several_ranks_without_mpi_are_refused(monkeypatch):
    monkeypatch.setenv("DROPFORGE_MPI_LIBRARY", "missing.so")
    _, errors = train(2, BASIC, fails=True)
    assert "(OMPI_COMM_WORLD_SIZE=2), but Open MPI cannot be loaded (missing.so" in errors
    assert not Path("a.safetensors").exists()


@pytest.mark.parametrize(
    "launcher", [{"PMI_SIZE": "4"}, {"TORCHELASTIC_RUN_ID": "", "WORLD_SIZE": "4"}]
)
def test_a_launcher_that_open_mpi_does_not_know_is_refused(launcher):
    environment = {**os.environ, **SETTINGS, **launcher, "OMPI_MCA_ess_singleton_isolated": "1"}
    result = command("dropforge-train", *BASIC.split(), env=environment)
    assert result.returncode == 1 and not Path("a.safetensors").exists()
    assert "has started 4 ranks" in result.stderr and "but Open MPI sees 1" in result.stderr
