"""Time a LoRA step beside PEFT's, and a step with and without recomputation."""

import argparse
import importlib.metadata
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from suites import EXPORTS
from timing import compare, describe_cpu, in_fresh_process, read_memory

import dropforge

TOKENS, RANK, LEARNING_RATE, RECOMPUTED_BATCH = 128, 8, 1e-4, 16
Step = Callable[[], float]


@dataclass(frozen=True)
class Job:
    name: str
    repository: str
    layers: list[str]
    classifies: bool

    def make_batch(self, size: int) -> dict[str, NDArray[Any]]:
        ids = np.random.default_rng(0).integers(1000, 30000, (size, TOKENS))
        labels = ids[:, 0] % 2 if self.classifies else np.roll(ids, -1, axis=1)
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "labels": labels}

    def find_file(self, base: str) -> Path:
        """The model with a `base` of float32 or int4, which is written on its first use."""
        path = EXPORTS / "fine_tuning" / f"{self.name}.{base}.onnx"
        if not path.exists():
            import adapted_models  # Loads PyTorch, which must stay out of Dropforge's processes.

            path.parent.mkdir(parents=True, exist_ok=True)
            if base == "int4":
                adapted_models.quantize(self.find_file("float32"), path)
            else:
                adapted_models.export(adapted_models.load(self.repository, self.classifies), path)
        return path


SMOLLM = Job("smollm2", "HuggingFaceTB/SmolLM2-135M-Instruct", ["q_proj", "v_proj"], False)
BERT = Job("bert_base", "google-bert/bert-base-uncased", ["query", "value"], True)


def prepare(job: Job, base: str, path: Path, options: dict[str, Any]) -> tuple[float, str]:
    """Compile a module. Return its size relative to the ONNX file, and its report."""
    source = job.find_file(base)
    module = dropforge.compile(source, mode="training", loss="cross-entropy", **options)
    module.save(path)
    return path.stat().st_size / source.stat().st_size, module.report


def load_dropforge(job: Job, module: Path, batch: int, threads: int) -> Step:
    trainer = dropforge.Trainer(module, LEARNING_RATE, threads=threads)
    return partial(trainer.step, job.make_batch(batch))


def load_peft(job: Job, batch: int, threads: int) -> Step:
    import adapted_models
    import torch

    torch.set_num_threads(threads)
    model = adapted_models.adapt(
        adapted_models.load(job.repository, job.classifies), job.layers, RANK
    )
    return partial(adapted_models.make_step(model, LEARNING_RATE), job.make_batch(batch))


def follow_peft(job: Job, module: Path) -> float:
    """The largest difference between the two losses in 20 steps from the same adapters."""
    import adapted_models

    trainer = dropforge.Trainer(module, LEARNING_RATE)
    model = adapted_models.adapt(
        adapted_models.load(job.repository, job.classifies), job.layers, RANK
    )
    adapted_models.copy_adapters(model, trainer.parameters())
    step, batch = adapted_models.make_step(model, LEARNING_RATE), job.make_batch(1)
    return max(abs(trainer.step(batch) - step(batch)) for _ in range(20))


def measure_peak(load: Callable[[], Step]) -> float:
    """The whole process's peak MiB over three steps."""
    step = load()
    if not np.isfinite(losses := [step() for _ in range(3)]).all():
        raise SystemExit(f"the losses are {losses}")
    return read_memory("VmHWM")


def compare_lora(job: Job, folder: Path, cli: argparse.Namespace) -> None:
    options = {"lora": [f"*.{layer}" for layer in job.layers], "lora_rank": RANK}
    modules = {base: folder / f"{base}.so" for base in ("float32", "int4")}
    sizes = {
        base: in_fresh_process(prepare, job, base, path, options)[0]
        for base, path in modules.items()
    }
    for batch in cli.batches:
        engines = {
            base: partial(load_dropforge, job, path, batch, cli.threads)
            for base, path in modules.items()
        }
        engines["peft"] = partial(load_peft, job, batch, cli.threads)
        times = compare(engines, cli.rounds, cli.seconds)
        peaks = {name: in_fresh_process(measure_peak, load) for name, load in engines.items()}
        for base, size in sizes.items():
            print(
                f"{job.name:10}{batch:6} {base:8}{1e3 * times[base]:7.0f} ms"
                f"{1e3 * times['peft']:7.0f} ms{times['peft'] / times[base]:7.2f}"
                f"{peaks[base]:6.0f} MiB{peaks['peft']:6.0f} MiB"
                f"{peaks[base] / peaks['peft']:7.2f}{size:13.2f}",
                flush=True,
            )
    difference = in_fresh_process(follow_peft, job, modules["float32"])
    print(f"{job.name}: 20 losses differ from PEFT's by at most {difference:.1e}", flush=True)


def compare_recomputation(folder: Path, cli: argparse.Namespace) -> None:
    engines, activations = {}, {}
    for name in ("kept", "recomputed"):
        options = {
            "recompute": name == "recomputed",
            "dims": {"batch": RECOMPUTED_BATCH, "length": TOKENS},
        }
        _, report = in_fresh_process(prepare, BERT, "float32", folder / f"{name}.so", options)
        (activations[name],) = re.findall(r"(\S+ \S+) of activations", report)
        engines[name] = partial(
            load_dropforge, BERT, folder / f"{name}.so", RECOMPUTED_BATCH, cli.threads
        )
    print(f"\n{BERT.name}, a batch of {RECOMPUTED_BATCH}, all weights trained")
    print(f"{'':12}{'Step':>10}{'Activations':>14}{'Peak':>10}")
    for name, time in compare(engines, cli.rounds, cli.seconds).items():
        peak = in_fresh_process(measure_peak, engines[name])
        print(f"{name:12}{1e3 * time:7.0f} ms{activations[name]:>14}{peak:6.0f} MiB", flush=True)


def main() -> None:
    jobs = {job.name: job for job in (SMOLLM, BERT)}
    known = [*jobs, "recompute"]
    parser = argparse.ArgumentParser(prog="benchmarks/run fine-tuning", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(known)}")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each engine")
    parser.add_argument("--seconds", type=float, default=2.0, help="of each measurement")
    cli = parser.parse_args()
    if unknown := set(cli.parts) - set(known):
        parser.error(f"unknown part: {', '.join(sorted(unknown))}")

    versions = [importlib.metadata.version(package) for package in ("peft", "torch")]
    print(f"{describe_cpu()}, {cli.threads} threads, PEFT {versions[0]}, PyTorch {versions[1]}\n")
    print(
        f"{'Model':10}{'Batch':>6} {'Base':8}{'Dropforge':>10}{'PEFT':>10}{'Ratio':>7}"
        f"{'Peak':>10}{'PEFT':>10}{'Share':>7}{'Module/file':>13}"
    )
    with tempfile.TemporaryDirectory() as folder:
        for part in cli.parts or known:
            if part == "recompute":
                compare_recomputation(Path(folder), cli)
            else:
                compare_lora(jobs[part], Path(folder), cli)


if __name__ == "__main__":
    main()
