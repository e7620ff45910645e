from collections.abc import Sequence
from enum import Enum

class Mode(Enum):
    auto = 0
    inference = 1
    training = 2

class BatchNorm(Enum):
    batch = 1
    running = 2

class Emit(Enum):
    module = 0
    graph = 2
    llvm = 3
    onnx = 4
    ptx = 5
    object = 6
    dot = 7

class Target(Enum):
    cpu = 0
    cuda = 1

class Options:
    mode: Mode
    dropout_always: bool
    batch_norm: BatchNorm
    fuse_dropout: bool
    loss: str
    loss_reduction: str
    optimizer: str
    class_axis: int | None
    train: list[str]
    freeze: list[str]
    target: Target
    cpu: str
    triple: str
    gpu_arch: str
    cudnn_dropout: bool
    tf32: bool
    tiles_for: str
    dims: dict[str, int]
    shapes: dict[str, list[int]]
    fix_defaults: bool
    prepack: bool
    reuse_buffers: bool
    optimize: bool
    guard_pages: bool
    emit: Emit
    symbol: str
    def set_weights(self, path: bytes, /) -> None: ...
    def add_constant(self, name: str, type: str, shape: Sequence[int], data: bytes, /) -> None: ...

def compile(
    path: bytes, contents: bytes | None, output: bytes, options: Options
) -> tuple[str, list[str], str, list[bytes]]: ...
