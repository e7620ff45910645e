"""The result of a compilation."""

import os
import shutil
import tempfile
import uuid
import weakref
from pathlib import Path

from ._runtime import Error
from ._values import to_path


def _remove_folder(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's file alone.
        shutil.rmtree(folder, ignore_errors=True)


class Module:
    """What `compile` returns. It lives in a temporary file, which `save` copies."""

    report: str
    """What was eliminated, fused, packed and planned, and how long each stage took."""

    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="dropforge-")
        weakref.finalize(self, _remove_folder, folder, os.getpid())
        self._path = Path(folder, "model.so")
        self.report = ""

    def __fspath__(self) -> str:
        return str(self._path)

    @property
    def text(self) -> str:
        """The IR, for a compilation with `emit="import"`, `"graph"` or `"llvm"`."""
        contents = self._path.read_bytes()
        if contents.startswith((b"\x7fELF", b"\x08")):
            raise Error("this is native code or ONNX; compile with emit='graph' to get text")
        return contents.decode()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the module to `path`. On failure, a file that is already there is untouched."""
        destination = Path(os.fsdecode(to_path("a module's path", path))).resolve()
        pending = destination.with_name(f".dropforge-{uuid.uuid4().hex}")
        try:
            if destination.exists() and not destination.is_file():
                raise Error(f"cannot write {path}: it is not a regular file")
            shutil.copyfile(self._path, pending)
            pending.replace(destination)
        except OSError as error:
            raise Error(f"cannot write {path}: {error.strerror}") from error
        finally:
            if pending.exists():
                pending.unlink()
