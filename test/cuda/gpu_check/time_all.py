"""Times Dropforge beside PyTorch, without TF32. Both include the copies from and to the host."""

import statistics
import sys
import time
from functools import partial

import numpy as np
import peers
import torch
from c_api import IS_SIMULATED, Session, Trainer

DEVICE = "cpu" if IS_SIMULATED else "cuda"
IMAGES = (2, 3, 32, 32) if IS_SIMULATED else (32, 3, 224, 224)
TOKENS = (1, 8, 256) if IS_SIMULATED else (32, 128, 256)
ONES = (4, 500) if IS_SIMULATED else (10 * 200 * 300, 500)
RUNS = 1 if IS_SIMULATED else 15


def report(label, measure):
    """`measure` returns seconds. Its first two results are discarded as a warm-up."""
    print(f"running {label}")
    seconds = statistics.median([measure() for _ in range(2 + RUNS)][2:])
    print(f"{label:64}" + ("ran, simulated" if IS_SIMULATED else f"{1e3 * seconds:9.3f} ms"))


def clock(action):
    wait = getattr(torch, DEVICE).synchronize
    wait()
    start = time.perf_counter()
    action()
    wait()
    return time.perf_counter() - start


@torch.no_grad()
def time_inference(make, shape):
    model, x = peers.build(make).eval().to(DEVICE), torch.randn(shape)
    ours = partial(Session(f"{make.__name__}.so").run, {"x": x.numpy()})

    def theirs():
        return model(x.to(DEVICE)).cpu()

    report(f"{make.__name__} {shape}: Dropforge", partial(clock, ours))
    report(f"{make.__name__} {shape}: PyTorch", partial(clock, theirs))
    np.testing.assert_allclose(ours()[0], theirs(), 0, 2e-4 * float(theirs().abs().max()))


def time_training():
    model, x = peers.build(peers.convolutional).to(DEVICE), torch.randn(IMAGES)
    labels = torch.randint(10, IMAGES[:1])
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    ours = partial(Trainer("training.so").step, {"x": x.numpy(), "labels": labels.numpy()})

    def theirs():
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x.to(DEVICE)), labels.to(DEVICE))
        loss.backward()
        optimizer.step()
        return loss.item()

    np.testing.assert_allclose(ours(), theirs(), 1e-3)
    report(f"training step {IMAGES}: Dropforge", partial(clock, ours))
    report(f"training step {IMAGES}: PyTorch", partial(clock, theirs))


def time_own_dropout(trainer, passes, reseeds):
    """The module makes the ones on the GPU, and only its dropout kernels count."""
    if reseeds:
        trainer.set_seed(0)
    kernels = trainer.profile(partial(trainer.run, {"x": np.ones((ONES[0], 1), "f")}))
    forward, backward = (seconds for name, seconds in kernels if "dropout" in name)
    return sum([forward, backward][:passes])


def time_dropout():
    ones = torch.ones(ONES, device=DEVICE, requires_grad=True)
    copy = torch.ones_like(ones)
    for passes, what in [(1, "dropout, forward"), (2, "dropout, forward and backward")]:
        for label, module, reseeds in [
            ("cuDNN with cached states", "ones-cudnn.so", False),
            ("cuDNN, seeded in each call", "ones-cudnn.so", True),
            ("the generated kernel", "ones-generated.so", False),
        ]:
            report(f"{what}: {label}", partial(time_own_dropout, Trainer(module), passes, reseeds))

        def theirs(passes=passes):
            dropped = torch.nn.functional.dropout(ones, 0.5)
            return torch.autograd.grad(dropped, ones, copy) if passes == 2 else dropped

        report(f"{what}: PyTorch", partial(clock, theirs))
    report("a plain copy", partial(clock, partial(copy.copy_, ones.detach())))


if __name__ == "__main__":
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    print(
        f"PyTorch {torch.__version__} on", "a CPU" if IS_SIMULATED else torch.cuda.get_device_name()
    )
    {
        "convolutional": partial(time_inference, peers.convolutional, IMAGES),
        "transformer": partial(time_inference, peers.transformer, TOKENS),
        "training": time_training,
        "dropout": time_dropout,
    }[sys.argv[1]]()
