"""`torch.compile` in training loops, against eager PyTorch."""

import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch_loops import agree, backpropagate, compiled, differentiate, fresh_dynamo, leaf  # noqa: F401

import dropforge
from dropforge._torch_backend import passes


@pytest.fixture
def compilations(monkeypatch):
    """The direction of each module that is compiled."""
    directions = []

    def count(model, **options):
        directions.append(options.get("direction"))
        return dropforge.compile(model, **options)

    monkeypatch.setattr(passes, "compile", count)
    return directions


def test_a_network_trains_and_is_evaluated_with_its_current_weights():
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3)
    )

    def loop(model):
        optimizer, seen = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), []
        for _ in range(3):
            x, labels = torch.randn(5, 2, 4, 4), torch.randint(3, (5,))
            optimizer.zero_grad()
            loss = functional.cross_entropy(model.train()(x), labels)
            loss.backward()
            optimizer.step()
            with torch.inference_mode():
                seen += [loss, model.eval()(x)]
        return seen

    agree(model, loop)


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.tied = nn.Embedding(6, 4), nn.Linear(4, 6, bias=False)
        self.tied.weight = self.table.weight
        self.frozen, self.side = nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 1)

    def forward(self, ids):
        hidden = self.frozen(self.table(ids))
        logits = self.tied(hidden)
        # This root has an infinite derivative, which a gradient of zeros would turn into NaN.
        return logits, (self.side(hidden) * 0).sqrt(), logits.argmax(-1), hidden.detach()


def test_tied_frozen_and_unused_parameters(compilations):
    def loop(model):
        for _ in range(2):
            outputs = model(torch.randint(6, (5,)))
            backpropagate(outputs[0])
        return outputs

    agree(Heads(), loop)
    assert sorted(compilations) == ["backward", "backward", "forward"]


def test_several_calls_keep_their_own_saved_tensors():
    def loop(function):
        x, y = leaf(3, 3), leaf(3, 3)
        first, second = function(x), function(y)
        first.sum().backward(retain_graph=True)
        backpropagate(first, second)
        with pytest.raises(RuntimeError, match="a second time"):
            first.sum().backward()
        return x, y, first, second

    agree(lambda x: (x @ x).tanh() @ x, loop)


def test_symbolic_sizes_and_numbers_compile_once(compilations):
    def function(x, count, scale):
        flat = (x.flatten()[1:] * scale).tanh()
        return flat.square() / count, x.shape[0] + count

    def loop(function):
        seen = []
        for rows, columns, count, scale in [(3, 4, 5, 0.5), (6, 2, 9, 0.25), (2, 7, 3, -2.0)]:
            y, size = function(x := leaf(rows, columns), count, scale)
            backpropagate(y)
            seen += [x, y, size]
        return seen

    agree(function, loop, dynamic=True)
    assert len(compilations) == 2


def test_a_size_that_depends_on_data():
    agree(lambda x: x[x > 0].exp().cumsum(0).sin(), differentiate((12,)))


def test_graph_breaks():
    def function(x, w):
        y = x @ w
        torch._dynamo.graph_break()
        return y.relu_() * 2

    agree(function, differentiate((2, 3), (3, 4)), fullgraph=False)


def test_layouts_are_those_of_eager_pytorch():
    def loop(model):
        x = leaf(2, 3, 5, 10)
        y = model(x[..., ::2])
        backpropagate(y)
        return x, y, y.stride(), model.weight.grad.stride()

    agree(nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last), loop)


def test_dropout_follows_pytorchs_seed_and_its_backward_pass_has_the_same_mask():
    function, x = compiled(lambda x: functional.dropout(x, 0.25)), torch.ones(4000).requires_grad_()
    torch.manual_seed(3)
    first, second = function(x), function(x)
    torch.manual_seed(3)
    assert torch.equal(function(x), first) and not torch.equal(first, second)
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    for use_reentrant in (True, False):
        x.grad, y = None, checkpoint(function, x, use_reentrant=use_reentrant)
        y.sum().backward()
        assert torch.equal(x.grad, y)


def test_the_number_of_threads_may_change():
    function, x = compiled(lambda x: x @ x), torch.randn(256, 256)
    before = torch.get_num_threads()
    try:
        for threads in (3, 1):
            torch.set_num_threads(threads)
            torch.testing.assert_close(function(x), x @ x, rtol=1e-4, atol=1e-4)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("imports", ["dropforge, torch", "torch._dynamo, dropforge"])
def test_importing_the_package_registers_the_name(imports):
    script = f"""if True:
        import sys, {imports.partition(",")[0]}
        assert "torch" not in sys.modules or "dropforge" not in sys.modules
        import {imports}
        assert "dropforge" in torch._dynamo.backends.registry._BACKENDS
        assert "dropforge._torch_backend" not in sys.modules
        print(torch._dynamo.lookup_backend("dropforge").__module__)"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "dropforge._torch_backend\n"
