"""Decompositions of the recurrent layers, which the exporter would unroll, and of packed sequences.

ONNX's recurrent ops take a padded sequence and its lengths. So during an export the two tensors of
a `PackedSequence` are stand-ins that hold those.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional

from .._diagnostics import Error
from . import custom_ops
from .decompositions import decomposes


def _refuse_packed(*_: object) -> NoReturn:
    raise Error(
        "an export can pass a PackedSequence only from pack_padded_sequence through recurrent "
        "layers to pad_packed_sequence; apply other ops to the padded sequence"
    )


class _StandIn:
    """PyTorch's functions take an object with this method in place of a tensor."""

    @classmethod
    def __torch_function__(cls, *_: object) -> NoReturn:
        _refuse_packed()


@dataclass(frozen=True)
class _Data(_StandIn):
    padded: Tensor
    """Its axes are the steps, the batch and the features."""

    @property
    def dtype(self) -> torch.dtype:
        return self.padded.dtype

    @property
    def device(self) -> torch.device:
        return self.padded.device


@dataclass(frozen=True)
class _BatchSizes(_StandIn):
    lengths: Tensor

    device = torch.device("cpu")

    def __getitem__(self, step: int) -> Any:
        return self.lengths.shape[0] if step == 0 else _refuse_packed()

    def size(self, axis: int) -> int:
        """`pad_packed_sequence` passes this on, unless it has a `total_length`."""
        return 0


@decomposes(torch._pack_padded_sequence)
def _pack(input: Tensor, lengths: Tensor, batch_first: bool) -> tuple[_Data, _BatchSizes]:
    return _Data(input.transpose(0, 1) if batch_first else input), _BatchSizes(lengths)


@decomposes(torch._pad_packed_sequence)
def _pad(
    data: _Data, sizes: _BatchSizes, batch_first: bool, padding: float, total_length: Any
) -> tuple[Tensor, Tensor]:
    if not isinstance(data, _Data):
        _refuse_packed()
    x, lengths = data.padded, sizes.lengths
    is_padding = torch.arange(x.shape[0])[:, None] >= lengths
    x = x.masked_fill(is_padding[(..., *[None] * (x.ndim - 2))], padding)
    if isinstance(total_length, int) and total_length == 0:
        x = x.index_select(0, (~is_padding.all(1)).nonzero().flatten())
    else:
        x = functional.pad(x, [0, 0] * (x.ndim - 1) + [0, total_length - x.shape[0]], value=padding)
    return x.transpose(0, 1) if batch_first else x, lengths


@contextlib.contextmanager
def skipping_size_checks() -> Iterator[None]:
    """The layers' own checks would fix a packed sequence's batch. The example has passed them."""
    with contextlib.ExitStack() as patches:
        for layer in (torch.nn.RNNBase, torch.nn.LSTM):
            patches.enter_context(mock.patch.object(layer, "check_forward_args", lambda *_: None))
        yield


def _recur(kind: str, x: Any, *rest: Any) -> tuple[Any, ...]:
    """One op for each layer, with dropout between them."""
    if isinstance(rest[3], bool):  # Only a packed sequence has its sizes before its state.
        if not isinstance(x, _Data):
            _refuse_packed()
        y, *finals = _run_layers(kind, x.padded, rest[0].lengths, *rest[1:])
        return _Data(y), *finals
    *options, is_batch_first = rest
    y, *finals = _run_layers(kind, x.transpose(0, 1) if is_batch_first else x, None, *options)
    return y.transpose(0, 1) if is_batch_first else y, *finals


def _run_layers(
    kind: str,
    x: Tensor,
    lengths: Tensor | None,
    state: Any,
    weights: list[Tensor],
    has_biases: bool,
    layers: int,
    ratio: float,
    trains: bool,
    is_bidirectional: bool,
) -> tuple[Tensor, ...]:
    states = state if kind == "lstm" else [state]
    each, directions, finals = len(weights) // layers, 1 + is_bidirectional, []
    if each != directions * (4 if has_biases else 2):
        raise Error("ONNX's LSTM has no proj_size; apply a Linear to the layer's output instead")
    for layer in range(layers):
        x, *final = custom_ops.recur(
            kind,
            functional.dropout(x, ratio, trains) if layer > 0 else x,
            lengths,
            [item[layer * directions : (layer + 1) * directions] for item in states],
            weights[layer * each : (layer + 1) * each],
        )
        finals.append(final)
    return x, *map(torch.cat, zip(*finals, strict=True))


for _kind in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    decomposes(getattr(torch, _kind))(partial(_recur, _kind))
