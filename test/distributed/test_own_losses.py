"""Losses that the model computes itself give the whole batch's gradients, or are refused."""

import numpy as np
import pytest
from launcher import run_on_ranks, train
from models import normal, parse, run_onnxruntime
from problems import assert_alike, read_tensors, take
from trainers import compile_for_training

import dropforge

SUM, MEAN = "ReduceSum<keepdims=0>", "ReduceMean<keepdims=0>"
ENTROPY = "SoftmaxCrossEntropyLoss<ignore_index=-100>"
MASKED = f"m = Mul(e, mask)  a = {SUM}(m)  c = {SUM}(mask)"
PENALTY = "p = ReduceSumSquare<keepdims=0>(w)"
SIZE = "s = Shape<end=1>(x)  k = Squeeze(s)  n = Cast<to=1>(k)"

EXACT = [
    f"loss = {SUM}(e)",
    f"a = {SUM}(e)  b = {SUM}(y)  c = Mul(b, half)  loss = Sub(a, c)",
    f"a = {SUM}(e)  loss = Div(a, temperature)",
    f"r = {MEAN}(e, rows)  loss = {SUM}(r)",
    f"a = {SUM}(e)  {SIZE}  loss = Div(a, n)",
    f"a = {MEAN}(e)  {PENALTY}  loss = Add(a, p)",
    f"a = {MEAN}(e)  b = SoftmaxCrossEntropyLoss(y, classes)  loss = Add(a, b)",
    f"a = {ENTROPY}(y, labels)  {PENALTY}  loss = Add(a, p)",
    f"a = {ENTROPY}(y, labels)  b = {ENTROPY}(e, labels)  loss = Add(a, b)",
    f"{MASKED}  d = Clip(c, half)  loss = Div(a, d)",
    f"{MASKED}  d = Add(c, tiny)  r = Reciprocal(d)  loss = Mul(r, a)",
    f"c = {SUM}(mask)  f = Div(mask, c)  m = Mul(e, f)  loss = {SUM}(m)",
    f"m = Mul(e, mask)  a = {MEAN}(m)  c = {MEAN}(mask)  loss = Div(a, c)",
    f"k = Cast<to=9>(mask)  i = NonZero(k)  t = Transpose(i)  g = GatherND(e, t)  loss = {MEAN}(g)",
]
INEXACT = [
    f"a = {MEAN}(e)  loss = Sqrt(a)",
    f"a = {SUM}(e)  {PENALTY}  loss = Add(a, p)",
    f"a = {SUM}(e)  b = {MEAN}(y)  loss = Add(a, b)",
    f"{MASKED}  q = Div(a, c)  b = {ENTROPY}(y, labels)  loss = Add(q, b)",
    f"{MASKED}  d = Add(c, half)  loss = Div(a, d)",
    f"t = Transpose(y)  g = MatMul(y, t)  loss = {MEAN}(g)",
    f"s = Softmax<axis=0>(y)  m = Mul(s, e)  loss = {SUM}(m)",
    f"t = Transpose(y)  n = LayerNormalization(t, half)  p = Mul(n, t)  loss = {SUM}(p)",
    f"c = ReduceMean(y, columns)  d = Sub(y, c)  q = Mul(d, d)  loss = {MEAN}(q)",
    "loss = ReduceMax<keepdims=0>(e)",
]
BATCH = {
    "x": normal(7, 5),
    "labels": np.array([0, -100, -100, 2, 1, 1, 2]),
    "classes": np.arange(7) % 3,
    "mask": np.array([[1, 1, 1]] * 2 + [[0, 0, 0]] * 3 + [[0, 1, 0]] * 2, "f"),
}


def build(nodes, b="b"):
    graph = f"""(float[{b}, 5] x, int64[{b}] labels, int64[{b}] classes, float[{b}, 3] mask)
        => (float loss) {{ y = MatMul(x, w)  e = Mul(y, y)  temperature = Exp(half)  {nodes} }}"""
    numbers = {"half": np.float32(0.5), "tiny": np.float32(1e-8), "rows": [1], "columns": [0]}
    return parse(graph, w=normal(5, 3) / 2, **numbers)


def compile_loss(nodes, batch="b", **options):
    return compile_for_training(build(nodes, batch), "output:loss", optimizer="sgd", **options)


def check_exact(world):
    for index, nodes in enumerate(EXACT):
        trainer = dropforge.Trainer(f"{index}.so", communicator=world)
        alone = dropforge.Trainer(f"{index}.so", communicator=False)
        part = take(BATCH, world.share(7))
        [loss] = run_onnxruntime(build(nodes), BATCH)
        assert trainer.backward(part) == pytest.approx(loss, 1e-5), nodes
        assert trainer.measure(part).loss == pytest.approx(loss, 1e-5), nodes
        alone.backward(BATCH)
        assert_alike(trainer.gradients(), alone.gradients())


def test_means_and_sums_are_those_of_the_whole_batch():
    for index, nodes in enumerate(EXACT):
        compile_loss(nodes).save(f"{index}.so")
    run_on_ranks(3, check_exact)


def check_inexact(world):
    for index in range(len(INEXACT)):
        with pytest.raises(dropforge.Error, match="loss_reduction="):
            dropforge.Trainer(f"{index}.so", communicator=world)


def test_any_other_loss_is_not_split():
    for index, nodes in enumerate(INEXACT):
        compile_loss(nodes).save(f"{index}.so")
    run_on_ranks(2, check_inexact)
    np.savez("train.npz", **BATCH)
    line = "0.so --data train.npz --checkpoint"
    assert train(2, f"{line} a", fails=True)[1].count("--loss-reduction") == 1
    assert "so --accumulate might not" in train(1, f"{line} a --accumulate 2", fails=True)[1]
    assert train(1, f"{line} a")[1] == ""
    compile_loss(INEXACT[0], batch=1).save("0.so")
    assert "above the model's fixed batch" in train(1, f"{line} b --batch-size 7", fails=True)[1]


@pytest.mark.parametrize(("reduction", "examples"), [("sum", 1), ("mean", 7)])
@pytest.mark.parametrize(
    ("batch", "ranks", "options"), [("b", 1, "4 --accumulate 2"), ("b", 3, "7"), (1, 2, "7")]
)
def test_a_stated_reduction_is_followed(reduction, examples, batch, ranks, options):
    """The square of a root hides the reduction from the compiler."""
    total = f"s = {SUM}(e, rows)  a = {SUM if reduction == 'sum' else MEAN}(s)"
    nodes = f"{total}  r = Sqrt(a)  loss = Mul(r, r)"
    compile_loss(nodes, batch, loss_reduction=reduction).save("model.so")
    np.savez("train.npz", **BATCH)
    train(ranks, f"model.so --data train.npz --checkpoint a --lr 0.01 --batch-size {options}")
    x, w = BATCH["x"], normal(5, 3) / 2
    assert_alike({"w": read_tensors("a")["w"]}, {"w": w - 0.02 * x.T @ x @ w / examples})


def test_a_stated_reduction_must_not_contradict_a_proof():
    with pytest.raises(dropforge.Error, match="'mean' does not fit the loss, which is a sum"):
        compile_loss(f"loss = {SUM}(e)", loss_reduction="mean")


def check_no_terms(world):
    module = compile_loss(f"{MASKED}  d = Max(c, half)  q = Div(a, d)  {PENALTY}  loss = Add(q, p)")
    trainer = dropforge.Trainer(module, communicator=world)
    w = trainer.parameters()["w"]
    part = take({**BATCH, "mask": 0 * BATCH["mask"]}, world.share(7))
    assert trainer.backward(part) == pytest.approx((w**2).sum(), 1e-5)
    assert_alike({"w": trainer.gradients()["w"]}, {"w": 2 * w})


def test_a_loss_with_no_terms_may_still_be_finite():
    run_on_ranks(2, check_no_terms)


@pytest.mark.parametrize(("ranks", "options"), [(1, "7"), (1, "4 --accumulate 2"), (3, "7")])
def test_the_command_adds_up_a_sum(ranks, options):
    compile_loss(f"loss = {SUM}(e)").save("model.so")
    np.savez("train.npz", **BATCH)
    train(ranks, f"model.so --data train.npz --checkpoint a --lr 0.01 --batch-size {options}")
    x, w = BATCH["x"], normal(5, 3) / 2
    assert_alike({"w": read_tensors("a")["w"]}, {"w": w - 0.01 * 2 * x.T @ x @ w})
