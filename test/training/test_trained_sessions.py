"""A module with a loss runs only with a checkpoint's weights, or on request with its own."""

import numpy as np
import pytest
from models import assert_close, command, normal, run_onnxruntime
from trainers import compile_for_training, images, linear, network

import dropforge

INPUTS = {"x": images(5, seed=3)["x"]}


@pytest.fixture(autouse=True)
def trained(tmp_path, monkeypatch, target):
    monkeypatch.chdir(tmp_path)
    compile_for_training(network()).save("model.so")
    trainer = dropforge.Trainer("model.so", lr=0.1)
    trainer.export_onnx("initial.onnx")
    trainer.step(images(8))
    trainer.save("run.safetensors")
    trainer.export_onnx("trained.onnx")
    np.savez("in.npz", **INPUTS)


def run_command(*options):
    return command("dropforge-run", "model.so", "--inputs", "in.npz", *options)


def test_a_session():
    with pytest.raises(dropforge.Error, match=r"pass checkpoint=PATH .* or untrained=True"):
        dropforge.Session("model.so")
    for options, name in [
        ({"checkpoint": "run.safetensors"}, "trained.onnx"),
        ({"untrained": True}, "initial.onnx"),
    ]:
        found = dropforge.Session("model.so", **options).run(None, INPUTS)
        assert_close(found, run_onnxruntime(name, INPUTS))


def test_the_command():
    refused = run_command()
    assert refused.returncode == 1 and "--checkpoint FILE" in refused.stderr
    for options, name in [("--checkpoint run.safetensors", "trained"), ("--untrained", "initial")]:
        assert run_command(*options.split(), "-o", "out.npz").returncode == 0
        assert_close([np.load("out.npz")["y"]], run_onnxruntime(f"{name}.onnx", INPUTS))
    assert command("dropforge-run", "model.so", "--info").returncode == 0
    assert run_command("--untrained", "--checkpoint", "run.safetensors").returncode == 2
    clash = run_command("--checkpoint", "run.safetensors", "-o", "run.safetensors")
    assert "would overwrite" in clash.stderr


def test_the_checkpoint_must_fit_but_may_be_of_another_optimizer():
    module = compile_for_training(network(), optimizer="sgd")
    found = dropforge.Session(module, checkpoint="run.safetensors").run(None, INPUTS)
    assert_close(found, run_onnxruntime("trained.onnx", INPUTS))
    for other, message in [
        (compile_for_training(linear()), "has no tensor 'w'"),
        (compile_for_training(network(), freeze="head_b"), "which this module does not train"),
        (dropforge.compile(linear()), "compile with weights="),
    ]:
        with pytest.raises(dropforge.Error, match=message):
            dropforge.Session(other, checkpoint="run.safetensors")
    with pytest.raises(dropforge.Error, match="not both"):
        dropforge.Session(module, checkpoint="run.safetensors", untrained=True)


def test_a_module_without_a_loss_needs_neither():
    inputs = {"x": normal(2, 5)}
    found = dropforge.Session(dropforge.compile(linear(), mode="training")).run(None, inputs)
    assert_close(found, run_onnxruntime(linear(), inputs))
