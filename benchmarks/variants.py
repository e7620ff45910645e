"""What a module's variants cost: in compiling, in the usual run, and in a run that needs one."""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path

from engines import Run, read_inputs
from suites import find_low_precision_file
from timing import compare, describe_cpu, in_fresh_process

import dropforge

FILES = ["minilm", "bert_int8"]


def compile_module(folder: Path, variants: bool) -> float:
    start = time.perf_counter()
    module = dropforge.compile(folder / "model.onnx", cache=False, variants=variants)
    seconds = time.perf_counter() - start
    module.save(folder / f"variants-{variants}.so")
    return seconds


def load(folder: Path, threads: int, variants: bool, is_cut: bool) -> Run:
    inputs = read_inputs(folder)
    if is_cut:
        # One token type is broadcast over all tokens, which only the general variant takes.
        inputs["token_type_ids"] = inputs["token_type_ids"][:, :1].copy()
    return partial(dropforge.Session(folder / f"variants-{variants}.so", threads).run, None, inputs)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run variants", description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="measurements of each engine")
    parser.add_argument("--seconds", type=float, default=1.0, help="of each measurement")
    cli = parser.parse_args()
    folders = [find_low_precision_file(name) for name in FILES]
    print(f"{describe_cpu()}, {cli.threads} threads")
    for folder in folders:
        print(f"\n{folder.name}")
        for label, variants in (("Compiling without variants", False), ("Compiling", True)):
            times = [in_fresh_process(compile_module, folder, variants) for _ in range(cli.rounds)]
            print(f"  {label:32}{statistics.median(times):8.2f} s", flush=True)
        engine = partial(partial, load, folder, cli.threads)
        engines = {
            "Usual sizes, without variants": engine(False, False),
            "Usual sizes": engine(True, False),
            "A size of 1": engine(True, True),
        }
        for label, seconds in compare(engines, cli.rounds, cli.seconds).items():
            print(f"  {label:32}{1e3 * seconds:8.2f} ms", flush=True)


if __name__ == "__main__":
    main()
