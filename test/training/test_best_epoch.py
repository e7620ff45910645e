"""dropforge-train's best checkpoint and early stopping."""

import csv
from pathlib import Path

import numpy as np
import pytest
from models import assert_close, command, parse, run_onnxruntime
from trainers import compile_for_training, images, network, read_safetensors

# Each epoch is one step, which takes `w` from 0 a fifth of the way to 1. So it passes the
# validation data's 0.5 closest in epoch 3, at 0.488.
BASIC = "model.so --data train.npz --validation test.npz --lr 0.1 --seed 1"
ONES = np.ones(4, "f")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse("(float[n] x) => (float[n] y) { y = Mul(x, w) }", w=np.zeros(1, "f"))
    compile_for_training(model, "mse", optimizer="sgd").save("model.so")
    np.savez("train.npz", x=ONES, labels=ONES)
    np.savez("test.npz", x=ONES, labels=ONES / 2)


def train(line, status=0):
    result = command("dropforge-train", *line.split())
    assert result.returncode == status, result.stderr
    return result


def read_epoch(name):
    """How many steps the checkpoint's weight is the result of."""
    return round(np.log(1 - read_safetensors(Path(name))[0]["w"][0]) / np.log(0.8))


def assert_exported(epoch):
    assert_close(run_onnxruntime("out.onnx", {"x": ONES}), [ONES * (1 - 0.8**epoch)])


def test_it_stops_early_and_exports_the_best():
    output = train(f"{BASIC} --epochs 20 --keep-best --patience 2 --export out.onnx").stdout
    assert "stopping early after epoch 5" in output
    assert "best epoch is 3, with the validation loss 0.000144, in model.best.safetensors" in output
    assert (read_epoch("model.safetensors"), read_epoch("model.best.safetensors")) == (5, 3)
    assert_exported(3)


def test_without_a_best_checkpoint_it_exports_the_last_epoch():
    train(f"{BASIC} --epochs 20 --patience 1 --export out.onnx")
    assert_exported(4)


@pytest.mark.parametrize("pause", [2, 3, 4, 20])
def test_a_resumed_run_ends_with_the_same_files(pause):
    train(f"{BASIC} --epochs 20 --keep-best --patience 2 --checkpoint a")
    train(f"{BASIC} --epochs {pause} --keep-best --patience 2 --checkpoint b")
    train(f"{BASIC} --epochs 20 --resume b --export out.onnx")
    assert Path("a").read_bytes() == Path("b").read_bytes()
    assert (read_epoch("b"), read_epoch("b.best.safetensors")) == (5, 3)
    assert_exported(3)


def test_a_kill_before_the_best_is_written_loses_nothing():
    train(f"{BASIC} --epochs 2 --keep-best best")
    older = Path("best").read_bytes()
    train(f"{BASIC} --epochs 3 --keep-best best --resume")
    Path("best").write_bytes(older)
    train(f"{BASIC} --epochs 6 --keep-best best --resume")
    assert read_epoch("best") == 3


def test_more_patience_or_the_best_checkpoint_itself_continues_a_stopped_run():
    train(f"{BASIC} --epochs 20 --keep-best best --patience 1")
    train(f"{BASIC} --epochs 20 --keep-best best --patience 4 --resume")
    assert (read_epoch("model.safetensors"), read_epoch("best")) == (7, 3)
    train(f"{BASIC} --epochs 20 --resume best --checkpoint again")
    assert (read_epoch("again"), read_epoch("again.best.safetensors")) == (4, 3)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{BASIC} --checkpoint other --keep-best best", "best exists, and this run would replace"),
        (f"{BASIC} --resume", "best checkpoint, of epoch 3, is not at model.best.safetensors"),
        (f"{BASIC} --resume --keep-best best --validation train.npz", "other validation data"),
        (f"{BASIC} --resume --keep-best model.safetensors", "would overwrite another"),
        (f"{BASIC} --resume --keep-best test.npz", "would overwrite another"),
        ("model.so --data train.npz --resume", "need --validation, and a resumed run keeps them"),
        ("model.so --data train.npz --no-checkpoint --patience 1", "need --validation"),
        (f"{BASIC} --no-checkpoint --monitor accuracy", "needs the loss cross-entropy"),
    ],
)
def test_a_refused_run_keeps_the_best_checkpoint(line, words):
    train(f"{BASIC} --epochs 5 --keep-best best")
    assert words in train(f"{line} --epochs 9", status=1).stderr
    assert read_epoch("best") == 3


def test_overwrite_starts_a_new_search():
    train(f"{BASIC} --epochs 5 --keep-best best")
    result = train(f"{BASIC} --epochs 9 --keep-best other --resume --overwrite")
    assert "starts again" in result.stderr and read_epoch("other") == 5


def test_by_accuracy_the_first_of_equal_epochs_is_the_best():
    compile_for_training(network()).save("model.so")
    np.savez("train.npz", **images(64))
    np.savez("test.npz", **images(8, seed=1))
    train(f"{BASIC} --epochs 40 --monitor accuracy --keep-best best --patience 4 --metrics m.csv")
    rows = [
        x for x in csv.DictReader(Path("m.csv").read_text().splitlines()) if x["validation_loss"]
    ]
    best = np.argmax([float(row["validation_accuracy"]) for row in rows])
    assert read_safetensors(Path("best"))[1]["dropforge.step"] == rows[best]["step"]
    assert len(rows) == best + 1 + 4
