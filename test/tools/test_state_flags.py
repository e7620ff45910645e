"""The flags of dropforge-compile and dropforge-run that concern state."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from models import command, normal, parse

A, B = normal(2, 3), normal(2, 1)


def run(line, status=0):
    result = command(*line.split())
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = """(float[b,n] x, float[b,p] past) => (float[] y, float[] present) {
      present = Concat<axis=1>(past, x)  y = Neg(present) }"""
    onnx.save(parse(graph), "model.onnx")
    np.savez("a.npz", x=A)
    np.savez("b.npz", x=B)
    report = run("dropforge-compile model.onnx -o model.so --state past=present --report")
    assert "State       past: float32 [b, p] grows in place along axis 1" in report


def test_steps_run_in_turn():
    run("dropforge-run model.so --step a.npz --step b.npz -o out.npz --save-state state.npz")
    np.testing.assert_equal(dict(np.load("out.npz")), {"y.0": -A, "y.1": -np.hstack([A, B])})
    run("dropforge-run model.so --inputs a.npz --load-state state.npz --save-state state.npz")
    np.testing.assert_equal(dict(np.load("state.npz")), {"past": np.hstack([A, B, A])})


@pytest.mark.parametrize("first", ["", "--step a.npz"])
def test_repeating_a_step_does_not_advance_the_state(first):
    line = f"dropforge-run model.so {first} --step b.npz --save-state state.npz -o out.npz"
    assert "median" in run(f"{line} --benchmark --samples 3")
    expected = np.hstack([A, B]) if first else B
    np.testing.assert_equal(np.load("state.npz")["past"], expected)
    np.testing.assert_equal(np.load("out.npz")["y.1" if first else "y"], -np.stack([expected] * 3))


def test_the_signature_has_no_state():
    info = run("dropforge-run model.so --info")
    assert "State       past: float32 [b, p], from present" in info
    assert (info.count("Input"), info.count("Output")) == (1, 1)
    run("dropforge-compile model.onnx -o model.o --emit=object --state past=present")
    header = Path("model.h").read_text()
    assert "MODEL_INPUT_X" in header
    assert "PAST" not in header
    assert "PRESENT" not in header


def test_its_ir_compiles_again():
    run("dropforge-compile model.onnx -o model.mlir --emit=graph --state past=present")
    run("dropforge-compile model.mlir -o again.so")
    run("dropforge-run again.so --step a.npz --step b.npz --save-state state.npz")
    np.testing.assert_equal(np.load("state.npz")["past"], np.hstack([A, B]))


def test_check():
    assert "They agree" in run("dropforge-compile model.onnx --state past=present --check")


def test_refusals():
    np.savez("narrow.npz", x=A[:1])
    run("dropforge-compile model.onnx -o plain.so")
    for line, message in [
        ("plain.so --inputs a.npz --save-state state.npz", "compile it with --state"),
        ("model.so --inputs a.npz --load-state b.npz", "b.npz: the module has no state named 'x'"),
        ("model.so --step a.npz --save-state a.npz", "would overwrite another of the run's files"),
        ("model.so --step a.npz --step narrow.npz --save-state state.npz", "narrow.npz: input 'x'"),
    ]:
        assert message in run(f"dropforge-run {line}", status=1)
    assert not Path("state.npz").exists()
