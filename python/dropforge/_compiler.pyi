"""The extension that `python/CompilerBindings.cpp` defines. Importing it loads LLVM."""

from typing import Any

from ._diagnostics import Diagnostic

def compile(
    path: bytes, contents: bytes | None, output: bytes, options: dict[str, Any]
) -> tuple[list[Diagnostic], str, str, list[bytes]]: ...
