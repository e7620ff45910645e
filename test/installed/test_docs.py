"""The commands and the snippets of the docs, run in order in one folder for each page."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import ROOT, normal, parse
from pages import BLOCK, TUTORIALS, find_reason_not_to_run, find_scripts, run_page, use_installation

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]

PYTHON_PRELUDE = """import numpy as np
image, labels = np.load("train.npz").values()
batches, image = [(image, labels)] * 2, image[:1]
"""


def write_assumed_files():
    """Writes the model and the data that the pages assume a reader has."""
    graph = """(float[batch,3,8,8] image) => (float[] logits) {
        a = Conv(image, "stem.weight")  [Gelu_1] b = Gelu(a)  c = Flatten(b)
        d = Dropout(c)  logits = MatMul(d, "head.weight") }"""
    weights = {"stem.weight": normal(4, 3, 3, 3) / 5, "head.weight": normal(144, 4) / 12}
    onnx.save(parse(graph, **weights), "model.onnx")
    np.savez("in.npz", image=normal(2, 3, 8, 8))
    for name in ("train.npz", "test.npz"):
        np.savez(name, image=normal(20, 3, 8, 8), labels=np.arange(20) % 4)
    for name in ("docs", "examples"):
        Path(name).symlink_to(ROOT / name)


def write_troublesome_files():
    """Writes the models and the data that the troubleshooting page takes as its examples."""
    optimized = parse("(float[batch,8] x) => (float[] y) { [moe] y = com.microsoft.MoE(x) }")
    onnx.save(optimized, "optimized.onnx")

    graph = "(float[batch,8] x, int64[1] axes) => (float[] y) { [sum] y = ReduceSum(x, axes) }"
    onnx.save(parse(graph), "reduce.onnx")

    graph = """(float[seq,8] x) => (float[] y) <int64[1] zero = {0}> {
        length = Shape<end = 1>(x)  p = Slice(table, zero, length)
        [add_positions] y = Add(x, p) }"""
    onnx.save(parse(graph, table=normal(512, 8)), "encoder.onnx")
    np.savez("long.npz", x=normal(600, 8))

    graph = """(float[1,3,112,112] image) => (float[] y) {
        [conv1] a = Conv<pads = [1,1,1,1], strides = [2,2]>(image, w1)  [relu1] b = Relu(a)
        [conv2] c = Conv<pads = [1,1,1,1], strides = [2,2]>(b, w2)  [relu2] d = Relu(c)
        [pool] y = GlobalAveragePool(d) }"""
    onnx.save(parse(graph, w1=normal(64, 3, 3, 3), w2=normal(128, 64, 3, 3)), "convnet.onnx")
    np.savez("photo.npz", image=normal(1, 3, 112, 112))

    graph = """(uint8[2,2] pixels) => (float[] y) <float[2] scales = {1, 3}> {
        [resize] large = Resize<mode = "linear">(pixels, , scales)  y = Cast<to = 1>(large) }"""
    onnx.save(parse(graph), "enlarge.onnx")
    np.savez("pixels.npz", pixels=np.uint8([[10, 20], [30, 40]]))


def list_blocks_that_are_not_run():
    for page in PAGES:
        text = page.read_text()
        for block in BLOCK.finditer(text):
            if reason := find_reason_not_to_run(block[1] or "", block[3]):
                line = text.count("\n", 0, block.start()) + 1
                place = f"{page.relative_to(ROOT)}:{line}"
                yield pytest.param(block[3], f"{place} is not run: {reason}", id=place)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page not in TUTORIALS],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_blocks(page, prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    use_installation(prefix, monkeypatch)
    write_assumed_files()
    if page.stem == "troubleshooting":
        write_troublesome_files()
    run_page(page, PYTHON_PRELUDE)

    if page.parent.name == "embed-runtime":
        assert "4 of 4 right" in subprocess.getoutput("embed-runtime/embed-trainer")
        assert subprocess.getoutput("embed-runtime/embed-runtime").startswith("logits: 0.125 0\n")
    if page.parent.name == "embed-compiler":
        remark, *values = subprocess.getoutput("embed-compiler/embed-compiler").splitlines()
        x = np.array([-1, 0.5, 2])
        np.testing.assert_allclose(np.array(values, float), x / (1 + np.exp(-1.702 * x)), 1e-5)
        assert remark == "gelu.onnxtxt: node 'y' (Gelu): approximated this GELU"
        assert "df.unary sigmoid" in Path("fast.mlir").read_text()


@pytest.mark.parametrize(("code", "message"), list(list_blocks_that_are_not_run()))
def test_a_block_that_is_not_run(code, message):
    """Checks that the block's scripts exist, and then shows in the summary as skipped."""
    assert all(os.access(ROOT / name, os.X_OK) for name in find_scripts(code))
    pytest.skip(message)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for link in re.findall(r"\]\((?!http)([^)\s]+)\)", BLOCK.sub("", page.read_text())):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles
            ], link
