"""Seeded, randomly weighted reference models, exported to ONNX.

An export is a folder with model.onnx, inputs.npz and expected.npz, which holds PyTorch's outputs.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn

Inputs = dict[str, Tensor]
Example = tuple[nn.Module, Inputs]
Builder = Callable[[], Example]


class TextModel(nn.Module):
    """Gives a transformers model a plain tensors-in, tensors-out signature."""

    def __init__(self, model: nn.Module, *output_names: str) -> None:
        super().__init__()
        self.model = model
        self.output_names = output_names

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, ...]:
        result = self.model(input_ids=input_ids, attention_mask=attention_mask)
        return tuple(result[name] for name in self.output_names)


class LstmLm(nn.Module):
    def __init__(self, vocab: int = 10000, width: int = 256) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocab, width)
        self.drop = nn.Dropout(0.5)
        self.lstm = nn.LSTM(width, width, num_layers=2, dropout=0.5, batch_first=True)
        self.decoder = nn.Linear(width, vocab)

    def forward(self, input_ids: Tensor) -> Tensor:
        hidden, _ = self.lstm(self.drop(self.embed(input_ids)))
        logits: Tensor = self.decoder(self.drop(hidden))
        return logits


def tokens(vocab: int, batch: int = 1, seq: int = 128) -> Inputs:
    """Random token ids whose last quarter is masked out as padding."""
    mask = torch.ones(batch, seq, dtype=torch.int64)
    mask[:, seq - seq // 4 :] = 0
    return {"input_ids": torch.randint(1, vocab, (batch, seq)), "attention_mask": mask}


def vision(name: str) -> Example:
    return torchvision.models.get_model(name), {"image": torch.randn(1, 3, 224, 224)}


def mlp() -> Example:
    model = nn.Sequential(
        nn.Linear(784, 1024), nn.ReLU(), nn.Dropout(0.5),
        nn.Linear(1024, 1024), nn.ReLU(), nn.Dropout(0.5),
        nn.Linear(1024, 10),
    )  # fmt: skip
    return model, {"features": torch.randn(64, 784)}


def vit_small() -> Example:
    model = timm.create_model("vit_small_patch16_224")
    return model, {"image": torch.randn(1, 3, 224, 224)}


def bert(layers: int, width: int) -> Example:
    config = transformers.BertConfig(
        num_hidden_layers=layers, hidden_size=width, intermediate_size=4 * width
    )
    model = TextModel(transformers.BertModel(config), "last_hidden_state", "pooler_output")
    return model, tokens(config.vocab_size)


def gpt2(layers: int) -> Example:
    config = transformers.GPT2Config(n_layer=layers, use_cache=False)
    return TextModel(transformers.GPT2LMHeadModel(config), "logits"), tokens(config.vocab_size)


def lstm_lm() -> Example:
    return LstmLm(), {"input_ids": torch.randint(10000, (20, 35))}


@torch.no_grad()
def condition(model: nn.Module, inputs: Inputs) -> None:
    """Make every parameter matter and keep activations O(1).

    Stock initialisation hides errors: zero biases, unit norm scales, identity
    BatchNorm statistics, and activations that vanish with depth.
    """

    def set_statistics(norm: nn.BatchNorm2d, args: tuple[Tensor]) -> None:
        var, mean = torch.var_mean(args[0], dim=(0, 2, 3))
        var = (var + var.mean()) * torch.empty_like(var).uniform_(1.0, 2.0)
        norm.running_var = var
        norm.running_mean = mean + 0.1 * var.sqrt() * torch.randn_like(mean)

    def set_unit_scale(layer: Any, _: tuple[Tensor], output: Tensor) -> Tensor:
        scale = output.square().mean().rsqrt()
        for parameter in layer.parameters():
            parameter.mul_(scale)
        return output * scale

    for parameter in model.parameters():
        if parameter.min() == parameter.max():
            parameter.add_(0.1 * torch.randn_like(parameter))
    hooks = []
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            hooks.append(layer.register_forward_pre_hook(set_statistics))
        elif isinstance(layer, (nn.Linear, nn.Conv1d, nn.Conv2d, nn.ConvTranspose2d)):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
            hooks.append(layer.register_forward_hook(set_unit_scale))
    model.eval()(*inputs.values())
    for hook in hooks:
        hook.remove()


def seeded(make: Callable[..., Example], *args: Any, **options: Any) -> Builder:
    """A builder that returns the same conditioned, eval-mode example on every call."""

    def build() -> Example:
        torch.manual_seed(0)
        model, inputs = make(*args, **options)
        condition(model, inputs)
        return model, inputs

    return build


ZOO: dict[str, Builder] = {
    "mlp": seeded(mlp),
    **{n: seeded(vision, n) for n in ("resnet18", "resnet50", "mobilenet_v2", "vgg11")},
    "vit_small": seeded(vit_small),
    "minilm": seeded(bert, layers=6, width=384),
    "bert_base": seeded(bert, layers=12, width=768),
    "distilgpt2": seeded(gpt2, layers=6),
    "lstm_lm": seeded(lstm_lm),
}


def avoid_bias_collision(model: nn.Module, args: tuple[Tensor, ...]) -> None:
    """Give a negligible bias to each bias-free convolution that shares its input.

    onnxscript 0.5.6.dev names the bias of a folded BatchNorm after the convolution's
    input, so two such convolutions silently end up with the same bias (every ResNet).
    An exact zero would not do: the optimiser drops it before folding.
    """
    calls: list[tuple[nn.Conv2d, Tensor]] = []
    hooks = [
        layer.register_forward_pre_hook(lambda conv, xs: calls.append((conv, xs[0])))
        for layer in model.modules()
        if isinstance(layer, nn.Conv2d) and layer.bias is None
    ]
    with torch.no_grad():
        model(*args)
    for hook in hooks:
        hook.remove()
    for conv, x in calls:
        if sum(x is other for _, other in calls) > 1:
            conv.bias = nn.Parameter(torch.full((conv.out_channels,), 1e-30))


def export(
    name: str,
    root: Path,
    *,
    legacy: bool = False,
    dynamic: bool = False,
    models: Mapping[str, Builder] = ZOO,
) -> Path:
    """Export one of the `models` into a folder under `root`, unless it is there already.

    `legacy` uses the TorchScript exporter, and `dynamic` makes batch and sequence symbolic.
    """
    folder = root / (name + ".legacy" * legacy + ".dynamic" * dynamic)
    if (folder / "expected.npz").exists():
        return folder
    model, inputs = models[name]()
    args = tuple(inputs.values())
    output_names = list(getattr(model, "output_names", ["output"]))
    with torch.no_grad():
        result = model.eval()(*args)
    expected = zip(output_names, result if isinstance(result, tuple) else [result], strict=True)

    # Integer inputs are [batch, seq]; the others vary in batch only.
    axes = {
        key: {0: "batch"} if value.is_floating_point() else {0: "batch", 1: "seq"}
        for key, value in inputs.items()
    }
    options: dict[str, Any]
    if legacy:
        options = {"opset_version": 17, "dynamic_axes": axes if dynamic else None}
    else:
        options = {"verbose": False, "dynamic_shapes": tuple(axes.values()) if dynamic else None}
        avoid_bias_collision(model, args)

    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        model,
        args,
        folder / "model.onnx",
        input_names=list(inputs),
        output_names=output_names,
        dynamo=not legacy,
        **options,
    )
    np.savez(folder / "inputs.npz", **{key: value.numpy() for key, value in inputs.items()})
    np.savez(folder / "expected.npz", **{key: value.numpy() for key, value in expected})
    return folder
