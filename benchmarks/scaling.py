"""How the time to compile grows with the graph."""

import argparse
import time
from typing import Any

from large_graphs import GRAPHS

import dropforge

TRAINING: dict[str, Any] = {"mode": "training", "loss": "mse"}


def time_compilation(name: str, size: int) -> float:
    model = GRAPHS["layers" if name == "training" else name](size).SerializeToString()
    start = time.perf_counter()
    dropforge.compile(model, cache=False, **TRAINING if name == "training" else {})
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=[*GRAPHS, "training"])
    parser.add_argument("--nodes", type=int, default=1000, help="the smaller size")
    arguments = parser.parse_args()
    time_compilation("chain", 1)
    print(f"| Graph | {arguments.nodes:,} nodes, s | {10 * arguments.nodes:,} nodes, s | Ratio |")
    print("|---|--:|--:|--:|")
    for name in arguments.graphs:
        small, large = (time_compilation(name, arguments.nodes * factor) for factor in (1, 10))
        print(f"| {name} | {small:.2f} | {large:.2f} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()
