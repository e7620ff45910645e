"""`compile` refuses a PyTorch module that its export does not agree with, and no other."""

import math
import random
import warnings

import numpy as np
import pytest
import torch
import torchvision
from models import assert_close, run_onnxruntime
from torch import nn
from torch.nn import functional

import dropforge

TRAINING = {"mode": "training", "loss": "mse"}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.linear, self.calls = function, nn.Linear(4, 4), 0
        self.register_buffer("average", torch.zeros(4))

    def forward(self, x):
        return self.function(self, self.linear(x))


def when_traced(traced, eager):
    """Computes `eager`, but exports as `traced`, which imitates a fault of the exporter."""
    return lambda _, h: traced(h) if torch.compiler.is_exporting() else eager(h)


off_by_a_thousandth = when_traced(lambda h: h * 1.001, lambda h: h)


def differ_beside_a_mask(model, h):
    return torch.cat([off_by_a_thousandth(model, h), torch.full_like(h, -1e9)])


def write_through_a_view(_, h):
    h.view(-1).clamp_(-0.2, 0.3)
    return h


def write_through_a_slice(_, h):
    part = h[:, 1:]
    part.clamp_(-0.2, 0.3)
    return h + 1


def write_without_gradient(_, h):
    with torch.no_grad():
        h.clamp_(-99, 99)  # It changes nothing on the example.
    return h


def write_through_subscripts(_, h):
    first = h[:, 0]
    h[:, 1:].clamp_(0, 1)
    h[:, 2] += 1
    return (h * 2).view(-1, 2, 2).relu_().flatten(1) + first[:, None]


def move_a_buffer(model, h):
    model.average.mul_(0.5)  # It is zero, so only the write shows.
    return h


def replace_a_buffer(model, h):
    model.average = model.average + h.detach().mean(0)
    return h


def count_calls(model, h):
    model.calls += 1
    return h * model.calls


def drop_a_gradient(model, h):
    """The value is right, and the gradient is off by a thousandth."""
    h = functional.dropout(h, 0.5, model.training) + torch.randn_like(h)
    return when_traced(lambda h: 0.999 * h + 0.001 * h.detach(), lambda h: h)(model, h)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (off_by_a_thousandth, {}, r"on the example, output 'output' is .* at \[\d, \d\], where"),
        (off_by_a_thousandth, {"emit": "graph"}, "does not agree"),
        (off_by_a_thousandth, TRAINING, "does not agree"),
        (differ_beside_a_mask, {}, "does not agree"),
        (
            when_traced(lambda h: h.argmax(1), lambda h: h.argmin(1)),
            {},
            r"output 'output' is \d at",
        ),
        (lambda m, h: off_by_a_thousandth(m, h + torch.randn_like(h)), {}, "does not agree"),
        (when_traced(lambda h: h[:, 1:], lambda h: h), {}, r"has the shape \[3, 3\]"),
        (when_traced(lambda h: h / 3, lambda h: h / len(h)), {}, "with batch = 4, output"),
        (when_traced(lambda h: h / 3, lambda h: h / len(h)), {"dims": {"batch": 8}}, "batch = 8"),
        (lambda _, h: h * 2 if h.shape[0] == 1 else h, {}, "with batch = 1, output"),
        (lambda _, h: h / len(h), {}, r"with batch = 4, .*test_agreement.py:\d+"),
        (lambda _, h: sum(h[i] for i in range(h.size(0))), {}, "with batch = 4, a run fails"),
        (lambda _, h: h / h.max().item(), {"dynamic_axes": {}}, "on other values"),
        (lambda _, h: torch.from_numpy(np.sin(h.detach().numpy())) + h, {}, "on other values"),
        (lambda model, h: h * (1 + model.training), TRAINING, "one side of `if self.training`"),
        (drop_a_gradient, TRAINING, "the gradient of 'linear.weight' is"),
        (write_without_gradient, TRAINING, r"at test_agreement.py:\d+, forward writes to a tensor"),
        (lambda _, h: (h * 0).sqrt(), TRAINING, "cannot be compared .* a gradient is not finite"),
        (move_a_buffer, {}, "changes its buffer 'average'"),
        (replace_a_buffer, TRAINING, r"changes its buffer 'average' in eval\(\) too"),
        (count_calls, {}, "keeps state in an attribute"),
        (lambda _, h: h * random.random(), {}, "random numbers outside PyTorch"),
    ],
)
def test_a_module_that_differs_is_refused(function, options, message):
    with pytest.raises(dropforge.Error, match=message):
        dropforge.compile(Applying(function), torch.randn(3, 4), **options)


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        (nn.Embedding(5, 3, max_norm=9), torch.tensor([1]), "parameter 'weight'"),
        (
            nn.InstanceNorm1d(2, affine=True, track_running_stats=True),
            torch.ones(2, 2, 3),
            "buffer",
        ),
    ],
)
def test_layers_that_change_their_state_are_refused(model, x, message):
    with pytest.raises(dropforge.Error, match=f"changes its {message}"):
        dropforge.compile(model, x, **TRAINING)


@pytest.mark.parametrize("function", [
    lambda _, h: h if h.abs().max() < 50 else -h,
    lambda _, h: h if h.shape[0] < 50 else -h,
    lambda _, h: -h if len(h[h > 50]) else h,
])  # fmt: skip
def test_a_run_that_would_take_another_path_fails(function, tmp_path):
    model, x, other = Applying(function), torch.randn(5, 4), 100 * torch.randn(60, 4)
    trainer = dropforge.Trainer(dropforge.compile(model, x[:3], **TRAINING))
    assert_close(trainer.evaluate({"x": x}), [model(x).detach().numpy()])
    place = r"traced for one value at test_agreement.py:\d+"
    with pytest.raises(dropforge.Error, match=place):
        trainer.evaluate({"x": other})
    with pytest.raises(dropforge.Error, match=place):
        trainer.step({"x": other, "labels": other})
    trainer.export_onnx(tmp_path / "model.onnx")
    with pytest.raises(Exception, match=place):
        run_onnxruntime(tmp_path / "model.onnx", {"x": other.numpy()})


@pytest.mark.parametrize(
    "function", [write_through_a_view, write_through_a_slice, write_through_subscripts]
)
def test_writes_through_views(function):
    model, x = Applying(function), torch.randn(5, 4)
    session = dropforge.Session(dropforge.compile(model, x[:3]))
    assert_close(session.run(None, {"x": x}), [model(x).detach().numpy()])


def test_a_static_size_in_python_costs_nothing():
    def compile_graph(function):
        return dropforge.compile(Applying(function), torch.randn(3, 4), emit="graph").text

    graph = compile_graph(lambda _, h: h / math.sqrt(h.size(1)))
    assert graph.count("df.") == compile_graph(lambda _, h: h / 2).count("df.")


def describe_shapes(model, h):
    size = h.shape[0]
    torch._assert(h.dim() == 2, f"got {h.shape}, {h.size()!r} and {size:3}")
    for _ in range(20):  # Python specializes the calls in a hot loop.
        model.text = [str(h.shape), repr(h.shape), "%d %s" % (size, h.shape)]  # noqa: UP031
        model.text += ["{} {x}".format(h.shape, x=h.mean())]  # noqa: UP032
    print("shape", h.shape, list(h.shape), sep=": ")
    return h


def log_values(model, h):
    model.mean = h.detach().mean().item()
    model.calls += h.sum().item() / 2
    print(f"{model.mean:.3f}", model.calls)
    return h


@pytest.mark.parametrize("options", [{}, TRAINING])
@pytest.mark.parametrize("function", [describe_shapes, log_values])
def test_messages_and_logs_add_no_check(function, options):
    model, x = Applying(function), torch.randn(7, 4)
    module = dropforge.compile(model, x[:3], **options)
    session = dropforge.Session(module, untrained=bool(options))
    feed = {"x": x, "labels": x} if len(session.get_inputs()) == 2 else {"x": x}
    assert_close(session.run(["output"], feed), [model(x).detach().numpy()])


def read_a_log(model, h):
    model.largest = h.abs().max().item() * 2
    return h if model.largest < 99 else -h


def read_the_last_log(model, h):
    y = h if model.calls < 99 else -h
    model.calls = h.abs().max().item()
    return y


@pytest.mark.parametrize(
    "function",
    [
        read_a_log,
        read_the_last_log,
        lambda _, h: h if math.isfinite(h.sum().item()) else -h,
        lambda _, h: h.clamp(max=99 + h.abs().max().item()),
        lambda _, h: h if len(str(1).zfill(h.shape[0])) < 99 else -h,
        lambda _, h: h if len(str(list(range(h.shape[0])))) < 99 else -h,
        lambda _, h: h if h.shape.numel() < 99 else -h,
    ],
)
def test_a_number_that_is_read_is_checked_in_each_run(function):
    with pytest.raises(dropforge.Error, match="traced for one value"):
        dropforge.compile(Applying(function), torch.randn(3, 4))


def test_a_vision_transformer_takes_any_batch():
    model, x = torchvision.models.VisionTransformer(16, 8, 1, 2, 16, 32), torch.randn(5, 3, 16, 16)
    nn.init.normal_(model.heads.head.weight)
    session = dropforge.Session(dropforge.compile(model, x[:2]))
    assert_close(session.run(None, {"x": x}), [model.eval()(x).detach().numpy()])


class OfInput(Applying):
    def forward(self, x):
        return self.function(self, x)


@pytest.mark.parametrize("example", [torch.rand, torch.zeros])
def test_other_signs_are_compared(example):
    with pytest.raises(dropforge.Error, match="on values of other signs"):
        dropforge.compile(OfInput(when_traced(torch.abs, torch.clone)), example(3, 4))


@pytest.mark.parametrize("function", [
    lambda _, x: x.log().long() + x.sqrt().argmax(),
    lambda _, x: x * 2 if x.min() >= 0 else x,
])  # fmt: skip
def test_a_module_for_positive_inputs_is_not_refused(function):
    model, x = OfInput(function), torch.rand(3, 4)
    session = dropforge.Session(dropforge.compile(model, x))
    assert_close(session.run(None, {"x": x}), [model(x).numpy()])


def test_the_exporter_says_nothing(capfd):
    layers = [nn.Embedding(5, 4, 1), nn.InstanceNorm1d(2), nn.BatchNorm1d(2), nn.GroupNorm(1, 2)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for options in ({}, TRAINING):
            dropforge.compile(nn.Sequential(*layers), torch.randint(5, (3, 2)), **options)
    assert not [str(x.message) for x in caught]
    assert capfd.readouterr() == ("", "")


def test_the_modules_warnings_reach_the_user():
    def warn(_, h):
        warnings.warn("this result is not to be trusted", stacklevel=1)
        return h

    with pytest.warns(UserWarning, match="not to be trusted"):
        dropforge.compile(Applying(warn), torch.randn(3, 4))


def drop_paths(model, h):
    return h + torchvision.ops.stochastic_depth(h, 0.5, "row", model.training)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (lambda _, h: (h * 0).topk(2).indices, {}),
        (lambda _, h: (h.sum(1) + 1e4) - 1e4, {}),
        (lambda _, h: h + torch.randint_like(h, 0, 9), {}),
        (lambda _, h: h.half().softmax(1).exp().float(), {}),
        (drop_paths, TRAINING),
        (drop_paths, {"dropout": "always"}),
    ],
)
def test_ties_rounding_and_randomness_are_no_disagreement(function, options):
    model, x = Applying(function), torch.randn(5, 4)
    module = dropforge.compile(model, x[:3], **options)
    if "loss" in options:
        (y,) = dropforge.Trainer(module).evaluate({"x": x})
    else:
        (y,) = dropforge.Session(module).run(None, {"x": x})
    assert y.shape == model(x).shape


@pytest.mark.parametrize("example", [torch.randn, torch.zeros])
def test_a_deep_network_is_not_refused(example):
    """Rounding flips some of its ReLUs, which moves its gradients by far more than 1e-4."""
    model = torchvision.models.resnet18(num_classes=5)
    module = dropforge.compile(model, example(2, 3, 64, 64), mode="training", loss="cross-entropy")
    assert len(dropforge.Trainer(module).gradients()) == len(list(model.parameters()))
