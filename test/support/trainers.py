"""Small models to train, and a reader of checkpoints that follows the safetensors specification."""

import json
import os

import numpy as np
from models import normal, parse

import dropforge


def linear(batch="n"):
    nodes = f"(float[{batch}, 5] x) => (float[{batch}, 3] y) {{ y = Gemm<transB=1>(x, w, b) }}"
    return parse(nodes, w=normal(3, 5), b=normal(3))


def gated():
    """A model whose input `first` chooses which of two weights it uses."""
    nodes = """(float[n, 3] x, bool first) => (float[n, 2] y) {
        y = If(first) <then_branch = one () => (p) { p = MatMul(x, a) },
                       else_branch = two () => (q) { q = MatMul(x, b) }> }"""
    return parse(nodes, a=normal(3, 2), b=normal(3, 2, seed=1))


def network(batch="n", classes=3):
    """A convolution, a BatchNorm in training mode, two kinds of dropout and a head."""
    nodes = f"""(float[{batch}, 2, 4, 4] x) => (float[{batch}, {classes}] y) {{
        c = Conv<pads=[1, 1, 1, 1]>(x, stem_w)
        z, m, v = BatchNormalization<training_mode=1>(c, stem_s, stem_b, stem_mean, stem_var)
        r = Relu(z)  p = GlobalAveragePool(r)  u = RandomUniformLike(p)  k = Less(u, keep)
        f = Cast<to=1>(k)  g = Div(f, keep)  s = Mul(r, g)  h = Flatten(s)
        d = Dropout(h, ratio, on)  y = Gemm<transB=1>(d, head_w, head_b) }}"""
    return parse(
        nodes, stem_w=normal(6, 2, 3, 3), stem_s=1 + normal(6) / 4, stem_b=normal(6, seed=1),
        stem_mean=normal(6, seed=2), stem_var=1 + normal(6, seed=3) ** 2, keep=np.float32(0.8),
        ratio=np.float32(0.25), on=True, head_w=normal(classes, 96) / 8, head_b=normal(classes),
    )  # fmt: skip


def images(count, seed=0):
    """A batch for `network`. Each image's label says which of three of its pixels is largest."""
    x = normal(count, 2, 4, 4, seed=seed)
    return {"x": x, "labels": x[:, 0, 1, :3].argmax(1)}


def compile_for_training(model, loss="cross-entropy", **options):
    """Many tests train the same model, so its module is cached for one invocation of pytest."""
    cache = os.environ.get("DROPFORGE_TEST_CACHE", False)
    return dropforge.compile(model, mode="training", loss=loss, cache=cache, **options)


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name in found:
        np.testing.assert_array_equal(found[name], expected[name], err_msg=name, strict=True)


def read_safetensors(path):
    contents = path.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    header = json.loads(contents[8:start])
    metadata = header.pop("__metadata__", {})
    spans = sorted(entry["data_offsets"] for entry in header.values())
    assert [0] + [end for _, end in spans] == [begin for begin, _ in spans] + [
        len(contents) - start
    ]
    tensors = {}
    for name, entry in header.items():
        data = contents[start:][slice(*entry["data_offsets"])]
        dtype = {"F32": "<f4", "F64": "<f8"}[entry["dtype"]]
        tensors[name] = np.frombuffer(data, dtype).reshape(entry["shape"])
    return tensors, metadata


def write_safetensors(path, tensors, metadata=None):
    header, data = {"__metadata__": metadata or {}}, b""
    for name, array in tensors.items():
        offsets = [len(data), len(data := data + array.tobytes())]
        dtype = f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
