"""The option insert_dropout, against the documented generator."""

import numpy as np
import onnx
import pytest
from models import assert_close, branch, command, normal, parse
from philox import dropout_mask
from trainers import compile_for_training

import dropforge

X, W = normal(6, 8), normal(8, 8)


def layers(opset=21):
    """Only the node `act` has a name. `t` is a weight, and `k` is not a float."""
    nodes = """(float[n, 8] x) => (float[n, 8] y, int64[n, 1] k) {
        t = Transpose(w)  h = MatMul(x, t)  [act] a = Tanh(h)  y = Add(a, h)
        k = ArgMax<axis=1>(x) }"""
    return parse(nodes, opset, w=W)


def drop(x, ratio, site=0):
    return x * dropout_mask(x.shape, ratio, seed=3, site=site) / np.float32(1 - ratio)


def sample(model, ratios, inputs=None, **options):
    module = dropforge.compile(model, insert_dropout=ratios, **(options or {"dropout": "always"}))
    return dropforge.Session(module, seed=3).run(None, inputs or {"x": X})


@pytest.mark.parametrize("opset", [7, 11, 21])
@pytest.mark.parametrize("options", [{"dropout": "always"}, {"mode": "training"}])
def test_nodes_go_by_their_names_or_else_their_outputs(opset, options):
    h = drop(X @ W.T, 0.25)
    expected = drop(drop(np.tanh(h), 0.5, site=1) + h, 0.125, site=2)
    found = sample(layers(opset), {"h": 0.25, "ac?": 0.5, "y": 0.125}, **options)
    assert_close(found[:1], [expected])


def test_the_longest_glob_wins_and_weights_and_integers_are_skipped():
    h = drop(X @ W.T, 0.25)
    expected = [drop(np.tanh(h), 0.5, site=1) + h, X.argmax(1)[:, None]]
    assert_close(sample(layers(), {"*": 0.25, "a*": 0.5, "y": 0}), expected)


def test_only_the_named_one_of_two_branches_with_one_output_name():
    nodes = branch("[up] r = Abs(x)", "[down] r = Neg(x)")
    model = parse(f"(float[n, 8] x, bool c) => (float[n, 8] y) {{ y = {nodes} }}")
    for taken, expected in [(True, np.abs(X)), (False, drop(-X, 0.5))]:
        assert_close(sample(model, {"down": 0.5}, {"x": X, "c": np.array(taken)}), [expected])


def test_each_iteration_of_a_loop_has_its_own_mask():
    nodes = """(float[n, 8] x) => (float[n, 8] y) {
        y = Scan<num_scan_inputs=1, body=b (float[8] row) => (float[8] r) { r = Abs(row) }>(x) }"""
    (y,) = sample(parse(nodes), {"r": 0.5}, {"x": np.ones((200, 8), "f")})
    assert set(y.flat) == {0, 2} and len(np.unique(y, axis=0)) > 100


@pytest.mark.usefixtures("target")
def test_it_trains_but_is_neither_evaluated_nor_exported(tmp_path):
    trainers = [
        dropforge.Trainer(
            compile_for_training(layers(), "mse", insert_dropout=ratios, fuse_dropout=True), seed=3
        )
        for ratios in ({"[tky]": 0.5}, None)
    ]
    h = X @ W.T
    y = np.tanh(h) + h
    assert trainers[0].backward({"x": X, "labels": X}) == pytest.approx(
        np.mean((drop(y, 0.5) - X) ** 2), 1e-5
    )
    gradient = drop(2 * (drop(y, 0.5) - X) / X.size, 0.5) * (2 - np.tanh(h) ** 2)
    assert_close([trainers[0].gradients()["w"]], [gradient.T @ X])
    assert_close(trainers[0].evaluate({"x": X})[:1], [y])
    for index, trainer in enumerate(trainers):
        trainer.export_onnx(tmp_path / f"{index}.onnx")
    assert onnx.load(tmp_path / "0.onnx") == onnx.load(tmp_path / "1.onnx")


@pytest.mark.parametrize("mode", ["auto", "inference"])
def test_a_mode_without_dropout_warns(mode):
    with pytest.warns(dropforge.CompileWarning, match="has no effect without dropout='always'"):
        found = sample(layers(), {"h": 0.5}, mode=mode)
    assert_close(found[:1], [np.tanh(X @ W.T) + X @ W.T])


@pytest.mark.parametrize(
    ("ratios", "words"),
    [
        ({"atc": 0.1}, "matches no node; near names are 'act'"),
        ({"h": 1}, r"must be in \[0, 1\), but is 1"),
        ({"h": -0.5}, r"must be in \[0, 1\), but is -0.5"),
        ({"h": np.nan}, r"must be in \[0, 1\), but is nan"),
        ({"t": 0.1, "h": 0.1}, "the output of 't' is a constant or a weight"),
        ({"k": 0.1}, "the output of 'k' is int64"),
        ({"a*": 0.1, "*ct": 0.2, "ac*": 0.3}, "give the node 'act' different ratios"),
    ],
)
def test_refusals(ratios, words):
    with pytest.raises(dropforge.Error, match=words):
        sample(layers(), ratios)


def test_a_mode_that_finds_no_dropout_names_the_option(tmp_path):
    with pytest.warns(dropforge.CompileWarning, match="no dropout left") as caught:
        dropforge.compile(layers(), dropout="always")
    assert [fix.option for fix in caught[0].message.fixes] == ["insert_dropout"]
    (remark,) = compile_for_training(layers(), "mse").remarks
    assert [fix.option for fix in remark.fixes] == ["insert_dropout"]

    onnx.save(layers(), tmp_path / "model.onnx")
    line = ["dropforge-compile", "model.onnx", "-o", "model.so", "--mode=training", "--loss=mse"]
    assert "--insert-dropout" in command(*line, cwd=tmp_path).stderr
    assert command(*line, "--insert-dropout", "act=0.1", cwd=tmp_path).stderr == ""
