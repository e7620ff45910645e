"""The generated kernels do not depend on the order of their threads, and need their barriers."""

import pytest
from gpu_check.schedules import SCHEDULES
from models import assert_close, make_inputs, parse, run_onnxruntime
from networks import compile_for_cuda

import dropforge

pytestmark = pytest.mark.usefixtures("stand_in")


def prepare(name):
    schedule = SCHEDULES[name]
    model = parse(schedule.graph)
    inputs = make_inputs(model, **schedule.small)
    if "ids" in inputs:
        inputs["ids"] %= schedule.small["n"]
    return model, compile_for_cuda(model, **schedule.options), inputs


@pytest.mark.parametrize("name", SCHEDULES)
def test_every_order_gives_the_same_bits(name, monkeypatch):
    model, module, inputs = prepare(name)
    results = set()
    for order in ("ascending", "descending", "shuffled"):
        monkeypatch.setenv("STAND_IN_ORDER", order)
        outputs = dropforge.Session(module, seed=1).run(None, inputs)
        results.add(b"".join(output.tobytes() for output in outputs))
    assert len(results) == 1
    if SCHEDULES[name].reference:
        assert_close(outputs, run_onnxruntime(model, inputs), 1e-3)


@pytest.mark.parametrize("name", ["transpose", "softmax of long rows", "scan"])
def test_a_missing_barrier_is_caught(name, monkeypatch, capfd):
    _, module, inputs = prepare(name)
    monkeypatch.setenv("STAND_IN_FAULT", "missing_barrier")
    with pytest.raises(dropforge.Error):
        dropforge.Session(module).run(None, inputs)
    assert "a data race on shared memory" in capfd.readouterr().err
