"""dropforge-train in one process: its data, options, output, and resuming."""

import csv
import os
import pty
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from models import BUILD, assert_close, command, normal, parse, run_onnxruntime
from trainers import (
    assert_same,
    compile_for_training,
    images,
    linear,
    network,
    read_safetensors,
    write_safetensors,
)

import dropforge

BASIC = "model.so --data train.npz --batch-size 16 --lr 0.01 --seed 5"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compile_for_training(network()).save("model.so")
    np.savez("train.npz", **images(100))


def train(line, status=0):
    result = command("dropforge-train", *line.split())
    assert result.returncode == status, result.stderr
    return result


def start(line, **options):
    return subprocess.Popen([BUILD / "bin" / "dropforge-train", *line.split()], **options)


def read_tensors(name):
    return read_safetensors(Path(name))[0]


def read_metrics(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def test_it_learns_reports_and_exports():
    np.savez("train.npz", **images(1000))
    np.savez_compressed("test.npz", **(test := images(203, seed=1)))
    result = train(f"{BASIC} --epochs 4 --validation test.npz --metrics m.csv --export out.onnx")
    rows = read_metrics("m.csv")
    assert [row["step"] for row in rows if row["validation_loss"]] == ["63", "126", "189", "252"]
    (logits,) = run_onnxruntime("out.onnx", {"x": test["x"]})
    accuracy = (logits.argmax(1) == test["labels"]).mean()
    assert float(rows[-1]["validation_accuracy"]) == accuracy > 0.7
    loss = (np.log(np.exp(logits).sum(1)) - logits[np.arange(203), test["labels"]]).mean()
    assert float(rows[-1]["validation_loss"]) == pytest.approx(loss, 1e-5)
    assert f"accuracy {100 * accuracy:.2f}%" in result.stdout.splitlines()[-1]
    assert "\r" not in result.stdout and "\x1b" not in result.stdout


def test_unshuffled_it_is_the_python_trainer_with_a_last_short_batch():
    train(f"{BASIC} --no-shuffle --weight-decay 0.1 --beta2 0.9 --checkpoint a.safetensors")
    trainer = dropforge.Trainer("model.so", lr=0.01, weight_decay=0.1, betas=(0.9, 0.9), seed=5)
    for first in range(0, 100, 16):
        trainer.step({name: x[first : first + 16] for name, x in images(100).items()})
    trainer.save("b.safetensors")
    assert_same(read_tensors("a.safetensors"), read_tensors("b.safetensors"))


def test_each_epoch_takes_each_example_once_in_a_new_order():
    model = parse("(float[n] x) => (float[n] y) { y = Mul(x, w) }", w=np.ones(1, "f"))
    compile_for_training(model, "l1").save("model.so")
    np.savez("train.npz", x=np.arange(50, dtype="f"), labels=np.zeros(50, "f"))
    train("model.so --data train.npz --batch-size 1 --lr 0 --epochs 2 --metrics m.csv")
    first, second = np.reshape([float(row["loss"]) for row in read_metrics("m.csv")], (2, 50))
    assert sorted(first) == sorted(second) == list(range(50)) != list(first) != list(second)


def test_accumulating_is_a_larger_batch():
    compile_for_training(linear(), "mse", optimizer="sgd").save("model.so")
    np.savez("train.npz", x=normal(100, 5), labels=normal(100, 3))
    train(f"{BASIC} --accumulate 3 --checkpoint a.safetensors")
    train(f"{BASIC.replace('16', '48')} --checkpoint b.safetensors")
    assert_close(*(list(read_tensors(f"{name}.safetensors").values()) for name in "ab"))


@pytest.mark.parametrize(
    ("decay", "shape"),
    [
        ("linear", lambda t: 1 - t),
        ("cosine", lambda t: (1 + np.cos(np.pi * t)) / 2),
        ("none", np.ones_like),
    ],
)
def test_warm_up_and_decay(decay, shape):
    train(
        f"{BASIC} --epochs 2 --warmup-steps 4 --lr-decay {decay} --final-lr 0.002 --metrics m.csv"
    )
    expected = [0.0025, 0.005, 0.0075, 0.01, *(0.002 + 0.008 * shape(np.arange(10) / 10))]
    assert [float(row["lr"]) for row in read_metrics("m.csv")] == pytest.approx(expected)


def test_resuming_between_epochs_is_exact():
    train(f"{BASIC} --epochs 3 --threads 1 --checkpoint a.safetensors")
    train(f"{BASIC} --epochs 1 --threads 2 --checkpoint b.safetensors --validation train.npz")
    train("model.so --data train.npz --epochs 3 --threads 3 --checkpoint b.safetensors --resume")
    assert Path("a.safetensors").read_bytes() == Path("b.safetensors").read_bytes()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_saves_and_resumes_exactly(stop):
    np.savez("train.npz", **images(3000))
    line = "model.so --data train.npz --batch-size 2 --seed 5 --lr-decay cosine --epochs 2"
    train(f"{line} --checkpoint a.safetensors --metrics a.csv")
    # The run blocks once this pipe is full, so the signal always finds it in its first epoch.
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDWR)
    run = start(f"{line} --checkpoint b.safetensors --metrics pipe", stderr=subprocess.PIPE)
    os.read(reader, 1)
    run.send_signal(stop)
    os.set_blocking(reader, False)
    while run.poll() is None:
        time.sleep(0.01)
        with open(reader, "rb", closefd=False) as pipe:
            pipe.read()
    os.close(reader)
    assert run.returncode == 1 and b"interrupted\nb.safetensors holds step" in run.stderr.read()
    assert 0 < int(read_safetensors(Path("b.safetensors"))[1]["dropforge.step"]) < 1500

    losses = [row["loss"] for row in read_metrics("a.csv")]
    train("model.so --data train.npz --resume b.safetensors --metrics a.csv")
    assert Path("a.safetensors").read_bytes() == Path("b.safetensors").read_bytes()
    assert [row["loss"] for row in read_metrics("a.csv")] == losses


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint():
    data = images(100)
    data["x"][70] = np.inf
    np.savez("train.npz", **data)
    result = train(
        f"{BASIC} --no-shuffle --checkpoint a.safetensors --checkpoint-every 3", status=1
    )
    assert (
        "not finite" in result.stderr
        and "in step 5" in result.stderr
        and "holds step 3" in result.stderr
    )
    assert all(np.isfinite(x).all() for x in read_tensors("a.safetensors").values())


def test_a_fixed_batch_drops_the_last_short_one_with_a_note():
    compile_for_training(network(batch=16)).save("model.so")
    result = train("model.so --data train.npz --metrics m.csv")
    assert "short batch of 4 is dropped" in result.stderr and len(read_metrics("m.csv")) == 6
    assert (
        "fixed at 16, but --batch-size is 8"
        in train("model.so --data train.npz --batch-size 8 --no-checkpoint", 1).stderr
    )


def test_arrays_may_be_saved_in_any_way():
    train(f"{BASIC} --checkpoint a.safetensors")
    data = images(100)
    np.savez("train.npz", labels=data["labels"].astype(">i8"), x=np.asfortranarray(data["x"]))
    train(f"{BASIC} --checkpoint b.safetensors")
    np.savez_compressed("train.npz", **data)
    train(f"{BASIC} --checkpoint c.safetensors")
    assert len({Path(f"{name}.safetensors").read_bytes() for name in "abc"}) == 1


@pytest.mark.limits_memory
@pytest.mark.parametrize("shards", [0, 16])
def test_large_data_is_not_loaded(shards):
    model = parse("(float[n, 8192] x) => (float[n, 1] y) { y = MatMul(x, w) }", w=normal(8192, 1))
    compile_for_training(model, "mse").save("model.so")
    rows = 8192 // max(shards, 1)
    data = {"x": np.broadcast_to(np.float32(0), (rows, 8192)), "labels": normal(rows, 1)}
    np.savez("train.npz", **data)
    if shards:
        write_safetensors(Path("shard.safetensors"), data)
    more = " --data shard.safetensors" * max(shards - 1, 0)
    run = start(f"{BASIC}{more} --epochs 999 --threads 1", stdout=subprocess.PIPE)
    assert any(line.startswith(b"epoch 1/") for line in run.stdout)
    status = Path(f"/proc/{run.pid}/status").read_text()
    run.kill()
    run.wait()
    assert int(status.split("VmHWM:")[1].split()[0]) < 128 * 1024  # KiB, half of the data.


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    assert start(BASIC, stdout=theirs, env={"TERM": "xterm"}).wait() == 0
    assert b"\repoch 1/1 [###" in os.read(ours, 9999)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": images(9)["x"]}, "one array named 'labels'; a step takes 'x', 'labels'"),
        ({**images(9), "extra": np.zeros(9)}, "has the array 'extra'"),
        ({**images(9), "labels": np.zeros(8, np.int64)}, "'x' has 9 examples, but 'labels' has 8"),
        ({**images(9), "x": normal(9, 2, 4, 5)}, "but a batch of it must be float32 [n, 2, 4, 4]"),
        ({**images(9), "labels": np.int64(1)}, "no axis for the examples"),
        ({**images(9), "labels": np.full(9, 7)}, "the label 7 is out of range for 3 classes"),
        ({**images(9), "labels": np.full(9, -100)}, "all of its labels are -100"),
        (images(0), "it has no examples"),
    ],
)
def test_bad_data(arrays, message):
    np.savez("bad.npz", **arrays)
    result = train("model.so --data bad.npz --checkpoint a.safetensors --metrics m.csv", status=1)
    assert "bad.npz: " in result.stderr and message in result.stderr
    assert sorted(os.listdir()) == ["bad.npz", "model.so", "train.npz"]


def test_damaged_data():
    contents = bytearray(Path("train.npz").read_bytes())
    contents[1000] ^= 1
    Path("train.npz").write_bytes(contents)
    assert "array 'x': it is damaged" in train(BASIC, status=1).stderr


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--momentum 0.9", 1, "no hyperparameter 'momentum'"),
        ("--checkpoint nowhere/a", 1, "cannot write nowhere/a"),
        ("--checkpoint ./train.npz", 1, "would overwrite"),
        ("--checkpoint a --resume", 1, "a: No such file"),
        ("--resume", 1, "model.safetensors: No such file"),
        ("--no-checkpoint --checkpoint a", 2, "excludes"),
        ("--epochs 0", 2, "expected a positive number"),
        ("--final-lr nan", 2, "expected a finite learning rate"),
    ],
)
def test_bad_options(options, status, message):
    assert message in train(f"{BASIC} {options}", status).stderr


def test_weights_that_have_blown_up_do_not_replace_a_checkpoint():
    train(f"{BASIC} --checkpoint a.safetensors")
    good = Path("a.safetensors").read_bytes()
    line = "model.so --data train.npz --batch-size 100 --lr 1e30 --checkpoint a.safetensors"
    result = train(f"{line} --overwrite", 1)
    assert "not finite" in result.stderr and Path("a.safetensors").read_bytes() == good


def test_ignored_labels_weigh_nothing():
    compile_for_training(linear(), optimizer="sgd").save("model.so")
    labels = np.int64([0, 1, 2, -100, -100, -100, -100, -100, 1, *[-100] * 9])
    np.savez("train.npz", x=normal(18, 5), labels=labels)
    line = "model.so --data train.npz --lr 1 --no-shuffle"
    train(f"{line} --batch-size 4 --accumulate 3 --checkpoint a.safetensors")
    train(f"{line} --batch-size 18 --checkpoint b.safetensors")
    assert_close(*(list(read_tensors(f"{name}.safetensors").values()) for name in "ab"))
