"""The SASS of each schedule, which shows without a GPU much of what would make it slow."""

import pytest
from gpu_check.schedules import SCHEDULES
from machine_code import ARCHITECTURES, disassemble, list_faults
from models import parse

pytestmark = pytest.mark.usefixtures("stand_in")


def pytest_generate_tests(metafunc):
    if "architecture" in metafunc.fixturenames:
        is_full = metafunc.config.getoption("full")
        metafunc.parametrize("architecture", ARCHITECTURES if is_full else ["sm_90"])


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule(name, architecture):
    schedule = SCHEDULES[name]
    kernels = disassemble(parse(schedule.graph), architecture, **schedule.options)
    assert kernels
    assert list_faults(kernels) == []
    if schedule.is_streaming:
        # The kernel that checks a scatter's indices moves too little data to matter.
        streams = [kernel for kernel in kernels if "compare" not in kernel.name]
        assert [kernel.name for kernel in streams if kernel.loads_after_storing()] == []
    for opcode in schedule.wide:
        assert any(kernel.find(rf"{opcode}\..*128") for kernel in kernels), opcode


def test_float64_and_local_memory_are_noticed():
    """libdevice reduces a large angle in an array on the stack."""
    model = parse("(double[n] x) => (double[n] y) { y = Sin(x) }")
    faults = " ".join(list_faults(disassemble(model, "sm_90")))
    assert "DFMA" in faults
    assert "bytes of stack frame" in faults
    assert "STL" in faults
