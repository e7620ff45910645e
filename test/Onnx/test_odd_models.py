"""The irregularities that exporters and graph editors leave in a file must not change a result."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from models import assert_close, command, ints, normal, parse, run
from onnx import TensorProto, helper, numpy_helper

import dropforge

X = normal(3, 4)
W = np.where(normal(4, 4) > 0, normal(4, 4, seed=1), 0).astype("f")
EXPECTED = np.clip(np.where(X @ W > 0, X @ W, 0.5 * X @ W), -1, None)


def make_clean():
    graph = """(float[n,4] x) => (float[n,4] y) {
        a = MatMul(x, w)  b = LeakyRelu<alpha=0.5>(a)  y = Clip(b, low) }"""
    return parse(graph, w=W, low=np.float32(-1))


def to_sparse(indices):
    values = numpy_helper.from_array(W[W != 0], "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(indices), W.shape)


def stale_annotations(graph):
    graph.value_info.append(helper.make_tensor_value_info("a", TensorProto.INT8, [1]))
    graph.value_info.append(helper.make_tensor_value_info("gone", TensorProto.STRING, [1]))
    graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.DOUBLE, [1, 9, 9]))


def reversed_nodes(graph):
    graph.node.reverse()


def unused_nodes_and_initializers(graph):
    graph.node.append(helper.make_node("Frobnicate", ["ghost"], ["unused"], domain="com.acme"))
    graph.initializer.append(helper.make_tensor("labels", TensorProto.STRING, [1], [b"cat"]))


def listed_twice(graph):
    graph.input.append(graph.input[0])
    graph.initializer.append(graph.initializer[0])


def untyped_attribute(graph):
    graph.node[1].attribute[0].ClearField("type")


def trailing_omitted_inputs(graph):
    graph.node[0].input.append("")
    graph.node[2].input.append("")


def spelled_out_domain_and_equal_node_names(graph):
    for node in graph.node:
        node.domain, node.name = "ai.onnx", "same"


def typed_data(graph):
    graph.initializer[0].CopyFrom(helper.make_tensor("w", TensorProto.FLOAT, W.shape, W.ravel()))


def sparse_initializer(graph):
    del graph.initializer[0]
    graph.sparse_initializer.append(to_sparse(np.flatnonzero(W)))


def sparse_constant(graph):
    del graph.initializer[0]
    graph.node.append(
        helper.make_node("Constant", [], ["w"], sparse_value=to_sparse(np.argwhere(W)))
    )


@pytest.mark.parametrize(
    "edit",
    [
        stale_annotations, reversed_nodes, unused_nodes_and_initializers, listed_twice,
        untyped_attribute, trailing_omitted_inputs, spelled_out_domain_and_equal_node_names,
        typed_data, sparse_initializer, sparse_constant,
    ],
)  # fmt: skip
def test_an_edit_changes_nothing(edit):
    model = make_clean()
    edit(model.graph)
    assert_close(run(model, {"x": X}), [EXPECTED])


@pytest.mark.parametrize("spelling", [-1, None, "", "?", "*", "None", "-1"])
def test_unnamed_sizes_are_independent(spelling):
    model = parse("(float[1] x) => (float[] y) { y = Transpose(x) }")
    model.graph.input[0].CopyFrom(
        helper.make_tensor_value_info("x", TensorProto.FLOAT, [spelling] * 2)
    )
    assert_close(run(model, {"x": X}), [X.T])


@pytest.mark.parametrize("optimize", [True, False])
def test_true_is_any_byte_but_zero(optimize):
    odd = np.array([0, 1, 2, 255], "u1").view(bool)
    model = parse(
        """(bool[4] x) => (float[] a, float[] b, bool[] c, float[] d) {
        a = Cast<to=1>(x)  b = Cast<to=1>(w)  c = Equal(x, t)  n = Not(x)  d = Cast<to=1>(n) }""",
        w=odd,
        t=np.ones(4, bool),
    )
    found = run(model, {"x": odd}, optimize=optimize)
    np.testing.assert_array_equal(found, [[0, 1, 1, 1]] * 3 + [[1, 0, 0, 0]])


NAMES = [
    '"; }\\',
    "%0 @main",
    "\x1b[2J\x9b\u202e",
    "a\nb",
    "{} {0} {f} %s%n",
    "名前🙂",
    "<b>&",
    "x" * 9999,
]


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_names_are_text(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse("(float[n,4] x, int64[k] i) => (float[] y) { y = Gather(x, i) }")
    graph = model.graph
    graph.input[0].name = graph.node[0].input[0] = graph.node[0].name = graph.name = name
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    graph.output[0].name = graph.node[0].output[0] = name + "!"
    dropforge.compile(model, emit="import").save("model.mlir")
    dropforge.compile(model).save("model.so")
    for module in ("model.so", dropforge.compile("model.mlir")):
        assert_close(dropforge.Session(module).run([name + "!"], {name: X, "i": [2]}), [X[[2]]])

    drawing = dropforge.compile(model, emit="dot").text
    subprocess.run(["dot", "-Tsvg", "-o", "model.svg"], input=drawing.encode(), check=True)
    safetensors.numpy.save_file({name: X, "i": ints(2)}, "in.safetensors")
    safetensors.numpy.save_file({name: X, "i": ints(7)}, "bad.safetensors")
    shown = command("dropforge-run", "model.so", "--info", "--inputs", "in.safetensors")
    failed = command("dropforge-run", "model.so", "--inputs", "bad.safetensors")
    assert (shown.returncode, failed.returncode) == (0, 1)
    assert "index 7 is outside" in failed.stderr and failed.stderr.count("\n") == 1
    assert not set("\x1b\x9b\u202e") & set(shown.stdout + failed.stderr + drawing)
    if "\x1b" in name:
        command("dropforge-run", "model.so", "--inputs", "in.safetensors", "--trace", "trace.json")
        assert json.loads(Path("trace.json").read_text())["traceEvents"]


@pytest.mark.parametrize("odd", [b"\xff\xfe", b"a\0"])
def test_only_a_callers_names_must_be_utf8(odd):
    contents = parse(
        "(float[3,4] II) => (float[] y) { HH = Neg(II)  y = Abs(HH) }"
    ).SerializeToString()
    assert_close(run(contents.replace(b"HH", odd), {"II": X}), [abs(X)])
    with pytest.raises(dropforge.Error, match="must be UTF-8 text with no NUL"):
        dropforge.compile(contents.replace(b"II", odd))
