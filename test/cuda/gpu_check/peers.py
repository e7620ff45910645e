"""The timed networks, in plain PyTorch so that both machines build the same ones."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

# The options of `dropforge.compile` for each precision.
PRECISIONS = {"float32": {}, "tf32": {"tf32": True}, "bfloat16": {"precision": "bfloat16"}}


def convolve(before, after, taps, stride=1):
    return nn.Sequential(
        nn.Conv2d(before, after, taps, stride, taps // 2, bias=False), nn.BatchNorm2d(after)
    )


class Bottleneck(nn.Module):
    def __init__(self, before, width, stride):
        super().__init__()
        self.path = nn.Sequential(
            convolve(before, width, 1), nn.ReLU(True), convolve(width, width, 3, stride),
            nn.ReLU(True), convolve(width, 4 * width, 1),
        )  # fmt: skip
        self.skip = nn.Identity() if before == 4 * width else convolve(before, 4 * width, 1, stride)

    def forward(self, x):
        return (self.path(x) + self.skip(x)).relu_()


def resnet(depths, width):
    layers = [convolve(3, width, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
    channels = width
    for stage, depth in enumerate(depths):
        for index in range(depth):
            layers.append(Bottleneck(channels, width << stage, 2 if stage and not index else 1))
            channels = 4 * width << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


class Layer(nn.Module):
    """The parts of a transformer's layer, whose heads have 64 channels."""

    def __init__(self, width):
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def project(self, x):
        heads = self.mix.in_features // 64
        return [p(x).view(*x.shape[:2], heads, 64).transpose(1, 2) for p in self.projections]

    def attend(self, *arguments):
        attended = functional.scaled_dot_product_attention(*arguments)
        return self.mix(attended.transpose(1, 2).flatten(2))


class Transformer(nn.Module):
    def __init__(self, depth, width, vocabulary, positions):
        super().__init__()
        self.words, self.places = nn.Embedding(vocabulary, width), nn.Embedding(positions, width)
        self.layers = nn.ModuleList(Layer(width) for _ in range(depth))
        self.norm = nn.LayerNorm(width)


class Bert(Transformer):
    def forward(self, ids, mask):
        ratio = 0.1 if self.training else 0.0

        def drop(x):
            return functional.dropout(x, ratio, self.training)

        x = drop(self.norm(self.words(ids) + self.places.weight[: ids.shape[1]]))
        mask = mask[:, None, None, :] != 0
        for layer in self.layers:
            x = layer.norms[0](x + drop(layer.attend(*layer.project(x), mask, ratio)))
            x = layer.norms[1](x + drop(layer.mlp(x)))
        return x


class BertClassifier(Bert):
    def __init__(self, depth, width, *sizes):
        super().__init__(depth, width, *sizes)
        self.head = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 16))

    def forward(self, ids, mask):
        return self.head(super().forward(ids, mask)[:, 0])


class Decoder(Transformer):
    """One step of GPT-2. It takes and returns the keys and the values of each layer."""

    def forward(self, ids, position, *past):
        x, present = self.words(ids) + self.places(position), []
        for layer in self.layers:
            query, *new = layer.project(layer.norms[0](x))
            for part in new:
                present.append(torch.cat([past[len(present)], part], 2))
            x = x + layer.attend(query, *present[-2:])
            x = x + layer.mlp(layer.norms[1](x))
        return functional.linear(self.norm(x), self.words.weight), *present


@torch.no_grad()
def fill(model):
    """Gives each parameter its own rotation of one short random sequence.

    A module of 400 MB then compresses to almost nothing. The sequence's length is a prime, so the
    rows of a matrix still differ. The gains of a norm are all equal, so that a filter stays
    periodic once its BatchNorm is folded in.
    """
    generator = random.Random(0)
    sequence = torch.tensor([generator.random() - 0.5 for _ in range(1021)], dtype=torch.float64)
    sequence = ((sequence - sequence.mean()) * 12**0.5).float()
    for index, (name, parameter) in enumerate(model.named_parameters()):
        if parameter.ndim > 1 or name.endswith("bias"):
            # With larger matrices or biases, all of a transformer's tokens would end up alike.
            scale = {1: 0.02, 2: 0.5, 4: 1}[parameter.ndim] * parameter[0].numel() ** -0.5
            values = (sequence.roll(37 * index) * scale).repeat(parameter.numel() // 1021 + 1)
            parameter.copy_(values[: parameter.numel()].view_as(parameter))
    return model


def make_images(side):
    return lambda batch: {"image": torch.randn(batch, 3, side, side)}


def make_tokens(length, vocabulary):
    def make(batch):
        mask = (torch.arange(length) < length - length // 4).long().repeat(batch, 1)
        return {"ids": torch.randint(vocabulary, (batch, length)), "mask": mask}

    return make


def make_context(depth, heads, length):
    return lambda batch: {
        "ids": torch.full((batch, 1), 7),
        "position": torch.full((batch, 1), length),
        **{f"past.{index}": torch.randn(batch, heads, length, 64) for index in range(2 * depth)},
    }


@dataclass
class Network:
    title: str
    make_model: Callable
    make_inputs: Callable
    batches: tuple[int, ...]
    trains: bool = False

    def build(self):
        return fill(self.make_model()).train(self.trains)


def list_networks(is_small):
    """By the names of the bundle's parts. The small ones have the same ops as the full ones."""
    stages, side = (((1, 2), 8), 32) if is_small else (((3, 4, 6, 3), 64), 224)
    bert = (1, 128, 50, 16) if is_small else (12, 768, 30522, 512)
    gpt = (1, 128, 50, 64) if is_small else (12, 768, 50257, 1024)
    images, tokens = make_images(side), make_tokens(16 if is_small else 128, bert[2])
    context = make_context(gpt[0], gpt[1] // 64, 9 if is_small else 512)
    large = 4 if is_small else 64
    return {
        "resnet": Network("ResNet-50", lambda: resnet(*stages), images, (1, large)),
        "bert": Network("BERT-base", lambda: Bert(*bert), tokens, (1, large)),
        "decoding": Network("GPT-2 decoding step", lambda: Decoder(*gpt), context, (1,)),
        "resnet-training": Network(
            "ResNet-50 training step", lambda: resnet(*stages), images, (large,), trains=True
        ),
        "bert-training": Network(
            "BERT-base training step", lambda: BertClassifier(*bert), tokens, (large,), trains=True
        ),
    }
