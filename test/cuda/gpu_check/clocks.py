"""Measures work on the GPU. Under simulation, PyTorch's side runs on the CPU, and only briefly."""

import statistics
import time

import torch
from settings import IS_SIMULATED

DEVICE = "cpu" if IS_SIMULATED else "cuda"
# The warm-up lets Dropforge capture its graphs, and PyTorch compile and tune.
WARM_UP, RUNS = (2, 1) if IS_SIMULATED else (6, 25)


def find_median(measure):
    return statistics.median([measure() for _ in range(WARM_UP + RUNS)][WARM_UP:])


def clock(action):
    wait = getattr(torch, DEVICE).synchronize
    wait()
    start = time.perf_counter()
    action()
    wait()
    return time.perf_counter() - start


def time_calls(action):
    """The seconds from a call until the GPU has done its work."""
    return find_median(lambda: clock(action))


def time_kernels(action):
    """The seconds that the GPU spends in a call's kernels, when none of their data is cached.

    Many schedules take less time than the host takes to launch them, so the times come from
    PyTorch's profiler, which sees every kernel of the process.
    """
    whole = time_calls(action)
    evictor = torch.zeros(16 if IS_SIMULATED else 256 << 20, dtype=torch.uint8, device=DEVICE)
    activity = getattr(torch.profiler.ProfilerActivity, DEVICE.upper())
    with torch.profiler.profile(activities=[activity], acc_events=True) as profile:
        for _ in range(RUNS):
            evictor.bitwise_not_()
            clock(action)
    microseconds = sum(
        event.time_range.elapsed_us()
        for event in profile.events()
        if event.device_type == torch.autograd.DeviceType.CUDA
        and not any(word in event.name for word in ("bitwise_not", "HtoD", "DtoH"))
    )
    if not microseconds and not IS_SIMULATED:
        print("NOTE: the profiler saw no kernels, so a time includes the host's launches")
    return microseconds / RUNS / 1e6 or whole


def assert_near(found, expected, tolerance):
    """Compares tensors. The error's norm may be `tolerance` times that of the expected values."""
    if not expected.is_floating_point():
        assert torch.equal(found, expected), "the integers differ"
        return
    error = float((found.double() - expected.double()).norm() / expected.double().norm())
    assert error <= tolerance, f"the relative error is {error:.3g}, which is over {tolerance:g}"
