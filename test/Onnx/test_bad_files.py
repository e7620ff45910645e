"""Files that are not models, external weights, and models that exceed the importer's limits."""

import bz2
import io
import lzma
import os
import pickle
import resource
import string
import tarfile

import numpy as np
import onnx
import pytest
import safetensors.numpy
from models import assert_close, command, ints, normal, parse, run
from onnx import TensorProto, helper, numpy_helper

import dropforge

W = normal(300)
MODEL = parse("(float[300] x) => (float[] y) { y = Add(x, w) }", w=W)
BYTES = MODEL.SerializeToString()
HEAD = '<ir_version: 10, opset_import: ["": 21, "f": 1]>'


def make_tar():
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as file:
        file.addfile(tarfile.TarInfo("model.onnx"))
    return archive.getvalue()


OTHER_FILES = {
    "bzip2": bz2.compress(BYTES),
    "xz": lzma.compress(BYTES),
    "tar archive": make_tar(),
    "pickle": pickle.dumps({}),
    "safetensors file of weights": safetensors.numpy.save({"w": W}),
    "HDF5": b"\x89HDF\r\n\x1a\n\0",
    "TensorFlow Lite": b"\x1c\0\0\0TFL3",
    "GGUF": b"GGUF\3\0\0\0",
    "web page": b"\xef\xbb\xbf\n<!-- saved --><HTML>",
    "JSON": b'{"error": "Invalid username or password."}',
    "text file": b"Entry not found",
    "end its name in .onnxtxt": onnx.printer.to_text(MODEL).encode(),
    "one ONNX tensor": numpy_helper.from_array(W).SerializeToString(),
    "starts with zeros": bytes(999),
}


@pytest.mark.parametrize("words", OTHER_FILES)
def test_a_file_is_named_for_what_it_is(words):
    with pytest.raises(dropforge.Error, match=words):
        dropforge.compile(OTHER_FILES[words])


def test_a_folder(tmp_path):
    with pytest.raises(dropforge.Error, match="this is a folder"):
        dropforge.compile(tmp_path)


@pytest.fixture
def cache(tmp_path):
    """A model with external weights, as Hugging Face's cache keeps one."""
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "0123" / "onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    model = onnx.load_from_string(BYTES)
    onnx.save(model, snapshot / "model.onnx", save_as_external_data=True, location="w.bin")
    for number, name in enumerate(["model.onnx", "w.bin"]):
        (snapshot / name).rename(blobs / str(number))
        (snapshot / name).symlink_to(f"../../../blobs/{number}")
    return snapshot


def test_a_hugging_face_cache(cache):
    assert_close(run(cache / "model.onnx", {"x": W}), [2 * W])


def test_blobs_that_a_hugging_face_caches_repositories_share(cache, tmp_path):
    repository, shard = tmp_path / "hub" / "models--a--b", tmp_path / "hub" / "blobs" / "ab"
    repository.mkdir(parents=True)
    shard.mkdir(parents=True)
    for name in ("blobs", "snapshots"):
        (tmp_path / name).rename(repository / name)
    (repository / "blobs" / "1").rename(shard / "abcd")
    (repository / "blobs" / "1").symlink_to("../../blobs/ab/abcd")
    model = "snapshots/0123/onnx/model.onnx"
    assert_close(run(repository / model, {"x": W}), [2 * W])
    with pytest.raises(dropforge.Error, match="inside the model's folder"):
        dropforge.compile(repository.rename(tmp_path / "hub" / "other") / model)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.symlink_to("../../../secret"), "inside the model's folder.*is a link"),
        (os.mkfifo, "must be in a regular file"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS"),
    ],
    ids=["link", "pipe", "pointer"],
)
def test_weights_that_are_not_read(cache, tmp_path, make, message):
    (tmp_path / "secret").write_bytes(W.tobytes())
    (cache / "w.bin").unlink()
    make(cache / "w.bin")
    with pytest.raises(dropforge.Error, match=message):
        dropforge.compile(cache / "model.onnx")


def test_the_output_may_not_replace_the_weights(cache):
    result = command("dropforge-compile", cache / "model.onnx", "-o", cache / "w.bin")
    assert "would overwrite the model's weights" in result.stderr
    assert (cache / "w.bin").read_bytes() == W.tobytes()


def nest(depth):
    body = "y0 = Neg(x)"
    for level in range(depth):
        then = f"t () => (float[] y{level}) {{ {body} }}"
        body = (
            f"y{level + 1} = If(c) <then_branch = {then}, else_branch = e () => (float[] x) {{}}>"
        )
    return f"{HEAD} g (float[2] x, bool c) => (float[] y{depth}) {{ {body} }}"


def test_nesting_up_to_the_limit():
    inputs = {"x": W[:2], "c": True}
    assert_close(run(onnx.parser.parse_model(nest(30)), inputs), [-W[:2]])


def test_a_deep_nest_of_short_loops():
    body = "y0 = Add(x1, one)"
    for i in range(1, 7):
        inner = (
            f"b (int64 i{i}, bool k{i}, float[] x{i}) => (bool k{i}, float[] y{i - 1}) {{ {body} }}"
        )
        body = f"y{i} = Loop(steps, true, x{i + 1}) <body = {inner}>"
    constants = {"steps": 10, "true": True, "one": np.float32(1)}
    model = parse(f"(float[1] x7) => (float[] y6) {{ {body} }}", **constants)
    assert run(model, {"x7": [0]})[0] == 10**6


def test_an_enormous_broadcast_weight_is_not_written_out():
    graph = "(float[1,200000] x) => (float[] y) { w = ConstantOfShape(s)  y = MatMul(x, w) }"
    assert os.path.getsize(dropforge.compile(parse(graph, s=ints(200000, 200000)))) < 1 << 20


def double_with_functions(depth):
    head = HEAD + "g (float[1] x) => (float[] y) { y = f.f0(x) }"
    calls = [f"a = f.f{i + 1}(x)  y = f.f{i + 1}(a)" for i in range(depth)] + ["y = Neg(x)"]
    declare = '<domain: "f", opset_import: ["": 21, "f": 1]> f{} (x) => (y) {{ {} }}'
    return head + "\n".join(declare.format(*item) for item in enumerate(calls))


def make_sparse_giant():
    model = parse("(float[1] x) => (float[] y) { y = Add(x, w) }")
    values, indices = numpy_helper.from_array(W[:1], "w"), numpy_helper.from_array(ints(0))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2**33]))
    return model


def iterate(step, count):
    """A model whose shape arithmetic applies `step` to the symbol `n`, `count` times over."""
    nodes = " ".join(step.format(i, i + 1) for i in range(count))
    graph = f"(float[n] x) => (int64[] v{count}) {{ s = Shape(x)  v0 = Add(s, a)  {nodes} }}"
    return parse(graph, a=ints(3), b=ints(7))


PAST_A_LIMIT = {
    "more than 30 deep": lambda: nest(31),
    "more than 240 brackets": lambda: nest(5000),
    "functions expand to more than": lambda: double_with_functions(40),
    "a rank of 33": lambda: parse(f"(float{[1] * 33} x) => (float[] y) {{ y = Neg(x) }}"),
    "sparse tensors are too large": make_sparse_giant,
    "symbols, and the limit": lambda: iterate("v{1} = Mul(v{0}, v{0})", 40),
    "nests more than 100 deep": lambda: iterate("p{0} = Mul(v{0}, a)  v{1} = Div(p{0}, b)", 999),
    "terms, and the limit": lambda: parse(
        f"(float[{','.join(string.ascii_lowercase)}] x) => (float[] y) {{ y = Pad(x, k) }}",
        k=ints(*[1] * 52),
    ),
    "product of the strides": lambda: parse(
        "(float[1,1,2,2] x) => (float[] y) { y = ConvTranspose<strides=[3000,3000]>(x, x) }"
    ),
    "is too large": lambda: parse("(float[1] x) => (float[] y) { y = Tile(x, n) }", n=ints(2**62)),
}


@pytest.mark.limits_memory
@pytest.mark.parametrize("words", PAST_A_LIMIT)
def test_past_a_limit_under_a_cap_on_memory(words, tmp_path):
    model = PAST_A_LIMIT[words]()
    path = tmp_path / ("model.onnxtxt" if isinstance(model, str) else "model.onnx")
    path.write_bytes(model.encode() if isinstance(model, str) else model.SerializeToString())

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))

    result = command("dropforge-compile", path, "-o", tmp_path / "model.so", preexec_fn=cap)
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [path])
    assert words in result.stderr


@pytest.mark.parametrize(
    ("indices", "message"),
    [(ints(4), "index 4 is out of range"), (ints(0, 1), "an integer index each")],
)
def test_a_bad_sparse_tensor(indices, message):
    model = parse("(float[1] x) => (float[] y) { y = Add(x, w) }")
    parts = numpy_helper.from_array(W[:1], "w"), numpy_helper.from_array(indices)
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [4]))
    with pytest.raises(dropforge.Error, match=f"sparse tensor 'w'.*{message}"):
        dropforge.compile(model)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("GatherND(x, far)", r"index 7 is outside axes of sizes \[2, 3\]"),
        ("ScatterElements(x, far, one)", "index 7 is outside an axis of size 2"),
        ("Div(k, pair)", "division by zero"),
        ("Mod(k, pair)", "division by zero"),
        ("SoftmaxCrossEntropyLoss(x, pair)", "the label 9 is out of range"),
        ("ReverseSequence<batch_axis=0, time_axis=1>(x, pair)", "but is 9"),
        ("Range(low, high, high)", "distance from -6e[+]18 to 6e[+]18 is too large"),
        ("LeakyRelu<alpha=1>(x)", "'alpha' must be of type float, but is of type int"),
        ("LeakyRelu<alhpa=0.1>(x)", "no attribute named 'alhpa' .did you mean 'alpha'"),
    ],
)
def test_what_every_run_would_find_is_found_at_compile_time(node, message):
    constants = {"far": [[0, 7]], "one": np.ones((1, 2), "f"), "pair": ints(0, 9)}
    constants |= {"low": -6 * 10**18, "high": 6 * 10**18}
    model = parse(f"(float[2,3] x, int64[2] k) => (float[] y) {{ y = {node} }}", **constants)
    with pytest.raises(dropforge.Error, match=f"node 'y' .*{message}"):
        dropforge.compile(model)


def test_an_initializer_with_two_values():
    model = onnx.load_from_string(BYTES)
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT, [300], np.zeros(300)))
    with pytest.raises(dropforge.Error, match="'w': it is defined twice, with different values"):
        dropforge.compile(model)
