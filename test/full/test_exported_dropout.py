"""Dropout as PyTorch's two exporters write it in training mode."""

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
import zoo
from models import assert_close, run
from philox import dropout_mask

import dropforge

pytestmark = pytest.mark.filterwarnings(
    "ignore:::torch", "ignore:::transformers", "ignore:Exporting a model while"
)

LEGACY = {
    "dynamo": False,
    "opset_version": 17,
    "training": torch.onnx.TrainingMode.TRAINING,
    "do_constant_folding": False,
}
EXPORTERS = {"legacy": LEGACY, "default": {}, "unoptimised": {"optimize": False}}
LAYERS = {
    "Dropout": (torch.nn.Dropout(0.25), ()),
    "Dropout2d": (torch.nn.Dropout2d(0.25), (2, 3)),
    "DropPath": (timm.layers.DropPath(0.25), (1, 2, 3)),
    "StochasticDepth": (torchvision.ops.StochasticDepth(0.25, "row"), (1, 2, 3)),
}


@pytest.mark.parametrize(
    ("layer", "exporter"),
    # The legacy exporter refuses Dropout2d.
    [(a, b) for a in LAYERS for b in EXPORTERS if (a, b) != ("Dropout2d", "legacy")],
)
def test_layer(layer, exporter, tmp_path):
    module, axes = LAYERS[layer]
    x, path = torch.rand(12, 6, 5, 5), tmp_path / "model.onnx"
    model = torch.nn.Sequential(torch.nn.ReLU(), module).train()
    torch.onnx.export(model, (x,), path, input_names=["x"], **EXPORTERS[exporter])

    inputs = {"x": x.numpy()}
    assert "Resources   none" in dropforge.compile(path, mode="inference").report
    assert_close(run(path, inputs, mode="inference"), [inputs["x"]], 0)
    expected = inputs["x"] * dropout_mask(x.shape, 0.25, seed=5, axes=axes) / np.float32(0.75)
    assert_close(run(path, inputs, seed=5, mode="training"), [expected], 1e-6)


@pytest.mark.parametrize("exporter", ["legacy", "unoptimised"])
def test_all_twenty_dropouts_of_minilm_are_live(exporter, tmp_path):
    torch.manual_seed(0)
    config = transformers.BertConfig(num_hidden_layers=6, hidden_size=384, intermediate_size=1536)
    model = zoo.TextModel(transformers.BertForSequenceClassification(config), "logits")
    tokens, path = zoo.tokens(config.vocab_size, batch=8), tmp_path / "model.onnx"
    torch.onnx.export(
        model.train(), tuple(tokens.values()), path, input_names=list(tokens), **EXPORTERS[exporter]
    )

    inputs = {name: value.numpy() for name, value in tokens.items()}
    with torch.no_grad():
        expected = model.eval()(*tokens.values())[0].numpy()
    assert_close(run(path, inputs, mode="inference"), [expected], 2e-4)

    assert "Live        20 dropout" in dropforge.compile(path, mode="training").report
    apart, fused = (
        run(path, inputs, seed=1, mode="training", fuse_dropout=on) for on in (False, True)
    )
    assert_close(fused, apart, 1e-5)
    assert not np.allclose(apart[0], expected, atol=1e-3)
