"""Dropforge in ONNX Runtime's place. Each case changes `sys.modules`, so it has its own process."""

import subprocess
import sys
import textwrap

import onnx
import pytest
from models import normal, parse

import dropforge

WAYS = {
    "replace": "dropforge.replace_onnxruntime()",
    "assign": "sys.modules['onnxruntime'] = dropforge",
}
HIDE_ONNX_RUNTIME = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *more: None if name == "onnxruntime" else find(name, *more)
"""


@pytest.fixture
def run(tmp_path):
    model = parse("(float[n,32] x) => (float[n,32] y) { y = MatMul(x, w) }", w=normal(32, 32))
    onnx.save(model, tmp_path / "model.onnx")

    def run(*parts):
        script = "\n".join(["import sys, dropforge", *map(textwrap.dedent, parts)])
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

    return run


@pytest.mark.parametrize("hide", ["", HIDE_ONNX_RUNTIME], ids=["installed", "not-installed"])
@pytest.mark.parametrize("way", WAYS)
def test_imports(run, way, hide):
    script = f"""
        import importlib.util
        from onnxruntime import InferenceSession
        assert importlib.util.find_spec("onnxruntime")
        from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
        from onnxruntime.capi import _pybind_state, onnxruntime_inference_collection as collection
        import onnxruntime.capi

        assert InferenceSession is collection.InferenceSession is dropforge.InferenceSession
        assert _pybind_state.SessionOptions is dropforge.SessionOptions
        assert onnxruntime.capi.onnxruntime_pybind11_state.NoSuchFile is NoSuchFile
        assert tuple(map(int, onnxruntime.__version__.split("."))) >= (1, 24)
        assert dropforge.__version__ == {dropforge.__version__!r}
        assert bool(importlib.util.find_spec("onnxruntime.quantization")) == {not hide}
        try:
            InferenceSession("absent.onnx")
        except NoSuchFile:
            sys.exit("onnxruntime_pybind11_state" in open("/proc/self/maps").read())
        sys.exit("nothing was raised")"""
    run(hide, WAYS[way], script)


@pytest.mark.parametrize(
    ("before", "way"), [("", "replace"), ("import onnxruntime", "replace"), ("", "assign")]
)
def test_a_check_reaches_the_real_one(run, before, way):
    script = """
        assert not dropforge.compile("model.onnx", check=True).comparison.failure
        real = dropforge._check.reference.onnxruntime
        assert real.InferenceSession.__module__.startswith("onnxruntime.capi")
        import onnxruntime
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        assert onnxruntime.InferenceSession is InferenceSession is dropforge.InferenceSession"""
    run(before, WAYS[way], script)


def test_a_check_says_if_there_is_no_real_one(run):
    script = """
        try:
            dropforge.compile("model.onnx", check=True)
        except dropforge.Error as error:
            sys.exit("onnxruntime cannot be imported" not in str(error))
        sys.exit("Dropforge was compared with itself")"""
    run(HIDE_ONNX_RUNTIME, WAYS["replace"], script)


def test_onnx_runtimes_quantiser_works(run):
    script = """
        import numpy as np
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
        from onnxruntime import InferenceSession
        quantiser = MatMulNBitsQuantizer("model.onnx", block_size=32)
        quantiser.process()
        assert quantiser.model.model.graph.node[0].op_type == "MatMulNBits"
        feed = {"x": np.eye(32, dtype=np.float32)}
        [w], [rounded] = (
            InferenceSession(x).run(None, feed) for x in ("model.onnx", quantiser.model.model)
        )
        assert InferenceSession is dropforge.InferenceSession
        assert 0 < abs(w - rounded).max() < 0.5"""
    run(WAYS["assign"], script)
