"""Sizes that only the run decides: broadcasts of 1, axes that share a name, and ranks."""

import itertools

import numpy as np
import pytest
from models import assert_close, branch, compare, loop, normal, parse, run_onnxruntime

import dropforge

pytestmark = pytest.mark.usefixtures("target")

OPEN_END = 2**63 - 1


def feed(**shapes):
    return {name: normal(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}


@pytest.mark.parametrize("names", ["a,b", "n,m"])
def test_a_size_of_one_broadcasts_on_either_side(names):
    graph = f"(float[n,m] x, float[{names}] y) => (float[] z) {{ e = Exp(x) z = Sub(e, y) }}"
    pairs = [(5, 5), (1, 5), (5, 1), (1, 0), (0, 1), (1, 1)]
    feeds = [
        feed(x=(rows[0], columns[0]), y=(rows[1], columns[1]))
        for rows, columns in itertools.product(pairs, [(37, 37), (1, 37), (37, 1), (0, 1)])
    ]
    compare(parse(graph), *feeds)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = MatMul(a, b)",
        "c = Greater(a, half) y = Where(c, b, a)",
        "s = Shape(b) y = Expand(a, s)",
        "y = Sum(a, b, w)",
        'y = Einsum<equation="bij,bjk->bik">(a, b)',
        "p = MatMul(a, w) r = Relu(p) s = Add(r, b) y = Softmax(s)",
    ],
)
def test_ops_that_broadcast(nodes):
    graph = f"(float[n,4,4] a, float[n,4,4] b) => (float[] y) {{ {nodes} }}"
    sizes = [(3, 3), (1, 3), (3, 1)]
    model = parse(graph, half=np.float32(0.5), w=normal(4, 4))
    compare(model, *[feed(a=(n, 4, 4), b=(m, 4, 4)) for n, m in sizes])


def test_a_symbolic_size_meets_a_static_one():
    model = parse("(float[2,n] x) => (float[] y) { y = Mul(x, w) }", w=normal(19))
    compare(model, feed(x=(2, 19)), feed(x=(2, 1)))


def test_a_symbolic_number_of_scales_may_be_one():
    graph = "(int8[2,n] x, float[m] scale) => (float[] y) { y = DequantizeLinear(x, scale) }"
    x = np.int8([[1, -2, 3], [4, 5, -6]])
    compare(parse(graph), {"x": x, "scale": normal(3)}, {"x": x, "scale": normal(1)})


def test_a_skip_connection_of_one_pixel():
    graph = """(float[1,3,h,w] x) => (float[] y) {
        fine = Conv(x, k)
        coarse = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(fine)
        up = Resize(coarse, , scales)
        sum = Add(fine, up)
        y = Conv(sum, k) }"""
    model = parse(graph, k=normal(3, 3, 1, 1), scales=np.float32([1, 1, 2, 2]))
    compare(model, *[feed(x=(1, 3, h, w)) for h, w in [(4, 6), (1, 6), (4, 1), (1, 1)]])


def test_what_a_detector_finds_broadcasts():
    graph = """(float[n] a, float[m] b, float[k] c) => (float[] y, float[] z) {
        p = Greater(a, zero)  q = Greater(b, zero)
        u = Compress(a, p)  v = Compress(b, q)
        y = Add(u, v)  z = Mul(u, c) }"""
    feeds = [
        {"a": np.float32(a), "b": np.float32(b), "c": np.float32(c)}
        for a, b, c in [
            ([1, 2, -1], [3, 4], [5, 6]), ([1, -2], [3, 4, 5], [6, 7]), ([1, 2], [3, -4], [5]),
            ([-1], [3], [5]), ([1], [-3], [5]),
        ]
    ]  # fmt: skip
    compare(parse(graph, zero=np.float32(0)), *feeds)


def test_a_carried_value_is_broadcast_by_the_body():
    graph = """(float[n,3] h, float[n,3] x, int64 steps) => (float[] last, float[] all) {
        last, all = Loop(steps, , h) <body = b (int64 i, bool on, float[] s)
            => (bool go, float[] t, float[] u) { go = Identity(on) t = Add(s, x) u = Neg(t) }> }"""
    sizes = [(4, 4), (1, 4), (4, 1)]
    compare(parse(graph), *[feed(h=(n, 3), x=(m, 3)) | {"steps": np.array(3)} for n, m in sizes])


CROSS_ATTENTION = """(float[batch,seq,4] query, float[batch,seq,4] memory) => (float[] y) {
    keys = Transpose<perm=[0,2,1]>(memory)
    scores = MatMul(query, keys)
    weights = Softmax(scores)
    y = MatMul(weights, memory) }"""


def test_axes_of_one_name_may_differ():
    sizes = [(2, 3, 2, 3), (2, 3, 2, 5), (2, 7, 1, 1)]
    model = parse(CROSS_ATTENTION)
    compare(model, *[feed(query=(a, n, 4), memory=(b, m, 4)) for a, n, b, m in sizes])
    compare(
        model,
        feed(query=(2, 3, 4), memory=(2, 5, 4)),
        shapes={"query": [2, 3, 4], "memory": [2, 5, 4]},
    )
    session = dropforge.InferenceSession(model)
    assert [x.shape for x in session.get_inputs() + session.get_outputs()] == [
        ["batch", "seq", 4]
    ] * 3


def test_axes_of_one_input_and_one_name_may_differ():
    model = parse("(float[size,size] x) => (float[] y) { y = Transpose(x) }")
    compare(model, feed(x=(3, 3)), feed(x=(2, 5)))


def test_axes_of_one_name_that_must_differ():
    graph = """(float[n] past, float[n] mask) => (float[] y) {
        longer = Concat<axis=0>(past, one)  y = MatMul(longer, mask) }"""
    compare(parse(graph, one=np.float32([1])), feed(past=(3,), mask=(4,)))


@pytest.mark.parametrize("node", ["Add(a, b)", "Concat<axis=1>(a, b)"])
def test_axes_that_must_be_equal_are_named(node):
    session = dropforge.InferenceSession(
        parse(f"(float[n,2] a, float[n,2] b) => (float[] y) {{ y = {node} }}")
    )
    with pytest.raises(
        dropforge.Error, match="input 'b' has n = 5 on axis 0, but input 'a' has n = 3"
    ) as caught:
        session.run(None, feed(a=(3, 2), b=(5, 2)))
    assert caught.value.code == "invalid-argument"


def test_the_message_gives_the_cause_and_not_an_assumption():
    graph = """(float[n] x, float[m] mask) => (float[] y) {
        masked = Add(x, mask)  y = Reshape(masked, pairs) }"""
    session = dropforge.InferenceSession(parse(graph, pairs=[-1, 2]))
    with pytest.raises(dropforge.Error, match=r"^node 'y' \(Reshape\): cannot reshape"):
        session.run(None, feed(x=(3,), mask=(1,)))


def test_without_variants_only_the_usual_sizes_run():
    model = parse("(float[a] x, float[b] y) => (float[] z) { z = Add(x, y) }")
    session = dropforge.InferenceSession(model, variants=False)
    assert session.run(None, feed(x=(2,), y=(2,)))[0].shape == (2,)
    with pytest.raises(dropforge.Error, match=r"requires b == a \(a = 2, b = 1\)$"):
        session.run(None, feed(x=(2,), y=(1,)))


def test_variants_share_weights_and_kernels():
    layers = " ".join(
        f"""k{i} = Concat<axis=0>(past{i}, x{i})  p{i} = MatMul(k{i}, w)
            s{i} = ReduceSum(p{i}, zero)  x{i + 1} = Add(x{i}, s{i})"""
        for i in range(12)
    )
    inputs = "".join(f", float[past,256] past{i}" for i in range(12))
    model = parse(
        f"(float[n,256] x0{inputs}) => (float[] x12) {{ {layers} }}",
        w=normal(256, 256) / 256,
        zero=[0],
    )
    reports = [dropforge.compile(model, variants=on).report.splitlines() for on in (True, False)]
    both, usual = (
        [x for x in lines if x.startswith(("Generated", "Weights"))] for lines in reports
    )
    assert both == usual
    compare(model, feed(x0=(2, 256), **{f"past{i}": (i, 256) for i in range(12)}), tolerance=1e-4)


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [(0, 1, 1), (-1, OPEN_END, 1), (0, -1, 1), (1, OPEN_END, 2), (-1, -OPEN_END, -1), (1, -1, 1)],
)
def test_a_slice_of_an_empty_axis(start, end, step):
    graph = "(float[3,n] x) => (float[] y) { s = Slice(x, start, end, one, step)  y = Neg(s) }"
    model = parse(graph, start=[start], end=[end], one=[1], step=[step])
    compare(model, *[feed(x=(3, n)) for n in (0, 1, 5)])


@pytest.mark.parametrize("bounds", ["b, end", "zero, b", "minus, end", "b, minus"])
def test_a_bound_whose_sign_changes(bounds):
    graph = f"""(float[n] x, float[m] other) => (float[] y) {{
        m = Shape(other)  b = Sub(m, four)  minus = Neg(m)  y = Slice(x, {bounds}) }}"""
    model = parse(graph, four=[4], zero=[0], end=[OPEN_END])
    compare(model, *[feed(x=(n,), other=(m,)) for n in (0, 2, 9) for m in (0, 1, 4, 5, 20)])


def test_a_chain_of_bounds_whose_signs_change():
    nodes = " ".join(
        f"n{i} = Shape(x{i})  b{i} = Sub(n{i}, c{i})  x{i + 1} = Slice(x{i}, b{i}, end)"
        for i in range(3)
    )
    model = parse(
        f"(float[n] x0) => (float[] x3) {{ {nodes} }}", c0=[9], c1=[7], c2=[5], end=[OPEN_END]
    )
    compare(model, *[feed(x0=(n,)) for n in range(12)])


def test_a_step_that_is_an_input():
    graph = """(float[2,n] x, int64[1] start, int64[1] end, int64[1] step) => (float[] y) {
        y = Slice(x, start, end, one, step) }"""
    cuts = [
        (0, OPEN_END, 3),
        (1, -1, 1),
        (-1, -OPEN_END, -2),
        (7, 2, -1),
        (2, 7, -1),
        (0, 9, 2**62),
    ]
    feeds = [
        feed(x=(2, n)) | dict(zip(("start", "end", "step"), np.int64(cut)[:, None], strict=True))
        for n in (0, 1, 20) for cut in cuts
    ]  # fmt: skip
    model = parse(graph, one=[1])
    compare(model, *feeds)
    with pytest.raises(dropforge.Error, match="a step must not be 0"):
        dropforge.InferenceSession(model).run(None, feeds[0] | {"step": np.int64([0])})


def test_a_size_of_zero_in_a_target_shape_copies_the_input():
    graph = """(float[a,b,4] x) => (float[] y) {
        b = Shape<start=1, end=2>(x)  s = Concat<axis=0>(b, rest)  y = Reshape(x, s) }"""
    compare(parse(graph, rest=[-1]), feed(x=(2, 3, 4)), feed(x=(2, 0, 4)))


def test_a_squeeze_without_axes():
    model = parse("(float[a,1,b,c] x) => (float[] y) { t = Tanh(x)  y = Squeeze(t) }")
    compare(model, *[feed(x=(a, 1, b, c)) for a, b, c in itertools.product((1, 3), (1, 0), (1, 2))])


def test_a_squeeze_of_what_was_found():
    graph = """(float[n] x) => (float[] y) {
        p = Greater(x, zero)  found = NonZero(p)  at = Squeeze(found)  y = Gather(x, at) }"""
    feeds = [{"x": np.float32(x)} for x in ([1, -1, 2], [-1, 3], [-1, -2], [4, 5])]
    compare(parse(graph, zero=np.float32(0)), *feeds)


def squeeze_dim(source, result):
    """What PyTorch exports for `source.squeeze(1)`."""
    return f"""{result}_n = Shape<start=1, end=2>({source})  {result}_is = Equal({result}_n, one)
        {result} = If({result}_is) <
            then_branch = t () => (float[] a) {{ a = Squeeze({source}, one) }},
            else_branch = e () => (float[] b) {{ b = Identity({source}) }}>"""


def test_the_if_for_a_squeeze():
    graph = f"(float[n,c,6] x) => (float[] y) {{ {squeeze_dim('x', 's')}  y = Softmax<axis=1>(s) }}"
    compare(parse(graph, one=[1]), feed(x=(2, 1, 6)), feed(x=(2, 3, 6)))


def test_a_graph_that_is_valid_for_one_rank():
    layers = " ".join(
        f"""{squeeze_dim(f"x{i}", f"s{i}")}  g{i} = Gemm(s{i}, w)  u{i} = Unsqueeze(g{i}, one)
            x{i + 1} = Mul(u{i}, z{i})"""
        for i in range(12)
    )
    inputs = "".join(f", float[1,c{i},1] z{i}" for i in range(12))
    model = parse(
        f"(float[n,c,6] x0{inputs}) => (float[] x12) {{ {layers} }}", one=[1], w=normal(6, 6) / 2
    )
    compare(model, feed(x0=(2, 1, 6), **{f"z{i}": (1, 1, 1) for i in range(12)}), tolerance=1e-4)


def choose_rank(flag, source, result):
    return f"""{result} = If({flag}) <
        then_branch = t () => (float[] a) {{ a = Unsqueeze({source}, zero) }},
        else_branch = e () => (float[] b) {{ b = Neg({source}) }}>"""


def test_an_input_chooses_the_rank():
    graph = f"(float[n] x, bool f) => (float[] y) {{ {choose_rank('f', 'x', 'y')} }}"
    compare(parse(graph, zero=[0]), *[feed(x=(3,)) | {"f": np.array(f)} for f in (True, False)])


def test_outputs_feed_a_run_of_another_variant():
    session = dropforge.InferenceSession(parse("(float[a,b] x) => (float[] y) { y = Squeeze(x) }"))
    x = normal(3, 4)
    (first,) = session.run(None, {"x": x})
    assert_close(session.run(None, {"x": first[:1]}), [x[0]])
    assert_close([first], [x])


def check_specialises(model, feeds, fix):
    with pytest.warns(dropforge.CompileWarning, match=f"settle it with {fix.option}=") as caught:
        session = dropforge.InferenceSession(model)
        plain = dropforge.Session(dropforge.compile(model))
    assert (caught[0].message.code, caught[0].message.fixes) == ("rank-assumed", (fix,))
    with pytest.raises(dropforge.Error, match="no variant of the module has this run's ranks"):
        plain.run(None, feeds[-1])
    for inputs in feeds * 2:
        assert_close(session.run(None, inputs), run_onnxruntime(model, inputs))


def test_a_session_specialises_on_sizes():
    model = parse("(float[a,b,c,d] x) => (float[] y) { y = Squeeze(x) }")
    feeds = [feed(x=shape) for shape in [(2, 3, 4, 5), (1, 1, 1, 5), (1, 1, 1, 6), (1, 1, 1, 1)]]
    check_specialises(model, feeds, dropforge.FixIt("dims", ("a", "b", "c", "d")))


def test_a_session_specialises_on_sizes_that_are_formulas():
    graph = """(float[1,1,a,b,c] x, float[d] z) => (float[] y, float[] w) {
        p = MaxPool<kernel_shape=[2,2,2], strides=[2,2,2]>(x)  y = Squeeze(p)  w = Squeeze(z) }"""
    feeds = [feed(x=(1, 1, 4, 4, 4), z=(2,)), feed(x=(1, 1, 2, 3, 2), z=(1,))]
    check_specialises(parse(graph), feeds, dropforge.FixIt("dims", ("a", "b", "c", "d")))


def test_a_session_specialises_on_values():
    nodes = " ".join(choose_rank(f"f{i}", f"x{i}", f"x{i + 1}") for i in range(4))
    model = parse(
        f"(float[n] x0, bool f0, bool f1, bool f2, bool f3) => (float[] x4) {{ {nodes} }}", zero=[0]
    )
    feeds = [
        feed(x0=(3,)) | {f"f{i}": np.array(flag == "1") for i, flag in enumerate(flags)}
        for flags in ("0000", "0111", "1011", "1111")
    ]
    check_specialises(model, feeds, dropforge.FixIt("constants", ("f0", "f1", "f2", "f3")))


def test_an_empty_list_of_axes_squeezes_all():
    model = parse("(float[n,1,4] x) => (float[] y) { y = Squeeze(x, axes) }", axes=np.int64([]))
    compare(model, feed(x=(1, 1, 4)), feed(x=(2, 1, 4)))


@pytest.mark.parametrize("is_then", [True, False])
def test_a_branch_that_does_not_fit_the_sizes_fails_only_when_taken(is_then):
    bodies = ["r = MatMul(x, x)", "r = Neg(x)"][:: 1 if is_then else -1]
    model = parse(f"(float[2,n] x, bool c) => (float[] y) {{ y = {branch(*bodies)} }}")
    compare(model, feed(x=(2, 3)) | {"c": np.array(not is_then)}, dims={"n": 3})
    session = dropforge.InferenceSession(model, dims={"n": 3})
    with pytest.raises(dropforge.Error, match=r"_branch cannot run \(node 'r' \(MatMul\): the"):
        session.run(None, feed(x=(2, 3)) | {"c": np.array(is_then)})


@pytest.mark.parametrize(
    ("bodies", "message"),
    [
        (("r = MatMul(x, x)", "r = Gemm(x, x)"), "the inner dimensions"),
        (("r = Neg(nothing)", "r = Neg(x)"), "'nothing' is not an input"),
        (("r = Cast<to=7>(x)", "r = Neg(x)"), "differ in a result's type"),
    ],
)
def test_branches_that_no_variant_can_serve(bodies, message):
    with pytest.raises(dropforge.Error, match=message):
        dropforge.compile(
            parse(f"(float[2,3] x, bool c) => (float[] y) {{ y = {branch(*bodies)} }}")
        )


def test_a_rank_that_differs_between_iterations():
    body = """row = Gather(x, i)  p = Greater(row, zero)  found = NonZero(p)  at = Squeeze(found)
              picked = Gather(row, at)  part = ReduceSum<keepdims=0>(picked)
              after = Add(before, part)  on = Identity(go)"""
    graph = f"""(float[n,3] x) => (float[] y) {{ s = Shape(x)  rows = Gather(s, first)
        y = {loop("rows, , zero", "float[] before", "float[] after", body)} }}"""
    model = parse(graph, zero=np.float32(0), first=0)
    compare(model, {"x": np.float32([[1, 2, -3], [-1, 5, -2]])}, dims={"n": 2})
    with pytest.warns(dropforge.CompileWarning, match=r"node 'at' \(Squeeze\): the rank"):
        dropforge.compile(model)


def test_a_session_specialises_on_what_was_found():
    nodes = " ".join(
        f"p{i} = Greater(x, c{i})  found{i} = NonZero(p{i})  y{i} = Squeeze(found{i})"
        for i in range(4)
    )
    outputs = ", ".join(f"int64[] y{i}" for i in range(4))
    model = parse(
        f"(float[n] x) => ({outputs}) {{ {nodes} }}", **{f"c{i}": np.float32(i) for i in range(4)}
    )
    feeds = [{"x": np.float32(x)} for x in ([9, 9], [9, 1.5], [9, 0.5], [9, -1])]
    conditions = ("y0:1", "y1:1", "y2:1", "y3:1")
    check_specialises(model, feeds, dropforge.FixIt("ranks", conditions))
    compare(model, feeds[-1], ranks=conditions)
    with pytest.warns(dropforge.CompileWarning, match="no rank depends on such a condition"):
        dropforge.compile(model, ranks=["y9:1"])


def test_an_untaken_branch_that_does_not_fit_a_rank():
    choice = branch("r = ReduceSum(s, one)", "r = Neg(s)")
    model = parse(
        f"(float[n,4] x, bool c) => (float[] y) {{ s = Squeeze(x)  y = {choice} }}", one=[1]
    )
    compare(
        model,
        *[feed(x=(n, 4)) | {"c": np.array(c)} for n, c in [(1, False), (2, False), (2, True)]],
    )


def test_an_empty_cache_of_another_batch():
    graph = """(float[batch,past,3] cache, float[batch,new,3] x) => (float[] y) {
        both = Concat<axis=1>(cache, x)  y = Tanh(both) }"""
    model = parse(graph)
    compare(model, feed(cache=(1, 0, 3), x=(2, 2, 3)), feed(cache=(2, 4, 3), x=(2, 2, 3)))
    with pytest.raises(
        dropforge.Error, match="input 'x' has batch = 2 on axis 0, but input 'cache' has"
    ):
        dropforge.InferenceSession(model).run(None, feed(cache=(1, 4, 3), x=(2, 2, 3)))


def test_axes_that_may_differ_are_not_blamed():
    graph = (
        "(float[n] a, float[n] b) => (float[] y, float[] z) { y = Neg(b)  z = Reshape(a, pairs) }"
    )
    with pytest.raises(dropforge.Error, match=r"^node 'z' \(Reshape\)"):
        dropforge.InferenceSession(parse(graph, pairs=[-1, 2])).run(None, feed(a=(3,), b=(4,)))


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_an_empty_axis_whose_padding_turns_out_to_be_none(mode):
    graph = (
        f"""(float[n,3] x, int64[4] pads) => (float[] y) {{ y = Pad<mode="{mode}">(x, pads) }}"""
    )
    (y,) = dropforge.InferenceSession(parse(graph)).run(
        None, feed(x=(0, 3)) | {"pads": np.int64([0, 1, 0, 1])}
    )
    assert y.shape == (0, 5)


def test_the_largest_integer_is_an_open_end_backwards_too():
    graph = "(float[n] x) => (float[] y) { y = Slice(x, back, end, zero, back) }"
    compare(parse(graph, back=[-1], end=[OPEN_END], zero=[0]), feed(x=(4,)), feed(x=(0,)))


def test_ops_of_onnx_runtime_need_no_import():
    compare(parse("(float[n] x) => (float[] y) { y = com.microsoft.Gelu(x) }"), feed(x=(5,)))
