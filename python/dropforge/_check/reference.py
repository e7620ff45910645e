"""Runs a model in ONNX Runtime."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from .._compiler import printable
from .._diagnostics import Error
from .._ort.replacement import import_onnxruntime
from .._sequences import Value
from .saturation import avoid_saturation

onnxruntime = import_onnxruntime()

_FATAL_ONLY = 4
_NARROW_TYPES = {
    f"tensor({name.lower()})": helper.tensor_dtype_to_np_dtype(code)
    for name, code in TensorProto.DataType.items()
    if code >= TensorProto.BFLOAT16
}
"""The types that NumPy itself lacks. They enter and leave ONNX Runtime as float32."""


class ReferenceFailure(Error):
    """ONNX Runtime cannot load or run a model."""


@contextlib.contextmanager
def _report_failure(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's exceptions have no base class of their own.
        reason = printable(" ".join(str(error).split()))
        raise ReferenceFailure(
            f"ONNX Runtime {onnxruntime.__version__} cannot {action} the model: {reason}",
            "check-failed",
        ) from error


def _widen(name: str) -> str:
    return f"{name}:float32"


class Reference:
    """A session of ONNX Runtime, for a model whose weights are in `folder`.

    It runs each node as it is written, and its 8-bit products do not saturate. `as_deployed` gives
    ONNX Runtime's defaults instead, which are faster, but whose rewrites are wrong on odd graphs.
    """

    def __init__(
        self, model: onnx.ModelProto, folder: Path, threads: int, *, as_deployed: bool = False
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, _FATAL_ONLY
        configure = options.add_session_config_entry
        configure("session.model_external_initializers_file_folder_path", str(folder))
        if not as_deployed:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            model = avoid_saturation(model)
            configure("session.intra_op.allow_spinning", "0")

        def open_session(proto: onnx.ModelProto) -> Any:
            with _report_failure("load"):
                return onnxruntime.InferenceSession(
                    proto.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0
                )

        self._session = open_session(model)
        self._inputs = {value.name for value in model.graph.input}
        self._outputs = [value.name for value in model.graph.output]
        self._narrow = {
            value.name: _NARROW_TYPES[value.type]
            for value in (*self._session.get_inputs(), *self._session.get_outputs())
            if value.type in _NARROW_TYPES
        }
        if self._narrow:
            self._session = open_session(self._add_casts(model))

    def _add_casts(self, model: onnx.ModelProto) -> onnx.ModelProto:
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        for values, are_inputs in ((copy.graph.input, True), (copy.graph.output, False)):
            for value in [value for value in values if value.name in self._narrow]:
                narrow, wide = value.name, _widen(value.name)
                if are_inputs:
                    to = value.type.tensor_type.elem_type
                    copy.graph.node.append(helper.make_node("Cast", [wide], [narrow], to=to))
                elif narrow not in self._inputs:
                    to = TensorProto.FLOAT
                    copy.graph.node.append(helper.make_node("Cast", [narrow], [wide], to=to))
                value.name, value.type.tensor_type.elem_type = wide, TensorProto.FLOAT
        return copy

    def run(self, values: Mapping[str, Any]) -> dict[str, Value]:
        """Takes the model's inputs from `values`, which may hold others too."""
        feed = {name: values[name] for name in self._inputs if name in values}
        for name in self._narrow.keys() & feed.keys():
            feed[_widen(name)] = feed.pop(name).astype(np.float32)
        with _report_failure("run"):
            results = dict(zip(self._outputs, self._session.run(None, feed), strict=True))
        for name in self._narrow.keys() & results.keys():
            results[name] = results[name].astype(self._narrow[name])
        return results
