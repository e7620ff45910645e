"""The extension that `python/CacheBindings.cpp` defines. It loads LLVM only after a miss."""

import os
from typing import Any

from ._diagnostics import Diagnostic

class Entry:
    def get_load_path(self) -> str: ...
    def save(self, path: bytes, /) -> None: ...

def compile(
    path: bytes,
    contents: bytes | None,
    output: os.PathLike[str],
    options: dict[str, Any],
    cache: tuple[bytes, bool] | None,
    library_folder: bytes,
) -> tuple[list[Diagnostic], str, str, str, Entry | None]: ...
