"""Library calls and the runtime's messages, on the simulated GPU."""

import ctypes
import os

import numpy as np
import pytest
from models import (
    assemble,
    assert_close,
    check,
    command,
    make_inputs,
    normal,
    parse,
    run_onnxruntime,
)  # fmt: skip
from networks import compile_for_cuda, convolutional, dropout, stacked

import dropforge

pytestmark = pytest.mark.usefixtures("stand_in")


@pytest.mark.parametrize("directions", [1, 2])
@pytest.mark.parametrize("op", ["RNN", "GRU", "LSTM"])
def test_stacked_layers(op, directions):
    sizes = {"t": 1, "n": 1}, {"t": 5, "n": 3}
    assert "1 cuDNN rnn" in check(stacked(op, directions=directions), *sizes, target="cuda").report


def test_a_plan_is_chosen_once_for_each_shape(calls):
    model = parse("(float[n, 4, 5, 5] x) => (float[] y) { y = Conv(x, f) }", f=normal(4, 4, 3, 3))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    check(model, *({"n": n} for n in (1, 2, 1, 2)), target="cuda")
    assert calls("cudnnBackendExecute") == 4
    assert calls("planned a convolution") == 2


def test_weights_are_sent_once(calls):
    session = dropforge.Session(compile_for_cuda(convolutional()))
    for _ in range(5):
        session.run(None, make_inputs(convolutional()))
    assert calls("cuMemcpyHtoD") == 1 + 5  # Each run sends its input.


def test_the_callers_context_stays_current():
    find = ctypes.CDLL(os.environ["DROPFORGE_CUDA_STAND_IN"]).findStandIn
    find.restype = ctypes.c_void_p
    call = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
    call(find(b"cuCtxSetCurrent"))(1234)
    check(convolutional(), target="cuda")
    current = ctypes.c_void_p()
    call(find(b"cuCtxGetCurrent"))(ctypes.byref(current))
    assert current.value == 1234


def test_a_sequence_too_long_for_cudnn():
    nodes = "(float[t, 1, 1] x) => (float[1, 1, 1] y) { o, y = RNN<hidden_size=1>(x, w, w) }"
    model = parse(nodes, w=normal(1, 1, 1))
    assert "cuDNN rnn" not in compile_for_cuda(model, dims={"t": 65536}).report
    with pytest.raises(dropforge.Error, match="cuDNN takes no longer sequence"):
        dropforge.Session(compile_for_cuda(model)).run(None, {"x": normal(65536, 1, 1)})


@pytest.mark.parametrize("ratio", [0.1, 1 - 1e-9])
def test_a_ratio_is_not_rounded_to_float32(ratio):
    model = parse("(double[9] x) => (double[9] y, bool[9] m) { y, m = Dropout(x, r) }", r=ratio)
    module = compile_for_cuda(model, mode="training")
    y, mask = dropforge.Session(module, seed=1).run(None, {"x": np.ones(9)})
    np.testing.assert_allclose(y, mask / (1 - ratio), 1e-14)
    assert "cuDNN dropout" not in module.report


@pytest.mark.parametrize(
    "nodes",
    [
        "p = MatMul(x, w)  y = Relu(p)",
        "p = MatMul(x, w)  s = Add(p, b)  y = Relu(s)",
        'v = Unsqueeze(w, first)  o, y = RNN<hidden_size=3, activations=["Relu"]>(x, v, v)',
    ],
)
def test_a_relu_keeps_a_nan(nodes):
    signature = "(float[1, n, 3] x) => (float[1, n, 3] y)"
    model = parse(f"{signature} {{ {nodes} }}", w=normal(3, 3), b=normal(3), first=np.int64([0]))
    x = normal(1, 2, 3)
    x[0, 1, 0] = np.nan
    (y,) = dropforge.Session(compile_for_cuda(model)).run(None, {"x": x})
    assert np.isnan(y[0]).tolist() == [[False] * 3, [True] * 3]


@pytest.mark.parametrize(
    "nodes",
    [
        "p = MatMul(x, w)  s = Add(p, b)  y = Add(x, s)",
        "p = MatMul(x, x)  y = Add(p, x)",
        "t = Transpose<perm=[0, 2, 1]>(x)  y = MatMul(t, t)",
        "y = MatMul(w, x)",
        "l, r = Split<axis=2, num_outputs=2>(x) t = Transpose<perm=[0, 2, 1]>(r) y = MatMul(l, t)",
        "t = Transpose<perm=[1, 0, 2]>(x)  y = MatMul(t, stack)",
    ],
)
def test_a_matmul_needs_no_kernel_for_a_residual_or_a_strided_operand(nodes):
    weights = {"w": normal(8, 8), "b": normal(8), "stack": normal(8, 8, 8)}
    model = parse(f"(float[n, 8, 8] x) => (float[] y) {{ {nodes} }}", **weights)
    assert "df.fused" not in compile_for_cuda(model, emit="graph").text
    check(model, {"n": 3}, {"n": 1}, target="cuda")


def many_sizes(count):
    """Each kernel takes every symbol, and here each input has eight of its own."""
    shapes = [", ".join(f"d{n}_{axis}" for axis in range(8)) for n in range(count // 8)]
    inputs = ", ".join(f"float[{shape}] x{n}" for n, shape in enumerate(shapes))
    return parse(f"({inputs}) => (float[{shapes[0]}] y) {{ y = Neg(x0) }}")


def test_a_kernel_with_many_parameters():
    assemble(many_sizes(560))
    with pytest.raises(dropforge.Error, match="can take 4095 symbolic sizes and buffers"):
        compile_for_cuda(many_sizes(4096))


@pytest.mark.parametrize(
    ("variable", "value", "providers"),
    [
        ("STAND_IN_DRIVER", "12000", ["CUDAExecutionProvider", "CPUExecutionProvider"]),
        ("STAND_IN_FAULT", "no_gpu", ["CPUExecutionProvider"]),
        ("STAND_IN_ARCHITECTURE", "70", ["CPUExecutionProvider"]),
    ],
)
def test_the_available_providers_work(monkeypatch, variable, value, providers):
    monkeypatch.setenv(variable, value)
    assert dropforge.get_available_providers() == providers
    assert dropforge.get_device() == ("GPU" if len(providers) == 2 else "CPU")
    model, inputs = convolutional(), make_inputs(convolutional())
    session = dropforge.InferenceSession(model, providers=providers)
    assert_close(session.run(None, inputs), run_onnxruntime(model, inputs))


def test_tf32_is_an_option():
    check(convolutional(), target="cuda", tf32=True, tolerance=1e-2)
    with pytest.raises(AssertionError):
        check(convolutional(), target="cuda", tf32=True)


def test_ptxas_takes_the_kernels():
    assemble(convolutional())
    assemble(dropout(), mode="training", cudnn_dropout=False)
    assemble(parse("(double[n] x) => (double[n] y) { s = Sin(x)  y = Erf(s) }"))


def run_command(tmp_path, model, environment, **options):
    compile_for_cuda(model, **options).save(tmp_path / "model.so")
    np.savez(tmp_path / "in.npz", **make_inputs(model, n=9, t=3))
    arguments = ["model.so", "--inputs", "in.npz", "-o", "out.npz"]
    return command("dropforge-run", *arguments, cwd=tmp_path, env={**os.environ, **environment})


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"STAND_IN_FAULT": "no_gpu"}, "no CUDA-capable device"),
        ({"STAND_IN_DRIVER": "11080"}, "has version 11080, but the oldest supported is 12000"),
        ({"STAND_IN_FAULT": "refused_ptx"}, "ptx input, line 5; fatal : a planted fault"),
        ({"STAND_IN_MEMORY": "1000"}, "bytes of the GPU's memory"),
    ],
)
def test_a_missing_resource_is_named(tmp_path, environment, message):
    result = run_command(tmp_path, convolutional(), environment)
    assert result.returncode == 1 and message in result.stderr


@pytest.mark.skipif(os.path.exists("/proc/driver/nvidia"), reason="a driver is installed")
def test_without_a_driver(tmp_path, monkeypatch):
    monkeypatch.delenv("DROPFORGE_CUDA_STAND_IN")
    result = run_command(tmp_path, convolutional(), {})
    assert result.returncode == 1 and "install NVIDIA's driver" in result.stderr
    assert "sm_90" in command("dropforge-run", tmp_path / "model.so", "--info").stdout


def test_a_module_for_a_newer_gpu():
    module = dropforge.compile(convolutional(), target="cuda", gpu_arch="sm_100")
    with pytest.raises(dropforge.Error, match="for sm_100, but the simulated H100 is sm_90"):
        dropforge.Session(module)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no_context", "no current context"),
        ("short_allocation", "outside every live allocation"),
        ("host_pointer", "a host address is used as device memory"),
        ("default_stream", "not a live one of the caller's own"),
        ("unseeded_states", "never seeded"),
        ("short_reserve", "the reserve is too small"),
    ],
)
def test_the_stand_in_refuses_a_broken_contract(tmp_path, fault, message):
    assert run_command(tmp_path, dropout(), {}, mode="training").returncode == 0
    result = run_command(tmp_path, dropout(), {"STAND_IN_FAULT": fault}, mode="training")
    assert result.returncode == 1 and message in result.stderr


def wide_convolution():
    """It has enough channels that cuDNN's first choice rounds to TF32."""
    nodes = "(float[1, 64, 8, 8] x) => (float[1, 64, 6, 6] y) { y = Conv(x, f) }"
    return parse(nodes, f=normal(64, 64, 3, 3))


@pytest.mark.parametrize(
    ("fault", "make"),
    [
        ("missing_sync", convolutional),
        ("any_engine", wide_convolution),
        ("transposed_operand", convolutional),
        ("swapped_gates", stacked),
    ],
)
def test_a_planted_fault_spoils_the_results(tmp_path, fault, make):
    def compare(environment):
        assert run_command(tmp_path, make(), environment).returncode == 0
        expected = run_onnxruntime(make(), dict(np.load(tmp_path / "in.npz")))
        assert_close(list(np.load(tmp_path / "out.npz").values()), expected)

    compare({})
    with pytest.raises(AssertionError):
        compare({"STAND_IN_FAULT": fault})


def test_seeding_in_each_call_shows_in_the_log(calls, monkeypatch):
    monkeypatch.setenv("STAND_IN_FAULT", "reseed_per_call")
    session = dropforge.Session(compile_for_cuda(dropout(), mode="training"))
    for _ in range(3):
        session.run(None, {"x": normal(1, 50)})
    assert calls("seeding") > 3
