"""CUDA modules of each format must run in every later build. Never write them again.

Formats 1.0 and 1.1 have untyped library calls, which the runtime migrates when it loads them. The
GPU is simulated. Each file is compressed with xz, and has --target=cuda --cpu=x86-64 and:

    cuda-routines-*  every_routine(), with --mode=training --loss=mse
    cuda-tf32-*      gelu_layer(), with --tf32
"""

import lzma
import platform
from pathlib import Path

import numpy as np
import pytest
from models import assert_close, parse, run_onnxruntime

import dropforge

pytestmark = [
    pytest.mark.usefixtures("stand_in"),
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the modules are for x86-64"),
    pytest.mark.parametrize("version", ["1.0", "1.1", "1.2"]),
]
ROUTINES = {
    "cublaslt_matmul", "cudnn_conv", "cudnn_conv_transpose", "cudnn_filter_gradient",
    "cudnn_dropout", "cudnn_dropout_gradient", "cudnn_rnn", "cudnn_rnn_gradient",
}  # fmt: skip
ROUTINES_BEFORE_1_2 = ROUTINES | {"cudnn_softmax", "cudnn_softmax_gradient"}


def waves(*shape):
    """Values that, unlike random ones, no version of NumPy changes."""
    return np.sin(np.arange(np.prod(shape)) ** 1.5 + len(shape)).reshape(shape).astype("f")


def every_routine(seeded=True):
    """Uses each routine, each kind of cell, and windows that differ between their axes."""
    seed = "<seed=5>" * seeded
    nodes = f"""(float[n, 2, 6, 7] x) => (float[3, n, 6] y, float[3, n, 4] s2, float[3, n, 7] s5) {{
        c0 = Conv<pads=[1, 0, 0, 1]>(x, f0)  t0 = Tanh(c0)
        c1 = Conv<strides=[2, 1], dilations=[1, 2], pads=[1, 0, 1, 0]>(t0, f1)
        d = Dropout{seed}(c1, ratio)  rows = Reshape(d, flat)  s = Transpose<perm=[2, 0, 1]>(rows)
        s0 = Slice(s, zero, three)
        l0 = LSTM<hidden_size=2, direction="bidirectional">(s0, w0, r0, b0)
        u0 = Transpose<perm=[0, 2, 1, 3]>(l0)  v0 = Reshape(u0, flat)  s1 = Dropout{seed}(v0, ratio)
        l1 = LSTM<hidden_size=2, direction="bidirectional">(s1, w1, r0b, b1)
        u1 = Transpose<perm=[0, 2, 1, 3]>(l1)  s2 = Reshape(u1, flat)
        l2 = GRU<hidden_size=5, linear_before_reset=1>(s2, w2, r2)  s3 = Squeeze(l2, one)
        l3 = RNN<hidden_size=4>(s3, w3, r3)  s4 = Squeeze(l3, one)
        l4 = RNN<hidden_size=7, activations=["Relu"]>(s4, w4, r4)  s5 = Squeeze(l4, one)
        p = MatMul(s5, w5)  q = Add(p, b5)  h = Relu(q)  e = Softmax(h)  y = LogSoftmax(e) }}"""
    shapes = {
        "f0": (4, 2, 2, 3), "f1": (5, 4, 3, 2), "w0": (2, 8, 5), "r0": (2, 8, 2), "b0": (2, 16),
        "w1": (2, 8, 4), "r0b": (2, 8, 2), "b1": (2, 16), "w2": (1, 15, 4), "r2": (1, 15, 5),
        "w3": (1, 4, 5), "r3": (1, 4, 4), "w4": (1, 7, 4), "r4": (1, 7, 7), "w5": (7, 6),
        "b5": (6,),
    }  # fmt: skip
    weights = {name: waves(*shape) / (2 + n / 8) for n, (name, shape) in enumerate(shapes.items())}
    integers = {"flat": [0, 0, -1], "zero": [0], "one": [1], "three": [3]}
    sizes = {name: np.int64(value) for name, value in integers.items()}
    return parse(nodes, ratio=np.float32(0.25), **weights, **sizes)


def gelu_layer():
    nodes = """(float[n, 3] x) => (float[n, 5] y) {
        g = Gemm<transB=1>(x, w, b)  y = Gelu<approximate="tanh">(g) }"""
    return parse(nodes, w=waves(5, 3), b=waves(5))


def unpack(name, folder):
    stored = Path(__file__).with_name(f"cuda-{name}.x86_64.xz")
    (folder / "module.so").write_bytes(lzma.decompress(stored.read_bytes()))
    return folder / "module.so"


def test_the_module_evaluates(version, tmp_path):
    session = dropforge.Session(unpack(f"routines-{version}", tmp_path), untrained=True)
    for n in (1, 8):
        inputs = {"x": waves(n, 2, 6, 7)}
        assert_close(session.run(None, inputs), run_onnxruntime(every_routine(), inputs))


def test_the_module_has_the_gradients_of_a_new_one(version, tmp_path):
    """With one seed, both draw the same masks. Format 1.0 ignores the nodes' own seeds."""
    model = every_routine(seeded=version != "1.0")
    new = dropforge.compile(model, target="cuda", mode="training", loss="mse")
    path = unpack(f"routines-{version}", tmp_path)
    routines = ROUTINES if version == "1.2" else ROUTINES_BEFORE_1_2
    assert all(f"{routine}\0".encode() in path.read_bytes() for routine in routines)
    stored, reference = (dropforge.Trainer(module, seed=7) for module in (path, new))
    batch = {"x": waves(8, 2, 6, 7), "labels": waves(3, 8, 6)}
    assert stored.backward(batch) == pytest.approx(reference.backward(batch), rel=1e-6)
    for name, gradient in reference.gradients().items():
        assert gradient.any(), name
        assert_close([stored.gradients()[name]], [gradient], 1e-4)


def test_tf32_and_the_gelu_reach_the_library(version, tmp_path):
    inputs = {"x": waves(4, 3)}
    (found,) = dropforge.Session(unpack(f"tf32-{version}", tmp_path)).run(None, inputs)
    (exact,) = run_onnxruntime(gelu_layer(), inputs)
    assert 1e-5 < abs(found - exact).max() < 1e-2
