"""Kernels for NEON and the runtime, cross-compiled and run under qemu-user."""

import subprocess

import numpy as np
import pytest
from models import BUILD, ROOT, assert_close, normal, parse, run, run_onnxruntime

import dropforge

TRIPLE = "aarch64-linux-gnu"
QEMU = ["qemu-aarch64", "-L", f"/usr/{TRIPLE}"]


def cross_build(source, folder, *options):
    toolchain = f"--toolchain={ROOT}/cmake/{TRIPLE}.cmake"
    subprocess.run(
        ["cmake", "-GNinja", "-S", source, "-B", folder, toolchain, *options], check=True
    )
    subprocess.run(["cmake", "--build", folder], check=True)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    cross_build(ROOT, BUILD / "aarch64", "-DDROPFORGE_RUNTIME_ONLY=ON", "-DDROPFORGE_CUDA=OFF")
    subprocess.run(["cmake", "--install", BUILD / "aarch64", "--prefix", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def emulate(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("aarch64")
    flags = [f"--target={TRIPLE}", "-fuse-ld=lld", f"-I{prefix}/include", f"-L{prefix}/lib"]
    flags += ["-ldropforge-runtime", f"-Wl,-rpath,{prefix}/lib"]
    subprocess.run(["clang-22", ROOT / "test/full/run-raw.c", *flags], cwd=folder, check=True)

    def run_emulated(model, x, **options):
        dropforge.compile(model, triple=TRIPLE, **options).save(folder / "model.so")
        line = [*QEMU, "a.out", "model.so", *map(str, x.shape)]
        output = subprocess.check_output(line, input=x.tobytes(), cwd=folder)
        return np.frombuffer(output, np.float32)

    return run_emulated


def test_a_linked_model_trains(prefix, tmp_path):
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_PROGRAM_PATH={BUILD}/bin"]
    cross_build(ROOT / "examples" / "embed-runtime", tmp_path, *options)
    assert b"4 of 4 right" in subprocess.check_output([*QEMU, tmp_path / "embed-trainer"])


def test_a_convolutional_network(emulate):
    graph = """(float[n,3,160,160] x) => (float[] y) {
        a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, stem)  b = Relu(a)
        c = Conv<pads=[1,1,1,1]>(b, square)  d = Add(c, b)
        e = MaxPool<kernel_shape=[3,3], strides=[3,3]>(d)
        f = Conv<pads=[1,1,1,1]>(e, square)
        g = Conv<pads=[2,2,2,2], group=64>(f, depthwise)  h = Sigmoid(g)
        i = Conv<group=8>(h, grouped)
        y = Conv(i, pointwise) }"""
    shapes = {
        "stem": (64, 3, 3, 3), "square": (64, 64, 3, 3), "depthwise": (64, 1, 5, 5),
        "grouped": (64, 8, 3, 3), "pointwise": (21, 64, 1, 1),
    }  # fmt: skip
    weights = {
        name: normal(*shape) / np.sqrt(np.prod(shape[1:]), dtype="f")
        for name, shape in shapes.items()
    }
    model, x = parse(graph, **weights), normal(1, 3, 160, 160)
    optimized = dropforge.compile(model, triple=TRIPLE, emit="graph").text
    assert "df.winograd_conv" in optimized and "df.winograd_output" in optimized
    assert_close([emulate(model, x)], [run_onnxruntime(model, {"x": x})[0].ravel()], 2e-5)


@pytest.mark.parametrize("length", [1, 3, 7, 50])
def test_attention_of_symbolic_length(emulate, length):
    graph = """(float[2,s,72] x) => (float[] y) {
        n = LayerNormalization(x, gain)  q = MatMul(n, w)  k = Transpose<perm=[0,2,1]>(n)
        scores = MatMul(q, k)  p = Softmax(scores)  v = MatMul(p, x)
        g = Gelu(v)  t = Tanh(g)  y = Sin(t) }"""
    model, x = parse(graph, gain=normal(72), w=normal(72, 72) / 64), normal(2, length, 72)
    assert_close([emulate(model, x)], [run_onnxruntime(model, {"x": x})[0].ravel()])


def test_dropout_draws_the_same_mask(emulate):
    model, x = parse("(float[999] x) => (float[] y) { y = Dropout(x) }"), normal(999)
    found = emulate(model, x, dropout="always")
    assert 400 < np.count_nonzero(found) < 600
    np.testing.assert_array_equal(found, run(model, {"x": x}, seed=7, dropout="always")[0])
