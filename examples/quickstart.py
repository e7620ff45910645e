"""Write a small classifier with dropout, and inputs for it, into a folder."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
classifier (float[batch, 16] features) => (float[batch, 3] probabilities) {
  linear = Gemm(features, weight1, bias1)
  hidden = Relu(linear)
  kept = Dropout(hidden, ratio)
  logits = MatMul(kept, weight2)
  probabilities = Softmax(logits)
}
"""


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    weights = {
        "weight1": random.normal(size=(16, 64)) / 4,
        "bias1": random.normal(size=64),
        "ratio": np.array(0.5),
        "weight2": random.normal(size=(64, 3)) / 8,
    }
    model = onnx.parser.parse_model(MODEL)
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(value.astype(np.float32), name))
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "in.npz", features=random.normal(size=(2, 16)).astype(np.float32))
    print(f"Wrote model.onnx and in.npz to {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
