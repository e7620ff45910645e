"""A small tagger, its data, and its gradients in NumPy.

It has no dropout or BatchNorm, so any number of ranks must train it to the same weights.
"""

from pathlib import Path

import numpy as np
from models import assert_close, normal, parse
from trainers import read_safetensors


def tagger(batch="n", width=16):
    """A model that predicts a class for each of an example's four tokens."""
    nodes = f"""(float[{batch}, 4, 5] x) => (float[{batch}, 4, 3] y) {{
        a = MatMul(x, w1)  b = Add(a, b1)  h = Tanh(b)  c = MatMul(h, w2)  g = Tanh(c)
        y = MatMul(g, w3) }}"""
    return parse(
        nodes, w1=normal(5, width) / 2, b1=normal(width), w2=normal(width, width) / width**0.5,
        w3=normal(width, 3) / width**0.5,
    )  # fmt: skip


def tokens(count, seed=0):
    """Examples for the tagger. Each has between none and all of its labels ignored."""
    x = normal(count, 4, 5, seed=seed)
    ignored = np.arange(4) < np.random.default_rng(seed).integers(5, size=(count, 1))
    return {"x": x, "labels": np.where(ignored, -100, x[..., :3].argmax(-1))}


def differentiate(weights, batch):
    """The tagger's loss and gradients, in NumPy."""
    w1, b1, w2, w3 = (weights[name].astype(float) for name in ("w1", "b1", "w2", "w3"))
    counted = batch["labels"] != -100
    x, labels = batch["x"][counted], batch["labels"][counted]
    h = np.tanh(x @ w1 + b1)
    g = np.tanh(h @ w2)
    odds = np.exp(g @ w3)
    chances = odds / odds.sum(1, keepdims=True)
    dy = (chances - np.eye(3)[labels]) / len(labels)
    dc = dy @ w3.T * (1 - g**2)
    db = dc @ w2.T * (1 - h**2)
    loss = -np.log(chances[np.arange(len(labels)), labels]).mean()
    return loss, {"w1": x.T @ db, "b1": db.sum(0), "w2": h.T @ dc, "w3": g.T @ dy}


def take(batch, part):
    return {name: array[part] for name, array in batch.items()}


def read_tensors(name):
    return read_safetensors(Path(name))[0]


def assert_alike(found, expected):
    assert found.keys() == expected.keys()
    for name, array in found.items():
        assert_close([array], [np.asarray(expected[name], array.dtype)], 2e-5)
