"""Runs the same PyTorch code eagerly and through `torch.compile`, and compares all that it does."""

import copy
import warnings

import pytest
import torch
from torch import nn
from torch.utils import _pytree as pytree

import dropforge  # noqa: F401


@pytest.fixture(autouse=True)
def fresh_dynamo():
    """Dynamo would otherwise make the sizes of one test symbolic because of another's."""
    torch._dynamo.reset()
    torch.manual_seed(0)
    # Dynamo provokes this warning itself, and hides it unless it is an error.
    warnings.filterwarnings("ignore", "The .grad attribute of a Tensor that is not a leaf")


def compiled(subject, **options):
    return torch.compile(subject, backend="dropforge", **{"fullgraph": True, **options})


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def backpropagate(*outputs):
    """Gives each element another gradient, and draws no random numbers."""
    weigh = lambda y: torch.arange(y.numel()).cos().reshape(y.shape).to(y.dtype)  # noqa: E731
    sum((y * weigh(y)).sum() for y in outputs if y.requires_grad).backward()


def _observe(subject, loop, prepare):
    subject = copy.deepcopy(subject)
    torch.manual_seed(1)
    returned = pytree.tree_leaves(loop(prepare(subject)))
    state = subject.state_dict(keep_vars=True) if isinstance(subject, nn.Module) else {}
    seen = {}
    for name, x in [*enumerate(returned), *state.items()]:
        seen[name] = x
        if isinstance(x, torch.Tensor):
            seen[name, "requires_grad"] = x.requires_grad
            seen[name, "grad"] = x.grad if x.is_leaf else None
    return seen


def agree(subject, loop, tolerance=2e-5, **options):
    """`loop(subject)` must return the same with `subject` compiled, and leave the same state.

    The gradients of the parameters, and of the leaves that `loop` returns, are compared too. Errors
    are relative to a tensor's largest element, or to 1.
    """
    found = _observe(subject, loop, lambda x: compiled(x, **options))
    expected = _observe(subject, loop, lambda x: x)
    assert found.keys() == expected.keys()
    for name, theirs in expected.items():
        if not isinstance(theirs, torch.Tensor):
            assert (type(found[name]), found[name]) == (type(theirs), theirs), name
            continue
        is_inexact = theirs.is_floating_point() and theirs.numel() > 0
        scale = max(float(theirs.detach().abs().max()), 1) if is_inexact else 0
        torch.testing.assert_close(
            found[name], theirs, rtol=0, atol=tolerance * scale, msg=f"{name}: {{}}".format
        )


def differentiate(*shapes, dtype=torch.float32):
    """A loop of one call on leaves of these shapes, and its backward pass."""

    def loop(function):
        inputs = [leaf(*shape, dtype=dtype) for shape in shapes]
        outputs = function(*inputs)
        backpropagate(*(y for y in pytree.tree_leaves(outputs) if isinstance(y, torch.Tensor)))
        return inputs, outputs

    return loop
