"""The commands and the snippets of the docs, run in order in one folder for each page."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from launcher import SETTINGS
from models import ROOT, STAND_IN, normal, parse

from dropforge import _runtime

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]
BLOCK = re.compile(r"^(?:<!-- (.*) -->\n)?```(\w*)\n((?:.*\n)*?)```", re.MULTILINE)

PYTHON_PRELUDE = """import numpy as np
image, labels = np.load("train.npz").values()
batches, image = [(image, labels)] * 2, image[:1]
"""
C_PROGRAM = "#include <dropforge/runtime.h>\n#include <stdio.h>\n{}int main(void) {{\n{}}}\n"
CPP_PROGRAM = "#include <dropforge/Compiler.h>\n#include <iostream>\nint main() {{\n{}}}\n"


def write_assumed_files():
    """Writes the model and the data that the pages assume a reader has."""
    graph = """(float[batch,3,8,8] image) => (float[] logits) {
        a = Conv(image, "stem.weight")  b = Gelu(a)  c = Flatten(b)  d = Dropout(c)
        logits = MatMul(d, "head.weight") }"""
    weights = {"stem.weight": normal(4, 3, 3, 3) / 5, "head.weight": normal(144, 4) / 12}
    onnx.save(parse(graph, **weights), "model.onnx")
    np.savez("in.npz", image=normal(2, 3, 8, 8))
    for name in ("train.npz", "test.npz"):
        np.savez(name, image=normal(20, 3, 8, 8), labels=np.arange(20) % 4)
    for name in ("docs", "examples"):
        Path(name).symlink_to(ROOT / name)


def shell(script):
    subprocess.run(["bash", "-euo", "pipefail", "-c", script], check=True)


def run_c(code):
    includes = "".join(re.findall(r"#include.*\n", code))
    Path("main.c").write_text(C_PROGRAM.format(includes, code.removeprefix(includes)))
    objects = " ".join(map(str, Path().glob("*.o")))
    shell(f"gcc -Wall -Werror main.c {objects} $(pkg-config --cflags --libs dropforge-runtime)")
    shell('LD_LIBRARY_PATH="$PREFIX/lib" ./a.out')


def run_cpp(code, cmake):
    Path("main.cpp").write_text(CPP_PROGRAM.format(code))
    start = (
        "cmake_minimum_required(VERSION 3.20)\nproject(P CXX)\nadd_executable(program main.cpp)\n"
    )
    Path("CMakeLists.txt").write_text(start + cmake)
    shell('cmake -B out -DCMAKE_PREFIX_PATH="$PREFIX" && cmake --build out && out/program')


def find_scripts(code):
    return re.findall(r"^(?:scripts|benchmarks)/\S+", code, re.MULTILINE)


def find_reason_not_to_run(note, code):
    """`note` is the text of the HTML comment above the block."""
    if note.startswith("not run: "):
        return note.removeprefix("not run: ")
    if note == "needs: a GPU" and not STAND_IN.exists():
        return "this build has no simulated GPU"
    if scripts := find_scripts(code):
        return f"{scripts[0]} builds in the checkout, and takes minutes or hours"
    return None


def list_blocks_that_are_not_run():
    for page in PAGES:
        text = page.read_text()
        for block in BLOCK.finditer(text):
            if reason := find_reason_not_to_run(block[1] or "", block[3]):
                line = text.count("\n", 0, block.start()) + 1
                place = f"{page.relative_to(ROOT)}:{line}"
                yield pytest.param(block[3], f"{place} is not run: {reason}", id=place)


def run_page(page):
    python, cmake = PYTHON_PRELUDE, ""
    for note, language, code in BLOCK.findall(page.read_text()):
        if note.startswith("quotes: "):
            assert code in (ROOT / note.removeprefix("quotes: ")).read_text()
        elif find_reason_not_to_run(note, code):
            continue  # `test_a_block_that_is_not_run` reports it.
        elif language == "sh":
            shell(code)
        elif language == "python":
            python += code
        elif language == "cmake":
            cmake = code
        elif language == "cpp":
            run_cpp(code, cmake)
        elif language == "c":
            run_c(code)
    if python != PYTHON_PRELUDE:
        subprocess.run([sys.executable, "-c", python], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_blocks(page, prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREFIX", str(prefix))
    monkeypatch.setenv("PATH", f"{prefix}/bin", prepend=os.pathsep)
    monkeypatch.setenv("PKG_CONFIG_PATH", f"{prefix}/lib/pkgconfig")
    monkeypatch.setenv("PYTHONPATH", str(Path(_runtime.__file__).parents[1]))
    monkeypatch.setenv("DROPFORGE_CUDA_STAND_IN", str(STAND_IN))
    for name, value in SETTINGS.items():
        monkeypatch.setenv(name, value)
    write_assumed_files()
    run_page(page)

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
