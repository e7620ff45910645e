"""dropforge-compile --check, as a shell sees it. test/python/test_check.py has the comparison."""

import os
import platform
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import command, normal, parse

# ONNX Runtime truncates interpolated integers, where Dropforge rounds them.
DISAGREEING = """(int32[4,9] x, float[2] scales) => (int32[] y) {
    a = Abs(x)  [resize] b = Resize<mode = "linear">(a, , scales)  y = Neg(b) }"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test starts beside model.onnxtxt, with no PYTHONPATH and its own temporary folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    model = parse("(float[n,m] x) => (float[] y) { y = Softmax(x) }")
    Path("model.onnxtxt").write_text(onnx.printer.to_text(model))
    yield
    assert not os.listdir(tmp_path / "tmp")


def check(line):
    return command("dropforge-compile", "--check", *line.split())


def test_agreement():
    Path("numpy.py").write_text("raise SystemExit('a file beside the model was imported')")
    result = check("model.onnxtxt --dim m=5 --threads 1 --seed 3")
    assert (result.returncode, result.stderr) == (0, "")
    assert re.fullmatch(
        r"Input +x: float32 \[1, 5\], random\n"
        r"Output +y: float32 \[1, 5\] agrees: .*\n"
        r"Time +Dropforge [\d.]+ ms, ONNX Runtime \S+ [\d.]+ ms \(medians, on 1 thread\)\n"
        r"Result +They agree.\n",
        result.stdout,
    )
    assert sorted(os.listdir()) == ["model.onnxtxt", "numpy.py", "tmp"]


def test_disagreement():
    model = parse(DISAGREEING)
    model.graph.node[1].name = "re\x1b[2Jsize"
    model.graph.output[0].name = model.graph.node[2].output[0] = "y\x1b[2J"
    onnx.save(model, "model.onnx")
    np.savez("in.npz", x=(normal(4, 9) * 50).astype(np.int32))
    np.save("scales.npy", np.float32([1, 3]))
    result = check("model.onnx --inputs in.npz --constant scales=scales.npy -o model.so")
    assert result.returncode == 1
    assert r"y\x1b[2J: int32 [4, 27] DIFFERS" in result.stdout
    assert r"disagree, first at node 're\x1b[2Jsize' (Resize)" in result.stderr
    assert "\x1b" not in result.stdout + result.stderr
    assert command("dropforge-run", "model.so", "--inputs", "in.npz").returncode == 0


def test_from_an_installation(prefix):
    line = [prefix / "bin" / "dropforge-compile", "model.onnxtxt", "--check"]
    assert "They agree" in subprocess.check_output(line, text=True)


def test_without_onnx_runtime(monkeypatch):
    Path("hidden").mkdir()
    Path("hidden/onnxruntime.py").write_text("raise ModuleNotFoundError('no onnxruntime')")
    monkeypatch.setenv("PYTHONPATH", "hidden")
    result = check("model.onnxtxt")
    assert (result.returncode, result.stdout) == (1, "")
    assert "nothing was compared" in result.stderr and "pip install onnxruntime" in result.stderr
    monkeypatch.setenv("DROPFORGE_PYTHON", "./missing")
    result = check("model.onnxtxt")
    assert result.returncode == 1 and "./missing cannot be started" in result.stderr


OTHER_PLATFORM = "aarch64" if platform.machine() == "x86_64" else "x86_64"


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("model.onnxtxt --check --emit=dot", 2, "does not fit --emit"),
        ("model.onnxtxt --check --mode=training --loss=mse", 2, "does not train"),
        (f"model.onnxtxt --check -o m.so --triple={OTHER_PLATFORM}-linux-gnu", 2, "this machine"),
        ("model.onnxtxt --check -o -", 2, "regular file"),
        ("model.mlir --check", 2, "needs the ONNX model"),
        ("model.onnxtxt -o m.so --inputs in.npz", 2, "--inputs requires --check"),
        ("model.onnxtxt --check -o m.so --inputs in.npz", 1, "in.npz"),
        ("model.onnxtxt --check -o in.npz --inputs in.npz", 1, "would overwrite the inputs"),
    ],
)
def test_refusals(line, status, message):
    result = command("dropforge-compile", *line.split())
    assert result.returncode == status and message in result.stderr
    assert not Path("m.so").exists()
