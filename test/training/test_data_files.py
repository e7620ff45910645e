"""dropforge-train's data as several files, and as safetensors."""

from pathlib import Path

import numpy as np
import pytest
from models import command, normal, parse
from trainers import compile_for_training, images, network, write_safetensors

DATA = images(50)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compile_for_training(network()).save("model.so")


def train(line, status=0):
    result = command("dropforge-train", *f"{line} --batch-size 8 --seed 5 --overwrite".split())
    assert result.returncode == status, result.stderr
    return result


def save(name, **arrays):
    if name.endswith(".npz"):
        np.savez(name, **arrays)
    else:
        write_safetensors(Path(name), arrays)
    return name


def save_part(name, first, end, names=("x", "labels")):
    return save(name, **{key: DATA[key][first:end] for key in names})


@pytest.mark.parametrize(
    "parts",
    [
        [("all.safetensors", 0, 50)],
        [("a.npz", 0, 1), ("b.safetensors", 1, 1), ("c.safetensors", 1, 33), ("d.npz", 33, 50)],
        [("y.safetensors", 0, 50, ["labels"]), ("a.npz", 0, 9, "x"), ("b.safetensors", 9, 50, "x")],
    ],
)
def test_any_division_trains_and_validates_as_one_file_does(parts):
    def run(files):
        train(f"model.so --data {files} --validation {files} --epochs 2 --metrics m.csv")
        rows = [row.rpartition(",")[0] for row in Path("m.csv").read_text().splitlines()]
        return Path("model.safetensors").read_bytes(), rows

    assert run(" ".join(save_part(*part) for part in parts)) == run(save("whole.npz", **DATA))


def test_shards_may_differ_in_type_and_come_before_the_module():
    train(f"model.so --data {save('whole.npz', **DATA)} --checkpoint expected")
    save("b.safetensors", x=DATA["x"][20:].astype("d"), labels=DATA["labels"][20:].astype("u1"))
    train(f"--data {save_part('a.npz', 0, 20)} --data b.safetensors model.so --checkpoint found")
    assert Path("found").read_bytes() == Path("expected").read_bytes()


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (
            {"x": (5, 3)},
            {"x": (5, 3)},
            "a.npz, b.safetensors: it must have one array named 'labels'",
        ),
        ({"x": (5, 3)}, {"labels": (4, 3)}, "'x' has 5 examples, but 'labels' has 4"),
        ({"x": (5, 3), "labels": (4, 3)}, {"x": (4, 3), "labels": (5, 3)}, "a.npz: 'x' has 5"),
        ({"x": (2, 3)}, {"x": (4, 3), "labels": (4, 3)}, "2 examples of 'x', but 0 of 'labels'"),
        ({"x": (5, 3), "labels": (5, 3)}, {"mask": (5,)}, "b.safetensors: it has the array 'mask'"),
        ({"x": (5, 3)}, {"labels": ()}, "b.safetensors: array 'labels': it has no axis"),
        (
            {"x": (5, 3), "labels": (5, 3)},
            {"x": (2, 7), "labels": (2, 7)},
            "b.safetensors: the array 'x' is float32 [2, 7], but in a.npz it is float32 [5, 3]",
        ),
    ],
)
def test_files_that_do_not_fit_together(first, second, words):
    model = parse("(float[n, t] x) => (float[n, t] y) { y = Mul(x, w) }", w=normal(1))
    compile_for_training(model, "mse").save("model.so")
    for name, shapes in [("a.npz", first), ("b.safetensors", second)]:
        save(name, **{key: np.zeros(shape, "f") for key, shape in shapes.items()})
    assert words in train("model.so --data a.npz b.safetensors", status=1).stderr


def test_a_truncated_shard_is_named_and_no_shard_is_overwritten():
    line = f"model.so --data {save_part('a.npz', 0, 9)} {save_part('b.safetensors', 9, 50)}"
    assert "would overwrite" in train(f"{line} --checkpoint b.safetensors", status=1).stderr
    Path("b.safetensors").write_bytes(Path("b.safetensors").read_bytes()[:-1])
    assert "error: b.safetensors: " in train(line, status=1).stderr
