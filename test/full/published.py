"""Published models with their real weights, as examples that `zoo.export` takes."""

import torch
import transformers
from torch import nn


class Call(nn.Module):
    """Passes its inputs to a transformers model by name, and gives the model's first output."""

    def __init__(self, model, names, **fixed):
        super().__init__()
        self.model, self.names, self.fixed = model, list(names), fixed

    def forward(self, a, b=None, c=None):
        return self.model(**dict(zip(self.names, (a, b, c), strict=False)), **self.fixed)[0]


def example(model, inputs, **fixed):
    return Call(model, inputs, **fixed), dict(inputs)


REVIEWS = ["A warm, clever and very funny film.", "Two hours of my life, wasted."]
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def sentiment():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SENTIMENT)
    text = tokenizer(REVIEWS, padding=True, return_tensors="pt", return_token_type_ids=False)
    return example(transformers.AutoModelForSequenceClassification.from_pretrained(SENTIMENT), text)


def vit():
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    torch.manual_seed(0)
    return example(model, {"pixel_values": torch.rand(2, 3, 224, 224) * 2 - 1})


def whisper():
    """The model, and the spectrogram of a rising tone."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    extractor = transformers.WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    tone = torch.sin(torch.linspace(0, 100, 48000) ** 2).numpy()
    return model, extractor(tone, sampling_rate=16000, return_tensors="pt").input_features


def whisper_encoder():
    model, features = whisper()
    return example(model.model.encoder, {"input_features": features})


def whisper_decoder():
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
    def __init__(self, decoder, projection):
        super().__init__()
        self.decoder, self.projection = decoder, projection

    def forward(self, tokens, heard):
        return self.projection(self.decoder(tokens, heard))


MODELS = {make.__name__: make for make in (sentiment, vit, whisper_encoder, whisper_decoder)}
