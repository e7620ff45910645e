"""State that stays in a session, against ONNX Runtime with the state fed back by the caller."""

import numpy as np
import pytest
from models import assert_close, normal, parse, run_onnxruntime

import dropforge

pytestmark = pytest.mark.usefixtures("target")

CACHE = {"past.*": "present.*"}
TOKENS = np.random.default_rng(0).integers(50, size=(2, 40))


def decoder(head_size=8, past="p"):
    """One layer of attention with 2 heads, whose outputs have no declared shapes."""
    return parse(
        f"""(int64[b,s] ids, float[b,2,{past},{head_size}] "past.key",
             float[b,2,{past},{head_size}] "past.value")
            => (float[] "present.key", float[] y, float[] "present.value") {{
          x = Gather(table, ids)
          q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
          y, "present.key", "present.value" =
              Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(
                  q, k, v, "", "past.key", "past.value") }}""",
        opset=23,
        table=normal(50, 16),
        **{name: normal(16, 16, seed=at) / 4 for at, name in enumerate(["wq", "wk", "wv"])},
    )


class FedBack:
    """Runs a model in ONNX Runtime, and carries its state by hand."""

    def __init__(self, model, pairs, **state):
        self.model, self.pairs, self.state = model, pairs, state

    def run(self, feed):
        names = [value.name for value in self.model.graph.output]
        outputs = dict(zip(names, run_onnxruntime(self.model, feed | self.state), strict=True))
        self.state = {past: outputs.pop(present) for past, present in self.pairs.items()}
        return list(outputs.values())


def feed_back_cache(model, batch):
    empty = np.zeros((batch, 2, 0, 8), np.float32)
    pairs = {"past.key": "present.key", "past.value": "present.value"}
    return FedBack(model, pairs, **dict.fromkeys(pairs, empty))


def open_session(model, state, **options):
    module = dropforge.compile(model, state=state, **options)
    return dropforge.Session(module, threads=2), module.report


def assert_same_state(found, expected):
    assert list(found) == list(expected)
    assert_close(list(found.values()), list(expected.values()))


def follow(session, reference, feeds):
    for feed in feeds:
        assert_close(session.run(None, feed), reference.run(feed))
        assert_same_state(session.get_state(), reference.state)


def pieces(*lengths, batch=2):
    ends = np.cumsum(lengths)
    return [{"ids": TOKENS[:batch, end - n : end]} for n, end in zip(lengths, ends, strict=True)]


@pytest.mark.parametrize(
    ("options", "growth"),
    [
        ({}, "grows in place along axis 2"),
        ({"dims": {"b": 2}, "variants": False}, "grows in place along axis 2"),
        ({"optimize": False}, "grows along axis 2, and is copied in each run"),
    ],
)
def test_a_cache_grows(options, growth):
    session, report = open_session(decoder(), CACHE, **options)
    assert report.count(growth) == 2
    assert [x.name for x in session.get_inputs()] == ["ids"]
    assert [x.name for x in session.get_outputs()] == ["y"]
    follow(session, feed_back_cache(decoder(), 2), pieces(3, 1, 1, 1, 20, 1))


@pytest.mark.cpu_only
def test_no_access_strays_from_a_cache():
    session, _ = open_session(decoder(), CACHE, guard_pages=True)
    follow(session, feed_back_cache(decoder(), 2), pieces(3, 1, 5))


@pytest.mark.parametrize(
    "model",
    [decoder(head_size="d"), decoder(past="s"), decoder(past="?")],
    ids=["symbolic head size", "the name of another axis", "no name"],
)
def test_the_names_of_axes_decide_nothing(model):
    session, report = open_session(model, CACHE)
    assert report.count("grows in place along axis 2") == 2
    spec = session.get_state_specs()[0]
    assert (spec.name, spec.output, spec.growing_axis) == ("past.key", "present.key", 2)
    assert spec.shape[3] == 8
    follow(session, feed_back_cache(decoder(), 2), pieces(3, 1, 4))


def test_a_prompt_gives_the_same_results_however_it_comes():
    module = dropforge.compile(decoder(), state=CACHE)
    session, other = dropforge.Session(module), dropforge.Session(module)
    (whole,) = feed_back_cache(decoder(), 2).run({"ids": TOKENS[:, :12]})
    rest = {"ids": TOKENS[:, 7:12]}
    session.run(None, {"ids": TOKENS[:, :7]})
    other.set_state(session.get_state())
    session.run(None, {"ids": TOKENS[:, 20:39]})
    session.rewind(7)
    assert_close(session.run(None, rest), [whole[:, 7:]])
    assert_close(other.run(None, rest), [whole[:, 7:]])
    session.reset()
    assert session.get_state()["past.key"].shape == (1, 2, 0, 8)
    assert_close(session.run(None, {"ids": TOKENS[:1, :12]}), [whole[:1]])


def test_a_failed_call_changes_nothing():
    session, _ = open_session(decoder(), CACHE)
    reference = feed_back_cache(decoder(), 2)
    first, second = pieces(3, 2)
    with pytest.raises(dropforge.Error, match="50"):
        session.run(None, {"ids": np.full((5, 1), 50)})  # It does not fix the batch either.
    follow(session, reference, [first])
    state = session.get_state()
    key, value = state.values()
    for call, message in [
        (lambda: session.run(None, {"ids": np.full((2, 300), 50)}), "50"),
        (lambda: session.run(None, {"ids": TOKENS[:1]}), "needs the size 1 on axis 0.*reset"),
        (lambda: session.run(None, second | state), "'past.key' is state that the session keeps"),
        (lambda: session.run(["present.key"], second), "read it with get_state"),
        (lambda: session.rewind(4), "rewind to a length of 4.*has a length of 3"),
        (lambda: session.rewind(-1), "must be an integer from 0"),
        (lambda: session.set_state({"past.key": 0 * key}), "missing state: 'past.value'"),
        (lambda: session.set_state(state | {"past.kye": key}), "did you mean 'past.key'"),
        (
            lambda: session.set_state({"past.key": 0 * key, "past.value": value[:, :1]}),
            r"state 'past.value' must have shape \[b, 2, p, 8\], but has \[2, 1, 3, 8\]",
        ),
        (
            lambda: session.set_state({"past.key": 0 * key, "past.value": value[:1]}),
            "has the size 1 on axis 0, which must equal the 2 on axis 0 of state 'past.key'",
        ),
        (
            lambda: session.set_state(state | {"past.value": value.astype(np.int32)}),
            "state 'past.value' must be float32, but is int32",
        ),
    ]:
        with pytest.raises(dropforge.Error, match=message):
            call()
        assert_same_state(session.get_state(), state)
    follow(session, reference, [second])


@pytest.mark.cpu_only
def test_a_state_keeps_its_rows_as_it_outgrows_many_buffers():
    model = parse("(float[n] x, float[p] past) => (float[] all) { all = Concat<axis=0>(past, x) }")
    session, _ = open_session(model, {"past": "all"})
    chunks = [normal(3**power) for power in range(15)]
    for x in chunks:
        session.run(None, {"x": x})
    np.testing.assert_array_equal(session.get_state()["past"], np.concatenate(chunks))


def test_a_run_that_is_too_large_changes_nothing():
    model = parse(
        """(float[b,n,0] x, float[b,p] past) => (float[] present) {
          rows = ReduceSum<keepdims=0>(x, last)  present = Concat<axis=1>(past, rows) }""",
        last=[2],
    )
    session, _ = open_session(model, {"past": "present"})
    session.set_state({"past": normal(2, 3)})
    with pytest.raises(dropforge.Error, match="memory") as caught:
        session.run(None, {"x": np.zeros((2, 2**45, 0), np.float32)})
    assert caught.value.code == "out-of-resources"
    assert_same_state(session.get_state(), {"past": normal(2, 3)})


GROWTH = {
    "twice": ("t = Concat<axis=1>(past, x)  present = Concat<axis=1>(t, x)  z = Neg(t)", True),
    "through transposes": (
        """a = Transpose(past)  c = Transpose(x)  z = Concat<axis=0>(a, c)
           present = Transpose(z)""",
        True,
    ),
    "rows that are an output": ("z = Exp(x)  present = Concat<axis=1>(past, z)", True),
    "a present that is two outputs": ("z = Concat<axis=1>(past, x)  present = Identity(z)", True),
    "a past that is read later": ("present = Concat<axis=1>(past, x, x)  z = Neg(past)", True),
    "in front": ("present = Concat<axis=1>(x, past)  z = Neg(present)", False),
    "a changed past": ("z = Neg(past)  present = Concat<axis=1>(z, x)", False),
    "a window": ("z = Concat<axis=1>(past, x)  present = Slice(z, from, end, one)", False),
    "by data": (
        """sums = ReduceSum<keepdims=0>(x, first)  kept = Greater(sums, zero)
           z = Compress<axis=1>(x, kept)  present = Concat<axis=1>(past, z)""",
        False,
    ),
}


@pytest.mark.parametrize("name", GROWTH)
def test_ways_to_grow(name):
    nodes, is_in_place = GROWTH[name]
    numbers = {"from": [-5], "end": [2**62], "one": [1], "first": [0], "zero": np.float32(0)}
    graph = f"(float[b,n] x, float[b,p] past) => (float[] z, float[] present) {{ {nodes} }}"
    model = parse(graph, **numbers)
    session, report = open_session(model, {"past": "present"})
    assert ("grows in place along axis 1" if is_in_place else "grows along axis 1") in report
    reference = FedBack(model, {"past": "present"}, past=np.zeros((3, 0), np.float32))
    follow(session, reference, [{"x": normal(3, n)} for n in (2, 1, 4, 3)])


@pytest.mark.parametrize("is_contrib", [False, True])
def test_a_stacked_cache_grows_in_place(is_contrib):
    nodes = """keys = Gather(past, zero)  values = Gather(past, one)
               h = Reshape(x, heads)  k = Transpose<perm=[0,2,1,3]>(h)
               all_keys = Concat<axis=2>(keys, k)  y = Neg(all_keys)
               v = Exp(k)  all_values = Concat<axis=2>(values, v)
               a = Unsqueeze(all_keys, axes)  c = Unsqueeze(all_values, axes)
               present = Concat<axis=0>(a, c)"""
    if is_contrib:
        nodes = """y, present =
                   com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, bias, "", past)"""
    model = parse(
        f"(float[b,s,16] x, float[2,b,2,p,8] past) => (float[] y, float[] present) {{ {nodes} }}",
        **{"zero": 0, "one": 1, "heads": [0, 0, 2, 8], "axes": [0]},
        w=normal(16, 48) / 4,
        bias=normal(48),
    )
    session, report = open_session(model, {"past": "present"})
    assert "grows in place along axis 3" in report
    reference = FedBack(model, {"past": "present"}, past=np.zeros((2, 3, 2, 0, 8), np.float32))
    follow(session, reference, [{"x": normal(3, n, 16)} for n in (4, 1, 2)])


def test_group_query_attention_falls_back_in_the_middle_of_a_run():
    model = parse(
        """(float[b,s,32] q, float[b,s,16] k, float[b,s,16] v, int32[b] last, int64[b,t] mask,
            float[b,2,p,d] "past.key", float[b,2,p,d] "past.value")
           => (float[] y, float[] "present.key", float[] "present.value") {
          shape = Shape(mask)  length = Gather(shape, one)  total = Cast<to=6>(length)
          y, "present.key", "present.value" =
              com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(
                  q, k, v, "past.key", "past.value", last, total) }""",
        one=1,
    )

    def step(s, *lengths):
        sizes = {"q": 32, "k": 16, "v": 16}
        feed = {x: normal(2, s, sizes[x], seed=at + sum(lengths)) for at, x in enumerate(sizes)}
        mask = np.ones((2, max(lengths)), np.int64)
        return feed | {"last": np.array(lengths, np.int32) - 1, "mask": mask}

    session, report = open_session(model, CACHE)
    assert report.count("grows in place along axis 2") == 2
    # In the third step the second example is padded, which only the general variant allows.
    steps = [step(4, 4, 4), step(1, 5, 5), step(1, 6, 3), step(1, 7, 7)]
    follow(session, feed_back_cache(model, 2), steps)
    before = session.get_state()
    with pytest.raises(dropforge.Error, match="'seqlens_k' must be less than the total length"):
        session.run(None, step(1, 8, 8) | {"last": np.array([7, 8], np.int32)})
    assert_same_state(session.get_state(), before)


@pytest.mark.parametrize(
    ("past", "rows", "axis", "start"),
    [
        ("float16[b,p,4]", "x = Cast<to=10>(given)", 1, np.zeros((3, 0, 4), np.float16)),
        ("bool[b,p,4]", "x = Greater(given, zero)", 1, np.zeros((3, 0, 4), bool)),
        ("float[p,b,4]", "x = Transpose<perm=[1,0,2]>(given)", 0, np.zeros((0, 3, 4), "f")),
        ("float[1,1,p]", "x = Reshape(given, flat)", 2, np.zeros((1, 1, 0), "f")),
        (
            "float[heads,2,p]",
            """t = Transpose<perm=[0,2,1]>(given)  c = Concat<axis=0>(t, t)
               x = Slice(c, from, to, on)""",
            2,
            np.zeros((6, 2, 0), "f"),
        ),
    ],
    ids=["half", "boolean", "first axis", "only axis", "a multiple of the batch"],
)
def test_types_and_layouts(past, rows, axis, start):
    model = parse(
        f"""(float[b,n,4] given, {past} past) => (float[] y, {past.split("[")[0]}[] present) {{
          {rows}  present = Concat<axis={axis}>(past, x)  y = Cast<to=1>(present) }}""",
        **{"zero": np.float32(0), "flat": [1, 1, -1], "from": [0], "to": [2], "on": [1]},
    )
    session, report = open_session(model, {"past": "present"})
    assert f"grows in place along axis {axis}" in report
    reference = FedBack(model, {"past": "present"}, past=start)
    follow(session, reference, [{"given": normal(3, n, 4)} for n in (2, 0, 1, 3)])


@pytest.mark.parametrize("mode", ["inference", "training"])
def test_a_counter_beside_a_dropout(mode):
    model = parse(
        """(int64 count, float[64] x) => (int64 next, float[] y) {
          next = Add(count, one)  y = Dropout(x) }""",
        one=1,
    )
    session, _ = open_session(model, {"count": "next"}, mode=mode)
    for _ in range(3):
        (y,) = session.run(None, {"x": np.ones(64, np.float32)})
        assert set(y) == ({1} if mode == "inference" else {0, 2})
    assert_same_state(session.get_state(), {"count": np.array(3)})


def test_a_recurrent_layer_starts_from_zeros():
    model = parse(
        """(float[1,b,6] h, float[t,b,4] x, float[1,b,6] c) => (float[] y, float[] hn, float[] cn) {
          y, hn, cn = LSTM<hidden_size=6>(x, w, r, "", "", h, c) }""",
        w=normal(1, 24, 4),
        r=normal(1, 24, 6),
    )
    pairs = {"h": "hn", "c": "cn"}
    session, report = open_session(model, pairs)
    assert report.count("has a fixed size") == 2
    for batch in (3, 1):
        assert_same_state(session.get_state(), dict.fromkeys(pairs, np.zeros((1, 1, 6), "f")))
        reference = FedBack(model, pairs, **dict.fromkeys(pairs, np.zeros((1, batch, 6), "f")))
        follow(session, reference, [{"x": normal(t, batch, 4)} for t in (2, 1, 3)])
        with pytest.raises(dropforge.Error, match="nothing to rewind"):
            session.rewind(0)
        session.reset()


def test_state_passes_through_branches():
    """As in Silero's voice detector, no axis has a name, and only the branches relate them."""
    model = parse("""(float[?,4] x, float[?,4] state, bool c) => (float[] y, float[] next) {
      next = If(c) <then_branch = t () => (float[] r) { r = Add(state, x) },
                    else_branch = e () => (float[] r) { m = Mul(x, state)  r = Sub(m, x) }>
      y = Neg(next) }""")
    session, _ = open_session(model, {"state": "next"})
    reference = FedBack(model, {"state": "next"}, state=np.zeros((3, 4), np.float32))
    follow(session, reference, [{"x": normal(3, 4), "c": np.array(c)} for c in (True, False, True)])


def test_states_may_trade_places():
    model = parse(
        """(int64[2] x, int64[2] a, int64[2] b) => (int64[2] a2, int64[2] b2) {
          a2 = Identity(b)  b2 = Add(a, x) }""",
        a=[5, 6],
    )
    pairs = {"a": "a2", "b": "b2"}
    session, _ = open_session(model, pairs)
    start = {"a": np.array([5, 6]), "b": np.array([0, 0])}
    assert_same_state(session.get_state(), start)
    follow(session, FedBack(model, pairs, **start), [{"x": np.array([n, -n])} for n in (1, 2, 3)])


def test_a_next_value_of_another_size_fails_the_run():
    model = parse("(float[n] x, float[3] s) => (float[] y, float[] t) { y = Neg(s)  t = Abs(x) }")
    session, _ = open_session(model, {"s": "t"})
    session.run(None, {"x": normal(3)})
    with pytest.raises(dropforge.Error, match="output 't' has the size 4 on axis 0, so it cannot"):
        session.run(None, {"x": normal(4)})
    assert_close(session.run(None, {"x": normal(3)}), [-abs(normal(3))])


@pytest.mark.cpu_only
def test_an_inference_session_keeps_its_state_when_it_specialises():
    model = parse("""(float[n,m] x, float[2] s) => (float[] y, float[] t) {
      y = Squeeze(x)  sum = ReduceSum<keepdims=0>(x)  t = Add(s, sum) }""")
    with pytest.warns(dropforge.CompileWarning, match="rank"):
        session = dropforge.InferenceSession(model, state={"s": "t"}, variants=False)
    reference = FedBack(model, {"s": "t"}, s=np.zeros(2, np.float32))
    follow(session, reference, [{"x": normal(*shape)} for shape in ((2, 3), (1, 3), (2, 3))])


@pytest.mark.cpu_only
@pytest.mark.parametrize("inputs", [None, {"ids": TOKENS[:, :3]}])
def test_a_check_compares_the_next_state_too(inputs):
    module = dropforge.compile(decoder(), state=CACHE, check=True, inputs=inputs)
    verdicts = {output.name: output.verdict for output in module.comparison.outputs}
    assert verdicts == dict.fromkeys(["present.key", "y", "present.value"], "agrees")


def test_a_matching_input_with_no_output_stays_an_input():
    graph = """(float[n] x, float[p] past_own, float[1] past_cross) => (float[] y, float[] next_own)
        { next_own = Concat<axis=0>(past_own, x)  y = Add(next_own, past_cross) }"""
    session = dropforge.InferenceSession(parse(graph), state={"past_*": "next_*"})
    assert [spec.name for spec in session.get_inputs()] == ["x", "past_cross"]
    session.run(None, {"x": [1], "past_cross": [0]})
    assert session.run(None, {"x": [2], "past_cross": [10]})[0].tolist() == [11, 12]
