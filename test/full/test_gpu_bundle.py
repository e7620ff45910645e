"""The GPU bundle from end to end, on the simulated GPU, with its small networks and a few cases."""

import subprocess
import sys

import make_bundle
import pytest
from gpu_check.schedules import SCHEDULES
from models import BUILD, ROOT

pytestmark = pytest.mark.filterwarnings("ignore:::torch")


def test_every_part_runs(stand_in, tmp_path, monkeypatch):
    bundle, cases = tmp_path / "bundle", tmp_path / "cases"
    bundle.mkdir()
    cases.mkdir()
    monkeypatch.setenv("DROPFORGE_CASES", str(cases))
    tests = ["test/cuda/test_libraries.py", "test/cuda/test_cudnn_dropout.py"]
    subprocess.run([sys.executable, "-m", "pytest", "-p", "recorder", *tests], cwd=ROOT, check=True)
    (bundle / "libdropforge-check.so").symlink_to(BUILD / "lib" / "libdropforge-runtime.so")
    make_bundle.add_scripts(bundle)
    make_bundle.add_modules(bundle, make_bundle.compile_kernels())
    make_bundle.add_modules(bundle, make_bundle.compile_networks("small"))
    make_bundle.add_cases(bundle, cases)

    result = subprocess.run([sys.executable, bundle / "run"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-8000:]
    assert "running test/cuda/test_libraries.py::" in result.stdout
    rows = [line for line in result.stdout.splitlines() if line.startswith("|")][2:]
    # Dropout has three variants in two directions, and each network's batch has three precisions.
    assert len(rows) == len(SCHEDULES) - 1 + 6 + 7 * 3
    assert all(row.count(" ran ") == 3 and "simulated" in row for row in rows)
