"""The compile cache, through Python and dropforge-compile. cache.cpp tests its locks and keys."""

import os
import pickle
import shlex
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from models import assert_close, command, normal, parse
from safetensors.numpy import save_file

import dropforge

X, W = normal(3, 4), normal(4, 300)
MODEL = parse("(float[n,4] x) => (float[n,300] y) { y = MatMul(x, w) }", w=W)
# A start that checks its result, and prints whether it had to load the compiler.
START = """import sys, numpy as np, dropforge
x = np.eye(4, dtype="float32")
(y,) = dropforge.InferenceSession(sys.argv[1]).run(None, {"x": x})
assert np.array_equal(y, np.fromfile(sys.argv[2], "float32").reshape(4, 300))
print("compiled" if "libdropforge-compiler" in open("/proc/self/maps").read() else "hit")"""


def save(model, path):
    path.parent.mkdir(exist_ok=True)
    copy = onnx.load_from_string(model.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, location="w.bin", convert_attribute=True)
    return path


@pytest.fixture
def path(tmp_path):
    return save(MODEL, tmp_path / "model.onnx")


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The environment of a user who has set nothing."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("DROPFORGE_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return tmp_path / "home"


def run(module):
    return dropforge.Session(module).run(None, {"x": X})


def is_hit(path, cache, **options):
    """Compiles only as far as the graph, which is quick, and is cached like a module."""
    return dropforge.compile(path, cache=cache, emit="graph", **options).from_cache


def start(path):
    return shlex.join([sys.executable, "-c", START, str(path), str(path.with_name("w.bin"))])


def with_own_mounts(script):
    """Runs a shell script in a private namespace, and returns its words and its errors."""
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("this system does not let a process have its own mounts")
    line = ["unshare", "-rm", "sh", "-ec", script]
    result = subprocess.run(line, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.split(), result.stderr


def test_a_hit_follows_contents(path, cache):
    first, second = (dropforge.compile(path, cache=cache) for _ in range(2))
    assert (first.from_cache, second.from_cache) == (False, True)
    assert second.report == first.report and "Fused" in second.report
    assert_close(run(second), [X @ W])
    moved = save(MODEL, path.parent / "other" / "moved.onnx")
    assert dropforge.compile(moved, cache=cache).from_cache

    data = path.with_name("w.bin")
    before = data.stat()
    data.write_bytes((-W).tobytes())
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_close(run(dropforge.compile(path, cache=cache)), [X @ -W])
    # Two models that differ only in their external data have an entry each.
    assert all(dropforge.compile(x, cache=cache).from_cache for x in (path, moved))


def test_external_data_in_a_branch_is_in_the_key(tmp_path, cache):
    model = parse("""(bool c) => (float[4,300] y) { y = If(c) <
        then_branch = a () => (float[4,300] r) { r = Constant<value = float[1] {0}>() },
        else_branch = b () => (float[4,300] r) { r = Constant<value = float[1] {0}>() }> }""")
    for branch in model.graph.node[0].attribute:
        branch.g.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(W))
    path = save(model, tmp_path / "model.onnx")
    assert [is_hit(path, cache) for _ in range(2)] == [False, True]
    with path.with_name("w.bin").open("r+b") as data:
        data.write(b"1234")
    assert not is_hit(path, cache)


def test_a_hit_allows_no_data_that_the_compiler_refuses(path, cache):
    is_hit(path, cache)
    with pytest.raises(dropforge.Error, match="compile the model from its path"):
        is_hit(path.read_bytes(), cache)
    other = save(MODEL, path.parent / "other" / "model.onnx")
    other.with_name("w.bin").unlink()
    other.with_name("w.bin").symlink_to(path.with_name("w.bin"))
    with pytest.raises(dropforge.Error, match="must be inside the model's folder"):
        is_hit(other, cache)


def test_files_and_arrays_in_options_are_in_the_key(cache, tmp_path):
    weights = tmp_path / "w.safetensors"
    hits = []
    for value in (W, W, -W):
        save_file({"w": value}, weights)
        hits.append(is_hit(MODEL, cache, weights=weights))
    assert hits == [False, True, False]
    assert [is_hit(MODEL, cache, constants={"x": x}) for x in (X, X, -X)] == [False, True, False]


def test_a_model_from_a_pipe_is_compiled(cache):
    source, sink = os.pipe()
    os.write(sink, MODEL.SerializeToString())
    os.close(sink)
    assert not is_hit(f"/dev/fd/{source}", cache)
    os.close(source)
    assert not list(cache.iterdir())


def test_warnings_are_repeated_in_each_callers_words(path, cache, tmp_path):
    flags = ["-o", tmp_path / "model.so", "--dropout=always"]
    expected = command("dropforge-compile", path, *flags).stderr
    assert "--dropout=always has no effect" in expected
    assert command("dropforge-compile", path, *flags, "--cache-dir", cache).stderr == expected
    again = command("dropforge-compile", path, *flags, "--cache-dir", cache).stderr
    assert again == expected + "dropforge-compile: note: the output came from the cache\n"

    renamed = path.rename(tmp_path / "renamed.onnx")
    with pytest.warns(dropforge.CompileWarning, match="renamed.onnx: dropout='always' has no"):
        hit, fresh = (dropforge.compile(renamed, dropout="always", cache=x) for x in (cache, False))
    assert hit.from_cache and hit.diagnostics == fresh.diagnostics


def test_the_command_is_cached_only_on_request(path, home, monkeypatch, tmp_path):
    def was_hit(*flags):
        result = command("dropforge-compile", path, "--emit=graph", "-o", tmp_path / "g", *flags)
        assert result.returncode == 0 and "df.matmul" in (tmp_path / "g").read_text()
        (tmp_path / "g").unlink()
        return "came from the cache" in result.stderr

    assert [was_hit(), was_hit("--cache"), was_hit("--cache"), was_hit()] == [0, 0, 1, 0]
    monkeypatch.setenv("DROPFORGE_CACHE", str(home / ".cache" / "dropforge"))
    assert [was_hit(), was_hit("--no-cache")] == [1, 0]


def test_an_object_keeps_its_own_symbol_and_header(path, cache, tmp_path):
    for name in ("first", "model"):
        flags = ["--emit=object", "-o", tmp_path / f"{name}.o", "--cache-dir", cache]
        assert command("dropforge-compile", path, *flags).stderr == ""
    module = dropforge.compile(path, emit="object", symbol="model", cache=cache)
    assert module.from_cache
    module.save(tmp_path / "saved.o")
    for suffix in "oh":
        saved, compiled = (tmp_path / f"{name}.{suffix}" for name in ("saved", "model"))
        assert saved.read_bytes() == compiled.read_bytes()


def test_a_module_outlives_its_entry_and_never_shares_its_file(path, cache, tmp_path):
    compiled = Path(first := dropforge.compile(path, cache=cache)).read_bytes()
    hit = dropforge.compile(path, cache=cache)
    session = dropforge.Session(hit)
    (entry,) = cache.iterdir()
    assert str(entry) in Path("/proc/self/maps").read_text(), "it is loaded with no copy"
    hit.save(tmp_path / "saved.so")
    for copy in (tmp_path / "saved.so", Path(hit), Path(first)):
        assert copy.read_bytes() == compiled and not copy.samefile(entry)
    entry.unlink()
    unpickled = pickle.loads(pickle.dumps(hit))
    assert_close(session.run(None, {"x": X}) + run(hit) + run(unpickled), [X @ W] * 3)


def test_a_damaged_entry_is_repaired(path, cache):
    is_hit(path, cache, dims={"n": 1})
    (other,) = cache.iterdir()
    is_hit(path, cache)
    (entry,) = set(cache.iterdir()) - {other}
    good, text = entry.read_bytes(), dropforge.compile(path, emit="graph").text

    def flip(at):
        return good[:at] + bytes([good[at] ^ 1]) + good[at:][1:]

    damages = [b"", good[:50], good[:-1], good + b"\0", other.read_bytes()]
    for damaged in damages + [flip(at) for at in (0, len(text) + 9, -72, -40, -1)]:
        entry.write_bytes(damaged)
        modules = [dropforge.compile(path, cache=cache, emit="graph") for _ in range(2)]
        assert [(x.from_cache, x.text) for x in modules] == [(False, text), (True, text)]


def test_the_least_recently_used_entry_is_evicted_and_nothing_else(path, cache, monkeypatch):
    is_hit(path, cache, dims={"n": 1})
    (first,) = cache.iterdir()
    monkeypatch.setenv("DROPFORGE_CACHE_SIZE", f"{2 * -(-first.stat().st_size // 4096) * 4}K")
    names = ["notes.txt", "model.dropforge", "a" * 64 + ".so", first.name + ".backup"]
    for name in names:
        (cache / name).write_bytes(bytes(100_000))
        os.utime(cache / name, (0, 0))
    is_hit(path, cache, dims={"n": 2})
    for age, entry in enumerate(sorted(cache.glob("?" * 64 + ".dropforge"), key=first.__ne__)):
        os.utime(entry, (age, age))  # The first entry is now the older one, until it is used.
    hits = [is_hit(path, cache, dims={"n": n}) for n in (1, 3, 1, 3, 2)]
    assert hits == [True, False, True, True, False]
    assert len(list(cache.iterdir())) == 2 + len(names) and all((cache / x).exists() for x in names)


@pytest.mark.parametrize(
    ("size", "message"),
    [("1K", "exceed the cache's size of 1024"), ("lots", "such as 500M or 20G, but is 'lots'")],
)
def test_a_size_that_does_not_work_is_reported(path, cache, monkeypatch, size, message):
    monkeypatch.setenv("DROPFORGE_CACHE_SIZE", size)
    with pytest.warns(dropforge.CompileWarning, match=message):
        assert not is_hit(path, cache)
    assert not list(cache.glob("*"))


def test_a_session_is_cached_by_default_and_a_hit_loads_no_compiler(path, home, monkeypatch):
    dropforge.compile(path, emit="graph")
    dropforge.InferenceSession(path, cache=False)
    with monkeypatch.context() as patch:
        patch.setenv("DROPFORGE_CACHE", "off")
        dropforge.InferenceSession(path)
    assert not list(home.iterdir())

    dropforge.InferenceSession(path)
    assert [x.stat().st_mode & 0o777 for x in sorted(home.rglob("*"))] == [0o700, 0o700, 0o600]
    assert subprocess.getoutput(start(path)) == "hit"


def test_with_no_usable_home_it_just_compiles(path, home, monkeypatch):
    (home / ".cache").touch()
    assert not is_hit(path, True)
    monkeypatch.setenv("HOME", str(home / "missing"))
    assert not is_hit(path, True)
    monkeypatch.delenv("HOME")
    assert not is_hit(path, True)
    assert [x.name for x in home.iterdir()] == [".cache"]
    with pytest.warns(dropforge.CompileWarning, match="cannot use the cache .*: Not a directory"):
        assert not is_hit(path, home / ".cache")


def test_what_others_can_write_is_not_loaded(path, cache, tmp_path):
    is_hit(path, cache)
    (entry,) = cache.iterdir()
    entry.chmod(0o602)
    assert [is_hit(path, cache) for _ in range(2)] == [False, True]
    entry.symlink_to(entry.rename(tmp_path / "elsewhere"))
    assert [is_hit(path, cache) for _ in range(2)] == [False, True]
    cache.chmod(0o777)
    with pytest.warns(dropforge.CompileWarning, match="other users can write to it"):
        assert not is_hit(path, cache)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_what_others_own_is_not_loaded(path, cache, home):
    is_hit(path, cache)
    os.chown(next(cache.iterdir()), 12345, -1)
    assert [is_hit(path, cache) for _ in range(2)] == [False, True]
    os.chown(cache, -1, 12345)
    cache.chmod(0o770)
    with pytest.warns(dropforge.CompileWarning, match="other users can write to it"):
        assert not is_hit(path, cache)
    os.chown(cache, 12345, -1)
    with pytest.warns(dropforge.CompileWarning, match="another user owns it"):
        assert not is_hit(path, cache)
    os.chown(home, 12345, -1)
    assert not is_hit(path, True) and not list(home.iterdir())


def test_a_read_only_home(path, home, tmp_path):
    dropforge.InferenceSession(path)
    other = save(parse("(float[4,4] x) => (float[] y) { y = MatMul(x, w) }", w=W), tmp_path / "b/m")
    words, errors = with_own_mounts(f"""mount --bind "$HOME" "$HOME"
        mount -o remount,bind,ro,noexec "$HOME"
        {start(path)}; {start(other)}""")
    assert (words, errors) == (["hit", "compiled"], "")


def test_a_full_disk(path, cache, monkeypatch):
    cache.mkdir(0o700)
    monkeypatch.setenv("DROPFORGE_CACHE", str(cache))
    words, errors = with_own_mounts(f"""mount -t tmpfs -o size=4k,mode=700 none "$DROPFORGE_CACHE"
        {start(path)}; ls -A "$DROPFORGE_CACHE" """)
    assert words == ["compiled"] and "No space left on device" in errors
