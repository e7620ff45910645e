"""Finds the state that `forward` changes, and refuses what an export cannot hold."""

from collections.abc import Collection, Iterator
from typing import NoReturn

import torch
from torch import Tensor

from .._diagnostics import Error
from .call import Call
from .reference import Repeatable, scratch_state

BatchNorm = torch.nn.modules.batchnorm._BatchNorm


def list_statistics(model: torch.nn.Module) -> set[str]:
    """The buffers of the BatchNorms."""
    layers = model.named_modules(remove_duplicate=False)
    norms = {name: layer for name, layer in layers if isinstance(layer, BatchNorm)}
    return {name for prefix, norm in norms.items() for name, _ in norm.named_buffers(prefix)}


def _are_equal(x: Tensor, y: Tensor) -> bool:
    return x.shape == y.shape and bool(((x == y) | ((x != x) & (y != y))).all())


def _list_state(model: torch.nn.Module) -> dict[str, Tensor]:
    statistics = list_statistics(model)
    buffers = {name: x for name, x in model.named_buffers() if name not in statistics}
    return dict(model.named_parameters()) | buffers


def _run_watching_state(
    model: torch.nn.Module, call: Call, *, may_resize: bool = False
) -> tuple[dict[str, Tensor], list[str]]:
    """The outputs, and the names of the parameters and buffers that the call changes."""
    before = {name: (x, x._version, x.detach().clone()) for name, x in _list_state(model).items()}
    torch.default_generator.manual_seed(0)
    with Repeatable():
        outputs = call.run_example()
    changed = []
    for name, now in _list_state(model).items():
        if name not in before or (may_resize and now.shape != before[name][0].shape):
            continue
        tensor, version, value = before[name]
        # A write counts even if it leaves the values alone for this example.
        is_written = tensor._version != version or (now is not tensor and now.grad_fn is not None)
        if is_written or not _are_equal(now, value):
            changed.append(name)
    return outputs, changed


def _refuse_change(what: str, name: str, when: str = "") -> NoReturn:
    raise Error(
        f"the module's forward changes its {what} {name!r}{when}, which a compiled module cannot "
        "do; make it an input and an output, or put that layer in eval()"
    )


def _check_changes(model: torch.nn.Module, call: Call, changed: list[str], *, trains: bool) -> None:
    """Only a backward pass changes state, and only float buffers."""
    buffers = dict(model.named_buffers())
    for name in changed:
        if name not in buffers:
            _refuse_change("parameter", name)
        if not trains:
            _refuse_change("buffer", name, " with no loss to train on")
        if buffers[name].dtype not in (torch.float32, torch.float64):
            _refuse_change(f"{str(buffers[name].dtype).removeprefix('torch.')} buffer", name)
    if changed:
        with scratch_state(model):
            for name in _run_watching_state(model.eval(), call)[1]:
                _refuse_change("buffer", name, " in eval() too")


def refuse_lost_updates(moving: Collection[str], exported: Collection[str]) -> None:
    for name in moving:
        if name not in exported:
            _refuse_change("buffer", name, " inside one of PyTorch's ops")


def run_example(
    model: torch.nn.Module, call: Call, *, trains: bool
) -> tuple[dict[str, Tensor], list[str]]:
    """The outputs, and the buffers other than BatchNorm's that a call updates.

    A first call may also build a cache.
    """
    with scratch_state(model):
        first, moving = _run_watching_state(model, call, may_resize=True)
    with scratch_state(model):
        second, again = _run_watching_state(model, call)
    moving = list(dict.fromkeys(moving + again))
    _check_changes(model, call, moving, trains=trains)
    for name, x in first.items():
        y = second.get(name)
        if y is None or x.shape != y.shape or not _are_close(x, y):
            raise Error(
                "two calls of the module on the example give different results, so its forward "
                "keeps state in an attribute or draws random numbers outside PyTorch; a trace "
                "would hold that constant"
            )
    return second, moving


def _are_close(x: Tensor, y: Tensor) -> bool:
    """Some of PyTorch's parallel sums are not repeatable to the bit."""
    x, y = x.detach().double().nan_to_num(0, 0, 0), y.detach().double().nan_to_num(0, 0, 0)
    return x.numel() == 0 or bool((x - y).abs().max() <= 1e-5 * x.abs().max())


def _walk_backward(output: Tensor) -> Iterator[object]:
    pending, seen = [output.grad_fn], {None}
    while pending:
        if (step := pending.pop()) not in seen:
            seen.add(step)
            pending += [earlier for earlier, _ in step.next_functions]
            yield step


def find_leaves(output: Tensor) -> set[Tensor]:
    """The tensors that autograd would give a gradient of `output`."""
    leaves = {output} if output.is_leaf and output.requires_grad else set()
    for step in _walk_backward(output):
        if isinstance(step, torch.autograd.function.BackwardCFunction):
            name = type(step).__name__.removesuffix("Backward")
            raise Error(f"{name} has a backward of its own, which an export cannot hold")
        if hasattr(step, "variable"):
            leaves.add(step.variable)
    return leaves


def refuse_gradient_hooks(model: torch.nn.Module) -> None:
    for name, parameter in model.named_parameters():
        if torch.nn.parameter.is_lazy(parameter):
            continue
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            raise Error(
                f"the parameter {name!r} has a hook on its gradient, but a compiled backward pass "
                "runs no hooks"
            )


def refuse_cumulative_averages(model: torch.nn.Module) -> None:
    for name, layer in model.named_modules():
        is_moving = isinstance(layer, BatchNorm) and layer.training and layer.track_running_stats
        if is_moving and layer.momentum is None:
            raise Error(
                f"the BatchNorm {name!r} has momentum=None, and a compiled module keeps no "
                "cumulative average; give it a momentum"
            )
