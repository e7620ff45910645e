"""Models that must be refused, each with its cause."""

import gzip
import re

import numpy as np
import onnx
import pytest
from low_precision import F16, F32, I4, I8, U8, Graph, draw_scales, noise
from models import assert_close, make_inputs, normal, parse, run

import dropforge


def assert_refused(model, message, **options):
    with pytest.raises(dropforge.Error, match=re.escape(message)):
        dropforge.compile(model, **options)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (
            "Add(x, four)",
            "node 'y' (Add): the shapes [2, 3] and [4] must match to broadcast: 3 is not 4",
        ),
        ("Add(x, zero)", "element types must match, but are float32 and int64"),
        (
            "Add(x, ghost)",
            "the tensor 'ghost' is not an input, an initializer or any node's output",
        ),
        ("Add(x, y)", "the graph has a cycle, on which node 'y' depends"),
        ("Exp(zero)", "node 'y' (Exp): 'df.unary' op 'exp' does not take int64"),
        ("Concat(x, x)", "the attribute 'axis' is required, but is missing"),
        ("Concat<axis=2>(x, x)", "axis 2 is outside a tensor of rank 2"),
        (
            "Concat<axis=0>(x, four)",
            "the inputs' shapes must match off the axis: [4] is not [2, 3]",
        ),
        ("MatMul(x, x)", "the inner dimensions of [2, 3] and [2, 3] must match"),
        ("Gemm(x, four)", "input 1 must be a matrix, but has shape [4]"),
        ("Conv(x, x)", "'x' must have at least 3 axes, but has shape [2, 3]"),
        ("Conv(image, filter)", "the input's channels must match the weights': 2 is not 3"),
        (
            "Conv<group=2>(image, filter)",
            "'group' must divide the weights' first size, 1, but is 2",
        ),
        (
            "MaxPool<kernel_shape=[9]>(image)",
            "the window must fit in the padded input, or overhang it by less than two strides",
        ),
        (
            "MaxPool<kernel_shape=[2], strides=[0]>(image)",
            "'strides' must be in [1, 2147483647], but has 0",
        ),
        ('MaxPool<kernel_shape=[2], auto_pad="SOME">(image)', "'auto_pad' must be NOTSET"),
        ("Reshape(x, pair)", "cannot reshape [2, 3] to [4, 4], as the numbers of elements differ"),
        (
            "Unsqueeze(x, given)",
            "must be constant, but the value depends on the run; fix that with constants={'given'",
        ),
        ('Einsum<equation="ij,jk->ik">(x)', "has 2 terms for 1 inputs"),
        ('Einsum<equation="ij->ii">(x)', "must have each label once"),
        ('Einsum<equation="i.j">(x)', "must have only letters and one ellipsis"),
        ('Einsum<equation="ijk">(x)', "does not fit an input of shape [2, 3]"),
        ("SequenceAt(x, zero)", "'x' must be a sequence, but is a tensor"),
        ("Det(x)", "the matrices must be square"),
        ("DFT(x)", "the last axis must have a static size of 1 or 2"),
        ("ScatterND(x, pair, x)", "each index must have an update"),
        ("If<then_branch=t () => () {}, else_branch=e () => () {}>(zero)", "must be a boolean"),
        ("Loop<body=b () => () {}>(zero, x)", "a condition must be a boolean, but is float32"),
        ("Squeeze(x, zero)", "a squeezed axis must have size 1"),
        ("Unsqueeze(image, pair)", "axis 4 is given twice"),
        ("Transpose<perm=[0,0]>(x)", "'perm' must be a permutation of 2 axes, but is [0, 0]"),
        ("Slice(x, zero, zero, zero, zero)", "a step must not be 0"),
        ("Gather(x, pair)", "index 4 is outside an axis of size 2"),
        ('Pad<mode="mirror">(four, pair)', "reflect or wrap, but is 'mirror'"),
        ("ConstantOfShape(huge)", "is too large"),
        ("Cast<to=8>(x)", "the element type string is not supported"),
        ("Dropout(zero)", "the input must be a float, but is int64"),
        ("Dropout(x, four)", "the ratio must be one number"),
    ],
)
def test_bad_node(node, message):
    weights = {"four": normal(4), "filter": normal(1, 3, 1), "zero": [0], "pair": [4, 4]}
    graph = f"(float[2,3] x, float[1,2,5] image, int64[1] given) => (float[] y) {{ y = {node} }}"
    assert_refused(parse(graph, huge=[2**40, 2**40], **weights), message)


def build_model():
    return parse("(float[n,100] x) => (float[] y) { y = Mul(x, w) }", w=normal(100))


WHOLE = build_model().SerializeToString()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "the file is empty"),
        (WHOLE[:200], "truncated: it has 200 bytes"),
        (gzip.compress(WHOLE, mtime=0), "gzip archive"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html></html>", "web page"),
        (b"PK\3\4 and so on", "PyTorch or Keras checkpoint"),
    ],
    ids=["empty", "truncated", "gzip", "lfs", "html", "zip"],
)
def test_not_a_model(contents, message):
    assert_refused(contents, message)


def test_every_truncation_is_refused():
    for length in range(0, len(WHOLE), 7):
        with pytest.raises(dropforge.Error):
            dropforge.compile(WHOLE[:length], emit="import")


def test_bad_initializer_and_opset():
    model = build_model()
    model.graph.initializer[0].raw_data = b"1234"
    assert_refused(model, "initializer 'w': its shape needs 400 bytes, but its data has 4")
    model.opset_import[0].version = 99
    assert_refused(model, "the model uses opset 99")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"m": 1}}, "the model has no dimension named 'm'; it has 'n'"),
        ({"shapes": {"z": [1]}}, "the model has no input named 'z'; it has 'x'"),
        ({"shapes": {"x": [1, 99]}}, "input 'x': the shape [1, 99] does not match [1, 100]"),
        (
            {"shapes": {"x": [1, 100]}, "dims": {"n": 2}},
            "the shape [1, 100] does not match [2, 100]",
        ),
        (
            {"constants": {"x": np.zeros((1, 100), "i8")}},
            "its constant must be float32, but is int64",
        ),
        ({"cpu": "abacus"}, "the CPU 'abacus' is not one that LLVM knows"),
    ],
)
def test_bad_option(options, message):
    assert_refused(build_model(), message, **options)


def test_external_weights(tmp_path):
    inputs = make_inputs(build_model(), n=2)
    path, data = tmp_path / "model.onnx", tmp_path / "w.bin"
    onnx.save(build_model(), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    assert_close(run(path, inputs), [inputs["x"] * normal(100)], 0)
    assert_refused(path.read_bytes(), "compile the model from its path")

    data.write_bytes(data.read_bytes()[:10])
    assert_refused(path, "that file is truncated at 10 bytes")
    data.unlink()
    assert_refused(path, f"initializer 'w': cannot read its data from '{data}'")

    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "sub/../../w.bin"
    path.write_bytes(model.SerializeToString())
    assert_refused(path, "its data must be inside the model's folder")


@pytest.mark.parametrize(
    ("element", "node"),
    [
        ("float", "Conv<group=2>(x, w)"),
        ("float", "ConvTranspose<group=2>(x, w)"),
        ("float", "DeformConv<group=2>(x, w, x)"),
        ("uint8", "ConvInteger<group=2>(x, w)"),
        ("uint8", "QLinearConv<group=2>(x, scale, zero, w, scale, zero, scale, zero)"),
    ],
)
@pytest.mark.parametrize(
    ("channels", "message"),
    [
        (5, "'group' must divide the input's 5 channels, but is 2"),
        (6, "the input's channels must match the weights' for a 'group' of 2: 6 is not 4"),
    ],
)
def test_a_group_that_does_not_fit_the_channels(element, node, channels, message):
    inputs = f"{element}[1, {channels}, 4, 4] x, {element}[4, 2, 1, 1] w, float scale, uint8 zero"
    assert_refused(parse(f"({inputs}) => (float[] y) {{ y = {node} }}"), message)


SCALE, ROWS, IMAGE = F32(0.5), noise(U8, 2, 6), noise(U8, 1, 3, 4, 4)
COLUMNS, FILTERS = noise(I8, 6, 4), noise(I8, 4, 3, 1, 1)

# Sound quantised nodes: the op, its inputs in order, and its attributes.
QUANTIZED_NODES = {
    "Q": ("QuantizeLinear", {"x": normal(2, 6), "scale": SCALE, "zero": U8(1)}, {}),
    "DQ": ("DequantizeLinear", {"x": ROWS, "scale": draw_scales(6), "zero": noise(U8, 6)}, {}),
    "blocked DQ": (
        "DequantizeLinear",
        {"x": noise(I8, 2, 40), "scale": draw_scales(2, 3), "zero": noise(I8, 2, 3)},
        {"block_size": 16},
    ),
    "MatMulInteger": (
        "MatMulInteger", {"a": ROWS, "b": COLUMNS, "a_zero": U8(1), "b_zero": I8(1)}, {}
    ),
    "ConvInteger": (
        "ConvInteger", {"x": IMAGE, "w": FILTERS, "x_zero": U8(1), "w_zero": I8(1)}, {}
    ),
    "QLinearMatMul": (
        "QLinearMatMul",
        {"a": ROWS, "a_scale": SCALE, "a_zero": U8(1), "b": COLUMNS, "b_scale": SCALE,
         "b_zero": I8(1), "y_scale": SCALE, "y_zero": U8(1)},
        {},
    ),
    "QLinearConv": (
        "QLinearConv",
        {"x": IMAGE, "x_scale": SCALE, "x_zero": U8(1), "w": FILTERS, "w_scale": SCALE,
         "w_zero": I8(1), "y_scale": SCALE, "y_zero": U8(1), "bias": noise(np.int32, 4)},
        {},
    ),
    "QLinearAdd": (
        "ms.QLinearAdd",
        {"a": ROWS, "a_scale": SCALE, "a_zero": U8(1), "b": ROWS, "b_scale": SCALE,
         "b_zero": U8(1), "y_scale": SCALE, "y_zero": U8(1)},
        {},
    ),
    "QGemm": (
        "ms.QGemm",
        {"a": ROWS, "a_scale": SCALE, "a_zero": U8(1), "b": COLUMNS, "b_scale": SCALE,
         "b_zero": I8(1)},
        {},
    ),
    "MatMulNBits": (
        "ms.MatMulNBits",
        {"a": normal(2, 64), "b": noise(U8, 4, 2, 16), "scales": draw_scales(4, 2),
         "zeros": noise(U8, 4, 1), "g_idx": None, "bias": normal(4)},
        {"K": 64, "N": 4, "bits": 4, "block_size": 32},
    ),
    "GatherBlockQuantized": (
        "ms.GatherBlockQuantized",
        {"table": noise(U8, 4, 32), "indices": np.int64([1]), "scales": draw_scales(4, 2),
         "zeros": noise(U8, 4, 1)},
        {"bits": 4, "block_size": 32},
    ),
}  # fmt: skip

# A node, one of its inputs or attributes, and malformed values for that.
MALFORMED = [
    ("Q", "scale", [draw_scales(4), draw_scales(3, 5), np.int64(2), F32("nan")]),
    ("Q", "zero", [noise(U8, 4), F32(0)]),
    ("DQ", "scale", [draw_scales(5), draw_scales(0), noise(np.int32, 6)]),
    ("DQ", "zero", [noise(U8, 5), noise(I8, 6), normal(6)]),
    ("blocked DQ", "scale", [draw_scales(2, 2), draw_scales(3), draw_scales(3, 3)]),
    ("blocked DQ", "zero", [noise(I8, 2, 2), noise(I4, 2, 3)]),
    ("blocked DQ", "block_size", [-16, 8, 2**40]),
    ("MatMulInteger", "b", [normal(6, 4), noise(np.int32, 6, 4)]),
    ("MatMulInteger", "a_zero", [noise(U8, 6), I8(1)]),
    ("MatMulInteger", "b_zero", [noise(I8, 6), U8(1), F32(1)]),
    ("ConvInteger", "x_zero", [noise(U8, 5), I8(1)]),
    ("ConvInteger", "w_zero", [noise(I8, 3), U8(1)]),
    ("QLinearMatMul", "a_scale", [draw_scales(6), np.int32(1)]),
    ("QLinearMatMul", "b_scale", [draw_scales(6)]),
    ("QLinearMatMul", "y_scale", [draw_scales(5), F32(np.nan)]),
    ("QLinearMatMul", "y_zero", [noise(U8, 5), F32(1)]),
    ("QLinearConv", "x_scale", [draw_scales(5)]),
    ("QLinearConv", "w_scale", [draw_scales(3), noise(I8, 4)]),
    ("QLinearConv", "w_zero", [noise(I8, 3), U8(1)]),
    ("QLinearConv", "bias", [noise(np.int32, 3), normal(4)]),
    ("QLinearAdd", "a_scale", [draw_scales(5), np.int32(1)]),
    ("QLinearAdd", "b_zero", [noise(U8, 5), I8(1)]),
    ("QGemm", "b_scale", [draw_scales(6)]),
    ("QGemm", "b_zero", [noise(I8, 6), U8(1)]),
    ("MatMulNBits", "b", [noise(U8, 4, 2, 8), noise(U8, 4, 3, 16), normal(4, 2, 16), noise(U8, 0)]),
    ("MatMulNBits", "scales", [np.full((4, 2), np.nan, F32)]),
    ("MatMulNBits", "scales", [draw_scales(4, 3), draw_scales(7), draw_scales(4, 2, dtype=F16)]),
    ("MatMulNBits", "zeros", [noise(U8, 4, 2), normal(4, 1), noise(np.int32, 4, 2)]),
    ("MatMulNBits", "g_idx", [np.zeros(63, np.int32), np.full(64, 2, np.int32), normal(64)]),
    ("MatMulNBits", "bias", [normal(5)]),
    ("MatMulNBits", "K", [-64, 63, 2**62]),
    ("MatMulNBits", "N", [-4, 5, 2**62]),
    ("MatMulNBits", "bits", [0, 3, 16]),
    ("MatMulNBits", "block_size", [0, -32, 8, 48, 2**62]),
    ("MatMulNBits", "weight_prepacked", [1, 2]),
    ("GatherBlockQuantized", "scales", [draw_scales(4, 3), draw_scales(8), noise(U8, 4, 2)]),
    ("GatherBlockQuantized", "zeros", [noise(U8, 4, 2), noise(I8, 4, 1)]),
    ("GatherBlockQuantized", "bits", [0, 3]),
    ("GatherBlockQuantized", "block_size", [0, -32, 8, 48]),
]


def build_quantized_node(node, **changes):
    """The first input is the model's, and the rest are constants, named like `the_scale`."""
    op, inputs, attributes = QUANTIZED_NODES[node]
    graph, (first, *rest) = Graph(), inputs
    values = inputs | changes
    names = [graph.input(f"the_{first}", values[first].dtype, *values[first].shape)]
    names += [None if values[x] is None else graph.constant(values[x], f"the_{x}") for x in rest]
    graph.output("y", op, *names, **attributes | {x: changes[x] for x in changes.keys() - inputs})
    return graph.build()


@pytest.mark.parametrize(
    ("node", "part", "value"),
    [
        pytest.param(node, part, value, id=f"{node}-{part}-{number}")
        for node, part, values in MALFORMED
        for number, value in enumerate(values)
    ],
)
def test_a_malformed_part_of_a_quantised_node_is_named(node, part, value):
    dropforge.compile(build_quantized_node(node), emit="import")
    name = f"the_{part}" if part in QUANTIZED_NODES[node][1] else part
    with pytest.raises(dropforge.Error, match=rf"\b{name}\b"):
        dropforge.compile(build_quantized_node(node, **{part: value}), emit="import")


@pytest.mark.parametrize("scale", [0, -0.5])
def test_a_scale_need_not_be_positive(scale):
    (y,) = run(build_quantized_node("DQ", scale=F32(scale), zero=U8(1)), {"the_x": ROWS})
    np.testing.assert_array_equal(y, (ROWS - 1.0) * scale)
    (y,) = run(build_quantized_node("Q", scale=F32(scale)), {"the_x": np.full((2, 6), -200, F32)})
    assert (y == (255 if scale else 0)).all()
