"""Over 2 GiB of external weights, where 32-bit offsets would wrap."""

import numpy as np
import onnx
from models import assert_close, ints, normal, parse, run

ROWS, WIDTH = 600_000, 1024


def test_tensors_before_and_past_two_gibibytes(tmp_path):
    picked, ids, matrix = normal(3, WIDTH), ints(0, ROWS // 2, ROWS - 1), normal(WIDTH, 8)
    data = np.memmap(tmp_path / "w.bin", "f", "w+", shape=(ROWS + 8, WIDTH))
    data[ids], data[ROWS:] = picked, matrix.reshape(8, WIDTH)
    data.flush()
    model = parse(
        "(int64[n] ids) => (float[] y) { rows = Gather(table, ids)  y = MatMul(rows, w) }"
    )
    for name, shape, offset in [("table", (ROWS, WIDTH), 0), ("w", matrix.shape, 4 * ROWS * WIDTH)]:
        tensor = model.graph.initializer.add(
            name=name, dims=shape, data_type=onnx.TensorProto.FLOAT
        )
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="w.bin")
        tensor.external_data.add(key="offset", value=str(offset))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert_close(run(tmp_path / "model.onnx", {"ids": ids}), [picked @ matrix])
