"""Data movement, shape arithmetic, and shape checks."""

import numpy as np
import pytest
from models import check, normal, parse

import dropforge

pytestmark = pytest.mark.usefixtures("target")

OPEN_END = 2**63 - 1


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [
        (0, 1, 1), (-1, OPEN_END, 1), (2, -2, 1), (1, 20, 3), (-5, 100, 2), (9, 3, 1),
        (-1, -OPEN_END, -1), (OPEN_END, 2, -3), (-30, -OPEN_END, -1), (0, OPEN_END, OPEN_END),
    ],
)  # fmt: skip
def test_slice_of_a_symbolic_axis(start, end, step):
    graph = "(float[3,n] x) => (float[] y) { y = Slice(x, start, end, axis, step) }"
    model = parse(graph, start=[start], end=[end], axis=[-1], step=[step])
    check(model, *[{"n": n} for n in (1, 2, 4, 11, 40)])


@pytest.mark.parametrize("pieces", [2, 5, 30])
@pytest.mark.parametrize("axis", [0, 1])
def test_concat(axis, pieces):
    sizes = [["n", 8, 3, 16, 1][piece % 5] for piece in range(pieces)]
    inputs = ", ".join(f"float[{f'5,{n}' if axis else f'{n},5'}] x{i}" for i, n in enumerate(sizes))
    names = ", ".join(f"x{piece}" for piece in range(pieces))
    model = parse(f"({inputs}) => (float[] y) {{ c = Concat<axis={axis}>({names}) y = Neg(c) }}")
    check(model, {"n": 0}, {"n": 8}, {"n": 13})


@pytest.mark.parametrize("pads", [[1, 2, 3, 4], [0, 8, 0, 8], [-1, 3, 2, -2]])
def test_pad_with_a_value(pads):
    model = parse("(float[4,n] x, float v) => (float[] y) { y = Pad(x, pads, v) }", pads=pads)
    check(model, {"n": 3}, {"n": 16}, {"n": 29})


def test_sizes_used_as_data():
    graph = """(float[a,b] x) => (int64[] size, float[] scaled, int64[] steps) {
        size = Shape(x)
        last = Gather(size, one)
        half = Div(last, two)
        width = Cast<to=1>(last)
        scaled = Div(x, width)
        steps = Range(one, half, two) }"""
    check(parse(graph, one=1, two=2), {"a": 2, "b": 1}, {"a": 3, "b": 23})


def test_outputs_that_no_kernel_computes():
    graph = """(float[n,4] x) => (float[] same, float[] flat, float[] fixed, float[] a, float[] b) {
        same = Identity(x)
        flat = Reshape(x, all)
        fixed = Identity(w)
        a = Exp(x)
        b = Reshape(a, all) }"""
    check(parse(graph, all=[-1], w=normal(100)), {"n": 3})


def open_session(graph, **weights):
    return dropforge.Session(dropforge.compile(parse(graph, **weights)))


@pytest.mark.parametrize("axis", [0, 1])
def test_gather_counts_from_the_end_and_checks_its_indices(axis):
    table = normal(20, 20)
    session = open_session(
        f"(int64[n] i) => (float[] y) {{ y = Gather<axis={axis}>(t, i) }}", t=table
    )
    for bad in (20, -21, 2**40):
        with pytest.raises(dropforge.Error, match=f"index {bad} is outside an axis of size 20"):
            session.run(None, {"i": np.int64([0] * 9 + [bad])})
    indices = np.arange(-20, 20)
    np.testing.assert_array_equal(session.run(None, {"i": indices})[0], table.take(indices, axis))


def test_a_slice_of_a_table_bounds_the_length():
    graph = """(float[n] x) => (float[] y) {
        n = Shape(x)
        positions = Slice(table, zero, n)
        y = Add(x, positions) }"""
    session = open_session(graph, table=normal(100), zero=[0])
    np.testing.assert_array_equal(session.run(None, {"x": np.zeros(100, "f")})[0], normal(100))
    with pytest.raises(dropforge.Error, match=r"node 'y' \(Add\).*requires n <= 100 \(n = 101\)"):
        session.run(None, {"x": np.zeros(101, "f")})


def test_symbols_that_are_broadcast_together_must_be_equal_or_one():
    session = open_session("(float[a] x, float[b] y) => (float[] z) { z = Add(x, y) }")
    assert session.run(None, {"x": np.ones(2, "f"), "y": np.ones(2, "f")})[0].tolist() == [2, 2]
    with pytest.raises(dropforge.Error, match=r"a == b or a == 1 or b == 1 \(a = 2, b = 3\)"):
        session.run(None, {"x": np.ones(2, "f"), "y": np.ones(3, "f")})


def test_a_reshape_must_divide_evenly():
    session = open_session("(float[n] x) => (float[] y) { y = Reshape(x, s) }", s=[-1, 4])
    assert session.run(None, {"x": np.zeros(12, "f")})[0].shape == (3, 4)
    with pytest.raises(dropforge.Error, match=r"cannot reshape \[n\] to \[-1, 4\].*n = 13"):
        session.run(None, {"x": np.zeros(13, "f")})


@pytest.mark.parametrize("extreme", [OPEN_END, -OPEN_END, -OPEN_END - 1])
def test_sizes_compared_with_the_extremes(extreme):
    graph = """(float[n] x) => (int64[] high, int64[] low, bool[] less, bool[] more) {
        n = Shape(x)
        few = Min(n, three)
        high = Max(few, extreme)
        low = Min(few, extreme)
        less = Less(few, extreme)
        more = Less(extreme, few) }"""
    check(parse(graph, three=[3], extreme=[extreme]), {"n": 2}, {"n": 5})


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("s = Concat<axis=0>(m, n) y = Reshape(x, s)", "a size of 0 would copy the input's"),
        ("y = Div(n, m)", "an integer must not be divided by zero"),
    ],
)
def test_a_size_of_zero_is_never_misread(nodes, message):
    graph = f"(float[n,m] x) => (float[] y) {{ n = Shape<end=1>(x) m = Shape<start=1>(x) {nodes} }}"
    with pytest.raises(dropforge.Error, match=message):
        open_session(graph).run(None, {"x": np.zeros((3, 0), "f")})


def test_a_formula_that_keeps_doubling():
    """Only the general variant gives such a formula a name, which stops its growth."""
    doubling = """a{0} = Slice(x{0}, z, e, z, two) b{0} = Slice(x{0}, z, e, z, three)
        x{1} = Concat<axis=0>(a{0}, b{0})"""
    nodes = " ".join(doubling.format(layer, layer + 1) for layer in range(30))
    graph = f"(float[n] x0) => (float[] x30) {{ {nodes} }}"
    model = parse(graph, z=[0], e=[OPEN_END], two=[2], three=[3])
    with pytest.raises(dropforge.Error, match=r"the formula for a size.*dims="):
        dropforge.compile(model, variants=False)
    check(model, {"n": 5}, {"n": 1000})


@pytest.mark.parametrize("split", ["(x, four)", "(x, sizes)", "(x)"])
def test_a_sequence_of_static_length(split):
    nodes = f"""(float[n, 10] x) => (float[n, m] y, float[n, k] z) {{
        parts = SplitToSequence<axis=1>{split}
        y = SequenceAt(parts, one)  z = SequenceAt(parts, last) }}"""
    check(parse(nodes, four=4, sizes=[2, 3, 5], one=1, last=-1), {"n": 3})


def test_the_tail_of_an_axis_that_may_be_empty():
    graph = """(float[2, past, 3] cache, float[2, new, 3] x) => (float[] tail, float[] y) {
        tail = Slice(cache, one, end, one)  y = Concat<axis=1>(tail, x) }"""
    model = parse(graph, one=[1], end=[OPEN_END])
    check(model, *[{"past": past, "new": 2} for past in (0, 1, 5)])


def test_sizes_that_overflow_int32():
    graph = """(float[n] x) => (int64[] y) {
        s = Shape(x)  p = Mul(s, factor)  c = Cast<to=6>(p)  y = Cast<to=7>(c) }"""
    check(parse(graph, factor=[2**30 + 1]), {"n": 1}, {"n": 3})
    module = check(parse(graph, factor=[2**20]), {"n": 2047})
    with pytest.raises(dropforge.Error, match="a size must fit in int32"):
        dropforge.Session(module).run(None, {"x": normal(2048)})
