"""Ops of our own, for what ATen cannot say or `torch.export` would take apart.

Each is opaque to the exporter, and `onnx_ops` says which ONNX nodes it becomes. The bodies run only
if the export needs the example's values.
"""

import torch
from torch import Tensor
from torch.library import custom_op


@custom_op("dropforge::stop_gradient", mutates_args=())
def stop_gradient(x: Tensor) -> Tensor:
    """A `detach`, which the exporter would turn into an ordinary Identity."""
    return x.clone()


@custom_op("dropforge::check", mutates_args=())
def check(holds: Tensor, name: str) -> Tensor:
    """True, or else the run fails with an error that shows `name`."""
    return holds.clone()


@custom_op("dropforge::update", mutates_args=())
def update(value: Tensor, stored: Tensor, name: str) -> Tensor:
    """In training, `value`, which becomes the named buffer's next. In evaluation, `stored`."""
    return value.clone()


for _op in (stop_gradient, check, update):
    _op.register_fake(lambda x, *_: x.new_empty(x.shape))


@custom_op("dropforge::batch_norm", mutates_args=())
def batch_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    trains: bool,
    momentum: float,
    epsilon: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and the next running mean and variance."""
    mean, variance = mean.clone(), variance.clone()
    y = torch.batch_norm(x, weight, bias, mean, variance, trains, momentum, epsilon, False)
    return y.contiguous(), mean, variance


@batch_norm.register_fake
def _(
    x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *options: object
) -> tuple[Tensor, ...]:
    return tuple(like.new_empty(like.shape) for like in (x, mean, variance))


@custom_op("dropforge::recur", mutates_args=())
def recur(
    kind: str, x: Tensor, lengths: Tensor | None, states: list[Tensor], weights: list[Tensor]
) -> list[Tensor]:
    """One recurrent layer over the first axis of `x`. It gives the output and the final states.

    `kind` names one of PyTorch's functions, such as "lstm", whose layouts the tensors have.
    """
    function, directions = getattr(torch, kind), len(states[0])
    state, has_biases = states if kind == "lstm" else states[0], len(weights) == 4 * directions
    options = (weights, has_biases, 1, 0.0, False, directions == 2)
    if lengths is None:
        y, *finals = function(x, state, *options, False)
    else:
        data, sizes = torch._pack_padded_sequence(x, lengths, False)
        data, *finals = function(data, sizes, state, *options)
        y, _ = torch._pad_packed_sequence(data, sizes, False, 0, len(x))
    return [y.contiguous(), *finals]


@recur.register_fake
def _(
    kind: str, x: Tensor, lengths: Tensor | None, states: list[Tensor], weights: list[Tensor]
) -> list[Tensor]:
    directions, _, size = states[0].shape
    return [x.new_empty(*x.shape[:2], directions * size), *(y.new_empty(y.shape) for y in states)]
