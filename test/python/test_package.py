"""The Python package's `compile` and `Session`: their arguments, results and errors."""

import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from models import normal, parse

import dropforge

MODEL = parse("""(float[n,4] a, float[n,4] b) => (float[] sum, bool[] less) {
    sum = Add(a, b)
    less = Less(a, b) }""")


@pytest.fixture(scope="module")
def module():
    return dropforge.compile(MODEL)


def test_sources(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    sources = [MODEL, MODEL.SerializeToString(), tmp_path / "m.onnx", str(tmp_path / "m.onnx")]
    assert len({dropforge.compile(source, emit="graph").text for source in sources}) == 1


def test_signature(module):
    session = dropforge.Session(module)
    assert session.get_inputs()[1] == dropforge.TensorSpec("b", "tensor(float)", ["n", 4])
    assert session.get_outputs()[1] == dropforge.TensorSpec("less", "tensor(bool)", ["n", 4])
    fixed = dropforge.Session(dropforge.compile(MODEL, dims={"n": 3}))
    assert fixed.get_outputs()[0].shape == [3, 4]


def test_outputs_by_name_from_arrays_in_any_layout(module):
    a, b = normal(4, 6).T[::2], normal(3, 4).astype(">f4")
    less, total = dropforge.Session(module).run(["less", "sum"], {"a": a, "b": b})
    np.testing.assert_array_equal(less, a < b)
    np.testing.assert_array_equal(total, a + b)


def test_inputs_are_not_copied(module):
    session, a = dropforge.Session(module), normal(1_000_000, 4)
    a.flags.writeable = False
    tracemalloc.start()
    session.run(None, {"a": a, "b": a})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < a.nbytes / 100


def test_outputs_are_recycled_only_once_dropped(module):
    session, a = dropforge.Session(module), normal(1000, 4)
    kept = [session.run(["sum"], {"a": a, "b": a * n})[0][1:] for n in range(10)]
    addresses = {session.run(["sum"], {"a": a, "b": a})[0].ctypes.data for _ in range(10)}
    del session
    assert len(addresses) == 1
    for n, output in enumerate(kept):
        np.testing.assert_array_equal(output, (a + a * n)[1:])


def test_threads_may_share_a_session(module):
    session = dropforge.Session(module, threads=3)

    def is_right(n):
        a = normal(5000 + 100 * n, 4)
        return np.array_equal(session.run(["sum"], {"a": a, "b": a})[0], a + a)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(100)))


def test_an_error_keeps_the_warnings_before_it():
    graph = "(float[2,9] x, float[9,9] w) => (float[] y) { a = MatMul(x, w)  y = Gather(a, far) }"
    with pytest.raises(
        dropforge.Error, match=r"index 5 is outside.*\nwarning: .*fix_defaults=True"
    ):
        dropforge.compile(parse(graph, w=np.eye(9, dtype="f"), far=5))


def test_an_initializer_that_is_an_input_has_a_default():
    graph = "(float[2,9] x, float[9,9] w) => (float[] y) { y = MatMul(x, w) }"
    model, x = parse(graph, w=np.eye(9, dtype="f")), normal(2, 9)
    with pytest.warns(UserWarning, match="fix_defaults=True"):
        session = dropforge.Session(dropforge.compile(model))
    assert [spec.name for spec in session.get_inputs()] == ["x"]
    assert [spec.name for spec in session.get_overridable_initializers()] == ["w"]
    np.testing.assert_array_equal(session.run(None, {"x": x, "w": -np.eye(9, dtype="f")})[0], -x)
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], x)
    assert "1 operands at compile time" in dropforge.compile(model, fix_defaults=True).report


@pytest.mark.parametrize(
    ("outputs", "inputs", "message"),
    [
        (
            None,
            {"a": normal(2, 4), "b": normal(3, 4)},
            "'b' has n = 3 on axis 0, but input 'a' has n = 2",
        ),
        (None, {"a": "text"}, "must hold real numbers or booleans"),
        (None, [normal(2, 4)], "input_feed must map names to values"),
        (["total"], {}, "no output named 'total'; it has 'sum', 'less'"),
    ],
)
def test_a_bad_run(module, outputs, inputs, message):
    with pytest.raises(dropforge.Error, match=message):
        dropforge.Session(module).run(outputs, inputs)


@pytest.mark.parametrize(
    "call",
    [
        lambda module: dropforge.compile(42),
        lambda module: dropforge.compile(MODEL, mode="fast"),
        lambda module: dropforge.compile(MODEL, dims={"n": -1}),
        lambda module: dropforge.Session(module, threads=-1),
        lambda module: dropforge.Session(module, seed=2**64),
        lambda module: module.save("/nowhere/model.so"),
        lambda module: dropforge.compile(MODEL, dims=[1]),
        lambda module: dropforge.compile(MODEL, shapes={"a": 3}),
        lambda module: dropforge.compile(MODEL, cpu=3),
        lambda module: dropforge.Session(module, seed=np.array([1, 2])),
        lambda module: dropforge.Session(os.fspath(module) + "\0other"),
        lambda module: module.save(None),
        lambda module: module.text,
    ],
)
def test_every_refusal_is_a_dropforge_error(module, call):
    with pytest.raises(dropforge.Error):
        call(module)


def test_a_session_never_loads_llvm(module):
    program = """import dropforge, sys
session = dropforge.Session(sys.argv[1])
print(open("/proc/self/maps").read())"""
    maps = subprocess.check_output([sys.executable, "-c", program, module], text=True)
    assert "model.so" in maps
    assert "LLVM" not in maps
