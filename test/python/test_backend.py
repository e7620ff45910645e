"""`dropforge.backend`, beyond what ONNX's own tests ask of it."""

import numpy as np
import pytest
from models import ints, normal, parse
from onnx import helper

import dropforge
from dropforge import backend


@pytest.fixture
def compilations(monkeypatch):
    """A list that receives the `constants` of each compilation that succeeds."""
    done, original = [], dropforge.compile

    def compile_and_note(model, **options):
        module = original(model, **options)
        done.append({name: value.tolist() for name, value in options["constants"].items()})
        return module

    monkeypatch.setattr(dropforge, "compile", compile_and_note)
    return done


def test_one_module_serves_every_size_and_way_of_passing_inputs(compilations):
    model = backend.prepare(parse("(float[n] x) => (float[] y) { y = Neg(x) }"))
    for inputs in (np.float32([1]), [np.float32([1, 1])], {"x": np.float32([1, 1, 1])}):
        outputs = model.run(inputs)
        assert outputs[0] is outputs["y"] and set(outputs.y) == {-1}
    assert compilations == [{}]


def test_it_specialises_only_on_what_it_must_and_keeps_the_modules(compilations):
    graph = "(float[2, n] x, int64[1] axes) => (float[] y) { y = ReduceSum(x, axes) }"
    model = backend.prepare(parse(graph))
    for n, axis in [(3, 0), (3, 1), (5, 0)]:
        (y,) = model.run([normal(2, n), ints(axis)])
        np.testing.assert_allclose(y, normal(2, n).sum(axis, keepdims=True), 1e-6)
    assert compilations == [{"axes": [0]}, {"axes": [1]}]


def test_a_sequence_of_many_shapes_that_a_loop_builds():
    graph = """(float[9] x, int64 n) => (seq(float[]) y) {
        empty = SequenceEmpty()
        y = Loop(n, , empty) <body = b (int64 i, bool go, seq(float[]) s)
            => (bool on, seq(float[]) t) {
            end = Unsqueeze(i, zero)  cut = Slice(x, zero, end)  t = SequenceInsert(s, cut)
            on = Identity(go) }> }"""
    (y,) = backend.run_model(parse(graph, zero=[0]), [normal(9), np.array(3)])
    assert [item.tolist() for item in y] == [normal(9)[:n].tolist() for n in range(3)]


def test_an_optional_may_be_empty():
    graph = """(optional(float[1]) x) => (bool has, optional(float[1]) y) {
        has = OptionalHasElement(x)  y = Identity(x) }"""
    model = backend.prepare(parse(graph))
    assert tuple(model.run([None])) == (False, None)
    assert tuple(model.run([np.float32([3])])) == (True, 3)


def test_one_node():
    node = helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert backend.run_node(node, [np.float32([1, 5]), np.float32(2)])[0].tolist() == [1, 2]


def test_refusals():
    with pytest.raises(dropforge.Error, match="1 unsupported op"):
        backend.prepare(parse("(float[1] x) => (float[] y) { y = TfIdfVectorizer(x) }"))
    model = parse("(float[1] x) => (float[] y) { y = Neg(x) }")
    with pytest.raises(dropforge.Error, match="'CPU' or 'CUDA', but is 'TPU'"):
        backend.prepare(model, "TPU")
    with pytest.raises(dropforge.Error, match="takes 1 inputs, not 2"):
        backend.run_model(model, [normal(1), normal(1)])
    with pytest.raises(dropforge.Error, match="'x' is missing"):
        backend.run_model(model, {})
    with pytest.raises(dropforge.Error, match="node takes 1 inputs, not 0"):
        backend.run_node(model.graph.node[0], [])
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")


def test_the_cuda_device_on_a_simulated_gpu(stand_in):
    node = helper.make_node("Neg", ["x"], ["y"])
    assert backend.run_node(node, [np.float32([2])], "CUDA")[0] == -2
