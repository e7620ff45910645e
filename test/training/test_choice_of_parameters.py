"""Which initializers are trained, and what the compiler says of the rest."""

import re

import numpy as np
import onnx
import pytest
from models import command, normal, parse
from onnx import numpy_helper
from trainers import compile_for_training

import dropforge


def find_trained(model, **options):
    return set(dropforge.Trainer(compile_for_training(model, "mse", **options)).gradients())


def build(nodes, **weights):
    graph = f"(float[2, 3] x) => (float[2, 3] y) {{ h = Mul(x, w)  {nodes} }}"
    return parse(graph, w=normal(3), **weights)


def test_tables_settings_and_scalars_are_left_out():
    nodes = """(float[1, 1, 2, 2] x) => (float[1, 1, 4, 4] y, float[2] other) {
        r = Resize(x, , scales)  s = Slice(causal, from, to)  m = Equal(s, zero)
        p = Mul(r, w)  q = Where(m, zero, p)  y = Mul(q, temperature)  other = Relu(unused) }"""
    model = parse(
        nodes, scales=np.float32([1, 1, 2, 2]), causal=np.tri(5, 4, dtype="f"), zero=np.float32(0),
        w=normal(4), temperature=np.float32(2), unused=normal(2), to=[4], **{"from": [0]},
    )  # fmt: skip
    report = compile_for_training(model, "mse").report
    assert re.search(r"Parameters +4 numbers in 1 tensors\n +w \[4\]", report)
    assert "causal: it is only compared" in report
    assert "unused: no gradient of the loss reaches it" in report
    assert "temperature: it is a scalar" in report
    assert find_trained(model) == find_trained(model, train="*") == {"w"}
    assert find_trained(model, train=["t*", "w"], freeze=["w"]) == {"temperature"}


QUANTISED = np.int8([[1, -2, 3], [4, 5, -6], [7, 8, 9]])
NO_WEIGHTS = {
    "scale": ("d = DequantizeLinear(q, c)  y = MatMul(h, d)", "configures an op"),
    "computed scale": ("e = Abs(c)  d = DequantizeLinear(q, e)  y = MatMul(h, d)", "configures"),
    "bound": ("m = ReduceMin<keepdims=0>(c)  y = Clip(h, m)", "configures an op"),
    "mask": ("s = Add(h, c)  y = Softmax(s)", "it is a mask"),
}


@pytest.mark.parametrize("lowest", [-np.inf, np.finfo("f").min])
@pytest.mark.parametrize("case", NO_WEIGHTS)
def test_what_is_no_weight_is_trained_only_by_name(case, lowest):
    nodes, reason = NO_WEIGHTS[case]
    model = build(nodes, q=QUANTISED, c=np.float32([0.5, 0.25, lowest if case == "mask" else 2]))
    module = compile_for_training(model, "mse")
    assert re.search(rf"Frozen +c: .*{reason}", module.report)
    assert set(dropforge.Trainer(module).gradients()) == {"w"}
    assert find_trained(model, train=["w", "c"]) == {"w", "c"}


@pytest.mark.parametrize("name", ["lifted_tensor_0", "block.lifted_tensor_12"])
def test_a_lifted_constant_is_trained_only_by_name(name):
    model = build("y = Mul(h, c)", c=normal(3, seed=1))
    model.graph.initializer[1].name = model.graph.node[1].input[1] = name
    assert find_trained(model) == find_trained(model, train="*") == {"w"}
    assert find_trained(model, train=["*", name]) == {"w", name}


KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
FOLDED = "pkg.onnxscript.optimizer.folded_from"


@pytest.mark.parametrize(
    ("key", "value", "trained"),
    [
        (KIND, "PARAMETER", {"w", "c"}),
        (KIND, "BUFFER", {"w"}),
        (KIND, "CONSTANT_TENSOR", {"w"}),
        (FOLDED, "['lifted_tensor_0', 'val_1']", {"w"}),
        (FOLDED, "['class_w']", {"w"}),
        (FOLDED, "['fc.bias', 'val_1']", {"w", "c"}),
    ],
)
def test_what_pytorchs_exporter_marks_as_constant_is_frozen(key, value, trained):
    model = build("y = Mul(h, c)", c=normal(3, seed=1))
    model.graph.value_info.add(name="c").metadata_props.add(key=key, value=value)
    add_signature(model, PARAMETER=["w", "fc.bias"])
    assert find_trained(model) == trained


def add_signature(model, **names):
    lines = [f"v: {kind} target='{name}'\n" for kind in names for name in names[kind]]
    key = "pkg.torch.export.ExportedProgram.graph_signature"
    model.graph.metadata_props.add(key=key, value="".join(lines))


def test_a_scalar_that_pytorch_lists_as_a_parameter_is_trained():
    model = build("g = Mul(h, scale)  y = Add(g, eps)", scale=np.float32(2), eps=np.float32(1e-5))
    add_signature(model, PARAMETER=["w", "scale"])
    assert find_trained(model) == {"w", "scale"}


@pytest.mark.parametrize("kept", ["PARAMETER", "BUFFER"])
def test_a_bias_that_was_merged_with_a_buffer_is_refused(kept):
    model = build("c = Sub(h, zeros)  t = Tanh(c)  y = Add(t, zeros)", zeros=np.zeros(3, "f"))
    model.graph.value_info.add(name="zeros").metadata_props.add(key=KIND, value=kept)
    names = {"PARAMETER": ["w"], "BUFFER": []}
    for kind in names:
        names[kind].append("zeros" if kind == kept else "lost")
    add_signature(model, **names)
    with pytest.raises(dropforge.Error, match="the exporter has merged"):
        find_trained(model)


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw"])
def test_a_named_parameter_with_an_infinity_trains_its_other_elements(optimizer):
    model = build("s = Add(h, c)  y = Softmax(s)", c=np.float32([0, -np.inf, 0]))
    module = compile_for_training(model, "mse", optimizer=optimizer, train=["w", "c"])
    trainer = dropforge.Trainer(module, lr=0.1)
    for _ in range(2):
        trainer.step({"x": normal(2, 3), "labels": np.eye(2, 3, dtype="f")})
    first, masked, last = trainer.parameters()["c"]
    assert first > 0 > last and masked == -np.inf


def test_naming_what_no_gradient_reaches_is_an_error():
    model = build("m = Less(h, c)  y = Where(m, h, x)", c=normal(3, seed=1))
    with pytest.raises(dropforge.Error, match=r"'c'.* cannot be trained, since it is only"):
        find_trained(model, train=["w", "c"])


def test_a_branch_that_a_constant_rules_out_has_no_parameters():
    nodes = """y = If(flag) <then_branch = one () => (p) { p = Mul(h, a) },
                            else_branch = two () => (q) { q = Mul(h, b) }>"""
    assert find_trained(build(nodes, flag=True, a=normal(3), b=normal(3))) == {"w", "a"}


def test_gains_of_one_and_biases_of_zero_are_trained():
    model = build("g = Mul(h, gain)  y = Add(g, bias)", gain=np.ones(3, "f"), bias=np.zeros(3, "f"))
    assert find_trained(model) == {"w", "gain", "bias"}


def test_biases_that_an_exporter_merged_are_refused():
    nodes = "g = Gemm(h, u, b)  c = Identity(b)  y = Gemm(g, v, c)"
    weights = {"u": normal(3, 3), "v": normal(3, 3, seed=1)}
    merged = build(nodes, b=np.zeros(3, "f"), **weights)
    with pytest.raises(dropforge.Error, match="'b' is the bias or scale of 2 layers, and all its"):
        find_trained(merged)
    assert find_trained(merged, train=["*", "b"]) == {"w", "u", "v", "b"}
    with pytest.warns(UserWarning, match="'b' is the bias or scale of 2 layers, so training keeps"):
        find_trained(build(nodes, b=normal(3), **weights))


def test_the_command_says_what_it_leaves_out(tmp_path):
    model = build(NO_WEIGHTS["scale"][0], q=QUANTISED, c=np.ones(3, "f"))
    onnx.save(model, tmp_path / "model.onnx")
    line = ["dropforge-compile", "model.onnx", "-o", "model.so", "--mode=training", "--loss=mse"]
    assert "note: model.onnx: 'c' is not trained, since" in command(*line, cwd=tmp_path).stderr
    assert command(*line, "--quiet", cwd=tmp_path).stderr == ""


@pytest.mark.parametrize(
    ("glob", "words"),
    [
        ("*q_porj*", "near names are 'l0.q_proj.w', 'l1.q_proj.w'$"),
        ("L1.V_PROJ.W", "near names are 'l1.v_proj.w'$"),
        ("v_proj", r"are 'l1.v_proj.w'; a pattern must match a whole name, as '\*v_proj\*' would"),
        ("classifier*", "the model has 'l0.q_proj.w', 'l1.q_proj.w', 'l1.v_proj.w'$"),
    ],
)
@pytest.mark.parametrize("option", ["train", "freeze"])
def test_a_glob_that_matches_nothing_lists_near_names(option, glob, words):
    model = parse("(float[2] x) => (float[2] y) { y = Sum(x, a, b, c) }", a=[1.0], b=[2.0], c=[3.0])
    for position, name in enumerate(["l0.q_proj.w", "l1.q_proj.w", "l1.v_proj.w"]):
        model.graph.initializer[position].CopyFrom(numpy_helper.from_array(normal(2), name))
        model.graph.node[0].input[position + 1] = name
    with pytest.raises(dropforge.Error, match=words):
        compile_for_training(model, "mse", **{option: [glob]})
