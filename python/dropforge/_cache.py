"""The compile cache, which finds a module by a hash of everything that it was compiled from.

An entry is a JSON record and the output files that it lists. The key covers the model, the options,
the compiler and the CPU. It cannot cover the model's external weights, since only compiling finds
out which files those are. So the record holds their digests, and each lookup checks them.
"""

import dataclasses
import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

from ._diagnostics import Diagnostic, Error, FixIt
from ._module import copy_atomically
from ._options import OPTIONS
from ._request import Outcome, Request
from ._runtime import VERSION
from ._values import to_path

_FORMAT = 2
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "flags", "CPU part", "Features")


def find_folder(cache: bool | str | os.PathLike[str] | None) -> Path | None:
    """The folder that the `cache` keyword and the environment choose, or None for no cache."""
    chosen = os.environ.get("DROPFORGE_CACHE")
    if cache is False or (cache is None and not chosen):
        return None
    if cache is None or cache is True:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        return Path(chosen or Path(home, "dropforge"))
    if cache == "":
        raise Error("cache must be a folder, True or False, but is ''")
    return Path(os.fsdecode(to_path("the cache's path", cache)))


def _digest(path: Path) -> str | None:
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while piece := file.read(1 << 20):
                digest.update(piece)
    except OSError:
        return None
    return digest.hexdigest()


def _describe_machine() -> list[object]:
    """Identify the compiler, and this CPU as the default target. Machines may share a cache."""
    first_core = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    compiler = (Path(__file__).parent / "lib" / "libdropforge-compiler.so").stat()
    cpu = [line for line in first_core if line.split(":")[0].strip() in _CPU_FIELDS]
    return [VERSION, compiler.st_size, compiler.st_mtime_ns, *cpu]


def _describe_array(array: Any) -> object:
    return [array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]


def _describe_option(name: str, value: Any) -> object:
    """An option's value as JSON, with a digest in place of the contents of a file or an array."""
    if OPTIONS[name].kind == "path":
        return value and [_digest(Path(os.fsdecode(value)))]
    if OPTIONS[name].kind == "array" and value is not None:
        return _describe_array(value)
    if OPTIONS[name].kind == "arrays":
        return {key: _describe_array(array) for key, array in value.items()}
    return value


def _find_key(request: Request) -> str:
    model, contents = Path(os.fsdecode(request.path)), request.contents
    parts = [
        _FORMAT,
        _describe_machine(),
        model.suffix,
        _digest(model) if contents is None else hashlib.sha256(contents).hexdigest(),
        {name: _describe_option(name, value) for name, value in request.options.items()},
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _load_diagnostic(stored: dict[str, Any], stored_model: str, model: Path) -> Diagnostic:
    """The text names the model, which may have had another path when the entry was stored."""
    text = stored["text"].replace(stored_model, str(model), 1)
    fixes = tuple(FixIt(fix["option"], tuple(fix["values"])) for fix in stored["fixes"])
    return Diagnostic(stored["severity"], stored["code"], text, stored["node"], fixes)


def _fetch(entry: Path, request: Request, output: Path) -> Outcome | None:
    """Copy an entry's files to `output`. Give None if it is missing, damaged or out of date."""
    model = Path(os.fsdecode(request.path))
    try:
        record = json.loads(entry.with_suffix(".json").read_text())
        if any(_digest(model.parent / name) != old for name, old in record["external"].items()):
            return None
        for suffix, old in record["files"].items():
            shutil.copyfile(entry.with_suffix(suffix), output.with_suffix(suffix))
            if _digest(output.with_suffix(suffix)) != old:
                return None
        stored = record["outcome"]
        diagnostics = [_load_diagnostic(x, record["model"], model) for x in stored["diagnostics"]]
        return Outcome(**stored | {"diagnostics": diagnostics})
    except (AttributeError, KeyError, OSError, TypeError, ValueError):
        return None


def _store(entry: Path, request: Request, output: Path, outcome: Outcome) -> None:
    model = Path(os.fsdecode(request.path))
    files = list(output.parent.iterdir())
    record = {
        "model": str(model),
        "external": {name: _digest(model.parent / name) for name in outcome.external_files},
        "files": {file.suffix: _digest(file) for file in files},
        "outcome": dataclasses.asdict(outcome),
    }
    output.with_suffix(".json").write_text(json.dumps(record))
    for file in (*files, output.with_suffix(".json")):
        copy_atomically(file, entry.with_suffix(file.suffix))


def run_cached(folder: Path, request: Request, output: Path) -> tuple[Outcome, bool]:
    """Fetch the result of `request`, or else compile and store it. Also say if it was a hit."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot create the cache {folder}: {error.strerror}") from error
    model = Path(os.fsdecode(request.path))
    if request.contents is None and not model.is_file():  # A pipe can be read only once.
        return request.run(output), False
    start = output.parent.stat().st_ctime_ns
    entry = folder / _find_key(request)
    if outcome := _fetch(entry, request, output):
        return outcome, True
    for partial in output.parent.iterdir():
        partial.unlink()
    outcome = request.run(output)
    # An entry cannot hold an ONNX model with external data, which must keep its file's name.
    if outcome.error or Path(f"{output}.data").exists():
        return outcome, False
    # If a source changed during the compilation, its digest may not describe what was compiled.
    external = [(model.parent / name).stat().st_ctime_ns for name in outcome.external_files]
    if max(external, default=0) <= start and _find_key(request) == entry.name:
        _store(entry, request, output, outcome)
    return outcome, False
