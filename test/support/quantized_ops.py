"""Quantised GEMMs in NumPy, in int64 and float64, written from the ops' specifications.

ONNX Runtime lacks some combinations of types and zero points, and its sums saturate on AVX2.
"""

import numpy as np
from low_precision import F32, U8, draw_scales, noise
from onnx import helper, numpy_helper


def convolve(x, w, group=1, pads=None, strides=None, dilations=None):
    """ONNX's Conv for any rank, in the operands' own type."""
    rank = x.ndim - 2
    pads, strides, dilations = (
        pads or [0] * 2 * rank,
        strides or [1] * rank,
        dilations or [1] * rank,
    )
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    spans = (np.array(w.shape[2:]) - 1) * dilations + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, range(2, x.ndim))
    windows = windows[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
    axes = [1, *range(x.ndim, x.ndim + rank)], range(1, w.ndim)
    groups = zip(np.split(windows, group, 1), np.split(w, group), strict=True)
    return np.moveaxis(np.concatenate([np.tensordot(*pair, axes) for pair in groups], -1), -1, 1)


def align(parameter, trailing_axes):
    """Lays a vector along the axis that has `trailing_axes` after it."""
    is_vector = np.ndim(parameter) == 1
    return parameter.reshape(-1, *[1] * trailing_axes) if is_vector else parameter


def centre(codes, zero, trailing_axes):
    return codes.astype(np.int64) - (0 if zero is None else align(zero, trailing_axes))


def quantize(steps, zero):
    info = np.iinfo(zero.dtype)
    return (np.rint(steps) + zero).clip(info.min, info.max).astype(zero.dtype)


def matmul_integer(a, b, a_zero=None, b_zero=None):
    return (centre(a, a_zero, 1) @ centre(b, b_zero, 0)).astype(np.int32)


def conv_integer(x, w, x_zero=None, w_zero=None, **window):
    return convolve(centre(x, x_zero, 0), centre(w, w_zero, w.ndim - 1), **window).astype(np.int32)


def qlinear_matmul(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero):
    sums = matmul_integer(a, b, a_zero, b_zero).astype(float)
    return quantize(sums * align(a_scale, 1) * b_scale / scale, zero)


def qlinear_conv(x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias=0, **window):
    sums = conv_integer(x, w, x_zero, w_zero, **window).astype(float) + align(bias, w.ndim - 2)
    return quantize(sums * x_scale * align(w_scale, w.ndim - 2) / scale, zero)


def pack(codes, bits):
    """Packs the last axis into bytes, with the earlier codes in the lower bits."""
    shifts = np.arange(0, 8, bits)
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % len(shifts))])
    return (codes.reshape(*codes.shape[:-1], -1, len(shifts)) << shifts).sum(-1).astype(U8)


def unpack(packed, bits, rows):
    return ((packed[..., None] >> np.arange(0, 8, bits)) % 2**bits).reshape(rows, -1)


def find_block_steps(a, block_size):
    """For each element, the scale that takes its block's largest magnitude to 127."""
    starts = np.arange(0, a.shape[-1], block_size)
    largest = np.maximum.reduceat(abs(a.astype(float)), starts, -1)
    return np.where(largest > 0, largest / 127, 1).repeat(block_size, -1)[..., : a.shape[-1]]


def matmul_nbits(
    a, b, scales, zeros=None, blocks=None, bias=None, *, K, N, bits, block_size, accuracy_level=0
):
    scales = scales.reshape(N, -1).astype(float)
    if zeros is None:
        zeros = np.full(scales.shape, 2 ** (bits - 1))
    else:
        zeros = unpack(zeros, bits, N) if zeros.dtype == U8 else zeros.reshape(N, -1).astype(float)
    blocks = np.arange(K) // block_size if blocks is None else blocks
    weights = (unpack(b, bits, N)[:, :K] - zeros[:, blocks]) * scales[:, blocks]
    rows = a.astype(float)
    if accuracy_level == 4:
        steps = find_block_steps(a, block_size)
        rows = np.rint(rows / steps) * steps
    return (rows @ weights.T + (0 if bias is None else bias.astype(float))).astype(a.dtype)


OPS = {
    "ConvInteger": conv_integer,
    "MatMulInteger": matmul_integer,
    "MatMulNBits": matmul_nbits,
    "QLinearConv": qlinear_conv,
    "QLinearMatMul": qlinear_matmul,
}


def run_numpy(model, feed):
    """Runs a model that has only the ops above."""
    values = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer} | feed | {"": None}
    for node in model.graph.node:
        attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
        values[node.output[0]] = OPS[node.op_type](*(values[x] for x in node.input), **attributes)
    return [values[output.name] for output in model.graph.output]


def add_matmul_nbits(
    graph, name, a, depth, columns, bits=4, block_size=32, *, zeros=None, is_flat=False,
    has_bias=False, is_shuffled=False, dtype=F32, **attributes,
):  # fmt: skip
    """Adds a MatMulNBits with random weights as an output. `zeros` is "packed" or "float".

    The padding of a ragged last block is random too, so a kernel that uses it goes wrong.
    """
    blocks = -(-depth // block_size)
    scales, points = draw_scales(columns, blocks, dtype=dtype), None
    scales[::3] *= -1  # Symmetric quantisers give a block the sign of its extreme weight.
    if zeros:
        codes = noise(U8, columns, blocks, limit=2**bits - 1)
        points = pack(codes, bits) if zeros == "packed" else (codes + 0.25).astype(dtype)
    if is_flat:
        scales, points = scales.ravel(), points.ravel() if zeros else None
    packed = noise(U8, columns, blocks, block_size * bits // 8)
    packed[1:2], packed[2:3] = 255, 0  # These columns give the largest sums.
    order = np.random.default_rng(0).permutation(depth).astype(np.int32) // block_size
    bias = 9 * draw_scales(columns, dtype=dtype) if has_bias else None
    inputs = a, packed, scales, points, order if is_shuffled else None, bias
    attributes |= {"K": depth, "N": columns, "bits": bits, "block_size": block_size}
    return graph.output(name, "ms.MatMulNBits", *inputs, **attributes)


def avoid_ties(a, block_sizes=(16, 32, 64, 128, 256)):
    """Zeroes the activations whose int8 code would depend on how a division is rounded."""
    for block_size in block_sizes:
        a = np.where(abs(a / find_block_steps(a, block_size) % 1 - 0.5) < 1e-3, 0, a)
    return a
