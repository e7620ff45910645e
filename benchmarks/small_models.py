"""Models so small that a start is mostly an engine's fixed costs."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from packages import download
from suites import EXPORTS

Model = tuple[bytes, dict[str, Any]]
"""An ONNX file, and its inputs."""


def tiny_mlp() -> Model:
    import onnx

    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        mlp (float[batch,16] x) => (float[batch,4] y) {
            a = Gemm(x, w1, b1)  h = Relu(a)  y = Gemm(h, w2, b2) }""")
    random = np.random.default_rng(0)
    for name, shape in {"w1": (16, 32), "b1": (32,), "w2": (32, 4), "b2": (4,)}.items():
        weight = random.standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model.SerializeToString(), {"x": random.standard_normal((1, 16), np.float32)}


def silero_vad() -> Model:
    with zipfile.ZipFile(download("silero-vad==6.2.3")) as wheel:
        model = wheel.read("silero_vad/data/silero_vad.onnx")
    sound = np.random.default_rng(0).standard_normal((1, 576), np.float32)
    return model, {
        "input": sound,
        "state": np.zeros((2, 1, 128), np.float32),
        "sr": np.array(16000),
    }


SMALL_MODELS = {"tiny_mlp": tiny_mlp, "silero_vad": silero_vad}


def find_small_model(name: str) -> Path:
    folder = EXPORTS / name
    if not (folder / "inputs.npz").exists():
        model, inputs = SMALL_MODELS[name]()
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model.onnx").write_bytes(model)
        np.savez(folder / "inputs.npz", **inputs)
    return folder
