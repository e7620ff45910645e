"""Published models with their real weights, as examples that `zoo.export` takes."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from zoo import Builder, Example


class Call(nn.Module):
    """Passes its inputs to a transformers model by name, and gives the model's first output."""

    def __init__(self, model: nn.Module, names: Iterable[str], **fixed: Any) -> None:
        super().__init__()
        self.model, self.names, self.fixed = model, list(names), fixed

    def forward(self, a: Tensor, b: Tensor | None = None, c: Tensor | None = None) -> Any:
        return self.model(**dict(zip(self.names, (a, b, c), strict=False)), **self.fixed)[0]


def example(model: nn.Module, inputs: Mapping[str, Tensor], **fixed: Any) -> Example:
    return Call(model, inputs, **fixed), dict(inputs)


REVIEWS = ["A warm, clever and very funny film.", "Two hours of my life, wasted."]
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def sentiment() -> Example:
    tokenizer = transformers.AutoTokenizer.from_pretrained(SENTIMENT)
    text = tokenizer(REVIEWS, padding=True, return_tensors="pt", return_token_type_ids=False)
    return example(transformers.AutoModelForSequenceClassification.from_pretrained(SENTIMENT), text)


def vit() -> Example:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    torch.manual_seed(0)
    return example(model, {"pixel_values": torch.rand(2, 3, 224, 224) * 2 - 1})


def whisper() -> tuple[nn.Module, Tensor]:
    """The model, and the spectrogram of a rising tone."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    extractor = transformers.WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    tone = torch.sin(torch.linspace(0, 100, 48000) ** 2).numpy()
    return model, extractor(tone, sampling_rate=16000, return_tensors="pt").input_features


def whisper_encoder() -> Example:
    model, features = whisper()
    return example(model.model.encoder, {"input_features": features})


def whisper_decoder() -> Example:
    model, features = whisper()
    with torch.no_grad():
        heard = model.model.encoder(features).last_hidden_state
    inputs = {
        "input_ids": torch.tensor([[50258, 50259, 50359, 50363, 291]]),
        "encoder_hidden_states": heard,
    }
    decoder, inputs = example(model.model.decoder, inputs, use_cache=False)
    return Logits(decoder, model.proj_out), inputs


class Logits(nn.Module):
    def __init__(self, decoder: nn.Module, projection: nn.Module) -> None:
        super().__init__()
        self.decoder, self.projection = decoder, projection

    def forward(self, tokens: Tensor, heard: Tensor) -> Any:
        return self.projection(self.decoder(tokens, heard))


MODELS: dict[str, Builder] = {
    make.__name__: make for make in (sentiment, vit, whisper_encoder, whisper_decoder)
}
