"""Time quantised and half-precision models beside the peers, with their errors and their costs.

In the suites `files`, `others` and `fused`, all engines run the same file. In `options`, Dropforge
lowers the precision of a float32 file itself, and the peers run the nearest file that ONNX
Runtime's tools make.
"""

import argparse
import importlib.metadata
import itertools
import statistics
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from engines import load_dropforge, load_onnxruntime, load_openvino
from speech import measure_spectrum
from startup import measure_start
from suites import add_models_argument, find_low_precision_file
from timing import Engine, compare, describe_cpu, in_fresh_process, time_engine

import dropforge


@dataclass
class Case:
    file: str
    limit: float
    """The largest error allowed, against ONNX Runtime's exact outputs for the file."""
    peers_file: str
    options: dict[str, Any] = field(default_factory=dict)


def as_they_are(**limits: float) -> dict[str, Case]:
    return {file: Case(file, limit, file) for file, limit in limits.items()}


# A last bit can move an activation to the next of 256 levels, and later layers spread that. With
# its optimisations off, ONNX Runtime differs from itself by 0.3 on bert_int8 and minilm_l12_qdq.
# So these limits catch only gross faults, and the tests of single ops check exactness.
SUITES = {
    "files": as_they_are(
        minilm_int8_published=0.2, minilm_int8=0.2, bert_int8=0.45, resnet50_qdq=0.05,
        mobilenet_qdq=0.12, minilm_fp16=0.005, minilm_q4=0.05,
    ),
    "others": as_they_are(
        distilbert_int8=0.15, vit_uint8=0.15, minilm_l12_qdq=0.5, resnet18_qdq_signed=0.05,
        mobilenet_qoperator=0.12, efficientnet_qdq=0.3, distilgpt2_q4_step=0.02,
        e5_q4_no_level=2e-4, resnet18_fp16=0.005,
    ),
    "fused": as_they_are(minilm_o3=2e-4, kokoro_int8=0.1),
    "options": {
        "quantize_int8": Case("minilm", 0.3, "minilm_int8", {"quantize": "int8"}),
        "quantize_int4": Case("minilm", 0.5, "minilm_q4", {"quantize": "int4"}),
        "precision_bfloat16": Case("minilm", 0.03, "minilm", {"precision": "bfloat16"}),
    },
}  # fmt: skip


def read_expected(folder: Path) -> Iterable[Any]:
    return list(np.load(folder / "expected.npz").values())


def measure_error(outputs: Iterable[Any], folder: Path) -> float:
    """The largest distance of an output from the expected one, relative to that one's norm."""
    pairs = list(zip(outputs, read_expected(folder), strict=True))
    if "waveform" in np.load(folder / "expected.npz"):
        pairs = [(measure_spectrum(x), measure_spectrum(right)) for x, right in pairs]
    return float(np.max([np.linalg.norm(x - right) / np.linalg.norm(right) for x, right in pairs]))


def compile_and_check(folder: Path, options: dict[str, Any]) -> tuple[float, float]:
    """The seconds that compiling takes, and the module's error."""
    start = time.perf_counter()
    dropforge.compile(folder / "model.onnx", cache=False, **options).save(folder / "model.so")
    seconds = time.perf_counter() - start
    return seconds, measure_error(load_dropforge(folder, 2)(), folder)


def can_run(engine: Engine) -> bool:
    try:
        in_fresh_process(time_engine, engine, 0)
    except Exception:  # A peer has its own types of error, and may also crash.
        return False
    return True


@dataclass
class Result:
    times: dict[str, float]
    """The seconds of a run, for each engine that can run its file."""
    error: float
    peers_error: float
    """The distance of the peers' file from Dropforge's, both run by ONNX Runtime."""
    growth: float
    """The module's size over the file's."""
    compile_seconds: float
    peak: float
    onnxruntime_peak: float

    def get_ratio(self, peer: str) -> float:
        return self.times[peer] / self.times["Dropforge"]


def measure(case: Case, cli: argparse.Namespace) -> Result:
    ours, theirs = map(find_low_precision_file, (case.file, case.peers_file))
    seconds, error = in_fresh_process(compile_and_check, ours, case.options | {"cpu": cli.cpu})
    engines: dict[str, Engine] = {
        "Dropforge": partial(load_dropforge, ours, cli.threads),
        "ONNX Runtime": partial(load_onnxruntime, theirs, cli.threads),
    }
    if cli.openvino and can_run(openvino := partial(load_openvino, theirs, cli.threads)):
        engines["OpenVINO"] = openvino
    measure_once = partial(in_fresh_process, measure_start)
    return Result(
        times=compare(engines, cli.rounds, cli.seconds),
        error=error,
        peers_error=measure_error(read_expected(theirs), ours),
        growth=(ours / "model.so").stat().st_size / (ours / "model.onnx").stat().st_size,
        compile_seconds=seconds,
        peak=measure_once("Module", ours, cli.threads)[1],
        onnxruntime_peak=measure_once("ONNX Runtime", theirs, cli.threads)[1],
    )


def format_heading(suite: str, peers: list[str]) -> str:
    times = f"{'Dropforge':>12}" + "".join(f"{peer:>14}  Ratio" for peer in peers)
    costs = f"{'Size':>7}{'Compiler':>10}{'Memory':>10}{'ORT memory':>12}"
    return f"{suite.capitalize():22}{times}{costs}{'Error':>9}"


def format_row(name: str, result: Result, peers: list[str]) -> str:
    row = f"{name:22}{1e3 * result.times['Dropforge']:9.2f} ms"
    for peer in peers:
        if peer in result.times:
            row += f"{1e3 * result.times[peer]:11.2f} ms{result.get_ratio(peer):7.2f}"
        else:
            row += f"{'-':>14}{'-':>7}"
    row += f"{result.growth:7.2f}{result.compile_seconds:8.1f} s"
    row += f"{result.peak:6.0f} MiB{result.onnxruntime_peak:8.0f} MiB{result.error:9.2g}"
    return row + (f" (the peers' file: {result.peers_error:.2g})" if result.peers_error else "")


def format_means(results: list[Result], peers: list[str]) -> str:
    row = f"{'Geometric mean':34}"
    for peer in peers:
        ratios = [result.get_ratio(peer) for result in results if peer in result.times]
        row += f"{statistics.geometric_mean(ratios):21.2f}" if ratios else f"{'-':>21}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run low-precision", description=__doc__)
    add_models_argument(parser, {suite: list(cases) for suite, cases in SUITES.items()})
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="measurements of each engine")
    parser.add_argument("--seconds", type=float, default=1.0, help="of each measurement")
    parser.add_argument("--openvino", action="store_true", help="time OpenVINO too")
    parser.add_argument(
        "--cpu", metavar="NAME", help="compile for this CPU, while the peers use all of this one"
    )
    cli = parser.parse_args()
    chosen = set(itertools.chain(*cli.models))
    tables = {
        suite: {name: case for name, case in cases.items() if name in chosen}
        for suite, cases in SUITES.items()
        if chosen & cases.keys()
    }
    # Missing files are made first, so that their tools do not print into a table.
    for case in itertools.chain(*(cases.values() for cases in tables.values())):
        find_low_precision_file(case.file)
        find_low_precision_file(case.peers_file)

    peers = ["ONNX Runtime", *["OpenVINO"] * cli.openvino]
    packages = (peer.lower().replace(" ", "") for peer in peers)
    versions = map(importlib.metadata.version, packages)
    print(f"{describe_cpu()}, {cli.threads} threads" + f", code for {cli.cpu}" * bool(cli.cpu))
    print(", ".join(f"{peer} {version}" for peer, version in zip(peers, versions, strict=True)))
    print("Size is the module's over the file's. Memory is the peak of loading and running.")
    failures = []
    for suite, cases in tables.items():
        print("\n" + format_heading(suite, peers), flush=True)
        results = []
        for name, case in cases.items():
            try:
                results.append(result := measure(case, cli))
            except dropforge.Error as error:
                print(f"{name:22}{'failed':>12}", flush=True)
                failures.append(f"{name}: {error}")
                continue
            print(format_row(name, result, peers), flush=True)
            if not result.error <= case.limit:
                failures.append(f"{name}: the error is {result.error:.2g}, over {case.limit:g}")
        print(format_means(results, peers), flush=True)
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
