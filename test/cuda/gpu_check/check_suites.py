"""Replays the numerical suites' runs, against the results that passed on the simulated GPU."""

import json
import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
from c_api import BFLOAT16, HERE, Session, Trainer
from isolation import run_cases

TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-9}


def widen(array):
    return (array.view("u2").astype("u4") << 16).view("f") if array.dtype == BFLOAT16 else array


def assert_close(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if found.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected)
        return
    tolerance, found, expected = TOLERANCES[found.itemsize], widen(found), widen(expected)
    largest = float(abs(expected[np.isfinite(expected)]).max(initial=1e-2))
    np.testing.assert_allclose(found.astype("d"), expected.astype("d"), 0, tolerance * largest)


def replay(case, path):
    with np.load(path) as arrays:
        arrays["module"].tofile(module := path.with_suffix(".so"))
        kind = Trainer if case["trains"] else Session
        runner = kind(module, case["seed"], case["stream"])
        for run in case["runs"]:
            found = runner.run({name: arrays[key] for name, key in run["inputs"].items()})
            for ours, key in zip(found, run["outputs"], strict=True):
                assert_close(ours, arrays[key])


def main(shard, shards):
    cases = []
    with zipfile.ZipFile(HERE / "cases.zip") as archive, tempfile.TemporaryDirectory() as folder:
        for name in sorted(archive.namelist())[shard::shards]:
            path = Path(archive.extract(name, folder))
            with np.load(path) as arrays:
                case = json.loads(arrays["case"].item())
            cases.append((f"{case['test']} ({name})", partial(replay, case, path)))
        return not run_cases(cases)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
