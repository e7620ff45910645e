"""The GPU's schedules on the simulated GPU, at the sizes where each changes its method."""

import re

import numpy as np
import pytest
import torch
from gpu_check.schedules import SCHEDULES
from models import assert_close, make_inputs, normal, parse, run, run_onnxruntime

import dropforge

pytestmark = pytest.mark.usefixtures("stand_in")
both_ways = pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
TYPES = {"f": "float", "d": "double", "e": "float16", "b": "int8", "B": "uint8", "l": "int64"}


def declare(name, array, symbolic):
    sizes = [f"{name}{axis}" if symbolic else str(size) for axis, size in enumerate(array.shape)]
    return f"{TYPES[array.dtype.char]}[{', '.join(sizes)}] {name}"


def compute(nodes, x, symbolic=False, outputs=None, **weights):
    outputs = outputs or f"{TYPES[x.dtype.char]}[] y"
    model = parse(f"({declare('x', x, symbolic)}) => ({outputs}) {{ {nodes} }}", **weights)
    return run(model, {"x": x}, target="cuda", variants=False)


@both_ways
@pytest.mark.parametrize(
    ("shape", "permutation", "dtype"),
    [
        ((70, 45), (1, 0), "f"),
        ((2, 5, 8, 36), (0, 3, 1, 2), "f"),
        ((2, 72, 1, 3, 24), (2, 0, 3, 4, 1), "e"),
        ((17, 2, 64), (2, 1, 0), "d"),
        ((80, 130), (1, 0), "b"),
    ],
)
def test_transposes(shape, permutation, dtype, symbolic):
    x = (normal(*shape) * 20).astype(dtype)
    nodes = f"t = Transpose<perm={list(permutation)}>(x)  a = Abs(t)  y = Flatten(a)"
    expected = abs(x.transpose(permutation))
    assert_close(compute(nodes, x, symbolic), [expected.reshape(len(expected), -1)], 0)


@both_ways
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1100, 72), (0,)),
        ((3, 700, 2, 24), (1, 2)),
        ((2, 41003), (1,)),
        ((9, 3, 4100), (0, 2)),
        ((301, 5), (1,)),
        ((3, 1001), (0,)),
    ],
)
def test_reductions(shape, axes, symbolic):
    x = normal(*shape) + 1
    found = compute(
        "y = ReduceMean(x, axes)  z = ReduceMax(x, axes)",
        x,
        symbolic,
        "float[] y, float[] z",
        axes=axes,
    )
    mean = x.astype("d").mean(axes, keepdims=True).astype("f")
    assert_close(found, [mean, x.max(axes, keepdims=True)], 1e-6)


@pytest.mark.parametrize(
    ("shape", "symbolic"),
    [
        ((37, 3), False),
        ((5, 772), False),
        ((1, 8193), False),
        ((2, 16388), False),
        ((9, 33), True),
        ((2, 1500), True),
    ],
)
def test_rows_and_their_gradients(shape, symbolic):
    x, weight, target = normal(*shape), normal(shape[1]), normal(*shape, seed=1)
    rows = "n" if symbolic else shape[0]
    # A slice by the input's own shape makes the weight's length symbolic too.
    model = parse(
        f"""(float[{rows}, {"m" if symbolic else shape[1]}] x) => (float[] y) {{
            end = Shape<start=1>(x)  own = Slice(w, start, end)  a = Mul(x, own)
            n = LayerNormalization(a, one)  s = Softmax(n)  l = LogSoftmax(a)  y = Add(s, l) }}""",
        w=weight,
        one=np.ones(1, "f"),
        start=[0],
    )
    options = {"mode": "training", "loss": "mse", "train": ["w"], "target": "cuda"}
    trainer = dropforge.Trainer(dropforge.compile(model, **options))
    loss = trainer.backward({"x": x, "labels": target})

    w = torch.tensor(weight, dtype=torch.float64, requires_grad=True)
    a = torch.tensor(x) * w
    y = torch.nn.functional.layer_norm(a, shape[1:]).softmax(1) + a.log_softmax(1)
    expected = (y - torch.tensor(target)).square().mean()
    expected.backward()
    assert loss == pytest.approx(expected.item(), 1e-5)
    assert_close([trainer.gradients()["w"]], [w.grad.float().numpy()], 1e-4)


@both_ways
@pytest.mark.parametrize(
    ("shape", "axis"), [((37, 6), 1), ((3, 2500), 1), ((2, 9001), 1), ((2, 4200, 4), 1)]
)
def test_prefix_sums(shape, axis, symbolic):
    x = (normal(*shape) * 100).astype("l")
    assert_close(compute("y = CumSum(x, axis)", x, symbolic, axis=axis), [x.cumsum(axis)])


@pytest.mark.parametrize(
    ("shape", "k", "dtype", "symbolic"),
    [
        ((33, 8), 2, "f", False),
        ((2, 1000), 1, "d", False),
        ((2, 9001), 50, "f", False),
        ((1, 9001), 7, "b", True),
        ((2, 300), 40, "B", True),
        ((1, 1030), 1030, "e", False),
        ((3, 21), 21, "l", True),
    ],
)
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_is_stable(shape, k, dtype, symbolic, largest):
    """There are many ties, also with the values that pad the last chunk."""
    x = (normal(*shape) * 40).round().clip(-128, 127).astype("l").astype(dtype)
    if x.dtype.kind == "f":
        x[:, 1::97], x[:, 2::89], x[:, 3::83], x[:, 4::11] = np.nan, np.inf, -np.inf, -0.0
    order = np.unique(x, return_inverse=True)[1].reshape(shape)
    expected = np.argsort(-order if largest else order, kind="stable")[:, :k]
    nodes = f"values, y = TopK<largest={largest}>(x, k)"
    assert_close(compute(nodes, x, symbolic, "int64[] y", k=[k]), [expected])


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
@pytest.mark.parametrize(("rows", "length"), [(3, 8), (90, 1), (20, 132), (40, 35)])
def test_scatters_apply_repeated_indices_in_order(rows, length, reduction):
    x, updates = normal(rows, length), normal(300, length, seed=1)
    indices = np.random.default_rng(0).integers(-rows, rows, (300, 1))
    indices[100:170] = 1
    expected = x.astype("d")
    combine = {"none": lambda _, new: new, "add": np.add, "max": np.maximum}[reduction]
    for [row], update in zip(indices, updates, strict=True):
        expected[row] = combine(expected[row], update)
    nodes = f'y = ScatterND<reduction="{reduction}">(x, indices, updates)'
    found = compute(nodes, x, indices=indices, updates=updates)
    assert_close(found, [expected.astype("f")], floor=1)


@pytest.mark.parametrize(("pool", "combine"), [("MaxPool", np.max), ("AveragePool", np.mean)])
def test_pools_with_large_windows(pool, combine):
    x = normal(2, 3, 18, 30)
    found = compute(f"y = {pool}<kernel_shape=[9, 10], strides=[9, 10]>(x)", x)
    assert_close(found, [combine(x.reshape(2, 3, 2, 9, 3, 10), (3, 5))])


def test_slices_of_a_loop_need_not_be_aligned():
    """Each iteration's 35 elements start 12 bytes further into a vector."""
    model = parse(
        """(float[35] h, float[4, 35] x) => (float[35] last, float[4, 35] y) {
            last, y = Scan<num_scan_inputs=1, body = b (float[35] s, float[35] v)
                => (float[35] next, float[35] out) { next = Add(s, v)  out = Neg(next) }>(h, x) }"""
    )
    inputs = make_inputs(model)
    assert_close(run(model, inputs, target="cuda"), run_onnxruntime(model, inputs))


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_one_launch_updates_all_parameters(optimizer, calls):
    weights = {"a": normal(5, 7), "b": normal(7), "c": normal(7, 33), "d": normal(33)}
    graph = """(float[4, 5] x) => (float[4, 33] y) { h = Gemm(x, a, b)  y = Gemm(h, c, d) }"""
    batch = {"x": normal(4, 5), "labels": normal(4, 33)}
    groups = [{"params": "b", "lr": 0.5}, {"params": "c", "weight_decay": 0.3}]
    parameters = {}
    for target in "cpu", "cuda":
        options = {"mode": "training", "loss": "mse", "optimizer": optimizer, "target": target}
        module = dropforge.compile(parse(graph, **weights), **options)
        trainer = dropforge.Trainer(module, lr=0.01, groups=groups)
        trainer.backward(batch)
        before = calls("cuLaunchKernel")
        trainer.apply()
        parameters[target] = [trainer.parameters()[name] for name in weights]
    assert calls("cuLaunchKernel") == before + 1
    assert_close(parameters["cuda"], parameters["cpu"])


@pytest.mark.parametrize("name", SCHEDULES)
def test_each_schedule_fills_a_quarter_of_an_h100(name):
    """The first stage of a top-k has too little work: a warp for every 32 elements is too few."""
    quarter = 132 * 64 // 4
    schedule = SCHEDULES[name]
    options = schedule.options | {"target": "cuda", "dims": schedule.sizes}
    report = dropforge.compile(parse(schedule.graph), **options).report
    most = max(int(warps) for warps in re.findall(r": \d+ x \d+, or (\d+) warps", report))
    assert most >= (100 if name == "top-k" else quarter)


def test_the_report_gives_the_grids_of_symbolic_sizes_for_an_example():
    model = parse("(float[n, m, 64] x) => (float[] y) { y = Softmax(x) }")
    report = dropforge.compile(model, target="cuda").report
    assert "if m = 128, n = 8;" in report
    assert "softmax_0: 64 x 128, or 256 warps" in report
