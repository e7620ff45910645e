"""Timing engines against each other on a machine that may be noisy."""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")
Engine = Callable[[], Callable[[], object]]
"""Loads a model, and returns a function that runs it once. It must be picklable."""


def in_fresh_process(function: Callable[..., Result], *arguments: object) -> Result:
    """Calls the function in a new process, so that no engine inherits another's threads or heap."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def time_engine(engine: Engine, seconds: float) -> float:
    """The median time of a run, after a warm-up of a third as long as the measurement."""
    run = engine()

    def repeat(duration: float) -> list[float]:
        times: list[float] = []
        while sum(times) < duration or len(times) < 3:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        return times

    repeat(seconds / 3)
    return statistics.median(repeat(seconds))


def in_rounds(
    measurements: Mapping[str, Callable[[], Result]], rounds: int
) -> dict[str, list[Result]]:
    """Each measurement's results over several rounds, which alternate their order."""
    results: dict[str, list[Result]] = {name: [] for name in measurements}
    for round_number in range(rounds):
        for name in sorted(measurements, reverse=round_number % 2 == 1):
            results[name].append(in_fresh_process(measurements[name]))
    return results


def compare(engines: Mapping[str, Engine], rounds: int, seconds: float) -> dict[str, float]:
    """Each engine's median time over several rounds."""
    timers = {name: partial(time_engine, engine, seconds) for name, engine in engines.items()}
    return {name: statistics.median(times) for name, times in in_rounds(timers, rounds).items()}


def read_memory(field: str) -> float:
    """A field of /proc/self/status, such as VmRSS, in MiB."""
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) / 1024


def describe_cpu() -> str:
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    if "model name" not in fields:
        return "an unnamed CPU"
    return (
        f"{fields['model name']} (family {fields.get('cpu family')}, model {fields.get('model')})"
    )
