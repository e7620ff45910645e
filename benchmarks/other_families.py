"""Two models of each family that the zoo lacks. Only the first of each pair guided tuning."""

from typing import Any

import timm
import torch
import transformers
from torch import Tensor, nn
from zoo import Builder, Example, TextModel, seeded, tokens, vision


class Translator(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor, decoder_ids: Tensor) -> Any:
        return self.model(input_ids, attention_mask, decoder_input_ids=decoder_ids)[0]


def build(kind: str, **config: Any) -> nn.Module:
    settings = transformers.AutoConfig.for_model(kind, vocab_size=8000, use_cache=False, **config)
    model: nn.Module = transformers.AutoModel.from_config(settings)
    return model


def from_timm(name: str) -> Example:
    return timm.create_model(name), {"image": torch.randn(1, 3, 224, 224)}


def translator(kind: str, **config: Any) -> Example:
    inputs = tokens(8000) | {"decoder_ids": torch.randint(1, 8000, (1, 32))}
    return Translator(build(kind, **config)), inputs


def t5_small() -> Example:
    """T5 leaves the scaling of its attention to the weights, which `seeded` replaces."""
    model, inputs = seeded(translator, "t5")()
    for name, parameter in model.named_parameters():
        if name.endswith(".q.weight"):
            parameter.data /= 8
    return model, inputs


def decoder(kind: str, width: int, heads: int, length: int) -> Example:
    model = build(
        kind,
        hidden_size=width,
        intermediate_size=8 * width // 3,
        num_hidden_layers=6,
        num_attention_heads=heads,
        num_key_value_heads=heads // 3,
    )
    return TextModel(model, "last_hidden_state"), tokens(8000, seq=length)


FAMILIES: dict[str, Builder] = {
    # Depthwise convolutions, with squeeze-excitation.
    "efficientnet_b0": seeded(vision, "efficientnet_b0"),
    "mobilenet_v3_large": seeded(vision, "mobilenet_v3_large"),
    # Convolutions with large filters.
    "convnext_tiny": seeded(vision, "convnext_tiny"),
    "convmixer_1024": seeded(from_timm, "convmixer_1024_20_ks9_p14"),
    # Grouped convolutions.
    "resnext50_32x4d": seeded(vision, "resnext50_32x4d"),
    "regnet_y_800mf": seeded(vision, "regnet_y_800mf"),
    # Many concatenations.
    "densenet121": seeded(vision, "densenet121"),
    "googlenet": seeded(vision, "googlenet"),
    # Encoder-decoder.
    "t5_small": t5_small,
    "bart_small": seeded(translator, "bart", d_model=512, encoder_layers=3, decoder_layers=3),
    # Rotary attention, with gated MLPs.
    "llama_small": seeded(decoder, "llama", width=576, heads=9, length=128),
    "qwen2_small": seeded(decoder, "qwen2", width=384, heads=6, length=512),
}
