"""Modules by the contents of all that they were compiled from.

An entry is a JSON record and the files that it lists. Which external weights a model has is known
only after compiling it, so the record holds their digests, and the key holds all else.
"""

import dataclasses
import hashlib
import json
import os
import shutil
from pathlib import Path

from ._module import copy_atomically
from ._request import Outcome, Request
from ._runtime import VERSION, Error
from ._values import to_path

_FORMAT = 1
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "flags", "CPU part", "Features")


def find_folder(cache: bool | str | os.PathLike[str] | None) -> Path | None:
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
    """The default target is this CPU, and machines may share a folder."""
    first_core = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    compiler = (Path(__file__).parent / "lib" / "libdropforge-compiler.so").stat()
    cpu = [line for line in first_core if line.split(":")[0].strip() in _CPU_FIELDS]
    return [VERSION, compiler.st_size, compiler.st_mtime_ns, *cpu]


def _find_key(request: Request) -> str:
    model, contents = Path(os.fsdecode(request.path)), request.contents
    parts = [
        _FORMAT,
        _describe_machine(),
        model.suffix,
        _digest(model) if contents is None else hashlib.sha256(contents).hexdigest(),
        request.weights and [_digest(Path(os.fsdecode(request.weights)))],
        {
            name: [array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
            for name, array in request.constants.items()
        },
        request.options,
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _fetch(entry: Path, request: Request, output: Path) -> Outcome | None:
    """An entry that is damaged or out of date is a miss."""
    model = Path(os.fsdecode(request.path))
    try:
        record = json.loads(entry.with_suffix(".json").read_text())
        if any(_digest(model.parent / name) != old for name, old in record["external"].items()):
            return None
        for suffix, old in record["files"].items():
            shutil.copyfile(entry.with_suffix(suffix), output.with_suffix(suffix))
            if _digest(output.with_suffix(suffix)) != old:
                return None
        outcome = Outcome(**record["outcome"])
    except (AttributeError, KeyError, OSError, TypeError, ValueError):
        return None
    warnings = [text.replace(record["model"], str(model), 1) for text in outcome.warnings]
    return dataclasses.replace(outcome, warnings=warnings)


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
    """Also says whether the cache had it."""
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
    if outcome.error:
        return outcome, False
    # What changed during the compilation may not be what was compiled.
    external = [(model.parent / name).stat().st_ctime_ns for name in outcome.external_files]
    if max(external, default=0) <= start and _find_key(request) == entry.name:
        _store(entry, request, output, outcome)
    return outcome, False
