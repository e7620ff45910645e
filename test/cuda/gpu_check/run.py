#!/usr/bin/env python3
"""Checks and times the CUDA back end. Each part has its own process and time limit."""

import os
import site
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

IS_SIMULATED = "DROPFORGE_CUDA_STAND_IN" in os.environ
SHARDS = min(len(os.sched_getaffinity(0)), 8)


def run_part(seconds, *arguments):
    """Runs one part, echoes its output, and returns the lines that report failures."""
    packages = map(Path, [*site.getsitepackages(), site.getusersitepackages()])
    folders = [str(path) for folder in packages for path in folder.glob("nvidia/*/lib")]
    paths = [] if IS_SIMULATED else folders
    paths += filter(None, [os.environ.get("LD_LIBRARY_PATH")])
    label = " ".join(map(str, arguments))
    failures = []
    print(f"== {label}", flush=True)
    with subprocess.Popen(
        ["timeout", "--kill-after=3", str(seconds), sys.executable, "-u", *map(str, arguments)],
        cwd=Path(__file__).resolve().parent,
        env={**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(paths)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as part:
        line = ""
        for line in part.stdout:
            print(line, end="", flush=True)
            failures += [line.rstrip()] * line.startswith("FAILED")
    if part.returncode != 0:
        fate = "ran out of time" if part.returncode == 124 else "failed"
        failures.append(f"FAILED {label} {fate}. Its last line was: {line.rstrip()}")
    return failures


def main():
    if IS_SIMULATED:
        print("The GPU is simulated by the stand-in, so no time is shown.\n")
    with ThreadPoolExecutor(SHARDS) as pool:
        outcomes = list(
            pool.map(lambda n: run_part(220, "check_suites.py", n, SHARDS), range(SHARDS))
        )
    outcomes.append(run_part(50, "check_dropout.py"))
    for part in ("convolutional", "transformer", "training", "dropout"):
        outcomes.append(run_part(45, "time_all.py", part))
    print("== Summary", *(line for failures in outcomes for line in failures), sep="\n")
    print(f"{outcomes.count([])} of {len(outcomes)} parts passed")
    return any(outcomes)


if __name__ == "__main__":
    sys.exit(main())
