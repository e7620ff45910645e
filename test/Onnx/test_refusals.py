"""Models that must be refused, each with its cause."""

import gzip
import re

import numpy as np
import onnx
import pytest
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
            "the window must fit in the padded input: 9 is more than 5",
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
        ("QuantizeLinear(x, four)", "'four' must match the quantised axis: 4 is not 3"),
        ("MatMulInteger(four, four)", "'four' must have 8 bits, but is float32"),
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
