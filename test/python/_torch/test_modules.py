"""`compile` on a PyTorch module, against PyTorch."""

import copy

import numpy as np
import pytest
import torch
from models import assert_close
from torch import nn
from torch.nn.utils import prune

import dropforge


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def make_convnet():
    layers = [
        nn.Conv2d(3, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3),
        nn.BatchNorm2d(8),
    ]
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.5), nn.Linear(8 * 16, 5))


def test_inference_leaves_the_module_alone():
    model, x = make_convnet(), torch.randn(7, 3, 8, 8, requires_grad=True)
    before, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    session = dropforge.Session(dropforge.compile(model, x[:2]))
    assert model.training and torch.equal(generator, torch.get_rng_state())
    torch.testing.assert_close(model.state_dict(), before)
    assert_close(session.run(["output"], {"input": x}), [model.eval()(x).detach().numpy()])


def test_monte_carlo_dropout_keeps_running_statistics():
    model, x = make_convnet().eval(), torch.randn(1, 3, 8, 8)
    session = dropforge.Session(dropforge.compile(model, x, dropout="always"), seed=0)
    (samples,) = session.run(None, {"input": x.expand(4000, -1, -1, -1)})
    assert samples.std(0).min() > 0.05
    np.testing.assert_allclose(samples.mean(0), model(x)[0].detach(), atol=0.02)


def compare_gradients(model, x):
    module = dropforge.compile(model, x, mode="training", loss="mse", input_names=["x"])
    trainer = dropforge.Trainer(module)
    state = model.state_dict()
    for name, value in trainer.parameters().items():
        np.testing.assert_array_equal(value, state[name])
    output = model(x)
    labels = torch.randn_like(output)
    loss = nn.functional.mse_loss(output, labels)
    loss.backward()
    assert trainer.backward({"x": x, "labels": labels}) == pytest.approx(loss.item(), rel=1e-5)
    expected = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    found = {name: torch.from_numpy(value) for name, value in trainer.gradients().items()}
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)
    return trainer


def test_equal_weights_stay_apart_and_frozen_layers_stay_frozen():
    model = make_convnet()
    model[0].weight.requires_grad_(False)
    model[4].eval()
    model[6].p = 0
    trainer = compare_gradients(model, torch.randn(6, 3, 8, 8))
    for name in ("1.running_mean", "1.running_var", "4.running_mean", "4.running_var"):
        np.testing.assert_allclose(trainer.parameters()[name], model.state_dict()[name], atol=1e-6)


class Tricky(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 4, padding_idx=2)
        self.teacher, self.head = nn.Linear(4, 4), nn.Linear(4, 9, bias=False)
        self.head.weight = nn.Parameter(torch.randn(9, 4))
        self.twin = nn.Linear(4, 9)
        self.twin.weight = self.head.weight
        self.register_buffer("offset", torch.randn(4))

    def forward(self, ids):
        x = self.table(ids) + self.offset
        with torch.no_grad():
            taught = self.teacher(x)
        return self.head(x * x.detach() + taught) + self.twin(x + x.data)


def test_what_stops_a_gradient_in_pytorch_stops_it_here():
    compare_gradients(Tricky(), torch.tensor([[2, 3, 8], [0, 2, 3]]))


class Recurrent(nn.Module):
    def __init__(self, kind, dropout):
        super().__init__()
        self.layers = kind(3, 4, 2, dropout=dropout, bidirectional=True, batch_first=True)

    def forward(self, x):
        return self.layers(x)[0]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_the_dropout_between_recurrent_layers(kind):
    x = torch.randn(2, 5, 3)
    compare_gradients(Recurrent(kind, 1e-9), x)
    session = dropforge.Session(dropforge.compile(Recurrent(kind, 0.5), x, mode="training"))
    assert not np.allclose(*(session.run(None, {"x": x[:1]}) for _ in range(2)))


def test_the_dropout_in_attention_stays_a_dropout():
    model, x = nn.TransformerEncoderLayer(4, 2, 8, 0, batch_first=True), torch.randn(2, 5, 4)
    model.self_attn.dropout = 0.5
    assert "Live        1 dropout" in dropforge.compile(model, x, mode="training").report


def test_rms_norm_and_a_layer_of_loss():
    class WithLoss(nn.Sequential):
        def forward(self, x):
            return nn.TripletMarginLoss(reduction="none")(self[1](self[0](x)), x, x.flip(1))

    compare_gradients(WithLoss(nn.Linear(3, 3), nn.RMSNorm(3)), torch.randn(5, 3))


def test_named_inputs_and_outputs():
    import transformers  # It takes seconds, which only the worker that runs this test should pay.

    config = transformers.BertConfig(
        vocab_size=99, hidden_size=32, num_hidden_layers=1, num_attention_heads=2
    )
    model = transformers.BertForSequenceClassification(config).eval()

    def make_inputs(*shape):
        mask = torch.ones(shape, dtype=torch.int64)
        mask[0, -2:] = 0
        return {"attention_mask": mask, "input_ids": torch.randint(99, shape)}

    axes = {name: {0: "batch", 1: "length"} for name in make_inputs(2, 5)}
    session = dropforge.Session(dropforge.compile(model, make_inputs(2, 5), dynamic_axes=axes))
    for inputs in (make_inputs(3, 11), make_inputs(2, 1)):
        inputs["attention_mask"][:, 0] = 1
        assert_close(session.run(["logits"], inputs), [model(**inputs).logits.detach().numpy()])


def test_bfloat16_crosses_through_dlpack():
    x = torch.randn(3, 4).bfloat16().T
    session = dropforge.Session(dropforge.compile(nn.Flatten(0), x))
    np.testing.assert_array_equal(session.run(None, {"input": x})[0], x.float().flatten())


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.linear = function, nn.Linear(4, 4)
        self.temperature = nn.Parameter(torch.tensor(2.0))

    def forward(self, x):
        return self.function(self, self.linear(x) * self.temperature)


def test_hooks_pruning_and_scalar_parameters():
    model = Applying(lambda _, h: h)
    model.register_forward_hook(lambda layer, inputs, output: output.softmax(-1))
    prune.l1_unstructured(model.linear, "weight", 0.5)
    compare_gradients(model, torch.randn(3, 4))


def test_dropout_of_channels():
    x = torch.ones(2, 50, 3, 3)
    module = dropforge.compile(nn.Dropout2d(0.5), x[:1], dropout="always")
    (y,) = dropforge.Session(module, seed=0).run(None, {"input": x})
    assert (y == y[..., :1, :1]).all() and set(y.ravel()) == {0, 2} and (y[0] != y[1]).any()


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.round())
    backward = staticmethod(lambda context, gradient: gradient)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda _, h: h + StraightThrough.apply(h), "StraightThrough has a backward of its own"),
        (lambda _, h: h + (2 * h).detach_(), r"write `x = x.detach\(\)`"),
        (lambda _, h: (h.register_hook(torch.neg), h)[1], "runs no hooks"),
        (lambda model, h: h / model.temperature.item(), "a value that training changes"),
        (lambda model, h: (model.temperature.data.clamp_(0, 9), h)[1], "writes to a parameter"),
    ],
)
def test_gradients_that_an_export_cannot_hold(function, message):
    with pytest.raises(dropforge.Error, match=message):
        dropforge.compile(Applying(function), torch.randn(3, 4), mode="training", loss="mse")


def test_a_hook_on_a_parameter_is_refused():
    model = nn.Linear(3, 3)
    model.bias.register_hook(torch.neg)
    with pytest.raises(dropforge.Error, match="'bias' has a hook on its gradient"):
        dropforge.compile(model, torch.randn(2, 3), mode="training", loss="mse")


@pytest.mark.parametrize("affine", ["trained", "frozen", "absent"])
def test_running_statistics_move_as_in_pytorch(affine):
    norm = nn.BatchNorm1d(3, momentum=0.3, affine=affine != "absent")
    model = nn.Sequential(nn.Linear(3, 3), norm.requires_grad_(affine == "trained"))
    module = dropforge.compile(model, torch.randn(4, 3), mode="training", loss="mse")
    trainer = dropforge.Trainer(module)
    for size in (2, 5):
        x = 3 * torch.randn(size, 3)
        trainer.backward({"input": x, "labels": x})
        model(x)
    for name in ("1.running_mean", "1.running_var"):
        np.testing.assert_allclose(trainer.parameters()[name], model.state_dict()[name], 1e-5)


def test_a_cumulative_average_is_refused():
    model = nn.BatchNorm1d(3, momentum=None)
    with pytest.raises(dropforge.Error, match="momentum=None"):
        dropforge.compile(model, torch.randn(4, 3), mode="training", loss="mse")


def test_only_what_autograd_reaches_is_trained():
    model = Applying(lambda model, h: (h.clamp(max=model.bound), model.other(h)))
    model.bound, model.other = nn.Parameter(torch.tensor(0.1)), nn.Linear(4, 4)
    model.linear.bias.requires_grad_(False)

    def list_trained(**options):
        module = dropforge.compile(model, torch.randn(3, 4), mode="training", loss="mse", **options)
        return set(dropforge.Trainer(module).gradients())

    assert list_trained() == {"linear.weight", "temperature", "bound"}
    assert list_trained(train="*r*", freeze="linear.*") == {"temperature"}
    with pytest.raises(dropforge.Error, match=r"'linear\.bias' matches no parameter that gets a"):
        list_trained(train=["bound", "linear.bias"])


def test_the_built_in_loss_is_compared_with_its_options():
    model, x, labels = nn.Linear(3, 4), torch.randn(5, 3), torch.tensor([0, 3, 1, 1, 2])
    weights = torch.tensor([0, 1, 2, 0.5])
    options = {"label_smoothing": 0.2, "class_weights": weights.numpy()}
    module = dropforge.compile(model, x, mode="training", loss="cross-entropy", **options)
    loss = nn.functional.cross_entropy(model(x), labels, weights, label_smoothing=0.2)
    found = dropforge.Trainer(module).backward({"input": x, "labels": labels})
    assert found == pytest.approx(loss.item(), rel=1e-5)


def test_adapters_on_a_frozen_module():
    model, x = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 3)), torch.randn(5, 3)
    options = {"lora": "0.weight", "train": "2.bias"}
    model.requires_grad_(False)
    module = dropforge.compile(model, x, mode="training", loss="mse", **options)
    trainer = dropforge.Trainer(module)
    assert {name.rpartition(".")[2] for name in trainer.gradients()} == {"lora_A", "lora_B", "bias"}
    assert_close(trainer.evaluate({"input": x}), [model(x).numpy()])


def test_weights_that_exceed_a_protobuf_message(monkeypatch):
    monkeypatch.setattr("dropforge._torch.export._LARGEST_MESSAGE", 0)
    compare_gradients(nn.Sequential(nn.Linear(20, 20), nn.Dropout(1e-9)), torch.randn(3, 20))


def test_lazy_layers_get_the_weights_of_a_first_call():
    model, x = nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d()), torch.randn(5, 3)
    session = dropforge.Session(dropforge.compile(model, x))
    trainer = dropforge.Trainer(dropforge.compile(model, x, mode="training", loss="mse"))
    assert model[0].has_uninitialized_params()
    assert_close(session.run(None, {"input": x}), [model.eval()(x).detach().numpy()])
    assert len(trainer.parameters()) == 6
    for name, value in trainer.parameters().items():
        np.testing.assert_array_equal(value, model.state_dict()[name])


def test_a_lazy_layer_that_is_never_called_is_refused():
    model = Applying(lambda _, h: h)
    model.spare = nn.LazyLinear(2)
    with pytest.raises(dropforge.Error, match=r"'spare\.weight' is uninitialized"):
        dropforge.compile(model, torch.randn(3, 4))


def test_refusals():
    with pytest.raises(dropforge.Error, match=r"cannot hold torch\.cond"):
        branch = Applying(lambda _, h: torch.cond(True, torch.sin, torch.cos, [h]))
        dropforge.compile(branch, torch.randn(3, 4))
    with pytest.raises(dropforge.Error, match=r"cannot translate the op aten\.kthvalue"):
        dropforge.compile(Applying(lambda _, h: h.kthvalue(2).values), torch.randn(3, 4))
    with pytest.raises(dropforge.Error, match="needs example_inputs"):
        dropforge.compile(nn.ReLU())
    with pytest.raises(dropforge.Error, match=r"cannot export this Linear: .*shapes"):
        dropforge.compile(nn.Linear(3, 3), torch.zeros(2, 4))
