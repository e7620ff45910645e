"""Other libraries' arrays as inputs."""

import numpy as np
import onnx
import pytest
from models import assert_close, normal, parse

import dropforge

X, W = normal(3, 4), normal(4, 300)


@pytest.fixture
def path(tmp_path):
    model = parse("(float[n,4] x) => (float[n,300] y) { y = MatMul(x, w) }", w=W)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="w.bin")
    return tmp_path / "model.onnx"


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
