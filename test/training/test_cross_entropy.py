"""Label smoothing and class weights, against PyTorch's formula in NumPy."""

import csv
import os

import numpy as np
import pytest
from models import command, normal, parse
from trainers import compile_for_training, linear, read_safetensors

import dropforge

WEIGHTS = np.array([0.3, 2.5, 0])
X, LABELS = normal(8, 5), np.array([2, 2, 0, -100, 1, 0, -100, 1])


def cross_entropy(logits, labels, weights, smoothing):
    """The loss, its gradient and its divisor, for classes on the last axis."""
    logits, weights = logits.astype(np.float64), np.asarray(weights, np.float64)
    one_hot = labels[..., None] == np.arange(len(weights))
    targets = (1 - smoothing) * one_hot + smoothing / len(weights)
    divisor = (one_hot * weights).sum()
    targets = targets * weights * (labels != -100)[..., None] / divisor
    probabilities = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    gradient = probabilities * targets.sum(-1, keepdims=True) - targets
    return -(targets * np.log(probabilities)).sum(), gradient, divisor


def solve_linear(parameters, smoothing):
    logits = X @ parameters["w"].T + parameters["b"]
    loss, gradient, _ = cross_entropy(logits, LABELS, WEIGHTS, smoothing)
    return loss, gradient.T @ X, logits


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize(
    ("weights", "smoothing"), [(None, 0.1), (WEIGHTS, 0), (WEIGHTS, 0.2), ([1, 4, 2], 1)]
)
def test_loss_gradient_and_metrics_with_a_class_axis(weights, smoothing):
    model = parse("(float[n, 3, t] x) => (float[n, 3, t] y) { y = Add(x, b) }", b=normal(3, 1))
    options = {"class_axis": 1, "class_weights": weights, "label_smoothing": smoothing}
    trainer = dropforge.Trainer(compile_for_training(model, **options))
    batch = {"x": normal(2, 3, 4), "labels": LABELS.reshape(2, 4)}
    logits = (batch["x"] + normal(3, 1)).swapaxes(1, 2)
    loss, gradient, divisor = cross_entropy(
        logits, batch["labels"], [1] * 3 if weights is None else weights, smoothing
    )
    assert trainer.backward(batch) == pytest.approx(loss, 1e-5)
    np.testing.assert_allclose(trainer.gradients()["b"][:, 0], gradient.sum((0, 1)), 1e-4, 1e-6)
    metrics = trainer.measure(batch)
    assert (metrics.loss, metrics.count) == pytest.approx((loss, divisor), 1e-5)
    assert (metrics.correct, metrics.labels) == ((logits.argmax(-1) == batch["labels"]).sum(), 6)
    assert trainer.count_terms(batch) == pytest.approx(divisor, 1e-12)


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_accumulation_is_exact_even_for_a_part_without_weight(smoothing, tmp_path):
    """The first part's labels add nothing to the divisor, but smoothing gives them a gradient."""
    module = compile_for_training(
        linear(), optimizer="sgd", class_weights=WEIGHTS, label_smoothing=smoothing
    )
    before = dropforge.Trainer(module).parameters()
    np.savez(data := tmp_path / "data.npz", x=X, labels=LABELS)
    result = command(
        "dropforge-train", os.fspath(module), "--data", data, "--validation", data,
        "--batch-size", "2", "--accumulate", "4", "--no-shuffle", "--lr", "1",
        "--checkpoint", tmp_path / "run.safetensors", "--metrics", tmp_path / "metrics.csv",
    )  # fmt: skip
    assert result.returncode == 0, result.stderr
    after = read_safetensors(tmp_path / "run.safetensors")[0]
    (row,) = csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines())
    loss, gradient, _ = solve_linear(before, smoothing)
    assert float(row["loss"]) == pytest.approx(loss, 1e-5)
    np.testing.assert_allclose(after["w"], before["w"] - gradient, 1e-4, 1e-5)
    loss, _, logits = solve_linear(after, smoothing)
    assert float(row["validation_loss"]) == pytest.approx(loss, 1e-5)
    assert float(row["validation_accuracy"]) == (logits.argmax(1) == LABELS).sum() / 6


@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("element", ["float", "double"])
def test_a_batch_without_weight_is_refused(smoothing, element):
    b = np.ones(3, "f" if element == "float" else "d")
    model = parse(f"({element}[n, 3] x) => ({element}[n, 3] y) {{ y = Add(x, b) }}", b=b)
    options = {"optimizer": "sgd", "class_weights": WEIGHTS, "label_smoothing": smoothing}
    trainer = dropforge.Trainer(compile_for_training(model, **options))
    with pytest.raises(dropforge.Error, match="have no weight"):
        trainer.step({"x": normal(2, 3), "labels": [2, 2]})
    np.testing.assert_array_equal(trainer.parameters()["b"], b)


def test_a_symbolic_number_of_classes_is_checked_in_each_step():
    model = parse("(float[n, c] x) => (float[n, c] y) { y = Mul(x, s) }", s=np.ones((1, 1), "f"))
    trainer = dropforge.Trainer(compile_for_training(model, class_weights=WEIGHTS))
    loss = cross_entropy(X[:, :3], LABELS, WEIGHTS, 0)[0]
    assert trainer.step({"x": X[:, :3], "labels": LABELS}) == pytest.approx(loss, 1e-5)
    with pytest.raises(dropforge.Error, match="as many classes as there are class weights"):
        trainer.step({"x": X, "labels": LABELS})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"class_weights": [1.0, 2.0]}, "3 classes on axis -1, but class_weights=... has 2"),
        ({"class_weights": np.ones((1, 3))}, "must be a vector, but has 2 axes"),
        ({"class_weights": [1, -2, 1]}, "not negative, but class 1 has -2"),
        ({"class_weights": [1, 1, np.nan]}, "finite and not negative, but class 2 has nan"),
        ({"class_weights": [0, 0, 0]}, "no class a weight above 0"),
        ({"label_smoothing": 1.5}, r"must be in \[0, 1\], but is 1.5"),
        ({"label_smoothing": -0.1}, r"must be in \[0, 1\], but is -0.1"),
        ({"label_smoothing": 0.1, "loss": "mse"}, "smoothing=... applies only to cross-entropy"),
        ({"class_weights": WEIGHTS, "loss": "bce"}, "weights=... applies only to cross-entropy"),
        ({"label_smoothing": 0.1, "loss": None}, "label_smoothing=... needs loss"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(dropforge.Error, match=words):
        compile_for_training(linear(), **options)
