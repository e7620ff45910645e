"""What the tests of ONNX Runtime's own ops share."""

import numpy as np
import onnx
import pytest
from low_precision import F16, F32, check_outputs, draw_feed
from models import assert_close, run_onnxruntime
from onnx import numpy_helper

for_each_float = pytest.mark.parametrize("dtype", [F32, F16])


def run_in_float32(model, feed):
    """Runs ONNX Runtime with float32 for float16, for which most of its CPU kernels are missing."""
    wide = onnx.ModelProto()
    wide.CopyFrom(model)
    for value in wide.graph.input:
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    for tensor in wide.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT16:
            values = numpy_helper.to_array(tensor).astype(F32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    wide_feed = {name: x.astype(F32) if x.dtype == F16 else x for name, x in feed.items()}
    return run_onnxruntime(wide, wide_feed)


def assert_close_in_half(found, expected):
    """Compares a float16 result with a float32 one. The floor allows for rounded operands."""
    (ours,), (theirs,) = found, expected
    assert_close([ours], [theirs.astype(F16) if theirs.dtype == F32 else theirs], 5e-3, floor=1)


def check_graph(graph, *cases, opset=21, reference=None):
    """One module must match ONNX Runtime in each case, which gives sizes and any fixed inputs.

    `reference` is another graph for ONNX Runtime to run, for an op that its CPU provider lacks.
    """
    model = graph.build(opset)
    theirs = (reference or graph).build(opset)
    feeds = []
    for case in cases or [{}]:
        feed = draw_feed(model, **case)
        feeds.append(
            feed
            | {name: np.asarray(case[name], x.dtype) for name, x in feed.items() if name in case}
        )
    is_half = any(x.dtype == F16 for x in feeds[0].values())
    tolerance = {"compare": assert_close_in_half} if is_half else {}
    check_outputs(model, feeds, {}, lambda _, feed: run_in_float32(theirs, feed), **tolerance)
