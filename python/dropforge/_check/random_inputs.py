"""Guesses inputs that a model accepts, from their names, shapes and uses."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from .._values import find_dtype
from .tolerance import is_float

_FORWARDING_OPS = {"Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
_CACHE = re.compile(r"past|cache", re.IGNORECASE)
_LENGTH = re.compile(r"len(gth)?s?(_|$)", re.IGNORECASE)
_SPEECH_RATE = 16_000


@dataclass(frozen=True)
class InputSpec:
    name: str
    element_type: str
    shape: Sequence[int | str]


@dataclass(frozen=True)
class _Guess:
    length: int = 32
    """The size of a sequence, and of any axis of which nothing more is known."""
    side: int = 224
    """The height and the width of an image."""
    past: int = 8
    """How many positions a KV cache holds."""
    largest_integer: int = 7
    """For integers of which nothing more is known."""
    is_positive: bool = False
    """Whether floats lie between 0 and 1, as a logarithm or a probability needs."""


_GUESSES = [
    _Guess(),
    _Guess(past=0, largest_integer=1),
    _Guess(length=1, side=64, largest_integer=1, is_positive=True),
    _Guess(length=512, side=256, past=0, largest_integer=0),
    _Guess(length=_SPEECH_RATE, past=0, largest_integer=1),
    _Guess(length=2, side=32, past=0, largest_integer=0, is_positive=True),
]


def _find_index_limits(graph: onnx.GraphProto) -> dict[str, int]:
    """For each value that indexes a table, the number of its rows."""
    tables = {tensor.name: tensor.dims for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tables[node.output[0]] = node.attribute[0].t.dims
        elif node.op_type in ("Cast", "DequantizeLinear", "Identity") and node.input[0] in tables:
            tables[node.output[0]] = tables[node.input[0]]
    limits: dict[str, int] = {}

    def limit(name: str, rows: int) -> None:
        limits[name] = min(limits.get(name, rows), rows)

    for node in reversed(graph.node):
        if node.op_type in ("Gather", "GatherBlockQuantized") and node.input[0] in tables:
            axis = next((x.i for x in node.attribute if x.name in ("axis", "gather_axis")), 0)
            limit(node.input[1], tables[node.input[0]][axis])
        elif node.op_type in _FORWARDING_OPS and node.output[0] in limits:
            limit(node.input[0], limits[node.output[0]])
    return limits


class _Maker:
    """Makes the inputs for one guess."""

    def __init__(self, specs: Sequence[InputSpec], guess: _Guess, seed: int) -> None:
        self._guess, self._generator = guess, np.random.default_rng(seed)
        self._sizes: dict[str, int] = {}
        self._past = 0
        caches = [x for x in specs if _CACHE.search(x.name) and len(x.shape) >= 3]
        masks = [x for x in specs if "mask" in x.name.lower() and x not in caches]
        others = [x for x in specs if x not in caches + masks]
        # A mask's length follows from the tokens' and the cache's, so the masks come last.
        self.shapes = {x.name: self._choose_shape(x, guess.length) for x in others}
        self._length = next(
            (shape[-1] for shape in self.shapes.values() if len(shape) >= 2), guess.length
        )
        for spec in caches:
            is_cross_attention = "encoder" in spec.name
            shape = self._choose_shape(spec, guess.length if is_cross_attention else guess.past)
            self.shapes[spec.name] = shape
            self._past = self._past if is_cross_attention else shape[-2]
        for spec in masks:
            self.shapes[spec.name] = self._choose_shape(spec, self._past + self._length)

    def _choose_shape(self, spec: InputSpec, length: int) -> list[int]:
        """`length` is for a symbol that is no batch, no side of an image and no channel."""
        rank = len(spec.shape)
        is_image = rank == 4 and not re.search("past|cache|mask", spec.name, re.IGNORECASE)
        is_state = re.search(r"state$|^(h|c|hx|cx)\d*$", spec.name) and "hidden" not in spec.name

        def choose(axis: int, symbol: str) -> int:
            if re.search("batch|^[nb]$", symbol, re.IGNORECASE) and rank > 1:
                return 1
            if is_state or (axis == 0 and rank > 1 and not re.search("seq|len|time", symbol)):
                return 1
            if is_image and ("channel" in symbol or (axis == 1 and spec.shape[3] not in (1, 3))):
                return 3
            return self._guess.side if is_image else length

        return [
            self._sizes.setdefault(size, choose(axis, size)) if isinstance(size, str) else size
            for axis, size in enumerate(spec.shape)
        ]

    def make(self, spec: InputSpec, rows: int | None) -> NDArray[Any]:
        name, shape = spec.name.lower(), self.shapes[spec.name]
        dtype = find_dtype(spec.element_type)
        values: Any
        if "mask" in name:
            values = 1
        elif dtype == np.bool_:
            is_flag = np.prod(shape) == 1
            values = "cache" in name and self._past > 0 if is_flag else self._draw(2, shape)
        elif is_float(dtype):
            values = self._make_floats(name, shape)
        else:
            values = self._make_integers(name, shape, dtype, rows)
        return np.broadcast_to(values, shape).astype(dtype, order="C")

    def _draw(self, limit: int, shape: list[int]) -> Any:
        return self._generator.integers(max(limit, 1), size=shape)

    def _make_floats(self, name: str, shape: list[int]) -> Any:
        if len(shape) <= 1 and re.search("scale|speed|temperature", name):
            return 1
        if self._guess.is_positive:
            return self._generator.uniform(0.05, 0.95, shape)
        return self._generator.standard_normal(shape)

    def _make_integers(
        self, name: str, shape: list[int], dtype: np.dtype[Any], rows: int | None
    ) -> Any:
        total = self._past + self._length
        if "position" in name and shape:
            return (self._past + np.arange(shape[-1])) % (rows or total + shape[-1])
        if rows:
            return self._draw(rows, shape)
        if re.search("type_ids|segment", name):
            return 0
        if re.fullmatch("sr|sampl(e|ing)_rate", name):
            return _SPEECH_RATE
        if _LENGTH.search(name):
            return self._past if "past" in name else total - (name == "seqlens_k")
        if dtype.itemsize == 1 and len(shape) > 1:  # These are pixels or quantised values.
            return self._draw(256, shape)
        if np.prod(shape) == 1:  # A count, which would leave nothing to compare if it were 0.
            return self._guess.largest_integer
        return self._draw(self._guess.largest_integer + 1, shape)


def guess_inputs(
    graph: onnx.GraphProto, specs: Sequence[InputSpec], seed: int
) -> Iterator[dict[str, NDArray[Any]]]:
    """Several sets of inputs, with the most usual sizes and values first."""
    limits = _find_index_limits(graph)
    # Only sound is as long as the longest guess. So many tokens would fill the memory.
    may_be_sound = any(
        spec.element_type.startswith("float") and [type(x) for x in spec.shape[1:]] == [str]
        for spec in specs
    )
    for guess in _GUESSES:
        if guess.length < _SPEECH_RATE or may_be_sound:
            maker = _Maker(specs, guess, seed)
            yield {spec.name: maker.make(spec, limits.get(spec.name)) for spec in specs}
