from collections.abc import Sequence
from enum import Enum

class Mode(Enum):
    auto = 0
    inference = 1

class Emit(Enum):
    module = 0
    graph = 2
    llvm = 3

class Options:
    mode: Mode
    cpu: str
    dims: dict[str, int]
    shapes: dict[str, list[int]]
    fix_defaults: bool
    prepack: bool
    reuse_buffers: bool
    emit: Emit
    def add_constant(self, name: str, type: str, shape: Sequence[int], data: bytes, /) -> None: ...

def compile(
    path: bytes, contents: bytes | None, output: bytes, options: Options
) -> tuple[str, list[str], str]: ...
