"""Checks what the recorded cases do not: tensors on the GPU, streams and CUDA graphs."""

import sys
from functools import partial

import torch
from c_api import Session, Trainer
from clocks import DEVICE
from isolation import run_cases
from peers import PRECISIONS, list_networks
from settings import IS_SIMULATED, make_parser, select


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


def check_graphs(network, module):
    expected, _ = run_repeatedly(network, module, False)
    found, counts = run_repeatedly(network, module, True)
    assert found == expected, "the graphs change the results"
    assert counts["replays"] > 0 and counts["failed_captures"] == 0, counts


def check_strides_and_streams():
    """Nothing but the caller's stream orders the run between the work before and after it."""
    api = getattr(torch, DEVICE)
    session, stream = Session("schedule elementwise float32"), api.Stream()
    with api.stream(stream):
        rows = 2 if IS_SIMULATED else 4096
        a, b = torch.zeros(4096, rows, device=DEVICE).t(), torch.randn(rows, 4096, device=DEVICE)
        output, pairs = torch.zeros(rows, 4096, device=DEVICE), []
        run = session.bind({"a": a, "b": b}, [output], None if IS_SIMULATED else stream.cuda_stream)
        for _ in range(6):
            for _ in range(50):  # The stream is still busy when the run is queued.
                a.normal_()
            run()
            pairs.append((output.clone(), (a + b).relu()))
        assert all(torch.equal(*pair) for pair in pairs), "the run is out of order, or misreads"


if __name__ == "__main__":
    cases = [
        (
            f"graphs of {name}, {precision}",
            partial(check_graphs, network, f"{name} small {precision}"),
        )
        for name, network in list_networks(is_small=True).items()
        for precision in PRECISIONS
        if name != "decoding"
    ]
    cases.append(("strides and streams", check_strides_and_streams))
    sys.exit(not run_cases(select(cases, make_parser().parse_args()), seconds=60))
