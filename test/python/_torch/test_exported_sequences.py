"""The sequences that PyTorch's TorchScript exporter writes, against ONNX Runtime."""

import io

import numpy as np
import onnx
import pytest
import torch
from models import compare, ints, normal

pytestmark = [pytest.mark.usefixtures("target"), pytest.mark.filterwarnings("ignore")]


def export(module, feed, axis):
    """Each input is symbolic on `axis`, or on its only one."""
    file = io.BytesIO()
    axes = {name: {min(axis, x.ndim - 1): f"{name}_length"} for name, x in feed.items()}
    arguments = tuple(map(torch.from_numpy, feed.values()))
    torch.onnx.export(
        module, arguments, file, dynamo=False, input_names=list(feed), dynamic_axes=axes
    )
    model = onnx.load_from_string(file.getvalue())
    assert "Sequence" in str(model)
    return model


@pytest.mark.parametrize("axis", [0, 1])
def test_repeat_interleave(axis):
    class Repeat(torch.nn.Module):
        def forward(self, x, repeats):
            return torch.repeat_interleave(x, repeats, axis)

    cases = [[2, 0, 3, 1], [0, 0], [5], range(30)]
    feeds = [
        {"x": np.moveaxis(normal(len(repeats), 3), 0, axis), "repeats": ints(*repeats)}
        for repeats in cases
    ]
    compare(export(Repeat(), feeds[0], axis), *feeds)


def test_a_scripted_loop_over_an_uneven_split():
    class Center(torch.nn.Module):
        def forward(self, x):
            parts = []
            for part in x.split(3, 1):
                parts.append(part - part.mean(1, keepdim=True))
            return torch.cat(parts, 1)

    feeds = [{"x": normal(2, n)} for n in (7, 6, 1)]
    compare(export(torch.jit.script(Center()), feeds[0], 1), *feeds)


def test_a_split_by_the_sizes_in_a_tensor():
    class Totals(torch.nn.Module):
        def forward(self, x, sizes):
            totals, start = [], 0
            for size in sizes:
                totals.append(x[start : start + int(size)].cumsum(0))
                start += int(size)
            return torch.cat(totals)

    feeds = [{"x": normal(sum(x), 2), "sizes": ints(*x)} for x in ([2, 0, 3], [1], [4, 1, 0, 2])]
    compare(export(torch.jit.script(Totals()), feeds[0], 0), *feeds)
