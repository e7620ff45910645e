"""A parameter that a pass does not use has no gradient, so the optimizer leaves it alone."""

import numpy as np
import pytest
from models import assert_close, normal, parse
from trainers import assert_same, compile_for_training, gated

import dropforge

pytestmark = pytest.mark.usefixtures("target")

X, LABELS = normal(4, 3), normal(4, 2)


def batch(first):
    return {"x": X, "first": np.array(first), "labels": LABELS}


def train_in_numpy(w, optimizer, steps):
    """The formulas of torch.optim, for the steps in which `w` has a gradient."""
    w, first, second = w.astype(float), 0, 0
    for step in range(1, steps + 1):
        gradient = 2 * X.T @ (X @ w - LABELS) / LABELS.size + 0.1 * w * (optimizer != "adamw")
        first = 0.9 * first + gradient * (1 if optimizer == "sgd" else 0.1)
        second = 0.999 * second + 0.001 * gradient**2
        adam = first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
        w = w * (1 - 0.01 * (optimizer == "adamw")) - 0.1 * (first if optimizer == "sgd" else adam)
    return w.astype("f")


def make_trainer(module, optimizer="adamw"):
    momentum = 0.9 if optimizer == "sgd" else None
    return dropforge.Trainer(module, lr=0.1, weight_decay=0.1, momentum=momentum)


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw"])
def test_each_branch_takes_its_own_steps(optimizer):
    trainer = make_trainer(compile_for_training(gated(), "mse", optimizer=optimizer), optimizer)
    before = trainer.parameters()
    trainer.step(batch(True))
    np.testing.assert_array_equal(trainer.parameters()["b"], before["b"])
    for first in (True, False, True, False):
        trainer.step(batch(first))
    for name, steps in (("a", 3), ("b", 2)):
        assert_close([trainer.parameters()[name]], [train_in_numpy(before[name], optimizer, steps)])


def test_one_pass_of_a_step_is_enough():
    trainer = make_trainer(compile_for_training(gated(), "mse"))
    before = trainer.parameters()
    trainer.backward(batch(True))
    trainer.step(batch(False))
    for name, w in trainer.parameters().items():
        assert_close([w], [train_in_numpy(before[name], "adamw", 1)])


def test_a_checkpoint_keeps_each_parameters_steps(tmp_path):
    module = compile_for_training(gated(), "mse")
    whole, resumed = make_trainer(module), make_trainer(module)
    for first in (True, True, False):
        whole.step(batch(first))
    whole.backward(batch(False))
    whole.save(tmp_path / "run")
    resumed.load(tmp_path / "run")
    for trainer in (whole, resumed):
        trainer.apply()
        trainer.step(batch(True))
    assert_same(resumed.parameters(), whole.parameters())


@pytest.mark.parametrize(
    ("steps", "inner", "changed"),
    [(0, True, {"w"}), (2, False, {"w", "a"}), (2, True, {"w", "a", "b"})],
)
def test_a_branch_inside_a_loop(steps, inner, changed):
    nodes = """(float[4, 3] x, int64 steps, bool inner) => (float[4, 3] y) {
        h = Mul(x, w)
        y = Loop(steps, , h) <body = step (int64 i, bool on, float[4, 3] s) => (bool go, t) {
            go = Identity(on)  m = Mul(s, a)
            t = If(inner) <then_branch = one () => (p) { p = Add(m, b) },
                           else_branch = two () => (q) { q = Tanh(m) }> }> }"""
    model = parse(nodes, w=normal(3), a=normal(3, seed=1), b=normal(3, seed=2))
    trainer = make_trainer(compile_for_training(model, "mse"))
    before = trainer.parameters()
    trainer.step({"x": X, "steps": np.array(steps), "inner": np.array(inner), "labels": X})
    assert {
        name for name, w in trainer.parameters().items() if (w != before[name]).any()
    } == changed
