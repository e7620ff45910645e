"""Libraries that use ONNX Runtime give the same results with Dropforge in its place."""

import pickle
import shutil
import subprocess
from functools import cache

import library_examples
import numpy as np
import pytest
from library_examples import LINES, PLUGIN
from models import BUILD

PYTHON = BUILD / "libraries" / "bin" / "python"
NAME_A_PROVIDER = ["fastembed", "optimum", "sentence_transformers"]
LIBRARIES = [
    *("piper", "silero_vad", "faster_whisper", "magika", "rapidocr", "rapidocr_onnxruntime"),
    *NAME_A_PROVIDER,
]
# Piper's samples are rounded to 16 bits, and its decoder amplifies differences in rounding. One of
# Magika's scores in ONNX Runtime is 1.2e-4 from its value in float64.
TOLERANCES = {"audio": 2e-3, "scores": 5e-4}


@pytest.fixture(scope="module")
def run_example(tmp_path_factory):
    """Returns a library's results, and the engines that computed them."""
    assert PYTHON.exists(), "scripts/test --full installs the libraries"
    folders = {}

    @cache
    def run(library, route):
        folder = folders[library, route] = tmp_path_factory.mktemp(f"{library}-{route}")
        if library in ("silero_vad", "faster_whisper", "magika"):
            run("piper", "onnxruntime")
            shutil.copy(folders["piper", "onnxruntime"] / "speech.wav", folder)
        subprocess.run([PYTHON, library_examples.__file__, library, route, folder], check=True)
        return pickle.loads((folder / "results.pickle").read_bytes())

    return run


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert len(value) > 0, name
        if isinstance(value, np.ndarray):
            tolerance = TOLERANCES.get(name, 1e-4)
            np.testing.assert_allclose(found[name], value, 0, tolerance, err_msg=name, strict=True)
        else:
            assert found[name] == value


@pytest.mark.parametrize("route", ["replace", "assign"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_in_place_of_onnx_runtime(run_example, library, route):
    expected, theirs = run_example(library, "onnxruntime")
    found, ours = run_example(library, route)
    assert (theirs, ours) == ({"CPUExecutionProvider"}, {"Dropforge"})
    assert_same(found, expected)
    if "texts" in found:
        assert "".join(found["texts"]).replace(" ", "") == "".join(LINES).replace(" ", "")


@pytest.mark.parametrize("library", NAME_A_PROVIDER)
def test_through_the_plugin(run_example, library):
    found, engines = run_example(library, "plugin")
    assert engines == {PLUGIN}
    assert_same(found, run_example(library, "onnxruntime")[0])
