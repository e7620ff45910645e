"""PyTorch's exports and a published model."""

import numpy as np
import pytest
import zoo
from huggingface_hub import hf_hub_download
from models import BUILD, assert_close, run, run_onnxruntime

import dropforge

pytestmark = pytest.mark.filterwarnings("ignore:::torch", "ignore:::transformers")
TOLERANCE = 2e-4


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, {}) for name in zoo.ZOO],
        ("minilm", {"legacy": True, "dynamic": True}),
        ("minilm", {"dynamic": True}),
        ("resnet18", {"legacy": True, "dynamic": True}),
    ],
    ids=str,
)
def test_zoo(name, options):
    folder = zoo.export(name, BUILD / "models", **options)
    found = run(folder / "model.onnx", dict(np.load(folder / "inputs.npz")))
    assert_close(found, list(np.load(folder / "expected.npz").values()), TOLERANCE)


def test_published_minilm_serves_every_size_with_one_module():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    session = dropforge.Session(dropforge.compile(path))
    random = np.random.default_rng(0)
    for shape in [(1, 7), (3, 61), (1, 512)]:
        mask = np.ones(shape, np.int64)
        mask[-1, shape[1] // 2 :] = 0
        inputs = {
            "input_ids": random.integers(30522, size=shape),
            "attention_mask": mask,
            "token_type_ids": random.integers(2, size=shape),
        }
        assert_close(session.run(None, inputs), run_onnxruntime(path, inputs), TOLERANCE)
    with pytest.raises(dropforge.Error, match="sequence_length <= 512"):
        session.run(None, {name: np.zeros((1, 513), np.int64) for name in inputs})
