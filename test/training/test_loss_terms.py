"""The count of a batch's loss terms, which weights micro-batches so they add up to the whole."""

import os
import re

import numpy as np
import pytest
from models import command, normal, parse
from trainers import compile_for_training, linear

import dropforge

X, MASK = normal(6, 5), np.array([[1, 1, 0]] * 2 + [[0, 0, 1]] * 4, "f")
LABELS = np.array([0, -100, 2, 2, -100, 1])


def count(model, loss, **batch):
    return dropforge.Trainer(compile_for_training(model, loss)).count_terms(batch)


def test_built_in_losses():
    assert count(linear(), "cross-entropy", x=X, labels=LABELS) == 4
    assert count(linear(), "mse", x=X, labels=MASK) == 18


@pytest.mark.parametrize("batch", ["n", 6])
@pytest.mark.parametrize(
    ("nodes", "terms"),
    [
        ("loss = ReduceMean<keepdims=0>(y)", 18),
        ("a = ReduceMean<keepdims=0>(y)  b = Mul(half, a)  loss = Neg(b)", 18),
        ("loss = SoftmaxCrossEntropyLoss<ignore_index=-100>(y, labels)", 4),
        ("loss = SoftmaxCrossEntropyLoss<ignore_index=-100>(y, labels, classes)", 1 + 2 * 0.25 + 2),
        ("m = Mul(y, mask)  a = ReduceSum<keepdims=0>(m)  b = ReduceSum<keepdims=0>(mask)"
         "  loss = Div(a, b)", 8),
        ("k = Cast<to=9>(mask)  f = Reshape(k, flat)  g = Reshape(y, flat)  c = Compress(g, f)"
         "  loss = ReduceMean<keepdims=0>(c)", 8),
        ("m = Mul(y, mask)  a = ReduceSum<keepdims=0>(m)  b = ReduceSum<keepdims=0>(mask)"
         "  c = Max(b, half)  q = Div(a, c)  p = ReduceSumSquare<keepdims=0>(w)"
         "  loss = Add(q, p)", 8),
        ("m = Mul(y, mask)  a = ReduceMean<keepdims=0>(m)  b = ReduceMean<keepdims=0>(mask)"
         "  loss = Div(a, b)", 8),
        # Losses whose terms are unknown, or cannot be counted without the model's outputs.
        ("a = ReduceMean<keepdims=0>(y)  loss = Exp(a)", 6),
        ("a = ReduceSum<keepdims=0>(y)  e = Exp(y)  b = ReduceSum<keepdims=0>(e)"
         "  loss = Div(a, b)", 6),
        ("d = Dropout(mask)  a = ReduceSum<keepdims=0>(y)  b = ReduceSum<keepdims=0>(d)"
         "  loss = Div(a, b)", 6),
    ],
)  # fmt: skip
def test_a_models_own_loss(batch, nodes, terms):
    graph = f"""(float[{batch}, 5] x, int64[{batch}] labels, float[{batch}, 3] mask)
        => (float loss) {{ y = MatMul(x, w)  {nodes} }}"""
    constants = {"half": np.float32(0.5), "classes": np.array([1, 2, 0.25], "f"), "flat": [-1]}
    model = parse(graph, w=normal(5, 3), **constants)
    assert count(model, "output:loss", x=X, labels=LABELS, mask=MASK) == pytest.approx(terms)


MEAN = "ReduceMean<keepdims=0>"


def find_reduction(nodes, batch, **options):
    """The classes are as many as the examples, so sizes alone do not tell the axes apart."""
    graph = f"(float[{batch}, 5] x) => (float loss) {{ y = MatMul(x, w)  {nodes} }}"
    model = parse(graph, w=normal(5, 4), examples=[0], features=[1])
    module = compile_for_training(model, "output:loss", **options)
    return re.search(
        r"mean|sum|unknown", command("dropforge-run", os.fspath(module), "--info").stdout
    )[0]


@pytest.mark.parametrize("batch", ["n", 4])
@pytest.mark.parametrize(
    ("nodes", "reduction"),
    [
        (f"s = LogSoftmax(y)  loss = {MEAN}(s)", "mean"),
        (f"m = ReduceMean(y, features)  d = Sub(y, m)  a = Abs(d)  loss = {MEAN}(a)", "mean"),
        (f"m = ReduceMean(y, examples)  loss = {MEAN}(m)", "mean"),
        (f"m = ReduceMean(y, examples)  d = Sub(y, m)  a = Abs(d)  loss = {MEAN}(a)", "unknown"),
        (f"m = ReduceMean(y, examples)  r = Sqrt(m)  loss = {MEAN}(r)", "unknown"),
        (f"t = Transpose(y)  z = MatMul(y, t)  s = LogSoftmax(z)  loss = {MEAN}(s)", "unknown"),
        ("a = Unsqueeze(y, examples)  b = Unsqueeze(y, features)  d = Sub(a, b)  e = Abs(d)"
         f"  loss = {MEAN}(e)", "unknown"),
    ],
)  # fmt: skip
def test_a_loss_that_compares_examples_is_no_mean(batch, nodes, reduction):
    assert find_reduction(nodes, batch) == reduction


def test_a_batch_of_one_may_hide_a_sum():
    nodes = f"r = {MEAN}(y, features)  loss = ReduceSum<keepdims=0>(r)"
    assert find_reduction(nodes, 1) == "unknown"
    assert find_reduction(f"loss = {MEAN}(y)", 1) == "mean"
    assert find_reduction(f"loss = {MEAN}(y)", 1, loss_reduction="sum") == "sum"
