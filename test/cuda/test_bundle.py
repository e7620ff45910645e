"""The scripts of the GPU bundle, on the simulated GPU."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
from gpu_check import table
from models import BUILD, normal, parse

import dropforge

SCRIPTS = Path(__file__).parent / "gpu_check"


def run_python(folder, *arguments):
    line = [sys.executable, *arguments]
    return subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)


def test_the_cases_after_a_device_error_run_in_a_fresh_process(stand_in, tmp_path, calls):
    bundle = shutil.copytree(SCRIPTS, tmp_path / "bundle")
    (bundle / "libdropforge-check.so").symlink_to(BUILD / "lib" / "libdropforge-runtime.so")
    model, x = parse("(float[3] x) => (float[3] y) { y = Neg(x) }"), normal(3)
    with zipfile.ZipFile(bundle / "cases.zip", "w") as archive:
        for name, architecture in [("a", "sm_90"), ("b", "sm_100"), ("c", "sm_90"), ("d", "sm_90")]:
            module = dropforge.compile(model, target="cuda", gpu_arch=architecture)
            runs = [{"inputs": {"x": "x"}, "outputs": ["y"]}]
            case = {"test": f"test_{name}", "trains": False, "seed": 0, "stream": 0, "runs": runs}
            case["tolerance"] = 0
            with archive.open(f"{name}.npz", "w") as file:
                np.savez(file, case=json.dumps(case), module=np.fromfile(module, "u1"), x=x, y=-x)
    result = run_python(bundle, "check_suites.py", "0", "1")
    assert [line.split(" (")[0] for line in result.stdout.splitlines()] == [
        "running test_a", "running test_b", "FAILED test_b", "running test_c", "running test_d",
        "3 of 4 cases passed",
    ]  # fmt: skip
    assert result.returncode == 1 and "the module is for sm_100" in result.stdout
    assert calls("cudnn") == 0 and calls("cuDriverGetVersion") == 2  # Once in each process.


def test_a_crash_and_a_hang_are_named_and_survived():
    script = """import os, signal, isolation
def differ(): raise AssertionError("wrong values")
cases = {"first": os.abort, "second": signal.pause, "third": differ, "fourth": os.getpid}
isolation.run_cases(list(cases.items()), seconds=2)"""
    assert run_python(SCRIPTS, "-B", "-c", script).stdout.splitlines() == [
        "running first", "FAILED first: it crashed with SIGABRT",
        "running second", "FAILED second: it hung for 2 s",
        "running third", "FAILED third: wrong values",
        "running fourth", "1 of 4 cases passed",
    ]  # fmt: skip


def test_cases_past_the_budget_are_counted_and_not_failed():
    script = """import time, isolation
print(isolation.run_cases([(name, lambda: time.sleep(0.6)) for name in "abc"], budget=0.5))"""
    assert run_python(SCRIPTS, "-B", "-c", script).stdout.splitlines() == [
        "running a", "NOTE: there was time for only 1 of a process's 3 cases",
        "1 of 1 cases passed", "True",
    ]  # fmt: skip


def test_the_table_marks_each_target(capsys):
    for work, own, target, engine, theirs in [
        ("fast kernel", 1.25, 0.8, "copy", 1), ("slow kernel", 1.251, 0.8, "copy", 1),
        ("latency", 1, None, "copy", 0.1), ("network", 2, 2, "eager", 3),
        ("alone", 2, 1, "torch.compile", 3),
    ]:  # fmt: skip
        table.report(work, "float32", "Dropforge", own / 1e3, target)
        table.report(work, "float32", engine, theirs / 1e3)
    lines = capsys.readouterr().out.splitlines()
    rows = [
        [cell.strip() for cell in row.split("|")[3:-1]] for row in table.format_table(lines, False)
    ]
    assert rows[2:] == [
        ["1.250", "1.000", "", "", "80% of the copy", "met (80%)"],
        ["1.251", "1.000", "", "", "79% of the copy", "MISSED (80%)"],
        ["1.000", "0.100", "", "", "10% of the copy", ""],
        ["2.000", "", "3.000", "", "1.50x eager", "MISSED (2.00x)"],
        ["2.000", "", "", "3.000", "", "not measured"],
    ]
    assert "1.250" not in "".join(table.format_table(lines, True))
