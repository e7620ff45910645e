"""cuDNN's dropout and its shared states, on the simulated GPU."""

import re

import numpy as np
import onnx
import pytest
from models import normal, parse
from networks import compile_for_cuda, dropout, sequences, stacked

import dropforge

pytestmark = pytest.mark.usefixtures("stand_in")


def compile_trainer(model, **options):
    return compile_for_cuda(model, mode="training", loss="mse", **options)


@pytest.mark.parametrize(("element", "dtype"), [("float", "f"), ("double", "d"), ("float16", "e")])
def test_the_mask_is_right_where_the_input_is_zero(element, dtype):
    module = compile_for_cuda(dropout(element=element), mode="training")
    assert "1 cuDNN dropout," in module.report
    x = np.maximum(normal(200, 50), 0).astype(dtype)
    y, mask = dropforge.Session(module, seed=1).run(None, {"x": x})
    np.testing.assert_allclose(y, x * mask / 0.75, rtol=1e-3)
    assert abs(mask[x == 0].mean() - 0.75) < 0.03


def test_masks_follow_the_seed_and_the_stream_and_change_with_each_run():
    module = compile_for_cuda(dropout(), mode="training")

    def draw(**key):
        session = dropforge.Session(module, **key)
        return [session.run(["mask"], {"x": normal(4, 50)})[0].tobytes() for _ in range(2)]

    assert draw(seed=1) == draw(seed=1)
    assert len({*draw(seed=1), *draw(seed=2), *draw(seed=1, stream=1)}) == 6


def test_a_failed_run_does_not_advance_the_masks(calls):
    nodes = """(float[200] x, int64 i) => (float[200] y, float z) {
        y = Dropout(x)  z = Gather(y, i) }"""
    module = compile_for_cuda(parse(nodes), mode="training")
    troubled, untroubled = (dropforge.Session(module, seed=1) for _ in range(2))
    good = {"x": normal(200), "i": np.int64(0)}
    for _ in range(3):
        with pytest.raises(dropforge.Error, match="index 999"):
            troubled.run(None, {**good, "i": np.int64(999)})
        np.testing.assert_equal(troubled.run(None, good), untroubled.run(None, good))
    assert calls("seeding") == 3  # Only a first run that fails has to seed again.


def test_a_refused_step_does_not_advance_the_masks_or_reach_a_checkpoint(tmp_path):
    module = compile_trainer(stacked())
    troubled, untroubled, resumed = (dropforge.Trainer(module, seed=1) for _ in range(3))
    for _ in range(3):
        with pytest.raises(dropforge.Error, match="not finite"):
            troubled.step({**sequences(), "labels": sequences()["labels"] * np.nan})
        troubled.save(tmp_path / "run.safetensors")
        resumed.load(tmp_path / "run.safetensors")
        resumed.save(tmp_path / "run.safetensors")
        resumed.load(tmp_path / "run.safetensors")
        assert len({each.step(sequences()) for each in (troubled, untroubled, resumed)}) == 1


@pytest.mark.parametrize("node", range(4))
def test_each_nodes_seed_counts(node):
    """The second and third dropouts are inside one call of cuDNN."""

    def draw(seed):
        model = stacked()
        dropouts = [each for each in model.graph.node if each.op_type == "Dropout"]
        dropouts[node].attribute.append(onnx.helper.make_attribute("seed", seed))
        module = compile_for_cuda(model, mode="training")
        assert "2 cuDNN dropout" in module.report and "1 cuDNN rnn" in module.report
        return dropforge.Session(module, seed=1).run(["y"], {"x": normal(4, 2, 4)})[0].tobytes()

    assert draw(5) == draw(5) != draw(6)


def test_states_are_seeded_once_for_each_stream_and_seed(calls):
    module = compile_trainer(stacked())
    trainer = dropforge.Trainer(module, seed=1, cuda_graphs=False)
    for _ in range(100):
        trainer.step(sequences())
    assert calls("cudnnDropoutForward") == 200
    assert calls("a network of 3 layers") == 100
    assert calls("seeding") == 1
    dropforge.Trainer(module, seed=1, stream=1).step(sequences())
    assert calls("seeding") == 2
    dropforge.Trainer(module, seed=2).step(sequences())
    assert calls("seeding") == 3


@pytest.mark.parametrize(("mode", "ratios"), [("inference", (0.25, 0.25)), ("training", (0, 0))])
def test_inactive_dropout_needs_no_states(calls, mode, ratios):
    module = compile_for_cuda(stacked(ratios=ratios), mode=mode)
    assert "cuDNN dropout" not in module.report
    dropforge.Session(module).run(None, {"x": normal(4, 2, 4)})
    assert calls("a network of 3 layers") == 1
    assert calls("seeding") == calls("cudnnDropout") == 0


def test_a_stack_draws_masks_without_a_backward_pass():
    model = stacked()
    (outer,) = (tensor for tensor in model.graph.initializer if tensor.name == "outer")
    outer.raw_data = np.float32(0).tobytes()
    model.graph.node[-2].input[1] = "outer"
    module = compile_for_cuda(model, dropout="always")
    assert "1 cuDNN rnn" in module.report and "2 dropout" in module.report
    session = dropforge.Session(module)
    first, second = (session.run(None, {"x": normal(4, 2, 4)})[0] for _ in range(2))
    assert (first != second).any()


def test_each_gradient_reads_its_own_reserve():
    nodes = """() => (float[400] y) { a = Dropout(w)  b = Dropout(a)  y = Identity(b) }"""
    module = compile_trainer(parse(nodes, w=np.ones(400, "f")))
    trainer = dropforge.Trainer(module, seed=3)
    loss = trainer.backward({"labels": np.zeros(400, "f")})
    gradient = trainer.gradients()["w"]
    assert 60 < np.count_nonzero(gradient) < 140
    np.testing.assert_allclose(gradient[gradient != 0], 2 * 16 / 400, rtol=1e-6)
    assert loss == pytest.approx(16 * np.count_nonzero(gradient) / 400)


@pytest.mark.parametrize("op", ["RNN", "GRU", "LSTM"])
def test_a_stack_with_dropout_has_the_gradient_of_its_loss(op):
    module = compile_trainer(stacked(op, directions=2, dtype=np.float64))
    batch = sequences(2, np.float64)
    trainer = dropforge.Trainer(module, seed=1)
    trainer.backward(batch)
    for name, gradient in trainer.gradients().items():
        direction, losses = normal(*gradient.shape, dtype=np.float64), []
        for step in (1e-6, -1e-6):
            moved = dropforge.Trainer(module, seed=1)
            moved.set_parameters({name: trainer.parameters()[name] + step * direction})
            losses.append(moved.backward(batch))
        slope = (losses[0] - losses[1]) / 2e-6
        assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-5, abs=1e-9), name


def test_a_checkpoint_holds_the_states(tmp_path, calls):
    module = compile_trainer(stacked())
    whole, resumed = dropforge.Trainer(module, seed=1), dropforge.Trainer(module)
    whole.step(sequences())
    whole.save(tmp_path / "run.safetensors")
    resumed.load(tmp_path / "run.safetensors")
    resumed.evaluate({"x": normal(4, 2, 4)})
    # Format 1 has this form for one rank: one line of metadata, and the stand-in's 1237 bytes.
    contents = (tmp_path / "run.safetensors").read_bytes()
    assert re.search(rb'"simulated H100, cuDNN \d+, stream 0"', contents) and b"[1237]" in contents
    for _ in range(3):
        assert resumed.step(sequences()) == whole.step(sequences())
    assert calls("seeding") == 1


def test_checkpoints_pass_between_the_targets(tmp_path):
    on_gpu = dropforge.Trainer(compile_trainer(stacked()))
    on_cpu = dropforge.Trainer(dropforge.compile(stacked(), mode="training", loss="mse"))
    for first, second in [(on_gpu, on_cpu), (on_cpu, on_gpu)]:
        first.step(sequences())
        first.save(tmp_path / "run.safetensors")
        second.load(tmp_path / "run.safetensors")
        np.testing.assert_equal(second.parameters(), first.parameters())
    assert np.isfinite(on_gpu.step(sequences()))
