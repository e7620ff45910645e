import numpy as np
from numpy.typing import NDArray

VERSION: str
ELEMENT_TYPES: dict[str, int]

class Error(Exception): ...

class Session:
    def __init__(self, path: bytes, threads: int, /) -> None: ...
    def describe(self, inputs: bool, /) -> list[tuple[str, str, list[int | str], bool]]: ...
    def run(
        self, inputs: list[tuple[str, int, tuple[int, ...], NDArray[np.uint8]]], /
    ) -> list[tuple[list[int], NDArray[np.uint8]]]: ...
