"""The cuda tests skip without the simulated GPU, so its absence must not go unnoticed."""

import re

import pytest
from models import BUILD, STAND_IN


def test_a_machine_with_cudas_headers_builds_the_simulated_gpu():
    cache = dict(re.findall(r"^(\w+):\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M))
    if cache["DROPFORGE_CUDA"].upper() in ("OFF", "NO", "FALSE", "0"):
        pytest.skip("this build was configured with -DDROPFORGE_CUDA=OFF")
    if cache["cuda_FOLDER"].endswith("NOTFOUND"):
        pytest.skip("this machine has no cuda.h")
    assert STAND_IN.exists(), (
        f"{cache['cuda_FOLDER']} has cuda.h, but the simulated GPU was not built, so no cuda test "
        "ran. Install CUDA 13 and cuDNN, or configure with -DDROPFORGE_CUDA=OFF to do without."
    )
