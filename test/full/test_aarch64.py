"""Kernels for NEON and the runtime, cross-compiled and run under qemu-user."""

import subprocess

import numpy as np
import pytest
from low_precision import F16, F32, I4, I8, U8, Graph, draw_powers_of_two, draw_scales, noise
from models import BUILD, ROOT, assert_close, ints, normal, parse, run, run_onnxruntime
from quantized_ops import add_matmul_nbits, avoid_ties, run_numpy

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
        """Returns the first output, flattened. A module for a named CPU runs on that CPU."""
        dropforge.compile(model, triple=TRIPLE, **options).save(folder / "model.so")
        cpu = ["-cpu", options["cpu"]] if "cpu" in options else []
        line = [*QEMU, *cpu, "a.out", "model.so", *map(str, x.shape)]
        output = subprocess.check_output(line, input=x.tobytes(), cwd=folder)
        return np.frombuffer(output, np.float32)

    return run_emulated


def test_a_linked_model_trains(prefix, tmp_path):
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_PROGRAM_PATH={BUILD}/bin"]
    cross_build(ROOT / "examples" / "embed-runtime", tmp_path, *options)
    assert b"4 of 4 right" in subprocess.check_output([*QEMU, tmp_path / "embed-trainer"])


@pytest.mark.parametrize(
    ("machine", "chosen"),
    [("cortex-a53", "generic"), ("cortex-a76", "cortex-a76"), ("neoverse-n1", "neoverse-n1")],
)
def test_a_module_for_several_cpus_runs_as_the_best(prefix, machine, chosen, tmp_path):
    program = """#include <dropforge/runtime.h>
        #include <stdio.h>
        int main(void) {
          DfModule *module;
          return df_module_load("model.so", &module, NULL) || puts(df_module_info(module)->cpu) < 0;
        }"""
    flags = [f"--target={TRIPLE}", "-fuse-ld=lld", f"-I{prefix}/include", f"-L{prefix}/lib"]
    flags += ["-ldropforge-runtime", f"-Wl,-rpath,{prefix}/lib"]
    line = ["clang-22", "-xc", "-", *flags]
    subprocess.run(line, input=program, text=True, cwd=tmp_path, check=True)
    model = parse("(float[9] x) => (float[] y) { y = Neg(x) }")
    cpus = "generic,cortex-a76,neoverse-n1,neoverse-v2"
    dropforge.compile(model, triple=TRIPLE, cpu=cpus).save(tmp_path / "model.so")
    found = subprocess.check_output([*QEMU, "-cpu", machine, "a.out"], cwd=tmp_path, text=True)
    assert found.strip() == chosen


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


# The Neoverse N1 has `sdot`, and the generic CPU does not.
with_and_without_sdot = pytest.mark.parametrize(
    "options", [{"cpu": "neoverse-n1"}, {}], ids=["neoverse-n1", "generic"]
)


@with_and_without_sdot
@pytest.mark.parametrize("rows", [1, 3, 45])
def test_integer_matmuls_are_exact(emulate, rows, options):
    """`sdot` multiplies only signed bytes. The sums are below 2^24, so float32 holds them."""
    graph, x = Graph(), noise(U8, rows, 203)
    signed, unsigned, zeros = noise(I8, 203, 37), noise(U8, 203, 37), noise(U8, 37)
    x[-1, :100], signed[:, 0], signed[:, 1] = 255, 127, -128
    a = graph.add("Cast", graph.input("x", F32, "m", 203), to=2)
    sums = [graph.add("MatMulInteger", a, *b) for b in ([signed], [unsigned, U8(9), zeros])]
    graph.output("y", "Cast", graph.add("Concat", *sums, axis=1), to=1)
    x = x.astype(int)
    expected = np.hstack([x @ signed, (x - 9) @ (unsigned.astype(int) - zeros)])
    np.testing.assert_array_equal(
        emulate(graph.build(), x.astype(F32), **options), expected.ravel()
    )


@with_and_without_sdot
def test_a_qdq_network(emulate, options):
    """The scales are powers of two, so the codes are those that floats give."""
    graph, codes = Graph(), (F32(1 / 32), U8(121))
    y = graph.input("x", F32, "n", 3, 12, 11)
    for shape, groups in [((22, 3, 3, 3), 1), ((22, 1, 3, 3), 22), ((19, 22, 3, 3), 1)]:
        y = graph.add("DequantizeLinear", graph.add("QuantizeLinear", y, *codes), *codes)
        w = graph.add(
            "DequantizeLinear", noise(I8, *shape), draw_powers_of_two(-8, shape[0]), axis=0
        )
        y = graph.add("Conv", y, w, pads=[1, 1, 1, 1], group=groups)
    graph.outputs.append(y)
    model, x = graph.build(), normal(2, 3, 12, 11)
    expected = run_onnxruntime(model, {"x": x})[0].ravel()
    np.testing.assert_array_equal(emulate(model, x, **options), expected)


@with_and_without_sdot
@pytest.mark.parametrize("rows", [1, 45])
@pytest.mark.parametrize("level", [0, 4])
def test_matmul_nbits(emulate, level, rows, options):
    graph, x = Graph(), avoid_ties(normal(rows, 203))
    a = graph.input("x", F32, "m", 203)
    add_matmul_nbits(graph, "y", a, 203, 37, zeros="packed", accuracy_level=level)
    model = graph.build()
    assert_close([emulate(model, x, **options)], [run_numpy(model, {"x": x})[0].ravel()], 3e-5)


@with_and_without_sdot
@pytest.mark.parametrize("rows", [1, 45])
def test_int4_and_float16_weights(emulate, rows, options):
    graph, x = Graph(), normal(rows, 203)
    codes, scales, w = noise(I4, 203, 37), draw_scales(7, 37), normal(203, 37, dtype=F16)
    blocks = graph.add("DequantizeLinear", codes, scales, axis=0, block_size=32)
    narrow = graph.add("MatMul", graph.input("x", F32, "m", 203), blocks)
    half = graph.add("Cast", graph.add("MatMul", graph.add("Cast", "x", to=10), w), to=1)
    graph.output("y", "Concat", narrow, half, axis=0)
    narrow, half = emulate(graph.build(), x, **options).reshape(2, rows, 37)
    weights = codes.astype(float) * scales.repeat(32, 0)[:203]
    assert_close([narrow], [(x @ weights).astype(F32)], 3e-5)
    assert_close([half], [(x.astype(F16).astype(float) @ w).astype(F32)], 1e-3)


@with_and_without_sdot
@pytest.mark.parametrize(("width", "bound"), [("int8", 0.03), ("int4", 0.17)])
def test_quantising_a_float_model(emulate, width, bound, options):
    x, w = normal(7, 203), normal(203, 77)
    model = parse("(float[m, 203] x) => (float[] y) { y = MatMul(x, w) }", w=w)
    found, expected = emulate(model, x, quantize=width, **options), (x.astype(float) @ w).ravel()
    assert 1e-4 < np.linalg.norm(found - expected) / np.linalg.norm(expected) < bound


@pytest.mark.parametrize("queries", [1, 50])
def test_attention(emulate, queries):
    """The queries are the last of the keys, so one query is a step of decoding."""
    graph = """(float[1, 2, n, 26] x) => (float[] y) { last = Slice(x, start, end, axis)
        q = Concat<axis=1>(last, last, last)  y = Attention(q, x, x, mask) }"""
    bounds = {"start": ints(-queries), "end": ints(2**62), "axis": ints(2)}
    mask = np.tri(queries, 301, 301 - queries, dtype=bool)
    model, x = parse(graph, opset=23, mask=mask, **bounds), normal(1, 2, 301, 26)
    assert "df.attention" in dropforge.compile(model, triple=TRIPLE, emit="graph").text
    [expected] = run_onnxruntime(model, {"x": x})
    assert_close([emulate(model, x).reshape(expected.shape)], [expected], floor=0.5)
