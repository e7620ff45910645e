"""Runs a compiled module beside the PyTorch module, and refuses it if they disagree."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from .._diagnostics import Error
from .._module import Module
from .._session import Session
from .._trainer import Trainer
from .agreement import Expected, Nudge, find_difference
from .export import Exported, Loss
from .reference import Repeatable, scratch_state
from .samples import Sample, Samples, is_blank

Evaluate = Callable[[Mapping[str, Tensor]], list[NDArray[Any]]]
Values = dict[str, Tensor]

_RANDOM_RERUNS = 8
_GRADIENT_FLOOR = 1e-5
"""The share of the model's largest gradient below which a difference counts as rounding."""
_EXPORT_FAULT = (
    "PyTorch's exporter may mistranslate one of its ops, so compile its layers one by one to "
    "find which"
)
_TERM_LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mse": functional.mse_loss,
    "l1": functional.l1_loss,
    "bce": functional.binary_cross_entropy_with_logits,
}


def open_trainer(module: Module) -> Trainer:
    """A trainer of this process alone, also under `mpirun`."""
    return Trainer(module, seed=0, communicator=False)


def open_session(module: Module) -> Evaluate:
    session = Session(module, seed=0)
    return lambda inputs: session.run(None, inputs)


def _to_tensor(array: NDArray[Any]) -> Tensor:
    """PyTorch cannot read an array of a type that NumPy lacks, such as bfloat16."""
    return torch.from_numpy(array if array.dtype.isbuiltin == 1 else array.astype("f4"))


@dataclass(frozen=True)
class Subject:
    """What all comparisons of one module share."""

    exported: Exported
    samples: Samples
    fails_trace_check: Callable[[Values], bool]
    """Whether these inputs of the graph make one of its trace checks fail."""


@dataclass(frozen=True)
class _Check:
    """One comparison. Both sides give their values by the same descriptions."""

    subject: Subject
    in_pytorch: Callable[[Values], Values]
    compiled: Callable[[Values], Values]
    advice: str
    """The likely cause of a difference on the example."""
    fixes_draws: bool = True
    _failures: list[str] = dataclasses.field(default_factory=list)

    @property
    def exported(self) -> Exported:
        return self.subject.exported

    def run(self) -> None:
        compared = [any(map(self._compare, alternatives)) for alternatives in self.subject.samples]
        if not any(compared):
            raise Error(
                f"this {type(self.exported.model).__name__} cannot be compared with its export, "
                f"since PyTorch itself fails on the example: {self._failures[0]}"
                if self._failures
                else "the compiled module runs at none of the sizes that were asked for"
            )

    @contextlib.contextmanager
    def _reference(self, sample: Sample, nudge: Nudge | None) -> Iterator[Repeatable]:
        with warnings.catch_warnings(), scratch_state(self.exported.model, nudge):
            warnings.simplefilter("ignore")  # The export has already shown the model's warnings.
            with Repeatable(
                fixes_draws=self.fixes_draws, refuses_nan=sample.is_speculative
            ) as mode:
                yield mode

    def _run_pytorch(self, sample: Sample, nudge: Nudge | None = None) -> Expected | None:
        """Gives None if PyTorch fails, which means that the inputs are not valid for the model."""
        inputs = sample.inputs
        blank = is_blank(inputs)
        given = {x: nudge(y, is_blank=blank) if nudge else y.clone() for x, y in inputs.items()}
        try:
            with self._reference(sample, nudge) as mode:
                values = {what: x.detach().clone() for what, x in self.in_pytorch(given).items()}
        except Exception as error:
            self._failures.append(str(error).partition("\n")[0])
            return None
        return Expected(values, mode.epsilon)

    def _expect(self, sample: Sample) -> Expected | None:
        """PyTorch's values, less those that depend on random ops which `Repeatable` leaves on."""
        state = torch.get_rng_state()
        expected = self._run_pytorch(sample)
        if expected is None:
            return None
        values = expected.values
        for _ in range(0 if torch.equal(state, torch.get_rng_state()) else _RANDOM_RERUNS):
            if again := self._run_pytorch(sample):
                values = {x: y for x, y in values.items() if y.equal(again.values.get(x, y))}
        gradients = [
            x for what, x in values.items() if what.startswith("the gradient") and x.numel()
        ]
        largest = max((float(x.abs().max()) for x in gradients), default=0)
        return dataclasses.replace(expected, values=values, floor=_GRADIENT_FLOOR * largest)

    def _compare(self, sample: Sample) -> bool:
        """Raises if the two sides disagree. Returns False if either cannot run the sample.

        A compiled module may refuse sizes that it was not traced for, since that is no wrong
        result. But it must run the example, and a failed trace check shows that the trace is not
        valid for the symbolic sizes.
        """
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            if (expected := self._expect(sample)) is None:
                return False
            try:
                found = self.compiled(sample.inputs)
            except Error as error:
                if (
                    error.code == "run-failed"
                    and not sample.is_speculative
                    and self.subject.fails_trace_check(_feed(self.exported, sample.inputs))
                ):
                    raise self._refuse(
                        sample,
                        f"a run fails: {error}",
                        "forward turns a size or a value into a Python one there, which a trace "
                        "holds constant; use tensor ops, or leave that axis out of dynamic_axes",
                    ) from error
                if sample.is_example:
                    raise self._refuse(sample, f"a run fails: {error}", self.advice) from error
                return False

            def rerun(nudge: Nudge) -> Values | None:
                nudged = self._run_pytorch(sample, nudge)
                return nudged.values if nudged else None

            shared = {what: x for what, x in expected.values.items() if what in found}
            difference = find_difference(found, dataclasses.replace(expected, values=shared), rerun)
        if difference:
            elsewhere = (
                "the export holds something of the example constant; if that is a size, leave its "
                "axis out of dynamic_axes"
            )
            is_of_an_op = sample.is_example or sample.is_speculative
            raise self._refuse(sample, difference, self.advice if is_of_an_op else elsewhere)
        return True

    def _refuse(self, sample: Sample, finding: str, advice: str) -> Error:
        name = type(self.exported.model).__name__
        return Error(
            f"the export of this {name} does not agree with it: {sample.description}, {finding}; "
            f"{advice}"
        )


def _feed(exported: Exported, inputs: Values) -> Values:
    """The `inputs` that the graph has. The exporter drops those that are unused."""
    return {x.name: inputs[x.name] for x in exported.proto.graph.input}


def _run_outputs(exported: Exported, evaluate: Evaluate) -> Callable[[Values], Values]:
    def run(inputs: Values) -> Values:
        outputs = zip(exported.outputs.values(), evaluate(_feed(exported, inputs)), strict=True)
        return {f"output {name!r}": _to_tensor(x) for name, x in outputs}

    return run


def check_outputs(subject: Subject, module: Module) -> None:
    """Compares a module that has no loss with the PyTorch module, in the mode that was traced."""
    exported = subject.exported

    def in_pytorch(inputs: Values) -> Values:
        outputs = exported.call(*inputs.values()).values()
        return {
            f"output {x!r}": y for x, y in zip(exported.outputs.values(), outputs, strict=False)
        }

    compiled = _run_outputs(exported, open_session(module))
    _Check(subject, in_pytorch, compiled, _EXPORT_FAULT).run()


def check_evaluation(subject: Subject, evaluate: Evaluate) -> None:
    """Compares what a trainer evaluates and exports with the PyTorch module in `eval()`."""
    exported = subject.exported

    def in_pytorch(inputs: Values) -> Values:
        exported.model.eval()
        with torch.no_grad():
            outputs = exported.call(*inputs.values())
        # Auxiliary heads may be missing in eval(), and then the first output may have no key.
        names = {"output": next(iter(exported.outputs.values())), **exported.outputs}
        return {f"output {names[key]!r}": x for key, x in outputs.items() if key in names}

    advice = (
        "this is in eval(), and a trace follows one side of `if self.training`, so evaluate() "
        "would be wrong"
    )
    compiled = _run_outputs(exported, evaluate)
    _Check(subject, in_pytorch, compiled, advice, fixes_draws=False).run()


def _apply_loss(loss: Loss, output: Tensor) -> tuple[Tensor, Values]:
    """The loss, and random labels for it, which are the same for outputs of one shape."""
    if loss.kind.startswith("output:"):
        return output.reshape(()), {}
    generator = torch.Generator().manual_seed(0)
    wide = output.to(torch.promote_types(output.dtype, torch.float32))
    if loss.kind == "cross-entropy":
        logits = wide.movedim(loss.class_axis, -1)
        weights = None if loss.class_weights is None else loss.class_weights.to(wide.dtype)
        # Labels whose classes all have a weight of 0 would make the mean undefined.
        classes = torch.arange(logits.shape[-1]) if weights is None else weights.nonzero()[:, 0]
        labels = classes[torch.randint(len(classes), logits.shape[:-1], generator=generator)]
        value = functional.cross_entropy(
            logits.reshape(-1, logits.shape[-1]),
            labels.flatten(),
            weights,
            label_smoothing=loss.label_smoothing,
        )
    else:
        labels = (torch.randint(1, 64, output.shape, generator=generator) / 64).to(output.dtype)
        value = _TERM_LOSSES[loss.kind](wide, labels.to(wide.dtype))
    return value, {"labels": labels}


def check_gradients(subject: Subject, module: Module, *, moves_all: bool) -> None:
    """Compares a backward pass with autograd's: the loss, the gradients and the statistics.

    Without `moves_all`, the user's options may have frozen some running statistics.
    """
    exported = subject.exported
    loss, labels = exported.loss, {}
    assert loss is not None
    named = dict(exported.model.named_parameters(remove_duplicate=False))

    def in_pytorch(inputs: Values) -> Values:
        with torch.enable_grad():
            output = list(exported.call(*inputs.values()).values())[loss.position]
            value, made_up = _apply_loss(loss, output)
            parameters = [named[name] for name in exported.parameters]
            gradients = torch.autograd.grad(value, parameters, materialize_grads=True)
        labels.update(made_up)
        values = {"the loss": value}
        for name, gradient in zip(exported.parameters, gradients, strict=True):
            values[f"the gradient of {name!r}"] = gradient.to_dense()
        if not all(x.sum().isfinite() for x in values.values()):
            raise FloatingPointError("the loss or a gradient is not finite")
        buffers = exported.model.named_buffers(remove_duplicate=False)
        return values | {f"the statistic {x!r}": y for x, y in buffers if x in exported.statistics}

    def compiled(inputs: Values) -> Values:
        trainer = open_trainer(module)
        before = {x: y for x, y in trainer.parameters().items() if x in exported.statistics}
        value = trainer.backward(_feed(exported, inputs) | labels)
        values = {"the loss": torch.tensor(value, dtype=torch.float64)}
        for name, gradient in trainer.gradients().items():
            values[f"the gradient of {name!r}"] = _to_tensor(gradient)
        for name, now in trainer.parameters().items():
            if name in before and (moves_all or (now != before[name]).any()):
                values[f"the statistic {name!r}"] = _to_tensor(now)
        return values

    _Check(subject, in_pytorch, compiled, _EXPORT_FAULT).run()
