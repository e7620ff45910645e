"""Deep and wide graphs, on a stack that any recursion over them would overflow."""

import resource

import large_graphs
import onnx
import pytest
from models import assert_close, command, make_inputs, run_onnxruntime

import dropforge


@pytest.mark.parametrize("name", large_graphs.GRAPHS)
def test_on_a_small_stack(name, tmp_path):
    def shrink_stack():
        resource.setrlimit(resource.RLIMIT_STACK, (256 << 10, 256 << 10))

    model = large_graphs.GRAPHS[name](3000)
    onnx.save(model, tmp_path / "model.onnx")
    line = ["dropforge-compile", "model.onnx", "-o", "model.so"]
    assert command(*line, cwd=tmp_path, preexec_fn=shrink_stack).returncode == 0
    inputs = make_inputs(model, batch=2)
    found = dropforge.Session(tmp_path / "model.so").run(None, inputs)
    assert_close(found, run_onnxruntime(model, inputs), 1e-2 if name == "layers" else 1e-4)
