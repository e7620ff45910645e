"""Chat with SmolLM2-135M-Instruct, whose weights are in 4 bits.

The session keeps the key-value cache, so each run feeds only the tokens that are new.

    scripts/example generate_text FOLDER
    scripts/example generate_text FOLDER "What is the capital of France?"
"""

import argparse
import contextlib
import importlib.metadata
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import dropforge

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_LENGTH = 8192
# The model's chat format. Each turn begins by closing the message before it.
SYSTEM = "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
TURN = "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


def build(folder: Path, precision: str = "int4") -> None:
    """Download the model, and have onnxruntime-genai's builder write it as an ONNX file."""
    source = snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"])
    # The builder runs as a script, since importing its package can load an older libstdc++.
    package = importlib.metadata.distribution("onnxruntime-genai")
    builder = str(package.locate_file("onnxruntime_genai/models/builder.py"))
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch, "draft")
        options = ["-p", precision, "-e", "cpu", "-c", scratch, "--extra_options", "hf_token=false"]
        result = subprocess.run(
            [sys.executable, builder, "-i", source, "-o", draft, *options],
            env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
            capture_output=True,
            text=True,
        )
        if result.returncode:
            raise SystemExit(f"onnxruntime-genai's builder failed:\n{result.stderr}")
        # model.onnx moves last, so that an interrupted build is not taken for a whole one.
        for path in sorted(draft.iterdir(), key=lambda path: path.name == "model.onnx"):
            path.rename(folder / path.name)


class Chat:
    def __init__(self, folder: Path) -> None:
        module = dropforge.compile(
            folder / "model.onnx", state={"past_key_values.*": "present.*"}, cache=folder / "cache"
        )
        self.session = dropforge.Session(module)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.length = 0
        self.feed(self.tokenizer.encode(SYSTEM).ids)

    def feed(self, tokens: list[int]) -> int:
        """Append the tokens to the conversation, and return the likeliest next one."""
        self.length += len(tokens)
        if self.length > MAX_LENGTH:
            raise SystemExit(f"\nThe conversation is over the model's {MAX_LENGTH} tokens.")
        mask = np.ones((1, self.length), np.int64)
        (logits,) = self.session.run(
            None, {"input_ids": np.array([tokens]), "attention_mask": mask}
        )
        return int(logits[0, -1].argmax())

    def answer(self, question: str, limit: int) -> Iterator[str]:
        """Yield each token's text. A token that ends inside a character yields nothing new."""
        end, text = self.tokenizer.token_to_id("<|im_end|>"), DecodeStream()
        token = self.feed(self.tokenizer.encode(TURN.format(question)).ids)
        for _ in range(limit):
            if token == end:
                return
            yield text.step(self.tokenizer, token) or ""
            token = self.feed([token])


def print_answer(pieces: Iterator[str]) -> None:
    times = []
    for piece in pieces:
        times.append(time.perf_counter())
        print(piece, end="", flush=True)
    if times:
        rate = len(times) / (time.perf_counter() - times[0])
        print(f"\n[{len(times)} tokens, {rate:.0f} a second]\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the model, which later runs reuse")
    parser.add_argument("prompt", nargs="?", help="answer this and stop; without it, chat")
    parser.add_argument("--tokens", type=int, default=256, help="the most in one answer")
    arguments = parser.parse_intermixed_args()
    folder = arguments.folder / "smollm2-135m-int4"
    if not (folder / "model.onnx").exists():
        print(f"Building {MODEL} in {folder}", file=sys.stderr)
        build(folder)

    chat = Chat(folder)
    if arguments.prompt is not None:
        print_answer(chat.answer(arguments.prompt, arguments.tokens))
        return
    print("Ask a question. Ctrl-D ends the chat.")
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            print_answer(chat.answer(input("> "), arguments.tokens))
    print()


if __name__ == "__main__":
    main()
