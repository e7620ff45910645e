"""Buffers that a PyTorch module's `forward` updates in training."""

import pytest
import torch
from models import assert_close, run_onnxruntime
from torch import nn

import dropforge

TRAINING = {"mode": "training", "loss": "mse", "input_names": ["x"]}


class Twice(nn.Module):
    """Applies one layer twice, as a GAN's discriminator is applied to real and to fake data."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(self.layer(x).tanh())


class Centred(nn.Module):
    def __init__(self, update):
        super().__init__()
        self.linear, self.update = nn.Linear(4, 4), update
        self.register_buffer("average", torch.zeros(4))
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, x):
        h = self.linear(x)
        if self.training:
            self.update(self, h.detach().mean(0))
        return h - self.average


def assign(model, mean):
    model.average = 0.75 * model.average + 0.25 * mean


def write_a_part(model, mean):
    model.average.data.mul_(0.5)
    model.average[1:] += mean[1:]


MODELS = {
    "spectral_norm": lambda: Twice(nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))),
    "spectral_norm_hook": lambda: nn.utils.spectral_norm(nn.Linear(4, 4), n_power_iterations=2),
    "assignment": lambda: Twice(Centred(assign)),
    "in_place": lambda: Centred(write_a_part),
    "batch_norm": lambda: Twice(nn.BatchNorm1d(4)),
}


@pytest.mark.filterwarnings("ignore:.*tied")
@pytest.mark.parametrize("name", MODELS)
def test_buffers_move_in_each_step_and_not_in_evaluation(name, tmp_path):
    torch.manual_seed(0)
    model = MODELS[name]()
    module = dropforge.compile(model, torch.randn(3, 4), optimizer="sgd", **TRAINING)
    trainer, optimizer = dropforge.Trainer(module, lr=0.5), torch.optim.SGD(model.parameters(), 0.5)
    for x, labels in torch.randn(3, 2, 6, 4):
        trainer.step({"x": x, "labels": labels})
        trainer.evaluate({"x": x})
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), labels).backward()
        optimizer.step()
    expected = {key: x for key, x in model.state_dict().items() if x.is_floating_point()}
    found = {key: torch.from_numpy(x) for key, x in trainer.parameters().items()}
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)
    y = model.eval()(x).detach().numpy()
    assert_close(trainer.evaluate({"x": x}), [y], 1e-3)
    trainer.export_onnx(tmp_path / "model.onnx")
    assert_close(run_onnxruntime(tmp_path / "model.onnx", {"x": x.numpy()}), [y], 1e-3)


@pytest.mark.parametrize(
    ("update", "options", "message"),
    [
        (assign, {"mode": "training"}, "its buffer 'average' with no loss"),
        (lambda model, _: model.steps.add_(1), TRAINING, "its int64 buffer 'steps'"),
    ],
)
def test_updates_that_a_module_cannot_make(update, options, message):
    with pytest.raises(dropforge.Error, match=message):
        dropforge.compile(Centred(update), torch.randn(3, 4), **options)
