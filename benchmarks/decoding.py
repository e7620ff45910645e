"""Time SmolLM2-135M as it reads a prompt and generates tokens, beside its peers."""

import argparse
import importlib.metadata
import itertools
import shutil
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import llama_bench
from decoders import Decoder, FedBack, Genai, SharedBuffers, Stateful
from engines import open_onnxruntime
from language_models import FILES, FLOAT_FILES, STATE, find_file, read_prompt
from timing import describe_cpu, in_fresh_process, in_rounds

import dropforge

MODULES = {"state": "state.so", "fed-back": "model.so"}
"""Dropforge's engines, and the name of each one's module."""
CHECKED_PROMPT, CHECKED_TOKENS = 100, 32

Times = dict[tuple[str, int], float]
"""The seconds for a "prompt" and for a "token", at each length of context."""


@dataclass
class Table:
    title: str
    work: str
    ours: str
    peers: dict[str, list[str]]
    """The engines of each column. The column shows the fastest of them."""


BOTH_PEERS = {"ONNX Runtime": ["onnxruntime", "shared-buffers"], "genai": ["genai"]}
TABLES = {
    "token": Table("A token, with --state", "token", "state", BOTH_PEERS),
    "prompt": Table("Reading the prompt, with --state", "prompt", "state", BOTH_PEERS),
    "llama": Table("A token in 4 bits, with --state", "token", "state", {"llama.cpp": ["llama"]}),
    "fed-back": Table(
        "A token, with the cache fed back", "token", "fed-back", {"ONNX Runtime": ["onnxruntime"]}
    ),
}


@dataclass
class Job:
    prompts: list[list[int]]
    piece: int
    tokens: int
    threads: int
    seconds: float


def list_engines(table: Table, file: str) -> list[str]:
    """The engines that the table compares on the file, or none if no peer can run it."""
    only_for = {"shared-buffers": ["genai", "int4"], "genai": ["genai", "int4"], "llama": ["int4"]}
    peers = [
        engine
        for engine in itertools.chain(*table.peers.values())
        if file in only_for.get(engine, FILES)
    ]
    return [table.ours, *peers] if peers else []


def load(engine: str, folder: Path, threads: int, capacity: int) -> Decoder:
    if engine in MODULES:
        session = dropforge.Session(folder / MODULES[engine], threads=threads)
        return Stateful(session) if engine == "state" else FedBack(session)
    if engine == "genai":
        return Genai(folder, threads, capacity)
    peer = open_onnxruntime(folder / "model.onnx", threads)
    return SharedBuffers(peer, capacity) if engine == "shared-buffers" else FedBack(peer)


def compile_and_check(file: str, engines: Iterable[str], threads: int) -> None:
    """Compile those engines' modules. In float32, their greedy tokens must be ONNX Runtime's."""
    folder, prompt = find_file(file), read_prompt(CHECKED_PROMPT)

    def generate(engine: str) -> list[int]:
        decoder = load(engine, folder, threads, CHECKED_PROMPT + CHECKED_TOKENS)
        return decoder.generate(prompt, CHECKED_TOKENS)

    expected = generate("onnxruntime") if file in FLOAT_FILES else None
    for engine in engines:
        module = dropforge.compile(folder / "model.onnx", state=STATE if engine == "state" else {})
        module.save(folder / MODULES[engine])
        if expected and (found := generate(engine)) != expected:
            raise SystemExit(f"{file}, {engine}: the tokens are {found}, and should be {expected}")


def time_sequence(decoder: Decoder, prompt: list[int], job: Job) -> tuple[float, float]:
    """The seconds to read the prompt, and the median for the greedy tokens that follow."""
    decoder.reset()
    start = time.perf_counter()
    for first in range(0, len(prompt), job.piece):
        token = decoder.feed(prompt[first : first + job.piece]).argmax()
    stamps = [time.perf_counter()]
    for _ in range(job.tokens):
        token = decoder.feed([int(token)]).argmax()
        stamps.append(time.perf_counter())
    return stamps[0] - start, statistics.median(b - a for a, b in itertools.pairwise(stamps))


def time_decoder(engine: str, folder: Path, job: Job) -> Times:
    longest = max(job.prompts, key=len)
    decoder = load(engine, folder, job.threads, len(longest) + job.tokens + 1)
    decoder.generate(longest[: job.piece], 2)  # A warm-up, with the largest piece.
    times = {}
    for prompt in job.prompts:
        end = time.perf_counter() + job.seconds
        samples = [time_sequence(decoder, prompt, job)]
        while time.perf_counter() < end:
            samples.append(time_sequence(decoder, prompt, job))
        medians = map(statistics.median, zip(*samples, strict=True))
        times["prompt", len(prompt)], times["token", len(prompt)] = medians
    return times


def time_llama(program: Path, job: Job) -> Times:
    return {
        ("token", context): llama_bench.time_token(program, context, job.tokens, job.threads)
        for context in map(len, job.prompts)
    }


def print_table(table: Table, results: dict[str, dict[str, Times]], contexts: list[int]) -> None:
    """Print a row for each file and context. The ratio is to the fastest peer."""
    heads = "".join(f"{name:>14}" for name in ["Dropforge", *table.peers])
    print(f"\n{table.title}\n{'File':8}{'Context':>8}{heads}{'Ratio':>8}")
    ratios = []
    for file, context in itertools.product(results, contexts):
        times = {e: results[file][e][table.work, context] for e in list_engines(table, file)}
        if not times:
            continue
        columns = [
            min((times[engine] for engine in engines if engine in times), default=None)
            for engines in [[table.ours], *table.peers.values()]
        ]
        ratios.append(min(filter(None, columns[1:])) / times[table.ours])
        cells = "".join(f"{1e3 * cell:11.2f} ms" if cell else f"{'-':>14}" for cell in columns)
        print(f"{file:8}{context:8}{cells}{ratios[-1]:8.2f}")
    print(f"{'Geometric mean':{16 + len(heads)}}{statistics.geometric_mean(ratios):8.2f}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/run decoding", description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(TABLES)}")
    parser.add_argument("--files", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--contexts", nargs="+", type=int, default=[128, 2000], metavar="TOKENS")
    parser.add_argument("--piece", type=int, default=256, help="the most tokens in one run")
    parser.add_argument("--tokens", type=int, default=24, help="generated after each prompt")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each engine")
    parser.add_argument("--seconds", type=float, default=0.5, help="the least for each context")
    parser.add_argument(
        "--llama-bench", type=Path, default=shutil.which("llama-bench"), metavar="PROGRAM",
        help="default: the one on PATH",
    )  # fmt: skip
    cli = parser.parse_args()
    if unknown := set(cli.tables) - set(TABLES):
        parser.error(f"unknown table: {', '.join(sorted(unknown))}")
    if cli.llama_bench and not shutil.which(cli.llama_bench):
        parser.error(f"--llama-bench: {cli.llama_bench} is not a program")
    return cli


def main() -> None:
    cli = parse_arguments()
    peers = (f"{p} {importlib.metadata.version(p)}" for p in ("onnxruntime", "onnxruntime-genai"))
    print(f"{describe_cpu()}, {cli.threads} threads\n{', '.join(peers)}", flush=True)
    tables = {name: TABLES[name] for name in cli.tables or TABLES}
    if "llama" in tables and not (cli.llama_bench and "int4" in cli.files):
        print("llama.cpp is left out: it needs the int4 file, and llama-bench on PATH or by option")
        del tables["llama"]
    if "llama" in tables and not llama_bench.Q4_0.exists():
        in_fresh_process(llama_bench.write_q4_0, cli.llama_bench)

    prompts = [read_prompt(context) for context in cli.contexts]
    job = Job(prompts, cli.piece, cli.tokens, cli.threads, cli.seconds)
    results = {}
    for file in cli.files:
        engines = {engine for table in tables.values() for engine in list_engines(table, file)}
        if not engines:
            continue
        in_fresh_process(compile_and_check, file, engines & set(MODULES), cli.threads)
        if file in FLOAT_FILES:
            print(f"{file}: {CHECKED_TOKENS} greedy tokens equal ONNX Runtime's", flush=True)
        measurements: dict[str, Callable[[], Times]] = {
            engine: partial(time_llama, cli.llama_bench, job)
            if engine == "llama"
            else partial(time_decoder, engine, find_file(file), job)
            for engine in engines
        }
        results[file] = {
            engine: {key: statistics.median(own[key] for own in rounds) for key in rounds[0]}
            for engine, rounds in in_rounds(measurements, cli.rounds).items()
        }
    for table in tables.values():
        print_table(table, results, cli.contexts)


if __name__ == "__main__":
    main()
