"""The real cuDNN plans each kind of graph for each generation of GPU, and compiles its kernels."""

import re

import numpy as np
import pytest
from attention import LOWEST, Attention, make_visible, round_heads
from models import make_inputs, normal, parse
from onnx import TensorProto

import dropforge

pytestmark = pytest.mark.parametrize("architecture", [80, 86, 90, 100, 120])
BFLOAT16, FLOAT16 = TensorProto.BFLOAT16, TensorProto.FLOAT16
TRAINING = {"mode": "training", "loss": "mse"}


@pytest.fixture
def plans(stand_in, architecture, tmp_path, monkeypatch):
    """A function that lists the plans of a kind that have been made."""
    monkeypatch.setenv("STAND_IN_ARCHITECTURE", str(architecture))
    monkeypatch.setenv("STAND_IN_PLANS_ONLY", "1")
    monkeypatch.setenv("STAND_IN_LOG", str(tmp_path / "log"))
    return lambda kind: re.findall(f"planned an? {kind}: (.*)", (tmp_path / "log").read_text())


def compile_for_sm_80(model, **options):
    return dropforge.compile(model, target="cuda", gpu_arch="sm_80", **options)


def bottleneck(axes):
    """A stem and a block of ResNet. Each convolution has another epilogue."""
    ones, size = f"[{', '.join(['1'] * 2 * axes)}]", ", 16" * axes
    nodes = f"""(float[4, 3{size}] x) => (float[4, 64{size}] y) {{
        a = Conv<pads={ones}>(x, stem, b)  r = Relu(a)  c = Conv(r, point)  s = Relu(c)
        d = Conv<pads={ones}>(s, wide, b)  e = Conv<pads={ones}>(d, wide, b)  t = Add(e, s)
        f = Conv(t, point, b)  u = Add(f, r)  y = Relu(u) }}"""
    shapes = {"stem": (64, 3, *[3] * axes), "wide": (64, 64, *[3] * axes), "b": (64,)}
    shapes["point"] = (64, 64, *[1] * axes)
    return parse(nodes, **{name: normal(*shape) for name, shape in shapes.items()})


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("precision", ["tf32", "float16", "bfloat16"])
def test_an_engine_takes_each_epilogue(precision, axes, plans):
    model = bottleneck(axes)
    options = {"tf32": True} if precision == "tf32" else {"precision": precision}
    dropforge.Session(compile_for_sm_80(model, **options)).run(None, make_inputs(model))
    assert [plan.rsplit(",", 1)[0] for plan in plans("convolution")] == [
        "4 operations, compiled",
        "3 operations, compiled",
        "2 operations, precompiled",
        "3 operations, precompiled",
        "5 operations, compiled",
    ]


@pytest.mark.filterwarnings("ignore:.*keeps them tied")
@pytest.mark.parametrize("options", [{}, {"tf32": True}, {"precision": "bfloat16"}])
def test_the_gradients_of_convolutions(options, plans):
    model = bottleneck(2)
    trainer = dropforge.Trainer(compile_for_sm_80(model, **TRAINING, **options))
    trainer.backward(make_inputs(model) | {"labels": normal(4, 64, 16, 16)})
    # Beside the forward plans, there are two for the filters and one for the images.
    assert len(plans("convolution")) == (8 if options else 5)


def test_true_float32_converts_no_layout(plans):
    model = bottleneck(2)
    dropforge.Session(compile_for_sm_80(model)).run(None, make_inputs(model))
    workspaces = [int(plan.split()[-1]) for plan in plans("convolution")]
    assert len(workspaces) == 2 and max(workspaces) < make_inputs(model)["x"].nbytes


@pytest.mark.parametrize(
    ("attention", "sizes", "half"),
    [
        (Attention(size=64, value_size=64), (2, 128, 128), BFLOAT16),
        (Attention(size=128, value_size=128, key_heads=1, has_bias=True), (2, 50, 77), BFLOAT16),
        (Attention(size=8, value_size=72, key_heads=2, fill=LOWEST, ratio=0.5), (3, 9, 9), FLOAT16),
        (Attention(ratio=0.5), (2, 1, 1), BFLOAT16),
        (Attention(fill=-np.inf, guards_nan=True), (2, 1, 300), BFLOAT16),
    ],
)
def test_attention_and_its_gradient(attention, sizes, half, plans):
    inputs = attention.make_inputs(make_visible("all", *sizes))
    model = attention.build(("q", (1,)), ("k", (1,)), ("v", (1,)))
    module = compile_for_sm_80(round_heads(model, half), train=["*_shift"], **TRAINING)
    labels = normal(sizes[0], attention.heads, sizes[1], attention.value_size)
    dropforge.Trainer(module).backward(inputs | {"labels": labels})
    assert len(plans("attention")) == 2


def test_causal_attention_and_its_gradient(plans):
    nodes = """(float[2, 4, n, 64] x) => (float[2, 4, n, 64] y) {
        q = MatMul(x, w)  y = Attention<is_causal=1>(q, q, q) }"""
    model = parse(nodes, 23, w=normal(64, 64))
    options = {"precision": "bfloat16", **TRAINING}
    assert "{causal}" in compile_for_sm_80(model, emit="graph", **options).text
    x = normal(2, 4, 200, 64)
    dropforge.Trainer(compile_for_sm_80(model, **options)).backward({"x": x, "labels": x})
    assert len(plans("attention")) == 2
