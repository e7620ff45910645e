"""Tensors that stay on the simulated GPU, pinned copies, and shared weights."""

import ctypes
import gc
import shutil
import subprocess
from functools import cache

import gpu
import numpy as np
import pytest
from gpu import Tensor
from models import BUILD, assert_close, normal, parse, run_onnxruntime
from networks import compile_for_cuda

import dropforge

W = normal(8, 8)


@pytest.fixture(autouse=True)
def first_gpu(stand_in):
    gpu.use_gpu(0)


def layer():
    nodes = """(float[n, 8] x) => (float[n, 8] y, float[n, 8] z) {
        p = MatMul(x, w)  y = Tanh(p)  z = Add(y, x) }"""
    return parse(nodes, w=W)


def expect(x):
    return [np.tanh(x @ W), np.tanh(x @ W) + x]


@cache
def compile_layer():
    return compile_for_cuda(layer())


@cache
def compile_abs(element):
    shape = "[a, b, c]"
    return compile_for_cuda(parse(f"({element}{shape} x) => ({element}{shape} y) {{ y = Abs(x) }}"))


@cache
def compile_lookup():
    nodes = "(int64[n] i) => (float[n, 8] y) { g = Gather(w, i)  y = MatMul(g, w) }"
    return compile_for_cuda(parse(nodes, w=W))


def to_numpy(arrays):
    return [array.numpy() for array in arrays]


def test_a_run_on_the_callers_stream_neither_copies_nor_waits(calls):
    stream, x = gpu.make_stream(), normal(3, 8)
    session = dropforge.Session(compile_layer(), cuda_stream=stream)
    feed = {"x": Tensor(np.zeros_like(x), stream=stream)}
    for _ in range(3):
        outputs = session.run_on_gpu(None, feed)
    feed["x"].upload(x)
    calls.clear()
    outputs = session.run_on_gpu(None, feed)
    assert calls("cuMemcpy", "cuMemset") == calls.waits == calls.allocations == 0
    feed["x"].upload(x * np.nan)  # Later work in the stream must not overtake the run.
    gpu.call("cuStreamSynchronize", stream)
    assert_close(to_numpy(outputs), expect(x))


def test_without_a_stream_the_run_is_done_when_it_returns():
    x = normal(3, 8)
    tensor = Tensor(x, stream=gpu.make_stream())
    outputs = dropforge.Session(compile_layer()).run_on_gpu(None, {"x": tensor})
    tensor.upload(x * np.nan)
    gpu.call("cuStreamSynchronize", tensor.stream)
    assert_close(to_numpy(outputs), expect(x))


@pytest.mark.parametrize("fault", ["", "missing_event"])
def test_a_consumer_in_another_stream_waits_for_the_run(monkeypatch, calls, fault):
    session = dropforge.Session(compile_layer(), cuda_stream=gpu.make_stream())
    x, other = normal(3, 8), gpu.make_stream()
    session.run(None, {"x": x * 2})
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    (y,) = session.run_on_gpu(["y"], {"x": x})
    calls.clear()
    capsule = y.__dlpack__(stream=other)
    tensor = gpu.open_capsule(capsule)
    assert calls.waits == 0 and (tensor.device_type, tensor.device_id) == y.__dlpack_device__()
    seen = gpu.download(tensor.data, x, other)
    gpu.call("cuStreamSynchronize", other)
    assert np.allclose(seen, expect(x)[0], atol=1e-5) == (fault == "")


def test_memory_that_another_stream_still_reads_is_not_reused():
    session, x, other = dropforge.Session(compile_layer()), normal(3, 8), gpu.make_stream()
    capsule = session.run_on_gpu(["y"], {"x": x})[0].__dlpack__(stream=other)
    seen = gpu.download(gpu.open_capsule(capsule).data, x, other)
    del capsule
    for _ in range(3):
        session.run_on_gpu(None, {"x": -x})
    gpu.call("cuStreamSynchronize", other)
    assert_close([seen], expect(x)[:1])


def test_an_output_feeds_a_run_and_outlives_its_session():
    session, x = dropforge.Session(compile_layer(), cuda_stream=0), normal(3, 8)
    (z,) = session.run_on_gpu(["z"], {"x": x})
    y, z = session.run_on_gpu(None, {"x": z})
    del session
    gc.collect()
    assert repr(y) == "GpuArray(shape=(3, 8), dtype=float32, gpu=0)"
    assert_close([y.numpy(), np.from_dlpack(z, device="cpu")], expect(expect(x)[1]))
    assert "dltensor_versioned" in repr(y.__dlpack__(max_version=(1, 0)))


VIEWS = {
    "unaligned": lambda whole: whole.reshape(-1)[1:25].reshape(2, 3, 4),
    "transposed": lambda whole: whole.transpose(2, 0, 1),
    "sliced": lambda whole: whole[1:, :, 1:4],
    "reversed": lambda whole: whole[::-1, ::2, ::-1],
    "empty": lambda whole: whole[:, :0],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize(
    ("element", "dtype"), [("int8", "b"), ("float16", "e"), ("float", "f"), ("int64", "q")]
)
def test_any_view_can_be_an_input_or_an_output(view, element, dtype):
    whole = (normal(3, 20, 6) * 9).astype(dtype)
    target, expected = Tensor(np.ones_like(whole), view), np.ones_like(whole)
    session = dropforge.Session(compile_abs(element))
    assert session.run_on_gpu(None, {"x": Tensor(whole, view)}, out={"y": target}) == [target]
    view(expected)[...] = np.abs(view(whole))
    np.testing.assert_equal(target.read_whole(), expected)


@pytest.mark.parametrize(("element", "dtype"), [("int8", "b"), ("int64", "q")])
def test_ptxas_takes_the_strided_copies(monkeypatch, tmp_path, element, dtype):
    session, whole = dropforge.Session(compile_abs(element)), np.ones((2, 2, 2), dtype)
    monkeypatch.setenv("STAND_IN_LAST_PTX", str(ptx := tmp_path / "copy.ptx"))
    for out in ({}, {"y": Tensor(whole, np.transpose)}):
        session.run_on_gpu(None, {"x": Tensor(whole, np.transpose)}, out=out)
        assert "strided_copy" in ptx.read_text()
        ptxas = shutil.which("ptxas") or "/usr/local/cuda/bin/ptxas"
        subprocess.run([ptxas, "-arch=sm_90", "-o", tmp_path / "copy.cubin", ptx], check=True)


def test_kernels_get_only_aligned_addresses(calls):
    session = dropforge.Session(compile_abs("float"))
    for start, copies in [(4, 0), (5, 2)]:
        x, y = (Tensor(normal(9), lambda a, at=start: a[None, None, at : at + 4]) for _ in "xy")
        calls.clear()
        session.run_on_gpu(None, {"x": x}, out={"y": y})
        assert calls("cuMemcpy") == copies


def test_an_output_may_overwrite_an_input():
    x = normal(3, 8)
    tensor = Tensor(x)
    _, z = dropforge.Session(compile_layer()).run_on_gpu(None, {"x": tensor}, out={"y": tensor})
    assert_close([tensor.read_whole(), z.numpy()], expect(x))


def test_an_output_of_data_dependent_shape():
    nodes = "(float[n] x) => (int64[1, k] y) { y = NonZero(x) }"
    session, feed = dropforge.Session(compile_for_cuda(parse(nodes))), {"x": np.float32([0, 1, 2])}
    assert session.run_on_gpu(None, feed)[0].numpy().tolist() == [[1, 2]]
    for size in (0, 2):
        with pytest.raises(dropforge.Error, match="must be left to the session"):
            session.run_on_gpu(None, feed, out={"y": Tensor(np.zeros((1, size), np.int64))})


def altered(tensor, **fields):
    vars(tensor).update(fields)
    return tensor


def broadcast(whole):
    return np.lib.stride_tricks.as_strided(whole, (3, 8), (0, 4))


def test_bad_tensors_are_named():
    session, x = dropforge.Session(compile_layer()), normal(3, 8)
    shared, elsewhere = Tensor(x), Tensor(x, gpu=1)
    for message, given, out in [
        ("input 'x' is on GPU 1, but the session is on GPU 0", elsewhere, {}),
        ("input 'x' is on GPU 1, but", altered(Tensor(x), start=elsewhere.start), {}),
        ("input 'x' is given as a GPU's memory", altered(Tensor(x), start=x.ctypes.data), {}),
        ("input 'x' reaches beyond the end", altered(Tensor(x), whole=normal(4, 8)), {}),
        ("input 'x' must be float32, but is float64", Tensor(x.astype("d")), {}),
        ("outputs 'y' and 'z' overlap", x, {"y": shared, "z": shared}),
        ("so its elements may overlap", x, {"y": Tensor(x, broadcast)}),
        (r"shape \[3, 8\] in this run, but its buffer has \[2, 8\]", x, {"y": Tensor(x[:2])}),
        ("output 'y' must be float32", x, {"y": Tensor(x.astype("i"))}),
        ("output 'y' must be a tensor on the GPU", x, {"y": x}),
        ("no output named 'q'", x, {"q": shared}),
    ]:
        with pytest.raises(dropforge.Error, match=message):
            session.run_on_gpu(None, {"x": given}, out=out)
    assert_close(session.run(None, {"x": Tensor(x, broadcast)}), expect(x[[0, 0, 0]]))
    with pytest.raises(dropforge.Error, match="since the module is for a CPU"):
        dropforge.Session(dropforge.compile(layer())).run_on_gpu(None, {"x": x})


def test_bad_streams_are_named():
    session, feed = dropforge.Session(compile_layer()), {"x": normal(3, 8)}
    gpu.use_gpu(1)
    session.cuda_stream = gpu.make_stream()
    gpu.use_gpu(0)
    with pytest.raises(dropforge.Error, match="the CUDA stream is not one of GPU 0"):
        session.run_on_gpu(None, feed)
    session.cuda_stream = type("Stream", (), {"cuda_stream": (stream := gpu.make_stream())})
    gpu.call("cuStreamBeginCapture_v2", stream, 2)
    with pytest.raises(dropforge.Error, match="the CUDA stream is capturing a graph"):
        session.run_on_gpu(None, feed)
    gpu.call("cuStreamEndCapture", stream, ctypes.byref(ctypes.c_void_p()))
    with pytest.raises(dropforge.Error, match="cuda_stream"):
        session.cuda_stream = "default"


def test_a_run_with_element_checks_waits_once_and_reports_its_own_error(calls):
    session = dropforge.Session(compile_lookup(), cuda_stream=gpu.make_stream())
    indices = Tensor(np.int64([0, 0]))
    for index in range(4):  # The later runs are replays.
        indices.upload(np.int64([1, 99]))
        with pytest.raises(dropforge.Error, match="index 99"):
            session.run_on_gpu(None, {"i": indices})
        indices.upload(np.int64([1, index]))
        calls.clear()
        assert_close(session.run(None, {"i": indices}), [W[[1, index]] @ W])
        assert calls.waits == 1
    assert session.graph_counts.replays >= 3


def test_host_tensors_go_through_pinned_memory_with_one_wait(calls):
    names = [f"x{n}" for n in range(6)]
    signature = ", ".join(f"float[5] {name}" for name in names)
    nodes = f"({signature}) => (float[5] y, float[5] z) {{ y = Sum({','.join(names)}) z = Neg(y) }}"
    session = dropforge.Session(compile_for_cuda(parse(nodes)))
    feed = {name: normal(5, seed=n) for n, name in enumerate(names)}
    calls.clear()
    assert_close(session.run(None, feed), run_onnxruntime(parse(nodes), feed))
    assert calls.waits == 1 and calls("a copy of pinned") == 8 and calls("a copy of pageable") == 0


def test_a_host_input_may_change_while_its_run_is_queued():
    session, x = dropforge.Session(compile_layer(), cuda_stream=0), normal(3, 8)
    reused, runs = np.empty_like(x), []
    for scale in range(3):
        reused[...] = x * scale
        runs.append(session.run_on_gpu(None, {"x": reused}))
    for scale, outputs in enumerate(runs):
        assert_close(to_numpy(outputs), expect(x * scale))


@pytest.mark.parametrize("fault", ["", "missing_event"])
def test_a_large_tensor_goes_round_the_ring(calls, monkeypatch, fault):
    nodes = """(int32[3000001] s, int32[1] x) => (int32[3000001] t, int32[1] y) {
        t = Neg(s)  y = Neg(x) }"""
    session = dropforge.Session(compile_for_cuda(parse(nodes), state={"s": "t"}))
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    state = np.arange(3_000_001, dtype=np.int32)
    session.set_state({"s": state})
    assert np.array_equal(session.get_state()["s"], state) == (fault == "")
    assert calls("cuMemHostAlloc") == 4 and calls("a copy of pageable") == 0


def test_a_large_pinned_tensor_skips_the_ring(calls):
    nodes = "(int32[1000000] s, int32[1] x) => (int32[1000000] t, int32[1] y) { t=Neg(s) y=Neg(x) }"
    session = dropforge.Session(compile_for_cuda(parse(nodes), state={"s": "t"}))
    memory = (ctypes.c_int32 * 10**6).from_address(gpu.create("cuMemHostAlloc", 4 * 10**6, 0))
    state = np.ctypeslib.as_array(memory)
    state[:] = np.arange(10**6)
    calls.clear()
    session.set_state({"s": state})
    state[:] = 0
    assert calls("cuMemcpyHtoD") == 1
    np.testing.assert_equal(session.get_state()["s"], np.arange(10**6))


def test_sessions_share_weights_and_code(calls):
    module, x = compile_for_cuda(layer()), normal(3, 8)
    first, second = dropforge.Session(module), dropforge.Session(module)
    assert calls("cuModuleLoad") == calls("cuMemcpyHtoD") == 1
    del first
    assert_close(second.run(None, {"x": x}), expect(x))
    assert calls("cuModuleUnload") == 0
    del second
    assert calls("cuModuleUnload") == 1 and calls("cuMemFree_") == calls("cuMemAlloc")


def test_a_trainer_takes_a_batch_on_the_gpu():
    model = parse("(float[n, 8] x) => (float[n, 8] y) { y = MatMul(x, w) }", w=W)
    options = {"mode": "training", "loss": "cross-entropy"}
    on_gpu = dropforge.Trainer(compile_for_cuda(model, **options), lr=0.1)
    on_cpu = dropforge.Trainer(dropforge.compile(model, **options), lr=0.1)
    x, labels, stream = normal(8, 3), np.int64([1, 0, -100, 0, 7, 0]), gpu.make_stream()
    batch = {"x": Tensor(x, np.transpose, stream), "labels": Tensor(labels, lambda a: a[::2])}
    same = {"x": x.T, "labels": labels[::2]}
    for method in ("step", "backward", "count_terms", "step"):
        assert getattr(on_gpu, method)(batch) == pytest.approx(getattr(on_cpu, method)(same), 1e-5)
    assert vars(on_gpu.measure(batch)) == pytest.approx(vars(on_cpu.measure(same)), 1e-5)
    assert_close(on_gpu.evaluate(batch), on_cpu.evaluate(same))


def test_the_c_api_binds_host_memory_as_on_a_cpu():
    nodes = """(float[n, 3] x) => (float[n, 3] y, float[n, 3] z) {
        y = Neg(x)  s = ReduceSum(x)  z = Add(x, s) }"""
    printed = []
    for module in (dropforge.compile(parse(nodes)), compile_for_cuda(parse(nodes))):
        arguments = [BUILD / "test/c-binding-test", module]
        printed.append(subprocess.run(arguments, capture_output=True, text=True, check=True).stdout)
    assert printed[0].splitlines()[:-1] == printed[1].splitlines()[:-1]
    assert "is given as a GPU's memory, but is on the host" in printed[1]
