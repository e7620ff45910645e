"""Throughput and latency of many threads that share one session of MiniLM, on mixed lengths."""

import argparse
import itertools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from engines import open_onnxruntime
from huggingface_hub import hf_hub_download
from timing import describe_cpu, in_rounds, read_memory

import dropforge

INPUTS = ("input_ids", "attention_mask", "token_type_ids")
LENGTHS = (8, 16, 24, 32, 48, 64, 96, 128, 256)


def make_request(length: int) -> dict[str, Any]:
    tokens = np.random.default_rng(length).integers(1000, 20000, (1, length))
    return dict(zip(INPUTS, (tokens, np.ones_like(tokens), np.zeros_like(tokens)), strict=True))


def load_session(session: Any, clients: int, seconds: float, lengths: list[int]) -> list[float]:
    """Each client sends its next request when the last is answered. Returns all the latencies."""
    end = time.perf_counter() + seconds
    requests = [make_request(length) for length in lengths]

    def be_client(seed: int) -> list[float]:
        # Each client cycles through its own shuffle, so that all engines get the same mixture.
        order = np.random.default_rng(seed).permutation(np.tile(range(len(requests)), 2))
        latencies = []
        for index in itertools.cycle(order):
            if (start := time.perf_counter()) > end:
                break
            session.run(None, requests[index])
            latencies.append(time.perf_counter() - start)
        return latencies

    with ThreadPoolExecutor(clients) as pool:
        return list(itertools.chain(*pool.map(be_client, range(clients))))


def measure(open_session: Any, clients: int, seconds: float) -> tuple[float, ...]:
    """Requests a second, the median and the 99th percentile in ms, and the memory in MiB."""
    session = open_session()
    load_session(session, clients, seconds / 5, list(LENGTHS))
    start = time.perf_counter()
    latencies = load_session(session, clients, seconds, list(LENGTHS))
    throughput = len(latencies) / (time.perf_counter() - start)
    return throughput, *1e3 * np.percentile(latencies, [50, 99]), read_memory("VmRSS")


def soak(session: Any, clients: int, minutes: int) -> None:
    """Prints the memory after each minute of load, with every length up to the longest."""
    runs = 0
    for minute in range(1, minutes + 1):
        runs += len(load_session(session, clients, 60, list(range(1, LENGTHS[-1] + 1))))
        print(f"minute {minute}: {runs} runs, {read_memory('VmRSS'):.1f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, nargs="+", default=[8])
    parser.add_argument("--threads", type=int, default=2, help="of each engine's session")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10, help="of each measurement")
    parser.add_argument("--soak", type=int, metavar="MINUTES", help="watch the memory instead")
    cli = parser.parse_args()
    model = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    module = dropforge.compile(model)
    engines = {
        "Dropforge": partial(dropforge.Session, Path(module), cli.threads),
        "ONNX Runtime": partial(open_onnxruntime, model, cli.threads),
    }
    if cli.soak:
        soak(engines["Dropforge"](), cli.clients[0], cli.soak)
        return

    request = make_request(37)
    found, expected = (engine().run(None, request)[0] for engine in engines.values())
    np.testing.assert_allclose(found, expected, atol=1e-4)
    print(f"{describe_cpu()}, {cli.threads} threads\n")
    print("| Clients | Engine | Requests a second | Median, ms | 99th percentile, ms | MiB |")
    print("|--:|---|--:|--:|--:|--:|")
    for clients in cli.clients:
        timers = {name: partial(measure, x, clients, cli.seconds) for name, x in engines.items()}
        for name, rounds in in_rounds(timers, cli.rounds).items():
            cells = (f"{statistics.median(column):.0f}" for column in zip(*rounds, strict=True))
            print(f"| {clients} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
