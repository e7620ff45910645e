"""Narrow weights stay narrow in a module, and give the right results at a realistic size."""

import os
from pathlib import Path

import numpy as np
import pytest
from low_precision import (
    BF16,
    F16,
    F32,
    I4,
    I8,
    U8,
    Graph,
    check_outputs,
    draw_feed,
    draw_powers_of_two,
    draw_scales,
    noise,
    select_cpus,
    with_options,
)
from models import assert_close_by_pixel, normal, run_onnxruntime, run_reference
from quantized_ops import add_matmul_nbits, avoid_ties, run_numpy

import dropforge

# The allowance for code and headers is small beside the 2 MiB or more of each model's weights.
ALLOWANCE = 192 << 10
K, N = 1024, 2048

# Without VNNI, the exact kernel multiplies 16-bit weights, which must not be stored at that width.
with_and_without_vnni = with_options(select_cpus("native", "x86-64-v3"))


def check_size(graph, options, reference=run_onnxruntime):
    model = graph.build()
    feeds = [draw_feed(model, m=rows) for rows in (1, 9)]
    feeds = [{k: avoid_ties(x, [32]) if x.dtype == F32 else x for k, x in f.items()} for f in feeds]
    module = check_outputs(model, feeds, options, reference)
    assert os.path.getsize(module) <= 1.15 * model.ByteSize() + ALLOWANCE


@with_and_without_vnni
def test_an_integer_matmul(options):
    graph = Graph()
    graph.output("y", "MatMulInteger", graph.input("a", U8, "m", K), noise(I8, K, N), U8(3))
    check_size(graph, options, run_numpy)


@with_and_without_vnni
def test_a_qdq_convolution(options):
    """Winograd's filters would be four times the size."""
    graph = Graph()
    x = graph.add("DequantizeLinear", graph.input("x", U8, 1, 512, 7, 7), F32(0.02), U8(128))
    w = graph.add("DequantizeLinear", noise(I8, 512, 512, 3, 3), draw_scales(512), axis=0)
    graph.output("y", "Conv", x, w, pads=[1, 1, 1, 1])
    check_size(graph, options)


@pytest.mark.parametrize("op", ["MatMul", "Gather"])
@pytest.mark.parametrize("dtype", [I8, I4])
def test_dequantised_weights(dtype, op):
    graph, shape, axis = Graph(), [K, N if dtype == I8 else 2 * N], int(op == "Gather")
    codes = noise(dtype, *shape)
    if dtype == I8:
        w = graph.add("DequantizeLinear", codes, draw_scales(shape[1 - axis]), axis=1 - axis)
    else:
        shape[axis] //= 32
        w = graph.add("DequantizeLinear", codes, draw_scales(*shape), axis=axis, block_size=32)
    if op == "MatMul":
        graph.output("y", op, graph.input("x", F32, "m", K), w)
    else:
        graph.output("y", op, w, graph.input("indices", np.int64, "m"))
    check_size(graph, {})


@pytest.mark.parametrize(
    "form", [{}, {"zeros": "packed", "accuracy_level": 4}], ids=["float", "int8"]
)
def test_matmul_nbits(form):
    graph = Graph()
    add_matmul_nbits(graph, "y", graph.input("a", F32, "m", K), K, 2 * N, **form)
    check_size(graph, {}, run_numpy)


def test_gather_block_quantized():
    graph = Graph()
    inputs = noise(U8, N, K), graph.input("indices", np.int64, "m"), draw_scales(N, K // 16)
    graph.output("y", "ms.GatherBlockQuantized", *inputs, bits=4, block_size=32)
    check_size(graph, {})


@with_and_without_vnni
@pytest.mark.parametrize("dtype", [F16, BF16])
def test_half_floats(dtype, options):
    graph = Graph()
    w, table = normal(K, K, dtype=dtype), normal(K, K, seed=1, dtype=dtype)
    graph.output("matmul", "MatMul", graph.input("x", dtype, "m", K), w)
    graph.output("rows", "Gather", table, graph.input("indices", np.int64, "m"))

    def compute(_, feed):
        return [(feed["x"].astype(float) @ w.astype(float)).astype(dtype), table[feed["indices"]]]

    check_size(graph, options, compute)


@pytest.mark.parametrize(
    ("op", "width", "bytes_per_weight"),
    [
        ("MatMul", "int8", 1),
        ("MatMul", "int4", 0.5 + 2 / 32),
        ("Gather", "int8", 1),
        ("Gather", "int4", 1),
    ],
)
def test_quantising_shrinks_a_float_model(op, width, bytes_per_weight):
    graph, w = Graph(), normal(K, N)
    if op == "MatMul":
        graph.output("y", op, graph.input("x", F32, "m", K), w)
    else:
        graph.output("y", op, w, graph.input("indices", np.int64, "m"))
    module = dropforge.compile(graph.build(), quantize=width)
    assert os.path.getsize(module) <= 1.15 * bytes_per_weight * w.size + ALLOWANCE


@with_and_without_vnni
def test_half_floats_that_the_file_casts_to_float32(options):
    graph = Graph()
    w, table = (graph.add("Cast", normal(K, K, seed=seed, dtype=F16), to=1) for seed in (0, 1))
    graph.output("matmul", "Gemm", graph.input("x", F32, "m", K), w, transB=1)
    graph.output("rows", "Gather", table, graph.input("indices", np.int64, "m"))
    check_size(graph, options)


@pytest.mark.parametrize("dtype", [F16, I8])
def test_winograd_transforms_narrow_filters_in_each_run(dtype):
    graph = Graph()
    if dtype == F16:
        w = graph.add("Cast", normal(256, 256, 3, 3, dtype=F16), to=1)
    else:
        w = graph.add("DequantizeLinear", noise(I8, 256, 256, 3, 3), draw_scales(256), axis=0)
    graph.output("y", "Conv", graph.input("x", F32, 1, 256, 40, 40), w, pads=[1, 1, 1, 1])
    model = graph.build()
    module, feed = dropforge.compile(model), draw_feed(model)
    found = dropforge.Session(module, threads=2).run(None, feed)
    assert_close_by_pixel(found[0], run_onnxruntime(model, feed)[0])
    assert b"winograd" in Path(module).read_bytes()
    assert os.path.getsize(module) <= 1.15 * model.ByteSize() + ALLOWANCE


def test_quantising_shrinks_half_floats_that_the_file_casts():
    graph, w = Graph(), normal(K, N, dtype=F16)
    graph.output("y", "MatMul", graph.input("x", F32, "m", K), graph.add("Cast", w, to=1))
    module = dropforge.compile(graph.build(), quantize="int8")
    assert os.path.getsize(module) <= 1.15 * w.size + ALLOWANCE


@pytest.mark.parametrize("batch", [(), (2,)])
def test_weights_on_the_left(batch):
    graph = Graph()
    w = graph.add("DequantizeLinear", noise(I8, N, K), draw_scales(N), axis=0)
    graph.output("y", "MatMul", w, graph.input("x", F32, *batch, K, "m"))
    check_size(graph, {})


def test_weights_that_are_reshaped_and_cast():
    graph = Graph()
    scales = draw_powers_of_two(-9, N).astype(F16)
    w = graph.add("DequantizeLinear", noise(I8, N, K, 1), scales, axis=0)
    w = graph.add("Reshape", graph.add("Cast", w, to=1), np.int64([N, K]))
    graph.output("y", "Gemm", graph.input("x", F32, "m", K), w, transB=1)
    check_size(graph, {}, run_reference)


def test_a_filter_with_zero_points_and_float_activations():
    graph = Graph()
    w = noise(U8, 512, 512, 3, 3)
    w = graph.add("DequantizeLinear", w, draw_scales(512), noise(U8, 512), axis=0)
    graph.output("y", "Conv", graph.input("x", F32, 1, 512, 7, 7), w, pads=[1, 1, 1, 1])
    check_size(graph, {})
