"""ONNX's standard ops, each alone, at a few realistic shapes.

The ops that only compute sizes, hold sequences, run subgraphs or draw random numbers are left out.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from op_cases import (
    Array,
    Builder,
    Case,
    below,
    boxes,
    case,
    distinct,
    floats,
    ints,
    normal,
    uniform,
    weight,
)

SHAPES = {"tokens": (1, 128, 768), "image": (1, 64, 56, 56), "frame": (1, 3, 360, 640)}
"""The input `x` of the ops that take any shape."""
IMAGES = {"wide": (1, 512, 14, 14), "image": SHAPES["image"], "frame": SHAPES["frame"]}

UNARY = """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity
    IsInf IsNaN LeakyRelu Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
    Softsign Swish Tan Tanh ThresholdedRelu Trilu DynamicQuantizeLinear"""
DOMAINS = {
    "Acos": (-1, 1), "Asin": (-1, 1), "Atanh": (-0.99, 0.99), "Acosh": (1, 9), "Log": (0.01, 9),
    "Sqrt": (0, 9),
}  # fmt: skip
BINARY = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul PRelu Pow Sub Sum"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
ALONG_AXIS = "ArgMax ArgMin Hardmax LogSoftmax LpNormalization Softmax"
WINDOWS = {
    "2x2": "kernel_shape = [2, 2], strides = [2, 2]",
    "3x3": "kernel_shape = [3, 3], pads = [1, 1, 1, 1]",
    "7x7": "kernel_shape = [7, 7], strides = [2, 2], pads = [3, 3, 3, 3]",
}
NEWEST_OPSET = 24
STAYS_FLOAT32 = {"scales"}
"""The inputs whose type ONNX fixes, whatever that of the others."""

Values = dict[str, Callable[[], Array]]
Recipe = tuple[str, str, Values, Values]
"""A name, a node, and how to make its inputs and its constants."""


def elementwise(shape: tuple[int, ...]) -> Iterator[Recipe]:
    x, positive = partial(normal, *shape), partial(uniform, 0.5, 2, *shape)
    for op in UNARY.split():
        outputs = "y, scale, zero" if op == "DynamicQuantizeLinear" else "y"
        yield op, f"{outputs} = {op} (x)", {"x": x}, {}
    for op, (low, high) in DOMAINS.items():
        yield op, f"y = {op} (x)", {"x": partial(uniform, low, high, *shape)}, {}
    for op in BINARY.split():
        yield op, f"y = {op} (x, z)", {"x": positive, "z": positive}, {}
    yield "Pow.constant", "y = Pow (x, p)", {"x": positive}, {"p": partial(floats, 2.2)}
    yield "Mod", "y = Mod <fmod = 1> (x, z)", {"x": x, "z": positive}, {}
    yield "Cast", "y = Cast <to = 6> (x)", {"x": x}, {}
    limits: Values = {"low": lambda: floats(0)[0], "high": lambda: floats(6)[0]}
    yield "Clip", "y = Clip (x, low, high)", {"x": x}, limits
    yield "Where", "y = Where (c, x, z)", {"c": lambda: x() > 0, "x": x, "z": x}, {}
    scale: Values = {"scale": lambda: floats(0.02)[0]}
    yield "QuantizeLinear", "y = QuantizeLinear (x, scale)", {"x": x}, scale
    codes: Values = {"x": lambda: below(256, *shape).astype(np.uint8)}
    yield "DequantizeLinear", "y = DequantizeLinear (x, scale)", codes, scale
    for op in ("And", "Or", "Xor"):
        yield op, f"y = {op} (x, z)", {"x": lambda: x() > 0, "z": lambda: x() > 0}, {}
    yield "Not", "y = Not (x)", {"x": lambda: x() > 0}, {}
    for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        yield op, f"y = {op} (x, z)", {**codes, "z": codes["x"]}, {}
    yield "BitwiseNot", "y = BitwiseNot (x)", codes, {}
    shift: Values = {"z": lambda: np.array(3, np.uint8)}
    yield "BitShift", 'y = BitShift <direction = "RIGHT"> (x, z)', codes, shift


def along_axis(shape: tuple[int, ...], axis: int) -> Iterator[Recipe]:
    x: Values = {"x": partial(normal, *shape)}
    near_one: Values = {"x": partial(uniform, 0.99, 1.01, *shape)}
    unequal: Values = {"x": partial(distinct, *shape)}
    axes: Values = {"axes": partial(ints, axis)}
    size, on = shape[axis], f"<axis = {axis}>"
    for op in REDUCTIONS.split():
        yield f"Reduce{op}", f"y = Reduce{op} (x, axes)", near_one, axes
    for op in ALONG_AXIS.split():
        yield op, f"y = {op} {on} (x)", x, {}
    yield "CumSum", "y = CumSum (x, axis)", x, {"axis": lambda: np.array(axis)}
    yield "TopK", f"y, at = TopK {on} (x, k)", unequal, {"k": partial(ints, min(size - 1, 5))}
    yield "Concat", f"y = Concat {on} (x, z)", x | {"z": x["x"]}, {}
    yield "Split", f"y, z = Split <axis = {axis}, num_outputs = 2> (x)", x, {}
    for name, (start, end, step) in {"even": (0, size, 2), "flip": (-1, -size - 1, -1)}.items():
        limits: Values = {"a": partial(ints, start), "b": partial(ints, end)}
        steps: Values = {"steps": partial(ints, step)}
        yield f"Slice.{name}", "y = Slice (x, a, b, axes, steps)", x, limits | axes | steps
    for mode in ("constant", "edge", "wrap"):
        pads: Values = {"pads": partial(ints, 2, 2)}
        yield f"Pad.{mode}", f'y = Pad <mode = "{mode}"> (x, pads, , axes)', x, pads | axes
    yield "Gather", f"y = Gather {on} (x, at)", x | {"at": partial(below, size, size)}, {}
    yield "Compress", f"y = Compress {on} (x, c)", x | {"c": lambda: normal(size) > 0}, {}
    at: Values = {"at": lambda: normal(*shape).argsort(axis)}
    yield "GatherElements", f"y = GatherElements {on} (x, at)", x | at, {}
    yield "ScatterElements", f"y = ScatterElements {on} (x, at, x)", x | at, {}
    repeats: Values = {"n": lambda: 1 + np.eye(len(shape), dtype=np.int64)[axis]}
    yield "Tile", "y = Tile (x, n)", x, repeats
    others = [other for other in range(len(shape)) if other != axis % len(shape)]
    order = [0, len(shape) - 1, *others[1:]] if axis == -1 else [*others, axis]
    yield "Transpose", f"y = Transpose <perm = {order}> (x)", x, {}


def on_image(shape: tuple[int, ...]) -> Iterator[Recipe]:
    x: Values = {"x": partial(normal, *shape)}
    channels, height, width = shape[1:]
    for name, window in WINDOWS.items():
        for op in ("AveragePool", "LpPool", "MaxPool"):
            yield f"{op}.{name}", f"y = {op} <{window}> (x)", x, {}
        taps = (int(name[0]),) * 2
        dense: Values = {"w": partial(weight, 32, channels, *taps)}
        yield f"Conv.{name}", f"y = Conv <{window}> (x, w)", x, dense
        own: Values = {"w": partial(weight, channels, 1, *taps)}
        yield f"Conv.depthwise.{name}", f"y = Conv <{window}, group = {channels}> (x, w)", x, own
        back: Values = {"w": partial(weight, channels, 8, *taps)}
        yield f"ConvTranspose.{name}", f"y = ConvTranspose <{window}> (x, w)", x, back
    few: Values = {"w": partial(weight, 3, channels, 3, 3)}
    yield "Conv.rgb", f"y = Conv <{WINDOWS['3x3']}> (x, w)", x, few
    yield "Conv.1x1", "y = Conv (x, w)", x, {"w": partial(weight, 32, channels, 1, 1)}
    yield "MaxPool.indices", f"y, at = MaxPool <{WINDOWS['2x2']}> (x)", x, {}
    for op in ("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"):
        yield op, f"y = {op} (x)", x, {}
    yield "MeanVarianceNormalization", "y = MeanVarianceNormalization <axes = [0, 2, 3]> (x)", x, {}
    yield "LRN", "y = LRN <size = 5> (x)", x, {}
    gain: Values = {"g": partial(uniform, 0.5, 2, channels)}
    yield "BatchNormalization", "y = BatchNormalization (x, g, g, g, g)", x, gain
    yield "InstanceNormalization", "y = InstanceNormalization (x, g, g)", x, gain
    yield "GroupNormalization", "y = GroupNormalization <num_groups = 1> (x, g, g)", x, gain
    for mode in ("nearest", "linear", "cubic"):
        for name, scale in {"up": 2, "down": 0.5}.items():
            scales: Values = {"scales": partial(floats, 1, 1, scale, scale)}
            yield f"Resize.{mode}.{name}", f'y = Resize <mode = "{mode}"> (x, , scales)', x, scales
    yield "SpaceToDepth", "y = SpaceToDepth <blocksize = 2> (x)", x, {}
    if channels % 4 == 0:
        yield "DepthToSpace", "y = DepthToSpace <blocksize = 2> (x)", x, {}
    grid: Values = {"grid": partial(uniform, -1, 1, 1, height, width, 2)}
    yield "GridSample", "y = GridSample (x, grid)", x | grid, {}
    regions: Values = {"boxes": partial(boxes, 50, height), "at": partial(below, 1, 50)}
    yield (
        "RoiAlign",
        "y = RoiAlign <output_height = 7, output_width = 7> (x, boxes, at)",
        x | regions,
        {},
    )
    crop: Values = {"size": partial(ints, 12, 12)}
    yield "CenterCropPad", "y = CenterCropPad <axes = [2, 3]> (x, size)", x, crop


def on_tokens(count: int) -> Iterator[Recipe]:
    x: Values = {"x": partial(normal, count, 768)}
    gain: Values = {"g": partial(normal, 768)}
    w: Values = {"w": partial(weight, 768, 768)}
    yield "LayerNormalization", "y = LayerNormalization (x, g, g)", x, gain
    yield "RMSNormalization", "y = RMSNormalization (x, g)", x, gain
    yield "MatMul", "y = MatMul (x, w)", x, w
    yield "MatMul.inputs", "y = MatMul (x, w)", x | w, {}
    yield "MatMul.column", "y = MatMul (w, z)", w | {"z": partial(normal, 768, count)}, {}
    yield "Gemm", "y = Gemm <transB = 1> (x, w, g)", x, w | gain
    yield "Gemm.inputs", "y = Gemm <transB = 1> (x, w)", x | w, {}
    yield "Einsum", 'y = Einsum <equation = "ij,kj->ik"> (x, x)', x, {}
    heads: Values = {"q": partial(normal, 1, 12, count, 64), "k": partial(normal, 1, 12, 512, 64)}
    yield "Attention", "y = Attention (q, k, k)", heads, {}
    table: Values = {"t": partial(normal, 1, count, 32)}
    yield "RotaryEmbedding", "y = RotaryEmbedding (q, t, t)", {"q": heads["q"]} | table, {}
    for op, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
        matrix: Values = {"r": partial(uniform, -0.05, 0.05, 1, gates * 128, 128)}
        steps: Values = {"x": partial(normal, 50, count, 128)}
        yield op, f"y = {op} <hidden_size = 128> (x, r, r)", steps, matrix
    labels: Values = {"at": partial(below, 768, count)}
    for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
        yield op, f"y = {op} (x, at)", x | labels, {}
    hot: Values = {"n": lambda: np.array(768), "v": partial(floats, 0, 1)}
    yield "OneHot", "y = OneHot (at, n, v)", labels, hot
    yield "Expand", "y = Expand (x, n)", x, {"n": partial(ints, 8, 1, 1)}
    yield "Det", "y = Det (x)", {"x": partial(normal, 64 * count, 3, 3)}, {}
    for length in (400, 1024, 1009):
        yield f"DFT.{length}", "y = DFT (x)", {"x": partial(normal, count, length, 2)}, {}


def list_recipes() -> Iterator[tuple[str, Recipe]]:
    """Each recipe, after the name of its sizes."""
    groups = {name: elementwise(SHAPES[name]) for name in ("tokens", "frame")}
    for name, shape in SHAPES.items():
        groups |= {f"{name}.axis{axis}": along_axis(shape, axis) for axis in (1, -1)}
    groups |= {f"{name}.nchw": on_image(shape) for name, shape in IMAGES.items()}
    groups |= {f"rows{count}": on_tokens(count) for count in (1, 128)}
    return ((sizes, recipe) for sizes, recipes in groups.items() for recipe in recipes)


def cook(recipe: Recipe, float_type: str) -> Case:
    def make(values: Values) -> dict[str, Array]:
        arrays = {name: np.asarray(value()) for name, value in values.items()}
        converted = {name for name, x in arrays.items() if x.dtype == np.float32} - STAYS_FLOAT32
        return arrays | {name: arrays[name].astype(float_type) for name in converted}

    _, node, inputs, constants = recipe
    return case(node, make(inputs), None, NEWEST_OPSET, **make(constants))


def list_cases(float_type: str) -> dict[str, Builder]:
    return {
        f"{recipe[0]}.{sizes}.{float_type}": partial(cook, recipe, float_type)
        for sizes, recipe in list_recipes()
    }
