"""Replays the numerical suites' runs, against the results that passed on the simulated GPU."""

import io
import json
import math
import sys
import zipfile
from functools import partial

import numpy as np
from c_api import BFLOAT16, HERE, Session, Trainer
from isolation import run_cases
from settings import make_parser, select

TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-9}


def widen(array):
    return (array.view("u2").astype("u4") << 16).view("f") if array.dtype == BFLOAT16 else array


def assert_close(found, expected, least_tolerance):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if found.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected)
        return
    tolerance = max(TOLERANCES[found.itemsize], least_tolerance)
    found, expected = widen(found), widen(expected)
    largest = float(abs(expected[np.isfinite(expected)]).max(initial=1e-2))
    np.testing.assert_allclose(found.astype("d"), expected.astype("d"), 0, tolerance * largest)


def replay(case, data):
    """A session goes through its runs several times, so that the later ones replay CUDA graphs."""
    with np.load(io.BytesIO(data)) as file:
        arrays = dict(file)
    runner = (Trainer if case["trains"] else Session)(arrays["module"].tobytes())
    for _ in range(1 if case["trains"] else 3):
        runner.set_seed(case["seed"], case["stream"])
        for run in case["runs"]:
            found = runner.run({name: arrays[key] for name, key in run["inputs"].items()})
            for ours, key in zip(found, run["outputs"], strict=True):
                assert_close(ours, arrays[key], case["tolerance"])
        if not case["trains"]:
            runner.reset()


def list_cases(shard, shards):
    with zipfile.ZipFile(HERE / "cases.zip") as archive:
        for name in archive.namelist()[shard::shards]:
            data = archive.read(name)
            with np.load(io.BytesIO(data)) as arrays:
                case = json.loads(arrays["case"].item())
            yield f"{case['test']} ({name})", partial(replay, case, data)


if __name__ == "__main__":
    parser = make_parser()
    parser.add_argument("shard", type=int)
    parser.add_argument("shards", type=int)
    parser.add_argument("--budget", type=float, default=math.inf)
    arguments = parser.parse_args()
    cases = select(list_cases(arguments.shard, arguments.shards), arguments)
    sys.exit(not run_cases(cases, budget=arguments.budget))
