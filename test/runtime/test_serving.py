"""Threads that share a session, cancellation, the caller's own outputs, and forked workers."""

import contextlib
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from models import assert_close, loop, normal, parse

import dropforge

W = normal(64, 64) / 8
FOREVER = 2**62
CORES = len(os.sched_getaffinity(0))
forks = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def counting_model():
    """Adds 1 to `x` as often as `steps` says, and so can run for as long as a test needs."""
    count = loop("steps, , x", "float[2] a", "float[2] b", "on = Identity(go)  b = Add(a, one)")
    graph = f"""(int64 steps, float[2] x) => (float[] y, float[2] next) {{
        y = {count}  next = Identity(y) }}"""
    return parse(graph, one=np.float32(1))


@pytest.fixture(scope="module")
def counter():
    return dropforge.compile(counting_model())


@pytest.fixture(scope="module")
def product():
    graph = "(float[n,64] x) => (float[] y, float[] z) { y = MatMul(x, w)  z = Neg(x) }"
    return dropforge.compile(parse(graph, w=W))


def count_to(session, steps, options=None):
    feed = {"steps": np.array(steps), "x": np.zeros(2, "f")}
    names = [spec.name for spec in session.get_inputs()]
    return session.run(["y"], {name: feed[name] for name in names}, options)[0][0]


def list_threads():
    return set(os.listdir("/proc/self/task"))


def read_thread(thread):
    """Whether the thread sleeps, and the clock ticks that it has used."""
    fields = Path(f"/proc/self/task/{thread}/stat").read_text().rpartition(")")[2].split()
    return fields[0] == "S", int(fields[11]) + int(fields[12])


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextlib.contextmanager
def endless_runs(session, count=1):
    """Starts runs that end only when the block does, and checks that those were then cancelled."""
    options, threads = dropforge.RunOptions(), []

    def work():
        threads.append(threading.get_native_id())
        return count_to(session, FOREVER, options)

    with ThreadPoolExecutor(count) as pool:
        runs = [pool.submit(work) for _ in range(count)]
        try:
            # Only a run that has begun uses this much CPU time.
            wait_until(lambda: sum(read_thread(x)[1] >= 3 for x in threads) == count)
            yield
            assert not any(run.done() for run in runs)
        finally:
            options.terminate = True
    assert [run.exception().code for run in runs] == ["cancelled"] * count


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_each_caller_gets_its_own_results(product, threads):
    session = dropforge.Session(product, threads)

    def work(seed):
        for rows in (1, 3000, 70, 0, 900):
            x = normal(rows, 64, seed=seed)
            assert_close(session.run(None, {"x": x}), [x @ W, -x])
        with pytest.raises(dropforge.Error, match=rf"has \[{seed}, 3\]"):
            session.run(None, {"x": normal(seed, 3)})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(16)))


@pytest.mark.parametrize("others", [1, min(CORES + 1, 4)])
def test_a_run_ends_while_others_go_on(counter, others):
    session = dropforge.Session(counter, threads=1)
    with endless_runs(session, others):
        assert count_to(session, 3) == 3
    assert count_to(session, 4) == 4


def test_callers_share_one_pool_of_threads(counter):
    before = list_threads()
    session = dropforge.Session(counter, threads=3)
    with endless_runs(session, 2):
        assert len(list_threads() - before) == 2 + 2


def test_concurrent_runs_draw_the_masks_of_consecutive_ones():
    model = parse("(float[n] x) => (float[] y) { y = Dropout(x) }")
    module, x = dropforge.compile(model, mode="training"), np.ones(100_000, "f")
    shared, alone = (dropforge.Session(module, seed=4) for _ in range(2))
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda _: shared.run(None, {"x": x})[0].tobytes(), range(30)))
    expected = {alone.run(None, {"x": x})[0].tobytes() for _ in range(30)}
    assert len(expected) == 30 and set(found) == expected


def test_concurrent_runs_have_a_checkpoints_weights(tmp_path):
    count = loop("steps, , x", "float[2] a", "float[2] b", "on = Identity(go)  b = Neg(a)")
    graph = f"(int64 steps, float[2] x) => (float[] y) {{ a = {count}  y = Add(a, bias) }}"
    module = dropforge.compile(parse(graph, bias=np.zeros(2, "f")), mode="training", loss="mse")
    trainer = dropforge.Trainer(module)
    trainer.set_parameters({"bias": np.float32([7, 8])})
    trainer.save(tmp_path / "run.safetensors")
    session = dropforge.Session(module, checkpoint=tmp_path / "run.safetensors")
    with endless_runs(session):
        assert count_to(session, 1) == 7


def test_a_session_with_state_refuses_a_second_caller(target):
    session = dropforge.Session(dropforge.compile(counting_model(), state={"x": "next"}))
    assert count_to(session, 2) == 2
    with endless_runs(session), pytest.raises(dropforge.Error, match="keeps state") as refusal:
        count_to(session, 1)
    assert refusal.value.code == "busy"
    assert count_to(session, 3) == 5  # Neither the refused run nor the cancelled one counts.


def test_terminate_holds_until_it_is_cleared(counter):
    session, options = dropforge.Session(counter), dropforge.RunOptions()
    options.terminate = True
    with pytest.raises(dropforge.Error, match="cancelled"):
        count_to(session, 0, options)
    options.terminate = False
    assert count_to(session, 2, options) == 2
    with pytest.raises(dropforge.Error, match=r"must be a dropforge\.RunOptions"):
        count_to(session, 2, {"terminate": True})


def run_in_child(work):
    """A forked child's thread is its main one, whichever thread has forked it."""
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.alarm(60)
            work()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


@forks
def test_a_signal_interrupts_a_run(counter):
    def work():
        session = dropforge.Session(counter)
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            count_to(session, FOREVER)
        assert count_to(session, 2) == 2

    run_in_child(work)


@forks
def test_a_forked_worker_starts_its_own_threads(product):
    x, sessions = normal(500, 64), [dropforge.Session(product, threads=3)]
    expected = sessions[0].run(None, {"x": x})

    def work():
        before = list_threads()
        assert_close(sessions[0].run(None, {"x": x}), expected, 0)
        assert len(list_threads() - before) >= 2
        run_in_child(lambda: assert_close(sessions[0].run(None, {"x": x}), expected, 0))
        sessions.clear()

    run_in_child(work)
    run_in_child(sessions.clear)
    assert_close(sessions[0].run(None, {"x": x}), [x @ W, -x])


@forks
def test_a_fork_in_the_middle_of_runs(counter):
    session = dropforge.Session(counter, threads=2)

    def work():
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda n: count_to(session, n), range(20))) == list(range(20))

    with endless_runs(session, 2):
        run_in_child(work)


def test_an_idle_sessions_threads_sleep(product):
    before = list_threads()
    session = dropforge.Session(product, threads=4)
    workers = list_threads() - before
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: session.run(None, {"x": normal(4000, 64)}), range(6)))

    def count_wakeups():
        statuses = (Path(f"/proc/self/task/{x}/status").read_text() for x in workers)
        return [line for text in statuses for line in text.splitlines() if "ctxt" in line]

    assert len(workers) == 3
    wait_until(lambda: all(read_thread(worker)[0] for worker in workers))
    time.sleep(0.05)  # A thread counts as asleep just before it is switched out.
    wakeups = count_wakeups()
    time.sleep(0.2)
    assert count_wakeups() == wakeups


@pytest.mark.parametrize("order", ["C", "F"])
def test_outputs_go_to_the_callers_arrays(product, order):
    x, y = normal(5, 64), np.empty((5, 64), "f", order)
    found = dropforge.Session(product).run(["z", "y"], {"x": x}, out={"y": y})
    assert found[1] is y
    assert_close(found, [-x, x @ W])


def test_an_output_may_overwrite_an_input(product):
    x = normal(300, 64)
    expected = [x @ W, -x]
    assert_close(dropforge.Session(product).run(None, {"x": x}, out={"y": x}), expected)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"y": np.empty((4, 64), "f")}, r"has shape \[5, 64\] in this run"),
        ({"y": np.empty((5, 64))}, "must be float32, but is float64"),
        ({"y": np.broadcast_to(np.float32(0), (5, 64))}, "read-only"),
        ({"y": [[0.0] * 64] * 5}, "must be an array on the CPU, but is a list"),
        ({"w": np.empty((5, 64), "f")}, "no output"),
        (dict.fromkeys("yz", np.empty((5, 64), "f")), "overlap"),
    ],
)
def test_arrays_that_cannot_take_an_output(product, out, message):
    with pytest.raises(dropforge.Error, match=message):
        dropforge.Session(product).run(None, {"x": normal(5, 64)}, out=out)
