"""Attention by cuDNN, in the cases that take too long for each run of the tests."""

import numpy as np
import pytest
import torch
from attention import Attention, make_visible, round_heads
from models import assert_close, normal, parse, run_onnxruntime
from networks import compile_for_cuda
from onnx import TensorProto

import dropforge

pytestmark = pytest.mark.usefixtures("stand_in")


def test_a_batch_that_is_longer_than_an_axis_of_a_grid():
    nodes = """(float16[b, 1, 1, 8] q, float16[b, 1, 2, 8] k, float16[b, 1, 1, 2] bias)
        => (float16[b, 1, 1, 8] y) { y = Attention(q, k, k, bias) }"""
    model, batch = parse(nodes, 23), 65540
    shapes = {"q": (1, 1, 8), "k": (1, 2, 8), "bias": (1, 1, 2)}
    inputs = {name: normal(batch, *shape, dtype=np.float16) for name, shape in shapes.items()}
    module = compile_for_cuda(model)
    assert "cuDNN attention" in module.report
    found = dropforge.Session(module).run(None, inputs)
    assert_close(found, run_onnxruntime(model, inputs), 5e-3, floor=1)


@pytest.mark.parametrize("fill", [-np.inf, -1e9])
def test_a_mask_in_place_of_the_scores(fill):
    attention = Attention(key_heads=2, fill=fill, replaces=True, has_bias=True, guards_nan=True)
    model = round_heads(attention.build(), TensorProto.FLOAT16)
    inputs = attention.make_inputs(make_visible("left padding", 3, 12, 17)[:, ::-1, ::-1])
    inputs["visible"][1, 0, 3] = False
    module = compile_for_cuda(model)
    assert "cuDNN attention" in module.report
    found = dropforge.Session(module).run(None, inputs)
    assert_close(found, run_onnxruntime(model, inputs), 3e-3, floor=1)


def test_no_gradient_passes_through_a_row_of_zeros():
    attention = Attention(key_heads=1, fill=-np.inf, guards_nan=True)
    inputs = attention.make_inputs(make_visible("left padding", 2, 9, 9))
    model = attention.build(*((name, inputs[name].shape) for name in "qkv"))
    options = {"mode": "training", "loss": "mse", "train": ["*_shift"]}
    module = compile_for_cuda(round_heads(model, TensorProto.FLOAT16), **options)
    assert "cuDNN attention_gradient" in module.report
    trainer, labels = dropforge.Trainer(module), normal(2, 4, 9, 16)
    trainer.backward(inputs | {"labels": labels})
    output, tensors = attention.compute(inputs)
    torch.nn.functional.mse_loss(output, torch.tensor(labels).double()).backward()
    for name in "qkv":
        right = tensors[name].grad.float().numpy()
        assert_close([trainer.gradients()[f"{name}_shift"]], [right], 4e-3, abs(right).max())


def test_a_recomputed_attention_draws_the_same_mask():
    layer = """p# = MatMul(x#, w#)  t# = Transpose<perm=[0, 1, 3, 2]>(p#)  s# = MatMul(p#, t#)
        e# = Softmax(s#)  d# = Dropout(e#)  x@ = MatMul(d#, p#)"""
    layers = " ".join(layer.replace("#", str(n)).replace("@", str(n + 1)) for n in range(4))
    nodes = f"(float[2, 2, 8, 8] x0) => (float[2, 2, 8, 8] x4) {{ {layers} }}"
    model = parse(nodes, **{f"w{n}": normal(8, 8, seed=n) / 6 for n in range(4)})
    options, x = {"mode": "training", "loss": "mse", "precision": "bfloat16"}, normal(2, 2, 8, 8)
    gradients, counts = [], []
    for recompute in (False, True):
        graph = compile_for_cuda(model, recompute=recompute, emit="graph", **options).text
        counts.append(graph.count("df.cudnn_attention "))
        trainer = dropforge.Trainer(compile_for_cuda(model, recompute=recompute, **options), seed=1)
        trainer.backward({"x0": x, "labels": x})
        gradients.append(list(trainer.gradients().values()))
    assert 0 < counts[0] < counts[1]
    assert_close(*gradients)
