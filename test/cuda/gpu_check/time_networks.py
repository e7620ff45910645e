"""Checks a network against PyTorch, and times both with their tensors on the GPU.

In bfloat16, PyTorch infers with a converted model and trains under autocast. It has cuDNN's
autotuner, channels-last images where it has tensor cores, and its fused AdamW.
"""

import math
import sys
from functools import partial

import torch
from c_api import Session, Trainer
from clocks import DEVICE, assert_near, time_calls
from isolation import run_cases
from peers import PRECISIONS, list_networks
from settings import IS_SIMULATED, make_parser, select
from table import report

TOLERANCES = {"float32": 1e-3, "tf32": 2e-2, "bfloat16": 5e-2}
LEARNING_RATE = 2e-5


class Work:
    """One row of the table: a network's model and inputs, at one precision and batch size."""

    def __init__(self, network, module, precision, batch):
        torch.manual_seed(0)
        torch.backends.cudnn.benchmark = True
        self.set_tf32(precision == "tf32")
        self.module, self.precision = module, precision
        self.row = f"{network.title}, batch {batch}", precision
        self.target = 2 if batch == 1 else 1
        self.model = network.build().to(DEVICE)
        self.inputs = {name: x.to(DEVICE) for name, x in network.make_inputs(batch).items()}

    @staticmethod
    def set_tf32(is_allowed):
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = is_allowed

    def prepare_theirs(self, dtype):
        """Converts the model, and returns its arguments."""
        is_channels_last = "image" in self.inputs and self.precision != "float32"
        layout = torch.channels_last if is_channels_last else torch.preserve_format
        self.model.to(dtype=dtype, memory_format=layout)
        return [
            x.to(dtype, memory_format=layout) if x.is_floating_point() else x.clone()
            for x in self.inputs.values()
        ]


class Inference(Work):
    """A decoder's context grows by a token in each run, so that its sizes never repeat."""

    @torch.no_grad()
    def make_ours(self):
        self.set_tf32(False)
        expected = self.model(*self.inputs.values())
        expected = expected[0] if isinstance(expected, tuple) else expected
        self.set_tf32(self.precision == "tf32")
        session, output = Session(self.module), torch.zeros_like(expected)
        past = {name: x.cpu().numpy() for name, x in self.inputs.items() if "past" in name}
        if past:
            session.set_state(past)
        run = session.bind({n: x for n, x in self.inputs.items() if n not in past}, [output])
        run()
        assert_near(output, expected, TOLERANCES[self.precision])
        return session, run

    def make_theirs(self, compile_model):
        inputs = self.prepare_theirs(getattr(torch, self.precision, torch.float32))
        model = compile_model(self.model)

        @torch.no_grad()
        def run():
            outputs = model(*inputs)
            if isinstance(outputs, tuple):
                inputs[2:] = outputs[1:]

        return run


class Training(Work):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        batch = len(next(iter(self.inputs.values())))
        self.labels = torch.randint(16, (batch,)).to(DEVICE)

    @torch.no_grad()
    def make_ours(self):
        """The loss is compared without dropout, since the masks differ. It must then fall."""
        trainer, batch = Trainer(self.module), {**self.inputs, "labels": self.labels}
        trainer.set_hyperparameter("lr", LEARNING_RATE)
        # Tracing for the export has moved the module's running statistics.
        for name, statistic in self.model.named_buffers():
            if "running" in name:
                trainer.set_parameter(name, statistic.cpu().numpy())
        logits = self.model.eval()(*self.inputs.values())
        self.model.train()
        expected = torch.nn.functional.cross_entropy(logits, self.labels).cpu()
        found = trainer.measure({name: x.cpu().numpy() for name, x in batch.items()})
        assert_near(torch.tensor(found), expected, TOLERANCES[self.precision])
        step, losses = trainer.bind(batch), []
        for _ in range(6):
            trainer.set_seed(0)
            losses.append(step())
        assert math.isfinite(losses[0]) and losses[-1] < losses[0], f"the losses are {losses}"
        return trainer, step

    def make_theirs(self, compile_model):
        inputs, model = self.prepare_theirs(torch.float32), compile_model(self.model)
        optimizer = torch.optim.AdamW(self.model.parameters(), LEARNING_RATE, fused=True)

        def step():
            optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16, self.precision == "bfloat16"):
                loss = torch.nn.functional.cross_entropy(model(*inputs), self.labels)
            loss.backward()
            optimizer.step()

        return step


def measure(make_work, engine):
    work = make_work()
    if engine == "Dropforge":
        runner, action = work.make_ours()
        report(*work.row, engine, time_calls(action), work.target)
        print("graphs:", counts := runner.count_graphs())
        assert counts["failed_captures"] == 0, "a run could not be captured as a CUDA graph"
    elif engine == "eager":
        report(*work.row, engine, time_calls(work.make_theirs(lambda model: model)))
    else:
        torch.compiler.reset()
        compile_model = partial(torch.compile, backend="eager" if IS_SIMULATED else "inductor")
        report(*work.row, engine, time_calls(work.make_theirs(compile_model)))


def list_cases(name, sizes):
    """torch.compile comes last, since it is the likeliest to use up the part's time."""
    network = list_networks(sizes == "small")[name]
    kind = Training if network.trains else Inference
    for engine in ("Dropforge", "eager", "torch.compile"):
        for batch in network.batches:
            for precision in PRECISIONS:
                work = partial(kind, network, f"{name} {sizes} {precision}", precision, batch)
                yield (
                    f"{name}, batch {batch}, {precision}, {engine}",
                    partial(measure, work, engine),
                )


if __name__ == "__main__":
    parser = make_parser()
    parser.add_argument("networks", nargs="+")
    arguments = parser.parse_args()
    cases = [case for name in arguments.networks for case in list_cases(name, arguments.sizes)]
    sys.exit(not run_cases(select(cases, arguments), seconds=240))
