"""The inputs on which a compiled module is compared with PyTorch, all made from the example."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sample:
    inputs: dict[str, Tensor]
    description: str
    """Where a difference was seen, for messages."""
    is_example: bool = False
    is_speculative: bool = False
    """Whether it may lie outside the model's domain. A NaN or a failed check then rules it out."""


Samples = list[list[Sample]]
"""Groups of alternatives. From each, the first that both sides can run is compared."""


def is_blank(inputs: Mapping[str, Tensor]) -> bool:
    """Whether the example gives only shapes, as `torch.zeros` does."""
    return all((x == x.flatten()[:1]).all() for x in inputs.values())


def _vary(x: Tensor, generator: torch.Generator, *, is_blank: bool) -> Tensor:
    """Random values of the same signs and no larger. Whole numbers stay, as they may be indices."""
    if not x.is_floating_point():
        return x
    factors = (1 - torch.rand(x.shape, generator=generator) / 2).to(x.dtype)
    return factors if is_blank else torch.where(x == x.round(), x, x * factors)


def _mix_signs(sample: Sample, generator: torch.Generator) -> list[Sample]:
    """A sample with random signs in each real-valued input that has only one sign, if any has."""
    mixed = {}
    for name, x in sample.inputs.items():
        if x.is_floating_point() and (x != x.round()).any() and not x.min() < 0 < x.max():
            mixed[name] = torch.where(torch.rand(x.shape, generator=generator) < 0.5, -x, x)
    description = "on values of other signs than the example's"
    return [Sample(sample.inputs | mixed, description, is_speculative=True)] if mixed else []


def make_samples(
    example: dict[str, Tensor],
    axes: Mapping[str, Mapping[int, str]],
    dims: Mapping[str, int],
    shapes: Mapping[str, Sequence[int]],
) -> Samples:
    """The example, other values and signs, and for each symbolic size a nearby one and 1."""
    places = [(name, *item) for name in example for item in axes.get(name, {}).items()]
    traced = {symbol: example[name].shape[axis] for name, axis, symbol in places}
    fixed = {symbol: shapes[name][axis] for name, axis, symbol in places if name in shapes}
    fixed |= {symbol: size for symbol, size in dims.items() if symbol in traced}
    generator, blank = torch.Generator().manual_seed(0), is_blank(example)

    def resize(changes: Mapping[str, int]) -> Sample:
        sizes, inputs = traced | fixed | dict(changes), dict(example)
        for name, axis, symbol in places:
            if length := inputs[name].shape[axis]:
                inputs[name] = inputs[name].index_select(axis, torch.arange(sizes[symbol]) % length)
        other = [f"{name} = {size}" for name, size in sizes.items() if size != traced[name]]
        return Sample(
            {name: _vary(x, generator, is_blank=blank) for name, x in inputs.items()},
            f"with {', '.join(other)}" if other else "on other values than the example's",
        )

    samples = []
    if traced | fixed == traced:
        samples.append([Sample(example, "on the example", is_example=True)])
    samples.append([resize({})])
    for symbol, size in traced.items():
        if symbol not in fixed:
            # A model may need multiples of some size, or the example may have the largest.
            nearby = dict.fromkeys([size + 1, size * 2, size - 1, size // 2])
            samples.append([resize({symbol: other}) for other in nearby if other > 1])
            samples.append([resize({symbol: 1})] if size != 1 else [])
    samples.append(_mix_signs(resize({}), generator))
    return samples
