"""Sizes stay symbolic where `torch.export` would fix them at the example's."""

import pytest
import torch
from models import assert_close
from torch import nn
from torch.nn.utils import rnn

import dropforge

AXES = {"x": {0: "batch", 1: "length"}}


class Applying(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, x):
        return self.function(self.layer, x)


def assert_takes_any_size(model, example, **options):
    session = dropforge.Session(dropforge.compile(model, example, dynamic_axes=AXES, **options))
    for x in (torch.randn(1, 1, 4), torch.randn(3, 2, 4), torch.randn(2, 23, 4)):
        assert_close(session.run(None, {"x": x}), [model.eval()(x).detach().numpy()], 1e-4)


@pytest.mark.parametrize(
    ("function", "layer"),
    [
        (lambda layer, x: layer(x), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)),
        (lambda layer, x: layer(x)[0], nn.LSTM(4, 3, batch_first=True)),
        (lambda layer, x: layer(x)[1], nn.RNN(4, 3, 2, "relu", bias=False, batch_first=True)),
    ],
)
def test_an_example_with_sizes_of_one(function, layer):
    assert_takes_any_size(Applying(function, layer), torch.randn(1, 1, 4))


@pytest.mark.parametrize("length", [3, 12])
def test_the_length_of_a_slice_is_not_the_examples(length):
    def average(_, x):
        return sum(part.sum(1) / part.shape[1] for part in (x[:, :8], x[:, -8:]))

    assert_takes_any_size(Applying(average), torch.randn(2, length, 4))


def test_new_tensors_from_sizes_and_values():
    def build(_, x):
        ramp = torch.linspace(-1, 1, x.shape[1])[:, None]
        pair = torch.tensor([[x.shape[1]], [x[0, 0, 0]]]).sum()
        return x * ramp + pair + x[:, : (x[0, 0] > 0).sum()].sum() + x.masked_select(x > 0).sum()

    assert_takes_any_size(Applying(build), torch.randn(2, 5, 4))


def test_the_number_of_a_splits_parts_is_checked():
    model = Applying(lambda _, x: sum(part.sum(1) for part in x.split(8, 1)))
    session = dropforge.Session(dropforge.compile(model, torch.randn(2, 3, 4), dynamic_axes=AXES))
    with pytest.raises(dropforge.Error, match=r"traced for one value at test_sizes.py:\d+"):
        session.run(None, {"x": torch.randn(2, 9, 4)})


def test_an_axis_is_squeezed_only_if_its_size_is_one():
    model = Applying(lambda _, x: x.squeeze(2).squeeze(1) * 2)
    assert_takes_any_size(model, torch.randn(2, 1, 4))


def test_a_size_that_an_op_fixes_gives_a_warning():
    model, x = Applying(lambda _, x: torch.stack(x.unbind()[::-1])), torch.randn(3, 4)
    with pytest.warns(dropforge.CompileWarning, match="for a symbolic 'batch'"):
        session = dropforge.Session(dropforge.compile(model, x))
    assert_close(session.run(None, {"x": x}), [x.flip(0).numpy()])
    with pytest.raises(dropforge.Error, match="batch"):
        session.run(None, {"x": x[:2]})


class Packed(nn.Module):
    def __init__(self, keeps_length):
        super().__init__()
        self.layer = nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True)
        self.keeps_length = keeps_length

    def forward(self, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        packed, (hidden, _) = self.layer(packed)
        total = x.shape[1] if self.keeps_length else None
        return hidden, rnn.pad_packed_sequence(packed, True, -1, total)[0]


@pytest.mark.parametrize("keeps_length", [False, True])
def test_packed_sequences(keeps_length):
    model, example = Packed(keeps_length), (torch.randn(2, 5, 4), torch.tensor([3, 5]))
    axes = {**AXES, "lengths": {0: "batch"}}
    module = dropforge.compile(model, example, mode="training", loss="mse", dynamic_axes=axes)
    x, lengths = torch.randn(3, 9, 4), torch.tensor([2, 7, 4])
    found = dropforge.Trainer(module).evaluate({"x": x, "lengths": lengths})
    assert_close(found, [y.detach().numpy() for y in model(x, lengths)], 1e-4)
