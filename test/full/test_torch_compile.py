"""`torch.compile` on a small network of each family and on unusual code, against eager PyTorch."""

import pytest
import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch_loops import agree, backpropagate, compiled, differentiate, fresh_dynamo, leaf  # noqa: F401

import dropforge

pytestmark = pytest.mark.filterwarnings("ignore:::torch", "ignore:::transformers")
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 50}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
LANGUAGE_MODELS = {
    "bert": lambda: transformers.BertForMaskedLM(
        transformers.BertConfig(**SIZES, **NO_DROPOUT, num_attention_heads=4)
    ),
    "llama": lambda: transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**SIZES, num_attention_heads=4, num_key_value_heads=2)
    ),
    "gpt2": lambda: transformers.GPT2LMHeadModel(
        transformers.GPT2Config(
            n_embd=32, n_layer=2, n_head=4, vocab_size=50, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0
        )
    ),
}


@pytest.mark.parametrize("name", LANGUAGE_MODELS)
def test_language_models_on_batches_of_different_sizes(name):
    def loop(model):
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
        for rows, length in [(3, 7), (2, 12), (4, 9)]:
            ids, mask = torch.randint(50, (rows, length)), torch.ones(rows, length).long()
            mask[0, -2:] = 0
            optimizer.zero_grad()
            losses.append(model(input_ids=ids, attention_mask=mask, labels=ids).loss)
            losses[-1].backward()
            optimizer.step()
        return losses

    agree(LANGUAGE_MODELS[name]().train(), loop, fullgraph=False)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_a_residual_network_with_symbolic_sizes(memory_format):
    block = torchvision.models.resnet.BasicBlock
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2), nn.MaxPool2d(3, 2, 1), block(8, 8), nn.AdaptiveAvgPool2d(1),
        nn.Flatten(), nn.Linear(8, 3),
    )  # fmt: skip

    def loop(model):
        shapes = [(4, 3, 20, 24), (2, 3, 17, 31), (1, 3, 22, 22)]
        outputs = [model(torch.randn(x).contiguous(memory_format=memory_format)) for x in shapes]
        backpropagate(*outputs)
        return outputs

    agree(model.to(memory_format=memory_format), loop, dynamic=True)


LAYERS = {
    "encoder": lambda: nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True),
    "spectral_norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(8, 3)),
    "weight_norm": lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(5, 3, 2)),
    "cumulative_batch_norm": lambda: nn.BatchNorm1d(5, momentum=None),
    "frozen_batch_norm": lambda: nn.BatchNorm1d(5).eval(),
    "instance_norm": lambda: nn.InstanceNorm1d(5, affine=True, track_running_stats=True),
    "group_norm": lambda: nn.Sequential(nn.GroupNorm(1, 5), nn.SiLU(True), nn.RMSNorm(8)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    def loop(model):
        return [differentiate((3, 5, 8))(model) for _ in range(2)]

    agree(LAYERS[name](), loop, fullgraph=False)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("allow_rnn", [False, True])
def test_recurrent_layers(layer, allow_rnn):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.head = layer(4, 6, 2, bidirectional=True), nn.Linear(12, 2)

        def forward(self, x):
            return self.head(self.layer(x * 2)[0])

    with torch._dynamo.config.patch(allow_rnn=allow_rnn):
        agree(Tagger(), differentiate((5, 3, 4)), fullgraph=allow_rnn)


def attend(x):
    heads = x.view(2, 4, 2, 2).transpose(1, 2)
    y = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
    return y.transpose(1, 2).view(2, 4, 4)


def assign(x):
    y = torch.zeros(3, 4, 4)
    y[1:] = x
    y[0, :, 1] += x[1, 2]
    return y.square()


FUNCTIONS = {
    "view_of_attention": attend,
    "assignment": assign,
    "checkpoint": lambda x: checkpoint(lambda y: (y @ y).sin(), x, use_reentrant=False) * x,
    "tuple_of_results": lambda x: (*x.max(1), *x.sort(-1), x.shape),
    "only_views": lambda x: (x[0], x.unsqueeze(1)),
    "one_gradient_for_two": lambda x: (x + 0, x + 0),
    "item": lambda x: x * (x > 0).sum().item(),
    "constant": lambda x: x * torch.tensor([1.0, 2, 3, 4]),
    "step_function": lambda x: x.sign(),
    "empty": lambda x: x[:0].exp(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    agree(FUNCTIONS[name], differentiate((2, 4, 4)))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.bfloat16, 3e-2), (torch.float16, 4e-3)]
)
def test_other_types(dtype, tolerance):
    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 3)).to(dtype)
    agree(model, differentiate((5, 8), dtype=dtype), tolerance)


@pytest.mark.parametrize("is_inside", [False, True])
def test_autocast(is_inside):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Conv1d(5, 4, 1), nn.BatchNorm1d(4), nn.Linear(8, 3))

        def forward(self, x):
            if not is_inside:
                return self.layers(x)
            with torch.autocast("cpu"):
                return self.layers(x)

    def loop(model):
        with torch.autocast("cpu", enabled=not is_inside):
            y = model(x := leaf(3, 5, 8))
        backpropagate(y)
        return x, y

    agree(Model(), loop, 5e-2)


def test_numbers_that_an_op_needs_as_constants():
    def loop(function):
        cases = [(0.1, 2), (0.2, 3), (0.3, -2), (0.1, 1), (0.2, 0), (0.3, 4)]
        return [differentiate((4,))(lambda x, case=case: function(x, *case)) for case in cases]

    agree(lambda x, slope, shift: functional.leaky_relu(x, slope) + shift, loop)


def test_a_graph_that_changes_the_grad_mode():
    def function(x):
        with torch.enable_grad():
            y = x.sin()
        return y, x.cos()

    def loop(function):
        with torch.no_grad():
            outputs = function(x := leaf(3))
            is_enabled = torch.is_grad_enabled()
        backpropagate(*outputs)
        return x, outputs, is_enabled

    agree(function, loop)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x, scale):
        context.save_for_backward(scale)
        return x.round()

    @staticmethod
    def backward(context, gradient):
        return -gradient * context.saved_tensors[0], None


def test_a_function_with_its_own_backward_is_refused_unless_it_is_left_to_pytorch():
    with pytest.raises(Exception, match=r"autograd_function_apply at .*torch.compiler.disable"):
        compiled(lambda x: Reverse.apply(x * 3, x.exp()))(leaf(4))
    reverse = torch.compiler.disable(lambda *x: Reverse.apply(*x))
    function = lambda x, y: reverse(x * 3, y.exp()).sin() + y  # noqa: E731
    agree(function, differentiate((4,), (4,)), fullgraph=False)


def test_hooks_run():
    def function(x):
        y = x.exp()
        y.register_hook(lambda gradient: gradient * 3)
        return y.sin()

    agree(function, differentiate((4,)), fullgraph=False)


def test_masks_of_fused_attention_are_the_same_in_both_passes():
    """The result is linear in the values, so the gradient must reproduce it."""
    function = compiled(lambda *x: functional.scaled_dot_product_attention(*x, dropout_p=0.5))
    q, k, v = (leaf(2, 2, 16, 8) for _ in range(3))
    y, dy = function(q, k, v), torch.randn(2, 2, 16, 8)
    y.backward(dy)
    torch.testing.assert_close((v.grad * v).sum(), (dy * y).sum(), rtol=1e-4, atol=1e-4)
    assert not torch.allclose(y, functional.scaled_dot_product_attention(q, k, v), atol=0.1)


def test_an_index_out_of_range_fails_the_call():
    with pytest.raises(dropforge.Error, match="9"):
        compiled(nn.Embedding(4, 2))(torch.tensor([9]))


@pytest.mark.parametrize("is_norm_first", [False, True])
def test_the_fast_paths_of_transformer_layers(is_norm_first):
    """PyTorch has fused ops for these layers in eval() under no_grad."""

    class Model(nn.TransformerEncoderLayer):
        def forward(self, x, padding, future):
            return (
                self.self_attn(x, x, x),
                super().forward(x),
                super().forward(x, src_key_padding_mask=padding),
                super().forward(x, future, padding),
            )

    def loop(model):
        x, padding = torch.randn(2, 5, 8), torch.arange(10).reshape(2, 5) > 7
        with torch.no_grad():
            return model(x, padding, torch.ones(5, 5).triu(1).bool())

    activation = "gelu" if is_norm_first else "relu"
    agree(Model(8, 2, 16, 0.1, activation, batch_first=True, norm_first=is_norm_first).eval(), loop)


def test_a_graph_without_inputs():
    agree(lambda: torch.arange(3) + 1, lambda function: function())


def test_other_random_ops_draw_the_same_numbers_in_both_passes():
    def function(x):
        return x * torch.randn_like(x) * x.new_empty(len(x), 1).bernoulli_(0.5)

    y = compiled(function)(x := torch.ones(400, 10, requires_grad=True))
    y.sum().backward()
    torch.testing.assert_close(x.grad, y)
    assert y.var().item() == pytest.approx(0.5, abs=0.1)
