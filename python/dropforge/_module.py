"""The result of a compilation."""

import functools
import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from . import _runtime
from ._comparison import Comparison
from ._diagnostics import Diagnostic, Error
from ._request import Outcome, Request, check_options
from ._values import to_path

if TYPE_CHECKING:
    from ._cache import Entry


def _remove_folder(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's file alone.
        shutil.rmtree(folder, ignore_errors=True)


def _require_regular_file(path: Path) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise Error(f"cannot write {path}: it is not a regular file")


def _copy_atomically(source: Path, path: Path) -> None:
    _require_regular_file(path)
    _runtime.copy_atomically(os.fsencode(source), os.fsencode(path))


def _check_header(header: Path, object_path: Path) -> None:
    """Refuse to save `header` beside `object_path` if that would destroy a user's own file."""
    old = object_path.with_suffix(".h")
    if old == object_path:
        raise Error(f"{old}: the header needs this name, so end the object file's in .o")
    if old.is_file() and not old.read_bytes().startswith(header.read_bytes().splitlines()[0]):
        raise Error(f"{old}: the header would overwrite a file that Dropforge did not write")


class Module:
    """What `compile` returns. It lives in a temporary file or the cache, which `save` copies."""

    report: str
    """What was eliminated, fused, packed and planned, and how long each stage took."""
    diagnostics: list[Diagnostic]
    """The compiler's warnings and remarks."""
    statistics: str
    """With `statistics=True`, a table of each pass's counters."""
    from_cache: bool
    """Whether it came from the cache, and nothing was compiled."""
    comparison: Comparison | None
    """With `check=True`, how it compares with ONNX Runtime."""

    def __init__(self, name: str = "model.so", sources: Sequence[Path] = ()) -> None:
        self._name, self._header = name, ""
        self._entry: Entry | None = None
        self.report = self.statistics = ""
        self.diagnostics = []
        self.from_cache = False
        self.comparison = None
        self._sources = [source.resolve() for source in sources]

    def _adopt(self, outcome: Outcome) -> None:
        self.diagnostics = outcome.diagnostics
        self.report, self.statistics = outcome.report, outcome.statistics
        self._header, self._entry = outcome.header, outcome.entry
        self.from_cache = outcome.entry is not None

    @functools.cached_property
    def _path(self) -> Path:
        """A file of the module's own. After a hit, it is made only if the path is asked for."""
        folder = tempfile.mkdtemp(prefix="dropforge-")
        weakref.finalize(self, _remove_folder, folder, os.getpid())
        path = Path(folder, self._name)
        if self._entry:
            self._entry.save(os.fsencode(path))
        if self._header:
            path.with_suffix(".h").write_bytes(self._header.encode())
        return path

    @property
    def _load_path(self) -> str:
        """Where a session in this process loads the module from, with no copy."""
        return self._entry.get_load_path() if self._entry else str(self._path)

    def __copy__(self) -> "Module":
        """A module is immutable, and a true copy could outlive the temporary file."""
        return self

    def __deepcopy__(self, memo: object) -> "Module":
        return self

    def __getstate__(self) -> dict[str, object]:
        """Another process cannot have this one's entry, so it gets the module's own file."""
        return vars(self) | {"_path": self._path, "_entry": None}

    def __fspath__(self) -> str:
        return str(self._path)

    @property
    def remarks(self) -> list[Diagnostic]:
        """The compiler's remarks. With `remarks=True`, they explain the passes' decisions."""
        return [x for x in self.diagnostics if x.severity == "remark"]

    @property
    def text(self) -> str:
        """The output, if `emit` asked for text, as "graph" and "dot" do."""
        contents = self._path.read_bytes()
        if contents.startswith((b"\x7fELF", b"\x08")):
            raise Error("this is native code or ONNX; compile with emit='graph' to get text")
        return contents.decode()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the module to `path`. On failure, a file that is already there is untouched.

        An object file gets its header beside it, with the suffix `.h`, and an ONNX model of
        over 2 GiB its external data.
        """
        destination = Path(os.fsdecode(to_path("a module's path", path)))
        if destination.resolve() in self._sources:
            raise Error(f"{destination}: the output would overwrite what it was compiled from")
        if self._entry and not self._header:
            _require_regular_file(destination)
            self._entry.save(os.fsencode(destination))
            return
        if Path(f"{self._path}.data").exists():
            self._save_with_external_data(destination)
            return
        if (header := self._path.with_suffix(".h")).exists():
            _check_header(header, destination)
            _copy_atomically(header, destination.with_suffix(".h"))
        _copy_atomically(self._path, destination)

    def _save_with_external_data(self, destination: Path) -> None:
        """An ONNX model names its data's file, so the compiler must write both again."""
        request = Request(os.fsencode(self._path), None, check_options({"emit": "onnx"}))
        if error := request.run(destination).error:
            raise Error(error.text, error.code)
