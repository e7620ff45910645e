#!/usr/bin/env python3
"""Checks the CUDA back end's values, and then times it. Each part ends within eight minutes."""

import os
import shutil
import site
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from settings import IS_SIMULATED, make_parser
from table import PREFIX, format_table

SHARDS = min(len(os.sched_getaffinity(0)), 8)
NETWORKS = ["resnet", "bert", "decoding", "resnet-training", "bert-training"]
PARTS = ["values", "sanitizer", "schedules", "dropout", *NETWORKS]


def get_environment():
    packages = map(Path, [*site.getsitepackages(), site.getusersitepackages()])
    folders = [str(path) for folder in packages for path in folder.glob("nvidia/*/lib")]
    paths = [] if IS_SIMULATED else folders
    paths += filter(None, [os.environ.get("LD_LIBRARY_PATH")])
    return {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(paths)}


class Runner:
    """Runs scripts, each in its own process, and keeps what they print."""

    def __init__(self, options):
        self.options, self.lines = options, []

    def say(self, line):
        self.lines.append(line)
        if not (IS_SIMULATED and line.startswith(PREFIX)):
            print(line, flush=True)

    def run(self, seconds, script, *arguments, launcher=()):
        label = " ".join([*launcher[1:3], script, *arguments])
        self.say(f"== {label}")
        command = [*launcher, sys.executable, "-u", script, *self.options, *arguments]
        with subprocess.Popen(
            ["timeout", "--kill-after=3", str(seconds), *command],
            cwd=Path(__file__).resolve().parent,
            env=get_environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            case, faulty = "its start", set()
            for line in map(str.rstrip, process.stdout):
                self.say(line)
                case = line.removeprefix("running ") if line.startswith("running ") else case
                # compute-sanitizer indents the place of each error that it reports.
                if line.startswith("=========     ") and case not in faulty:
                    faulty.add(case)
                    self.say(f"FAILED {case}: {label} reports an error")
        if process.returncode == 124:
            self.say(f"FAILED {label}: it ran out of time in {case}")
        elif process.returncode != 0:
            self.say(f"FAILED {label}")

    def run_together(self, seconds, jobs):
        """Each job is a launcher, and a script with its arguments."""
        with ThreadPoolExecutor(len(jobs)) as pool:
            list(pool.map(lambda job: self.run(seconds, *job[1], launcher=job[0]), jobs))


def list_shards(budget):
    return [["check_suites.py", str(n), str(SHARDS), f"--budget={budget}"] for n in range(SHARDS)]


def check_values(runner):
    runner.run_together(330, [((), shard) for shard in list_shards(280)])
    runner.run_together(140, [((), ["check_dropout.py"]), ((), ["check_runtime.py"])])


def sanitize(runner):
    """Runs the small schedules and networks, and as many recorded cases as there is time for."""
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(
        "compute-sanitizer", path=f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"
    )
    if IS_SIMULATED or not sanitizer:
        reason = "the GPU is simulated" if IS_SIMULATED else "it is not installed"
        return runner.say(f"NOTE: compute-sanitizer did not run, since {reason}")

    def under(tool):
        flags = ["--target-processes=all", "--report-api-errors=no", "--error-exitcode=3"]
        return [sanitizer, "--tool", tool, *flags, "--print-limit=5"]

    trivial = [sys.executable, "-c", "import torch; torch.ones(1).cuda()"]
    probe = subprocess.run(
        ["timeout", "40", *under("memcheck"), *trivial], capture_output=True, text=True, check=False
    )
    if probe.returncode != 0:
        reason = " ".join((probe.stdout + probe.stderr).split())[:200]
        return runner.say(f"NOTE: compute-sanitizer does not work on this machine: {reason}")
    schedules = ["time_schedules.py", "--untimed", "--sizes=small"]
    return runner.run_together(
        430,
        [
            *((under(tool), schedules) for tool in ("memcheck", "racecheck", "synccheck")),
            (under("memcheck"), ["check_runtime.py"]),
            *((under("memcheck"), shard) for shard in list_shards(360)),
        ],
    )


def main():
    parser = make_parser(__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; the default is all")
    arguments = parser.parse_args()
    if unknown := [part for part in arguments.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; the parts are {', '.join(PARTS)}")
    runner = Runner(["-k", arguments.k, f"--sizes={arguments.sizes}"])
    for part in arguments.parts or PARTS:
        if part == "values":
            check_values(runner)
        elif part == "sanitizer":
            sanitize(runner)
        elif part in NETWORKS:
            runner.run(470, "time_networks.py", part)
        else:
            runner.run(470, f"time_{part}.py")
    if not any(line.startswith(("running ", "NOTE", "FAILED")) for line in runner.lines):
        runner.say(f"FAILED: no case contains {arguments.k!r}")
    if IS_SIMULATED:
        runner.say("NOTE: the GPU is simulated, so no time is shown")
    elif arguments.sizes == "small":
        runner.say("NOTE: the sizes are small, so the targets do not apply")
    remarks = dict.fromkeys(line for line in runner.lines if line.startswith(("FAILED", "NOTE")))
    has_failed = any(line.startswith("FAILED") for line in remarks)
    print("== Summary", *remarks, *format_table(runner.lines, IS_SIMULATED), sep="\n")
    print("Some checks FAILED." if has_failed else "All checks that ran passed.")
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
