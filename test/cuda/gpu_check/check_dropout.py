"""Checks the properties of cuDNN's dropout masks, whose values cannot be recorded in advance."""

import sys
import tempfile

import numpy as np
from c_api import Session, Trainer
from isolation import run_cases
from settings import make_parser, select

RANDOM = np.random.default_rng(0)
SEQUENCES = {"x": RANDOM.normal(size=(4, 2, 4)), "labels": RANDOM.normal(size=(4, 2, 6))}


def the_mask_matches_the_output():
    x = np.maximum(RANDOM.normal(size=(2000, 50)), 0).astype("f")
    y, mask = Session("mask").run({"x": x})
    np.testing.assert_allclose(y, x * mask / 0.75, rtol=1e-5)
    assert abs(mask[x == 0].mean() - 0.75) < 0.01


def masks_follow_the_seed():
    def draw(*key):
        session = Session("mask", *key)
        return [session.run({"x": np.ones((9, 50), "f")})[1].tobytes() for _ in range(2)]

    assert draw(1) == draw(1)
    assert len({*draw(1), *draw(2), *draw(1, 1)}) == 6


def a_stack_has_the_gradient_of_its_loss():
    trainer = Trainer("stack")
    trainer.run(SEQUENCES)
    for name, gradient in trainer.read_gradients().items():
        start, direction = RANDOM.normal(size=(2, *gradient.shape))
        below, middle, above = trainers = [Trainer("stack") for _ in range(3)]
        for moved, step in zip(trainers, (-1e-6, 0, 1e-6), strict=True):
            moved.set_parameter(name, start + step * direction)
        middle.run(SEQUENCES)
        slope = (above.step(SEQUENCES) - below.step(SEQUENCES)) / 2e-6
        np.testing.assert_allclose(
            (middle.read_gradients()[name] * direction).sum(), slope, 1e-4, 1e-8, err_msg=name
        )


def resuming_is_exact():
    whole, resumed = Trainer("stack", 1), Trainer("stack", 2)
    whole.step(SEQUENCES)
    with tempfile.TemporaryDirectory() as folder:
        whole.save(f"{folder}/run.safetensors")
        resumed.load(f"{folder}/run.safetensors")
    assert [whole.step(SEQUENCES) for _ in range(3)] == [resumed.step(SEQUENCES) for _ in range(3)]


def a_refused_step_leaves_the_masks():
    troubled, untroubled = Trainer("stack", 1), Trainer("stack", 1)
    for _ in range(3):
        with np.testing.assert_raises_regex(RuntimeError, "not finite"):
            troubled.step({**SEQUENCES, "labels": SEQUENCES["labels"] * np.nan})
        assert troubled.step(SEQUENCES) == untroubled.step(SEQUENCES)


if __name__ == "__main__":
    checks = (
        the_mask_matches_the_output, masks_follow_the_seed, a_stack_has_the_gradient_of_its_loss,
        resuming_is_exact, a_refused_step_leaves_the_masks,
    )  # fmt: skip
    cases = [(check.__name__, check) for check in checks]
    sys.exit(not run_cases(select(cases, make_parser().parse_args())))
