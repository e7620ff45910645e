"""Monte-Carlo dropout: the spread of many live runs shows how far to trust a prediction.

A small network learns sin(x) on [-3, 3]. Outside that range its predictions are wrong, and their
spread grows to say so.

    PYTHONPATH=build/python build/venv/bin/python examples/uncertainty.py
"""

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

import dropforge

WIDTH, RATIO, SAMPLES = 512, 0.1, 200
MODEL = """
<ir_version: 10, opset_import: ["": 21]>
regression (float[batch, 1] x) => (float[batch, 1] y) {
  linear = Gemm(x, slopes, offsets)
  hidden = Relu(linear)
  kept = Dropout(hidden, ratio)
  y = MatMul(kept, readout)
}
"""


def fit_model() -> onnx.ModelProto:
    """Fit the last layer over random features. Under dropout that is a ridge regression."""
    random = np.random.default_rng(0)
    slopes = random.choice([-1.0, 1.0], size=(1, WIDTH))
    offsets = -slopes[0] * random.uniform(-3.5, 3.5, WIDTH)
    x = np.linspace(-3, 3, 200)[:, None]
    hidden = np.maximum(x @ slopes + offsets, 0)
    gram = hidden.T @ hidden
    penalty = RATIO / (1 - RATIO) * np.diag(gram.diagonal()) + 0.1 * np.eye(WIDTH)
    readout = np.linalg.solve(gram + penalty, hidden.T @ np.sin(x))

    model = onnx.parser.parse_model(MODEL)
    weights = {"slopes": slopes, "offsets": offsets, "ratio": np.array(RATIO), "readout": readout}
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(value.astype(np.float32), name))
    return model


def main() -> None:
    session = dropforge.Session(dropforge.compile(fit_model(), dropout="always"), seed=0)
    x: NDArray[np.float32] = np.arange(-8, 9, 2, dtype=np.float32)
    samples = np.hstack([session.run(None, {"x": x[:, None]})[0] for _ in range(SAMPLES)])

    print(f"{'x':>4}{'sin(x)':>9}{'mean':>8}{'spread':>8}")
    for point, mean, spread in zip(x, samples.mean(axis=1), samples.std(axis=1), strict=True):
        bar = "#" * round(50 * spread)
        print(f"{point:4.0f}{np.sin(point):9.2f}{mean:8.2f}{spread:8.2f}  {bar}")


if __name__ == "__main__":
    main()
