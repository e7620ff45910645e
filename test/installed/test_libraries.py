"""What `cmake --install` gives a C program."""

import platform
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import command, normal, parse

import dropforge


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, prefix):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PKG_CONFIG_PATH", str(prefix / "lib" / "pkgconfig"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(prefix / "lib"))


def shell(line):
    return subprocess.check_output(line, shell=True, text=True)


def test_the_runtime_exports_only_its_header(prefix):
    header = (prefix / "include/dropforge/runtime.h").read_text()
    declared = set(re.findall(r"^DF_API .*?(df_\w+)\(", header, re.MULTILINE))
    listing = shell(f"nm -D --defined-only -j {prefix}/lib/libdropforge-runtime.so")
    assert set(listing.split()) == declared


def test_the_command_that_runs_is_small(prefix):
    shell(f"strip {prefix}/bin/dropforge-run -o stripped")
    assert Path("stripped").stat().st_size < 2 << 20
    assert not re.search("LLVM|MLIR|protobuf|dropforge", shell("ldd stripped"))


PROGRAM = """
#include "first.h"
#include "2nd-model.h"
#include <stdio.h>

static void show(DfStatus (*load)(DfModule **, DfError *), const char *name, size_t output) {
  const float x[] = {1, 2};
  const int64_t shape[] = {1, 2};
  DfTensor input = {name, DF_FLOAT32, 2, shape, x};
  DfModule *module;
  DfSession *session;
  DfError error;
  if (load(&module, &error) || df_session_create(module, 2, &session, &error) ||
      df_session_run(session, &input, 1, &error))
    puts(error.message);
  else
    printf("%.7g\\n", *(const float *)df_session_output(session, output)->data);
}

int main(void) {
  show(first_load, FIRST_INPUT_A_______B_, FIRST_OUTPUT_Y);
  show(model_2nd_model_load, MODEL_2ND_MODEL_INPUT_A_______B_, MODEL_2ND_MODEL_OUTPUT_Y_1);
  return 0;
}
"""


def build_oddly_named(w):
    model = parse("(float[n,2] x) => (float[] Y, float[] y) { Y = MatMul(x, w) y = Sin(Y) }", w=w)
    model.graph.input[0].name = model.graph.node[0].input[0] = 'a*/"??/\nb\\'
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "*/n/*"
    return model


@pytest.mark.parametrize(
    "line",
    [
        "gcc -std=c99 -pedantic {} $(pkg-config --cflags --libs dropforge-runtime)",
        "gcc -static {} $(pkg-config --static --cflags --libs dropforge-runtime)",
        "g++ {} $(pkg-config --cflags --libs dropforge-runtime)",
    ],
    ids=["shared", "static", "c++"],
)
def test_two_models_with_odd_names_share_a_program(line):
    weights = [normal(2, 2, seed=seed) for seed in range(2)]
    for file, w in zip(["first", "2nd-model"], weights, strict=True):
        onnx.save(build_oddly_named(w), "model.onnx")
        result = command("dropforge-compile", "model.onnx", "--emit=object", "-o", f"{file}.o")
        assert result.returncode == 0
    Path("main.c").write_text(PROGRAM)
    shell(line.format("-Wall -Werror main.c first.o 2nd-model.o"))
    expected = [[1, 2] @ weights[0][:, 0], np.sin([1, 2] @ weights[1][:, 0])]
    np.testing.assert_allclose(np.array(shell("./a.out").split(), float), expected, rtol=1e-5)
    assert re.search(r"GNU_STACK.* RW ", shell("readelf -lW a.out"))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86 CPUs")
def test_linked_models_may_have_code_for_several_cpus():
    weights = [normal(2, 72, seed=seed) for seed in range(2)]
    for file, w in zip(["first", "2nd-model"], weights, strict=True):
        model = build_oddly_named(w)
        dropforge.compile(
            model, emit="object", symbol=file.replace("2nd-", "model_2nd_"), cpu="x86-64,x86-64-v3"
        ).save(f"{file}.o")
    Path("main.c").write_text(PROGRAM)
    shell("gcc main.c first.o 2nd-model.o $(pkg-config --cflags --libs dropforge-runtime)")
    expected = [[1, 2] @ weights[0][:, 0], np.sin([1, 2] @ weights[1][:, 0])]
    for line in ("./a.out", "DROPFORGE_CPU=x86-64 ./a.out"):
        np.testing.assert_allclose(np.array(shell(line).split(), float), expected, rtol=1e-5)


def test_a_header_replaces_only_its_own_kind():
    model = parse("(float[1] x) => (float[] y) { y = Neg(x) }")
    onnx.save(model, "m.onnx")
    module = dropforge.compile(model, emit="object", symbol="negate")
    for _ in range(2):
        module.save("m.o")
    assert "negate_load" in Path("m.h").read_text()
    Path("m.h").write_text("mine")
    with pytest.raises(dropforge.Error, match="did not write"):
        module.save("m.o")
    assert (
        "did not write"
        in command("dropforge-compile", "m.onnx", "--emit=object", "-o", "m.o").stderr
    )
    assert Path("m.h").read_text() == "mine"
    with pytest.raises(dropforge.Error, match="must be a C name of its own, such as 'a_b'"):
        dropforge.compile(model, emit="object", symbol="a-b")


def test_each_form_of_the_runtime_finds_the_library_for_cudnn(prefix, stand_in, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH")
    nodes = "(float[1, 1, n] x) => (float[] y) { y = Conv<pads=[1, 0]>(x, f) }"
    dropforge.compile(parse(nodes, f=np.ones((1, 1, 2), "f")), target="cuda").save("model.so")
    np.savez("in.npz", x=np.float32([[[1, 2, 4]]]))
    arguments = "model.so --inputs in.npz -o out.npz"
    shell(f"{prefix}/bin/dropforge-run {arguments}")
    assert np.load("out.npz")["y"].tolist() == [[[1, 3, 6]]]

    Path("main.c").write_text("""#include "dropforge/runtime.h"
int main(void) {
  DfModule *module;
  DfSession *session;
  return df_module_load("model.so", &module, 0) || df_session_create(module, 1, &session, 0);
}""")
    flags = shell("pkg-config --static --cflags --libs dropforge-runtime")
    shell(f"gcc main.c {flags.strip().replace('-ldropforge-runtime', '-l:libdropforge-runtime.a')}")
    shell("./a.out")

    shell(f"mkdir -p moved/bin && cp {prefix}/bin/dropforge-run moved/bin")
    assert "cuda needs libdropforge-cudnn" in shell(f"! moved/bin/dropforge-run {arguments} 2>&1")
