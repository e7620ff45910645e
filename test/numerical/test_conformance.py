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
    """Fixes the seed, so that a test of random numbers cannot pass by chance."""

    @classmethod
    def prepare(cls, model, device="CPU", **options):
        return super().prepare(model, device, seed=0, threads=1, **options)

    @classmethod
    def supports_device(cls, device):
        return device == "CPU"  # The `target` fixture chooses what is compiled for.


DATA = Path(onnx.backend.test.__file__).parent / "data"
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


def choose_node_tests_for_cuda():
    """The node tests that CI runs on the simulated GPU: one for each op and set of element types.

    The others vary attributes, or spell an op as the body of its function. That mostly tests the
    importer, which the targets share.
    """
    chosen = {}
    for name in sorted(set(NODE_TESTS) - EXPECTED_FAILURES.keys()):
        if "_expanded" not in name:
            graph = onnx.load(DATA / "node" / name / "model.onnx").graph
            types = [value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)]
            chosen.setdefault((graph.node[-1].op_type, *types), name)
    return set(chosen.values())


def list_cases():
    only_in_full = set(NODE_TESTS) - choose_node_tests_for_cuda()
    for name in CASES:
        marks = [pytest.mark.cpu_only] * (name in NETWORKS)
        marks += [pytest.mark.cuda_in_full] * (name in only_in_full)
        yield pytest.param(name, marks=marks)


@pytest.mark.parametrize("name", list(list_cases()))
def test_onnx(name, monkeypatch, tmp_path):
    monkeypatch.setenv("ONNX_MODELS", str(tmp_path))
    case = CASES[name](f"{name}_cpu")
    if name not in EXPECTED_FAILURES:
        case.debug()
        return
    # An expected failure must still fail, and with the message that goes with its reason.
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
    path = DATA / "light" / "light_vgg19.onnx"
    assert dropforge.compile(path, emit="import").text.count("df.dropout") == 2
    assert "dropout" not in dropforge.compile(path, emit="graph").text
