"""Gradients and losses against PyTorch's, on a small network of each family."""

import copy

import numpy as np
import pytest
import torch
import workloads
from safetensors.numpy import load_file
from torch import nn
from torch.nn import functional

import dropforge

pytestmark = pytest.mark.filterwarnings("ignore:::torch", "ignore:::transformers")
STEPS = 15


def cnn():
    model = nn.Sequential(
        nn.Conv2d(3, 16, 5, stride=2, padding=2, bias=False), nn.BatchNorm2d(16), nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(16, 24, 3, padding=2, dilation=2, groups=4, bias=False), nn.BatchNorm2d(24),
        nn.Hardswish(), nn.Conv2d(24, 24, 3, stride=2, padding=1, groups=24), nn.PReLU(24),
        nn.AvgPool2d(2, ceil_mode=True), nn.Conv2d(24, 8, 1), nn.SiLU(),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5),
    )  # fmt: skip
    return model, lambda n: (torch.randn(n, 3, 37, 40), torch.randint(5, (n,))), "cross-entropy"


def decoder():
    model = nn.Sequential(
        nn.ConvTranspose2d(6, 16, 4, stride=2, padding=1), nn.GroupNorm(4, 16), nn.GELU(),
        nn.Upsample(scale_factor=2, mode="bilinear"), nn.ReflectionPad2d(1),
        nn.Conv2d(16, 8, 3, bias=False), nn.InstanceNorm2d(8, affine=True), nn.LeakyReLU(0.2),
        nn.ConvTranspose2d(8, 4, 3, stride=2, padding=1, output_padding=1, groups=2), nn.ELU(),
        nn.Upsample(size=(30, 31), mode="bilinear", align_corners=True), nn.Conv2d(4, 2, 1),
    )  # fmt: skip
    return model, lambda n: (torch.randn(n, 6, 4, 5), torch.rand(n, 2, 30, 31)), "bce"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(32), nn.Linear(32, 96), nn.Linear(32, 32)
        self.mlp = nn.Sequential(
            nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU("tanh"), nn.Linear(64, 32)
        )

    def forward(self, x):
        heads = [
            part.reshape(x.size(0), -1, 4, 8).transpose(1, 2)
            for part in self.qkv(self.norm(x)).split(32, -1)
        ]
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class CausalModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 32), nn.Embedding(16, 32)
        self.blocks = nn.Sequential(Block(), Block(), nn.LayerNorm(32))
        self.head = nn.Linear(32, 50, bias=False)
        self.head.weight = self.words.weight

    def forward(self, ids):
        return self.head(self.blocks(self.words(ids) + self.places(torch.arange(ids.size(1)))))


def transformer():
    def draw(n):
        ids = torch.randint(50, (n, 11))
        return ids, ids.roll(-1, 1).masked_fill(torch.rand(n, 11) < 0.3, -100)

    return CausalModel(), draw, "cross-entropy"


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layers = kind(7, 20, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(40, 3)

    def forward(self, x):
        outputs, last = self.layers(x)
        return (
            self.head(outputs)
            + (last[1] if isinstance(last, tuple) else last).mean((0, 2))[:, None, None]
        )


def recurrent(kind):
    return lambda: (Recurrent(kind), lambda n: (torch.randn(n, 9, 7), torch.randn(n, 9, 3)), "mse")


FAMILIES = {
    "cnn": cnn, "decoder": decoder, "transformer": transformer,
    "lstm": recurrent(nn.LSTM), "gru": recurrent(nn.GRU), "rnn": recurrent(nn.RNN),
}  # fmt: skip
LOSSES = {
    "cross-entropy": lambda y, t: functional.cross_entropy(y.flatten(0, -2), t.flatten()),
    "bce": functional.binary_cross_entropy_with_logits,
    "mse": functional.mse_loss,
}
OPTIMIZERS = {
    "sgd": (torch.optim.SGD, {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.01}),
    "adamw": (torch.optim.AdamW, {"lr": 0.003}),
}


def assert_gradients_match(trainer, model):
    """Compares each gradient to 1e-3 of its largest value, with a floor for pure noise."""
    expected = {name: x.grad.numpy() for name, x in model.named_parameters(remove_duplicate=False)}
    floor = 1e-3 * max(abs(x).max() for x in expected.values())
    found = trainer.gradients()
    assert len(found) == len(list(model.parameters()))
    for name, gradient in found.items():
        tolerance = 1e-3 * max(abs(expected[name]).max(), floor)
        np.testing.assert_allclose(gradient, expected[name], 0, tolerance, err_msg=name)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("family", FAMILIES)
def test_training_follows_pytorch(tmp_path, family, optimizer):
    torch.manual_seed(0)
    model, draw, loss = FAMILIES[family]()
    example = draw(2 if family == "cnn" else 1)[0]  # A recurrent layer's export wants a batch of 1.
    torch.onnx.export(
        copy.deepcopy(model), (example,), tmp_path / "model.onnx",
        input_names=["x"], dynamic_axes={"x": {0: "batch"}}, dynamo=False, opset_version=17,
        training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False,
    )  # fmt: skip
    module = dropforge.compile(
        tmp_path / "model.onnx", mode="training", loss=loss, optimizer=optimizer
    )
    kind, options = OPTIMIZERS[optimizer]
    trainer = dropforge.Trainer(module, max_grad_norm=1, **options)
    reference = kind(model.parameters(), **options)
    if family == "cnn":  # The export has run its copy once.
        statistics = {name: x.numpy() for name, x in model.named_buffers() if "running" in name}
        trainer.set_parameters(statistics)

    for step in range(STEPS):
        x, labels = draw(6 + step % 3)
        expected = LOSSES[loss](model(x), labels)
        expected.backward()
        found = trainer.backward({"x": x.numpy(), "labels": labels.numpy()})
        assert found == pytest.approx(expected.item(), 1e-3)
        if step == 0:
            assert_gradients_match(trainer, model)
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        reference.step()
        reference.zero_grad()
        trainer.apply()

    trainer.save(tmp_path / "run.safetensors")
    stored = load_file(tmp_path / "run.safetensors")
    for name, value in model.named_buffers():
        if "running" in name:  # PyTorch's variance is the unbiased one.
            np.testing.assert_allclose(stored[name], value, 3e-3, 1e-4)


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_workloads_match_pytorch_without_dropout_and_learn_with_it(tmp_path, name):
    def load(job):
        job.export(tmp_path)
        module = dropforge.compile(
            tmp_path / "model.onnx", mode="training", loss="cross-entropy", optimizer=job.optimizer
        )
        return dropforge.Trainer(module, lr=0.01 if job.optimizer == "sgd" else 3e-4, seed=0)

    job = workloads.build(name)
    trainer, batch = load(job), dict(np.load(tmp_path / "batch.npz"))
    losses = [trainer.step(batch) for _ in range(STEPS)]
    assert losses[-1] < losses[0] - 0.05

    for layer in job.model.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.0
    # In float32, rounding flips enough of a fresh ResNet's ReLUs to move its gradients by percents.
    job.model.double()
    job.inputs = {key: x.double() if x.is_floating_point() else x for key, x in job.inputs.items()}
    trainer, batch = load(job), dict(np.load(tmp_path / "batch.npz"))
    expected = job.loss()
    expected.backward()
    assert trainer.backward(batch) == pytest.approx(expected.item(), 1e-4)
    assert_gradients_match(trainer, job.model)
