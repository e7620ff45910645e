"""The target that a module is compiled for, and the schedules that its caches lead to."""

import platform
import re
import subprocess

import pytest
from models import BUILD, check, normal, parse

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86 CPUs")
SMALL_AND_LARGE_CACHES = ["haswell", "sapphirerapids"]


def test_the_target_has_this_machines_caches(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(parse("(float[2] x) => (float[2] y) { y = Neg(x) }").SerializeToString())
    command = [BUILD / "bin" / "dropforge-compile", path, "--emit=graph"]
    found = dict(re.findall(r"(l[12])_bytes = (\d+)", subprocess.check_output(command, text=True)))
    l1, l2 = (
        int(subprocess.check_output(["getconf", name]))
        for name in ("LEVEL1_DCACHE_SIZE", "LEVEL2_CACHE_SIZE")
    )
    # The attribute leaves out a size that is its default.
    assert int(found.get("l1", 32 << 10)) == l1
    assert int(found.get("l2", 512 << 10)) == min(l2, 2 << 20)


@pytest.mark.parametrize("cpu", SMALL_AND_LARGE_CACHES)
@pytest.mark.parametrize(("depth", "columns"), [(700, 1500), (40_003, 70)])
def test_a_gemm_is_right_for_any_cache(cpu, depth, columns):
    graph = f"(float[m,{depth}] x) => (float[m,{columns}] y) {{ t = MatMul(x, w) y = Relu(t) }}"
    check(parse(graph, w=normal(depth, columns)), {"m": 1}, {"m": 45}, tiles_for=cpu)


@pytest.mark.parametrize("cpu", SMALL_AND_LARGE_CACHES)
@pytest.mark.parametrize("channels", [64, 256])
def test_winograd_is_right_for_any_cache(cpu, channels):
    graph = f"(float[2,{channels},56,56] x) => (float[] y) {{ y = Conv<pads=[1,1,1,1]>(x, w) }}"
    # A tile rounds as its whole windows do, also at the border, where the outputs are smaller.
    model, whole_window = parse(graph, w=normal(channels, channels, 3, 3)), 3 * channels**0.5
    check(model, tolerance=2e-5, floor=whole_window, tiles_for=cpu)


def test_a_constant_of_one_element_reaches_a_convolution_in_memory():
    graph = "(float[1,1,4,4] x) => (float[] y) { y = Conv(x, w) }"
    check(parse(graph, w=normal(1, 1, 1, 1)), optimize=False)
