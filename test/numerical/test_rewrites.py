"""Kinds of fault that optimisers are known for, each with its neighbours.

Every graph runs with the rewrites and without them. Each also runs with all of its intermediate
values as outputs, and inside a branch and a loop, which capture its inputs and weights.
"""

import re

import numpy as np
import pytest
from models import check, compare, make_inputs, normal, parse, run, run_reference

pytestmark = pytest.mark.usefixtures("target")

WEIGHTS = {
    "filter": normal(4, 4, 3), "grouped": normal(4, 2, 3), "square": normal(6, 6), "row": normal(6),
    "column": normal(4, 1), "gain": normal(4, seed=1), "bias": normal(4, seed=2),
    "mean": normal(4, seed=3), "variance": abs(normal(4, seed=4)), "rows": [-1, 0, -3],
    "half": np.float32(0.5), "one": np.float32(1), "root": np.float32(2**0.5),
    "small": np.float32(1e-3), "lowest": np.float32([[0], [-1e30], [0], [0]]),
    "zero": np.float32(0),
    "first": [1], "last": [-1], "both": [1, 2], "none": np.zeros(0, np.int64),
    "pads": [0, 0, 1, 0, 0, 1], "scales": np.float32([1, 1, 1.7]), "off": np.False_, "on": np.True_,
}  # fmt: skip


def norm(x, output="y"):
    return f"{output} = BatchNormalization<epsilon=0.1>({x}, gain, bias, mean, variance)"


def layer_norm(axes, gain, spread=None):
    return f"""m = ReduceMean(x, {axes})  c = Sub(x, m)  s = Mul(c, c)
        v = ReduceMean(s, {spread or axes})  e = Add(v, small)  d = Sqrt(e)  q = Div(c, d)
        y = Mul(q, {gain})"""


def gelu(scale="root", offset="one", gated="x"):
    return f"""t = Tanh(x)  d = Div(x, {scale})  e = Erf(d)  g = Add(e, {offset})
        m = Mul({gated}, g)  y = Mul(m, half)"""


def attention(axis, scale, mask="zero"):
    return f"""k = Transpose<perm=[0, 2, 1]>(x)  p = MatMul(x, k)  s = Mul(p, {scale})
        m = Add(s, {mask})  w = Softmax<axis={axis}>(m)  y = MatMul(w, x)"""


GRAPHS = {
    "attention over queries": attention(1, "half"),
    "attention with a scale for each row": attention(2, "column"),
    "attention with a fully masked row": attention(2, "half", "lowest"),
    "same padding with a stride": 'a = Conv<auto_pad="SAME_LOWER", strides=[2]>(x, filter)'
    '  y = MaxPool<auto_pad="SAME_UPPER", strides=[2], kernel_shape=[2]>(a)',
    "an average that overhangs": "y = AveragePool<kernel_shape=[4], strides=[3], pads=[1, 1],"
    " ceil_mode=1, count_include_pad=1>(x)",
    "a window that would start in padding": "y = MaxPool<kernel_shape=[2], strides=[4],"
    " pads=[1, 1], ceil_mode=1>(x)",
    "zeros and then a maximum": "p = Pad(x, pads)  y = MaxPool<kernel_shape=[2]>(p)",
    "zeros and then an average": (
        "p = Pad(x, pads)  y = AveragePool<kernel_shape=[2], pads=[1, 0]>(p)"
    ),
    "a grouped convolution and a norm": f"c = Conv<group=2>(x, grouped, bias)  {norm('c')}",
    "a transposed convolution and a norm": f"c = ConvTranspose(x, filter, bias)  {norm('c')}",
    "a norm of a weight that others read": f"""a = Conv(x, filter, bias)  {norm("a", "b")}
        c = Conv(x, filter, bias)  d = Conv(x, filter)  {norm("d", "e")}  y = Sum(b, c, e)""",
    "a norm whose input is read again": f"c = Conv(x, filter)  {norm('c', 'b')}  y = Mul(b, c)",
    "a norm across a matmul's rows": f"m = MatMul(x, square)  {norm('m')}",
    "a norm after a bias for each pixel": f"""c = Conv<pads=[1, 1]>(x, filter)  a = Add(c, row)
        {norm("a")}""",
    "one weight in three layouts": """f = Flatten<axis=2>(x)  a = Gemm(f, square)
        b = Gemm<transB=1>(a, square)  g = Gather(square, rows)  y = Gemm<transB=1>(b, g)""",
    "a dropout's mask": "d, m = Dropout(x, , off)  f = Cast<to=1>(m)  y = Add(d, f)",
    "a dropout of nothing": "a = Dropout(x, zero, on)  b = Dropout(a)  y = Identity(b)",
    "gelu": gelu(),
    "gelu with another scale": gelu(scale="half"),
    "gelu with another offset": gelu(offset="half"),
    "gelu that gates something else": gelu(gated="t"),
    "layer norm": layer_norm("last", "row"),
    "layer norm with a gain for each row": layer_norm("last", "column"),
    "layer norm of the middle axis": layer_norm("first", "column"),
    "layer norm of two axes": layer_norm("both", "row"),
    "layer norm with the variance of another axis": layer_norm("last", "row", "first"),
    "softmax with the sum of another axis": """m = ReduceMax(x, last)  c = Sub(x, m)  e = Exp(c)
        s = ReduceSum(e, first)  y = Div(e, s)""",
    "reductions of no axes": """a = ReduceSum<noop_with_empty_axes=1>(x, none)
        b = ReduceMax(x, none)  y = Add(a, b)""",
    "an empty piece of a shape": """s = Shape(x)  e = Slice(s, first, first)
        t = Concat<axis=0>(e, s, e)  z = Slice(x, first, first, last)  c = Concat<axis=2>(z, x)
        y = Reshape(c, t)""",
    "a fractional scale": 'a = Resize<mode="linear">(x, , scales)  y = Resize(a, , scales)',
    "transposes around a softmax": """a = Transpose<perm=[1, 2, 0]>(x)  b = Softmax<axis=1>(a)
        c = Transpose<perm=[1, 0, 2]>(b)  d = Add(c, column)  e = ReduceMax(d, first)
        y = Transpose<perm=[2, 0, 1]>(e)""",
    "transposes that differ": """a = Conv(x, filter)  b = Transpose<perm=[0, 2, 1]>(a)
        c = Sub(a, b)  y = CumSum(c, axis)""",
}


def list_names(nodes):
    defined = re.findall(r"(?:^|\s)(\w+(?:, \w+)?) = ", nodes)
    return [name for names in defined for name in names.split(", ")]


def build(nodes, outputs, opset=21):
    used = {name: value for name, value in WEIGHTS.items() if re.search(rf"\b{name}\b", nodes)}
    model = parse(
        f"(float[n, 4, 6] x, bool flag) => () {{ {nodes} }}", opset, axis=np.int64(1), **used
    )
    for name in outputs:
        model.graph.output.add(name=name)
    return model


def nest(nodes):
    return f"""all = Loop(axis, flag) <body = b (int64 i, bool go) => (bool again, float[] out) {{
        again = Identity(go)
        out = If(flag) <then_branch = t () => (float[] y) {{ {nodes} }},
                        else_branch = e () => (float[] y) {{ {nodes} }}> }}>"""


@pytest.mark.parametrize("form", ["alone", "exposed", "nested"])
@pytest.mark.parametrize("name", GRAPHS)
def test_graph(name, form):
    nodes = GRAPHS[name]
    outputs = {"alone": ["y"], "exposed": list_names(nodes), "nested": ["all"]}[form]
    model = build(nest(nodes) if form == "nested" else nodes, outputs)
    compare(model, make_inputs(model, n=2) | {"flag": np.array(True)}, tolerance=1e-4)


@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        ('y = Conv<auto_pad="SAME_UPPER", dilations=[2]>(x, filter)', 21),
        ("y = ReduceSumSquare<noop_with_empty_axes=1>(x)", 21),
        ("y, m, v = BatchNormalization<training_mode=1>(x, gain, bias, mean, variance)", 15),
    ],
)
@pytest.mark.filterwarnings("ignore:.*in training mode")
def test_what_onnx_runtime_refuses_or_gets_wrong(nodes, opset):
    model = build(nodes, ["y"], opset)
    compare(model, make_inputs(model, n=2), reference=run_reference)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
def test_rows_before_opset_13_span_all_later_axes(op):
    model = build(f"y = {op}(x)", ["y"], 11)
    compare(model, make_inputs(model, n=2))


@pytest.mark.filterwarnings("ignore:.*weights as inputs")
def test_a_weight_that_an_input_overrides_is_read_by_every_rewrite():
    nodes = f"c = Conv(x, filter)  {norm('c', 'b')}  y = MatMul(b, w)"
    graph = f"(float[2, 4, 6] x, float[4, 4, 3] filter, float[4, 3] w) => (float[] y) {{ {nodes} }}"
    weights = {name: WEIGHTS[name] for name in ("filter", "gain", "bias", "mean", "variance")}
    model = parse(graph, w=normal(4, 3), **weights)
    compare(model, make_inputs(model), {"x": normal(2, 4, 6)})


def test_names_that_differ_only_in_punctuation():
    model = parse(
        "(float[n] a, float[n] b) => (float[] c, float[] d) { c = Sub(a, b) d = NonZero(c) }"
    )
    names = {"a": "x.0", "b": "x/0", "c": 'y "%\n', "d": "y_\u00e9"}
    for value in [*model.graph.input, *model.graph.output]:
        value.name = names[value.name]
    for node in model.graph.node:
        node.input[:], node.output[:] = (
            [names[n] for n in own] for own in (node.input, node.output)
        )
    y, where = run(model, {"x.0": np.float32([3, 1]), "x/0": np.float32([1, 1])})
    assert (y.tolist(), where.tolist()) == ([2, 0], [[0]])


@pytest.mark.parametrize(
    "norm",
    [
        "n = InstanceNormalization(c, gain, bias)",
        "n = GroupNormalization<num_groups=4>(c, gain, bias)",
        """shape = Shape(c)  g = Reshape(c, grouped)  i = InstanceNormalization(g, ones, zeros)
           n = Reshape(i, shape)""",
    ],
)
def test_a_norm_between_convolutions_keeps_the_channels_last(norm, target):
    graph = f"""(float[b,3,h,w] x) => (float[] y) {{
        c = Conv(x, first, offset)  {norm}  r = Relu(n)  y = Conv(r, second) }}"""
    weights = {"first": normal(40, 3, 1, 1), "second": normal(2, 40, 1, 1)}
    weights |= {"offset": normal(40) + 30, "gain": normal(40, seed=1), "bias": normal(40, seed=2)}
    weights |= {"grouped": [0, 4, -1], "ones": np.ones(4, "f"), "zeros": np.zeros(4, "f")}
    model = parse(graph, **weights)
    sizes = [{"b": 2, "h": 9, "w": 13}, {"b": 1, "h": 70, "w": 50}]
    module = check(model, *sizes, tolerance=2e-4, floor=5, remarks=True)
    if target == "cpu":
        assert [x.node for x in module.remarks if "a transpose of" in x.text] == ["c", "y"]
