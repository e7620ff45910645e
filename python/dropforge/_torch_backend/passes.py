"""Compiles the forward and the backward pass of an ONNX model, and runs them for autograd."""

import ctypes
import functools
import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack, to_dlpack

from .. import _runtime
from .._compile import compile
from .._diagnostics import CompileWarning, Error


@functools.cache
def _find_openmp() -> int:
    """The function that starts a parallel region in PyTorch's copy of OpenMP.

    Kernels run on PyTorch's own threads. Those of a second pool would compete with them for the
    cores, since both kinds spin for a while after their work.
    """
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if function is None:
        raise Error("the back end needs a build of PyTorch that uses OpenMP")
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class _Pass:
    """One compiled module."""

    def __init__(self, model: bytes, options: Mapping[str, Any]) -> None:
        self._module = compile(model, variants=False, **options)
        self._session = _runtime.DlpackSession(os.fsencode(self._module), _find_openmp())
        self.inputs = [spec[0] for spec in self._session.describe_inputs()]
        self.outputs = [spec[0] for spec in self._session.describe_outputs()]
        self.is_random = self._session.is_random()

    def run(self, inputs: Sequence[Tensor], seed: int) -> list[Tensor]:
        """The outputs own their memory, which the session reuses once they are dropped."""
        tensors = [to_dlpack(x.contiguous()) for x in inputs]
        outputs = self._session.run_with(tensors, seed, torch.get_num_threads())
        return [from_dlpack(x) for x in outputs]


def _compile_passes(model: bytes, *options: Mapping[str, Any]) -> list[_Pass]:
    with warnings.catch_warnings(), ThreadPoolExecutor() as pool:
        # These warnings are about an ONNX file, which the user has neither written nor seen.
        warnings.simplefilter("ignore", CompileWarning)
        return list(pool.map(functools.partial(_Pass, model), options))


class Passes:
    def __init__(
        self,
        model: bytes,
        sources: Mapping[str, Collection[str]],
        overwritten: Collection[str],
        options: Mapping[str, Any],
    ) -> None:
        """`sources` has, for each output, the inputs that get a gradient from it.

        `overwritten` names the inputs that the caller changes before the backward pass.
        """
        self._model, self._sources, self._options = model, sources, options
        self._seeds = tuple(name for name, inputs in sources.items() if inputs)
        if not self._seeds:
            (self._forward,) = _compile_passes(model, options)
            return
        self._forward, backward = _compile_passes(
            model, *(self._choose(x, self._seeds) for x in ("forward", "backward"))
        )
        self._backwards = {self._seeds: (backward, self._route(self._seeds, backward))}
        names = [*self._forward.inputs, *self._forward.outputs]
        self._saved = [name for name in backward.inputs if not name.startswith("gradient.")]
        self._saved_at = [(names.index(name), name in overwritten) for name in self._saved]

    def run(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Gives the model's outputs, and records the call for autograd."""
        seed = int(torch.empty((), dtype=torch.int64).random_()) if self._forward.is_random else 0
        if not self._seeds:
            return self._forward.run(inputs, seed)
        outputs: Sequence[Tensor] = DropforgeFunction.apply(self, seed, *inputs)
        return outputs

    def forward(self, context: Any, seed: int, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        inputs = [x.contiguous() for x in inputs]
        results = self._forward.run(inputs, seed)
        known = [*inputs, *results]
        context.save_for_backward(
            *(known[at].clone() if needs_copy else known[at] for at, needs_copy in self._saved_at)
        )
        outputs = tuple(results[: len(self._sources)])
        pairs = zip(outputs, self._sources.values(), strict=True)
        context.mark_non_differentiable(*(x for x, sources in pairs if not sources))
        return outputs

    def backward(
        self, saved: Sequence[Tensor], seed: int, gradients: Sequence[Tensor | None]
    ) -> list[Tensor | None]:
        """Each set of outputs that the loss uses gets a backward pass of its own.

        Zeros in place of a missing gradient would waste time, and give NaN where they meet an
        infinite derivative.
        """
        pairs = zip(self._sources.items(), gradients, strict=True)
        given = {name: x for (name, sources), x in pairs if sources and x is not None}
        if not (seeds := tuple(given)):
            return [None] * len(self._forward.inputs)
        if seeds not in self._backwards:
            (backward,) = _compile_passes(self._model, self._choose("backward", seeds))
            self._backwards[seeds] = backward, self._route(seeds, backward)
        backward, positions = self._backwards[seeds]
        known = dict(zip(self._saved, saved, strict=True))
        known |= {f"gradient.{name}": x for name, x in given.items()}
        results = backward.run([known[name] for name in backward.inputs], seed)
        return [None if at is None else results[at] for at in positions]

    def _choose(self, direction: str, seeds: Sequence[str]) -> dict[str, Any]:
        """The inputs are the same for all `seeds`, so that one forward pass serves them all."""
        inputs = sorted({name for sources in self._sources.values() for name in sources})
        return {**self._options, "direction": direction, "differentiate": [*inputs, *seeds]}

    def _route(self, seeds: Sequence[str], backward: _Pass) -> list[int | None]:
        """For each input, the position of its gradient. One that `seeds` do not reach has none."""
        reached = {name for seed in seeds for name in self._sources[seed]}
        return [
            backward.outputs.index(f"gradient.{name}") if name in reached else None
            for name in self._forward.inputs
        ]


class DropforgeFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, passes: Passes, seed: int, *inputs: Tensor) -> tuple[Tensor, ...]:
        context.passes, context.seed = passes, seed
        context.set_materialize_grads(False)
        return passes.forward(context, seed, inputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise Error(
                "a compiled backward pass has no gradient of its own, so it cannot serve "
                "create_graph=True or a double backward; call the uncompiled model for that"
            )
        return None, None, *context.passes.backward(context.saved_tensors, context.seed, gradients)
