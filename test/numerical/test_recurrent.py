"""RNN, GRU and LSTM against ONNX Runtime."""

import numpy as np
import pytest
from models import assert_close, check, normal, parse, run, run_onnxruntime

import dropforge

pytestmark = pytest.mark.usefixtures("target")

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(op, attributes, direction, lengths="", more_inputs=""):
    count, width = 1 + (direction == "bidirectional"), 19 * GATES[op]
    outputs = ["y", "h", "c"][: 2 + (op == "LSTM")]
    nodes = f"""(float[t, n, 5] x, float[{count}, n, 19] h0 {more_inputs})
        => ({", ".join(f"float[] {name}" for name in outputs)}) {{
        {", ".join(outputs)} = {op}<hidden_size=19, direction="{direction}" {attributes}>(
            x, w, r, b, {lengths}, h0 {", h0, p" * (op == "LSTM")}) }}"""
    weights = {"w": (width, 5), "r": (width, 19), "b": (2 * width,), "p": (57,)}
    model = parse(nodes, **{name: normal(count, *shape) / 4 for name, shape in weights.items()})
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return model


@pytest.mark.parametrize(
    ("op", "attributes", "direction"),
    [
        ("RNN", "", "reverse"),
        (
            "RNN",
            ', activations=["LeakyRelu", "ScaledTanh"], '
            "activation_alpha=[0.2, 0.9], activation_beta=[0.5]",
            "bidirectional",
        ),
        ("GRU", ", clip=0.7", "bidirectional"),
        ("GRU", ", linear_before_reset=1", "forward"),
        ("LSTM", "", "bidirectional"),
        ("LSTM", ", input_forget=1, clip=0.7", "forward"),
    ],
)
def test_one_module_serves_every_length(op, attributes, direction):
    check(layer(op, attributes, direction), {"t": 1, "n": 1}, {"t": 9, "n": 7})


@pytest.mark.parametrize("op", GATES)
def test_sequences_of_different_lengths(op):
    model = layer(op, "", "bidirectional", "lengths", ", int32[n] lengths")
    inputs = {"x": normal(6, 3, 5), "h0": normal(2, 3, 19), "lengths": np.int32([6, 1, 4])}
    assert_close(run(model, inputs), run_onnxruntime(model, inputs))
    with pytest.raises(dropforge.Error, match=r"length must be in \[0, t\], but is 7"):
        run(model, {**inputs, "lengths": np.int32([6, 7, 4])})
