"""The NumPy references of quantised GEMMs, against ONNX Runtime on the forms that it has."""

import numpy as np
import pytest
from low_precision import F32, I8, U8, Graph, assert_within_one_level, draw_feed, draw_scales, noise
from models import assert_close, run_onnxruntime
from quantized_ops import add_matmul_nbits, avoid_ties, run_numpy


@pytest.mark.parametrize("dtype", [U8, I8])
def test_integer_ops(dtype):
    """The weights have 7 bits, so that ONNX Runtime cannot saturate."""
    graph = Graph()
    a, x = graph.input("a", U8, 2, 9, 35), graph.input("x", U8, 2, 6, 9, 8)
    b, w = noise(dtype, 35, 7, limit=64), noise(dtype, 4, 3, 3, 2, limit=64)
    window = {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}
    graph.output("matmul", "MatMulInteger", a, b, U8(9), noise(dtype, 7, limit=9))
    graph.output("conv", "ConvInteger", x, w, U8(9), dtype(3), **window)
    before, after = (F32(0.02), U8(120)), (dtype(3), F32(0.3), U8(99))
    graph.output("scaled matmul", "QLinearMatMul", a, *before, b, F32(0.01), *after)
    bias = noise(np.int32, 4, limit=9000)
    graph.output(
        "scaled conv", "QLinearConv", x, *before, w, draw_scales(4), *after, bias, **window
    )
    model = graph.build()
    found, expected = (run(model, draw_feed(model)) for run in (run_numpy, run_onnxruntime))
    assert_close(found[:2], expected[:2])
    assert_within_one_level(found[2:], expected[2:])


@pytest.mark.parametrize(
    "form",
    [
        {"bits": 2, "zeros": "packed"},
        {"bits": 8, "block_size": 16, "has_bias": True},
        {"zeros": "packed", "is_flat": True},
        {"zeros": "float"},
        {"zeros": "float", "is_shuffled": True},
        {"zeros": "packed", "accuracy_level": 4},
    ],
    ids=str,
)
def test_matmul_nbits(form):
    graph, depth = Graph(), 96 if "is_shuffled" in form else 83
    add_matmul_nbits(graph, "y", graph.input("a", F32, 5, depth), depth, 19, **form)
    model = graph.build()
    feed = {"a": avoid_ties(draw_feed(model)["a"])}
    assert_close(run_numpy(model, feed), run_onnxruntime(model, feed), 3e-5)
