"""Codes, fix-its and remarks, and how each front end spells an option."""

import inspect
import os
import pickle

import numpy as np
import onnx
import pytest
from models import command, normal, parse

import dropforge
from dropforge import FixIt, backend

SUM = parse("(float[2,3] x, int64[1] axes) => (float[] y) { y = ReduceSum(x, axes) }")
LINEAR = "(float[n,9] x) => (float[] y) { y = MatMul(x, w) }"
WEIGHT_AS_INPUT = parse(LINEAR.replace("x)", "x, float[9,9] w)"), w=normal(9, 9))
SEQUENCE = parse(
    """(float[9] x, int64 n) => (seq(float[]) y) {
    first = SequenceConstruct(x)
    y = Loop(n, , first) <body = b (int64 i, bool go, seq(float[]) s) => (bool on, seq(float[]) t) {
        row = Unsqueeze(x, zero)  t = SequenceInsert(s, row)  on = Identity(go) }> }""",
    zero=[0],
)


def refusal(model, **options):
    with pytest.raises(dropforge.Error) as caught:
        dropforge.compile(model, **options)
    return caught.value


def test_a_fix_it_is_data_and_each_front_end_spells_it(tmp_path):
    error = refusal(SUM)
    assert (error.code, error.node) == ("needs-constant", "y")
    assert error.fixes == (FixIt("constants", ("axes",)),)
    assert str(error).endswith("fix that with constants={'axes': ...}")
    assert vars(pickle.loads(pickle.dumps(error))) == vars(error)

    onnx.save(SUM, tmp_path / "m.onnx")
    printed = command("dropforge-compile", tmp_path / "m.onnx", "--emit=graph").stderr
    assert printed.endswith("fix that with --constant axes=FILE.npy\n")


@pytest.mark.parametrize(
    ("graph", "options", "code", "fixes"),
    [
        ("y = TfIdfVectorizer(x)", {}, "unsupported-op", []),
        ("y = Softmax<axis=7>(x)", {}, "invalid-model", []),
        ("y = Neg(x)", {"mode": "fast"}, "invalid-option", []),
        ("y = Neg(x)", {"dropout": True}, "invalid-option", []),
        ("y = Neg(x)", {"weights": "missing.safetensors"}, "file-error", []),
        ("y = Neg(x)", {"constants": {"x": np.array([1])}}, "invalid-option", []),
        ("y = Neg(x)", {"dims": {"m": 1}}, "invalid-option", []),
        ("y = Neg(x)", {"tf32": True}, "invalid-option", [FixIt("target", ("cuda",))]),
        ("y = Neg(x)", {"loss": "mse"}, "invalid-option", [FixIt("mode", ("training",))]),
        ("y = Neg(x)", {"mode": "training", "loss": "mse"}, "not-trainable", []),
        ("y = Neg(x)", {"dims": {"n": -1}}, None, []),
    ],
)
def test_codes(graph, options, code, fixes):
    error = refusal(parse(f"(float[n] x) => (float[] y) {{ {graph} }}"), **options)
    assert (error.code, list(error.fixes)) == (code, fixes)


def test_a_refusal_keeps_its_fix_it_under_the_name_of_its_tensor():
    error = refusal(parse("(float[] x) => (float[] y) { y = Neg(x) }"))
    assert (error.code, error.fixes) == ("needs-static-shape", (FixIt("shapes", ("x",)),))
    assert "input 'x': the file gives it no shape; give one with shapes={'x': ...}" in str(error)


def test_a_warning_has_its_fix_it_also_from_the_cache(tmp_path):
    for is_cached in (False, True):
        with pytest.warns(dropforge.CompileWarning, match="fix_defaults=True") as caught:
            module = dropforge.compile(WEIGHT_AS_INPUT, emit="graph", cache=tmp_path)
        assert module.from_cache == is_cached
        (warning,) = (x.message for x in caught)
        assert (warning.code, warning.fixes) == ("weights-are-inputs", (FixIt("fix_defaults"),))


def test_each_front_end_spells_the_runtimes_fix_it():
    module = dropforge.compile(parse(LINEAR, w=normal(9, 9)))
    with pytest.raises(dropforge.Error, match=r"compile with weights=\.\.\.$") as caught:
        dropforge.Session(module, checkpoint="run.safetensors")
    assert (caught.value.code, caught.value.fixes) == ("invalid-argument", (FixIt("weights"),))
    printed = command("dropforge-run", os.fspath(module), "--checkpoint", "run.safetensors").stderr
    assert printed.endswith("compile with --weights\n")

    with pytest.raises(dropforge.Error) as caught:
        dropforge.Session(module).run(None, {})
    assert caught.value.fixes == ()


def test_a_fix_it_survives_the_rendezvous_of_the_ranks(tmp_path):
    module = dropforge.compile(parse(LINEAR, w=normal(9, 9)), loss="", optimizer="")
    with pytest.raises(dropforge.Error, match=r"with loss=\.\.\.$") as caught:
        dropforge.Trainer(module, communicator=dropforge.Communicator())
    assert caught.value.fixes == (FixIt("loss"),)
    np.savez(tmp_path / "train.npz", x=normal(2, 9))
    line = os.fspath(module), "--data", tmp_path / "train.npz", "--no-checkpoint"
    assert command("dropforge-train", *line).stderr.endswith("with --loss\n")


def test_a_sequence_of_several_ranks_needs_a_constant_length():
    assert refusal(SEQUENCE).fixes == (FixIt("constants", ("n",)),)
    (y,) = backend.run_model(SEQUENCE, [normal(9), np.array(2)])
    assert [item.shape for item in y] == [(9,), (1, 9), (1, 9)]


def test_a_fix_it_has_the_exact_name_that_a_message_must_escape():
    model = onnx.ModelProto()
    model.CopyFrom(SUM)
    model.graph.input[1].name = model.graph.node[0].input[1] = "axes\n=x"
    (y,) = backend.run_model(model, [normal(2, 3), np.array([1])])
    np.testing.assert_allclose(y, normal(2, 3).sum(1, keepdims=True), 1e-6)


def test_the_options_show_as_keywords():
    parameters = inspect.signature(dropforge.compile).parameters
    assert (parameters["mode"].default, parameters["prepack"].default) == ("auto", True)
    assert "options" not in parameters
    assert "optimizer=sgd|adam|adamw\n" in dropforge.compile.__doc__
    with pytest.raises(TypeError, match="unexpected keyword argument 'dim'"):
        dropforge.compile(SUM, dim={})


def test_remarks_and_statistics_are_given_only_on_request(capsys):
    model = parse("(float[8,9] x, float[9,9] w) => (float[] y) { y = MatMul(x, w) }")
    plain = dropforge.compile(model, emit="graph")
    assert (plain.remarks, plain.statistics, capsys.readouterr().out) == ([], "", "")

    asked = dropforge.compile(model, emit="graph", remarks=True, statistics=True)
    assert {(x.code, x.node) for x in asked.remarks} == {("pass-decision", "y")}
    assert "df-prepack\n" in asked.statistics
    assert capsys.readouterr().out == "".join(f"{x}\n" for x in asked.remarks) + asked.statistics
