"""ONNX's own back-end tests, through `dropforge.backend` and ONNX's runner."""

import re
from pathlib import Path

import onnx.backend.test
import pytest
from expected_failures import FAILURES

import dropforge

pytestmark = [
    pytest.mark.usefixtures("target"),
    pytest.mark.filterwarnings("ignore:.*in training mode", "ignore:.*weights as inputs"),
]


class SeededBackend(dropforge.backend.Backend):
    """So that a test of random numbers cannot pass by chance."""

    @classmethod
    def prepare(cls, model, device="CPU", **options):
        return super().prepare(model, device, seed=0, threads=1, **options)

    @classmethod
    def supports_device(cls, device):
        return device == "CPU"  # The `target` fixture chooses what is compiled for.


SUITES = onnx.backend.test.BackendTest(SeededBackend).test_cases
CASES = {
    method.removesuffix("_cpu"): suite
    for suite in SUITES.values()
    for method in vars(suite)
    if method.endswith("_cpu")
}
NODE_TESTS = [name for name, suite in CASES.items() if suite is SUITES["OnnxBackendNodeModelTest"]]
NETWORKS = [name for name, suite in CASES.items() if suite is SUITES["OnnxBackendRealModelTest"]]

EXPECTED_FAILURES = {name: group for group in FAILURES for name in group.tests.split()}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.cpu_only] * (name in NETWORKS)) for name in CASES],
)
def test_onnx(name, monkeypatch, tmp_path):
    monkeypatch.setenv("ONNX_MODELS", str(tmp_path))
    case = CASES[name](f"{name}_cpu")
    if name not in EXPECTED_FAILURES:
        case.debug()
        return
    # It must fail, and in the way that its reason explains.
    group = EXPECTED_FAILURES[name]
    with pytest.raises(
        (dropforge.Error, AssertionError, TypeError), match=re.escape(group.message)
    ):
        case.debug()
    pytest.xfail(group.reason)


def test_the_expected_failures_exist_and_are_as_many_as_the_docs_say():
    assert EXPECTED_FAILURES.keys() <= CASES.keys()
    passing = len(set(NODE_TESTS) - EXPECTED_FAILURES.keys())
    docs = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
    assert f"{passing:,} of the {len(NODE_TESTS):,}" in docs


def test_vgg19_has_dropout_only_before_the_passes():
    path = Path(onnx.backend.test.__file__).parent / "data" / "light" / "light_vgg19.onnx"
    assert dropforge.compile(path, emit="import").text.count("df.dropout") == 2
    assert "dropout" not in dropforge.compile(path, emit="graph").text
