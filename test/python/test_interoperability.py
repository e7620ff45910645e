"""Programs written for ONNX Runtime, other libraries' arrays, and the cache of modules."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from models import assert_close, normal, parse

import dropforge

X, W = normal(3, 4), normal(4, 300)


@pytest.fixture
def path(tmp_path):
    model = parse("(float[n,4] x) => (float[n,300] y) { y = MatMul(x, w) }", w=W)
    model.producer_name, model.model_version, model.doc_string = "tester", 7, "Multiplies."
    onnx.helper.set_model_props(model, {"names": "['cat', 'ü']"})
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="w.bin")
    return tmp_path / "model.onnx"


def test_a_program_for_onnx_runtime_runs_unchanged(path):
    def program(ort):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.add_free_dimension_override_by_name("n", 3)
        session = ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        specs = [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]
        meta = session.get_modelmeta()
        fields = [meta.producer_name, meta.version, meta.description, meta.custom_metadata_map]
        return [specs, fields, session.get_providers()], session.run(["y"], {"x": X.tolist()}, None)

    (ours, found), (theirs, expected) = program(dropforge), program(onnxruntime)
    assert ours == theirs
    assert_close(found, expected)


def test_no_provider_falls_back(path):
    with pytest.raises(dropforge.Error, match="TensorrtExecutionProvider"):
        dropforge.InferenceSession(
            path, providers=["TensorrtExecutionProvider", "CPUExecutionProvider"]
        )


class Foreign:
    """An array whose only interface is DLPack."""

    def __init__(self, array, device=1):
        self.__dlpack__ = array.__dlpack__
        self.device = device

    def __dlpack_device__(self):
        return self.device, 0


def test_dlpack(path):
    session = dropforge.InferenceSession(path)
    assert_close(session.run(None, {"x": Foreign(np.asfortranarray(X))}), [X @ W])
    with pytest.raises(dropforge.Error, match=r"'x'.*copy it to the CPU"):
        session.run(None, {"x": Foreign(X, device=2)})


def test_the_cache_follows_contents(path, tmp_path):
    def compile_and_run(model=path, **options):
        module = dropforge.compile(model, cache=tmp_path / "cache", **options)
        assert "Fused" in module.report
        return module.from_cache, dropforge.Session(module).run(None, {"x": X})

    assert [compile_and_run()[0] for _ in range(2)] == [False, True]
    assert compile_and_run(path.rename(tmp_path / "renamed.onnx"))[0]
    (tmp_path / "renamed.onnx").rename(path)
    assert not compile_and_run(dims={"n": 3})[0]

    before = (tmp_path / "w.bin").stat()
    (tmp_path / "w.bin").write_bytes((-W).tobytes())
    os.utime(tmp_path / "w.bin", ns=(before.st_atime_ns, before.st_mtime_ns))
    was_cached, outputs = compile_and_run()
    assert not was_cached
    assert_close(outputs, [X @ -W])


@pytest.mark.parametrize("pattern", ["*.so", "*.json"])
def test_a_damaged_entry_is_compiled_again(path, tmp_path, pattern):
    dropforge.compile(path, cache=tmp_path / "cache")
    (entry,) = (tmp_path / "cache").glob(pattern)
    entry.write_bytes(entry.read_bytes()[:50])
    modules = [dropforge.compile(path, cache=tmp_path / "cache") for _ in range(2)]
    assert [module.from_cache for module in modules] == [False, True]
    assert_close(dropforge.Session(modules[1]).run(None, {"x": X}), [X @ W])


def test_a_hit_repeats_warnings_and_loads_no_llvm(path, tmp_path, monkeypatch):
    monkeypatch.setenv("DROPFORGE_CACHE", str(tmp_path / "cache"))
    with pytest.warns(UserWarning, match="has no effect"):
        dropforge.compile(path, dropout="always")
    script = f"""import dropforge
assert dropforge.compile({str(path)!r}, dropout="always").from_cache
assert "libLLVM" not in open("/proc/self/maps").read()"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0 and "has no effect" in result.stderr
