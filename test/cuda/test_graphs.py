"""CUDA graphs, on the simulated GPU."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import gpu
import numpy as np
import pytest
from gpu import Tensor
from models import assert_close, command, make_inputs, normal, parse, run_onnxruntime
from networks import compile_for_cuda, convolutional, sequences, stacked

import dropforge
from dropforge import GraphCounts

W = normal(4, 4)
QUEUED = ("cuLaunchKernel", "cublasLtMatmul", "cudnn", "cuMemset")
GLOBAL, THREAD_LOCAL = 0, 1


@pytest.fixture(autouse=True)
def first_gpu(stand_in):
    gpu.use_gpu(0)


@cache
def compile_layers():
    nodes = "(float[n, 4] x) => (float[n, 4] y) { p = MatMul(x, w) t = Tanh(p) y = MatMul(t, w) }"
    return compile_for_cuda(parse(nodes, w=W))


def run_layers(session, rows, seed=0):
    x = normal(rows, 4, seed=seed)
    assert_close(session.run(None, {"x": x}), [np.tanh(x @ W) @ W])


def test_a_repeated_run_is_one_launch_of_a_graph(calls):
    model = convolutional()
    session = dropforge.Session(compile_for_cuda(model))
    for scale in range(4):
        inputs = {"x": make_inputs(model)["x"] * scale}
        calls.clear()
        assert_close(session.run(None, inputs), run_onnxruntime(model, inputs))
        assert calls(f"a capture in mode {THREAD_LOCAL}") == (scale == 1)
    assert calls(*QUEUED) == calls.allocations == 0 and calls("cuGraphLaunch") == calls.waits == 1
    assert session.graph_counts == GraphCounts(captures=1, replays=3, failed_captures=0)


def test_graphs_can_be_turned_off(calls):
    session = dropforge.Session(compile_layers(), cuda_graphs=False)
    for seed in range(3):
        run_layers(session, 2, seed)
    assert calls("cuStreamBeginCapture", "cuGraph") == 0


def test_graphs_are_dropped_when_a_buffer_moves(calls):
    session = dropforge.Session(compile_layers())
    for seed, rows in enumerate([2, 2, 1, 1, 2, 1]):
        run_layers(session, rows, seed)
    assert session.graph_counts.captures == 2 and calls("cuGraphExecDestroy") == 0
    for seed, rows in enumerate([300, 2, 2, 2]):
        run_layers(session, rows, seed)
    assert session.graph_counts.captures == 3 and calls("cuGraphExecDestroy") == 2


def test_a_recurrent_layers_own_buffers_may_move():
    module = compile_for_cuda(stacked(), mode="training", loss="mse")
    first, second = (dropforge.Trainer(module, seed=1, cuda_graphs=on) for on in (True, False))
    for steps in (1, 1, 1, 5, 1, 1, 5, 5):
        batch = {"x": normal(steps, 2, 4), "labels": normal(steps, 2, 3)}
        assert first.step(batch) == second.step(batch)
    assert first.graph_counts.replays >= 4 and first.graph_counts.failed_captures == 0


def test_the_cache_is_bounded_and_does_not_thrash(calls):
    session = dropforge.Session(compile_layers())
    run_layers(session, 80)
    for _ in range(2):
        for rows in range(1, 80):
            session.run(None, {"x": np.zeros((rows, 4), "f")})
    assert session.graph_counts.captures == 0  # The cycle is longer than the cache.
    for rows in [*range(1, 80), *range(1, 80)]:
        for _ in range(2):
            session.run(None, {"x": np.zeros((rows, 4), "f")})
    assert session.graph_counts.captures == 64 and calls("cuGraphExecDestroy") == 0
    for _ in range(1100):
        session.run(None, {"x": np.zeros((1, 4), "f")})
    for seed in range(3):
        run_layers(session, 80, seed)
    assert session.graph_counts.captures == 65 and calls("cuGraphExecDestroy") == 1


def test_the_callers_buffers_may_take_turns(calls):
    session, xs = dropforge.Session(compile_layers()), [normal(2, 4, seed=n) for n in range(3)]
    tensors = [Tensor(x) for x in xs]
    for x, tensor in 6 * list(zip(xs, tensors, strict=True)):
        assert_close([session.run_on_gpu(None, {"x": tensor})[0].numpy()], [np.tanh(x @ W) @ W])
    assert session.graph_counts == GraphCounts(3, 15, 0) and calls("cuMemcpyDtoD") == 0


def test_tensors_that_never_repeat_an_address_are_staged():
    session, data = dropforge.Session(compile_layers()), normal(20, 2, 4)
    outputs = [session.run_on_gpu(None, {"x": Tensor(x)})[0] for x in data]
    assert_close([np.stack([y.numpy() for y in outputs])], [np.tanh(data @ W) @ W])
    assert session.graph_counts == GraphCounts(1, 15, 0)


def test_decoding_captures_nothing_seldom_allocates_and_waits_once(calls):
    nodes = """(int64[1] i, float[p, 4] past) => (float[1, 4] y, float[q, 4] present) {
        x = Gather(w, i)  present = Concat<axis=0>(past, x)  t = Transpose(present)
        s = MatMul(x, t)  a = Softmax(s)  y = MatMul(a, present) }"""
    session = dropforge.Session(compile_for_cuda(parse(nodes, w=W), state={"past": "present"}))
    tokens = np.arange(200) % 4
    for step, token in enumerate(tokens):
        if step == 100:
            calls.clear()
        (y,) = session.run(None, {"i": [token]})
    scores = np.exp(W[tokens] @ W[tokens[-1]])
    assert_close([y[0]], [scores / scores.sum() @ W[tokens]])
    # The arena grows with the past, by a quarter at a time.
    assert calls.allocations <= 1 and calls.waits <= 102 and session.graph_counts.captures == 0


def test_a_state_of_fixed_size_is_replayed():
    nodes = """(float[1, 4] x, float[1, 4] h) => (float[1, 4] y, float[1, 4] next) {
        p = MatMul(h, w)  s = Add(p, x)  next = Tanh(s)  y = Neg(next) }"""
    session = dropforge.Session(compile_for_cuda(parse(nodes, w=W), state={"h": "next"}))
    for _ in range(2):
        h = np.zeros((1, 4), "f")
        for x in normal(6, 1, 4):
            h = np.tanh(h @ W + x)
            assert_close(session.run(None, {"x": x}), [-h])
        session.reset()
    assert session.graph_counts == GraphCounts(2, 10, 0)


def test_a_data_dependent_size_is_not_captured():
    nodes = """(float[4] x) => (float y) {
        i = NonZero(x)  f = Cast<to=1>(i)  y = ReduceSum<keepdims=0>(f) }"""
    session = dropforge.Session(compile_for_cuda(parse(nodes)))
    for count in (4, 4, 3, 2):
        assert session.run(None, {"x": np.float32(np.arange(4) < count)}) == [sum(range(count))]
    assert session.graph_counts == GraphCounts(0, 0, 0)


def test_a_loop_with_a_condition_is_not_captured():
    nodes = """(float x) => (float y) {
        start = Less(x, limit)
        y = Loop("", start, x) <body = g (int64 i, bool c, float a) => (bool more, float b) {
            b = Add(a, a)  more = Less(b, limit) }> }"""
    session = dropforge.Session(compile_for_cuda(parse(nodes, limit=np.float32(20))))
    assert [session.run(None, {"x": np.float32(x)})[0] for x in (1, 1, 3, 11)] == [32, 32, 24, 22]
    assert session.graph_counts == GraphCounts(0, 0, 0)


def test_a_profile_sees_each_launch(calls, tmp_path):
    np.savez(tmp_path / "in.npz", x=normal(2, 4))
    arguments = [os.fspath(compile_layers()), "--inputs", tmp_path / "in.npz", "--profile"]
    assert "in 3 kernels" in command("dropforge-run", *arguments).stdout
    assert calls("cuLaunchKernel") >= 2 and calls("cuGraphLaunch") == 0


def test_graphs_are_dropped_when_a_plan_is_evicted(calls, monkeypatch):
    session = dropforge.Session(compile_layers())
    monkeypatch.setenv("STAND_IN_PLANS_ONLY", "1")
    for rows in [2100, 1, 1, *range(2, 2049)]:
        assert rows != 2048 or calls("cuGraphExecDestroy") == 0
        session.run(None, {"x": np.zeros((rows, 4), "f")})
    monkeypatch.delenv("STAND_IN_PLANS_ONLY")
    run_layers(session, 1)
    assert calls("cuGraphExecDestroy") == 1 and session.graph_counts == GraphCounts(1, 1, 0)


@pytest.mark.parametrize("cudnn_dropout", [True, False])
def test_each_replay_draws_the_masks_of_a_run_without_graphs(cudnn_dropout):
    module = compile_for_cuda(stacked(), mode="training", cudnn_dropout=cudnn_dropout)
    sessions = [dropforge.Session(module, seed=1, cuda_graphs=on) for on in (True, False)]
    feed = {"x": normal(4, 2, 4)}
    replayed, plain = ([each.run(["y"], feed)[0].tobytes() for _ in range(5)] for each in sessions)
    assert replayed == plain and len(set(replayed)) == 5
    assert sessions[0].graph_counts == GraphCounts(1, 4, 0)


@pytest.mark.parametrize("max_grad_norm", [None, 0.01])
def test_a_replayed_step_follows_the_schedule_and_waits_once(calls, tmp_path, max_grad_norm):
    module = compile_for_cuda(stacked(), mode="training", loss="mse", optimizer="adam")
    replayed, plain = (
        dropforge.Trainer(module, seed=1, max_grad_norm=max_grad_norm, cuda_graphs=on)
        for on in (True, False)
    )
    for step in range(8):
        replayed.lr = plain.lr = 0.1 / (step + 1)
        if step == 3:
            with pytest.raises(dropforge.Error, match="not finite"):
                replayed.step({**sequences(), "labels": sequences()["labels"] * np.nan})
        if step == 4:
            replayed.save(tmp_path / "run.safetensors")
            replayed.step(sequences())
            replayed.load(tmp_path / "run.safetensors")
        if step == 5:
            assert replayed.backward(sequences(), 0.5) == plain.backward(sequences(), 0.5)
        loss = plain.backward(sequences())
        plain.apply()
        calls.clear()
        assert replayed.step(sequences()) == loss
    assert calls.waits == 1 and calls.allocations == calls("cudnn") == 0
    assert calls("cuLaunchKernel") <= 2  # A part of one kernel is not worth a graph.
    np.testing.assert_equal(replayed.parameters(), plain.parameters())


def test_running_statistics_move_in_a_replay():
    nodes = """(float[3, 4] x) => (float[3, 4] y) {
        p = MatMul(x, w)  y, m, v = BatchNormalization<training_mode=1>(p, s, b, mean, var) }"""
    ones = {name: np.ones(4, "f") for name in ("s", "b", "mean", "var")}
    model, options = parse(nodes, w=W, **ones), {"mode": "training", "loss": "mse"}
    on_gpu = dropforge.Trainer(compile_for_cuda(model, **options))
    on_cpu = dropforge.Trainer(dropforge.compile(model, **options))
    for x in normal(6, 3, 4):
        for trainer in (on_gpu, on_cpu):
            trainer.step({"x": x, "labels": -x})
    # The statistics alternate between two blocks, so the backward pass has two graphs.
    assert on_gpu.graph_counts.captures == 2 and on_gpu.graph_counts.replays >= 3
    assert_close(list(on_gpu.parameters().values()), list(on_cpu.parameters().values()))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("wait_in_capture", "cannot wait for a stream that is capturing"),
        ("allocation_in_capture", "cannot be allocated during a capture"),
        ("pageable_copy_in_capture", "cannot copy pageable memory"),
        ("no_memory_for_graph", ""),
    ],
)
def test_a_failed_capture_falls_back_and_is_not_tried_again(monkeypatch, capfd, fault, message):
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    session = dropforge.Session(compile_layers())
    for seed in range(4):
        run_layers(session, 2, seed)
    assert session.graph_counts == GraphCounts(0, 0, 1) and message in capfd.readouterr().err


def test_a_failed_capture_keeps_the_masks(monkeypatch):
    monkeypatch.setenv("STAND_IN_FAULT", "no_memory_for_graph")
    module, feed = compile_for_cuda(stacked(), mode="training"), {"x": normal(4, 2, 4)}
    first, second = (dropforge.Session(module, seed=1, cuda_graphs=on) for on in (True, False))
    for _ in range(3):
        np.testing.assert_equal(first.run(None, feed), second.run(None, feed))
    assert first.graph_counts.failed_captures == 1


def test_the_stand_in_freezes_arguments_and_catches_a_replay_of_freed_memory(capfd):
    stream, tensor, graph = gpu.make_stream(), Tensor(np.uint8([1, 1])), ctypes.c_void_p()
    gpu.call("cuStreamBeginCapture_v2", stream, THREAD_LOCAL)
    gpu.call("cuMemsetD8Async", tensor.start, 7, 1, stream)
    gpu.call("cuStreamEndCapture", stream, ctypes.byref(graph))
    executable = gpu.create("cuGraphInstantiateWithFlags", graph, 0)
    gpu.call("cuStreamSynchronize", stream)
    assert tensor.read_whole().tolist() == [1, 1]
    gpu.call("cuGraphLaunch", executable, tensor.stream)
    assert tensor.read_whole().tolist() == [7, 1]
    gpu.call("cuMemFree_v2", tensor.start)
    gpu.call("cuGraphLaunch", executable, stream)
    assert gpu.driver("cuStreamSynchronize", stream) != 0
    assert "outside every live allocation" in capfd.readouterr().err


@pytest.mark.parametrize("mode", [GLOBAL, THREAD_LOCAL])
def test_another_threads_allocation_spoils_only_a_global_capture(mode):
    def allocate():
        gpu.use_gpu(0)
        return gpu.driver("cuMemAlloc_v2", ctypes.byref(ctypes.c_void_p()), 1)

    stream = gpu.make_stream()
    gpu.call("cuStreamBeginCapture_v2", stream, mode)
    with ThreadPoolExecutor() as pool:
        allocated = pool.submit(allocate).result() == 0
    ended = gpu.driver("cuStreamEndCapture", stream, ctypes.byref(ctypes.c_void_p())) == 0
    assert allocated == ended == (mode == THREAD_LOCAL)
