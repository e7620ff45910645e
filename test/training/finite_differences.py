"""Checks gradients against finite differences, in double precision."""

import re

import numpy as np
from models import ints, make_inputs, normal, parse
from trainers import compile_for_training

import dropforge

STEP = 1e-6
MAX_CHECKED_ELEMENTS = 40  # Of each parameter.


def check_gradients(nodes, weights, inputs="", sizes=({},), opset=21, loss="mse", **options):
    """Checks the gradients of a model whose `nodes` compute `y`, and returns the trained names.

    Each of the `weights` is an array, or the shape of a random one. Integers are not trained.
    """
    values = {
        name: normal(*value, seed=seed, dtype=np.float64) if isinstance(value, tuple) else value
        for seed, (name, value) in enumerate(weights.items())
    }
    model = parse(f"({inputs}) => (double[] y) {{ {nodes} }}", opset, **values)
    module = compile_for_training(model, loss, **options)
    # The differences come from the CPU: each takes a new trainer, which on a GPU would plan again.
    reference = module
    if "cuda (" in module.report:
        # With the CPU's defaults restored, this finds the module of the CPU's case in the cache.
        for_cpu = {"target": "cpu", "gpu_arch": None, "cudnn_dropout": True}
        reference = compile_for_training(model, loss, **for_cpu, **options)
    for size in sizes:
        batch = make_inputs(model, **size)
        trainer = dropforge.Trainer(module, seed=1, threads=2)
        (output,) = trainer.evaluate(batch)
        batch["labels"] = normal(*output.shape, seed=99, dtype=np.float64)
        if loss == "cross-entropy":
            batch["labels"] = abs(batch["labels"][..., 0] * 9).astype(np.int64) % output.shape[-1]
        rounding = 1e-14 * max(trainer.backward(batch), 1) / STEP
        gradients = trainer.gradients()

        def find_loss(name, index, change, batch=batch):
            moved = np.array(values[name])
            moved.flat[index] += change
            moved_trainer = dropforge.Trainer(reference, seed=1, threads=1)
            moved_trainer.set_parameters({name: moved})
            return moved_trainer.backward(batch)

        assert any(gradient.any() for gradient in gradients.values())
        for name, gradient in gradients.items():
            chosen = np.random.default_rng(0).permutation(gradient.size)[:MAX_CHECKED_ELEMENTS]
            slopes = [
                (find_loss(name, at, STEP) - find_loss(name, at, -STEP)) / (2 * STEP)
                for at in chosen
            ]
            np.testing.assert_allclose(gradient.flat[chosen], slopes, 1e-5, rounding, err_msg=name)
    return set(gradients)


def between(low, high, *shape):
    return np.random.default_rng(list(shape)).uniform(low, high, shape)


def check_each(ops, weights, opset=21):
    """Checks several ops in one module, where each has its own copy of the weights."""
    nodes, copies = [], {}
    for number, op in enumerate(ops):
        own = re.sub(rf"\b({'|'.join(weights)})\b", rf"\g<1>{number}", op)
        nodes.append(f"r{number} = {own}  f{number} = Reshape(r{number}, flat)")
        copies |= {f"{name}{number}": value for name, value in weights.items()}
    parts = ", ".join(f"f{number}" for number in range(len(ops)))
    nodes = f"{' '.join(nodes)} y = Concat<axis=0>({parts})"
    trained = check_gradients(nodes, {**copies, "flat": ints(-1)}, opset=opset)
    assert {f"a{number}" for number in range(len(ops))} <= trained
