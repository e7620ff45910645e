"""The generated attention kernels on the simulated GPU, against PyTorch in float64."""

import numpy as np
import pytest
from attention import LOWEST, Attention, check_gradients, make_visible
from models import assert_close, normal, parse, run
from philox import dropout_mask

import dropforge

pytestmark = pytest.mark.usefixtures("stand_in")
GPU = {"target": "cuda", "gpu_arch": "sm_90", "variants": False}


def check_outputs(attention, kind, all_sizes, edit=lambda inputs: None):
    module = dropforge.compile(attention.build(), mode="training", **GPU)
    session = dropforge.Session(module, seed=7)
    for step, (b, m, n) in enumerate(all_sizes):
        inputs = attention.make_inputs(make_visible(kind, b, m, n))
        edit(inputs)
        kept = dropout_mask((b, attention.heads, m, n), attention.ratio, 7, step=step)
        expected = attention.compute(inputs, kept)[0].detach().float().numpy()
        assert_close(session.run(None, inputs), [expected], floor=0.5)


def test_large_tiles_small_tiles_and_parts():
    attention = Attention(key_heads=2, size=6, value_size=5, fill=LOWEST, ratio=0.25)
    sizes = [(22, 35, 75), (1, 21, 70), (2, 1, 700), (1, 2, 130), (2, 0, 4), (2, 3, 0)]
    check_outputs(attention, "window", sizes)


@pytest.mark.parametrize(
    "attention",
    [
        Attention(heads=1, key_heads=1, size=150, value_size=200, softcap=1.5, has_bias=True),
        Attention(has_sinks=True, fill=-np.inf, replaces=True),
        Attention(fill=-np.inf, guards_nan=True),
    ],
)
def test_each_feature(attention):
    check_outputs(attention, "left padding", [(2, 37, 37), (2, 1, 200)])


def test_a_huge_score_outweighs_a_finite_mask():
    def enlarge(inputs):
        inputs["q"], inputs["k"][1, :, -1] = abs(inputs["q"]) + 1, 1e4

    check_outputs(Attention(fill=-1e4), "right padding", [(2, 3, 120)], enlarge)


def test_hidden_tiles_are_not_read():
    attention = Attention(fill=LOWEST)
    inputs = attention.make_inputs(make_visible("window", 1, 3, 120))
    expected = attention.compute(inputs)[0].detach().float().numpy()
    inputs["v"][:, :, :64] = np.nan
    assert_close(run(attention.build(), inputs, **GPU), [expected], floor=0.5)


@pytest.mark.parametrize(
    ("attention", "kind", "sizes", "names"),
    [
        (Attention(key_heads=2, size=6, fill=LOWEST, ratio=0.25), "window", (8, 35, 105), "q k v"),
        (
            Attention(heads=1, key_heads=1, size=140, value_size=5, softcap=1.5, has_bias=True),
            "all",
            (1, 19, 35),
            "q k v bias",
        ),
    ],
)
def test_gradients(attention, kind, sizes, names):
    check_gradients(attention, kind, sizes, names.split(), **GPU)


def test_half_precision_needs_no_kernel_for_casts():
    graph = """(float16[2, 2, 9, 4] q, float16[2, 2, 9, 4] k) => (float16[] y) {
        y = Attention<is_causal=1>(q, k, k) }"""
    model = parse(graph, opset=23)
    inputs = {name: normal(2, 2, 9, 4, seed=ord(name), dtype=np.float16) for name in "qk"}
    assert_close(run(model, inputs, **GPU), run(model, inputs), 2e-3)
    text = dropforge.compile(model, emit="graph", **GPU).text
    assert "2x9x2x4xf32" in text
    assert not any("x4xf32" in line for line in text.splitlines() if "df.fused" in line)
