"""Pretrained models for fine-tuning: as ONNX files, and with PEFT's adapters in PyTorch."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import peft
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor, nn


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        logits: Tensor = self.model(input_ids=input_ids, attention_mask=attention_mask).logits
        return logits


def load(repository: str, classifies: bool) -> Any:
    """The model, with no dropout, as its published ONNX files have none."""
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kind = (
        transformers.AutoModelForSequenceClassification
        if classifies
        else transformers.AutoModelForCausalLM
    )
    return kind.from_pretrained(repository, dtype="float32", use_cache=False).eval()


def export(model: nn.Module, path: Path) -> None:
    """Export as Optimum does, which folds the weights and leaves the layers' names on the nodes."""
    names = ["input_ids", "attention_mask"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Logits(model).eval(),
            tuple(torch.ones(2, 8, dtype=torch.int64) for _ in names),
            path,
            input_names=names,
            output_names=["logits"],
            dynamic_axes={name: {0: "batch", 1: "length"} for name in names},
            dynamo=False,
            opset_version=18,
        )


def quantize(source: Path, path: Path) -> None:
    # Importing this turns on the logs of every library.
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def adapt(model: Any, layers: list[str], rank: int) -> Any:
    return peft.get_peft_model(model, peft.LoraConfig(r=rank, lora_alpha=16, target_modules=layers))


def copy_adapters(adapted: nn.Module, values: dict[str, NDArray[Any]]) -> None:
    """Give PEFT's adapters a trainer's `values`, whose names start with the wrapper's member."""
    for name, x in values.items():
        own = adapted.get_parameter(f"base_model.{name}.default.weight")
        own.data.copy_(torch.from_numpy(x))


def make_step(
    adapted: nn.Module, learning_rate: float
) -> Callable[[dict[str, NDArray[Any]]], float]:
    trained = [x for x in adapted.parameters() if x.requires_grad]
    optimizer = torch.optim.AdamW(trained, learning_rate, fused=True)

    def step(batch: dict[str, NDArray[Any]]) -> float:
        inputs = {name: torch.from_numpy(x) for name, x in batch.items()}
        labels = inputs.pop("labels").flatten()
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(adapted(**inputs).logits.flatten(0, -2), labels)
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step
