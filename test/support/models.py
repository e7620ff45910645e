"""Small models from ONNX's text syntax, and comparisons with references."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import dropforge

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DROPFORGE_BUILD_DIR", ROOT / "build"))
STAND_IN = BUILD / "test" / "stand-in.so"

# Values for `tiles_for`: this CPU's register tiles, and those for the widest and the narrowest
# vectors. The option changes only the tile sizes, so any x86 machine can run all three.
TILES = [None, "x86-64-v4", "x86-64"] if platform.machine() == "x86_64" else [None]


def parse(graph, opset=21, **weights):
    """`graph` is `(inputs) => (outputs) { nodes }`, and the keywords are its initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {graph}')
    if "com.microsoft." in graph:
        model.opset_import.add(domain="com.microsoft", version=1)
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def branch(then, otherwise, output="float[] r"):
    return f"""If(c) <then_branch = t () => ({output}) {{ {then} }},
                      else_branch = e () => ({output}) {{ {otherwise} }}>"""


def loop(inputs, arguments, results, body):
    return f"""Loop({inputs}) <body = b (int64 i, bool go, {arguments}) => (bool on, {results})
        {{ {body} }}>"""


def normal(*shape, seed=0, dtype=np.float32):
    """Standard normal values, which depend only on the seed and the shape."""
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def make_inputs(model, **sizes):
    """Random values for each input: normal floats, small integers, or booleans."""
    inputs = {}
    for seed, value in enumerate(model.graph.input):
        tensor = value.type.tensor_type
        shape = [
            sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim
        ]
        dtype, values = (
            helper.tensor_dtype_to_np_dtype(tensor.elem_type),
            normal(*shape, seed=seed + 1),
        )
        scaled = {"b": values > 0, "i": values * 8, "u": abs(values) * 8}.get(dtype.kind, values)
        inputs[value.name] = np.asarray(scaled).astype(dtype)
    return inputs


def run(model, inputs, threads=2, seed=None, **options):
    session = dropforge.Session(dropforge.compile(model, **options), threads=threads, seed=seed)
    return session.run(None, inputs)


def run_onnxruntime(model, inputs):
    """Runs ONNX Runtime with its rewrites off, since those make it wrong on odd graphs."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.x64quantprecision", "1")
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, inputs)


def find_typical_sizes(expected):
    """For each element, the size of the values around it, as an array that broadcasts.

    That is the least of several medians of finite, nonzero magnitudes: over the whole tensor, and
    along each axis through the element. A median ignores outliers, and the least of them follows
    a row or a channel that is small as a whole. A line of under 8 such values is left out, since
    its median may be small by chance.
    """
    sizes = np.where(np.isfinite(expected), abs(expected), 0)
    if not sizes.any():
        return 0.0
    typical = np.median(sizes[sizes > 0])
    for axis in range(sizes.ndim):
        counts = np.count_nonzero(sizes, axis, keepdims=True)
        middle = sizes.shape[axis] - 1 - counts // 2  # The zeros are sorted first.
        medians = np.take_along_axis(np.sort(sizes, axis), middle, axis)
        typical = np.where(counts >= 8, np.minimum(typical, medians), typical)
    return typical


def assert_close(found, expected, tolerance=1e-5, floor=0):
    """Compares two lists of arrays. Shapes, types, integers, infinities and NaNs must be equal.

    Each float may be off by `tolerance` times the sum of its own size and the typical size around
    it. The second term allows for cancellation: a sum that lands near zero keeps the rounding error
    of its terms. Where the terms are known to be larger than the results show, `floor` gives their
    size.
    """
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
            continue
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        slack = tolerance * np.maximum(find_typical_sizes(theirs), floor)
        is_wrong = ~np.isclose(ours, theirs, tolerance, slack, equal_nan=True)
        if is_wrong.any():
            at = tuple(np.argwhere(is_wrong)[0].tolist())
            allowed = (tolerance * abs(theirs) + slack)[at]
            raise AssertionError(
                f"{is_wrong.sum()} of the {theirs.size} elements of array {number} differ. The "
                f"first, at {at}, is {ours[at]:.9g} and not {theirs[at]:.9g} +/- {allowed:.2g}"
            )


def assert_close_by_pixel(found, expected, tolerance=2e-4):
    """Compares two images, relative to the largest finite value among each pixel's channels."""
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~is_finite], expected[~is_finite])
    found, expected = np.where(is_finite, found, 0), np.where(is_finite, expected, 0)
    excess = abs(found - expected) - tolerance * abs(expected).max(1, keepdims=True)
    assert excess.max() <= 0


def convolve(x, w):
    """A 2-D convolution in float64, whose padding keeps the image's size."""
    taps, groups = w.shape[2], x.shape[1] // w.shape[1]
    padded = np.pad(x.astype(np.float64), [(0, 0)] * 2 + [(taps // 2, taps // 2)] * 2)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (taps, taps), (2, 3))
    with np.errstate(all="ignore"):
        parts = [
            np.tensordot(part, filters.astype(np.float64), ([1, 4, 5], [1, 2, 3]))
            for part, filters in zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
        ]
    return np.concatenate(parts, -1).transpose(0, 3, 1, 2)


def check(model, *sizes, tolerance=1e-5, floor=0, **options):
    """One module must match ONNX Runtime at each set of sizes for the symbolic dimensions."""
    module = dropforge.compile(model, **options)
    session = dropforge.Session(module, threads=2)
    for values in sizes or [{}]:
        inputs = make_inputs(model, **values)
        assert_close(session.run(None, inputs), run_onnxruntime(model, inputs), tolerance, floor)
    return module


def compare(model, *feeds, tolerance=1e-5, floor=0, reference=run_onnxruntime, **options):
    """One module must match the reference on each feed, with the rewrites and without them."""
    expected = [reference(model, feed) for feed in feeds]
    for optimize in (True, False):
        session = dropforge.Session(dropforge.compile(model, optimize=optimize, **options), 2)
        for feed, outputs in zip(feeds, expected, strict=True):
            assert_close(session.run(None, feed), outputs, tolerance, floor)


def run_reference(model, inputs):
    """ONNX's own implementation in NumPy, for what ONNX Runtime lacks."""
    return [np.asarray(output) for output in ReferenceEvaluator(model).run(None, inputs)]


def node_test_models():
    """The name and the model of each of ONNX's node tests that is small."""
    for path in sorted(Path(onnx.__file__).parent.glob("backend/test/data/node/*/model.onnx")):
        if path.stat().st_size < 4096:
            yield path.parent.name, onnx.load(path)


def ints(*values):
    return np.array(values, np.int64)


def assemble(model, **options):
    """Checks that ptxas, NVIDIA's assembler, accepts the model's PTX."""
    run_ptxas(dropforge.compile(model, target="cuda", gpu_arch="sm_90", emit="ptx", **options))


def run_ptxas(ptx):
    ptxas = shutil.which("ptxas") or "/usr/local/cuda/bin/ptxas"
    subprocess.run([ptxas, "-arch=sm_90", "-o", os.devnull, ptx], check=True)


def command(name, *arguments, **options):
    """Runs one of the programs, and captures its output."""
    line = [BUILD / "bin" / name, *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False, **options)
