"""Each op, each pass and each verifier's message has a lit test."""

import re

import pytest
from models import ROOT

DEFINITIONS = ROOT / "include" / "dropforge"
LIT_FILES = sorted((ROOT / "test").rglob("*.mlir"))


def find_all(pattern, paths):
    found = {match for path in paths for match in re.findall(pattern, path.read_text())}
    assert found, pattern
    return sorted(found)


def list_messages():
    """The longest run of fixed text in each error that the dialect's code emits."""
    calls = find_all(r'emit(?:Op)?Error\([^;"]*("[^;]*")[^;"]*;', (ROOT / "lib/IR").rglob("*.cpp"))
    return sorted({max(re.findall(r'"([^"]*)"', call), key=len).strip() for call in calls})


@pytest.mark.parametrize(
    "op", find_all(r'def DF_\w+Op\s+: DF_\w+<"(\w+)"', DEFINITIONS.glob("IR/Ops/*.td"))
)
def test_each_op_is_printed_and_parsed(op):
    assert op in find_all(r"CHECK.*?df\.(\w+)", (ROOT / "test/IR/Ops").glob("*.mlir"))


@pytest.mark.parametrize(
    "name", find_all(r'(?:DF_Pass<"|Pass<"df-)([\w-]+)"', DEFINITIONS.rglob("*.td"))
)
def test_each_pass_has_a_file_of_its_name(name):
    texts = (path.read_text() for path in LIT_FILES if path.stem == name)
    assert any(f"--df-{name}" in x.replace("%{generate}", "--df-generate-kernels") for x in texts)


def test_each_message_of_a_verifier_is_expected_somewhere():
    expected = "\n".join(find_all(r"expected-error.*|// [A-Z-]+:.*", LIT_FILES))
    assert [message for message in list_messages() if message not in expected] == []
