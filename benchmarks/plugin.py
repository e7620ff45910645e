"""Time models through the plugin for ONNX Runtime, beside Dropforge's own session.

A start is opening a session and running it once. The plugin's start includes registering it, and
its cache is warm.
"""

import argparse
import importlib
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from engines import Run, load_dropforge, load_onnxruntime, read_inputs
from low_precision import SUITES as LOW_PRECISION
from suites import FLOAT_FILES, add_models_argument, find_float_file, find_low_precision_file
from timing import compare, describe_cpu, in_fresh_process, in_rounds

import dropforge
from dropforge import onnxruntime_ep

SUITES = {"float": FLOAT_FILES, "low-precision": list(LOW_PRECISION["files"])}


def load_plugin(cache: str, folder: Path, threads: int) -> Run:
    import onnxruntime

    onnxruntime_ep.register()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # A node that stayed with ONNX Runtime would make this a benchmark of something else.
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    providers = [(onnxruntime_ep.get_ep_name(), {"cache": cache})]
    session = onnxruntime.InferenceSession(
        folder / "model.onnx", options, providers, enable_fallback=False
    )
    return partial(session.run, None, read_inputs(folder))


def prepare(cache: str, folder: Path) -> float:
    """Compile both ways. Give the largest relative distance between their outputs."""
    dropforge.compile(folder / "model.onnx", cache=False).save(folder / "model.so")
    pairs = zip(load_plugin(cache, folder, 1)(), load_dropforge(folder, 1)(), strict=True)
    return max(float(np.linalg.norm(x - own) / np.linalg.norm(own)) for x, own in pairs)


def time_start(load: Callable[[], Run]) -> float:
    importlib.import_module("onnxruntime")
    start = time.perf_counter()
    run = load()
    run()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run plugin", description=__doc__)
    add_models_argument(parser, SUITES)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each engine")
    parser.add_argument("--seconds", type=float, default=0.75, help="the length of each")
    cli = parser.parse_args()
    print(f"{describe_cpu()}, {cli.threads} threads, times in ms\n")
    print(f"{'Model':24}  Distance    Plugin   Session  Ratio     Start  ONNX Runtime  Ratio")
    for name in itertools.chain(*cli.models):
        with tempfile.TemporaryDirectory() as cache:
            folder = find_float_file(name) if name in FLOAT_FILES else find_low_precision_file(name)
            distance = in_fresh_process(prepare, cache, folder)
            plugin = partial(load_plugin, cache, folder, cli.threads)
            own = partial(load_dropforge, folder, cli.threads)
            plain = partial(load_onnxruntime, folder, cli.threads)
            runs = compare({"plugin": plugin, "own": own}, cli.rounds, cli.seconds)
            timers = {"plugin": partial(time_start, plugin), "plain": partial(time_start, plain)}
            start, peer = map(statistics.median, in_rounds(timers, cli.rounds).values())
        print(
            f"{name:24}{distance:10.0e}{1e3 * runs['plugin']:10.3f}"
            f"{1e3 * runs['own']:10.3f}{runs['own'] / runs['plugin']:7.2f}"
            f"{1e3 * start:10.0f}{1e3 * peer:14.0f}{peer / start:7.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
