"""The backward pass of fused attention, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from attention import LOWEST, Attention, check_gradients
from models import TILES, assert_close, normal, parse

import dropforge


@pytest.mark.parametrize("tiles", TILES)
@pytest.mark.parametrize(
    ("kind", "sizes"),
    [("causal", (1, 530, 530)), ("window", (2, 101, 333)), ("scattered", (3, 1, 7))],
)
def test_grouped_heads_with_masks_and_dropout(kind, sizes, tiles):
    attention = Attention(key_heads=2, size=26, value_size=72, fill=LOWEST, ratio=0.25)
    check_gradients(attention, kind, sizes, tiles_for=tiles)


@pytest.mark.parametrize(
    ("attention", "names"),
    [
        (Attention(size=32, value_size=32), "q"),
        (Attention(), "v"),
        (Attention(softcap=1.5, fill=LOWEST), "q k v"),
        (Attention(fill=LOWEST, replaces=True), "q k v"),
        (Attention(fill=-np.inf, guards_nan=True), "q k v"),
        (Attention(has_bias=True, fill=-1e4, replaces=True), "q k bias"),
        (Attention(has_bias=True), "bias"),
        (Attention(has_sinks=True, fill=-np.inf), "q k v sinks"),
    ],
)
def test_each_feature(attention, names):
    """With padding on the left, the first queries of the second example see no key."""
    check_gradients(attention, "left padding", (2, 48, 48), names.split())


def test_a_score_that_is_raised_to_the_lowest_float_has_no_gradient():
    graph = """(float[2, 6, 4] x, float[2, 1, 6] bias) => (float[2, 6, 4] y) { q = MatMul(x, w)
        k = Transpose<perm=[0, 2, 1]>(x)  s = MatMul(q, k)  t = Add(s, bias)  u = Max(t, lowest)
        p = Softmax(u)  y = MatMul(p, x) }"""
    x, w, bias = normal(2, 6, 4), normal(4, 4), np.zeros((2, 1, 6), np.float32)
    bias[1] = -np.inf
    model = parse(graph, w=w, lowest=np.float32(LOWEST))
    options = {"mode": "training", "loss": "mse", "train": ["w"]}
    assert "df.attention_gradient" in dropforge.compile(model, emit="graph", **options).text
    trainer = dropforge.Trainer(dropforge.compile(model, **options))
    trainer.backward({"x": x, "bias": bias, "labels": np.zeros_like(x)})

    x, w = torch.tensor(x), torch.tensor(w, requires_grad=True)
    (
        (x @ w @ x.mT + torch.tensor(bias)).clamp(min=LOWEST).softmax(2) @ x
    ).square().mean().backward()
    assert_close([trainer.gradients()["w"]], [w.grad.numpy()])
