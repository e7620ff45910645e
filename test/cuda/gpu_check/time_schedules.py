"""Checks each schedule against PyTorch, and times it beside a copy of as many bytes."""

import sys
from functools import partial

import torch
from c_api import Session
from clocks import DEVICE, assert_near, time_kernels
from isolation import run_cases
from schedules import SCHEDULES
from settings import make_parser, select
from table import report


def make_inputs(session, sizes):
    torch.manual_seed(0)
    inputs = {}
    for name, element, dims in session.describe_inputs():
        shape = [sizes.get(dim) or int(dim) for dim in dims]
        if element == "int64":
            inputs[name] = torch.randint(sizes["n"], shape, device=DEVICE)
        else:
            inputs[name] = torch.randn(shape, device=DEVICE).to(getattr(torch, element))
    return inputs


def measure(name, arguments):
    schedule, session = SCHEDULES[name], Session(f"schedule {name}")
    inputs = make_inputs(session, schedule.small if arguments.sizes == "small" else schedule.sizes)
    theirs = partial(schedule.reference, *inputs.values())
    expected = theirs()
    outputs = [torch.zeros_like(tensor) for tensor in expected]
    ours = session.bind(inputs, outputs)
    ours()
    for found, wanted in zip(outputs, expected, strict=True):
        assert_near(found, wanted, 1e-3 if wanted.dtype == torch.float16 else 1e-4)
    if arguments.untimed:
        return
    traffic = sum(tensor.nbytes for tensor in [*inputs.values(), *outputs])
    source, copy = (torch.ones(traffic // 2, dtype=torch.uint8, device=DEVICE) for _ in range(2))
    largest = max(inputs.values(), key=torch.numel)
    row = f"{name} {list(largest.shape)}", str(largest.dtype).removeprefix("torch.")
    report(*row, "Dropforge", time_kernels(ours), 0.8 if schedule.is_streaming else None)
    report(*row, "copy", time_kernels(partial(copy.copy_, source)))
    report(*row, "eager", time_kernels(theirs))


if __name__ == "__main__":
    parser = make_parser()
    parser.add_argument("--untimed", action="store_true")
    arguments = parser.parse_args()
    names = [name for name, schedule in SCHEDULES.items() if schedule.reference]
    cases = [(name, partial(measure, name, arguments)) for name in names]
    sys.exit(not run_cases(select(cases, arguments), seconds=60))
