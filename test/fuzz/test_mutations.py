"""Seeded damage to models and files. Each is refused with a message, or gives a result.

A model's result is compared with ONNX's reference implementation and with ONNX Runtime.

DROPFORGE_TEST_SEEDS=0,1000 tries more.
"""

import os
import random
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from models import (
    assert_close,
    command,
    node_test_models,
    normal,
    parse,
    run_onnxruntime,
    run_reference,
)
from onnx import AttributeProto, helper, numpy_helper

import dropforge

SEEDS = range(*map(int, os.environ.get("DROPFORGE_TEST_SEEDS", "0,8").split(",")))
EDGES = [0, 1, -1, 2, 3, -3, 7, 33, 2**31, -(2**31), 2**40, 2**62, 2**63 - 1, -(2**63)]
FLOAT_EDGES = [0, -1, 0.5, 1e-40, 3e38, np.inf, np.nan]


@pytest.fixture(scope="module")
def models():
    """ONNX's node tests of one node, in a list for each op, so that all ops are drawn as often."""
    by_op = {}
    for name, model in node_test_models():
        kinds = {x.type.tensor_type.elem_type for x in model.graph.input}
        if len(model.graph.node) == 1 and onnx.TensorProto.STRING not in kinds:
            by_op.setdefault(model.graph.node[0].op_type, []).append((name, model))
    return list(by_op.values())


def make_array(value, draws, edge_share=0.2):
    """Values for a graph input, of which about `edge_share` are edge values."""
    tensor = value.type.tensor_type
    shape = [dim.dim_value for dim in tensor.shape.dim]
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type or onnx.TensorProto.FLOAT)
    odd, usual = (FLOAT_EDGES, [0.5, 1, 2]) if dtype.kind == "f" else (EDGES, [0, 1, 2])
    values = [draws.choice(odd if draws.random() < edge_share else usual) for _ in range(16)]
    with np.errstate(all="ignore"):
        return np.resize(np.array(values).astype(dtype), shape)


def mutate(graph, draws):
    """Changes an attribute of the graph's node, or an input's value, element type or shape."""
    node, inputs = graph.node[0], [x for x in graph.input if x.type.HasField("tensor_type")]
    schema = onnx.defs.get_schema(node.op_type, domain=node.domain)
    if draws.random() < 0.4 and schema.attributes:
        name, declared = draws.choice(sorted(schema.attributes.items()))
        old = next((x for x in node.attribute if x.name == name), None) or node.attribute.add(
            name=name, type=int(declared.type), ints=[1, 1] * (declared.type == AttributeProto.INTS)
        )
        if old.type == AttributeProto.INT:
            old.i = draws.choice(EDGES)
        elif old.type == AttributeProto.FLOAT:
            old.f = draws.choice(FLOAT_EDGES)
        elif old.ints:
            old.ints[draws.randrange(len(old.ints))] = draws.choice(EDGES)
    elif inputs:
        value = draws.choice(inputs)
        dims, choice = value.type.tensor_type.shape.dim, draws.randrange(6)
        if choice < 2:
            graph.initializer.append(numpy_helper.from_array(make_array(value, draws), value.name))
            graph.input.remove(value)
        elif choice == 2:
            value.type.tensor_type.elem_type = draws.choice([1, 2, 3, 6, 7, 9, 10, 11, 13])
        elif choice == 3 or not dims:
            dims.add(dim_value=draws.randrange(3))
        elif choice == 4:
            del dims[0]
        else:
            draws.choice(dims).dim_value = draws.choice([0, 1, 2, 7])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_model_with_edge_values(seed, models, tmp_path):
    draws, outcomes = random.Random(seed), set()
    for _ in range(30):
        _, original = draws.choice(draws.choice(models))
        model = onnx.ModelProto()
        model.CopyFrom(original)
        for _ in range(draws.randrange(1, 4)):
            mutate(model.graph, draws)
        onnx.save(model, tmp_path / "last.onnx")  # For whoever must look into a crash.
        outcomes.add(check_mutant(model, draws))
    assert outcomes >= {"refused", "matched"}


def check_message(error):
    """An error must name the part of the model that caused it."""
    assert re.search(r"(node|input|output|initializer) '", str(error)), error


def check_mutant(model, draws):
    """Compiles and runs the model, and says how far it got."""
    try:
        module = dropforge.compile(model, guard_pages=True)
    except dropforge.Error as error:
        check_message(error)
        return "refused"
    session = dropforge.Session(module, threads=1, seed=0)
    # A huge result would take too long, and a data-dependent one may be as large as an input says.
    sizes = [size for spec in session.get_outputs() for size in spec.shape]
    if not all(isinstance(size, int) and size < 999 for size in sizes):
        return "compiled"

    def try_to_run(edge_share):
        inputs = {x.name: make_array(x, draws, edge_share) for x in model.graph.input}
        try:
            return inputs, session.run(None, inputs)
        except dropforge.Error as error:
            check_message(error)
            return inputs, None

    # ONNX leaves most results of edge values open, so only those of ordinary inputs are compared.
    try_to_run(edge_share=0.2)
    inputs, found = try_to_run(edge_share=0)
    return "failed" if found is None else compare_with_references(model, inputs, found)


def has_huge_integer(graph):
    """The references might allocate that many elements, or loop that many times."""
    values = [value for x in graph.node[0].attribute for value in (x.i, *x.ints)]
    for array in map(numpy_helper.to_array, graph.initializer):
        values += array.ravel().tolist() if array.dtype.kind in "iu" else []
    return any(abs(value) > 999 for value in values)


def is_close(found, expected):
    try:
        assert_close(found, expected, 1e-2, floor=1e-2)  # Some models are in half precision.
    except AssertionError:
        return False
    return True


def compare_with_references(model, inputs, found):
    """A mutant may be invalid, so the result is wrong only if two references agree on another."""
    is_random = re.match("Random|Bernoulli|Multinomial|Dropout", model.graph.node[0].op_type)
    if is_random or has_huge_integer(model.graph):
        return "ran"
    try:
        expected = run_reference(model, inputs)
        if is_close(found, expected):
            return "matched"
        second_opinion = run_onnxruntime(model, inputs)
    except Exception:  # The references refuse with all kinds of exception.
        return "ran"
    # An edge attribute, such as Celu's alpha of 0, makes NaNs in one way to write a formula only.
    if all(np.isfinite(x).all() for x in expected) and is_close(second_opinion, expected):
        pytest.fail(f"{onnx.printer.to_text(model)}\non {inputs}\ngives {found}, not {expected}")
    return "ran"


SAVERS = {
    "npy": lambda file, x: np.save(file, x),
    "npz": lambda file, x: np.savez_compressed(file, x=x),
    "safetensors": lambda file, x: safetensors.numpy.save_file({"x": x}, file),
    "pb": lambda file, x: onnx.save_tensor(numpy_helper.from_array(x, "x"), file),
}


@pytest.mark.parametrize("kind", SAVERS)
def test_a_file_with_damaged_bytes(kind, tmp_path):
    module = dropforge.compile(parse("(float[n,2] x) => (float[] y) { y = Neg(x) }"))
    path, draws, statuses = tmp_path / f"in.{kind}", random.Random(0), set()
    SAVERS[kind](path, normal(9, 2))
    whole = path.read_bytes()
    for _ in range(60):
        at = draws.randrange(len(whole))
        rest = whole[at + 1 :] if draws.random() < 0.8 else b""
        path.write_bytes(whole[:at] + draws.randbytes(1) + rest)
        result = command("dropforge-run", Path(module), "--inputs", path)
        assert result.returncode == 0 or result.stderr.startswith("dropforge-run: error: ")
        statuses.add(result.returncode)
    assert statuses == {0, 1}
