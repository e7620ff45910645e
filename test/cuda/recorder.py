"""A pytest plugin that saves each test's modules, inputs and results, for the GPU bundle.

A test becomes a case of the bundle just by running a module for cuda through `dropforge.compile`,
and `dropforge.Session` or `dropforge.Trainer`. Runs that a GPU could not repeat are left out.
"""

import hashlib
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

import dropforge

MAX_RUNS, MAX_BYTES, MAX_BYTES_FOR_CUDA_TESTS = 3, 300_000, 2_000_000
# Where a module rounds to fewer bits than its outputs have, a GPU's libraries round differently
# from the stand-in's. These errors are relative to an output's largest element.
TF32_TOLERANCE, HALF_TOLERANCE = 5e-3, 4e-2
OPTIONS = {}
"""The options that each module was compiled with, by its path."""


def is_repeatable(module):
    """cuDNN's masks depend on the GPU, and the bundle's GPU is an sm_90."""
    target = re.search(r"cuda \(sm_(\d+)", getattr(module, "report", ""))
    return target and int(target[1]) <= 90 and "cuDNN dropout states" not in module.report


def find_tolerance(options):
    if options.get("precision") in ("bfloat16", "float16"):
        return HALF_TOLERANCE
    return TF32_TOLERANCE if options.get("tf32") else 0


class Case:
    """A module, and the inputs and outputs of its first few runs."""

    def __init__(self, module, trains, seed, stream):
        self.is_open = is_repeatable(module)
        self.arrays = {"module": np.fromfile(module, np.uint8)}
        self.description = {
            "trains": trains, "seed": seed, "stream": stream, "runs": [],
            "tolerance": find_tolerance(OPTIONS.get(os.fspath(module), {})),
        }  # fmt: skip

    def store(self, value):
        array, key = np.array(value, order="C"), str(len(self.arrays))
        is_bfloat16 = array.dtype.name == "bfloat16"
        self.arrays[key] = array.view("V2") if is_bfloat16 else array
        return key

    def add_run(self, inputs, outputs):
        """A run that is left out ends the case, since the later ones may depend on it."""
        # The GPU's machine may lack ml_dtypes, which has the types of 8 bits or less.
        self.is_open = (
            self.is_open
            and len(self.description["runs"]) < MAX_RUNS
            and not {"STAND_IN_FAULT", "STAND_IN_PLANS_ONLY"} & os.environ.keys()
            and all(
                isinstance(array, np.ndarray | np.generic)
                and (array.itemsize > 1 or array.dtype.isbuiltin == 1)
                for array in [*inputs.values(), *outputs]
            )
        )
        if self.is_open:
            stored = {name: self.store(value) for name, value in inputs.items()}
            self.description["runs"].append(
                {"inputs": stored, "outputs": [*map(self.store, outputs)]}
            )

    def save(self, test):
        """Writes the case, unless it is too large or one with the same module exists."""
        name = hashlib.sha256(self.arrays["module"]).hexdigest()[:16]
        path = Path(os.environ["DROPFORGE_CASES"]) / f"{name}.npz"
        size = sum(array.nbytes for array in self.arrays.values())
        limit = MAX_BYTES_FOR_CUDA_TESTS if test.startswith("test/cuda") else MAX_BYTES
        if self.description["runs"] and size < limit and not path.exists():
            np.savez(path, case=json.dumps({**self.description, "test": test}), **self.arrays)


def end_case(method):
    """Wraps a method that changes what later runs give, in a way that a case cannot describe."""

    def wrapper(self, *arguments, **keywords):
        self.case.is_open = False
        return method(self, *arguments, **keywords)

    return wrapper


@pytest.fixture(autouse=True)
def record(request, monkeypatch):
    cases, compile_model = [], dropforge.compile

    def compile_and_remember(*arguments, **options):
        module = compile_model(*arguments, **options)
        OPTIONS[os.fspath(module)] = {name: options.get(name) for name in ("precision", "tf32")}
        return module

    class Session(dropforge.Session):
        def __init__(self, module, threads=None, seed=None, stream=0, **keywords):
            super().__init__(module, threads, seed, stream, **keywords)
            self.case = Case(module, False, self.seed, stream)
            # The bundle opens no session on a module that trains.
            if not (keywords.get("checkpoint") or keywords.get("untrained")):
                cases.append(self.case)

        def run(self, output_names, input_feed, *arguments, **keywords):
            outputs = super().run(output_names, input_feed, *arguments, **keywords)
            if output_names:
                self.case.is_open = False
            self.case.add_run(input_feed, outputs)
            return outputs

        reset = end_case(dropforge.Session.reset)
        rewind = end_case(dropforge.Session.rewind)
        set_state = end_case(dropforge.Session.set_state)

    class Trainer(dropforge.Trainer):
        """Only a first backward pass from the module's own weights is recorded."""

        def __init__(self, module, *arguments, stream=0, **options):
            super().__init__(module, *arguments, stream=stream, **options)
            self.case, self.start = Case(module, True, self.seed, stream), self.parameters()

        def backward(self, batch, scale=1.0):
            case, self.case = self.case, None
            is_first = case and scale == 1 and self.step_count == 0
            is_first = is_first and all(
                np.array_equal(value, self.start[name]) for name, value in self.parameters().items()
            )
            loss = super().backward(batch, scale)
            if is_first:
                case.add_run(batch, [np.float32(loss), *self.gradients().values()])
                cases.append(case)
            return loss

    monkeypatch.setattr(dropforge, "compile", compile_and_remember)
    monkeypatch.setattr(dropforge, "Session", Session)
    monkeypatch.setattr(dropforge, "Trainer", Trainer)
    yield
    for case in cases:
        case.save(request.node.nodeid)
