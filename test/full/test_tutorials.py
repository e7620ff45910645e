"""Follows both tutorials on the published model, and checks the output that they show."""

import numpy as np
import onnxruntime
from models import assert_close
from pages import TUTORIALS, run_page, use_installation

import dropforge


def test_tutorials(prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    use_installation(prefix, monkeypatch)
    for page in TUTORIALS:
        run_page(page)

    # The exported model and the deployed module are the same fine-tuned classifier.
    inputs = dict(np.load("test.npz"))
    labels = inputs.pop("labels")
    expected = onnxruntime.InferenceSession("tuned.onnx").run(None, inputs)
    assert_close(dropforge.Session("reviews.so").run(None, inputs), expected, 1e-4)
    assert np.mean(expected[0].argmax(axis=1) == labels) > 0.84
