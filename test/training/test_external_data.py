"""Exports that need external data, with a low limit in place of protobuf's 2 GiB."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import BUILD, parse, run_onnxruntime

LOW, HIGH = 1000, 100_000


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    model = parse("""() => (uint8[3,1000] a, uint8[5] b, float[3001] c) <float one = {1}> {
        a = Identity(large)  b = Identity(small)  c = DequantizeLinear(codes, one) }""")
    graph = onnx.ModelProto(graph=model.graph)
    model.ClearField("graph")
    (tmp_path / "outline").write_bytes(model.SerializeToString() + graph.SerializeToString())
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")


def save(limit, value, *kept, path="m.onnx", **options):
    line = [BUILD / "test" / "write-onnx-test", "../outline", path, str(limit), str(value), *kept]
    return subprocess.run(line, capture_output=True, text=True, check=False, **options).stderr


def assert_holds(value, *files):
    assert sorted(os.listdir()) == sorted(["m.onnx", *files])
    onnx.checker.check_model("m.onnx")
    for output in run_onnxruntime("m.onnx", {}):
        np.testing.assert_array_equal(output, value)


def test_only_a_model_over_the_limit_has_external_data():
    save(HIGH, 1)
    size = os.path.getsize("m.onnx")
    save(size, 2)
    assert_holds(2)
    save(size - 1, 3)
    assert_holds(3, "m.onnx.data")
    assert os.path.getsize("m.onnx.data") == 4096 + 1501


def test_a_new_export_replaces_the_data_of_the_old_one():
    save(LOW, 1)
    save(LOW, 2)
    assert_holds(2, "m.onnx.1.data")
    save(LOW, 3)
    assert_holds(3, "m.onnx.data")
    save(HIGH, 4)
    assert_holds(4)


def test_the_data_of_another_model_is_left_alone():
    Path("m.onnx.data").write_text("theirs")
    save(LOW, 1)
    save(LOW, 2, "m.onnx.1.data")
    assert_holds(2, "m.onnx.data", "m.onnx.1.data", "m.onnx.2.data")
    assert Path("m.onnx.data").read_text() == "theirs"


def test_a_full_disk_leaves_the_old_pair_whole():
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    save(LOW, 1)
    assert "cannot write m.onnx.1.data" in save(LOW, 2, preexec_fn=limit_files)
    assert_holds(1, "m.onnx.data")
