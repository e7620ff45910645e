"""The training workloads: a PyTorch model, one batch and an optimizer each."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers
import zoo
from torch import Tensor, nn


@dataclass
class Workload:
    model: nn.Module
    inputs: dict[str, Tensor]
    labels: Tensor
    optimizer: str
    """Either "sgd", with a momentum of 0.9, or "adamw"."""

    def loss(self) -> Tensor:
        logits = self.model(*self.inputs.values())
        return nn.functional.cross_entropy(logits.flatten(0, -2), self.labels.flatten())

    def export(self, folder: Path, *, symbolic_axes: dict[int, str] | None = None) -> None:
        """Write model.onnx, and batch.npz with the inputs and `labels`."""
        folder.mkdir(parents=True, exist_ok=True)
        torch.onnx.export(
            self.model.train(),
            tuple(self.inputs.values()),
            folder / "model.onnx",
            input_names=list(self.inputs),
            output_names=["logits"],
            dynamic_axes=dict.fromkeys(self.inputs, symbolic_axes) if symbolic_axes else None,
            dynamo=False,
            opset_version=17,
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
        )
        arrays = {**self.inputs, "labels": self.labels}
        np.savez(folder / "batch.npz", **{name: x.numpy() for name, x in arrays.items()})


class TextClassifier(nn.Module):
    def __init__(self, config: transformers.PretrainedConfig) -> None:
        super().__init__()
        self.model = transformers.AutoModelForSequenceClassification.from_config(config)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


def mlp() -> Workload:
    model, inputs = zoo.mlp()
    return Workload(model, inputs, torch.randint(10, (64,)), "adamw")


def convnet() -> Workload:
    model = nn.Sequential(
        nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2),
        nn.Dropout(0.25), nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(),
        nn.Dropout(0.5), nn.Linear(128, 10),
    )  # fmt: skip
    return Workload(model, {"image": torch.randn(64, 1, 28, 28)}, torch.randint(10, (64,)), "sgd")


def resnet18() -> Workload:
    image = torch.randn(8, 3, 224, 224)
    return Workload(
        torchvision.models.resnet18(), {"image": image}, torch.randint(1000, (8,)), "sgd"
    )


def minilm(positions: int = 512) -> Workload:
    config = transformers.BertConfig(
        num_hidden_layers=6, hidden_size=384, intermediate_size=1536,
        max_position_embeddings=positions,
    )  # fmt: skip
    inputs = zoo.tokens(config.vocab_size, batch=8)
    return Workload(TextClassifier(config), inputs, torch.randint(2, (8,)), "adamw")


WORKLOADS: dict[str, Callable[[], Workload]] = {
    make.__name__: make for make in (mlp, convnet, resnet18, minilm)
}


def build(name: str) -> Workload:
    torch.manual_seed(0)
    return WORKLOADS[name]()
