"""The plans of convolutions, which the real cuDNN makes for a described GPU."""

import ml_dtypes
import numpy as np
import pytest
from models import assert_close, check, make_inputs, normal, parse, run_onnxruntime, run_ptxas
from networks import compile_for_cuda

import dropforge

pytestmark = pytest.mark.usefixtures("stand_in")


def test_equal_layers_share_a_plan(calls):
    nodes = """(float[1, 4, 5, 5] x) => (float[1, 4, 5, 5] y) {
        a = Conv<pads=[1, 1, 1, 1]>(x, f)  b = Conv<pads=[1, 1, 1, 1]>(a, g)
        y = Conv<pads=[2, 2, 0, 0]>(b, g) }"""
    check(parse(nodes, f=normal(4, 4, 3, 3), g=normal(4, 4, 3, 3, seed=1)), target="cuda")
    assert (calls("cudnnBackendExecute"), calls("planned a convolution")) == (3, 2)


def test_no_engine_spreads_a_nan(monkeypatch, calls):
    """For this GPU and layer, cuDNN's first exact choice is Winograd's method."""
    monkeypatch.setenv("STAND_IN_ARCHITECTURE", "86")
    monkeypatch.setenv("STAND_IN_PLANS_ONLY", "1")
    nodes = """(float[32, 256, 14, 14] x) => (float[32, 256, 14, 14] y) {
        y = Conv<pads=[1, 1, 1, 1]>(x, f) }"""
    model = parse(nodes, f=normal(256, 256, 3, 3))
    dropforge.Session(dropforge.compile(model, target="cuda")).run(None, make_inputs(model))
    assert calls("cudnnBackendExecute") == 1


@pytest.mark.parametrize(("op", "shape"), [("Conv", (6, 4, 1, 1)), ("ConvTranspose", (4, 6, 1, 1))])
def test_a_pointwise_convolution_is_a_gemm(op, shape):
    nodes = f"(float[n, 4, h, 3] x) => (float[n, 6, h, 3] y) {{ y = {op}(x, f, b) }}"
    model = parse(nodes, f=normal(*shape), b=normal(6))
    report = check(model, {"n": 2, "h": 5}, {"n": 1, "h": 1}, target="cuda").report
    assert "1 cuBLASLt matmul" in report and "cuDNN" not in report


def residual_block(element, dtype):
    """Its first layer has three channels, and its last is pointwise."""
    nodes = f"""({element}[n, 3, 5, 5] x) => ({element}[n, 8, 5, 5] y) {{
        c = Conv<pads=[1, 1, 1, 1]>(x, f, b)  r = Relu(c)  d = Conv<pads=[1, 1, 1, 1]>(r, g, b)
        e = Conv(d, h, b)  s = Add(r, e)  y = Relu(s) }}"""
    weights = {"f": (8, 3, 3, 3), "g": (8, 8, 3, 3), "h": (8, 8, 1, 1), "b": (8,)}
    return parse(
        nodes, 22, **{name: (normal(*shape) / 4).astype(dtype) for name, shape in weights.items()}
    )


@pytest.mark.parametrize(
    ("element", "dtype", "fault"),
    [
        ("float16", np.float16, ""),
        ("float16", np.float16, "no_nvrtc"),
        ("bfloat16", ml_dtypes.bfloat16, "no_nvrtc"),
        ("float", np.float32, "no_nvrtc"),
    ],
)
def test_an_epilogue_keeps_a_nan_whether_or_not_an_engine_fuses_it(
    element, dtype, fault, monkeypatch, calls, tmp_path
):
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    monkeypatch.setenv("STAND_IN_LAST_PTX", str(tmp_path / "last.ptx"))
    model, x = residual_block(element, dtype), normal(2, 3, 5, 5).astype(dtype)
    x[1, 0, 0, 0] = np.nan
    (y,) = dropforge.Session(compile_for_cuda(model, tf32=element == "float")).run(None, {"x": x})
    expected = run_onnxruntime(residual_block("float", "f"), {"x": x.astype("f")})
    assert np.isnan(expected[0]).sum() == 8 * 3 * 3
    assert_close([y.astype("f")], expected, 0.03 if element == "bfloat16" else 4e-3, floor=2)
    # Two kernels change the layout of the model's input and output.
    assert (calls("cudnnBackendExecute"), calls("cuLaunchKernel")) == (3, 4 if fault else 2)
    assert ("entry epilogue" in (tmp_path / "last.ptx").read_text()) == bool(fault)
    run_ptxas(tmp_path / "last.ptx")


def test_true_float32_layers_pass_on_their_channels_first(calls):
    nodes = """(float[1, 64, 8, 8] x) => (float[1, 64, 8, 8] y) {
        a = Conv<pads=[1, 1, 1, 1]>(x, f, b)  r = Relu(a)  c = Conv<pads=[1, 1, 1, 1]>(r, f, b)
        s = Add(c, x)  y = Relu(s) }"""
    model = parse(nodes, f=normal(64, 64, 3, 3) / 24, b=normal(64))
    assert "df.transpose" not in compile_for_cuda(model, emit="graph").text
    check(model, target="cuda")
    assert calls("cuLaunchKernel") == 2


def test_an_epilogue_follows_a_convolution_of_nothing():
    nodes = """(float16[1, 8, n] x) => (float16[] y) {
        c = Conv<pads=[2, 2]>(x, f, b)  y = Relu(c) }"""
    bias = normal(8, dtype=np.float16)
    model = parse(nodes, f=normal(8, 8, 3, dtype=np.float16), b=bias)
    (y,) = dropforge.Session(compile_for_cuda(model)).run(None, {"x": np.ones((1, 8, 0), "e")})
    np.testing.assert_array_equal(y, np.maximum(bias, 0)[None, :, None].repeat(2, 2))


def convolve_in(element, dtype):
    nodes = f"({element}[2, 8, 5, 5] x) => ({element}[2, 8, 3, 3] y) {{ y = Conv(x, f) }}"
    return parse(nodes, 22, f=normal(8, 8, 3, 3).astype(ml_dtypes.bfloat16).astype(dtype))


def test_bfloat16_convolves_on_the_gpu_that_the_module_names(monkeypatch):
    model, x = convolve_in("bfloat16", ml_dtypes.bfloat16), normal(2, 8, 5, 5).round(0)
    expected = run_onnxruntime(convolve_in("float", "f"), {"x": x})
    assert "cuda (sm_80)" in dropforge.compile(model, target="cuda").report
    assert "cuda (sm_75)" in dropforge.compile(convolve_in("float", "f"), target="cuda").report
    monkeypatch.setenv("STAND_IN_ARCHITECTURE", "75")
    session = dropforge.Session(dropforge.compile(model, target="cuda", gpu_arch="sm_75"))
    (y,) = session.run(None, {"x": x.astype(ml_dtypes.bfloat16)})
    assert_close([y.astype(np.float32)], expected, 2**-8)


def test_the_least_recently_used_plan_is_evicted(calls):
    """Matmuls take the place of convolutions, whose plans are slower to make."""
    model = parse("(float[n, 1] x) => (float[n, 1] y) { y = MatMul(x, w) }", w=normal(1, 1))
    session = dropforge.Session(compile_for_cuda(model))

    def count_new_plans(*sizes):
        before = calls("cublasLtMatmulAlgoGetHeuristic")
        for rows in sizes:
            x = np.full((rows, 1), rows, "f")
            np.testing.assert_allclose(session.run(None, {"x": x})[0], x * normal(1, 1), 1e-6)
        return calls("cublasLtMatmulAlgoGetHeuristic") - before

    assert count_new_plans(*range(1, 2049), 1, 2049) == 2049
    assert calls("cublasLtMatmulDescDestroy") == 513  # A quarter of the cache goes at once.
    assert (count_new_plans(1, 515), count_new_plans(514)) == (0, 1)
