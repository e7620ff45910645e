"""Which of its CPUs a module for several runs as."""

import re
from pathlib import Path

import numpy as np
import pytest
from low_precision import CPUS
from models import command, parse

import dropforge

pytestmark = pytest.mark.skipif("x86-64-v3" not in CPUS, reason="it runs code for AVX2")
without_avx512 = pytest.mark.skipif("x86-64-v4" in CPUS, reason="this machine has AVX-512")


def compile_for(cpu, **options):
    return dropforge.compile(
        parse("(float[9] x) => (float[] y) { y = Neg(x) }"), cpu=cpu, **options
    )


def choose(cpu):
    session = dropforge.Session(compile_for(cpu))
    np.testing.assert_array_equal(session.run(None, {"x": np.ones(9, "f")})[0], -np.ones(9))
    return session.cpu


def test_the_most_instruction_sets_win():
    best = "x86-64-v4" if "x86-64-v4" in CPUS else "x86-64-v3"
    assert choose("x86-64-v2,x86-64-v4,x86-64-v3,generic") == best


def test_the_order_of_the_list_changes_nothing():
    first, second = map(compile_for, ["x86-64,znver4,x86-64-v3", "x86-64-v3, x86-64, znver4"])
    assert Path(first).read_bytes() == Path(second).read_bytes()


def test_among_equals_the_most_similar_cpu_wins():
    is_amd = "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    own_maker, other_maker = ("znver1", "haswell") if is_amd else ("haswell", "znver1")
    assert choose("haswell,x86-64-v3,znver1") == own_maker
    assert choose(f"{other_maker},x86-64-v3") == "x86-64-v3"
    host = dropforge.Session(compile_for(None)).cpu
    kin = ["znver1", "znver2", "znver3"] if is_amd else ["broadwell", "haswell", "skylake"]
    assert choose(",".join(["native", *(name for name in kin if name != host)])) == host


@without_avx512
def test_a_machine_that_runs_none_learns_what_each_needs():
    needs = (
        "x86-64-v4 needs avx512f avx512vl avx512bw avx512dq; znver4 needs avx512f .* avx512bf16;"
    )
    with pytest.raises(dropforge.Error, match=f"this machine lacks: {needs} add an older CPU to"):
        dropforge.Session(compile_for("znver4,x86-64-v4"))


def test_the_environment_pins_a_cpu(monkeypatch):
    monkeypatch.setenv("DROPFORGE_CPU", "x86-64")
    assert choose("x86-64,x86-64-v3") == "x86-64"
    assert choose("x86-64-v3") == "x86-64-v3"
    message = (
        "DROPFORGE_CPU asks for .*'x86-64', but the module has code for 'x86-64-v3', 'x86-64-v2'"
    )
    with pytest.raises(dropforge.Error, match=message):
        choose("x86-64-v2,x86-64-v3")
    monkeypatch.setenv("DROPFORGE_CPU", "")
    assert choose("x86-64,x86-64-v3") == "x86-64-v3"


@without_avx512
def test_a_pinned_cpu_must_run_here(monkeypatch):
    monkeypatch.setenv("DROPFORGE_CPU", "x86-64-v4")
    with pytest.raises(dropforge.Error, match=r"'x86-64-v4', which needs .* lacks: avx512f"):
        choose("x86-64-v3,x86-64-v4")


def test_the_description_names_the_chosen_cpu_and_all_others(monkeypatch):
    monkeypatch.setenv("DROPFORGE_CPU", "x86-64-v2")
    module = compile_for("x86-64-v2,x86-64-v3")
    info = command("dropforge-run", Path(module), "--info").stdout
    lines = r"Target +cpu \(x86-64-v2\)\nCPUs +x86-64-v3, x86-64-v2\nNeeds +sse3 .* popcnt\n"
    assert re.search(lines, info)
