"""Sessions of ONNX Runtime that have Dropforge's plugin."""

import json
import os
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from models import assert_close, parse

from dropforge import onnxruntime_ep

NAME = onnxruntime_ep.get_ep_name()
FELL_BACK = "leaves runs like this one to ONNX Runtime"


def parse_with_ml(graph, **weights):
    """A model that may use `ai.onnx.ml`, which only ONNX Runtime has."""
    model = parse(graph, **weights)
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    return model


def to_source(model):
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else model


def open_session(model, settings=None, **options):
    """The keywords are the provider's options."""
    onnxruntime_ep.register()
    options = {"cache": os.environ["DROPFORGE_TEST_CACHE"]} | options
    providers = [(NAME, {name: str(value) for name, value in options.items()})]
    session = onnxruntime.InferenceSession(to_source(model), settings, providers, enable_fallback=0)
    assert session.get_providers()[0] == NAME
    return session


def run_plain(model, feed):
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(to_source(model), providers=providers).run(None, feed)


def assert_same(found, expected, tolerance=1e-5):
    """Compares outputs, which may also be strings, sequences and maps."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        assert_same(np.array([*found.values()]), np.array([*expected.values()]), tolerance)
    elif isinstance(expected, list):
        for ours, theirs in zip(found, expected, strict=True):
            assert_same(ours, theirs, tolerance)
    elif expected is None or expected.dtype == object:
        np.testing.assert_array_equal(found, expected)
    else:
        assert_close([found], [expected], tolerance)


def run_and_count(model, feeds, settings=None, **options):
    """The outputs for each feed, and how often each op ran in all, as ONNX Runtime's profiler saw
    it. A partition counts as the op "Dropforge"."""
    with tempfile.TemporaryDirectory() as folder:
        settings = settings or onnxruntime.SessionOptions()
        settings.enable_profiling, settings.profile_file_prefix = True, f"{folder}/profile"
        session = open_session(model, settings, **options)
        outputs = [session.run(None, feed) for feed in feeds]
        events = json.loads(Path(session.end_profiling()).read_text())
    kernels = [event["args"] for event in events if event["name"].endswith("_kernel_time")]
    return outputs, Counter("Dropforge" if x["provider"] == NAME else x["op_name"] for x in kernels)


def check_plugin(model, *feeds, settings=None, **options):
    """The plugin must not change the outputs. Gives the counts of `run_and_count`."""
    outputs, counts = run_and_count(model, feeds, settings, **options)
    assert_same(outputs, [run_plain(model, feed) for feed in feeds])
    return counts
