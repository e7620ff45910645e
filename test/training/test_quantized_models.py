"""Training through the quantisations of a model."""

import numpy as np
import pytest
from models import assert_close, normal, parse

import dropforge

SIGNATURE = "(float[m,64] x) => (float[m,64] y)"
CODES = np.clip(40 * normal(64, 64), -127, 127).astype(np.int8)
GAIN, STEP, WEIGHT_STEP = normal(64), np.float32(2**-6), np.float32(2**-9)
OPTIONS = {"mode": "training", "loss": "mse", "optimizer": "sgd", "train": "gain"}


@pytest.mark.usefixtures("target")
def test_a_qdq_pair_passes_its_gradient_straight_through_unless_it_saturates():
    nodes = """{
        h = Mul(x, gain)  q = QuantizeLinear(h, step, zero)  d = DequantizeLinear(q, step, zero)
        w = DequantizeLinear(codes, weight_step)  p = MatMul(d, w)  y = Add(p, h) }"""
    weights = {"gain": GAIN, "codes": CODES, "weight_step": WEIGHT_STEP}
    model = parse(SIGNATURE + nodes, step=STEP, zero=np.int8(9), **weights)
    x, labels = normal(8, 64), normal(8, 64, seed=1)
    trainer = dropforge.Trainer(dropforge.compile(model, **OPTIONS), lr=1.0)
    trainer.step({"x": x, "labels": labels})

    h, w = x * GAIN, CODES * float(WEIGHT_STEP)
    unsaturated = np.round(h / STEP) + 9
    codes = np.clip(unsaturated, -128, 127)
    assert 0 < np.mean(codes != unsaturated) < 0.5
    dy = 2 * ((codes - 9) * STEP @ w + h - labels) / labels.size
    gradient = ((dy + dy @ w.T * (codes == unsaturated)) * x).sum(0)
    assert_close([trainer.parameters()["gain"]], [(GAIN - gradient).astype(np.float32)])


def test_a_parameter_before_integer_ops_is_refused():
    nodes = """{
        h = Mul(x, gain)  q, step, zero = DynamicQuantizeLinear(h)
        s = MatMulInteger(q, codes, zero)  f = Cast<to=1>(s)  y = Mul(f, step) }"""
    with pytest.raises(dropforge.Error, match=r"DynamicQuantizeLinear.*gradient would be lost"):
        dropforge.compile(parse(SIGNATURE + nodes, gain=GAIN, codes=CODES), **OPTIONS)


def test_a_parameter_after_integer_ops_is_trained():
    nodes = "{ s = MatMulInteger(q, codes)  f = Cast<to=1>(s)  y = Mul(f, gain) }"
    model = parse("(int8[m,64] q) => (float[m,64] y)" + nodes, gain=GAIN, codes=CODES)
    trainer = dropforge.Trainer(dropforge.compile(model, **OPTIONS), lr=1e-8)
    trainer.step({"q": CODES[:5], "labels": np.zeros((5, 64), np.float32)})
    sums = CODES[:5].astype(float) @ CODES
    gradient = (2 * sums * GAIN * sums).sum(0) / sums.size
    assert_close([trainer.parameters()["gain"]], [(GAIN - 1e-8 * gradient).astype(np.float32)])
