"""No result is lost to a repeated command, a kill at a random moment, or a full disk."""

import os
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import BUILD, command, parse
from trainers import compile_for_training, images, network, read_safetensors

import dropforge

TRAIN = (
    "dropforge-train model.so --data train.npz --batch-size 2 --seed 5 --lr-decay cosine --epochs 2"
)
COMPILE = "dropforge-compile model.onnx --mode=training --loss=cross-entropy"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    onnx.save(network(), "model.onnx")
    compile_for_training(network()).save("model.so")
    np.savez("train.npz", **images(300))


def start(line):
    name, *arguments = line.split()
    program = [BUILD / "bin" / name, *arguments]
    return subprocess.Popen(program, stdout=subprocess.DEVNULL, start_new_session=True)


def read_step(path):
    return int(read_safetensors(path)[1]["dropforge.step"]) if path.exists() else 0


def test_training_resumes_exactly_after_each_kill():
    assert start(f"{TRAIN} --checkpoint whole.safetensors").wait() == 0
    path, draws, kills = Path("run.safetensors"), random.Random(0), 0
    while True:
        goal = read_step(path) + draws.randrange(1, 30)
        run = start(
            f"{TRAIN} --checkpoint {path} --checkpoint-every 1 {'--resume' * path.exists()}"
        )
        while run.poll() is None and read_step(path) < goal:
            time.sleep(draws.random() / 1000)
        run.kill()
        if run.wait() == 0:
            break
        assert run.returncode == -9
        kills += 1
    assert kills > 0
    assert path.read_bytes() == Path("whole.safetensors").read_bytes()


def train(options):
    return command(*f"{TRAIN} {options}".split())


def read_folder():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ("", "", "model.safetensors"),
        ("--checkpoint a", "--checkpoint a", "a"),
        ("--metrics m.csv", "--no-checkpoint --metrics m.csv", "m.csv"),
        ("--no-checkpoint --export b", "--no-checkpoint --export b --lr 0.1", "b"),
        ("--checkpoint a --export b", "--resume a --checkpoint b", "b"),
        ("--checkpoint a --export b", "--resume a --metrics b", "b"),
    ],
)
def test_a_run_does_not_replace_anothers_results(first, second, name):
    assert train(first).returncode == 0
    before = read_folder()
    refused = train(second)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert f"{name} exists" in refused.stderr and "--overwrite" in refused.stderr
    assert read_folder() == before
    assert command(*f"{TRAIN[:-1]}3 {second} --overwrite".split()).returncode == 0
    assert Path(name).read_bytes() != before[Path(name)]


def test_a_resumed_run_does_not_cut_anothers_metrics_short():
    assert train("--checkpoint a --metrics a.csv").returncode == 0
    assert train("--checkpoint b --lr 0.1").returncode == 0
    before, refused = read_folder(), train("--resume b --metrics a.csv")
    assert "a.csv has the metrics of another run" in refused.stderr and read_folder() == before
    assert train("--resume a --metrics a.csv").returncode == 0


def test_a_run_is_saved_beside_its_module_unless_told_not_to():
    before = read_folder()
    assert train("--no-checkpoint").returncode == 0 and read_folder() == before
    assert "saving to model.safetensors" in train("").stdout
    assert read_step(Path("model.safetensors")) == 300
    for options, step in [("--resume --no-checkpoint", 300), ("--resume", 450)]:
        assert command(*f"{TRAIN[:-1]}3 {options}".split()).returncode == 0
        assert read_step(Path("model.safetensors")) == step


def test_two_runs_at_once_do_not_share_a_checkpoint():
    """The first run waits for a reader of its metrics, so it has saved nothing yet."""
    os.mkfifo("pipe")
    line = [BUILD / "bin" / "dropforge-train", *TRAIN.split()[1:], "--metrics", "pipe"]
    with subprocess.Popen(line, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        same, other = train(""), train("--checkpoint other")
        first.kill()
    assert same.returncode == 1 and "another run is writing this file" in same.stderr
    assert other.returncode == train("").returncode == 0


def test_a_killed_compiler_leaves_a_whole_module_and_the_next_one_tidies_up():
    began = time.monotonic()
    assert start(f"{COMPILE} -o new.so").wait() == 0
    seconds, draws = time.monotonic() - began, random.Random(0)
    whole = [Path("new.so").read_bytes(), b"the old module"]
    for _ in range(10):
        Path("out.so").write_bytes(whole[1])
        run = start(f"{COMPILE} -o out.so")
        time.sleep(seconds * draws.uniform(0.2, 1.1))
        os.killpg(run.pid, signal.SIGKILL)  # With the linker, which would otherwise finish.
        run.wait()
        assert Path("out.so").read_bytes() in whole
    assert start(f"{COMPILE} -o out.so").wait() == 0
    assert not list(Path().glob(".dropforge-*"))


def test_saving_from_python_tidies_up_too():
    """A file-size limit kills the first save halfway, since its signal is not ignored."""
    script = """import dropforge, resource, signal, sys
module = dropforge.compile(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
module.save("out.so")"""
    Path("relu.onnx").write_bytes(
        parse("(float x) => (float y) { y = Relu(x) }").SerializeToString()
    )
    killed = subprocess.run([sys.executable, "-c", script, "relu.onnx"], check=False)
    assert killed.returncode == -signal.SIGXFSZ and list(Path().glob(".dropforge-*"))
    dropforge.compile("relu.onnx").save("out.so")
    assert not list(Path().glob(".dropforge-*"))


@pytest.mark.parametrize("room", [0, 100, 2000])
@pytest.mark.parametrize(
    "line",
    [
        f"{COMPILE} -o old",
        f"{COMPILE} --emit=llvm -o old",
        f"{TRAIN} --checkpoint old --overwrite",
        f"{TRAIN} --export old --no-checkpoint --overwrite",
        "dropforge-run model.so --untrained --inputs in.npz -o old",
    ],
    ids=["module", "text", "checkpoint", "export", "outputs"],
)
def test_no_room_to_write(line, room):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    np.savez("in.npz", **{name: x for name, x in images(900).items() if name != "labels"})
    Path("old").write_text("old")
    before = sorted(Path().iterdir())
    result = command(*line.split(), preexec_fn=limit_file_size)
    assert (result.returncode, Path("old").read_text()) == (1, "old")
    assert "File too large" in result.stderr
    assert sorted(Path().iterdir()) == before


@pytest.mark.parametrize(
    "line", [f"{COMPILE} -o old", f"{TRAIN} --checkpoint old --overwrite", f"{TRAIN} --export old"]
)
def test_a_private_file_stays_private(line):
    Path("old").touch(0o600)
    assert command(*line.split(), umask=0o022).returncode == 0
    assert Path("old").stat().st_size > 0 and Path("old").stat().st_mode & 0o777 == 0o600
