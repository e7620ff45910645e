"""Times dropout, forward and backward, beside a copy and PyTorch's.

The tensor is so large that the launches do not count.
"""

import sys
from functools import partial

import numpy as np
import torch
from c_api import Trainer
from clocks import DEVICE, find_median, time_calls
from isolation import run_cases
from settings import make_parser, select
from table import report

WIDTH = 500


def time_own(trainer, rows, direction, reseeds):
    """The module makes its ones on the GPU, and only its dropout kernels count."""
    if reseeds:
        trainer.set_seed(0)
    kernels = trainer.profile(partial(trainer.run, {"x": np.ones((rows, 1), "f")}))
    times = [seconds for name, seconds in kernels if "dropout" in name]
    assert len(times) == 2, f"there is not one dropout kernel in each direction: {kernels}"
    return times[direction]


def measure(label, module, rows):
    ones = torch.ones(rows, WIDTH, device=DEVICE, requires_grad=True)
    copy, trainer = torch.ones_like(ones), Trainer(module)
    forward = partial(torch.nn.functional.dropout, ones, 0.5)
    backward = partial(torch.autograd.grad, forward(), ones, copy, retain_graph=True)
    for direction, (name, theirs) in enumerate({"forward": forward, "backward": backward}.items()):
        row = f"dropout {name}, {label} {list(ones.shape)}", "float32"
        seconds = find_median(partial(time_own, trainer, rows, direction, "seeded" in label))
        report(*row, "Dropforge", seconds, 0.8 if label == "generated" else None)
        report(*row, "copy", time_calls(partial(copy.copy_, ones.detach())))
        report(*row, "eager", time_calls(theirs))


if __name__ == "__main__":
    arguments = make_parser().parse_args()
    rows = 4 if arguments.sizes == "small" else 10 * 200 * 300
    modules = {
        "generated": "ones-generated",
        "cuDNN": "ones-cudnn",
        "cuDNN seeded in each call": "ones-cudnn",
    }
    cases = [
        (f"dropout, {label}", partial(measure, label, module, rows))
        for label, module in modules.items()
    ]
    sys.exit(not run_cases(select(cases, arguments), seconds=60))
