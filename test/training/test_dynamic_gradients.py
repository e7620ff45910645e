"""The gradients of indexing, sampling and control flow, against finite differences."""

import numpy as np
import pytest
from finite_differences import between, check_each, check_gradients
from models import assert_close, ints, normal, parse, run_onnxruntime

import dropforge

pytestmark = pytest.mark.usefixtures("target")


def test_running_totals():
    ops = [
        f"{op}<exclusive={exclusive}, reverse={reverse}>(a, axis)"
        for op in ("CumSum", "CumProd")
        for exclusive, reverse in ((0, 0), (1, 1))
    ]
    a = between(0.5, 1.5, 2, 5, 3)
    a[0, 2] = 0
    check_each(ops, {"a": a, "axis": np.int64(1)}, opset=26)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "min", "max"])
def test_scatters_with_repeated_indices(reduction):
    updates = between(-2, 2, 4, 3)
    updates[0, 0] = 0
    ops = [f'Scatter{form}<reduction="{reduction}">(a, {index}, u)'
           for form, index in (("Elements", "i"), ("ND", "j"))]  # fmt: skip
    rows = ints(1, -1, 1, 2)
    check_each(
        ops, {"a": (5, 3), "u": updates, "i": rows.repeat(3).reshape(4, 3), "j": rows[:, None]}
    )


def test_selections():
    nodes = """
        best, unused = TopK<axis=0>(a, k)  positive = Greater(x, zero)
        kept = Compress<axis=1>(best, positive)  once = Unique(b)
        p = ReduceSumSquare(kept)  y = Mul(p, once)"""
    weights = {"a": (6, 7), "b": (4,), "k": ints(3), "zero": np.float64(0)}
    assert check_gradients(nodes, weights, "double[7] x") == {"a", "b"}


def test_labels_must_match_an_output_of_data_dependent_size():
    nodes = "positive = Greater(x, zero)  m = Mul(x, a)  y = Compress(m, positive)"
    weights = {"a": (1,), "zero": np.float64(0)}
    check_gradients(nodes, weights, "double[n] x", [{"n": 9}, {"n": 30}])
    model = parse(f"(double[n] x) => (double[] y) {{ {nodes} }}", a=np.ones(1), zero=np.float64(0))
    trainer = dropforge.Trainer(dropforge.compile(model, mode="training", loss="mse"))
    batch = {"x": np.array([1.0, -1, 3]), "labels": np.zeros(2)}
    with pytest.raises(dropforge.Error, match=r"labels must match the output.*they are 3 and 2"):
        trainer.step(batch | {"labels": np.zeros(3)})
    assert trainer.measure(batch).loss == trainer.step(batch) == 5


def test_contractions_and_transforms():
    ops = [
        'Einsum<equation="bij,bkj,k->bi">(a, a, v)', 'Einsum<equation="...ii">(a)', "Det(a)",
        "LRN<size=3, alpha=0.5>(a)", "LpPool<kernel_shape=[2], p=3>(a)", "GlobalLpPool(a)",
        "ReverseSequence<batch_axis=0, time_axis=1>(a, lengths)", "TensorScatter(a, row, lengths)",
    ]  # fmt: skip
    check_each(ops, {"a": (2, 4, 4), "v": (4,), "lengths": ints(3, 1), "row": (2, 1, 4)}, opset=24)
    ops = ["DFT(a)", "DFT<inverse=1, onesided=1>(a)", "STFT<onesided=0>(a, step, w)"]
    check_each(ops, {"a": (1, 72, 2), "step": np.int64(20), "w": (8,)})


def test_sampling():
    ops = [
        f'GridSample<mode="{mode}", padding_mode="{padding}">(a, g)'
        for mode, padding in (("linear", "zeros"), ("cubic", "border"), ("linear", "reflection"))
    ]
    check_each(ops, {"a": (2, 2, 4, 5), "g": between(-1.4, 1.4, 2, 3, 2, 2)})
    ops = [
        "RoiAlign<output_height=2, output_width=2>(a, box, i)", "DeformConv(a, w, o, , m)",
        'Resize<mode="cubic", antialias=1>(a, , , s)',
    ]  # fmt: skip
    weights = {
        "a": (1, 2, 4, 5), "box": np.array([[0.3, 0.6, 4.1, 3.2]]), "i": ints(0), "w": (3, 2, 2, 2),
        "o": (1, 8, 3, 4), "m": (1, 4, 3, 4), "s": ints(1, 2, 3, 2),
    }  # fmt: skip
    check_each(ops, weights)


def test_unpooling_and_folding():
    nodes = """
        p, i = MaxPool<kernel_shape=[2], strides=[2]>(a)
        u = MaxUnpool<kernel_shape=[2], strides=[2]>(p, i)  y = Col2Im(u, image, block)"""
    check_gradients(nodes, {"a": (2, 6, 4), "image": ints(6), "block": ints(3)})


def test_rotary_embedding():
    weights = {"a": (1, 2, 3, 6), "c": (5, 2), "s": (5, 2), "p": ints(4, 0, 2)[None]}
    check_each(["RotaryEmbedding<rotary_embedding_dim=4>(a, c, s, p)"], weights, opset=23)


def test_a_branch_and_the_other():
    nodes = """
        n = Size(x)  long = Greater(n, two)  h = Mul(x, a)
        y = If(long) <
            then_branch = t () => (double[] u) { m = MatMul(h, w)  u = Tanh(m) },
            else_branch = e () => (double[] v) { v = Mul(h, h) }>"""
    weights = {"a": (2,), "w": (2, 2), "two": np.int64(2)}
    check_gradients(nodes, weights, "double[n, 2] x", [{"n": 1}, {"n": 3}])


LOOP = """
    n = Shape<end=1>(x)  last = Sub(n, one)
    h, all = Loop(last, true, h0) <body = b (int64 i, bool go, double[] s)
        => (bool on, double[] t, double[] o) {
        row = Gather(x, i)  m = MatMul(s, w)  d = Dropout(m)  z = Add(d, row)  t = Tanh(z)
        o = Mul(t, a)  on = Identity(go) }>
    total = ReduceSum(all, zero)  y = Add(total, h)"""


def test_a_loop_with_dropout_of_any_number_of_steps():
    weights = {
        "h0": (1, 3),
        "w": (3, 3),
        "a": (3,),
        "one": ints(1),
        "zero": ints(0),
        "true": np.True_,
    }
    sizes = [{"n": 1}, {"n": 2}, {"n": 6}]
    assert check_gradients(LOOP, weights, "double[n, 3] x", sizes) == {"h0", "w", "a"}


def test_a_scan_with_a_branch_inside():
    nodes = """
        h, all = Scan(h0, x) <num_scan_inputs=1, scan_input_directions=[1],
            body = b (double[] s, double[] row) => (double[] t, double[] o) {
                sum = ReduceSum<keepdims=0>(row)  up = Greater(sum, zero)
                t = If(up) <then_branch = p () => (double[] u) { u = MatMul(s, w) },
                            else_branch = q () => (double[] v) { v = Add(s, row) }>
                o = Sin(t) }>
        y = Add(all, h)"""
    weights = {"h0": (3,), "w": (3, 3), "zero": np.float64(0)}
    check_gradients(nodes, weights, "double[n, 3] x", [{"n": 1}, {"n": 7}])


def test_a_recurrent_layer_inside_a_loop():
    nodes = """
        n = Size(x)
        y = Loop(n, , h) <body = b (int64 i, bool go, double[] s) => (bool on, double[] t) {
            all, t = GRU<hidden_size=2>(a, w, r, , , s)  on = Identity(go) }>"""
    weights = {"h": (1, 1, 2), "a": (3, 1, 4), "w": (1, 6, 4), "r": (1, 6, 2)}
    assert len(check_gradients(nodes, weights, "double[n] x", [{"n": 2}])) == 4


def test_a_loop_over_parts_of_different_sizes():
    nodes = """
        p = MatMul(x, w)  parts = SplitToSequence(p, two)  n = SequenceLength(parts)
        total = Loop(n, , h) <body = b (int64 i, bool go, double[] s) => (bool on, double[] t) {
            part = SequenceAt(parts, i)  e = Tanh(part)  m = ReduceMean(e, zero)  z = Mul(s, m)
            t = Add(z, s)  on = Identity(go) }>
        more = SequenceInsert(parts, a, n)  all = ConcatFromSequence<axis=0>(more)
        y = Mul(all, total)"""
    weights = {"w": (3, 2), "h": (1, 2), "a": (3, 2), "two": np.int64(2), "zero": ints(0)}
    assert len(check_gradients(nodes, weights, "double[n, 3] x", [{"n": 5}])) == 3


def test_a_loop_whose_shapes_change_has_no_gradient():
    graph = """(int64 n) => (float[] y) {
        y = Loop(n, , a) <body = b (int64 i, bool go, float[] s) => (bool on, float[] t) {
            t = Concat<axis=0>(s, s)  on = Identity(go) }> }"""
    with pytest.raises(dropforge.Error, match=r"\(Loop\): it has no gradient, since the shape"):
        dropforge.compile(parse(graph, a=normal(2)), mode="training", loss="mse")


def test_an_export_keeps_subgraphs_and_turns_their_dropout_off(tmp_path):
    weights = {
        "h0": normal(1, 3),
        "w": normal(3, 3),
        "a": normal(3),
        "one": ints(1),
        "zero": ints(0),
    }
    graph = f"(float[n, 3] x) => (float[] y) {{ {LOOP.replace('double', 'float')} }}"
    module = dropforge.compile(parse(graph, true=np.True_, **weights), mode="training", loss="mse")
    trainer, feed = dropforge.Trainer(module, lr=0.1), {"x": normal(5, 3)}
    trainer.step(feed | {"labels": normal(1, 1, 3)})
    trainer.export_onnx(tmp_path / "trained.onnx")
    assert b"Dropout" not in (tmp_path / "trained.onnx").read_bytes()
    assert_close(trainer.evaluate(feed), run_onnxruntime(str(tmp_path / "trained.onnx"), feed))
