"""The ONNX nodes for the ops of `custom_ops`, and for the ATen ops that the exporter gets wrong.

ONNX has no op for some of them. Those become standard nodes with a key in their `metadata_props`,
which the compiler reads and other tools ignore.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnxscript import ir
from onnxscript import opset20 as op

from . import custom_ops  # noqa: F401
from .decompositions import Function

STOP_GRADIENT = "dropforge.stop_gradient"
UNBIASED_VARIANCE = "dropforge.unbiased_variance"
UPDATE = "dropforge.update"
TRACE_CHECK = "dropforge.trace_check"

TRANSLATIONS: dict[Any, Callable[..., Any]] = {}

_ours = torch.ops.dropforge
_GATES = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2)}
"""Where PyTorch keeps each of ONNX's gates."""


def _translates(target: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        TRANSLATIONS[target] = function
        return function

    return register


def _mark(result: ir.Value, key: str, value: str = "") -> ir.Value:
    result.producer().metadata_props[key] = value
    return result


def _as_size(value: Any) -> ir.Value:
    return op.Constant(value_int=value) if isinstance(value, int) else value


def _power_of_two(count: Any) -> ir.Value:
    return _as_size(2**count) if isinstance(count, int) else op.Pow(_as_size(2), count)


@_translates(_ours.stop_gradient.default)
def _stop_gradient(x: ir.Value) -> ir.Value:
    return _mark(op.Identity(x), STOP_GRADIENT)


@_translates(_ours.check.default)
def _check(holds: ir.Value, name: str) -> ir.Value:
    """ONNX has no assertion, so this is a Gather, which fails for an index out of range."""
    index = op.Mul(op.Cast(op.Not(holds), to=ir.DataType.INT64), _as_size(2))
    table = op.Constant(value=ir.tensor([True, False], dtype=ir.DataType.BOOL))
    return _mark(op.Gather(table, index), TRACE_CHECK, name)


@_translates(_ours.update.default)
def _update(value: ir.Value, stored: ir.Value, name: str) -> ir.Value:
    never = op.Constant(value=ir.tensor(False, dtype=ir.DataType.BOOL))
    return _mark(op.Where(never, value, stored), UPDATE, name)


@_translates(_ours.batch_norm.default)
def _batch_norm(
    x: ir.Value,
    weight: ir.Value,
    bias: ir.Value,
    mean: ir.Value,
    variance: ir.Value,
    trains: bool,
    momentum: float,
    epsilon: float,
) -> Sequence[ir.Value]:
    results = op.BatchNormalization(
        x,
        weight,
        bias,
        mean,
        variance,
        epsilon=epsilon,
        momentum=1 - momentum,
        training_mode=trains,
    )
    if not trains:
        return _mark(results, UNBIASED_VARIANCE), op.Identity(mean), op.Identity(variance)
    return _mark(results[0], UNBIASED_VARIANCE), *results[1:]


@_translates(_ours.recur.default)
def _recur(
    kind: str,
    x: ir.Value,
    lengths: ir.Value | None,
    states: Sequence[ir.Value],
    weights: Sequence[ir.Value],
) -> Sequence[ir.Value]:
    directions, _, size = states[0].shape
    each = len(weights) // directions

    def join(*positions: int) -> ir.Value:
        """The weights at these positions, with ONNX's order of gates and an axis of directions."""
        rows = []
        for start in range(0, len(weights), each):
            gates = [
                op.Slice(weights[start + position], [gate * size], [(gate + 1) * size], [0])
                for position in positions
                for gate in _GATES.get(kind, [0])
            ]
            rows.append(op.Unsqueeze(op.Concat(*gates, axis=0), [0]))
        return op.Concat(*rows, axis=0)

    lengths = None if lengths is None else op.Cast(lengths, to=ir.DataType.INT32)
    inputs = (x, join(0), join(1), join(2, 3) if each == 4 else None, lengths, *states)
    options = {"hidden_size": size, "direction": "forward" if directions == 1 else "bidirectional"}
    if kind == "lstm":
        y, *finals = op.LSTM(*inputs, **options)
    elif kind == "gru":
        y, *finals = op.GRU(*inputs, **options, linear_before_reset=1)
    else:
        activation = kind.removeprefix("rnn_").capitalize()
        y, *finals = op.RNN(*inputs, **options, activations=[activation] * directions)
    return op.Reshape(op.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, directions * size]), *finals


@_translates(torch.ops.aten.copy.default)
def _copy(x: ir.Value, source: ir.Value, non_blocking: bool = False) -> ir.Value:
    """The exporter does not broadcast the source."""
    converted = op.Cast(source, to=x.dtype)
    return converted if source.shape == x.shape else op.Expand(converted, op.Shape(x))


@_translates(torch.ops.aten.squeeze.dim)
def _squeeze(x: ir.Value, dim: int) -> ir.Value:
    """PyTorch leaves an axis of another size than 1 alone, where ONNX fails."""
    size = x.shape[dim] if len(x.shape) else 0
    if isinstance(size, int):
        return op.Squeeze(x, [dim]) if size == 1 else op.Identity(x)

    def make_branch(node: ir.Node) -> ir.Graph:
        return ir.Graph([], node.outputs, nodes=[node], name=node.op_type)

    return op.If(
        op.Equal(op.Gather(op.Shape(x), _as_size(dim)), _as_size(1)),
        then_branch=make_branch(ir.node("Squeeze", [x, op.Constant(value_ints=[dim])])),
        else_branch=make_branch(ir.node("Identity", [x])),
    )


@_translates(operator.floordiv)
def _floor_divide_sizes(x: Any, y: Any) -> ir.Value:
    """The exporter rounds towards zero, which is wrong for the usual ceiling `-(-x // y)`."""
    # For opposite signs, the floor is 1 below the quotient of an `x` that is 1 closer to 0. The
    # compiler folds this on symbolic sizes, as it would not fold a comparison.
    x, y = _as_size(x), _as_size(y)
    sign = op.Sign(y)
    step = op.Min(op.Mul(op.Sign(x), sign), _as_size(0))
    return op.Add(op.Div(op.Sub(x, op.Mul(step, sign)), y), step)


@_translates(operator.mod)
def _remainder_of_sizes(x: Any, y: Any) -> ir.Value:
    return op.Sub(_as_size(x), op.Mul(_floor_divide_sizes(x, y), _as_size(y)))


@_translates(operator.lshift)
def _shift_size_left(x: Any, count: Any) -> ir.Value:
    return op.Mul(_as_size(x), _power_of_two(count))


@_translates(operator.rshift)
def _shift_size_right(x: Any, count: Any) -> ir.Value:
    return _floor_divide_sizes(x, _power_of_two(count))
