"""What the plugin claims of a model, and what it leaves to ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from models import branch, ints, loop, normal, parse
from plugin_sessions import (
    FELL_BACK,
    check_plugin,
    open_session,
    parse_with_ml,
    run_and_count,
    run_plain,
)

W, X = normal(32, 32) / 6, {"x": normal(3, 32)}
SCALER = "ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>"


@pytest.fixture(autouse=True)
def no_unexpected_warnings(capfd):
    """ONNX Runtime would give the right result for a node or a run that was handed back to it."""
    yield
    assert "Dropforge" not in capfd.readouterr().err


def test_a_supported_model_is_one_partition_for_all_sizes():
    model = parse("(float[n,32] x) => (float[n,32] y) { a = MatMul(x, w)  y = Relu(a) }", w=W)
    feeds = [{"x": normal(rows, 32)} for rows in (1, 7, 0)]
    assert check_plugin(model, *feeds) == {"Dropforge": 3}


def test_a_path_around_an_unsupported_node_makes_no_cycle():
    graph = f"""(float[n,32] x) => (float[n,32] y, float[n,32] a) {{
        a = MatMul(x, w)  b = {SCALER}(a)  c = MatMul(b, w)  y = Mul(a, c) }}"""
    assert check_plugin(parse_with_ml(graph, w=W), X) == {"Dropforge": 2, "Scaler": 1}


def test_a_classifier_with_strings_and_maps():
    graph = """(string[n,1] word, float[n,32] x)
            => (string[n] label, seq(map(string, float)) scores) {
        id = ai.onnx.ml.LabelEncoder<keys_strings = ["a", "b"], values_floats = [1.0, 2.0]>(word)
        a = MatMul(x, w)  b = Mul(a, id)  p = Softmax(b)  best = ArgMax<axis = 1, keepdims = 0>(p)
        label = Gather(names, best)
        scores = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(p) }"""
    model = parse_with_ml(graph, w=normal(32, 2), names=np.array(["no", "yes"], object))
    counts = check_plugin(model, X | {"word": np.array([["a"], ["b"], ["a"]], object)})
    assert counts == {"LabelEncoder": 1, "Dropforge": 1, "Gather": 1, "ZipMap": 1}


def test_a_sequence_stays_inside_a_partition_or_outside():
    graph = """(float[n,32] x, seq(float[n,32]) s) => (float[m,32] y, seq(float[n,32]) t) {
        i = Constant<value = int64 {0}>()  first = SequenceAt(s, i)  a = MatMul(first, w)
        inner = SequenceConstruct(a, x)  y = ConcatFromSequence<axis = 0>(inner)
        t = SequenceInsert(s, a) }"""
    counts = check_plugin(parse(graph, w=W), X | {"s": [normal(3, 32, seed=1)]})
    assert counts == {"SequenceAt": 1, "Dropforge": 1, "SequenceInsert": 1}


def test_a_small_island_is_claimed_only_on_request():
    graph = f"(float[n,32] x) => (float[n,32] y) {{ a = {SCALER}(x)  y = Neg(a) }}"
    assert check_plugin(parse_with_ml(graph), X) == {"Scaler": 1, "Neg": 1}
    assert check_plugin(parse_with_ml(graph), X, claim_all=1) == {"Scaler": 1, "Dropforge": 1}


def test_a_quantised_weight_goes_with_its_reader():
    """Before the Scaler, it would be a partition of its own, which each run would compute."""
    graph = f"""(float[n,32] x) => (float[n,32] y) <float scale = {{0.01}}> {{
        w = DequantizeLinear(codes, scale)  a = {SCALER}(x)  y = Add(a, w) }}"""
    model = parse_with_ml(graph, codes=np.arange(32, dtype=np.int8))
    assert check_plugin(model, X, claim_all=1) == {"Scaler": 1, "Dropforge": 1}


def test_a_node_that_does_not_compile_is_declined_with_the_reason(capfd):
    graph = """(float[n,32] x, int64[1] axes) => (float[n,32] y, float[] total) {
        a = MatMul(x, w)  [sum] total = ReduceSum<keepdims = 0>(a, axes)  y = Relu(a) }"""
    model = parse(graph, w=W)
    model.graph.output[1].type.tensor_type.ClearField("shape")
    for _ in ("cold", "warm"):
        counts = check_plugin(model, X | {"axes": ints(0)}, X | {"axes": ints(1)})
        assert counts == {"Dropforge": 2, "ReduceSum": 2}
        (line,) = (x for x in capfd.readouterr().err.splitlines() if "Dropforge" in x)
        assert "cannot compile 'sum'" in line and "must be constant" in line


def test_an_input_of_unknown_rank_gets_a_module_for_each_rank():
    model = parse("(float[] x) => (float[] y) { a = MatMul(x, w)  y = Relu(a) }", w=W)
    assert check_plugin(model, X, {"x": normal(2, 5, 32)}, {"x": normal(32)}) == {"Dropforge": 3}


def test_ranks_that_cannot_be_guessed_stay_with_onnxruntime():
    graph = """(float[] x) => (float[n,32] y) <int64[2] rows = {-1, 32}> {
        a = Transpose<perm = [4, 3, 2, 1, 0]>(x)  b = Reshape(a, rows)  y = MatMul(b, w) }"""
    assert check_plugin(parse(graph, w=W), {"x": normal(2, 2, 2, 4, 4)})["Transpose"] == 1


def test_a_stale_shape_at_a_boundary_gets_another_module():
    graph = f"""(float[n,32] x) => (float[n,32] y) <float[1,32] a> {{
        a = {SCALER}(x)  y = MatMul(a, w) }}"""
    counts = check_plugin(parse_with_ml(graph, w=W), {"x": normal(1, 32)}, X, {"x": normal(9, 32)})
    assert counts == {"Scaler": 3, "Dropforge": 3}


@pytest.mark.parametrize("cache", ["default", "off"])
def test_a_valid_run_that_a_module_refuses(cache, capfd):
    """A size that was computed from shapes turns out to be -1."""
    graph = """(float[n,32] x, float[k] z) => (float[a,b] y)
        <int64[1] one = {1}, int64[1] c = {32}> {
        size = Shape(z)  rows = Sub(size, one)  target = Concat<axis = 0>(rows, c)
        r = Reshape(x, target)  y = MatMul(r, w) }"""
    options = {"cache": "off"} if cache == "off" else {}
    settings = onnxruntime.SessionOptions()  # Its rewrites would make the target a constant.
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    feeds = X | {"z": normal(4)}, X | {"z": normal(0)}
    check_plugin(parse(graph, w=W), *feeds, settings=settings, **options)
    assert capfd.readouterr().err.count(FELL_BACK) == 1


def test_an_invalid_run_fails_and_the_session_goes_on(capfd):
    model = parse("(int64[n] i) => (float[n,32] y) { [lookup] y = Gather(w, i) }", w=W)
    session = open_session(model)
    with pytest.raises(Exception, match=r"(?s)'lookup'.*40.*refuse it too"):
        session.run(None, {"i": ints(40)})
    np.testing.assert_array_equal(session.run(None, {"i": ints(5)})[0], W[[5]])
    capfd.readouterr()


def test_control_flow_with_outer_values_is_one_partition():
    choice = branch("r = MatMul(h, w)", "r = Add(h, x)", "float[n,32] r")
    body = f"on = Identity(go)  next = {choice}"
    graph = f"""(float[n,32] x, bool c, int64 count) => (float[n,32] y) {{
        start = Neg(x)
        y = {loop("count, , start", "float[n,32] h", "float[n,32] next", body)} }}"""
    feeds = [X | {"c": np.array(c), "count": np.array(3)} for c in (True, False)]
    assert check_plugin(parse(graph, w=W), *feeds) == {"Dropforge": 2}


def test_the_branches_of_an_unsupported_if_are_claimed_on_their_own():
    choice = branch(f"a = MatMul(x, w)  r = {SCALER}(a)", "r = MatMul(x, w)", "float[n,32] r")
    model = parse_with_ml(f"(float[n,32] x, bool c) => (float[n,32] y) {{ y = {choice} }}", w=W)
    counts = check_plugin(model, *(X | {"c": np.array(c)} for c in (True, False)))
    assert counts == {"If": 2, "Dropforge": 2, "Scaler": 1}


def test_local_functions():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "own": 1]>
        g (float[n,32] x, float[32,32] w) => (float[n,32] y) {
            a = own.Layer(x, w)  y = own.Layer(a, w) }
        <domain: "own", opset_import: ["": 21]>
        Layer (x, w) => (y) { a = MatMul(x, w)  y = Tanh(a) }""")
    assert check_plugin(model, X | {"w": W}) == {"Dropforge": 1}


def test_an_initializer_can_be_overridden():
    model = parse("(float[n,32] x, float[32,32] w) => (float[n,32] y) { y = MatMul(x, w) }", w=W)
    assert check_plugin(model, X, X | {"w": -W}, X) == {"Dropforge": 3}


def test_weights_from_a_file_and_from_the_session_options(tmp_path):
    model = parse("(float[n,32] x) => (float[n,32] y) { y = MatMul(x, w) }", w=W)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True)
    assert check_plugin(tmp_path / "model.onnx", X) == {"Dropforge": 1}

    settings, other = onnxruntime.SessionOptions(), onnxruntime.OrtValue.ortvalue_from_numpy(-W)
    settings.add_external_initializers(["w"], [other])
    (found,) = open_session(tmp_path / "model.onnx", settings).run(None, X)
    np.testing.assert_allclose(found, X["x"] @ -W, atol=1e-5)


def test_a_node_whose_initializer_the_session_replaces_stays_with_onnxruntime():
    graph = "(float[n,32] x) => (float[n,32] y) { a = MatMul(x, w)  y = MatMul(a, v) }"
    settings, other = onnxruntime.SessionOptions(), onnxruntime.OrtValue.ortvalue_from_numpy(-W)
    settings.add_initializer("w", other)
    ((found,),), counts = run_and_count(parse(graph, w=W, v=W.T.copy()), [X], settings)
    np.testing.assert_allclose(found, X["x"] @ -W @ W.T, atol=1e-5)
    assert counts == {"MatMul": 1, "Dropforge": 1}


def test_a_run_that_is_refused_after_its_outputs_are_announced(capfd):
    """The loop's value loses an axis once it has one row left."""
    body = "on = Identity(go)  rest = Slice(h, one, end, zero)  next = Squeeze(rest)"
    graph = f"""(float[n,32] x, int64 count) => (float[] y, int64[k] sizes)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] end = {{99}}> {{
        y = {loop("count, , x", "float[] h", "float[] next", body)}  sizes = Shape(y) }}"""
    feeds = [X | {"count": np.array(count)} for count in (1, 2)]
    assert check_plugin(parse(graph), *feeds) == {"Dropforge": 2}
    assert capfd.readouterr().err.count(FELL_BACK) == 1


def test_data_dependent_shapes_and_scalars():
    graph = """(float[n,32] x) => (int64[2,k] where, float total) {
        a = Relu(x)  where = NonZero(a)  total = ReduceSum<keepdims = 0>(a) }"""
    assert check_plugin(parse(graph), X, {"x": -abs(X["x"])}) == {"Dropforge": 2}


def test_dropout_follows_the_file_and_the_seed():
    graph = """(float[n] x, bool training) => (float[n] y) <float ratio = {0.25}> {
        y = Dropout(x, ratio, training) }"""
    x = np.ones(10_000, np.float32)

    def draw(session, training=True):
        return session.run(None, {"x": x, "training": np.array(training)})[0]

    session = open_session(parse(graph), seed=1)
    first = draw(session)
    assert np.unique(first) == pytest.approx([0, 4 / 3]) and abs(first.mean() - 1) < 0.03
    assert (first != draw(session)).any() and (draw(session, training=False) == x).all()
    assert (first == draw(open_session(parse(graph), seed=1))).all()
    assert (draw(open_session(parse(graph))) != draw(open_session(parse(graph)))).any()


def test_a_node_with_a_seed_keeps_onnxruntimes_numbers():
    graph = """(float[n,32] x) => (float[n,32] y) {
        noise = RandomNormalLike<seed = 7.0>(x)  y = MatMul(noise, w) }"""
    assert check_plugin(parse(graph, w=W), X) == {"RandomNormalLike": 1, "Dropforge": 1}


def test_an_earlier_provider_keeps_its_nodes():
    model = parse("(float[n,32] x) => (float[n,32] y) { y = MatMul(x, w) }", w=W)
    providers = ["CPUExecutionProvider", open_session(model).get_providers()[0]]
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=providers)
    np.testing.assert_array_equal(session.run(None, X), run_plain(model, X))
