"""Loading modules: whole ones, replaced ones and damaged ones."""

import platform
import struct

import numpy as np
import pytest
from models import normal, parse

import dropforge

# The start of DfNote, which is the first place where the magic number appears.
MAGIC = b"\x89\nDROPFO"


def build(weight):
    return dropforge.compile(parse("(float[100] x) => (float[] y) { y = Add(x, w) }", w=weight))


@pytest.fixture
def path(tmp_path):
    build(normal(100)).save(tmp_path / "model.so")
    return tmp_path / "model.so"


def patch(path, offset, data):
    contents = bytearray(path.read_bytes())
    start = contents.index(MAGIC) + offset
    contents[start : start + len(data)] = data
    path.write_bytes(contents)


def test_a_replaced_file_gives_the_new_code_and_keeps_the_old(path):
    sessions = []
    for seed in range(3):
        build(normal(100, seed=seed)).save(path)
        sessions.append(dropforge.Session(path))
    for seed, session in enumerate(sessions):
        (y,) = session.run(None, {"x": np.zeros(100, "f")})
        np.testing.assert_array_equal(y, normal(100, seed=seed))


def test_damage_anywhere_in_code_or_weights_is_refused(path):
    whole = path.read_bytes()
    end = whole.index(normal(100).tobytes()) + 400
    for position in [*range(64, end, 61), end - 1]:
        flipped = whole[:position] + bytes([whole[position] ^ 0x80]) + whole[position + 1 :]
        for contents in (whole[:position], flipped):
            path.write_bytes(contents)
            with pytest.raises(dropforge.Error, match=r"model\.so: "):
                dropforge.Session(path)


def test_a_newer_format_is_refused(path):
    patch(path, 12, struct.pack("<I", 7))
    with pytest.raises(dropforge.Error, match=r"has format 1\.7, but this runtime reads up to 1\."):
        dropforge.Session(path)


def test_another_shared_object_is_not_loaded():
    with pytest.raises(dropforge.Error, match="not a Dropforge module"):
        dropforge.Session(dropforge._runtime.__file__)


def test_missing_cpu_features_are_named():
    with open("/proc/cpuinfo") as cpuinfo:
        if platform.machine() != "x86_64" or "avx512vl" in cpuinfo.read():
            pytest.skip("this machine has every feature that a module can need")
    module = dropforge.compile(parse("(float[9] x) => (float[] y) { y = Neg(x) }"), cpu="x86-64-v4")
    with pytest.raises(
        dropforge.Error, match=r"needs CPU features that this machine lacks:.* avx512f"
    ):
        dropforge.Session(module)
