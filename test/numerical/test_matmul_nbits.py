"""com.microsoft's MatMulNBits, in each form that its schema allows."""

from functools import partial

import numpy as np
import pytest
from low_precision import (
    F16,
    F32,
    ROWS,
    U8,
    Graph,
    check_outputs,
    draw_feed,
    draw_scales,
    for_each_vector_width,
    in_every_configuration,
    with_and_without_rewrites,
)
from models import assert_close, normal, run
from quantized_ops import add_matmul_nbits, avoid_ties, run_numpy


def check_rows(graph, heights, options, **keywords):
    model = graph.build()
    feeds = [draw_feed(model, m=rows) for rows in heights]
    for a in feeds[-1].values():
        a[..., 0, :] = 1  # Each code of this row is 127, which gives the largest sums.
        a[..., 1, :32] = 0  # These blocks have no scale.
    feeds = [{name: avoid_ties(a) for name, a in feed.items()} for feed in feeds]
    check_outputs(model, feeds, options, run_numpy, **keywords)


@in_every_configuration
def test_int8_activations(options):
    """A block of 256 is too long for its sum to stay in 16 bits."""
    graph = Graph()
    a, shape = graph.input("a", F32, "m", 531), (531, 37)
    add_matmul_nbits(graph, "4 bits", a, *shape, accuracy_level=4)
    add_matmul_nbits(graph, "long blocks", a, *shape, 4, 256, zeros="packed", accuracy_level=4)
    add_matmul_nbits(graph, "2 bits", a, *shape, 2, 16, zeros="packed", accuracy_level=4)
    add_matmul_nbits(graph, "8 bits", a, *shape, 8, 64, has_bias=True, accuracy_level=4)
    check_rows(graph, ROWS, options)


@for_each_vector_width
def test_float_activations(options):
    graph = Graph()
    a, shape = graph.input("a", F32, "m", 531), (531, 37)
    add_matmul_nbits(graph, "4 bits", a, *shape, 4, 128, zeros="packed", has_bias=True)
    add_matmul_nbits(graph, "2 bits", a, *shape, 2, 64, accuracy_level=1)
    check_rows(graph, ROWS, options)


@with_and_without_rewrites
def test_other_forms(options):
    graph = Graph()
    a, half = graph.input("a", F32, 2, "m", 96), graph.input("half", F16, "m", 96)
    forms = {
        "level 2": {"accuracy_level": 2, "bits": 8, "zeros": "packed"},
        "level 3": {"accuracy_level": 3, "block_size": 16},
        "flattened": {"zeros": "packed", "is_flat": True},
        "flattened float zero points": {"zeros": "float", "is_flat": True},
        "float zero points at level 4": {"zeros": "float", "accuracy_level": 4},
        "8 bits and zero points at level 4": {"bits": 8, "zeros": "packed", "accuracy_level": 4},
        "one short block": {"block_size": 128, "accuracy_level": 4},
        "g_idx": {"zeros": "float", "is_shuffled": True, "has_bias": True},
    }
    for name, form in forms.items():
        add_matmul_nbits(graph, name, a, 96, 19, **form)
    add_matmul_nbits(graph, "one column", a, 96, 1, accuracy_level=4)
    add_matmul_nbits(graph, "float16", half, 96, 19, zeros="float", has_bias=True, dtype=F16)
    add_matmul_nbits(graph, "float16 at level 4", half, 96, 19, dtype=F16, accuracy_level=4)
    check_rows(graph, [0, 1, 7], options)


@pytest.mark.parametrize("level", [0, 4])
def test_a_deep_reduction(level):
    graph = Graph()
    a = graph.input("a", F32, "m", 11_008)
    add_matmul_nbits(graph, "y", a, 11_008, 70, zeros="packed", accuracy_level=level)
    check_rows(graph, [1, 45], {}, compare=partial(assert_close, tolerance=2e-4))


@pytest.mark.parametrize("level", [0, 4])
def test_weights_that_are_inputs(level):
    graph = Graph()
    inputs = graph.input("a", F32, 5, 40), graph.input("b", U8, 9, 2, 16)
    inputs += graph.input("scales", F32, 9, 2), graph.input("zeros", U8, 9, 1)
    attributes = {"K": 40, "N": 9, "bits": 4, "block_size": 32, "accuracy_level": level}
    graph.output("y", "ms.MatMulNBits", *inputs, **attributes)
    model = graph.build()
    feed = draw_feed(model)
    check_outputs(model, [feed | {"a": avoid_ties(feed["a"])}], {}, run_numpy)


def test_empty_weights_leave_the_bias():
    graph = Graph()
    inputs = graph.input("a", F32, 2, 32), np.zeros((0, 1, 16), U8), draw_scales(0, 1), None, None
    graph.output("y", "ms.MatMulNBits", *inputs, normal(5), K=32, N=5, bits=4, block_size=32)
    assert_close(run(graph.build(), {"a": normal(2, 32)}), [np.tile(normal(5), (2, 1))], 0)


@pytest.mark.usefixtures("target")
def test_a_small_matmul_on_each_target():
    graph = Graph()
    a = graph.input("a", F32, "m", 40)
    add_matmul_nbits(graph, "float", a, 40, 3, zeros="packed", has_bias=True)
    add_matmul_nbits(graph, "int8", a, 40, 3, accuracy_level=4)
    check_rows(graph, [3], {})
