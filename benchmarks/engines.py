"""Each engine, as a function that loads a model and returns another that runs it once."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import dropforge

Run = Callable[[], Any]


def read_inputs(folder: Path) -> dict[str, Any]:
    return dict(np.load(folder / "inputs.npz"))


def load_dropforge(folder: Path, threads: int) -> Run:
    session = dropforge.Session(folder / "model.so", threads=threads)
    return partial(session.run, None, read_inputs(folder))


def open_onnxruntime(model: Path, threads: int, *, exact: bool = False) -> Any:
    """A session. Unless it is `exact`, its 8-bit matmuls saturate on an x86 CPU without VNNI."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    if exact:
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def load_onnxruntime(folder: Path, threads: int) -> Run:
    return partial(open_onnxruntime(folder / "model.onnx", threads).run, None, read_inputs(folder))


def load_openvino(folder: Path, threads: int) -> Run:
    import sys

    # Importing OpenVINO would otherwise report that to its makers.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
    }
    request = openvino.compile_model(folder / "model.onnx", "CPU", options).create_infer_request()
    return partial(request.infer, read_inputs(folder), share_inputs=True, share_outputs=True)
