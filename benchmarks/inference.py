"""Time Dropforge beside ONNX Runtime, and print how many times faster Dropforge is."""

import argparse
import importlib.metadata
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from timing import compare, describe_cpu, in_fresh_process

import dropforge

MODELS = [
    "mlp", "resnet18", "resnet50", "mobilenet_v2", "vgg11",
    "vit_small", "minilm", "bert_base", "distilgpt2",
]  # fmt: skip
EXPORTS = Path(__file__).resolve().parents[1] / "build" / "models"
TOLERANCE = 2e-4


def export(name: str, legacy: bool, dynamic: bool) -> Path:
    import zoo  # Loads PyTorch, whose threads must stay out of the timed processes.

    return zoo.export(name, EXPORTS, legacy=legacy, dynamic=dynamic)


def load_dropforge(folder: Path, threads: int) -> Callable[[], Any]:
    session = dropforge.Session(folder / "model.so", threads=threads)
    return partial(session.run, None, dict(np.load(folder / "inputs.npz")))


def load_onnxruntime(folder: Path, threads: int) -> Callable[[], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    return partial(session.run, None, dict(np.load(folder / "inputs.npz")))


def compile_and_check(folder: Path) -> float:
    """Return the largest difference from PyTorch, over the largest value."""
    dropforge.compile(folder / "model.onnx").save(folder / "model.so")
    pairs = zip(load_dropforge(folder, 1)(), np.load(folder / "expected.npz").values(), strict=True)
    return float(np.max([abs(found - right).max() / abs(right).max() for found, right in pairs]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each engine")
    parser.add_argument("--seconds", type=float, default=1.0, help="the length of a turn")
    parser.add_argument("--legacy", action="store_true", help="export with TorchScript")
    parser.add_argument("--dynamic", action="store_true", help="symbolic batch and sequence")
    cli = parser.parse_args()
    if unknown := set(cli.models) - set(MODELS):
        parser.error(f"unknown model: {', '.join(sorted(unknown))}")
    folders = [
        in_fresh_process(export, name, cli.legacy, cli.dynamic) for name in cli.models or MODELS
    ]

    peer = importlib.metadata.version("onnxruntime")
    print(f"{describe_cpu()}, {cli.threads} threads, ONNX Runtime {peer}\n")
    print(f"{'Model':24}{'Dropforge':>12}{'ONNX Runtime':>14}{'Ratio':>8}{'Error':>10}")
    ratios = []
    for folder in folders:
        error = in_fresh_process(compile_and_check, folder)
        if not error <= TOLERANCE:
            raise SystemExit(f"{folder.name}: the error is {error:.1e}, over {TOLERANCE:.0e}")
        engines = {
            "ours": partial(load_dropforge, folder, cli.threads),
            "peer": partial(load_onnxruntime, folder, cli.threads),
        }
        times = compare(engines, cli.rounds, cli.seconds)
        ratios.append(times["peer"] / times["ours"])
        print(
            f"{folder.name:24}{1e3 * times['ours']:9.2f} ms{1e3 * times['peer']:11.2f} ms"
            f"{ratios[-1]:8.2f}{error:10.0e}",
            flush=True,
        )
    print(f"{'Geometric mean':50}{statistics.geometric_mean(ratios):8.2f}")


if __name__ == "__main__":
    main()
