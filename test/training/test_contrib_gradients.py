"""ONNX Runtime's fused float ops train."""

import numpy as np
import onnx
import pytest
from finite_differences import check_each, check_gradients
from models import assert_close, ints, make_inputs, normal, parse, run_onnxruntime
from trainers import compile_for_training

import dropforge

pytestmark = pytest.mark.usefixtures("target")


def test_activations_and_norms():
    ops = [
        "com.microsoft.BiasGelu(a, b)",
        "com.microsoft.FastGelu(a, b)",
        "com.microsoft.QuickGelu(a)",
        "com.microsoft.BiasSplitGelu(a, b)",
        "com.microsoft.SkipLayerNormalization(a, skip, gain, shift, b)",
        "com.microsoft.SkipSimplifiedLayerNormalization(a, skip, gain, b)",
        "SimplifiedLayerNormalization(a, gain)",
    ]
    check_each(ops, {"a": (2, 3, 4), "skip": (3, 4), "gain": (4,), "shift": (4,), "b": (4,)})


def test_products():
    ops = [
        "com.microsoft.FusedMatMul<alpha=0.5, transB=1, transBatchA=1, transBatchB=1>(a, a)",
        'com.microsoft.FusedConv<activation="Tanh">(a, w, b)',
    ]
    check_each(ops, {"a": (2, 3, 4), "w": (2, 3, 2), "b": (2,)})


def test_encoder():
    nodes = """
        e, ends = com.microsoft.EmbedLayerNormalization(ids, , words, places, , gain, shift, mask)
        a = com.microsoft.Attention<num_heads=2>(e, w, b, ends)
        y = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(a, e, e, c, mask)"""
    weights = {
        "words": (5, 4),
        "places": (6, 4),
        "gain": (4,),
        "shift": (4,),
        "w": (4, 12),
        "b": (12,),
        "c": (12,),
    }
    constants = {"ids": ints([4, 0, 2], [1, 1, 3]), "mask": ints([1, 1, 1], [1, 1, 0])}
    assert check_gradients(nodes, weights | constants) == set(weights)


def test_decoder():
    """The tables are not weights."""
    nodes = """
        q = com.microsoft.RotaryEmbedding(x, first, cos, sin)
        a, k2, v2 = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1>(
            q, k, v, past, past, last, total, cos, sin)
        y = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, softcap=2.0>(
            a, k, v, k2, v2, last, total, , , , , sinks, , , gain, gain)"""
    weights = {"x": (2, 2, 8), "k": (2, 2, 4), "v": (2, 2, 4), "past": (2, 1, 3, 4)}
    weights |= {"sinks": (2,), "gain": (4,)}
    constants = {
        "cos": (6, 2),
        "sin": (6, 2),
        "first": ints(1),
        "last": ints(4, 2),
        "total": ints(5),
    }
    assert check_gradients(nodes, weights | constants) == set(weights)


def test_a_trained_model_is_exported_with_its_fused_ops(tmp_path):
    nodes = """(float[n, 3, 4] x) => (float[n, 3, 4] y) {
        a = com.microsoft.Attention<num_heads=2>(x, w, b)
        s = com.microsoft.SkipLayerNormalization(a, x, gain)  y = LayerNormalization(s, gain) }"""
    model = parse(nodes, 11, w=normal(4, 12), b=normal(12), gain=normal(4))
    trainer, batch = dropforge.Trainer(compile_for_training(model, "mse")), make_inputs(model, n=2)
    before = trainer.evaluate(batch)
    trainer.step(batch | {"labels": normal(2, 3, 4, seed=9)})
    trainer.export_onnx(tmp_path / "trained.onnx")
    exported = run_onnxruntime(onnx.load(tmp_path / "trained.onnx"), batch)
    assert_close(trainer.evaluate(batch), exported)
    assert not np.array_equal(before, exported)
