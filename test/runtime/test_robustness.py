"""Failed runs, many sessions, small stacks and memory over many runs."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from models import assert_close, ints, normal, parse, run_onnxruntime

import dropforge

W = normal(64, 64) / 8


@pytest.fixture(scope="module")
def module():
    return dropforge.compile(parse("(float[n,64] x) => (float[] y) { y = MatMul(x, w) }", w=W))


OUTER = """(float[n] x) => (float[] y) { a = Unsqueeze(x, one)  b = Unsqueeze(a, one)
    p = Mul(x, a)  q = Mul(p, b)  %s }"""


@pytest.mark.parametrize(
    ("graph", "good", "bad", "message"),
    [
        (
            "(int64[n] x) => (int64[] y) { y = Gather(one, x) }",
            ints(0, -1), ints(0, -(2**63)), "index -9223372036854775808",
        ),
        ("(int64[n] x) => (int64[] y) { y = Div(one, x) }", ints(1), ints(1, 0), "by zero"),
        ("(int64[n] x) => (int64[] y) { y = Mod(one, x) }", ints(2), ints(0), "by zero"),
        ("(int64[n] x) => (int64[] y) { y = Reshape(x, one) }", ints(5), ints(5, 6), "n = 2"),
        (
            "(int64[1] x) => (float[] y) { y = ConstantOfShape(x) }",
            ints(3), ints(2**45), "cannot allocate",
        ),
        (
            "(int64[2] x) => (float[] y) { y = ConstantOfShape(x) }",
            ints(1, 3), ints(2**32, 2**32), "node 'y': .*too large",
        ),
        # The cube of this length wraps around to 0.
        (OUTER % "s = Softmax(q)  y = ReduceMax(s)", normal(3), np.zeros(2**22, "f"), "too large"),
                (OUTER % "y = Flatten<axis=0>(q)", normal(3), np.zeros(2**22, "f"), "too large"),
    ],
    ids=["index", "div", "mod", "shape check", "memory", "data-dependent", "arena", "output"],
)  # fmt: skip
def test_a_session_outlives_a_failed_run(graph, good, bad, message):
    model = parse(graph, one=ints(1))
    session = dropforge.Session(dropforge.compile(model), threads=2)
    with pytest.raises(dropforge.Error, match=message):
        session.run(None, {"x": bad})
    assert_close(session.run(None, {"x": good}), run_onnxruntime(model, {"x": good}))


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_the_one_quotient_that_overflows_wraps(op):
    model = parse(f"(int64[n] a, int64[n] b) => (int64[] y) {{ y = {op}(a, b) }}")
    (y,) = dropforge.Session(dropforge.compile(model)).run(None, {"a": [-(2**63)], "b": [-1]})
    assert y == (-(2**63) if op == "Div" else 0)


def test_many_sessions_in_many_threads(module):
    def work(seed):
        session = dropforge.Session(module, threads=1 + seed % 3)
        for rows in range(1, 400, 40):
            x = normal(rows, 64, seed=seed)
            assert_close(session.run(None, {"x": x}), [x @ W])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(24)))


def test_a_thread_with_a_small_stack():
    model = parse(
        "(float[1,64,112,112] x) => (float[] y) { y = Conv<pads=[1,1,1,1]>(x, w) }",
        w=normal(64, 64, 3, 3),
    )
    inputs, outputs = {"x": normal(1, 64, 112, 112)}, []
    session = dropforge.Session(dropforge.compile(model), threads=1)
    old = threading.stack_size(64 << 10)
    thread = threading.Thread(target=lambda: outputs.extend(session.run(None, inputs)))
    thread.start()
    threading.stack_size(old)
    thread.join()
    assert_close(outputs, run_onnxruntime(model, inputs), 2e-5)  # Winograd rounds more.


MANY_RUNS = """
import sys, numpy as np, dropforge
def resident(): return int(open("/proc/self/statm").read().split()[1]) * 4096
trains, count = sys.argv[2] == "step", int(sys.argv[3])
runner = (dropforge.Trainer if trains else dropforge.Session)(sys.argv[1], threads=1)
x = np.ones((9, 64), "f")
for step in range(count):
    if step == 1000:
        before = resident()
    rows = x[: 1 + step % 9]
    runner.step({"x": rows, "labels": rows}) if trains else runner.run(None, {"x": rows})
print(resident() - before)
"""


@pytest.mark.limits_memory
@pytest.mark.parametrize(("call", "count"), [("run", 100_000), ("step", 10_000)])
def test_memory_is_flat(call, count):
    model = parse("(float[n,64] x) => (float[] y) { d = Dropout(x)  y = MatMul(d, w) }", w=W)
    module = dropforge.compile(model, mode="training", loss="mse" if call == "step" else None)
    line = [sys.executable, "-c", MANY_RUNS, Path(module), call, str(count)]
    assert int(subprocess.check_output(line)) < 128 << 10


def test_guard_pages_catch_a_stray_access(tmp_path):
    """This IR rebinds a tensor to a larger size, with no shape check to justify that."""
    short, long = (f"tensor<?xf32, #df.dims<{name}>>" for name in "nm")
    (tmp_path / "stray.mlir").write_text(f"""module attributes {{df.mode = #df.mode<inference>}} {{
      func.func @main(%a: {short}, %b: {long}) -> {long} {{
        %r = df.rebind %a : {short} -> {long}
        %y = df.binary add %r, %b : {long}
        return %y : {long}
      }} }}""")
    script = """import sys, numpy as np, dropforge
session = dropforge.Session(dropforge.compile(sys.argv[1], guard_pages=True))
session.run(None, {"input0": np.ones(int(sys.argv[2]), "f"), "input1": np.ones(9, "f")})"""
    for length, is_safe in [("9", True), ("8", False)]:
        line = [sys.executable, "-c", script, tmp_path / "stray.mlir", length]
        assert (subprocess.run(line, capture_output=True).returncode == 0) == is_safe
