"""Generate text from DistilGPT-2, token by token, with one module and a key-value cache.

The same module reads the prompt, with an empty cache, and then each new token.

    scripts/example generate_text FOLDER "The best way to learn"
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import Tensor, nn

import dropforge

MODEL = "distilbert/distilgpt2"


class Step(nn.Module):
    """From new tokens and each layer's keys and values so far, to the logits and the new cache."""

    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)

    def forward(self, input_ids: Tensor, past: list[Tensor]) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(input_ids, past_key_values=cache, logits_to_keep=1).logits
        return logits[:, 0], *(part for own in cache.layers for part in (own.keys, own.values))


def export(path: Path) -> None:
    step = Step().eval()
    config = step.model.config
    parts = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]
    past = [torch.zeros(2, config.n_head, 5, config.n_embd // config.n_head) for _ in parts]
    torch.onnx.export(
        step,
        (torch.zeros(2, 3, dtype=torch.int64), past),
        path,
        input_names=["input_ids", *(f"past.{part}" for part in parts)],
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_shapes=({0: "batch", 1: "new"}, [{0: "batch", 2: "past"} for _ in parts]),
        verbose=False,
    )


def generate(session: dropforge.Session, prompt: list[int], count: int) -> Iterator[int]:
    """Greedy decoding: yield the likeliest next token, `count` times."""
    _, *specs = session.get_inputs()
    cache = {
        spec.name: np.zeros((1, int(spec.shape[1]), 0, int(spec.shape[3])), np.float32)
        for spec in specs
    }
    tokens = prompt
    for _ in range(count):
        logits, *present = session.run(None, {"input_ids": np.array([tokens]), **cache})
        cache = dict(zip(cache, present, strict=True))
        tokens = [int(logits[0].argmax())]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the model")
    parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    arguments = parser.parse_args()
    path = arguments.folder / "distilgpt2.onnx"
    if not path.exists():
        arguments.folder.mkdir(parents=True, exist_ok=True)
        export(path)

    session = dropforge.Session(dropforge.compile(path))
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    print(arguments.prompt, end="")
    start = time.perf_counter()
    for token in generate(session, tokenizer.encode(arguments.prompt), arguments.tokens):
        print(tokenizer.decode([token]), end="", flush=True)
    print(f"\n\n{arguments.tokens / (time.perf_counter() - start):.0f} tokens a second")


if __name__ == "__main__":
    main()
