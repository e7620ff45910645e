"""Live dropout must come through every pass that there is, including those added later."""

import re

import pytest
from models import command, normal, parse

import dropforge

# These turn ops into code, so the numerical tests cover them.
LOWERING = {"df-lower-host", "df-lower-to-llvm"}
PASSES = sorted(set(re.findall(r"--(df-[a-z-]+)", command("dropforge-opt", "--help").stdout)))

GRAPH = """(float[n,4,6,6] x) => (float[] y, bool[] mask) {
    c = Conv<pads=[1,1,1,1]>(x, w)
    b = BatchNormalization(c, v, v, v, v)
    first, mask = Dropout<seed=3>(b, ratio)
    twin = Dropout<seed=3>(b, ratio)
    of_constant = Dropout(row)
    s = Sum(first, twin, of_constant)
    y = Softmax(s) }"""


@pytest.fixture(scope="module")
def graph():
    weights = {"w": normal(4, 4, 3, 3), "v": abs(normal(4)), "row": normal(6)}
    model = parse(GRAPH, ratio=abs(normal()) % 1, **weights)
    return dropforge.compile(model, mode="training", emit="import").text


def list_dropouts(text):
    """Each one's parameters and type."""
    text = text.replace(" {df.fusion = #df.fusion<opaque>}", "")
    return sorted(re.findall(r"df\.dropout .* (site .*)", text))


def test_the_passes_are_found():
    assert {"df-fuse", "df-eliminate-dropout", "df-training-pipeline", *LOWERING} < set(PASSES)


@pytest.mark.parametrize("name", [*sorted(set(PASSES) - LOWERING), "canonicalize", "cse"])
def test_dropout_comes_through(graph, name):
    result = command("dropforge-opt", f"--{name}", input=graph)
    if name == "df-inference-pipeline":
        assert "use --df-training-pipeline" in result.stderr
        return
    assert result.returncode == 0, result.stderr
    assert len(list_dropouts(graph)) == 3
    if name == "df-call-libraries":
        assert result.stdout.count("df.library_call cudnn_dropout(") == 3
        return
    assert list_dropouts(result.stdout) == list_dropouts(graph)
