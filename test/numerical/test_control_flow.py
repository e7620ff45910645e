"""If, Loop, Scan, functions and optionals."""

import os

import numpy as np
import onnx
import pytest
from models import assert_close, branch, compare, ints, loop, normal, parse, run, run_onnxruntime

import dropforge

pytestmark = pytest.mark.usefixtures("target")

FLAGS = np.array(True), np.array(False)


@pytest.mark.parametrize(
    ("then", "otherwise"),
    [
        ("r = Relu(x)", "r = Identity(x)"),
        ("r = MatMul(x, w)", "r = Concat<axis=0>(x, x)"),
        ("p = Greater(x, zero)  q = NonZero(p)  r = Cast<to=1>(q)", "r = Identity(w)"),
        ("r = " + branch("r1 = Neg(x)", "r1 = Abs(x)", "float[] r1"), "r = Exp(x)"),
    ],
)
def test_branches(then, otherwise):
    graph = (
        f"(float[n, 3] x, bool c) => (float[] y) {{ z = {branch(then, otherwise)}  y = Tanh(z) }}"
    )
    model = parse(graph, w=normal(3, 5), zero=np.float32(0))
    compare(model, *({"x": normal(n, 3), "c": c} for n in (4, 1) for c in FLAGS))


def test_a_branch_that_is_not_taken_cannot_fail():
    risky = "s = Reshape(x, wide)  q = Gather(s, at)  r = Reshape(q, flat)"
    graph = f"""(float[n] x, int64[1] at, bool c) => (float[] y) {{
        y = {branch(risky, "r = Neg(x)")} }}"""
    model = parse(graph, wide=[-1, 100], flat=[-1])
    feed = {"x": normal(3), "at": ints(7), "c": FLAGS[1]}
    compare(model, feed, {"x": normal(800), "at": ints(7), "c": FLAGS[0]})
    with pytest.raises(dropforge.Error, match=r"node 's' \(Reshape\)"):
        run(model, feed | {"c": FLAGS[0]})


def test_a_condition_on_shapes_is_decided_at_import_where_it_can_be():
    graph = f"""(float[2, n] x) => (float[] y) {{
        s = Shape<start=1>(x)  c = Equal(s, one)
        y = {branch("r = Squeeze(x, one)", "r = Neg(x)")} }}"""
    model = parse(graph, one=[1])
    assert "df.while" not in dropforge.compile(model, emit="import").text
    compare(model, {"x": normal(2, 1)}, dims={"n": 1})
    compare(model, {"x": normal(2, 3)}, {"x": normal(2, 1)})


def test_branches_of_two_ranks_name_the_input_to_fix():
    graph = (
        f"(float[1] x, bool c) => (float[] y) {{ y = {branch('r = Squeeze(x)', 'r = Neg(x)')} }}"
    )
    with pytest.raises(dropforge.Error, match=r"constants=\{'c'"):
        dropforge.compile(parse(graph), variants=False)


@pytest.mark.parametrize("count", ["n", "three", "forty"])
def test_a_loop_that_may_stop_early(count):
    body = """m = MatMul(s, w)  f = Cast<to=1>(i)  t = Add(m, f)  o = Sin(t)
              top = ReduceMax<keepdims=0>(t)  on = Less(top, bound)"""
    graph = f"""(float[k, 3] x, int64 n, float bound) => (float[] y, float[] all) {{
        y, all = {loop(f"{count}, true, x", "float[] s", "float[] t, float[] o", body)} }}"""
    weights = {"w": normal(3, 3) / 9, "three": np.int64(3), "forty": np.int64(40), "true": np.True_}
    cases = [(2, 25, 1e9), (1, 25, 9), (5, 1, 1e9), (2, 25, -9)]
    feeds = [{"x": normal(k, 3), "n": np.array(n), "bound": np.array(b, "f")} for k, n, b in cases]
    compare(parse(graph, **weights), *feeds)


def test_a_loop_of_no_steps():
    body = "t = Neg(s)  o = Abs(s)  on = Identity(go)"
    graph = f"""(float[2] x, int64 n) => (float[] y, float[] all) {{
        y, all = {loop("n, , x", "float[] s", "float[] t, float[] o", body)} }}"""
    for n in (np.array(0), np.array(-3)):
        expected = [normal(2), np.zeros((0, 2), "f")]
        assert_close(run(parse(graph), {"x": normal(2), "n": n}), expected, 0)
        assert_close(run(parse(graph), {"x": normal(2)}, constants={"n": n}), expected, 0)


def test_greedy_decoding_grows_its_tokens():
    body = """e = Gather(table, s)  h = ReduceSum(e, zero)  l = MatMul(h, w)
              next = ArgMax<axis=1, keepdims=0>(l)  t = Concat<axis=0>(s, next)
              done = Equal(next, stop)  on = Not(done)"""
    graph = f"""(int64[n] prompt, int64[1] stop) => (int64[] y) {{
        y = {loop("most, true, prompt", "int64[] s", "int64[] t", body)} }}"""
    weights = {"table": normal(9, 8), "w": normal(8, 9), "zero": [0], "most": np.int64(30)}
    feeds = [
        {"prompt": ints(*range(n)), "stop": ints(stop)} for n in (1, 4) for stop in (-1, 0, 3, 5)
    ]
    compare(parse(graph, true=np.True_, **weights), *feeds)


def test_carried_values_that_swap_and_change_shape():
    body = "u = Identity(q)  v = Concat<axis=0>(p, one)  on = Identity(go)"
    graph = f"""(float[2] x, float[5] z, int64 n) => (float[] a, float[] b) {{
        a, b = {loop("n, , x, z", "float[] p, float[] q", "float[] u, float[] v", body)} }}"""
    feeds = [{"x": normal(2), "z": normal(5), "n": np.array(n)} for n in (0, 1, 2, 7)]
    compare(parse(graph, one=np.float32([1])), *feeds)


def test_nested_loops_that_slice_by_their_counters():
    inner = """Loop(i, , s) <body = c (int64 j, bool g, float[] p) => (bool h, float[] q) {
        a = Unsqueeze(j, zero)  z = Add(a, one)  cut = Slice(x, a, z)  q = Add(p, cut)
        h = Identity(g) }>"""
    body = f"t = {inner}  o = Neg(t)  on = Identity(go)"
    graph = f"""(float[9] x, int64 n) => (float[] y, float[] all) {{
        y, all = {loop("n, , start", "float[] s", "float[] t, float[] o", body)} }}"""
    model = parse(graph, zero=[0], one=[1], start=np.float32([0]))
    compare(model, *({"x": normal(9), "n": np.array(n)} for n in (1, 8)))


def test_a_failure_ends_a_loop_that_would_not_end():
    body = "t = Gather(x, i)  on = Identity(go)"
    graph = f"""(float[n] x) => (float[] y) {{
        y = {loop(", true, zero", "float s", "float t", body)} }}"""
    with pytest.raises(dropforge.Error, match=r"node 't' \(Gather\): index 5 is outside"):
        run(parse(graph, true=np.True_, zero=np.float32(0)), {"x": normal(5)})


@pytest.mark.parametrize("count", ["n", "four"])
def test_each_step_and_each_call_draws_its_own_numbers(count):
    body = """t = Identity(s)  a = local.Drop(s)  b = local.Drop(s)
        o = Concat<axis=0>(a, b)  on = Identity(go)"""
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21, "local": 1]>
        g (float[1, 200] x, int64 n) => (float[] all) <int64 four = {{4}}> {{
            y, all = {loop(f"{count}, , x", "float[] s", "float[] t, float[] o", body)} }}
        <domain: "local", opset_import: ["": 21]> Drop (x) => (y) {{ y = Dropout(x) }}""")
    feed = {"x": np.ones((1, 200), "f"), "n": np.array(4)}
    assert run(model, feed)[0].all()
    (masks,) = run(model, feed, seed=1, dropout="always")
    assert len({row.tobytes() for row in masks.reshape(8, 200)}) == 8
    assert 0.4 < (masks == 0).mean() < 0.6
    np.testing.assert_array_equal(run(model, feed, seed=1, dropout="always", threads=1)[0], masks)


def test_a_scan_along_other_axes_and_backwards():
    graph = """(float[2] h, float[2, n] x, float[n, 2] z) => (float[] y, float[] all) {
        y, all = Scan(h, x, z) <num_scan_inputs=2, scan_input_axes=[1, 0],
            scan_input_directions=[0, 1], scan_output_axes=[-1], scan_output_directions=[1],
            body = b (float[2] s, float[2] p, float[2] q) => (float[2] t, float[2] o) {
                m = Mul(s, p)  t = Add(m, q)  o = Mul(t, h) }> }"""
    compare(parse(graph), *({"h": normal(2), "x": normal(2, n), "z": normal(n, 2)} for n in (1, 6)))


def with_functions(functions):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21, "local": 1]>
        g (float[n] x) => (float[] y, float[] z) {{
            y = local.Outer(x)  m = ReduceMin<keepdims=0>(y)  t = local.Outer<slope=0.5>(x, m)
            z = Neg(t) }}
        <domain: "local", opset_import: ["": 21, "local": 1]> {functions}""")


def test_functions_with_defaults_and_omitted_inputs():
    model = with_functions("""
        Outer <slope> (x, top) => (y) { t = local.Inner<alpha: float = @slope>(x)
        y = Clip(t, , top) }
        <domain: "local", opset_import: ["": 21]>
        Inner <alpha: float = 0.25> (t) => (x) { x = LeakyRelu<alpha: float = @alpha>(t) }""")
    x = np.float32([-4, 2])
    assert_close(run(model, {"x": x}), [np.float32([-1, 2]), np.float32([2, 1])], 0)
    written = dropforge.compile(model, emit="onnx")
    assert_close(run_onnxruntime(os.fspath(written), {"x": x}), run(model, {"x": x}), 0)


def test_a_recursive_function_is_refused():
    with pytest.raises(dropforge.Error, match="the function 'Outer' is recursive"):
        dropforge.compile(with_functions("Outer <slope> (x, top) => (y) { y = local.Outer(x) }"))


def test_a_subgraph_hides_the_input_of_its_function():
    body = loop("three, , x", "float[3] x", "float[3] next", "on = Identity(go) next = Add(x, w)")
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "own": 1]>
        g (float[3] a) => (float[3] y) {{ y = own.F(a, a) }}
        <domain: "own", opset_import: ["": 21]>
        F (x, w) => (y) {{ three = Constant<value_int = 3>() y = {body} }}""")
    assert run(model, {"a": np.float32([1, 2, 3])})[0].tolist() == [4, 8, 12]


@pytest.mark.parametrize("rows", ["3", "n"])
def test_unbind_as_pytorch_writes_it(rows):
    model = parse(
        f"""(float[{rows}, 4] x) => (float[] y) {{
            parts = SplitToSequence<keepdims = 0>(x, one)  y = SequenceAt(parts, one) }}""",
        one=np.int64(1),
    )
    compare(model, {"x": normal(3, 4)})


@pytest.mark.parametrize("steps", ["three", "n"], ids=["unrolled", "looped"])
def test_a_counter_and_a_condition_of_rank_one(steps):
    graph = f"""(float[5, 4] x, int64 n) => (float[] y, bool[] flags) {{
        y, flags = Loop({steps}, yes) <body = b (int64[1] i, bool[1] go)
            => (bool[1] on, float[] row, bool[] flag) {{
            on = Identity(go)  row = Gather(x, i)  flag = Identity(go) }}> }}"""
    compare(parse(graph, three=np.int64(3), yes=[True]), {"x": normal(5, 4), "n": np.array(3)})


def test_a_weight_that_a_loop_passes_on_is_prepacked(target):
    body = "m = MatMul(s, v)  t = Tanh(m)  same = Identity(v)  on = Identity(go)"
    steps = loop("n, , x, w", "float[] s, float[] v", "float[] t, float[] same", body)
    graph = f"(float[k, 40] x, int64 n) => (float[] y, float[] last) {{ y, last = {steps} }}"
    model = parse(graph, w=normal(40, 40) / 9)
    compare(model, *[{"x": normal(2, 40), "n": np.array(n)} for n in (0, 5)])
    if target == "cpu":
        assert "1 operands at compile time" in dropforge.compile(model).report
