"""Fills the bundle's folder: the checks, the modules that are timed, and the recorded cases."""

import json
import lzma
import shutil
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import torch
from gpu_check.peers import PRECISIONS, list_networks
from gpu_check.schedules import SCHEDULES
from models import parse
from networks import compile_for_cuda, dropout, stacked

MAX_BYTES = 48 << 20


def export(network, path):
    """Writes the ONNX file, and returns the options that it needs."""
    inputs = network.make_inputs(network.batches[-1])
    past = [name for name in inputs if name.startswith("past")]
    axes = {name: {2: "past"} for name in past} or {name: {0: "batch"} for name in inputs}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # One example of the batch is enough to trace.
        torch.onnx.export(
            network.build(), tuple(x[:2] for x in inputs.values()), path, input_names=list(inputs),
            output_names=["y", *(name.replace("past", "present") for name in past)],
            dynamic_axes=axes, dynamo=False, opset_version=17, do_constant_folding=False,
            training=torch.onnx.TrainingMode.PRESERVE,
        )  # fmt: skip
    if network.trains:
        return {"mode": "training", "loss": "cross-entropy"}
    return {"state": {"past.*": "present.*"}} if past else {}


def compile_networks(sizes):
    for name, network in list_networks(sizes == "small").items():
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            options = {**export(network, file.name), "variants": False}
            for precision, own in PRECISIONS.items():
                yield f"{name} {sizes} {precision}", compile_for_cuda(file.name, **options, **own)


def compile_kernels():
    for name, schedule in SCHEDULES.items():
        if schedule.reference:
            yield f"schedule {name}", compile_for_cuda(parse(schedule.graph), **schedule.options)
    ones = parse(
        """(float[n, 1] x) => (float y) {
            h = Mul(x, w)  d = Dropout(h)  y = ReduceMean<keepdims=0>(d) }""",
        w=np.ones(500, "f"),
    )
    for name, uses_cudnn in {"ones-cudnn": True, "ones-generated": False}.items():
        yield (
            name,
            compile_for_cuda(ones, mode="training", loss="output:y", cudnn_dropout=uses_cudnn),
        )
    yield "mask", compile_for_cuda(dropout(), mode="training")
    stack = stacked(directions=2, dtype=np.float64)
    yield "stack", compile_for_cuda(stack, mode="training", loss="mse")


def add_modules(bundle, modules):
    (bundle / "modules").mkdir(exist_ok=True)
    for name, module in modules:
        path = bundle / "modules" / f"{name}.xz"
        with open(module, "rb") as source, lzma.open(path, "wb", preset=1) as target:
            shutil.copyfileobj(source, target)


def add_scripts(bundle):
    for source in (Path(__file__).parent / "gpu_check").glob("*.py"):
        shutil.copy(source, bundle / ("run" if source.name == "run.py" else source.name))


def measure_folder(bundle):
    return sum(path.stat().st_size for path in bundle.rglob("*"))


def add_cases(bundle, folder):
    """Adds as many cases as fit. Those of test/cuda come first, and so also run first."""

    def rank(path):
        with np.load(path) as arrays:
            return not json.loads(arrays["case"].item())["test"].startswith("test/cuda"), path.name

    cases = sorted(folder.iterdir(), key=rank)
    room = MAX_BYTES - measure_folder(bundle)
    with zipfile.ZipFile(bundle / "cases.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for case in cases:
            if case.stat().st_size < room:
                archive.write(case, case.name)
                room -= archive.getinfo(case.name).compress_size + 200  # With its two headers.
        print(f"{bundle} has room for {len(archive.namelist())} of {len(cases)} cases.")


def main(bundle, cases):
    add_scripts(bundle)
    for modules in compile_kernels(), compile_networks("small"), compile_networks("full"):
        add_modules(bundle, modules)
    add_cases(bundle, cases)
    print(f"It takes {measure_folder(bundle) / 2**20:.1f} MiB.")
    if measure_folder(bundle) > MAX_BYTES:
        sys.exit(f"That is over the limit of {MAX_BYTES >> 20} MiB.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
