"""Checks that CUDA graphs are captured and replayed, and that they change no result."""

import sys
from functools import partial

import torch
from c_api import Session, Trainer
from clocks import DEVICE
from isolation import run_cases
from peers import PRECISIONS, list_networks
from settings import make_parser, select


def run_repeatedly(network, module, uses_graphs):
    """The results of several runs. Each has new inputs, in the same memory on the GPU."""
    torch.manual_seed(0)
    inputs = {name: x.to(DEVICE) for name, x in network.make_inputs(2).items()}
    if network.trains:
        runner = Trainer(module)
        run = runner.bind({**inputs, "labels": torch.arange(2, device=DEVICE)})
    else:
        runner = Session(module)
        output = torch.zeros_like(network.build().to(DEVICE)(*inputs.values()))
        run = runner.bind(inputs, [output])
    runner.set_cuda_graphs(uses_graphs)
    results = []
    for _ in range(6):
        for name, x in network.make_inputs(2).items():
            inputs[name].copy_(x)
        loss = run()
        results.append(loss if network.trains else output.tolist())
    return results, runner.count_graphs()


def check(network, module):
    expected, _ = run_repeatedly(network, module, False)
    found, counts = run_repeatedly(network, module, True)
    assert found == expected, "the graphs change the results"
    assert counts["replays"] > 0 and counts["failed_captures"] == 0, counts


if __name__ == "__main__":
    cases = [
        (f"graphs of {name}, {precision}", partial(check, network, f"{name} small {precision}"))
        for name, network in list_networks(is_small=True).items()
        for precision in PRECISIONS
        if name != "decoding"
    ]
    sys.exit(not run_cases(select(cases, make_parser().parse_args()), seconds=60))
