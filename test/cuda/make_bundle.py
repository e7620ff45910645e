"""Fills the bundle's folder: the checks, the recorded cases, and the modules that are timed."""

import io
import shutil
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import torch
from gpu_check import peers
from models import parse
from networks import compile_for_cuda, dropout, stacked

MAX_BYTES = 48 << 20


def export(make, shape, axes, *, training=False):
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            peers.build(make).train(training), torch.zeros(shape), file, input_names=["x"],
            dynamic_axes={"x": axes}, dynamo=False, opset_version=17, do_constant_folding=False,
            training=torch.onnx.TrainingMode.PRESERVE,
        )  # fmt: skip
    return file.getvalue()


def compile_modules():
    image = (2, 3, 32, 32), {0: "batch", 2: "height", 3: "width"}
    tokens = (2, 8, 256), {0: "batch", 1: "length"}
    ones = parse(
        """(float[n, 1] x) => (float y) {
            h = Mul(x, w)  d = Dropout(h)  y = ReduceMean<keepdims=0>(d) }""",
        w=np.ones(500, "f"),
    )
    models = {
        "convolutional": (export(peers.convolutional, *image), None),
        "transformer": (export(peers.transformer, *tokens), None),
        "training": (export(peers.convolutional, *image, training=True), "cross-entropy"),
        "stack": (stacked(directions=2, dtype=np.float64), "mse"),
        "ones-cudnn": (ones, "output:y"),
    }
    return {
        **{
            name: compile_for_cuda(model, mode="training" if loss else "inference", loss=loss)
            for name, (model, loss) in models.items()
        },
        "mask": compile_for_cuda(dropout(), mode="training"),
        "ones-generated": compile_for_cuda(
            ones, mode="training", loss="output:y", cudnn_dropout=False
        ),
    }


def main(bundle, cases):
    for source in (Path(__file__).parent / "gpu_check").glob("*.py"):
        shutil.copy(source, bundle / ("run" if source.name == "run.py" else source.name))
    with zipfile.ZipFile(bundle / "cases.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for case in cases.iterdir():
            archive.write(case, case.name)
    for name, module in compile_modules().items():
        module.save(bundle / f"{name}.so")
    size = sum(path.stat().st_size for path in bundle.iterdir())
    print(f"{bundle} holds {len(list(cases.iterdir()))} cases, in {size / 2**20:.1f} MiB.")
    if size > MAX_BYTES:
        sys.exit(f"That is over the limit of {MAX_BYTES >> 20} MiB.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
