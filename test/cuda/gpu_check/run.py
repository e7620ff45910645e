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
    packages = map(Path, [*site.getsitepackages(), site.getusersitepackages()])
    folders = [str(path) for folder in packages for path in folder.glob("nvidia/*/lib")]
    paths = [] if IS_SIMULATED else folders
    paths += filter(None, [os.environ.get("LD_LIBRARY_PATH")])
    result = subprocess.run(
        ["timeout", "--kill-after=3", str(seconds), sys.executable, "-u", *map(str, arguments)],
        cwd=Path(__file__).resolve().parent,
        env={**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(paths)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    outcome = {0: "ok", 124: "FAILED: out of time"}.get(result.returncode, "FAILED")
    print(f"== {' '.join(map(str, arguments))}: {outcome}\n{result.stdout}", flush=True)
    return result.returncode == 0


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
    print(f"{sum(outcomes)} of {len(outcomes)} parts passed")
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main())
