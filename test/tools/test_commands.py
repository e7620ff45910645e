"""dropforge-compile and dropforge-run, as a shell sees them."""

import itertools
import json
import os
import platform
import re
import resource
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import BUILD, command, normal, parse
from philox import dropout_mask

X, W = normal(3, 100), normal(100)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test starts beside model.onnx, model.so and in.npz."""
    monkeypatch.chdir(tmp_path)
    graph = '(float[n,100] "in/put") => (float[] y) { d = Dropout("in/put") y = Mul(d, w) }'
    onnx.save(parse(graph, w=W), "model.onnx")
    np.savez("in.npz", **{"in/put": X})
    succeed("dropforge-compile model.onnx -o model.so")
    return tmp_path


def succeed(line):
    result = command(*line.split())
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def refuse(line, message, status=1, **options):
    result = command(*line.split(), **options)
    assert result.returncode == status
    assert message in result.stderr


def compute(arguments, module="model.so"):
    succeed(f"dropforge-run {module} {arguments} -o out.npz")
    return np.load("out.npz")["y"]


def test_the_main_job():
    np.testing.assert_array_equal(compute("--inputs in.npz"), X * W)


@pytest.mark.parametrize("array", [np.asfortranarray(X), X.astype(">f4")], ids=["fortran", "big"])
def test_arrays_as_numpy_saves_them(array):
    np.save("x.npy", array)
    np.savez_compressed("small.npz", **{"in/put": array})
    np.testing.assert_array_equal(compute("--input in/put=x.npy"), X * W)
    np.testing.assert_array_equal(compute("--inputs small.npz --threads 1"), X * W)


def test_a_constant_input():
    np.save("x.npy", X)
    succeed("dropforge-compile model.onnx -o fixed.so --constant in/put=x.npy")
    np.testing.assert_array_equal(compute("", "fixed.so"), X * W)


def test_ir_passes_through_dropforge_opt():
    succeed("dropforge-compile model.onnx --emit=import -o import.mlir")
    succeed("dropforge-opt import.mlir --df-inference-pipeline -o graph.mlir")
    succeed("dropforge-compile graph.mlir -o again.so")
    np.testing.assert_array_equal(compute("--inputs in.npz", "again.so"), X * W)


def test_samples_are_stacked_steps():
    succeed("dropforge-compile model.onnx -o live.so --dropout=always")
    masks = np.stack([dropout_mask(X.shape, 0.5, seed=11, step=step) for step in range(4)])
    found = compute("--inputs in.npz --samples 4 --seed 11", "live.so")
    np.testing.assert_array_equal(found, masks * X * 2 * W)
    assert not np.array_equal(*(compute("--inputs in.npz", "live.so") for _ in range(2)))
    refuse("dropforge-run model.so --inputs in.npz --samples 2", "all samples are equal", status=0)


def test_what_run_prints():
    assert re.search(r"Input +in/put: float32 \[n, 100\]", succeed("dropforge-run model.so --info"))
    summary = succeed("dropforge-run model.so --inputs in.npz")
    assert summary.startswith(f"y: float32 [3, 100]\n  {(X * W)[0, 0]:.6g} ")
    timing = succeed("dropforge-run model.so --inputs in.npz --benchmark --profile --threads 2")
    assert "runs on 2 threads: median" in timing
    assert re.search(r"100.0% +[\d.]+ GB/s +mul_0 +y\n", timing)


def test_a_trace_has_each_launch_and_its_rate():
    graph = "(float[n,100] x) => (float[] y) { p = MatMul(x, w) y = Softmax(p) }"
    onnx.save(parse(graph, w=normal(100, 200)), "model.onnx")
    np.savez("in.npz", x=normal(300, 100))
    succeed("dropforge-compile model.onnx -o model.so")
    table = succeed("dropforge-run model.so --inputs in.npz --trace trace.json")
    ((milliseconds, rate),) = re.findall(r"([\d.]+) +[\d.]+% +([\d.]+) GFLOP/s +matmul_0", table)
    assert float(milliseconds) * float(rate) == pytest.approx(2e-6 * 300 * 100 * 200, rel=0.05)
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events[:4]] == ["matmul_0", "softmax_1"] * 2
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(events))
    refuse("dropforge-run model.so --inputs in.npz --trace model.so", "would overwrite the module")


def test_other_platforms():
    refuse("dropforge-compile model.onnx -o other.so --triple=arm64-apple-macos", "must be x86_64")
    other = "aarch64" if platform.machine() == "x86_64" else "x86_64"
    succeed(f"dropforge-compile model.onnx -o other.so --triple={other}-linux-gnu")
    refuse("dropforge-run other.so --inputs in.npz", "for another architecture")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "missing input: 'in/put'"),
        ({"input": X}, "no input named 'input' (did you mean 'in/put'?); it has 'in/put'"),
        ({"in/put": X[:, :9]}, "input 'in/put' must have shape [n, 100], but has [3, 9]"),
        ({"in/put": X[0]}, "must have shape [n, 100], but has [100]"),
        ({"in/put": X.astype(np.int32)}, "input 'in/put' must be float32, but is int32"),
        ({"in/put": np.array([None])}, "bad.npz: array 'in/put': the array must hold real numbers"),
    ],
)
def test_a_wrong_input_leaves_the_old_output(folder, arrays, message):
    np.savez("bad.npz", **arrays)
    (folder / "out.npz").write_text("old")
    refuse("dropforge-run model.so --inputs bad.npz -o out.npz", message)
    assert (folder / "out.npz").read_text() == "old"


def test_missing_and_damaged_files(folder):
    refuse("dropforge-compile no.onnx -o m.so", "no.onnx: No such file or directory")
    refuse("dropforge-compile model.onnx -o no/m.so", "cannot write no/m.so: No such file")
    refuse("dropforge-compile model.onnx -o model.onnx", "would overwrite the model")
    refuse("dropforge-run model.so --inputs in.npz -o model.so", "would overwrite the module")
    refuse("dropforge-run no.so", "no.so: No such file or directory")
    refuse("dropforge-run model.onnx", "model.onnx: this is not a Dropforge module")
    refuse("dropforge-run model.so --inputs no.npz", "no.npz: No such file or directory")
    refuse("dropforge-run model.so --inputs model.onnx", "not a .npz archive")
    (folder / "cut.npz").write_bytes((folder / "in.npz").read_bytes()[:500])
    refuse("dropforge-run model.so --inputs cut.npz", "cut.npz: the .npz archive is truncated")


def test_a_failed_compile_leaves_the_old_module(folder):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    refuse("dropforge-compile in.npz -o model.so", "zip archive")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    refuse("dropforge-compile model.onnx -o model.so", "error", preexec_fn=limit_file_size)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    "line",
    [
        "dropforge-compile",
        "dropforge-compile model.onnx",
        "dropforge-compile model.onnx -o m.so --frobnicate",
        "dropforge-compile model.onnx -o m.so --mode=fast",
        "dropforge-compile model.onnx -o m.so --dim n",
        "dropforge-compile model.onnx -o m.so --shape x=1x-2",
        "dropforge-compile model.onnx -o m.so --dim n=1 --dim n=2",
        "dropforge-run model.so --threads 0",
        "dropforge-run model.so --seed -1",
    ],
)
def test_wrong_usage(line):
    refuse(line, "--help", status=2)


def test_a_model_always_gives_the_same_module(folder):
    succeed("dropforge-compile model.onnx -o again.so")
    assert (folder / "again.so").read_bytes() == (folder / "model.so").read_bytes()


def test_compiling_needs_no_other_program_and_running_no_llvm():
    assert (
        command(
            "dropforge-compile", "model.onnx", "-o", "m.so", env=os.environ | {"PATH": ""}
        ).returncode
        == 0
    )
    libraries = subprocess.check_output(["ldd", BUILD / "bin" / "dropforge-run"], text=True)
    assert "libc.so" in libraries
    assert not re.search("LLVM|MLIR|protobuf", libraries)
