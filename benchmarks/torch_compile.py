"""Time a step of PyTorch's own training loop through torch.compile, beside its default back end."""

import argparse
import importlib.metadata
import os
import statistics
import tempfile
from collections.abc import Callable
from functools import partial

from timing import compare, describe_cpu
from training import JOBS, load_pytorch, parse_arguments


def load(name: str, threads: int, backend: str | None) -> Callable[[], float]:
    """A step that has been compiled already."""
    step = load_pytorch(name, threads, backend=backend)
    step()
    return step


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run torch-compile", description=__doc__)
    cli = parse_arguments(parser)

    peer = importlib.metadata.version("torch")
    print(f"{describe_cpu()}, {cli.threads} threads, PyTorch {peer}\n")
    print(f"{'Job':18}{'Dropforge':>12}{'Inductor':>12}{'Ratio':>8}{'Eager':>12}{'Ratio':>8}")
    backends = {"dropforge": "dropforge", "inductor": "inductor", "eager": None}
    ratios = []
    with tempfile.TemporaryDirectory() as cache:
        os.environ["DROPFORGE_CACHE"] = cache  # Each round starts a new process.
        for name in cli.jobs or JOBS:
            engines = {key: partial(load, name, cli.threads, x) for key, x in backends.items()}
            ours, *others = compare(engines, cli.rounds, cli.seconds).values()
            ratios.append([theirs / ours for theirs in others])
            columns = "".join(f"{1e3 * theirs:9.2f} ms{theirs / ours:8.2f}" for theirs in others)
            print(f"{name:18}{1e3 * ours:9.2f} ms{columns}", flush=True)
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"{'Geometric mean':30}" + "".join(f"{mean:20.2f}" for mean in means))


if __name__ == "__main__":
    main()
