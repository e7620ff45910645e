"""Batches of different lengths, and of examples of different lengths."""

from pathlib import Path

import numpy as np
import pytest
from models import normal, parse
from trainers import compile_for_training

import dropforge


def make_trainer(width=8):
    nodes = "(int64[n, t] ids) => (float[n, t, 5] y) { e = Gather(table, ids)  y = MatMul(e, w) }"
    model = parse(nodes, table=normal(11, width), w=normal(width, 5) / width)
    return dropforge.Trainer(compile_for_training(model), lr=1e-4, threads=1)


def make_example(length):
    return {"ids": np.arange(length) % 11, "labels": (np.arange(length) * 3 + length) % 5}


def differentiate(weights, examples):
    """The mean loss over all tokens, and its gradient for `w`."""
    ids, labels = (np.concatenate([x[name] for x in examples]) for name in ("ids", "labels"))
    exponentials = np.exp(weights["table"][ids] @ weights["w"])
    probabilities = exponentials / exponentials.sum(1, keepdims=True)
    gradient = weights["table"][ids].T @ (probabilities - np.eye(5)[labels]) / len(ids)
    return -np.log(probabilities[np.arange(len(ids)), labels]).mean(), gradient


@pytest.mark.usefixtures("target")
def test_padded_micro_batches_of_different_lengths_add_up():
    trainer = make_trainer()
    parts = [list(map(make_example, lengths)) for lengths in ([3, 1], [40, 0, 17], [2])]
    batches = list(map(dropforge.pad_batch, parts))
    for part, batch in zip(parts, batches, strict=True):
        loss = differentiate(trainer.parameters(), part)[0]
        assert trainer.measure(batch).loss == pytest.approx(loss, 1e-5)
        assert trainer.backward(batch, trainer.count_terms(batch) / 63) == pytest.approx(loss, 1e-5)
    expected = differentiate(trainer.parameters(), [x for part in parts for x in part])[1]
    np.testing.assert_allclose(trainer.gradients()["w"], expected, 1e-4, 1e-6)


@pytest.mark.limits_memory
def test_memory_does_not_grow_with_the_number_of_lengths():
    """An activation of the longest batch has 1 MiB."""
    trainer = make_trainer(width=1024)

    def count_resident_pages(lengths):
        for length in lengths:
            batch = dropforge.pad_batch([make_example(length)])
            trainer.backward(batch, 0.5)
            trainer.measure(batch)
            trainer.step(batch)
        return int(Path("/proc/self/statm").read_text().split()[1])

    before = count_resident_pages([1, 256])
    assert count_resident_pages(range(1, 256)) - before < 1024


def test_padding():
    examples = [
        {"ids": [7, 8], "mask": [True, True], "image": np.ones((1, 2), "f"), "labels": 3},
        {"ids": [], "mask": [], "image": np.ones((2, 1), "f"), "labels": 4},
    ]
    batch = dropforge.pad_batch(examples, {"ids": 9})
    assert {name: (x.dtype.name, x.tolist()) for name, x in batch.items()} == {
        "ids": ("int64", [[7, 8], [9, 9]]),
        "mask": ("bool", [[True, True], [False, False]]),
        "image": ("float32", [[[1, 1], [0, 0]], [[1, 0], [1, 0]]]),
        "labels": ("int64", [3, 4]),
    }
    narrow = [{"labels": np.ones(length, np.uint8)} for length in (1, 2)]
    assert dropforge.pad_batch(narrow)["labels"].tolist() == [[1, -100], [1, 1]]


@pytest.mark.parametrize(
    ("examples", "values", "words"),
    [
        ([], None, "at least one example"),
        ([{"x": [1]}, {"y": [1]}], None, r"example 1 has \['y'\]"),
        ([{"x": [1]}, {"x": [[1]]}], None, "1 axes in one example, but 2 in another"),
        ([{"x": [1]}, {"x": [1, 2]}], {"y": 0}, "pad_values names 'y'"),
        ([{"x": [1]}, {"x": [1, 2]}], {"x": 0.5}, "is int64, and cannot be padded with 0.5"),
        ([{"labels": [1.0]}, {"labels": [1.0, 2]}], None, "the loss would count their padding"),
    ],
)
def test_examples_that_cannot_be_padded(examples, values, words):
    with pytest.raises(dropforge.Error, match=words):
        dropforge.pad_batch(examples, values)


@pytest.mark.parametrize(
    "batch", [[make_example(1), make_example(2)], {"ids": [[1], [1, 2]], "labels": [[1], [1, 2]]}]
)
def test_a_ragged_batch_is_pointed_to_the_padding(batch):
    with pytest.raises(dropforge.Error, match=r"dropforge\.pad_batch"):
        make_trainer().step(batch)
