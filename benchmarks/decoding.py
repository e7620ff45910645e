"""Time one step of DistilGPT-2 with a key-value cache, beside ONNX Runtime."""

import argparse
import runpy
from functools import partial
from pathlib import Path

import numpy as np
from engines import load_dropforge, load_onnxruntime
from inference import TOLERANCE
from suites import EXPORTS
from timing import compare, describe_cpu, in_fresh_process

import dropforge

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "generate_text.py"
FOLDER = EXPORTS / "decoding"


def compile_step() -> None:
    if not (FOLDER / "model.onnx").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        runpy.run_path(str(EXAMPLE))["export"](FOLDER / "model.onnx")
    dropforge.compile(FOLDER / "model.onnx").save(FOLDER / "model.so")


def write_and_check_inputs(past: int) -> None:
    random = np.random.default_rng(0)
    _, *specs = dropforge.Session(FOLDER / "model.so").get_inputs()
    inputs = {"input_ids": np.array([[42]])} | {
        spec.name: random.standard_normal((1, 12, past, 64), np.float32) for spec in specs
    }
    np.savez(FOLDER / "inputs.npz", allow_pickle=False, **inputs)
    for found, right in zip(
        load_dropforge(FOLDER, 2)(), load_onnxruntime(FOLDER, 2)(), strict=True
    ):
        if not abs(found - right).max() <= TOLERANCE * abs(right).max():
            raise SystemExit(f"the engines disagree after {past} tokens")


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run decoding", description=__doc__)
    parser.add_argument("past", nargs="*", type=int, default=[16, 128, 1000], help="cached tokens")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="measurements of each engine")
    parser.add_argument("--seconds", type=float, default=1.0, help="of each measurement")
    cli = parser.parse_args()
    in_fresh_process(compile_step)
    print(f"{describe_cpu()}, {cli.threads} threads\n")
    print(f"{'Cached tokens':14}{'Dropforge':>12}{'ONNX Runtime':>14}{'Ratio':>8}")
    engines = {
        "ours": partial(load_dropforge, FOLDER, cli.threads),
        "peer": partial(load_onnxruntime, FOLDER, cli.threads),
    }
    for past in cli.past:
        in_fresh_process(write_and_check_inputs, past)
        ours, theirs = compare(engines, cli.rounds, cli.seconds).values()
        print(
            f"{past:<14}{1e3 * ours:9.2f} ms{1e3 * theirs:11.2f} ms{theirs / ours:8.2f}", flush=True
        )


if __name__ == "__main__":
    main()
