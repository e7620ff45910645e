"""`dropforge.Trainer`."""

import contextlib
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _runtime
from ._communicator import Communicator
from ._diagnostics import Error
from ._groups import ParameterGroup, to_betas, to_native_groups, view_groups
from ._session_base import Feed, SessionBase, Tensors, TensorSpec, to_path_and_threads, to_specs
from ._values import Array, as_bytes, to_items, to_number, to_path


@dataclass(frozen=True)
class Metrics:
    """What `Trainer.measure` gives."""

    loss: float
    count: float
    """How many terms the loss is the mean of. An `int`, unless the terms have weights."""
    correct: int
    """For cross-entropy, how many labels have the highest logit."""
    labels: int = field(default=0, compare=False)
    """For cross-entropy, how many labels are not ignored. The accuracy is `correct / labels`."""


@dataclass(frozen=True)
class Traffic:
    """A rank's allreduce traffic, summed over its backward passes."""

    passes: int
    bytes: int
    overlapped_bytes: int
    """The bytes whose allreduce began before the backward pass had ended."""
    buckets: int
    seconds_waiting: float
    """The time spent after the backward pass, waiting for allreduces and for slower ranks."""


def _to_count(terms: float) -> float:
    return int(terms) if terms.is_integer() else terms


def _to_communicator(given: object) -> Communicator | None:
    if given is None and (ranks := _runtime.count_launcher_ranks()) > 1:
        raise Error(
            f"a launcher has started {ranks} ranks, and each would train alone; pass "
            "communicator=dropforge.Communicator() and give each rank its part of a batch, or "
            "communicator=False for separate runs"
        )
    if given is None or given is False:
        return None
    return given if isinstance(given, Communicator) else Communicator(given)


class _Hyperparameter:
    """An attribute of `Trainer` that reads and writes the native hyperparameter of that name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, trainer: "Trainer", owner: type | None = None) -> float:
        if trainer is None:  # Tools such as `help` look it up on the class.
            return self
        return trainer._native.get_hyperparameter(self._name)

    def __set__(self, trainer: "Trainer", value: float) -> None:
        trainer._native.set_hyperparameter(self._name, to_number(self._name, value))


class Trainer(SessionBase["_runtime.Trainer"]):
    """Trains a module that was compiled with a loss.

    Formulas and defaults are those of `torch.optim`. Each hyperparameter is also an attribute,
    which may change between steps. A call that fails changes nothing.
    """

    lr = _Hyperparameter()
    weight_decay = _Hyperparameter()
    momentum = _Hyperparameter()
    nesterov = _Hyperparameter()
    eps = _Hyperparameter()
    loss_scale = _Hyperparameter()
    loss_scale_interval = _Hyperparameter()

    def __init__(
        self,
        module: str | os.PathLike[str],
        lr: float | None = None,
        *,
        momentum: float | None = None,
        nesterov: bool | None = None,
        betas: Sequence[float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        max_grad_norm: float | None = None,
        loss_scale: float | None = None,
        loss_scale_interval: float | None = None,
        groups: Iterable[Mapping[str, Any]] | None = None,
        threads: int | None = None,
        seed: int | None = None,
        stream: int = 0,
        communicator: object = None,
        cuda_stream: object = None,
        cuda_graphs: bool = True,
    ) -> None:
        """`module`, `threads`, `seed`, `stream` and the CUDA settings are as for a `Session`.

        Each of the `groups` has `params`, a glob or a list of globs, and hyperparameters for the
        parameters that match. The first match wins, and the trainer's values apply otherwise.

        With a `Communicator`, or one of mpi4py, each rank makes one trainer, and they stay
        identical. `step`, `backward` and `measure` then take this rank's part of a batch, and give
        the result for the whole. They are collective, as are `apply`, `load` and `set_parameters`.
        Under a launcher of several ranks, pass a communicator, or `False` to train alone.
        """
        if not _runtime.CAN_TRAIN:
            raise Error("this inference-only build of Dropforge cannot train")
        self._communicator = ranks = _to_communicator(communicator)
        with self._before_collective():
            path, thread_count = to_path_and_threads(module, threads)
            native = _runtime.Trainer(path)
        native.start(thread_count, ranks._native if ranks else None)
        super().__init__(native, seed, stream, cuda_stream, cuda_graphs)
        given = {
            "lr": lr, "momentum": momentum, "nesterov": nesterov, "betas": betas, "eps": eps,
            "weight_decay": weight_decay, "max_grad_norm": max_grad_norm, "groups": groups,
            "loss_scale": loss_scale, "loss_scale_interval": loss_scale_interval,
        }  # fmt: skip
        for name, value in given.items():
            if value is not None:
                setattr(self, name, value)
        for spec in (*self._native.describe_variables(), *self._native.describe_batch()):
            self._input_types[spec[0]] = spec[1]
        model_inputs = len(self._native.describe_inputs())
        self._loss_inputs = {spec.name for spec in self.get_inputs()[model_inputs:]}

    @property
    def betas(self) -> tuple[float, float]:
        try:
            first = self._native.get_hyperparameter("beta1")
        except Error:
            raise Error("the module's optimizer, sgd, has no hyperparameter 'betas'") from None
        return first, self._native.get_hyperparameter("beta2")

    @betas.setter
    def betas(self, values: Sequence[float]) -> None:
        old_first, _ = self.betas
        first, second = to_betas(values)
        self._native.set_hyperparameter("beta1", first)
        try:
            self._native.set_hyperparameter("beta2", second)
        except Error:
            self._native.set_hyperparameter("beta1", old_first)
            raise

    @property
    def max_grad_norm(self) -> float | None:
        """The global norm that the gradients are clipped to, or `None`."""
        limit = self._native.get_hyperparameter("max_grad_norm")
        return None if math.isinf(limit) else limit

    @max_grad_norm.setter
    def max_grad_norm(self, limit: float | None) -> None:
        value = math.inf if limit is None else to_number("max_grad_norm", limit)
        self._native.set_hyperparameter("max_grad_norm", value)

    @property
    def groups(self) -> Sequence[ParameterGroup]:
        """Views through which a scheduler changes a group: `trainer.groups[0]["lr"] = 1e-4`."""
        return view_groups(self._native)

    @groups.setter
    def groups(self, groups: Iterable[Mapping[str, Any]]) -> None:
        self._native.set_groups(to_native_groups(groups))

    @property
    def step_count(self) -> int:
        """The number of updates so far, including those of a loaded checkpoint."""
        return self._native.get_step_count()

    @property
    def communicator(self) -> Communicator | None:
        return self._communicator

    @property
    def traffic(self) -> Traffic:
        return Traffic(*self._native.get_traffic())

    def get_inputs(self) -> list[TensorSpec]:
        """What a batch holds: the model's inputs, and `labels` for a built-in loss."""
        return to_specs(self._native.describe_batch())

    def step(self, batch: Mapping[str, Array]) -> float:
        """Run the forward pass, the backward pass and the update, and return the loss."""
        return self._native.step(self._prepare(batch))

    def backward(self, batch: Mapping[str, Array], scale: float = 1.0) -> float:
        """Accumulate `scale` times the batch's gradients, and return its unscaled loss.

        A part of a batch whose labels are all ignored adds nothing, and has a loss of 0.
        """
        with self._before_collective():
            arguments = self._to_feed("a batch", batch), to_number("scale", scale)
        return self._native.backward(*arguments)

    def apply(self) -> None:
        """Update the parameters from the accumulated gradients, if any, and clear those."""
        self._native.apply()

    def evaluate(self, inputs: Mapping[str, Array]) -> list[NDArray[Any]]:
        """The model's outputs, with dropout off, running statistics and the current weights."""
        given = to_items("inputs", inputs)
        return self._run("inputs", {name: x for name, x in given if name not in self._loss_inputs})

    def measure(self, batch: Mapping[str, Array]) -> Metrics:
        """The loss and the accuracy of the outputs that `evaluate` gives for `batch`."""
        loss, count, correct, labels = self._native.measure(self._prepare(batch))
        return Metrics(loss, _to_count(count), int(correct), labels)

    def count_terms(self, batch: Mapping[str, Array]) -> float:
        """How many terms the batch's loss is the mean of. It does not run the model."""
        return _to_count(self._native.count_terms(self._to_feed("a batch", batch)))

    def parameters(self) -> dict[str, NDArray[Any]]:
        """Copies of the trained parameters and the running statistics, in ONNX's layouts."""
        return self._read(gradients=False)

    def gradients(self) -> dict[str, NDArray[Any]]:
        """Copies of the accumulated gradients, before any clipping."""
        return self._read(gradients=True)

    def set_parameters(self, values: Mapping[str, Array]) -> None:
        """Replace some or all of what `parameters` gives."""
        with self._before_collective():
            tensors = self._to_tensors("the parameters", values)
        self._native.write(tensors)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint, atomically."""
        self._native.save(to_path("a checkpoint's path", path))

    def load(self, path: str | os.PathLike[str]) -> None:
        """Resume from a checkpoint, with its hyperparameters, its groups and its seed."""
        with self._before_collective():
            encoded = to_path("a checkpoint's path", path)
        self._native.load(encoded)

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the model for inference, with the current weights."""
        self._native.export_onnx(to_path("a model's path", path))

    def save_adapter(self, folder: str | os.PathLike[str]) -> None:
        """Write the adapters, and the modules that are trained whole, as PEFT loads them."""
        self._native.save_adapter(to_path("an adapter's folder", folder))

    def _before_collective(self) -> contextlib.AbstractContextManager[None]:
        """See `Communicator._before_collective`. With no communicator, this does nothing."""
        return (
            self._communicator._before_collective()
            if self._communicator
            else contextlib.nullcontext()
        )

    def _to_tensors(self, what: str, values: Mapping[str, Array]) -> Tensors:
        if isinstance(values, list | tuple) and values and isinstance(values[0], Mapping):
            raise Error(
                f"{what} must map names to arrays, but is a list of examples; "
                "dropforge.pad_batch makes a batch of those"
            )
        return super()._to_tensors(what, values)

    def _prepare(self, batch: Mapping[str, Array]) -> Feed:
        with self._before_collective():
            return self._to_feed("a batch", batch)

    def _read(self, *, gradients: bool) -> dict[str, NDArray[Any]]:
        arrays: dict[str, NDArray[Any]] = {}
        for name, element, shape, is_parameter in self._native.describe_variables():
            if is_parameter or not gradients:
                arrays[name] = np.empty(shape, element)
                self._native.read(name, gradients, as_bytes(arrays[name]))
        return arrays
