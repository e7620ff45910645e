"""Registering the plugin, its options, its cache, and its use of threads and memory."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from models import BUILD, assert_close, normal, parse
from plugin_sessions import NAME, check_plugin, open_session, parse_with_ml, run_and_count

from dropforge import onnxruntime_ep

W, X = normal(256, 256) / 16, {"x": normal(64, 256)}
MODEL = parse("(float[n,256] x) => (float[n,256] y) { y = MatMul(x, w) }", w=W)
MIXED = parse_with_ml(
    """(float[n,256] x) => (float[n,256] y) { a = MatMul(x, w)
        b = ai.onnx.ml.Scaler<offset = [0.0], scale = [2.0]>(a)  y = MatMul(b, w) }""",
    w=W,
)


def make_settings(**fields):
    settings = onnxruntime.SessionOptions()
    for name, value in fields.items():
        setattr(settings, name, value)
    return settings


def test_registering_twice_adds_one_device():
    onnxruntime_ep.register()
    onnxruntime_ep.register()
    assert [device.ep_name for device in onnxruntime.get_ep_devices()].count(NAME) == 1
    assert NAME in onnxruntime.get_available_providers()


def test_the_library_exports_two_names_and_needs_no_compiler():
    library = onnxruntime_ep.get_library_path()
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", library], text=True)
    assert symbols.split() == ["CreateEpFactories", "ReleaseEpFactory"]
    needed = subprocess.check_output(["ldd", library], text=True)
    assert not any(name in needed for name in ("LLVM", "MLIR", "protobuf", "libdropforge"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantise": "int8"}, "no option named 'quantise' .did you mean 'quantize'"),
        ({"quantize": "int3"}, "'quantize' must be one of 'int8', 'int4', but is 'int3'"),
        ({"threads": -1}, "'threads' must be a whole number"),
        ({"claim_all": "maybe"}, "'claim_all' must be 1 or 0"),
    ],
)
def test_a_wrong_option_is_an_error(options, message):
    with pytest.raises(Exception, match=message):
        open_session(MODEL, **options)


def test_an_option_reaches_the_compiler():
    expected = X["x"] @ W
    errors = [
        np.linalg.norm(open_session(MODEL, **options).run(None, X)[0] - expected)
        / np.linalg.norm(expected)
        for options in ({}, {"quantize": "int8"})
    ]
    assert errors[0] < 1e-6 < 1e-3 < errors[1] < 0.03


def test_the_session_opens_if_nothing_compiles(capfd, monkeypatch, tmp_path):
    assert check_plugin(MODEL, X, cpu="no-such-cpu") == {"MatMul": 1}
    assert "no-such-cpu" in capfd.readouterr().err
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    assert_close(open_session(MODEL, cache="off").run(None, X), [X["x"] @ W])
    assert "Dropforge leaves a graph to ONNX Runtime" in capfd.readouterr().err


def test_the_cache_is_on_by_default_and_follows_the_weights(tmp_path, monkeypatch):
    """Without a temporary folder, no compiler can run."""
    monkeypatch.delenv("DROPFORGE_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert check_plugin(MIXED, X, cache=True) == {"Dropforge": 2, "Scaler": 1}
    assert any((tmp_path / "dropforge").iterdir())

    onnx.save(MIXED, tmp_path / "model.onnx")
    script = f"""import numpy, onnxruntime, dropforge.onnxruntime_ep as plugin
plugin.register()
onnxruntime.set_default_logger_severity(1)
session = onnxruntime.InferenceSession("model.onnx", providers=["{NAME}"])
session.run(None, dict(x=numpy.ones((1, 256), "f")))
assert "LLVM" not in open("/proc/self/maps").read()"""
    environment = os.environ | {"TMPDIR": str(tmp_path / "missing")}
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and "claims 2 of 3 nodes" in result.stderr, result.stderr

    other = onnx.ModelProto.FromString(MIXED.SerializeToString())
    other.graph.initializer[0].raw_data = (-W).tobytes()[:-4] + bytes(4)
    assert check_plugin(other, X, cache=True)["Dropforge"] == 2


def test_a_session_outlives_its_cache_and_leaves_no_files(tmp_path, monkeypatch, capfd):
    graph = """(float[n,256] x) => (float[n,256] y) <float[1,256] a> {
        a = ai.onnx.ml.Scaler<offset = [0.0], scale = [1.0]>(x)  y = MatMul(a, w) }"""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    open_session(parse_with_ml(graph, w=W), cache=tmp_path / "cache")
    session = open_session(parse_with_ml(graph, w=W), cache=tmp_path / "cache")
    for entry in (tmp_path / "cache").iterdir():
        entry.unlink()
    assert not any(tmp_path.glob("dropforge*"))
    for rows in (1, 64):  # The second run needs another module, and so the file of weights.
        assert_close(session.run(None, {"x": X["x"][:rows]}), [X["x"][:rows] @ W])
    assert "Dropforge" not in capfd.readouterr().err


def test_damaged_entries_are_replaced(tmp_path):
    model = parse("(float[] x) => (float[] y) { y = MatMul(x, w) }", w=W)
    open_session(model, cache=tmp_path)
    for entry in tmp_path.iterdir():
        contents = bytearray(entry.read_bytes())
        contents[len(contents) // 3] ^= 1
        entry.write_bytes(contents)
    # The second rank needs another module, and so the file of weights.
    assert check_plugin(model, X, {"x": X["x"][None]}, cache=tmp_path) == {"Dropforge": 2}


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_concurrent_runs(threads):
    session = open_session(MIXED, make_settings(intra_op_num_threads=threads))

    def serve(client):
        for step in range(30):
            x = normal(1 + (7 * client + 13 * step) % 90, 256, seed=client)
            assert_close(session.run(None, {"x": x}), [2 * (x @ W) @ W], 1e-4)

    with ThreadPoolExecutor(6) as clients:
        list(clients.map(serve, range(6)))


def test_the_plugin_starts_no_threads():
    def list_threads():
        return {path.name for path in Path("/proc/self/task").iterdir()}

    onnxruntime_ep.register()
    before = list_threads()
    session = open_session(MIXED, make_settings(intra_op_num_threads=1))
    session.run(None, X)
    assert list_threads() <= before


def test_partitions_run_side_by_side_in_the_parallel_mode():
    settings = make_settings(execution_mode=onnxruntime.ExecutionMode.ORT_PARALLEL)
    outputs, counts = run_and_count(MIXED, [X] * 5, settings)
    assert counts["Dropforge"] == 10
    assert_close(outputs[-1], [2 * (X["x"] @ W) @ W], 1e-4)


def test_bound_outputs_may_be_the_inputs(capfd):
    """onnxruntime-genai binds a cache's past and its present to one buffer."""
    session, x = open_session(MODEL), X["x"].copy()
    binding, value = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy(x)
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    assert_close([x], [X["x"] @ W])

    binding.bind_ortvalue_output("y", onnxruntime.OrtValue.ortvalue_from_numpy(x[:3].copy()))
    with pytest.raises(RuntimeError, match=r"(?i)shape"):
        session.run_with_iobinding(binding)


def test_from_c_with_the_installed_library(prefix, tmp_path):
    graph = """(float[n,256] x) => (float[n,256] y) {
        a = MatMul(x, w)  b = own.Twice(a)  y = MatMul(b, w) }"""
    model = parse(graph, w=W)
    model.opset_import.add(domain="own", version=1)
    onnx.save(model, tmp_path / "model.onnx")
    X["x"].tofile(tmp_path / "x.bin")
    (host,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")
    plugin = Path(prefix, "lib", "libdropforge-onnxruntime.so")
    command = [BUILD / "test" / "plugin-host", host, plugin]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Dropforge claims 2 of 3 nodes, in 2 partitions" in result.stdout
    assert "needs ONNX Runtime 1.24 or later, but this is 1.23.2" in result.stdout
    found = np.fromfile(tmp_path / "y.bin", np.float32).reshape(-1, 64, 256)
    assert len(found) == 4
    assert_close(found, [2 * (X["x"] @ W) @ W] * 4, 1e-4)
