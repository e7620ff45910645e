"""Active dropout must come through every pass unchanged, including passes that are added later."""

import re

import pytest
from models import command, normal, parse

import dropforge

# These turn dropout into code, so the numerical tests cover them.
LOWERING = {"df-generate-kernels", "df-lower-host", "df-lower-to-llvm"}
PASSES = sorted(set(re.findall(r"--(df-[a-z-]+)", command("dropforge-opt", "--help").stdout)))

DIFFERENTIABLE = ["df-add-loss", "df-fold-batch-norm"]
# The passes below return at once unless others have run before them, and would then keep any
# dropout. So they get the IR that they require, and must change it.
REQUIREMENTS = {
    "df-add-loss": [],
    "df-choose-state-layout": ["df-add-loss"],
    "df-differentiate": DIFFERENTIABLE,
    "df-add-optimizer": [*DIFFERENTIABLE, "df-differentiate"],
    "df-check-gradients": [*DIFFERENTIABLE, "df-differentiate"],
    "df-prepack": ["df-pack-operands"],
    "df-plan-memory": ["df-fuse"],
    "df-unfuse": ["df-training-pipeline"],
    "df-outline-kernels": ["df-training-pipeline"],
}
DIFFERENTIATING = {"df-differentiate", "df-training-pipeline"}

GRAPH = """(float[n,4,6,6] x) => (float[] y) {
    c = Conv<pads=[1,1,1,1]>(x, w)
    b = BatchNormalization(c, v, v, v, v)
    first, mask = Dropout<seed=3>(b, ratio)
    twin = Dropout<seed=3>(b, ratio)
    of_constant = Dropout(row)
    s = Sum(first, twin, of_constant)
    chosen = Where(mask, s, c)
    p = MatMul(chosen, frozen)
    y = Softmax(p) }"""


@pytest.fixture(scope="module")
def graph():
    weights = {"w": normal(4, 4, 3, 3), "v": abs(normal(4)), "row": normal(6)}
    model = parse(GRAPH, ratio=abs(normal()) % 1, frozen=normal(6, 5), **weights)
    return dropforge.compile(
        model, mode="training", loss="mse", train="w", batch_norm="running", emit="import"
    ).text


def run_passes(text, *names):
    result = command("dropforge-opt", *(f"--{name}" for name in names), input=text)
    assert result.returncode == 0, result.stderr
    return result.stdout


def list_dropouts(text):
    """Each one's parameters and type."""
    text = text.replace(" {df.fusion = #df.fusion<opaque>}", "")
    return sorted(re.findall(r"df\.dropout .* (site .*)", text))


def test_the_passes_are_found():
    assert {"df-eliminate-dropout", *LOWERING, *REQUIREMENTS, *DIFFERENTIATING} < set(PASSES)


@pytest.mark.parametrize(
    "name", [*sorted(set(PASSES) - LOWERING - {"df-inference-pipeline"}), "canonicalize", "cse"]
)
def test_dropout_comes_through(graph, name):
    before = run_passes(graph, *REQUIREMENTS.get(name, []))
    after = run_passes(before, name)
    if name in REQUIREMENTS:
        assert after != before

    expected = list_dropouts(before)
    assert len(set(expected)) == 3
    if name == "df-call-libraries":
        assert after.count("df.cudnn_dropout ") == 3
        return
    if name in DIFFERENTIATING:
        # The two seeded dropouts lie after the parameter, so the backward pass repeats them.
        expected = sorted(expected + [dropout for dropout in expected if "seed 3" in dropout])
    if name == "df-outline-kernels":
        # Equal kernels share one function, as a dropout and its gradient may.
        assert set(list_dropouts(after)) == set(expected)
        return
    assert list_dropouts(after) == expected


def test_the_inference_pipeline_refuses_it(graph):
    result = command("dropforge-opt", "--df-inference-pipeline", input=graph)
    assert result.returncode != 0
    assert "use --df-training-pipeline" in result.stderr
