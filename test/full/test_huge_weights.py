"""Over 2 GiB of external weights, where 32-bit offsets would wrap."""

import shutil

import numpy as np
import onnx
import pytest
from models import assert_close, ints, normal, parse, run, run_onnxruntime

import dropforge

ROWS, WIDTH = 600_000, 1024
PICKED, IDS, MATRIX = normal(3, WIDTH), ints(0, ROWS // 2, ROWS - 1), normal(WIDTH, 8)


@pytest.fixture
def path(tmp_path):
    data = np.memmap(tmp_path / "w.bin", "f", "w+", shape=(ROWS + 8, WIDTH))
    data[IDS], data[ROWS:] = PICKED, MATRIX.reshape(8, WIDTH)
    data.flush()
    model = parse(
        "(int64[n] ids) => (float[] y) { rows = Gather(table, ids)  y = MatMul(rows, w) }"
    )
    for name, shape, offset in [("table", (ROWS, WIDTH), 0), ("w", MATRIX.shape, 4 * ROWS * WIDTH)]:
        tensor = model.graph.initializer.add(
            name=name, dims=shape, data_type=onnx.TensorProto.FLOAT
        )
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="w.bin")
        tensor.external_data.add(key="offset", value=str(offset))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    yield tmp_path / "model.onnx"
    shutil.rmtree(tmp_path)


def test_tensors_before_and_past_two_gibibytes(path):
    assert_close(run(path, {"ids": IDS}), [PICKED @ MATRIX])


def test_a_trainer_and_the_compiler_export_with_external_data(path):
    trainer = dropforge.Trainer(dropforge.compile(path, mode="training", loss="mse", lora="w"))
    trainer.step({"ids": IDS, "labels": normal(3, 8)})
    checkpoint, exported = path.with_name("run.safetensors"), path.with_name("tuned.onnx")
    trainer.save(checkpoint)
    expected = trainer.evaluate({"ids": IDS})
    assert abs(expected[0] - PICKED @ MATRIX).max() > 1e-3
    trainer.export_onnx(exported)
    del trainer
    assert_close(run_onnxruntime(exported, {"ids": IDS}), expected)

    dropforge.compile(path, emit="onnx", weights=checkpoint).save(exported)
    assert [file.name for file in path.parent.glob("*.data")] == ["tuned.onnx.1.data"]
    assert_close(run_onnxruntime(exported, {"ids": IDS}), expected)
