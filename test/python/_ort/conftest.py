import onnxruntime
import pytest

import dropforge


@pytest.fixture(params=[dropforge, onnxruntime], ids=["dropforge", "onnxruntime"], scope="module")
def ort(request):
    """Runs a test in the real ONNX Runtime too, which shows that it expects the right thing."""
    return request.param
