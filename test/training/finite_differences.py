"""Checks gradients against finite differences, in double precision."""

import re

import numpy as np
from models import ints, make_inputs, normal, parse

import dropforge

STEP = 1e-6
MOST_ELEMENTS = 40


def check_gradients(nodes, weights, inputs="", sizes=({},), opset=21, loss="mse", **options):
    """`weights` are shapes or arrays, and the nodes compute `y`. Integers stay constant."""
    values = {
        name: normal(*value, seed=seed, dtype=np.float64) if isinstance(value, tuple) else value
        for seed, (name, value) in enumerate(weights.items())
    }
    model = parse(f"({inputs}) => (double[] y) {{ {nodes} }}", opset, **values)
    module = dropforge.compile(model, mode="training", loss=loss, **options)
    # The differences take many fresh trainers, and each on a GPU would choose its plans again.
    reference = module
    if "cuda (" in module.report:
        reference = dropforge.compile(
            model, mode="training", loss=loss, target="cpu", gpu_arch=None, **options
        )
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
            fresh = dropforge.Trainer(reference, seed=1, threads=1)
            fresh.set_parameters({name: moved})
            return fresh.backward(batch)

        assert any(gradient.any() for gradient in gradients.values())
        for name, gradient in gradients.items():
            chosen = np.random.default_rng(0).permutation(gradient.size)[:MOST_ELEMENTS]
            slopes = [
                (find_loss(name, at, STEP) - find_loss(name, at, -STEP)) / (2 * STEP)
                for at in chosen
            ]
            np.testing.assert_allclose(gradient.flat[chosen], slopes, 1e-5, rounding, err_msg=name)
    return set(gradients)


def between(low, high, *shape):
    return np.random.default_rng(list(shape)).uniform(low, high, shape)


def check_each(ops, weights, opset=21):
    """One module for several ops, each of which has its own copy of the weights."""
    nodes, copies = [], {}
    for number, op in enumerate(ops):
        own = re.sub(rf"\b({'|'.join(weights)})\b", rf"\g<1>{number}", op)
        nodes.append(f"r{number} = {own}  f{number} = Reshape(r{number}, flat)")
        copies |= {f"{name}{number}": value for name, value in weights.items()}
    parts = ", ".join(f"f{number}" for number in range(len(ops)))
    nodes = f"{' '.join(nodes)} y = Concat<axis=0>({parts})"
    trained = check_gradients(nodes, {**copies, "flat": ints(-1)}, opset=opset)
    assert {f"a{number}" for number in range(len(ops))} <= trained
