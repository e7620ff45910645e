"""The timed networks. They are small, since the bundle holds their weights."""

import torch
from torch import nn


def convolutional():
    layers, channels = [], 3
    for width in (32, 64, 128, 256):
        for stride in (2, 1):
            layers += [nn.Conv2d(channels, width, 3, stride, 1), nn.BatchNorm2d(width), nn.ReLU()]
            channels = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))


class Block(nn.Module):
    def __init__(self, width=256):
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        batch, length, _ = x.shape
        heads = self.project(x).view(batch, length, 3, 4, 64).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(heads[0], heads[1], heads[2])
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def transformer():
    return nn.Sequential(Block(), Block(), Block())


def build(make):
    torch.manual_seed(0)
    return make()
