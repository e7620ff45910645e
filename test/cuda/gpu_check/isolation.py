"""Runs cases so that a device error, a crash or a hang in one does not spoil those after it."""

import math
import multiprocessing
import signal
import sys
import time


def work(cases, position, passed, seconds, deadline):
    """Runs cases from `position`. If one spoils the process, exits with `position` at that case."""
    for name, action in cases[position.value :]:
        if time.monotonic() > deadline:
            return
        print(f"running {name}", flush=True)
        signal.alarm(seconds)  # Its default action ends even a call that hangs in a library.
        try:
            action()
            passed.value += 1
        except AssertionError as error:
            print(f"FAILED {name}: {str(error).strip()[:400]}", flush=True)
        except RuntimeError as error:
            # After an error such as an illegal address, CUDA fails every call of the process.
            print(f"FAILED {name}: {str(error).strip()[:400]}", flush=True)
            sys.exit(2)
        position.value += 1


def run_cases(cases, seconds=40, budget=math.inf):
    """Each case is a name and a function. Says whether all passed.

    A case may take `seconds`, and none starts after `budget` seconds in all.
    The workers are forks, so the caller must not have used the GPU.
    """
    context = multiprocessing.get_context("fork")
    position, passed = context.RawValue("i"), context.RawValue("i")
    deadline = time.monotonic() + budget
    while position.value < len(cases) and time.monotonic() < deadline:
        worker = context.Process(target=work, args=(cases, position, passed, seconds, deadline))
        worker.start()
        worker.join()
        if position.value == len(cases) or (worker.exitcode == 0 and time.monotonic() > deadline):
            break
        if worker.exitcode != 2:
            if worker.exitcode == -signal.SIGALRM:
                fate = f"it hung for {seconds} s"
            elif worker.exitcode < 0:
                fate = f"it crashed with {signal.Signals(-worker.exitcode).name}"
            else:
                fate = f"its process exited with status {worker.exitcode}"
            print(f"FAILED {cases[position.value][0]}: {fate}", flush=True)
        position.value += 1
    if position.value < len(cases):
        print(f"NOTE: there was time for only {position.value} of a process's {len(cases)} cases")
    print(f"{passed.value} of {position.value} cases passed")
    return passed.value == position.value
