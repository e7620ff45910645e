"""The options `differentiate` and `direction`, against gradients that are derived by hand."""

import numpy as np
import pytest
from models import assert_close, normal, parse

import dropforge

MODEL = parse("""(float[n, 3] x, float[3, 2] w, int64[1] ids) => (float[m] y, float[n, 3] z) {
    product = MatMul(x, w)
    flat = Reshape(product, minus_one)
    y = Tanh(flat)
    z = Sin(x)
}""", minus_one=[-1])  # fmt: skip


def test_one_forward_module_serves_the_backward_modules_for_any_outputs():
    def load(direction, *globs):
        return dropforge.Session(dropforge.compile(MODEL, differentiate=globs, direction=direction))

    x, w, dy, dz = normal(5, 3), normal(3, 2), normal(10), normal(5, 3, seed=1)
    known = {"x": x, "w": w, "ids": np.array([0])}
    forward = load("forward", "[xw]")
    known |= zip([y.name for y in forward.get_outputs()], forward.run(None, known), strict=True)
    known |= {"gradient.y": dy, "gradient.z": dz}
    dp = dy.reshape(5, 2) * (1 - np.tanh(x @ w) ** 2)
    for outputs, expected in [
        ([], [dp @ w.T + dz * np.cos(x), x.T @ dp]),
        (["z"], [dz * np.cos(x), 0 * w]),
    ]:
        backward = load("backward", "[xw]", *outputs)
        feed = {spec.name: known[spec.name] for spec in backward.get_inputs()}
        assert_close(backward.run(["gradient.x", "gradient.w"], feed), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"direction": None}, "differentiate=... needs direction="),
        ({"differentiate": None}, "direction=... needs differentiate"),
        ({"differentiate": ["x", "ids"]}, "'ids'.* matches no float input.*'x', 'w'"),
        ({"differentiate": "y"}, "matches no float input"),
        ({"loss": "mse", "mode": "training"}, "loss=... does not fit differentiate"),
        ({"quantize": "int8"}, "quantize=... does not fit differentiate"),
        ({"target": "cuda"}, "cuda.* does not fit differentiate"),
    ],
)
def test_options_that_do_not_fit(options, message):
    with pytest.raises(dropforge.Error, match=message):
        dropforge.compile(MODEL, **{"differentiate": "x", "direction": "forward", **options})


def test_a_model_without_a_float_output_is_refused():
    model = parse("(float[2] x) => (bool[2] y) { y = IsNaN(x) }")
    with pytest.raises(dropforge.Error, match="needs a model with a float output"):
        dropforge.compile(model, differentiate="x", direction="forward")
