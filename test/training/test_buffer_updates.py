"""A Where with the mark `dropforge.update`, which moves a buffer in training."""

import numpy as np
import onnx
import pytest
from models import assert_close, normal, parse, run_onnxruntime

import dropforge

X, START, W = normal(5, 3), normal(3), normal(3, seed=1)
CENTRED = """(float[n, 3] x) => (float[n, 3] y) {
    mean = ReduceMean<keepdims=0>(x, first)  next = Mean(mean, average)
    now = Where(never, next, average)  centred = Sub(x, now)  y = Mul(centred, w) }"""


def compile_marked(nodes, **options):
    model = parse(nodes, w=W, average=START, never=False, first=[0], count=np.int64(0))
    for node in model.graph.node:
        if node.op_type == "Where":
            node.metadata_props.add(key="dropforge.update")
    return dropforge.compile(model, mode="training", loss="mse", **options)


def test_a_backward_pass_reads_and_stores_the_next_value(tmp_path):
    trainer, average = dropforge.Trainer(compile_marked(CENTRED)), START
    for x in (X, 2 * X[:2]):
        average = (average + x.mean(0)) / 2
        loss = trainer.backward({"x": x, "labels": 0 * x})
        assert loss == pytest.approx(np.mean(((x - average) * W) ** 2), 1e-5)
    assert list(trainer.gradients()) == ["w"]
    assert_close(trainer.evaluate({"x": X}), [(X - average) * W])
    assert_close([trainer.parameters()["average"]], [average])
    trainer.export_onnx(tmp_path / "model.onnx")
    assert_close(run_onnxruntime(tmp_path / "model.onnx", {"x": X}), [(X - average) * W])
    kinds = {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
    assert not kinds & {"Where", "ReduceMean"}


def test_a_buffer_moves_although_nothing_reads_it():
    trainer = dropforge.Trainer(compile_marked(CENTRED.replace("Mul(centred", "Mul(x")))
    trainer.backward({"x": X, "labels": X})
    assert_close([trainer.parameters()["average"]], [(START + X.mean(0)) / 2])


def test_a_frozen_buffer_stays():
    trainer = dropforge.Trainer(compile_marked(CENTRED, freeze=["average"]))
    trainer.backward({"x": X, "labels": X})
    np.testing.assert_array_equal(trainer.parameters()["average"], START)


@pytest.mark.parametrize(
    ("update", "message"),
    [
        ("now = Where(never, x, x)", "'x' cannot be updated, since it is not a floating-point"),
        ("now = Where(never, count, count)", "'count' cannot be updated"),
        ("now = Where(never, x, average)", "next value must have its shape"),
    ],
)
def test_refusals(update, message):
    with pytest.raises(dropforge.Error, match=message):
        compile_marked(f"(float[n, 3] x) => (float[n, 3] y) {{ {update}  y = Mul(x, w) }}")
