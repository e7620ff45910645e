"""A model for each kind of generated kernel, at a size that a real network would give it.

The bundle times these against a copy, and tests inspect their grids and their machine code. The
module imports no package, since the GPU's machine may have neither ONNX nor the compiler.
"""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Schedule:
    graph: str
    """In ONNX's text syntax, as `models.parse` takes it. An integer input indexes `n` rows."""
    reference: Callable | None
    """The same computation, from PyTorch's tensors to a tuple of them, unless it is random."""
    sizes: dict[str, int]
    """The values of the symbolic sizes on a GPU."""
    small: dict[str, int]
    """Their values on the simulated GPU."""
    wide: tuple[str, ...] = ("LDG", "STG")
    """The instructions that are meant to access global memory 16 bytes at a time."""
    is_streaming: bool = True
    """Whether memory bounds it, so that it is meant to reach 80% of a copy's bandwidth."""
    options: dict[str, object] = field(default_factory=lambda: {"variants": False})
    """The keywords for `dropforge.compile`."""


def add_and_rectify(element):
    return Schedule(
        f"""({element}[n, 4096] a, {element}[n, 4096] b) => ({element}[n, 4096] y) {{
            s = Add(a, b)  y = Relu(s) }}""",
        lambda a, b: ((a + b).relu(),),
        {"n": 16384},
        {"n": 3},
    )


def normalize(x, axes):
    centered = x - x.mean(axes, keepdim=True)
    return centered * (centered.square().mean(axes, keepdim=True) + 1e-5).rsqrt()


SCHEDULES = {
    "elementwise float32": add_and_rectify("float"),
    "elementwise float16": add_and_rectify("float16"),
    "dropout": Schedule(
        "(float[n, 4096] x) => (float[n, 4096] y) { y = Dropout(x) }",
        None,
        {"n": 16384},
        {"n": 3},
        options={"mode": "training", "cudnn_dropout": False},
    ),
    "transpose": Schedule(
        "(float[m, n] x) => (float[n, m] y) { y = Transpose(x) }",
        lambda x: (x.t().contiguous(),),
        {"m": 8192, "n": 8192},
        {"m": 70, "n": 45},
        wide=(),
    ),
    "transpose of heads": Schedule(
        """(float[n, 512, 12, 64] x) => (float[n, 12, 512, 64] y) {
            y = Transpose<perm=[0, 2, 1, 3]>(x) }""",
        lambda x: (x.transpose(1, 2).contiguous(),),
        {"n": 128},
        {"n": 1},
    ),
    "softmax": Schedule(
        "(float[n, 512] x) => (float[n, 512] y) { y = Softmax(x) }",
        lambda x: (x.softmax(-1),),
        {"n": 131072},
        {"n": 9},
    ),
    "softmax of long rows": Schedule(
        "(float[n, 32000] x) => (float[n, 32000] y) { y = Softmax(x) }",
        lambda x: (x.softmax(-1),),
        {"n": 2048},
        {"n": 2},
    ),
    "layer norm": Schedule(
        """(float[n, 768] x, float[768] gain, float[768] bias) => (float[n, 768] y) {
            y = LayerNormalization(x, gain, bias) }""",
        lambda x, gain, bias: (normalize(x, -1) * gain + bias,),
        {"n": 65536},
        {"n": 9},
    ),
    "instance norm": Schedule(
        """(float[1, 32, h, 512] x, float[32] gain, float[32] bias) => (float[1, 32, h, 512] y) {
            y = InstanceNormalization(x, gain, bias) }""",
        lambda x, gain, bias: (normalize(x, (2, 3)) * gain[:, None, None] + bias[:, None, None],),
        {"h": 512},
        {"h": 5},
    ),
    "bias gradient": Schedule(
        """(float[n, 768] x) => (float[768] y) {
            axes = Constant<value_ints=[0]>()  y = ReduceSum<keepdims=0>(x, axes) }""",
        lambda x: (x.sum(0),),
        {"n": 16384},
        {"n": 70},
        wide=("LDG",),
    ),
    "batch norm statistics": Schedule(
        """(float[n, 112, 112, 32] x) => (float[32] y) {
            axes = Constant<value_ints=[0, 1, 2]>()  y = ReduceMean<keepdims=0>(x, axes) }""",
        lambda x: (x.mean((0, 1, 2)),),
        {"n": 32},
        {"n": 1},
        wide=("LDG",),
    ),
    "global average pool": Schedule(
        """(float[n, 112, 112, 32] x) => (float[n, 32] y) {
            axes = Constant<value_ints=[1, 2]>()  y = ReduceMean<keepdims=0>(x, axes) }""",
        lambda x: (x.mean((1, 2)),),
        {"n": 8},
        {"n": 1},
        wide=("LDG",),
    ),
    "whole sum": Schedule(
        "(float[n, 4096] x) => (float y) { y = ReduceSumSquare<keepdims=0>(x) }",
        lambda x: (x.square().sum(),),
        {"n": 16384},
        {"n": 9},
        wide=("LDG",),
    ),
    "scan": Schedule(
        """(float[n, 100000] x) => (float[n, 100000] y) {
            axis = Constant<value_int=1>()  y = CumSum(x, axis) }""",
        lambda x: (x.cumsum(1),),
        {"n": 8},
        {"n": 1},
        wide=(),
        is_streaming=False,
    ),
    "top-k": Schedule(
        """(float[n, 50257] x) => (float[n, 50] y, int64[n, 50] indices) {
            k = Constant<value_ints=[50]>()  y, indices = TopK(x, k) }""",
        lambda x: tuple(x.topk(50)),
        {"n": 1},
        {"n": 1},
        wide=(),
        is_streaming=False,
    ),
    # This is the op that differentiating a Gather gives. The importer would sum in float64 if the
    # updates could outnumber the table's elements, so both have one size.
    "embedding gradient": Schedule(
        """(float[n, 768] table, int64[n, 1] ids, float[n, 768] x) => (float[n, 768] y) {
            y = ScatterND<reduction="add">(table, ids, x) }""",
        lambda table, ids, x: (table.index_add(0, ids[:, 0], x),),
        {"n": 16384},
        {"n": 70},
        wide=(),
    ),
    "attention": Schedule(
        """(float[n, 12, t, 64] q, float[n, 12, t, 64] k, float[n, 12, t, 64] v)
            => (float[n, 12, t, 64] y) {
            columns = Transpose<perm=[0, 1, 3, 2]>(k)  products = MatMul(q, columns)
            scale = Constant<value_float=0.125>()  scores = Mul(products, scale)
            weights = Softmax(scores)  y = MatMul(weights, v) }""",
        lambda q, k, v: ((q @ k.mT / 8).softmax(-1) @ v,),
        {"n": 16, "t": 512},
        {"n": 1, "t": 9},
        is_streaming=False,
    ),
}
