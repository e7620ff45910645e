"""Programs written for ONNX Runtime, and other libraries' arrays."""

import numpy as np
import onnx
import onnxruntime
import pytest
from models import assert_close, normal, parse

import dropforge

X, W = normal(3, 4), normal(4, 300)


@pytest.fixture
def path(tmp_path):
    model = parse("(float[n,4] x) => (float[n,300] y) { y = MatMul(x, w) }", w=W)
    model.producer_name, model.model_version, model.doc_string = "tester", 7, "Multiplies."
    onnx.helper.set_model_props(model, {"names": "['cat', 'ü']"})
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="w.bin")
    return tmp_path / "model.onnx"


def test_a_program_for_onnx_runtime_runs_unchanged(path):
    def program(ort):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.add_free_dimension_override_by_name("n", 3)
        session = ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        specs = [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]
        meta = session.get_modelmeta()
        fields = [meta.producer_name, meta.version, meta.description, meta.custom_metadata_map]
        return [specs, fields, session.get_providers()], session.run(["y"], {"x": X.tolist()}, None)

    (ours, found), (theirs, expected) = program(dropforge), program(onnxruntime)
    assert ours == theirs
    assert_close(found, expected)


def test_no_provider_falls_back(path):
    with pytest.raises(dropforge.Error, match="TensorrtExecutionProvider"):
        dropforge.InferenceSession(
            path, providers=["TensorrtExecutionProvider", "CPUExecutionProvider"]
        )


class Foreign:
    """An array whose only interface is DLPack."""

    def __init__(self, array, device=1):
        self.__dlpack__ = array.__dlpack__
        self.device = device

    def __dlpack_device__(self):
        return self.device, 0


def test_dlpack(path):
    session = dropforge.InferenceSession(path)
    assert_close(session.run(None, {"x": Foreign(np.asfortranarray(X))}), [X @ W])
    with pytest.raises(dropforge.Error, match=r"'x'.*copy it to the CPU"):
        session.run(None, {"x": Foreign(X, device=2)})
