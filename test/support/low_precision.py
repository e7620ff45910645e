"""What the tests of low precision share: the CPUs to compile for, and models with many outputs."""

import platform
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from models import assert_close, normal, run_onnxruntime
from onnx import helper, numpy_helper

import dropforge

U8, I8, U4, I4 = np.uint8, np.int8, ml_dtypes.uint4, ml_dtypes.int4
F32, F16, BF16 = np.float32, np.float16, ml_dtypes.bfloat16

# These heights reach the kernels for a few rows, and whole and partial register tiles.
ROWS = [0, 1, 2, 3, 5, 7, 45]


def list_cpus():
    """Options that reach each microkernel that this machine can run, and the twins of the rest."""
    cpus = {"native": {}}
    if platform.machine() != "x86_64":
        return cpus
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {
        "x86-64-v3": {"avx2"},
        "x86-64-v4": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
        "alderlake": {"avx2", "avx_vnni"},
    }
    cpus |= {cpu: {"cpu": cpu} for cpu in needs if needs[cpu] <= flags}
    for cpu in ("znver4", "haswell", "neoverse-n1"):
        cpus[f"twin-of-{cpu}"] = {"cpu": "x86-64", "tiles_for": cpu}
    return cpus


CPUS = list_cpus()
FALLBACK = {"fallback": {"optimize": False}}
UNPACKED = {"unpacked": {"prepack": False, "guard_pages": True}}


def select_cpus(*names):
    return {name: CPUS[name] for name in names if name in CPUS}


def with_options(configurations):
    return pytest.mark.parametrize("options", configurations.values(), ids=configurations)


# A test of a microkernel or a layout runs in every configuration. A test of the code around those
# runs for each vector width, and a test of a rewrite needs only one CPU.
in_every_configuration = with_options(CPUS | UNPACKED | FALLBACK)
for_each_vector_width = with_options(
    select_cpus("native", "x86-64-v3", "twin-of-neoverse-n1") | FALLBACK
)
with_and_without_rewrites = with_options({"native": {"guard_pages": True}} | FALLBACK)


def noise(dtype, *shape, seed=0, limit=None):
    """Uniform integers over the type's whole range, or of a magnitude up to `limit`."""
    info = ml_dtypes.iinfo(dtype)
    low, high = (info.min, info.max) if limit is None else (max(-limit, info.min), limit)
    random = np.random.default_rng([seed, *shape])
    return np.asarray(random.integers(low, min(high, info.max) + 1, shape)).astype(dtype)


def draw_scales(*shape, dtype=F32):
    return np.asarray(np.random.default_rng(shape).uniform(0.005, 0.03, shape)).astype(dtype)


def draw_powers_of_two(exponent, *shape):
    """Scales around 2^exponent. Such scales round nothing, so every order of ops gives one code."""
    return np.asarray(2.0 ** (exponent + noise(I8, *shape, limit=1)), F32)


class Graph:
    """Builds one model from many cases, since a compilation costs far more than a run."""

    def __init__(self):
        self.nodes, self.inputs, self.outputs, self.initializers = [], [], [], []

    def input(self, name, dtype, *shape):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def constant(self, value, name=None):
        name = name or f"c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def add(self, op, *inputs, name=None, results=1, **attributes):
        """Adds a node, and returns its result. An input is a name, a constant, or None if absent.

        An op whose name starts with "ms." is in the domain com.microsoft.
        """
        name = name or f"t{len(self.nodes)}"
        inputs = [
            x if isinstance(x, str) else "" if x is None else self.constant(x) for x in inputs
        ]
        outputs = [name, *(f"{name} {number}" for number in range(1, results))]
        domain = "com.microsoft" if op.startswith("ms.") else ""
        self.nodes.append(
            helper.make_node(
                op.removeprefix("ms."), inputs, outputs, name, None, domain, **attributes
            )
        )
        return outputs if results > 1 else name

    def output(self, name, op, *inputs, **attributes):
        """Adds a node whose results are outputs. A failure quotes `name`."""
        self.add(op, *inputs, name=name, **attributes)
        self.outputs += self.nodes[-1].output
        return name

    def build(self, opset=21):
        outputs = map(helper.make_empty_tensor_value_info, self.outputs)
        graph = helper.make_graph(self.nodes, "g", self.inputs, outputs, self.initializers)
        opsets = {"": opset} | {node.domain: 1 for node in self.nodes if node.domain}
        imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
        return helper.make_model(graph, ir_version=10, opset_imports=imports)


def draw_feed(model, **sizes):
    """Normal floats, booleans, 8-bit integers over their whole range, and indices within +/-9."""
    feed = {}
    for seed, value in enumerate(model.graph.input, 1):
        tensor = value.type.tensor_type
        shape = [sizes[d.dim_param] if d.dim_param else d.dim_value for d in tensor.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if dtype.kind in "iu":
            values = noise(dtype, *shape, seed=seed, limit=9 if dtype.itemsize > 1 else None)
        else:
            values = normal(*shape, seed=seed)
        feed[value.name] = np.asarray(values > 0 if dtype.kind == "b" else values).astype(dtype)
    return feed


def assert_within_one_level(found, expected):
    """Codes may differ where float rounding crosses a tie, which is rare. Floats must be close."""
    for ours, theirs in zip(found, expected, strict=True):
        if theirs.dtype.kind not in "iu":
            assert_close([ours], [theirs])
            continue
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours.astype(int), theirs.astype(int), rtol=0, atol=1)
        assert np.count_nonzero(ours != theirs) <= 1 + theirs.size / 20


def assert_close_for_type(found, expected):
    """Allows a float32 the rounding of its sum, and a half float that of its operands."""
    for ours, theirs in zip(found, expected, strict=True):
        tolerance = {"float16": 3e-3, "bfloat16": 2e-2}.get(theirs.dtype.name, 3e-5)
        assert_close([ours], [theirs], tolerance)


def check_outputs(model, feeds, options, reference=run_onnxruntime, compare=assert_close_for_type):
    """One module must match the reference on each feed. A failure lists the outputs that differ."""
    module = dropforge.compile(model, **options)
    session, failures = dropforge.Session(module, threads=2), {}
    for feed in feeds:
        results = session.run(None, feed), reference(model, feed)
        for output, found, expected in zip(model.graph.output, *results, strict=True):
            try:
                compare([found], [expected])
            except AssertionError as error:
                failures.setdefault(output.name, f"'{output.name}' {expected.shape}: {error}")
    assert not failures, "\n".join(failures.values())
    return module
