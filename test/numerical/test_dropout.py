"""Every ONNX form of dropout, in every mode, against the documented masks."""

import platform
import warnings

import ml_dtypes
import numpy as np
import pytest
from models import assert_close, normal, parse, run
from philox import dropout_mask

import dropforge

pytestmark = pytest.mark.usefixtures("target")

X = normal(5, 37)
QUARTER, TRUE, FALSE = np.float32(0.25), np.bool_(True), np.bool_(False)
TYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float": "f", "double": "d"}


def dropped(x, ratio, seed=1, **position):
    scale = x.dtype.type(1 / (1 - float(ratio)))
    return np.where(dropout_mask(x.shape, ratio, seed, **position), x * scale, 0).astype(x.dtype)


def one_node(node, opset=22, inputs="", outputs="float[] y", **weights):
    return parse(f"(float[5,37] x{inputs}) => ({outputs}) {{ {node} }}", opset, **weights)


# Each form has the node, its opset, its ratio, and whether the file puts it in training mode.
FORMS = [
    ("Dropout<ratio=0.25>(x)", 1, 0.25, True),
    ("Dropout<is_test=1>(x)", 1, 0.5, False),
    ("Dropout<ratio=0.25, is_test=0>(x)", 6, 0.25, True),
    ("Dropout<ratio=0.25, is_test=1>(x)", 6, 0.25, False),
    ("Dropout<ratio=0.25>(x)", 7, 0.25, False),
    ("Dropout(x)", 10, 0.5, False),
    ("Dropout(x)", 12, 0.5, False),
    ("Dropout(x, quarter)", 13, 0.25, False),
    ("Dropout(x, quarter, no)", 13, 0.25, False),
    ("Dropout(x, quarter, yes)", 22, 0.25, True),
    ("Dropout(x, , yes)", 22, 0.5, True),
]


@pytest.mark.parametrize(("node", "opset", "ratio", "is_on"), FORMS)
def test_each_form_in_each_mode(node, opset, ratio, is_on):
    model = one_node(f"y = {node}", opset, quarter=QUARTER, yes=TRUE, no=FALSE)
    live = [dropped(X, ratio)]
    assert_close(run(model, {"x": X}, seed=1, mode="inference"), [X], 0)
    assert_close(run(model, {"x": X}, seed=1, mode="training"), live, 0)
    assert_close(run(model, {"x": X}, seed=1, dropout="always"), live, 0)
    assert_close(run(model, {"x": X}, seed=1, mode="inference", dropout="always"), live, 0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_close(run(model, {"x": X}, seed=1), live if is_on else [X], 0)
    assert ["mode='inference'" in str(warning.message) for warning in caught] == [True] * is_on


@pytest.mark.parametrize(("opset", "mask_type"), [(7, np.float32), (10, bool), (22, bool)])
def test_mask_output(opset, mask_type):
    model = one_node("y, m = Dropout(x)", opset, outputs="float[] y, bool[] m")
    mask = dropout_mask(X.shape, 0.5, 1).astype(mask_type)
    assert_close(run(model, {"x": X}, seed=1, mode="training"), [dropped(X, 0.5), mask], 0)
    assert_close(run(model, {"x": X}), [X, np.ones(X.shape, mask_type)], 0)


def test_mask_alone():
    model = one_node("y, m = Dropout(x)", outputs="bool[] m")
    assert_close(run(model, {"x": X}, seed=1, mode="training"), [dropout_mask(X.shape, 0.5, 1)])


@pytest.mark.parametrize("ratio_type", TYPES)
@pytest.mark.parametrize("data_type", TYPES)
def test_element_types(data_type, ratio_type):
    graph = f"({data_type}[5,37] x, {ratio_type} r) => ({data_type}[] y) {{ y = Dropout(x, r) }}"
    x, ratio = X.astype(TYPES[data_type]), np.array(0.1, TYPES[ratio_type])
    wide = x if data_type == "double" else x.astype(np.float32)
    found = run(parse(graph, 22), {"x": x, "r": ratio}, seed=1, mode="training")
    assert_close(found, [dropped(wide, ratio).astype(x.dtype)], 0)


def test_ratio_and_flag_at_run_time():
    model = one_node("y = Dropout(x, r, on)", inputs=", float r, bool on")
    session = dropforge.Session(dropforge.compile(model), seed=1)
    for step, (ratio, on) in enumerate([(0.25, True), (0.25, False), (0, True), (0.9, True)]):
        expected = dropped(X, np.float32(ratio), step=step) if on else X
        assert_close(session.run(None, {"x": X, "r": np.float32(ratio), "on": on}), [expected], 0)

    inputs = {"x": X, "r": QUARTER}
    assert_close(run(model, {**inputs, "on": True}, mode="inference"), [X], 0)
    assert_close(
        run(model, {**inputs, "on": False}, seed=1, mode="training"), [dropped(X, 0.25)], 0
    )


@pytest.mark.parametrize("ratio", ["1", "1.5", "-0.1", "nan", "inf"])
def test_a_bad_ratio_is_an_error(ratio):
    message = rf"node 'y' \(Dropout\): the ratio must be in \[0, 1\), but is {ratio}$"
    for mode in ("auto", "inference", "training"):
        with pytest.raises(dropforge.Error, match=message):
            dropforge.compile(one_node("y = Dropout(x, r)", r=np.float32(ratio)), mode=mode)

    model = one_node("y = Dropout(x, r, on)", inputs=", float r, bool on")
    session = dropforge.Session(dropforge.compile(model), seed=1)
    for on in (True, False):
        with pytest.raises(dropforge.Error, match=message):
            session.run(None, {"x": X, "r": np.float32(ratio), "on": on})
    # A failed run does not advance the generator's step.
    assert_close(session.run(None, {"x": X, "r": QUARTER, "on": True}), [dropped(X, 0.25)], 0)


def test_a_ratio_of_zero_needs_no_generator():
    module = dropforge.compile(one_node("y = Dropout(x, r)", r=np.float32(0)), mode="training")
    assert "Resources   none" in module.report
    assert_close(dropforge.Session(module).run(None, {"x": X}), [X], 0)


def test_seed_stream_step_site_and_onnx_seed():
    model = one_node("a = Dropout(x) b = Dropout<seed=-5>(x)", outputs="float[] a, float[] b")
    seed = 2**64 - 3
    session = dropforge.Session(dropforge.compile(model, mode="training"), seed=seed, stream=7)
    for step in range(3):
        position = {"seed": seed, "stream": 7, "step": step}
        expected = [dropped(X, 0.5, **position), dropped(X, 0.5, site=1, onnx_seed=-5, **position)]
        assert_close(session.run(None, {"x": X}), expected, 0)


def test_removing_one_dropout_changes_no_other():
    model = one_node(
        "unused = Dropout(x) off = Dropout(x, zero) y = Dropout(off)", zero=np.float32(0)
    )
    assert_close(run(model, {"x": X}, seed=1, mode="training"), [dropped(X, 0.5, site=2)], 0)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "cpu", [None, "x86-64-v4", "x86-64"] if platform.machine() == "x86_64" else [None]
)
def test_masks_do_not_depend_on_threads_or_vectors(cpu, threads):
    model = parse("(float[a,b] x) => (float[] y) { y = Dropout(x) }")
    options = {"tiles_for": cpu} if cpu == "x86-64-v4" else {"cpu": cpu}
    module = dropforge.compile(model, mode="training", **options)
    for shape in [(1, 1), (3, 7), (8, 8), (0, 4), (301, 233)]:
        session = dropforge.Session(module, threads=threads, seed=1)
        assert_close(session.run(None, {"x": normal(*shape)}), [dropped(normal(*shape), 0.5)], 0)


NEIGHBOURS = {
    "elementwise": ("Exp(x)", "Add(d, x)"),
    "matmul": ("MatMul(x, w)", "Relu(d)"),
    "softmax": ("Softmax(x)", "Neg(d)"),
    "into a norm": ("Neg(x)", "LayerNormalization(d, gain)"),
    "transposed": ("Neg(x)", "Transpose(d)"),
    "sliced": ("Neg(x)", "Slice(d, start, end, axis)"),
    "convolution": ("Conv(x, filter)", "Conv(d, filter)"),
}


@pytest.mark.parametrize("length", [32, 21, "n"])
@pytest.mark.parametrize("name", NEIGHBOURS)
def test_fusion_and_layout_change_no_mask(name, length):
    before, after = NEIGHBOURS[name]
    x = normal(3, 4, 21 if length == "n" else length)
    size = x.shape[-1]
    weights = {"w": normal(size, size), "gain": normal(size), "filter": normal(4, 4, 1)}
    weights |= {"start": [3], "end": [20], "axis": [2]}

    def build(nodes, inputs=""):
        return parse(f"(float[3,4,{length}] x{inputs}) => (float[] y) {{ {nodes} }}", **weights)

    (undropped,) = run(build(f"y = {before}"), {"x": x})
    expected = run(
        build(f"y = {after}", f", float[3,4,{length}] d"), {"x": x, "d": dropped(undropped, 0.5)}
    )
    model = build(f"t = {before} d = Dropout(t) y = {after}")
    kernels = []
    for fuse in (False, True):
        assert_close(
            run(model, {"x": x}, seed=1, mode="training", fuse_dropout=fuse), expected, 1e-6
        )
        graph = dropforge.compile(model, mode="training", fuse_dropout=fuse, emit="graph").text
        kernels.append(graph.count("df.fused"))
    assert kernels[1] < kernels[0]


MASK = "u = RandomUniformLike(like) less = Less(u, keep) m = Cast<to=1>(less)"
SPELLINGS = {
    "scaled mask": f"{MASK} s = Div(m, keep) y = Mul(x, s)",
    "scaled input": f"{MASK} s = Div(x, keep) y = Mul(m, s)",
    "scaled product": f"{MASK} s = Mul(x, m) y = Mul(s, inverse)",
    "floor": """u = RandomUniformLike(like) a = Add(keep, u) m = Floor(a)
        s = Div(x, keep) y = Mul(s, m)""",
    "above the ratio": """u = RandomUniformLike(like) r = Sub(one, keep) more = Greater(u, r)
        m = Cast<to=1>(more) s = Mul(x, m) y = Div(s, keep)""",
    "bernoulli": "p = Add(like, keep) m = Bernoulli(p) s = Div(m, keep) y = Mul(s, x)",
}


def masked(nodes, mask_shape, outputs="float[] y"):
    weights = {
        "like": np.zeros(mask_shape, "f"),
        "one": np.float32(1),
        "keep": np.float32(0.75),
        "inverse": np.float32(4 / 3),
    }
    return parse(f"(float[6,9,5,7] x) => ({outputs}) {{ {nodes} }}", **weights)


@pytest.mark.parametrize(
    ("mask_shape", "axes"),
    [((6, 9, 1, 1), (2, 3)), ((6, 1, 1, 1), (1, 2, 3)), ((7,), (0, 1, 2)), ((1,), (0, 1, 2, 3))],
)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_shared_masks(spelling, mask_shape, axes):
    model, x = masked(SPELLINGS[spelling], mask_shape), normal(6, 9, 5, 7)
    expected = [dropped(x, 0.25, seed=2, axes=axes)]
    assert_close(run(model, {"x": x}, mode="inference"), [x], 0)
    assert_close(run(model, {"x": x}, seed=2, mode="training"), expected, 0)
    with pytest.warns(UserWarning, match="leaves this dropout in training mode"):
        assert_close(run(model, {"x": x}, seed=2), expected, 0)


@pytest.mark.parametrize(
    ("nodes", "outputs"),
    [
        (f"{MASK} y = Mul(x, m)", "float[] y"),
        (f"{MASK} s = Div(m, inverse) y = Mul(x, s)", "float[] y"),
        (f"{MASK} s = Div(m, keep) y = Add(x, s)", "float[] y"),
        (SPELLINGS["scaled mask"], "float[] y, float[] m"),
    ],
)
def test_other_uses_of_a_mask_stay_random_in_inference(nodes, outputs):
    graph = dropforge.compile(
        masked(nodes, (6, 9, 1, 1), outputs), mode="inference", emit="graph"
    ).text
    assert "df.random" in graph
    assert "df.dropout" not in graph


def test_always_warns_when_no_dropout_is_left():
    with pytest.warns(UserWarning, match="has no dropout left"):
        dropforge.compile(one_node("y = Relu(x)"), dropout="always")
