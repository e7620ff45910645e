"""Writes in place, shared memory and refusals under `torch.compile`, against eager PyTorch."""

import pytest
import torch
from torch.nn import functional
from torch_loops import agree, backpropagate, compiled, differentiate, fresh_dynamo, leaf  # noqa: F401

import dropforge


def test_inputs_that_are_changed_in_place():
    def function(x, w, scale, count):
        y = x.mul_(w) * scale
        scale.mul_(3)[0] = 7
        count += 1
        return y.sin()

    def loop(function):
        x, w, scale, count = leaf(4), leaf(4), torch.randn(8)[::2], torch.tensor(5)
        y = function(changed := x.clone(), w, scale, count)
        return x, w, scale, count, changed, y

    agree(function, loop)


def test_the_backward_pass_reads_an_input_as_it_was_before_the_write():
    def loop(function):
        x, w = leaf(4), leaf(4)
        y = function(changed := x.clone(), w)
        backpropagate(y, changed)
        return x, w, changed

    agree(lambda x, w: x.mul_(w).sin(), loop)


def test_outputs_share_memory_as_in_eager_pytorch():
    def function(x):
        y = (x + 1).mul_(2)
        return x.t()[1], x.detach(), y, y.flatten()[5:], x * 3

    def loop(function):
        x = leaf(4, 3)
        column, detached, y, rows, other = function(own := x.clone())
        for changed in (column, rows, other):
            changed.mul_(5)
        backpropagate(own, y, other)
        return x, own, detached, y, other

    agree(function, loop)


def test_a_change_to_a_saved_tensor_is_detected():
    function, x = compiled(lambda x, w: (x @ w).exp()), leaf(2, 2)
    for position in range(2):
        y = function(x, w := torch.randn(2, 2))
        (w, y)[position].add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


def test_stopped_gradients():
    def function(x):
        with torch.no_grad():
            scale = x.abs().max()
        return x * x.detach() + x.data * x / scale + x.floor()

    agree(function, differentiate((5,)))


def test_a_write_to_an_input_that_overlaps_another_is_refused():
    function, memory = compiled(lambda x, y: x.add_(1) * y), torch.ones(8)
    assert function(memory[:4], memory[4:]).tolist() == [2] * 4
    with pytest.raises(dropforge.Error, match="input l_x_ in place, which overlaps its input l_y_"):
        function(memory[2:6], memory[4:])
    assert memory.tolist() == [2] * 4 + [1] * 4


def test_a_double_backward_is_refused():
    x = leaf(3)
    with pytest.raises(dropforge.Error, match="cannot serve create_graph=True"):
        torch.autograd.grad(compiled(lambda x: x.exp())(x).sum(), x, create_graph=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.linalg.eigvalsh(x), "linalg_eig"),
        (lambda x: torch.fft.fft(x).real, r"the op fft_fft at .*test_aliasing.py:\d+: .*complex64"),
        (lambda x: x.as_strided((2,), (3,)) + 1, "the op as_strided at"),
        (lambda x: functional.embedding(x.long().abs() % 2, x, sparse=True), "sparse gradients"),
        (lambda x: x.to("meta") + 1, "the op to at .* is on the device meta"),
    ],
)
def test_a_graph_that_cannot_be_compiled_is_an_error_that_names_the_op(function, message):
    with pytest.raises(dropforge.Error, match=message):
        compiled(function)(leaf(2, 2))


def test_an_unknown_option_is_refused():
    with pytest.raises(Exception, match="no option 'fuse'; it has cache, "):
        compiled(lambda x: x + 1, options={"fuse": True})(torch.ones(1))
