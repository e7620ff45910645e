"""Files of each format must open, whole, in every later build. Never write them again.

Each was made from model.onnxtxt. A module has --mode=training --loss=mse --cpu=x86-64, and a
checkpoint is from one step of it, on X and LABELS with lr=0.125 and seed=7.
"""

import platform
from pathlib import Path

import numpy as np
import pytest
from models import assert_close
from philox import dropout_mask

import dropforge

HERE = Path(__file__).parent
W = np.array([[1, 2], [3, 4]], "f")
X, LABELS = np.arange(1, 17, dtype="f").reshape(8, 2), np.zeros((8, 2), "f")
MODULES = [HERE / f"module-{version}.x86_64" for version in ("1.0", "1.1", "1.2")]

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the module is for x86-64")


def train_in_numpy(steps):
    """The weight after that many steps of AdamW, with the masks of the documented generator."""
    w, first, second = W.astype(float), 0, 0
    for step in range(steps):
        kept = 2 * X * dropout_mask(X.shape, 0.5, seed=7, step=step)
        gradient = kept.T @ (kept @ w - LABELS) * 2 / LABELS.size
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        change = first / (1 - 0.9 ** (step + 1)) / np.sqrt(second / (1 - 0.999 ** (step + 1)))
        w = w * (1 - 0.125 * 0.01) - 0.125 * change
    return w.astype("f")


@on_x86
@pytest.mark.parametrize("module", MODULES)
def test_the_module_runs(module):
    session = dropforge.Session(module, untrained=True)
    assert (session.get_inputs()[0].shape, session.metadata["purpose"]) == (["n", 2], "formats")
    assert_close(session.run(None, {"x": X}), [X @ W])


@pytest.mark.parametrize("module", [*(pytest.param(path, marks=on_x86) for path in MODULES), None])
def test_the_checkpoint_resumes(module, tmp_path):
    recompiled = dropforge.compile(HERE / "model.onnxtxt", mode="training", loss="mse")
    trainer = dropforge.Trainer(module or recompiled)
    trainer.load(HERE / "checkpoint-1.safetensors")
    trainer.step({"x": X, "labels": LABELS})
    assert_close([trainer.parameters()["w"]], [train_in_numpy(2)], 1e-6)
    trainer.export_onnx(tmp_path / "trained.onnx")
    outputs = dropforge.InferenceSession(tmp_path / "trained.onnx").run(None, {"x": X})
    assert_close(outputs, [X @ train_in_numpy(2)])


def test_the_checkpoint_deploys():
    session = dropforge.InferenceSession(
        HERE / "model.onnxtxt", weights=HERE / "checkpoint-1.safetensors"
    )
    assert_close(session.run(None, {"x": X}), [X @ train_in_numpy(1)])


@on_x86
@pytest.mark.parametrize("module", MODULES)
def test_the_module_runs_with_the_checkpoint(module):
    session = dropforge.Session(module, checkpoint=HERE / "checkpoint-1.safetensors")
    assert_close(session.run(None, {"x": X}), [X @ train_in_numpy(1)])


@on_x86
@pytest.mark.parametrize("module", MODULES)
def test_the_module_refuses_a_gradient_that_is_not_finite(module):
    """The outputs are 0 and the loss is 1e36, but the gradient overflows."""
    trainer = dropforge.Trainer(module, seed=7)
    trainer.set_parameters({"w": 0 * W})
    with pytest.raises(dropforge.Error, match="not finite"):
        trainer.step({"x": 1e30 * X, "labels": LABELS + 1e18})
    assert not trainer.parameters()["w"].any()


@on_x86
def test_a_released_module_refuses_parameter_groups():
    with pytest.raises(dropforge.Error, match="cannot have parameter groups; compile the model"):
        dropforge.Trainer(MODULES[0], groups=[{"params": "w", "lr": 0.1}])
