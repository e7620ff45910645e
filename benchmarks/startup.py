"""Time and memory to compile a model, and to load it and run it once, beside ONNX Runtime."""

import argparse
import importlib
import itertools
import resource
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from engines import Run, load_dropforge, load_onnxruntime
from suites import add_models_argument, find_export
from timing import describe_cpu, in_fresh_process, read_memory

COMPILER = Path(__file__).resolve().parents[1] / "build" / "bin" / "dropforge-compile"
LOADERS = {"dropforge": load_dropforge, "onnxruntime": load_onnxruntime}


def measure_compiler(folder: Path) -> tuple[float, float]:
    """The seconds that compiling takes, and the peak memory of its largest process in MiB."""
    start = time.perf_counter()
    subprocess.run([COMPILER, folder / "model.onnx", "-o", folder / "model.so"], check=True)
    seconds = time.perf_counter() - start
    return seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024


def measure_start(
    library: str, load: Callable[[Path, int], Run], folder: Path, threads: int
) -> tuple[float, float]:
    """Milliseconds to the first result, and the peak in MiB over three runs. Neither counts the
    import of the `library`."""
    importlib.import_module(library)
    before, start = read_memory("VmRSS"), time.perf_counter()
    run = load(folder, threads)
    run()
    seconds = time.perf_counter() - start
    run()
    run()
    return 1e3 * seconds, read_memory("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run startup", description=__doc__)
    add_models_argument(parser)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each engine")
    cli = parser.parse_args()
    print(f"{describe_cpu()}, {cli.threads} threads\n")
    print(f"{'Model':20}{'File':>10}{'Compiler':>20}{'Dropforge':>20}{'ONNX Runtime':>20}")
    for name in itertools.chain(*cli.models):
        folder = find_export(name)
        size = sum(path.stat().st_size for path in folder.glob("model.onnx*")) / 2**20
        seconds, peak = in_fresh_process(measure_compiler, folder)
        print(f"{name:20}{size:6.0f} MiB{seconds:8.1f} s{peak:6.0f} MiB", end="")
        for library, load in LOADERS.items():
            rounds = [
                in_fresh_process(measure_start, library, load, folder, cli.threads)
                for _ in range(cli.rounds)
            ]
            milliseconds, peak = map(statistics.median, zip(*rounds, strict=True))
            print(f"{milliseconds:7.0f} ms{peak:6.0f} MiB", end="")
        print(flush=True)


if __name__ == "__main__":
    main()
