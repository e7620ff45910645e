"""Sequences whose length or positions depend on the run."""

import numpy as np
import pytest
from models import assert_close, branch, compare, ints, loop, normal, parse, run, run_onnxruntime

import dropforge
from dropforge._sequences import assemble_output

pytestmark = pytest.mark.usefixtures("target")

FLAGS = np.array(True), np.array(False)


@pytest.mark.parametrize("count", ["n", "twenty"])
@pytest.mark.parametrize("join", ["axis=0", "axis=1", "axis=-1, new_axis=1"])
def test_a_sequence_that_a_loop_builds(count, join):
    body = "f = Cast<to=1>(i)  m = Mul(x, f)  t = SequenceInsert(s, m)  on = Identity(go)"
    graph = f"""(float[k, 2] x, int64 n, int64 at) => (float[] y, float[] picked, int64 length) {{
        empty = SequenceEmpty()
        all = {loop(f"{count}, , empty", "seq(float[]) s", "seq(float[]) t", body)}
        more = SequenceInsert(all, x, at)  less = SequenceErase(more, zero)
        y = ConcatFromSequence<{join}>(less)  picked = SequenceAt(more, at)
        length = SequenceLength(more) }}"""
    cases = [(3, 1, 0), (1, 5, -2), (2, 4, 4)]
    feeds = [{"x": normal(k, 2), "n": np.array(n), "at": np.array(at)} for k, n, at in cases]
    compare(parse(graph, twenty=np.int64(20), zero=np.int64(0)), *feeds)


def test_a_sequence_of_symbolic_length():
    graph = """(float[2, n] x) => (float[] y) {
        columns = SplitToSequence<axis=1, keepdims=0>(x)
        mapped = SequenceMap(columns) <body = b (float[2] c) => (float[2] d) { d = Softmax(c) }>
        y = ConcatFromSequence<axis=0, new_axis=1>(mapped) }"""
    compare(parse(graph), {"x": normal(2, 1)}, {"x": normal(2, 7)})


def test_branches_that_give_sequences_of_two_lengths():
    choice = branch("r = SequenceConstruct(x, x)", "r = SequenceEmpty()", "seq(float[]) r")
    graph = f"""(float[n] x, bool c) => (float[] y) {{
        s = {choice}  m = Neg(x)  t = SequenceInsert(s, m)  y = ConcatFromSequence<axis=0>(t) }}"""
    compare(parse(graph), *({"x": normal(3), "c": c} for c in FLAGS))


def test_sequences_as_inputs_and_outputs():
    graph = """(seq(float[3]) xs) => (seq(float[]) ys, seq(float[]) parts, seq(float[]) none) {
        x = SequenceAt(xs, last)  ys = SequenceInsert(xs, x)  parts = SplitToSequence(x, sizes)
        none = SequenceEmpty() }"""
    session = dropforge.Session(dropforge.compile(parse(graph, last=np.int64(-1), sizes=[1, 2])))
    assert [spec.name for spec in session.get_outputs()] == ["ys", "parts[0]", "parts[1]", "none[]"]
    xs = normal(2, 3)
    assert_close(session.run(None, {"xs": xs}), [xs[[0, 1, 1]], xs[1, :1], xs[1, 1:], normal(0)], 0)


def compare_sequences(model, *feeds):
    """Like `compare`, for a model whose outputs may be sequences."""
    for optimize in (True, False):
        session = dropforge.Session(dropforge.compile(model, optimize=optimize), 2)
        names = [spec.name for spec in session.get_outputs()]
        for feed in feeds:
            results = dict(zip(names, session.run(None, feed), strict=True))
            for output, wanted in zip(
                model.graph.output, run_onnxruntime(model, feed), strict=True
            ):
                is_list = isinstance(wanted, list)
                found = assemble_output(
                    output.name, results, is_sequence=is_list, is_optional=False
                )
                assert_close(*((found, wanted) if is_list else ([found], [wanted])))


def collect(axes):
    """A loop that collects a corner of `x` for each row of `ends`, which cuts the given `axes`."""
    body = """end = Gather(ends, i)  corner = Slice(x, starts, end, axes)
        f = Cast<to=1>(i)  item = Add(corner, f)  t = SequenceInsert(s, item)  on = Identity(go)"""
    nodes = f"""n = Shape<end=1>(ends)  count = Squeeze(n)  empty = SequenceEmpty()
        all = {loop("count, , empty", "seq(float[]) s", "seq(float[]) t", body)}"""
    inputs = f"float[4, m, 3] x, int64[k, {len(axes)}] ends"
    return inputs, nodes, {"starts": ints(*[0] * len(axes)), "axes": ints(*axes)}


@pytest.mark.parametrize("ragged", [[0], [1], [0, 2], [0, 1, 2]], ids=str)
def test_every_op_on_items_of_different_shapes(ragged):
    inputs, nodes, weights = collect(ragged)
    graph = f"""({inputs}, float[a, 2, 3] other, int64 at)
        => (all, more, less, shorter, mapped, picked, length) {{ {nodes}
        more = SequenceInsert(all, other, at)  less = SequenceErase(more, at)
        shorter = SequenceErase(more)  picked = SequenceAt(more, at)  length = SequenceLength(more)
        mapped = SequenceMap(more)
            <body = b (float[] c) => (float[] d) {{ d = Transpose(c) }}> }}"""
    ends = ints(2, 3, 1, 0, 2, 2, 4, 1, 3, 3, 0, 1).reshape(4, 3)[:, : len(ragged)]
    feeds = [
        {"x": normal(4, 5, 3), "ends": ends[:k], "other": normal(a, 2, 3), "at": np.array(at)}
        for k, a, at in [(4, 2, 2), (4, 0, -3), (3, 5, 3), (1, 4, 0), (0, 1, 0)]
    ]
    compare_sequences(parse(graph, **weights), *feeds)


@pytest.mark.parametrize("ragged", [[1], [0, 1, 2]], ids=str)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_joining_items_of_different_shapes(ragged, axis):
    inputs, nodes, weights = collect(ragged)
    graph = f"({inputs}) => (y) {{ {nodes}  y = ConcatFromSequence<axis={axis}>(all) }}"
    ends = np.full((4, 3), 2)
    ends[:, axis] = [3, 0, 1, 2]
    model, x = parse(graph, **weights), normal(4, 5, 3)
    compare(model, {"x": x, "ends": ends[:, ragged]}, {"x": x, "ends": ends[:1, ragged]})
    if ragged != [1] or axis != 1:
        ends[2] = 3
        with pytest.raises(dropforge.Error, match="must have one size on axis"):
            run(model, {"x": x, "ends": ends[:, ragged]})


def test_stacking_needs_one_shape():
    inputs, nodes, weights = collect([0, 2])
    graph = f"({inputs}) => (y) {{ {nodes}  y = ConcatFromSequence<axis=2, new_axis=1>(all) }}"
    model, x = parse(graph, **weights), normal(4, 5, 3)
    compare(model, {"x": x, "ends": np.tile([3, 2], (4, 1))})
    with pytest.raises(dropforge.Error, match=r"\(ConcatFromSequence\).*one size on axis 2"):
        run(model, {"x": x, "ends": np.array([[3, 2], [3, 1]])})


@pytest.mark.parametrize("split", ["three", "each", "sizes"])
def test_uneven_splits(split):
    graph = f"""(float[2, n, 3] x, int64 each, int64[k] sizes) => (parts, y, z) {{
        parts = SplitToSequence<axis=1>(x, {split})  part = SequenceAt(parts, last)
        y = MatMul(part, w)  z = ConcatFromSequence<axis=1>(parts) }}"""
    model = parse(graph, three=np.int64(3), last=np.int64(-1), w=normal(3, 4))
    cases = [(2, [4, 0, 3]), (3, [1, 5]), (9, [2]), (1, [1, 1, 2, 0])]
    feeds = [{"x": normal(2, sum(x), 3), "each": np.array(n), "sizes": ints(*x)} for n, x in cases]
    compare_sequences(model, *feeds)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [([2, 2], "add up"), ([6, -1], "negative"), ([2**63 - 1, 2**63 - 1, 7], "add up")],
)
def test_sizes_that_do_not_split_the_axis(sizes, message):
    model = parse("(float[n] x, int64[k] sizes) => (y) { y = SplitToSequence(x, sizes) }")
    with pytest.raises(dropforge.Error, match=message):
        run(model, {"x": normal(5), "sizes": ints(*sizes)})


@pytest.mark.parametrize(
    "otherwise",
    ["r = SequenceEmpty()", "r = SequenceConstruct(z)", "r = SplitToSequence<axis=1>(x, two)"],
)
def test_branches_with_items_of_different_shapes(otherwise):
    choice = branch("r = SplitToSequence(x, two)", otherwise, "seq(float[]) r")
    graph = f"""(float[n, m] x, float[3, 1] z, bool c) => (s, t) {{
        s = {choice}  t = SequenceInsert(s, z) }}"""
    feeds = [{"x": normal(5, 3), "z": normal(3, 1), "c": c} for c in FLAGS]
    compare_sequences(parse(graph, two=np.int64(2)), *feeds)


def test_a_loop_that_reads_the_sequence_that_it_builds():
    body = """old = SequenceAt(s, last)  wide = Concat<axis=1>(old, old)  new = Transpose(wide)
        t = SequenceInsert(s, new)  on = Identity(go)"""
    graph = f"""(float[2, m] x, int64 n) => (y) {{ first = SequenceConstruct(x)
        y = {loop("n, , first", "seq(float[]) s", "seq(float[]) t", body)} }}"""
    feeds = [{"x": normal(2, 3), "n": np.array(n)} for n in (0, 1, 4)]
    compare_sequences(parse(graph, last=np.int64(-1)), *feeds)


def test_a_list_at_a_position_that_the_run_gives():
    graph = """(float[n, 2] a, float[3, m] b, int64 at) => (y, rest) {
        s = SequenceConstruct(a, b, a)  y = SequenceAt(s, at)  rest = SequenceErase(s, at) }"""
    feeds = [{"a": normal(4, 2), "b": normal(3, 5), "at": np.array(at)} for at in (0, 1, -1)]
    compare_sequences(parse(graph), *feeds)


def test_a_ragged_output_has_no_padding():
    model = parse("(float[n, 2] x, int64[k] sizes) => (y) { y = SplitToSequence(x, sizes) }")
    session = dropforge.Session(dropforge.compile(model))
    assert [spec.name for spec in session.get_outputs()] == ["y[elements]", "y[shapes]"]
    x = normal(9, 2)
    found = session.run(None, {"x": x, "sizes": ints(8, 0, 1)})
    assert_close(found, [x.ravel(), np.array([[8, 2], [0, 2], [1, 2]])], 0)


@pytest.mark.parametrize(
    "nodes",
    [
        "s = SplitToSequence<keepdims=0>(x)  y = SequenceInsert(s, z)",
        "a = Add(z, w)  b = ReduceSum(a)  c = Mul(z, b)  y = SplitToSequence(c)",
    ],
    ids=["one shape", "static length"],
)
def test_an_output_that_is_regular_only_at_the_usual_sizes(nodes):
    model = parse(f"(float[k, n] x, float[n] z) => (y) {{ {nodes} }}", w=normal(3))
    compare_sequences(model, *({"x": normal(2, 3), "z": normal(n)} for n in (3, 1)))
