"""Time a step on two ranks beside one, and beside PyTorch's DistributedDataParallel on Gloo."""

import argparse
import importlib.metadata
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import describe_cpu, in_fresh_process
from training import JOBS, LEARNING_RATE, MOMENTUM, Step, load_pytorch, prepare

import dropforge

# Each setup is an engine, its number of ranks, and the threads of each rank.
SETUPS = [("ours", 1, 1), ("ours", 2, 1), ("ours", 1, 2), ("peer", 1, 1), ("peer", 2, 1)]
Measurement = dict[str, float]


def time_steps(step: Step, world: dropforge.Communicator, seconds: float) -> float:
    """The mean time of a step, since a rank's waits are uneven. All ranks take as many steps."""

    def repeat(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        return float(world.sum((time.perf_counter() - start) / count)) / world.size

    repeat(2)
    return repeat(max(round(seconds / repeat(2)), 3))


def run_rank(
    engine: str, name: str, folder: Path, optimizer: str, threads: int, seconds: float
) -> None:
    world = dropforge.Communicator()
    batch = dict(np.load(folder / "batch.npz"))
    part = world.share(len(batch["labels"]))
    if engine == "ours":
        momentum = MOMENTUM if optimizer == "sgd" else None
        trainer = dropforge.Trainer(
            folder / "model.so",
            LEARNING_RATE,
            momentum=momentum,
            threads=threads,
            communicator=world,
        )
        own = {key: array[part] for key, array in batch.items()}
        found = {"step": time_steps(lambda: trainer.step(own), world, seconds)}
        traffic = trainer.traffic
        found |= {key: value / max(traffic.passes, 1) for key, value in vars(traffic).items()}
    else:
        import torch.distributed

        if world.size > 1:
            store = f"file://{Path.cwd() / 'store'}"
            torch.distributed.init_process_group("gloo", store, None, world.size, world.rank)
        found = {"step": time_steps(load_pytorch(name, threads, part), world, seconds)}
    if world.rank == 0:
        Path("result.json").write_text(json.dumps(found))


def launch(ranks: int, *arguments: object) -> Measurement:
    """Runs `run_rank` under mpirun. Ranks are not bound, so Gloo's threads may use any core."""
    mpirun = ["mpirun", "-n", str(ranks), "--allow-run-as-root", "--bind-to", "none"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [*mpirun, sys.executable, Path(__file__).resolve(), "--rank", json.dumps(arguments)],
            cwd=folder,
            env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
            check=True,
        )
        found: Measurement = json.loads(Path(folder, "result.json").read_text())
    return found


def measure(name: str, rounds: int, seconds: float) -> list[Measurement]:
    """For each setup, the medians over rounds that alternate the setups' order."""
    folder, optimizer = in_fresh_process(prepare, name, True)
    found: dict[tuple[str, int, int], list[Measurement]] = {setup: [] for setup in SETUPS}
    for number in range(rounds):
        for engine, ranks, threads in SETUPS[:: -1 if number % 2 else 1]:
            found[engine, ranks, threads].append(
                launch(ranks, engine, name, str(folder), optimizer, threads, seconds)
            )
    return [
        {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        for runs in found.values()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run ranks", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}")
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each setup")
    parser.add_argument("--seconds", type=float, default=3.0, help="of each measurement")
    parser.add_argument("--rank", type=json.loads, help=argparse.SUPPRESS)
    cli = parser.parse_args()
    if cli.rank:
        engine, name, folder, optimizer, threads, seconds = cli.rank
        return run_rank(engine, name, Path(folder), optimizer, threads, seconds)
    if unknown := set(cli.jobs) - set(JOBS):
        parser.error(f"unknown job: {', '.join(sorted(unknown))}")

    print(f"{describe_cpu()}, PyTorch {importlib.metadata.version('torch')}")
    for name in cli.jobs or JOBS:
        one, two, threaded, peer, peers = measure(name, cli.rounds, cli.seconds)
        print(f"\n{name}")
        for label, alone, paired in (("Dropforge", one, two), ("PyTorch", peer, peers)):
            print(
                f"  {label:10} 1 rank {1e3 * alone['step']:8.2f} ms, 2 ranks "
                f"{1e3 * paired['step']:8.2f} ms, speed-up {alone['step'] / paired['step']:.2f}"
            )
        print(
            f"  {two['bytes'] / 1e6:.1f} MB in {two['buckets']:.0f} buckets, "
            f"{two['overlapped_bytes'] / two['bytes']:.0%} begun during the pass, "
            f"then {1e3 * two['seconds_waiting']:.2f} ms of waiting"
        )
        print(f"  1 rank of 2 threads {1e3 * threaded['step']:.2f} ms", flush=True)


if __name__ == "__main__":
    main()
