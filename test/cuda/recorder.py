"""A pytest plugin that saves each test's modules, inputs and results, for the GPU bundle."""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest

import dropforge

MAX_RUNS, MAX_BYTES = 3, 300_000


class Case:
    """A module, and the inputs and outputs of its first few runs."""

    def __init__(self, module, trains, seed, stream):
        self.arrays = {"module": np.fromfile(module, np.uint8)}
        self.description = {"trains": trains, "seed": seed, "stream": stream, "runs": []}

    def store(self, value):
        array, key = np.array(value, order="C"), str(len(self.arrays))
        is_bfloat16 = array.dtype.name == "bfloat16"
        self.arrays[key] = array.view("V2") if is_bfloat16 else array
        return key

    def add_run(self, inputs, outputs):
        if len(self.description["runs"]) < MAX_RUNS:
            stored = {name: self.store(value) for name, value in inputs.items()}
            self.description["runs"].append(
                {"inputs": stored, "outputs": [*map(self.store, outputs)]}
            )

    def save(self, test):
        """Writes the case, unless it is too large or one with the same module exists."""
        name = hashlib.sha256(self.arrays["module"]).hexdigest()[:16]
        path = Path(os.environ["DROPFORGE_CASES"]) / f"{name}.npz"
        size = sum(array.nbytes for array in self.arrays.values())
        if self.description["runs"] and size < MAX_BYTES and not path.exists():
            np.savez(path, case=json.dumps({**self.description, "test": test}), **self.arrays)


@pytest.fixture(autouse=True)
def record(request, monkeypatch):
    cases = []

    class Session(dropforge.Session):
        def __init__(self, module, threads=None, seed=None, stream=0, **weights):
            super().__init__(module, threads, seed, stream, **weights)
            self.case = Case(module, False, self.seed, stream)
            if not weights:  # The bundle opens no session on a module that trains.
                cases.append(self.case)

        def _run(self, what, inputs):
            outputs = super()._run(what, inputs)
            # The GPU's machine may lack ml_dtypes, which has the types of 8 bits or less.
            arrays = [*map(np.asarray, inputs.values()), *outputs]
            if all(array.itemsize > 1 or array.dtype.isbuiltin == 1 for array in arrays):
                self.case.add_run(inputs, outputs)
            return outputs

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

    monkeypatch.setattr(dropforge, "Session", Session)
    monkeypatch.setattr(dropforge, "Trainer", Trainer)
    yield
    for case in cases:
        case.save(request.node.nodeid)
