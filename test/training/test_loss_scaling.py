"""Training in float16, whose loss scale adapts to the gradients."""

import math

import numpy as np
import pytest
from models import command, normal, parse
from trainers import assert_same, compile_for_training, images, linear, network, read_safetensors

import dropforge

F32 = np.float32
X = F32([[1, 2], [3, -1]])


def build_chain():
    """Its loss is `sum(x * a * b) * size`, and the gradient of `a` is a product in float16."""
    graph = """(float[n, 2] x, float size) => (float loss) {
        h = MatMul(x, a)  y = MatMul(h, b)  s = ReduceSum<keepdims=0>(y)  loss = Mul(s, size) }"""
    model = parse(graph, a=np.eye(2, dtype=F32), b=F32([[1, 0], [0, 0.5]]))
    return compile_for_training(model, "output:loss", precision="float16", optimizer="sgd")


def batch(size, x=X):
    return {"x": x, "size": F32(size)}


def differentiate(size):
    """The gradients, which float16 holds exactly if `size` is a power of two."""
    sums = X.sum(0) * F32(size)
    return {"a": np.outer(sums, F32([1, 0.5])), "b": np.outer(sums, F32([1, 1]))}


def test_small_gradients_vanish_without_a_scale(target):
    scaled, plain = dropforge.Trainer(build_chain()), dropforge.Trainer(build_chain(), loss_scale=1)
    for trainer in scaled, plain:
        assert trainer.backward(batch(2**-30)) == 4.5 * 2**-30
    assert_same(scaled.gradients(), differentiate(2**-30))
    assert not plain.gradients()["a"].any()


def test_an_overflow_halves_the_scale_and_loses_no_batch(target):
    trainer = dropforge.Trainer(build_chain(), lr=2**-12, max_grad_norm=1024)
    trainer.backward(batch(2**-4))
    assert trainer.loss_scale == 65536
    trainer.backward(batch(2**20), scale=2**-10)
    assert trainer.loss_scale == 32768
    expected, before = differentiate(2**-4 + 2**10), trainer.parameters()
    assert_same(trainer.gradients(), expected)
    trainer.apply()
    clipping = 1024 / np.linalg.norm(list(expected.values()))
    for name, after in trainer.parameters().items():
        np.testing.assert_allclose(after, before[name] - clipping * expected[name] / 4096, 1e-6)


def test_the_scale_doubles_after_updates_without_an_overflow():
    trainer = dropforge.Trainer(build_chain(), lr=0, loss_scale=8, loss_scale_interval=3)
    scales = []
    for size in 1, 1, 1, 1, 2**16, 1, 1, 1:
        trainer.step(batch(size))
        scales.append(trainer.loss_scale)
    assert scales == [8, 8, 16, 16, 8, 8, 16, 16]


def test_what_no_scale_cures_is_an_error(target):
    graph = """(float[n, 2] x) => (float loss) {
        h = MatMul(x, a)  y = MatMul(h, b)  r = Sqrt(y)  loss = ReduceSum<keepdims=0>(r) }"""
    model = parse(graph, a=np.eye(2, dtype=F32), b=np.eye(2, dtype=F32))
    trainer = dropforge.Trainer(compile_for_training(model, "output:loss", precision="float16"))
    before = trainer.parameters()
    for value, cause in (0, "the gradient of '[ab]' is not finite"), (np.nan, "the loss is not"):
        with pytest.raises(dropforge.Error, match=f"{cause}.*nothing was updated"):
            trainer.step({"x": F32([[1, value]])})
        assert (trainer.loss_scale, trainer.step_count) == (65536, 0)
        assert_same(trainer.parameters(), before)


def test_a_repeated_pass_has_the_same_masks_and_statistics(target):
    module = compile_for_training(network(), precision="float16")
    repeating = dropforge.Trainer(module, seed=1, loss_scale=2**22)
    steady = dropforge.Trainer(module, seed=1, loss_scale=1024)
    for step in range(2):
        data = images(4, seed=step)
        assert repeating.backward(data) == steady.backward(data)
    assert (repeating.loss_scale, steady.loss_scale) == (2**20, 1024)
    assert_same(repeating.parameters(), steady.parameters())
    for name, expected in steady.gradients().items():
        np.testing.assert_allclose(repeating.gradients()[name], expected, 1e-3, 1e-5)


def test_tables_that_share_a_gradient_are_each_unscaled_once():
    graph = """(int64[n] ids) => (float loss) { p = Gather(first, ids)  q = Gather(second, ids)
        h = Add(p, q)  y = MatMul(h, w)  loss = ReduceSum<keepdims=0>(y) }"""
    model = parse(graph, first=normal(3, 2), second=normal(3, 2, seed=1), w=X)
    trainer = dropforge.Trainer(compile_for_training(model, "output:loss", precision="float16"))
    trainer.backward({"ids": [2, 0, 2]})
    for name in "first", "second":
        np.testing.assert_array_equal(trainer.gradients()[name], np.outer([1, 0, 2], X.sum(1)))


def test_checkpoints_keep_the_scale_and_cross_precisions(tmp_path):
    half = compile_for_training(network(), precision="float16")
    data, path = images(4), tmp_path / "run.safetensors"
    first, resumed = (
        dropforge.Trainer(half, loss_scale=4, loss_scale_interval=2),
        dropforge.Trainer(half),
    )
    first.step(data)
    first.save(path)
    resumed.load(path)
    resumed.step(data)
    assert resumed.loss_scale == 8

    full = dropforge.Trainer(compile_for_training(network()))
    full.load(path)
    full.save(path)
    assert "dropforge.loss_scale" not in read_safetensors(path)[1]
    resumed.load(path)
    assert resumed.loss_scale == 8
    assert_same(resumed.parameters(), first.parameters())


def test_bad_settings_are_refused():
    trainer = dropforge.Trainer(build_chain())
    for value in 0, -1, math.inf, math.nan:
        with pytest.raises(dropforge.Error, match="loss_scale must be from"):
            trainer.loss_scale = value
    with pytest.raises(dropforge.Error, match="a group cannot have its own loss_scale"):
        trainer.groups = [{"params": "a", "loss_scale": 2}]
    with pytest.raises(dropforge.Error, match="none of its gradients is a float16"):
        dropforge.Trainer(compile_for_training(linear(), precision="bfloat16"), loss_scale=2)


def test_the_command_sets_and_shows_the_scale(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compile_for_training(network(), precision="float16").save("model.so")
    np.savez("train.npz", **images(8))
    line = "model.so --data train.npz --batch-size 4 --loss-scale 16 --loss-scale-interval 1"
    assert ", loss scale 64" in command("dropforge-train", *line.split()).stdout
