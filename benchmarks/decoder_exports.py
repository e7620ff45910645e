"""Published language models, exported in standard ops with a key-value cache."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

DISTILGPT2 = "distilbert/distilgpt2"


class Step(nn.Module):
    """From new tokens and each layer's keys and values so far, to the logits and the new cache."""

    def __init__(self, repository: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype="float32")
        self.eval()

    def run(self, ids: Tensor, past: Sequence[Tensor], **options: Any) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(ids, past_key_values=cache, **options).logits
        return logits, *(part for own in cache.layers for part in (own.keys, own.values))

    @torch.no_grad()
    def make_past(self) -> dict[str, Tensor]:
        """The cache of two rows of five tokens, by names such as `0.key`."""
        _, *past = self.run(torch.ones(2, 5, dtype=torch.int64), [])
        names = [f"{layer}.{part}" for layer in range(len(past) // 2) for part in ("key", "value")]
        return {name: part.contiguous() for name, part in zip(names, past, strict=True)}


class LastLogits(Step):
    def forward(self, ids: Tensor, past: list[Tensor]) -> tuple[Tensor, ...]:
        logits, *present = self.run(ids, past, logits_to_keep=1)
        return logits[:, 0], *present


class AllLogits(Step):
    def forward(self, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> Any:
        return self.run(ids, past, attention_mask=mask, position_ids=positions)


def export_distilgpt2(path: Path) -> None:
    """Export by PyTorch's current exporter, with no mask and only the last position's logits."""
    step = LastLogits(DISTILGPT2)
    past = step.make_past()
    torch.onnx.export(
        step,
        (torch.zeros(2, 3, dtype=torch.int64), list(past.values())),
        path,
        input_names=["input_ids", *(f"past.{part}" for part in past)],
        output_names=["logits", *(f"present.{part}" for part in past)],
        dynamic_shapes=({0: "batch", 1: "new"}, [{0: "batch", 2: "past"} for _ in past]),
        verbose=False,
    )


def export_as_optimum(repository: str, path: Path) -> None:
    """Export by TorchScript, with the inputs, outputs and symbolic sizes that Optimum gives."""
    step = AllLogits(repository)
    past = step.make_past()
    batch, new, total = {0: "batch_size"}, "sequence_length", "total_sequence_length"
    inputs = {
        "input_ids": batch | {1: new},
        "attention_mask": batch | {1: total},
        "position_ids": batch | {1: new},
        **{f"past_key_values.{part}": batch | {2: "past_sequence_length"} for part in past},
    }
    outputs = {"logits": batch | {1: new}, **{f"present.{p}": batch | {2: total} for p in past}}
    ids, mask = torch.ones(2, 3, dtype=torch.int64), torch.ones(2, 8, dtype=torch.int64)
    torch.onnx.export(
        step,
        (ids, mask, torch.arange(5, 8).repeat(2, 1), *past.values()),
        path,
        input_names=list(inputs),
        output_names=list(outputs),
        dynamic_axes=inputs | outputs,
        dynamo=False,
        opset_version=18,
    )
