"""`check=True`: what counts as a disagreement with ONNX Runtime, and which node is blamed."""

import dataclasses
import itertools
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from models import ints, normal, parse, run, run_onnxruntime
from onnxruntime.quantization import quantize_dynamic
from safetensors.numpy import save_file

import dropforge
from dropforge._check import compare
from dropforge._request import Request


@pytest.fixture(autouse=True)
def short_timing(monkeypatch):
    monkeypatch.setattr(compare, "_TIMING_SECONDS", 0)


@pytest.fixture
def compilations(monkeypatch):
    requests, original = [], Request.run
    monkeypatch.setattr(Request, "run", lambda x, path: requests.append(x) or original(x, path))
    return requests


def check(model, inputs=None, **options):
    return dropforge.compile(model, check=True, inputs=inputs, **options).comparison


def list_verdicts(model, inputs=None, **options):
    return [output.verdict for output in check(model, inputs, **options).outputs]


def blame(model, inputs=None, **options):
    with pytest.raises(dropforge.Error, match="disagree, first at node") as error:
        check(model, inputs, **options)
    assert error.value.code == "disagreement"
    return error.value


def chain(count, first, last, op="Sin"):
    names = [first, *(f"{last}{at}" for at in range(count - 1)), last]
    return " ".join(f"{y} = {op}({x})" for x, y in itertools.pairwise(names))


def test_the_difference_is_the_real_one(target, capsys):
    model = parse("(float[n,300] x) => (float[] y) { y = MatMul(x, w) }", w=normal(300, 40))
    inputs = {"x": normal(5, 300)}
    comparison = check(model, inputs)
    (output,) = comparison.outputs
    difference = abs(run(model, inputs)[0] - run_onnxruntime(model, inputs)[0]).max()
    assert (output.name, output.verdict, output.difference) == ("y", "agrees", difference)
    assert comparison.seconds > 0 and comparison.reference_seconds > 0
    assert capsys.readouterr().out == f"{comparison}\n"


# ONNX Runtime truncates interpolated integers, where Dropforge rounds them.
RESIZE = """pixels = Cast<to = 6>(scaled)
    [resize] large = Resize<mode = "linear">(pixels, , scales)  wide = Cast<to = 1>(large)"""
RESIZING = {"scales": np.float32([1, 3]), "gain": np.float32(50)}


def test_one_more_compilation_finds_the_node(compilations):
    graph = f"""(float[4,9] x) => (float[] y, float[] fine) {{ {chain(20, "x", "fine")}
        scaled = Mul(fine, gain)  {RESIZE}  {chain(20, "wide", "y")} }}"""
    model = parse(graph, **RESIZING)
    model.graph.node.reverse()
    error = blame(model)
    assert error.node == "resize" and "(Resize)" in str(error) and "'large'" in str(error)
    assert len(compilations) == 2


@pytest.mark.parametrize("options", [{"quantize": "int4"}, {"precision": "bfloat16"}], ids=str)
def test_low_precision_does_not_hide_a_fault(options):
    graph = (
        f"(float[4,128] x) => (float[] wide) {{ p = MatMul(x, w)  scaled = Mul(p, gain) {RESIZE} }}"
    )
    assert blame(parse(graph, w=normal(128, 64), **RESIZING), **options).node == "resize"


def test_another_shape():
    model = parse("(float x) => (int64[] y) { a = Abs(x)  [find] b = NonZero(a)  y = Neg(b) }")
    error = blame(model)
    assert error.node == "find" and "[0, 1], where ONNX Runtime's is int64 [1, 1]" in str(error)


def test_a_fault_in_a_subgraph_is_its_nodes():
    graph = f"""(float[4,9] x, bool c) => (float[] y) {{ scaled = Mul(x, gain)
        [choose] y = If(c) <then_branch = a () => (float[] same) {{ same = Neg(x) }},
                            else_branch = b () => (float[] wide) {{ {RESIZE} }}> }}"""
    inputs = {"x": normal(4, 9), "c": np.array(False)}
    assert blame(parse(graph, **RESIZING), inputs).node == "choose"


@pytest.mark.parametrize(
    "node",
    [
        "y = ArgMax<axis = 1>(p)",
        "y = Round(p)",
        "y = Sin(p)",
        "z = Round(p)  k = Cast<to = 7>(z)  b = Mod(k, two)  y = NonZero(b)",
    ],
)
def test_a_magnified_rounding_error_is_no_fault(node):
    w = abs(normal(2000, 64))
    if "ArgMax" in node:  # Each column sums the same terms in another order.
        w = np.stack([np.random.default_rng(at).permutation(w[:, 0]) for at in range(64)], 1)
    graph = f"(float[n,2000] x) => (y) {{ p = MatMul(x, w)  [magnifier] {node} }}"
    model = parse(graph, w=w, two=np.int64(2))
    x = np.ones((1000, 2000), np.float32) + abs(normal(1000, 1)) / 10
    comparison = check(model, {"x": x}, optimize=False)
    assert [output.verdict for output in comparison.outputs] == ["rounding"]
    assert comparison.node == "magnifier"


def replace_in_modules(monkeypatch, change):
    """Makes the compiler faulty, by letting `change` edit each model that it is given."""
    original = Request.run

    def run_changed(request, path):
        model = onnx.load_from_string(request.contents or Path(request.path.decode()).read_bytes())
        change(model.graph)
        return original(dataclasses.replace(request, contents=model.SerializeToString()), path)

    monkeypatch.setattr(Request, "run", run_changed)


def test_a_fault_that_needs_fusion(compilations, monkeypatch):
    def break_if_fused(graph):
        for node in graph.node:
            if node.name == "fused" and "a" not in [output.name for output in graph.output]:
                node.op_type = "Abs"

    replace_in_modules(monkeypatch, break_if_fused)
    graph = f"""(float[50] x) => (float[] y) {{
        {chain(40, "x", "a")}  [fused] b = Relu(a)  {chain(23, "b", "y")} }}"""
    error = blame(parse(graph))
    assert error.node == "fused" and "only when it is optimised together" in str(error)
    assert len(compilations) <= 9


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("Relu", "Sqrt", "differ in being NaN"),
        ("Round", "Floor", "largest difference 1,"),
        ("Sign", "IsNaN", "it is bool [5000], where ONNX Runtime's is float32 [5000]"),
    ],
)
def test_wrong_kernels(monkeypatch, right, wrong, message):
    def swap(graph):
        for node in graph.node:
            node.op_type = wrong if node.op_type == right else node.op_type

    replace_in_modules(monkeypatch, swap)
    error = blame(parse(f"(float[5000] x) => (y) {{ a = Neg(x)  y = {right}(a) }}"))
    assert error.node == "y" and message in str(error)


def layers(element="float", dtype=np.float32):
    nodes = " ".join(f"p{at} = MatMul(x{at}, w{at})  x{at + 1} = Tanh(p{at})" for at in range(6))
    weights = {f"w{at}": (normal(128, 128, seed=at) / 6).astype(dtype) for at in range(6)}
    return parse(f"({element}[64,128] x0) => ({element}[64,128] x6) {{ {nodes} }}", **weights)


@pytest.mark.parametrize(
    "options",
    [
        {"quantize": "int8"},
        {"quantize": "int4"},
        {"precision": "bfloat16"},
        {"precision": "float16"},
    ],
    ids=str,
)
def test_lower_precision_is_rounding(options):
    comparison = check(layers(), **options)
    assert (comparison.outputs[0].verdict, comparison.node) == ("rounding", "p0")


def test_an_outlier_makes_quantisation_coarse():
    x = normal(4, 128)
    x[:, 0] = 1000.1
    w = normal(128, 64)
    w[0] = 0
    model = parse("(float[4,128] x) => (float[] y) { y = MatMul(x, w) }", w=w)
    assert list_verdicts(model, {"x": x}, quantize="int8") == ["rounding"]


def test_files_of_low_precision(tmp_path):
    assert list_verdicts(layers("float16", np.float16))[0] in ("agrees", "rounding")
    quantize_dynamic(layers(), tmp_path / "int8.onnx")
    assert list_verdicts(tmp_path / "int8.onnx")[0] in ("agrees", "rounding")


@pytest.mark.parametrize(
    ("node", "options", "verdict"),
    [
        ("y = RandomNormalLike(x)", {}, "random"),
        ("r = RandomNormalLike(x)  z = Sub(x, x)  y = Mul(r, z)", {}, "agrees"),
        ("y = Dropout(x)", {}, "agrees"),
        ("y = Dropout(x)", {"dropout": "always"}, "random"),
        ("y = Dropout(x, half, on)", {"mode": "training"}, "random"),
        ("y = Dropout(x, half, on)", {"mode": "inference"}, "agrees"),
    ],
)
def test_random_outputs(node, options, verdict):
    graph = f"(float[100] x) => (float[] y, float[] other) {{ {node}  other = Neg(x) }}"
    model = parse(graph, half=np.float32(0.5), on=np.array(True))
    assert list_verdicts(model, **options) == [verdict, "agrees"]


def test_running_statistics():
    graph = """(float[4,3] x) => (float[] y) {
        y, m, v = BatchNormalization<training_mode = 1>(x, s, b, mean, variance) }"""
    model = parse(graph, s=normal(3), b=normal(3), mean=normal(3), variance=normal(3) ** 2)
    assert list_verdicts(model, mode="inference") == ["agrees"]


def test_unusual_values():
    graph = """(float[n,3] x, seq(float[2]) s, bfloat16[4] h, float[0] none)
        => (float[] nans, seq(float[]) rows, seq(float[]) t, bfloat16[] g, float[] empty,
            optional(float[]) absent) {
        nans = Log(x)  rows = SplitToSequence(x)  t = SequenceErase(s)  g = Identity(h)
        empty = Neg(none)  absent = Optional<type = float[2]>() }"""
    comparison = check(parse(graph))
    assert [output.verdict for output in comparison.outputs] == ["agrees"] * 6
    assert "empty in both" in comparison.outputs[4].text
    h = normal(4).astype(ml_dtypes.bfloat16)
    inputs = {"x": [[-1.0] * 3], "s": normal(3, 2), "h": h, "none": []}
    assert "all NaN in both" in check(parse(graph), inputs).outputs[0].text


def test_options_that_change_the_model(tmp_path):
    graph = """(float[a,b] x, float[c] v, int64[1] axes) => (float[] y, float[] z) {
        p = Mul(x, w)  y = ReduceSum(p, axes)  z = Neg(v) }"""
    save_file({"w": normal(2000, seed=1)}, tmp_path / "w.safetensors")
    comparison = check(
        parse(graph, w=normal(2000)),
        dims={"a": 3, "b": 2000},
        shapes={"v": [7]},
        constants={"axes": [0]},
        weights=tmp_path / "w.safetensors",
    )
    assert [output.verdict for output in comparison.outputs] == ["agrees"] * 2
    assert "x: float32 [3, 2000], random" in comparison.text and "v: float32 [7]" in comparison.text


def test_the_search_has_external_weights_and_constants(tmp_path):
    graph = f"""(float[4,128] x, float[2] scales) => (float[] wide) {{
        p = MatMul(x, w)  scaled = Mul(p, gain)  {RESIZE} }}"""
    model = parse(graph, w=normal(128, 64), gain=RESIZING["gain"])
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert blame(tmp_path / "m.onnx", constants={"scales": RESIZING["scales"]}).node == "resize"


def test_random_inputs_suit_a_decoder():
    graph = """(int64[batch,seq] input_ids, int64[batch,total] attention_mask,
                int64[batch,seq] position_ids, float[batch,1,past,4] past_key) => (float[] y) {
        t = Gather(tokens, input_ids)  p = Gather(positions, position_ids)  e = Add(t, p)
        new = Unsqueeze(e, one)  keys = Concat<axis = 2>(past_key, new)
        m = Cast<to = 1>(attention_mask)  y = MatMul(m, keys) }"""
    comparison = check(parse(graph, tokens=normal(3, 4), positions=normal(64, 4), one=ints(1)))
    assert comparison.outputs[0].verdict == "agrees"
    assert "attention_mask: int64 [1, 40]" in comparison.text


def test_inputs_that_onnx_runtime_refuses():
    graph = "(float[n] x) => (float[] y) { y = Reshape(x, shape) }"
    model = parse(graph, shape=ints(7, 11))
    with pytest.raises(dropforge.Error, match=r"no random inputs suit the model.*Reshape"):
        check(model)
    with pytest.raises(dropforge.Error, match="requires n == 77"):
        check(model, {"x": normal(5)})
    with pytest.raises(dropforge.Error, match="no input named 'y'"):
        check(model, {"y": normal(77)})
    assert list_verdicts(model, {"x": normal(77)}) == ["agrees"]


def test_a_model_that_onnx_runtime_lacks_a_kernel_for():
    with pytest.raises(dropforge.Error, match=r"nothing was compared.*cannot load") as error:
        check(parse("(bfloat16[4] x) => (bfloat16[4] y) { y = Atanh(x) }", opset=22))
    assert error.value.code == "check-failed"


def test_refusals_come_before_compiling(compilations, monkeypatch):
    model = layers()
    for options in ({"emit": "dot"}, {"mode": "training", "loss": "mse"}):
        with pytest.raises(dropforge.Error, match=r"checked|check takes"):
            check(model, **options)
    with pytest.raises(dropforge.Error, match="inputs needs check=True"):
        dropforge.compile(model, inputs={})
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(dropforge.Error, match="pip install onnxruntime"):
        check(model)
    assert not compilations
