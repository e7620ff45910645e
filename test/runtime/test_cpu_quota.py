"""The default number of threads follows the cgroups' CPU quotas."""

import os
import subprocess

import pytest
from models import BUILD, parse

import dropforge

CORES = len(os.sched_getaffinity(0))
V1_QUOTA, V1_PERIOD = "cpu.cfs_quota_us", "cpu.cfs_period_us"


@pytest.mark.skipif(CORES < 2, reason="one core cannot show a quota")
@pytest.mark.parametrize(
    ("membership", "files", "threads"),
    [
        ("0::/", {"cpu.max": "100000 100000"}, 1),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "50000 100000"}, 1),
        ("0::/a/b", {"a/cpu.max": "100000 100000", "a/b/cpu.max": "max 100000"}, 1),
        ("0::/a", {"a/cpu.max": "max 100000", "c/cpu.max": "100000 100000"}, CORES),
        ("5:cpuset:/\n4:cpu,cpuacct:/a", {f"cpu/a/{V1_QUOTA}": "9", f"cpu/a/{V1_PERIOD}": "10"}, 1),
        ("4:cpu:/docker/f00d", {f"cpu/{V1_QUOTA}": "10", f"cpu/{V1_PERIOD}": "10"}, 1),
        ("4:cpu:/", {f"cpu/{V1_QUOTA}": "-1", f"cpu/{V1_PERIOD}": "10"}, CORES),
    ],
)
def test_quota(tmp_path, membership, files, threads):
    mocked = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": membership, **mocked}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    module = dropforge.compile(parse("(float x) => (float y) { y = Relu(x) }"))
    found = subprocess.check_output([BUILD / "test" / "count-threads-test", module], cwd=tmp_path)
    assert int(found) == threads
