"""Recomputed activations, logits in chunks, and the report of a step's memory."""

import re
import subprocess
import sys

import numpy as np
import pytest
from models import assert_close, normal, parse
from trainers import assert_same, images, network

import dropforge

UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20}


def read_bytes(report, what):
    number, unit = re.search(rf"(\S+) (\S+) {what}", report).groups()
    return float(number) * UNITS[unit]


def transformer(layers, width=32):
    """Layers of attention and a two-layer perceptron, with dropout in both."""
    nodes, weights = "", {"ratio": np.float32(0.1), "on": True, "root": np.float32(width**-0.5)}
    for i in range(layers):
        nodes += f"""
            n{i} = LayerNormalization(x{i}, g{i})  q{i} = MatMul(n{i}, wq{i})
            k{i} = MatMul(n{i}, wk{i})  t{i} = Transpose<perm=[0,2,1]>(k{i})
            s{i} = MatMul(q{i}, t{i})  r{i} = Mul(s{i}, root)  p{i} = Softmax(r{i})
            d{i} = Dropout(p{i}, ratio, on)  a{i} = MatMul(d{i}, n{i})  h{i} = Add(x{i}, a{i})
            u{i} = MatMul(h{i}, up{i})  e{i} = Gelu(u{i})  o{i} = MatMul(e{i}, down{i})
            f{i} = Dropout(o{i}, ratio, on)  x{i + 1} = Add(h{i}, f{i})"""
        shapes = {"wq": (1, 1), "wk": (1, 1), "up": (1, 4), "down": (4, 1)}
        for name, (rows, columns) in shapes.items():
            matrix = normal(rows * width, columns * width, seed=i + ord(name[1]))
            weights[f"{name}{i}"] = matrix / (rows * width)
        weights[f"g{i}"] = 1 + normal(width, seed=i) / 8
    signature = f"(float[b,t,{width}] x0) => (float[b,t,{width}] x{layers})"
    return parse(f"{signature} {{ {nodes} }}", **weights)


def train(model, batch, **options):
    """The losses of two steps, and the gradients and the state after a third pass."""
    module = dropforge.compile(model, mode="training", **options)
    trainer = dropforge.Trainer(module, seed=3)
    losses = [trainer.step(batch), trainer.step(batch), trainer.backward(batch)]
    gradients = {f"{name}.gradient": x for name, x in trainer.gradients().items()}
    return module.report, {"losses": np.array(losses), **gradients, **trainer.parameters()}


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("dims", [{}, {"b": 3, "t": 20}])
def test_recomputing_saves_memory_and_changes_no_mask_or_gradient(dims):
    batch = {"x0": normal(3, 20, 32), "labels": normal(3, 20, 32, seed=1)}
    (report, kept), (smaller, recomputed) = (
        train(transformer(12), batch, loss="mse", dims=dims, recompute=on) for on in (False, True)
    )
    assert_same(recomputed, kept)
    assert read_bytes(smaller, "of activations") < read_bytes(report, "of activations") / 3


@pytest.mark.usefixtures("target")
def test_recomputing_moves_the_running_statistics_once():
    kept, recomputed = (
        train(network(), images(6), loss="cross-entropy", recompute=on)[1] for on in (False, True)
    )
    assert_close(list(recomputed.values()), list(kept.values()))


@pytest.mark.usefixtures("stand_in")
def test_recomputing_keeps_the_masks_of_cudnns_dropout():
    batch = {"x0": normal(2, 4, 32), "labels": normal(2, 4, 32, seed=1)}
    kept, recomputed = (
        train(transformer(4), batch, loss="mse", target="cuda", recompute=on)[1]
        for on in (False, True)
    )
    assert_same(recomputed, kept)


def test_recomputing_needs_a_loss():
    with pytest.raises(dropforge.Error, match=r"recompute=True needs loss"):
        dropforge.compile(transformer(1), mode="training", recompute=True)


CLASSES, WIDTH = 5000, 24
HEAD = {"gain": normal(WIDTH), "w": normal(WIDTH, CLASSES) / 4, "bias": normal(CLASSES)}
LOGITS = "h = Mul(x, gain)  p = MatMul(h, w)  logits = Add(p, bias)"


def differentiate_head(x, labels):
    x, labels = x.reshape(-1, WIDTH).astype(np.float64), labels.ravel()
    h = x * HEAD["gain"]
    exponentials = np.exp(h @ HEAD["w"] + HEAD["bias"])
    p, counted = exponentials / exponentials.sum(1, keepdims=True), np.flatnonzero(labels >= 0)
    loss = -np.log(p[counted, labels[counted]]).mean()
    p[counted, labels[counted]] -= 1
    p *= (labels >= 0)[:, None] / len(counted)
    return loss, {"gain": (p @ HEAD["w"].T * x).sum(0), "w": h.T @ p, "bias": p.sum(0)}


def check_head(module, shapes, cut=slice(None)):
    for shape in shapes:
        x, trainer = normal(*shape, WIDTH), dropforge.Trainer(module)
        labels = np.random.default_rng(0).integers(0, CLASSES, shape)[:, cut]
        labels[:, 1::3] = -100
        loss, expected = differentiate_head(x[:, cut], labels)
        assert trainer.backward({"x": x, "labels": labels}) == pytest.approx(loss, 1e-5)
        for name, found in trainer.gradients().items():
            assert_close([found], [expected[name].astype(np.float32)], 1e-4, abs(found).max() / 10)


def count_logits_held(module):
    """The activations over the logits, in the report's example. Unchunked, that is over 2."""
    assert "if b = 8, t = 128" in module.report
    return read_bytes(module.report, "of activations") / (8 * 128 * CLASSES * 4)


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("freeze", [[], ["w", "bias"]])
def test_a_large_vocabularys_loss_holds_a_chunk_of_logits(freeze):
    model = parse(f"(float[b,t,{WIDTH}] x) => (float[b,t,{CLASSES}] logits) {{ {LOGITS} }}", **HEAD)
    module = dropforge.compile(model, mode="training", loss="cross-entropy", freeze=freeze)
    assert count_logits_held(module) < 0.9
    check_head(module, [(1, 1), (2, 128), (3, 173)])


@pytest.mark.parametrize("shifts", [False, True])
def test_so_does_a_loss_that_the_model_computes(shifts):
    shift = "s = Slice(logits, start, end, axis)" if shifts else "s = Identity(logits)"
    nodes = f"""(float[b,t,{WIDTH}] x, int64[b,{"u" if shifts else "t"}] labels) => (float loss) {{
        {LOGITS}  {shift}  rows = Reshape(s, matrix)  flat = Reshape(labels, end)
        loss = SoftmaxCrossEntropyLoss<ignore_index=-100>(rows, flat) }}"""
    model = parse(nodes, **HEAD, start=[0], end=[-1], axis=[1], matrix=[-1, CLASSES])
    module = dropforge.compile(model, mode="training", loss="output:loss")
    assert count_logits_held(module) < 0.9
    check_head(module, [(3, 173)], slice(-1 if shifts else None))


MEASURE = """
import re, sys, numpy as np, dropforge
def read(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
x = np.ones((16, 64, 256), np.float32)
before = read("VmRSS")
dropforge.Trainer(sys.argv[1], threads=1).step({"x0": x, "labels": x})
print(read("VmHWM") - before)
"""


@pytest.mark.parametrize("recompute", [False, True])
def test_the_report_gives_the_memory_that_a_step_takes(recompute, tmp_path):
    options = {"loss": "mse", "dims": {"b": 16, "t": 64}, "freeze": "up*", "recompute": recompute}
    module = dropforge.compile(transformer(12, 256), mode="training", **options)
    module.save(tmp_path / "model.so")
    taken = subprocess.check_output([sys.executable, "-c", MEASURE, tmp_path / "model.so"])
    assert read_bytes(module.report, "for a step") == pytest.approx(int(taken), rel=0.15)
