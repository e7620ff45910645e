"""Attention by cuDNN. The real library plans and compiles each graph, which takes a second."""

import ml_dtypes
import numpy as np
import pytest
import torch
from attention import LOWEST, Attention, make_visible, round_heads
from models import assert_close, normal, parse, run_onnxruntime
from networks import compile_for_cuda
from onnx import TensorProto

import dropforge

pytestmark = pytest.mark.usefixtures("stand_in")
HALVES = {TensorProto.FLOAT16: np.float16, TensorProto.BFLOAT16: ml_dtypes.bfloat16}


def make_inputs(attention, kind, sizes, half):
    inputs = attention.make_inputs(make_visible(kind, *sizes))
    return inputs | {name: inputs[name].astype(HALVES[half]).astype("f") for name in "qkv"}


def check_training(attention, kind, sizes, half=TensorProto.FLOAT16, seed=0, kept=None):
    """Compares the loss and the gradients with PyTorch's, in float64."""
    inputs = make_inputs(attention, kind, sizes, half)
    model = round_heads(attention.build(*((name, inputs[name].shape) for name in "qkv")), half)
    options = {"gpu_arch": "sm_80", "mode": "training", "loss": "mse", "train": ["*_shift"]}
    module = dropforge.compile(model, target="cuda", **options)
    assert "1 cuDNN attention, 1 cuDNN attention_gradient" in module.report
    labels = normal(sizes[0], attention.heads, sizes[1], attention.value_size, seed=9)
    trainer = dropforge.Trainer(module, seed=seed)
    loss = trainer.backward(inputs | {"labels": labels})
    output, tensors = attention.compute(inputs, kept)
    expected = torch.nn.functional.mse_loss(output, torch.tensor(labels).double())
    expected.backward()
    tolerance = 4 * float(ml_dtypes.finfo(HALVES[half]).eps)
    assert loss == pytest.approx(expected.item(), tolerance)
    largest = abs(tensors["v"].grad).max().item()
    for name in "qkv":
        right = tensors[name].grad.float().numpy()
        assert_close([trainer.gradients()[f"{name}_shift"]], [right], tolerance, largest / 3)


def test_gradients_of_grouped_heads_with_rows_that_see_no_key():
    attention = Attention(key_heads=2, value_size=8, fill=LOWEST, replaces=True)
    check_training(attention, "left padding", (2, 9, 9))


def test_gradients_of_one_query_and_one_key():
    check_training(Attention(key_heads=1, has_bias=True), "all", (3, 1, 1), TensorProto.BFLOAT16)


@pytest.mark.parametrize("guards_nan", [False, True])
def test_rows_that_see_no_key_are_as_in_the_files_own_ops(guards_nan, calls):
    attention = Attention(
        heads=2, key_heads=2, size=8, value_size=8, has_bias=True, guards_nan=guards_nan
    )
    model = round_heads(attention.build(), TensorProto.FLOAT16)
    inputs = make_inputs(attention, "all", (2, 7, 6), TensorProto.FLOAT16)
    for row, fill in enumerate([-np.inf, LOWEST, -1e4, np.nan]):
        inputs["bias"][0, row] = fill
    inputs["bias"][0, 4, :3], inputs["bias"][0, 5, 3:] = -np.inf, LOWEST
    found = dropforge.Session(compile_for_cuda(model)).run(None, inputs)
    assert_close(found, run_onnxruntime(model, inputs), 3e-3, floor=1)
    assert calls("planned an attention") == 1


def test_causal_layers_read_a_packed_projection_in_place_and_share_a_plan(calls):
    layer = "Attention<is_causal=1, q_num_heads=4, kv_num_heads=2>"
    nodes = f"""(float16[b, n, 64] x) => (float16[b, n, 32] y, float16[b, n, 32] z) {{
        q, k, v = Split<axis=2>(x, sizes)  y = {layer}(q, k, v)  z = {layer}(q, v, k) }}"""
    model = parse(nodes, 23, sizes=np.int64([32, 16, 16]))
    module = compile_for_cuda(model)
    assert "df.fused" not in compile_for_cuda(model, emit="graph").text
    session, inputs = dropforge.Session(module), {"x": normal(2, 7, 64, dtype=np.float16)}
    assert_close(session.run(None, inputs), run_onnxruntime(model, inputs), 3e-3, floor=1)
    assert (calls("planned an attention"), calls("cudnnBackendExecute")) == (1, 2)
    for shape in [(0, 7, 64), (2, 0, 64)]:
        assert session.run(None, {"x": np.zeros(shape, np.float16)})[0].shape == (*shape[:2], 32)


def test_mixed_precision_trains_a_causal_layer():
    nodes = """(float[2, n, 16] x) => (float[2, n, 16] y) {
        p = MatMul(x, w)  q, k, v = Split<axis=2>(p, sizes)
        a = Attention<is_causal=1, q_num_heads=2, kv_num_heads=1>(q, k, v)  y = Add(a, x) }"""
    x, w = normal(2, 5, 16), normal(16, 32) / 4
    model = parse(nodes, 23, w=w, sizes=np.int64([16, 8, 8]))
    module = compile_for_cuda(model, mode="training", loss="mse", precision="bfloat16")
    assert "1 cuDNN attention_gradient" in module.report
    trainer = dropforge.Trainer(module)
    trainer.backward({"x": x, "labels": x})
    w = torch.tensor(w, requires_grad=True)
    heads = (torch.tensor(x) @ w).unflatten(2, (4, 8)).transpose(1, 2).split([2, 1, 1], 1)
    attend = torch.nn.functional.scaled_dot_product_attention
    attend(*heads, is_causal=True, enable_gqa=True).square().mean().backward()
    assert_close([trainer.gradients()["w"]], [w.grad.numpy()], 0.02, w.grad.abs().max().item())


def test_dropout_follows_the_seed_and_reaches_the_gradient():
    """With the identity for values, the output is the weights after their dropout."""
    attention, half = Attention(heads=2, key_heads=2, ratio=0.25), TensorProto.FLOAT16
    inputs = make_inputs(attention, "all", (2, 16, 16), half)
    inputs["v"] = np.broadcast_to(np.eye(16, dtype="f"), inputs["v"].shape).copy()
    model = round_heads(attention.build(), half)
    module = compile_for_cuda(model, mode="training")
    assert "1 cuDNN attention" in module.report and "1 dropout" in module.report
    session = dropforge.Session(module, seed=3)
    masks = [session.run(None, inputs)[0] != 0 for _ in range(4)]
    assert all(0.7 < mask.mean() < 0.8 for mask in masks)
    assert len({mask.tobytes() for mask in masks}) == 4
    check_training(attention, "all", (2, 16, 16), seed=3, kept=masks[0])
    assert (
        "cudnn_attention"
        not in compile_for_cuda(model, mode="training", emit="graph", cudnn_dropout=False).text
    )


def test_a_missing_engine_is_explained(monkeypatch):
    monkeypatch.setenv("STAND_IN_FAULT", "no_nvrtc")
    attention, half = Attention(), TensorProto.FLOAT16
    session = dropforge.Session(compile_for_cuda(round_heads(attention.build(), half)))
    with pytest.raises(
        dropforge.Error, match=r"no engine for the attention .*sm_75.* does without"
    ):
        session.run(None, make_inputs(attention, "all", (1, 3, 3), half))
