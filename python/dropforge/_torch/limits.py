"""Refuses what a trace cannot hold: state that `forward` changes, and custom gradients."""

from collections.abc import Iterator

import torch
from torch import Tensor

from .._diagnostics import Error
from .call import Call
from .reference import Repeatable, scratch_state

BatchNorm = torch.nn.modules.batchnorm._BatchNorm


def list_statistics(model: torch.nn.Module) -> set[str]:
    """The buffers of the BatchNorms, which are the only ones that a compiled module updates."""
    layers = model.named_modules(remove_duplicate=False)
    norms = {name: layer for name, layer in layers if isinstance(layer, BatchNorm)}
    return {name for prefix, norm in norms.items() for name, _ in norm.named_buffers(prefix)}


def _are_equal(x: Tensor, y: Tensor) -> bool:
    return x.shape == y.shape and bool(((x == y) | ((x != x) & (y != y))).all())


def _list_state(model: torch.nn.Module) -> dict[str, Tensor]:
    statistics = list_statistics(model)
    return {
        **{f"parameter {name!r}": x for name, x in model.named_parameters()},
        **{f"buffer {name!r}": x for name, x in model.named_buffers() if name not in statistics},
    }


def _run_watching_state(
    model: torch.nn.Module, call: Call, *, may_resize: bool
) -> dict[str, Tensor]:
    before = {what: (x, x._version, x.detach().clone()) for what, x in _list_state(model).items()}
    torch.default_generator.manual_seed(0)
    with Repeatable():
        outputs = call.run_example()
    for what, now in _list_state(model).items():
        if what not in before or (may_resize and now.shape != before[what][0].shape):
            continue
        tensor, version, value = before[what]
        # A write counts even if it leaves the values alone for this example.
        is_written = tensor._version != version or (now is not tensor and now.grad_fn is not None)
        if is_written or not _are_equal(now, value):
            raise Error(
                f"the module's forward changes its {what}, which a compiled module cannot do; "
                "make it an input and an output, or put that layer in eval()"
            )
    return outputs


def run_stateless(model: torch.nn.Module, call: Call) -> dict[str, Tensor]:
    """The outputs for the example. A first call may build a cache, but none may change state."""
    with scratch_state(model):
        first = _run_watching_state(model, call, may_resize=True)
        second = _run_watching_state(model, call, may_resize=False)
    for name, x in first.items():
        y = second.get(name)
        if y is None or x.shape != y.shape or not _are_close(x, y):
            raise Error(
                "two calls of the module on the example give different results, so its forward "
                "keeps state in an attribute or draws random numbers outside PyTorch; a trace "
                "would hold that constant"
            )
    return second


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
