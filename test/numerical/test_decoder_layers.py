"""A decoder's layers other than attention: RMSNorm, rotary embeddings, projections and the head."""

import os

import numpy as np
import pytest
from low_precision import BF16, F16, F32, Graph, check_outputs, draw_feed
from models import TILES, assert_close, check, ints, normal, parse
from quantized_ops import add_matmul_nbits, avoid_ties, run_numpy

import dropforge


def count_kernels(model):
    with open(dropforge.compile(model, emit="graph")) as graph:
        return graph.read().split("func.func")[1].count("df.fused")


RMS_NORMS = {
    "op": "y = RMSNormalization<epsilon=0.25>(x, gain)",
    "quotient": "r = Sqrt(v)  n = Div(x, r)  y = Mul(gain, n)",
    "reciprocal": "r = Sqrt(v)  i = Reciprocal(r)  n = Mul(x, i)  y = Mul(gain, n)",
    "power": "i = Pow(v, exponent)  n = Mul(i, x)  y = Mul(gain, n)",
}


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("size", [7, 576, 9000])
@pytest.mark.parametrize("form", RMS_NORMS)
def test_rms_norm_is_one_kernel(form, size):
    model = parse(
        f"""(float[m, {size}] a, float[m, {size}] residual) => (float[m, {size}] y) {{
            x = Add(a, residual)  s = Pow(x, two)  mean = ReduceMean(s, last)
            v = Add(mean, epsilon)  {RMS_NORMS[form]} }}""",
        opset=23, two=F32(2), last=ints(-1), epsilon=F32(0.25), exponent=F32(-0.5),
        gain=normal(size),
    )  # fmt: skip
    check(model, {"m": 1}, {"m": 5})
    assert count_kernels(model) == 1


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(("size", "rotated"), [(64, 64), (80, 80), (64, 24), (2, 2)])
def test_a_rotation_is_one_kernel_beside_its_tables(size, rotated, interleaved):
    half = rotated // 2
    model = parse(
        f"""(float[2, n, {3 * size}] x, float[2, n, {half}] cos, float[2, n, {half}] sin)
            => (float[2, n, {3 * size}] y) {{
            y = RotaryEmbedding<num_heads=3, interleaved={interleaved},
                                rotary_embedding_dim={rotated}>(x, cos, sin) }}""",
        opset=23,
    )
    check(model, {"n": 1}, {"n": 5})
    assert count_kernels(model) == 3


@pytest.mark.parametrize("tiles", TILES)
def test_projections_merge(tiles):
    model = parse(
        """(float[m, 40] x) => (float[m, 576] y) {
            p = MatMul(x, wq)  q = Add(p, bq)  k = MatMul(x, wk)  v = Gemm(x, wv, bv)
            y = Concat<axis=1>(v, k, q) }""",
        wq=normal(40, 500), bq=normal(500), wk=normal(40, 39), wv=normal(40, 37), bv=normal(37),
    )  # fmt: skip
    check(model, *({"m": rows} for rows in (0, 1, 2, 5, 9, 40)), tiles_for=tiles)
    assert count_kernels(model) == 2


@pytest.mark.parametrize(("level", "kernels"), [(0, 2), (4, 3)])
def test_projections_of_four_bits_merge(level, kernels):
    graph = Graph()
    x = graph.input("x", F32, "m", 96)
    for name, columns in {"q": 70, "k": 19}.items():
        add_matmul_nbits(graph, name, x, 96, columns, zeros="packed", accuracy_level=level)
    apart = graph.build()
    graph.output("y", "Concat", "k", "q", axis=1)
    model = graph.build()
    del model.graph.output[:2]
    feeds = [{"x": avoid_ties(draw_feed(model, m=rows)["x"])} for rows in (1, 9)]
    check_outputs(model, feeds, {}, lambda _, feed: [np.hstack(run_numpy(apart, feed)[::-1])])
    assert count_kernels(model) == kernels


def build_tied_model(table):
    rows, size = table.shape
    return parse(
        f"""(int64[m] tokens) => (float[m, {size}] x, float[m, {rows}] logits) {{
            x = Gather(table, tokens)  logits = Gemm<transB=1>(x, table) }}""",
        table=table,
    )


@pytest.mark.parametrize(("origin", "stored"), [(F32, 4), (BF16, 2), (F16, 2)])
def test_a_tied_table_is_stored_once_and_as_narrow_as_it_can_be(origin, stored):
    table = normal(16_501, 512).astype(origin).astype(F32)
    table[0, :6] = np.array([0, -0.0, 2**-24, -(2**-15), 2**-14, -(2**15)], F32)
    module = dropforge.compile(build_tied_model(table))
    session = dropforge.Session(module, threads=2)
    for tokens in ints(7), ints(0, 1, 63, 64, 16_500, -1, -16_501, 9, 9):
        x, logits = session.run(None, {"tokens": tokens})
        assert x.tobytes() == table[tokens].tobytes()
        assert_close([logits], [(table[tokens].astype(float) @ table.T).astype(F32)], 1e-4)
    assert os.path.getsize(module) < 1.05 * stored * table.size
    # The last micro-panel's padding is no row of the table.
    with pytest.raises(dropforge.Error, match="16501"):
        session.run(None, {"tokens": ints(16_501)})


@pytest.mark.parametrize("weight", [1 + 2**-23, 2**-25 * 257 / 256, 65_536 * 257 / 256])
def test_one_weight_that_half_precision_would_change(weight):
    table = np.ones((16_501, 512), F32)
    table[-1, -1] = weight
    [x, _] = dropforge.InferenceSession(build_tied_model(table)).run(None, {"tokens": ints(-1)})
    assert x.tobytes() == table[-1].tobytes()


def test_a_head_that_differs_from_the_table_in_one_weight():
    table = normal(2050, 512)
    head = table.T.copy()
    head[-1, -1] = 5
    model = parse(
        """(int64[m] tokens) => (float[m, 512] x, float[m, 2050] logits) {
            x = Gather(table, tokens)  logits = MatMul(x, head) }""",
        table=table, head=head,
    )  # fmt: skip
    [x, _] = dropforge.InferenceSession(model).run(None, {"tokens": ints(2049)})
    assert x.tobytes() == table[-1].tobytes()
