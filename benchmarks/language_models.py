"""SmolLM2-135M-Instruct as ONNX files with a key-value cache, each written on its first use."""

import runpy
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

from suites import EXPORTS
from timing import in_fresh_process

ROOT = Path(__file__).resolve().parents[1]
FOLDER = EXPORTS / "smollm"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HEAD_SIZE = 64
STATE = {"past_key_values.*": "present.*"}


def build_with_genai(precision: str, folder: Path) -> None:
    """Write the file as the example does, with ONNX Runtime's fused ops."""
    runpy.run_path(str(ROOT / "examples" / "generate_text.py"))["build"](folder, precision)


def export_standard_ops(folder: Path) -> None:
    import decoder_exports  # Loads PyTorch, whose threads must stay out of the timed processes.

    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        decoder_exports.export_as_optimum(MODEL, Path(scratch, "model.onnx"))
        folder.mkdir(exist_ok=True)
        Path(scratch, "model.onnx").rename(folder / "model.onnx")


FILES: dict[str, Callable[[Path], None]] = {
    "genai": partial(build_with_genai, "fp32"),
    "plain": export_standard_ops,
    "int4": partial(build_with_genai, "int4"),
}
FLOAT_FILES = ["genai", "plain"]


def find_file(name: str) -> Path:
    """The folder that holds that file's model.onnx."""
    folder = FOLDER / name
    if not (folder / "model.onnx").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        in_fresh_process(FILES[name], folder)
    return folder


def read_prompt(length: int) -> list[int]:
    """That many tokens of English: the licence, repeated as often as it takes."""
    import tokenizers

    text = " ".join((ROOT / "LICENSE").read_text().split())
    tokens: list[int] = tokenizers.Tokenizer.from_pretrained(MODEL).encode(text).ids
    return (tokens * (length // len(tokens) + 1))[:length]
