"""Time small models beside ONNX Runtime, and list those on which Dropforge loses.

A case that ONNX Runtime has no kernel for, as in many a float64 one, is left out.
"""

import argparse
import fnmatch
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from cliffs import CLIFFS
from engines import load_dropforge, load_onnxruntime
from op_cases import build
from op_sweep import list_cases
from timing import Engine, describe_cpu, in_fresh_process, in_rounds, time_engine

import dropforge

SUITES = {"cliffs": CLIFFS} | {name: list_cases(name) for name in ("float32", "float16", "float64")}
CASES = {name: builder for suite in SUITES.values() for name, builder in suite.items()}
BATCH = 16
"""How many cases a process times. Starting one takes longer than timing a case."""
TOLERANCE, HALF_TOLERANCE = 1e-3, 1e-2


def measure_error(found: Any, expected: Any) -> float:
    """The largest difference over the largest value, in units of the type's tolerance."""
    if found.shape != expected.shape or found.dtype != expected.dtype:
        return np.inf
    tolerance = HALF_TOLERANCE if expected.dtype == np.float16 else TOLERANCE
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    differs = found != expected
    largest = abs(expected[np.isfinite(expected)]).max(initial=1e-30)
    return float(abs(found[differs] - expected[differs]).max(initial=0) / largest / tolerance)


def prepare(names: list[str], scratch: Path) -> dict[str, bool]:
    """Writes and compiles the cases that ONNX Runtime runs. Says of each whether both agree."""
    import onnxruntime
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    onnxruntime.set_default_logger_severity(4)
    agrees = {}
    for name in names:
        folder = scratch / name
        folder.mkdir()
        case = build(CASES[name])
        onnx.save(case.model, folder / "model.onnx")
        np.savez(folder / "inputs.npz", allow_pickle=False, **case.inputs)
        try:
            expected = load_onnxruntime(folder, 1)()
        except (errors.NotImplemented, errors.InvalidGraph, errors.RuntimeException):
            continue
        dropforge.compile(folder / "model.onnx").save(folder / "model.so")
        pairs = zip(load_dropforge(folder, 1)(), expected, strict=True)
        agrees[name] = all(measure_error(*pair) <= 1 for pair in pairs)
    return agrees


def time_engines(engines: list[Engine], seconds: float) -> list[float]:
    return [time_engine(engine, seconds) for engine in engines]


def measure(names: list[str], cli: argparse.Namespace) -> dict[str, float]:
    """Prints a row for each case, and returns ONNX Runtime's times over Dropforge's."""
    with tempfile.TemporaryDirectory() as scratch:
        agrees = in_fresh_process(prepare, names, Path(scratch))
        timers = {
            load.__name__: partial(
                time_engines,
                [partial(load, Path(scratch, name), cli.threads) for name in agrees],
                cli.seconds,
            )
            for load in (load_dropforge, load_onnxruntime)
        }
        times = [np.median(rounds, axis=0) for rounds in in_rounds(timers, cli.rounds).values()]
    ratios = {}
    for name, own, peer in zip(agrees, *times, strict=True):
        ratios[name] = peer / own
        remark = "" if agrees[name] else "  The results differ."
        print(f"{name:48}{1e6 * own:10.1f}{1e6 * peer:14.1f}{peer / own:8.2f}{remark}", flush=True)
    return ratios


def expand(pattern: str) -> list[str]:
    names = list(SUITES.get(pattern) or fnmatch.filter(CASES, pattern))
    if not names:
        raise argparse.ArgumentTypeError(f"{pattern!r} is no suite, and matches no case")
    return names


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run ops", description=__doc__)
    parser.add_argument(
        "cases", nargs="*", type=expand, default=[list(CLIFFS)], metavar="CASE",
        help=f"{', '.join(SUITES)}, or a pattern such as 'Resize.*.float32'",
    )  # fmt: skip
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each engine")
    parser.add_argument("--seconds", type=float, default=0.1, help="of each measurement")
    cli = parser.parse_args()
    names = list(dict.fromkeys(name for group in cli.cases for name in group))
    print(f"{describe_cpu()}, {cli.threads} threads, times in microseconds\n")
    print(f"{'Case':48} Dropforge  ONNX Runtime   Ratio")
    ratios: dict[str, float] = {}
    for first in range(0, len(names), BATCH):
        ratios |= measure(names[first : first + BATCH], cli)
    losers = sorted((ratio, name) for name, ratio in ratios.items() if ratio < 1)
    print(f"\nGeometric mean of {len(ratios)}: {statistics.geometric_mean(ratios.values()):.2f}")
    print(f"{len(losers)} lose:", *(f"{ratio:6.2f}  {name}" for ratio, name in losers), sep="\n")


if __name__ == "__main__":
    main()
