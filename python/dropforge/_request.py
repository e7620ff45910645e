"""One compilation's checked arguments, and the call of the native compiler."""

import os
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import NDArray

from ._runtime import Error

Choice = TypeVar("Choice", bound=Enum)


@dataclass(frozen=True)
class Outcome:
    error: str
    warnings: list[str]
    report: str
    external_files: list[str]
    """Relative to the model's folder."""


@dataclass(frozen=True)
class Request:
    path: bytes
    """With `contents`, only a name for messages."""
    contents: bytes | None
    weights: bytes | None
    constants: dict[str, NDArray[Any]]
    options: dict[str, Any]
    """Plain values, by their names in `_compiler.Options`."""

    def run(self, output: Path) -> Outcome:
        from . import _compiler  # Loads LLVM, which running a module does not need.

        choices: dict[str, type[Enum]] = {
            "mode": _compiler.Mode,
            "batch_norm": _compiler.BatchNorm,
            "target": _compiler.Target,
            "emit": _compiler.Emit,
        }
        options = _compiler.Options()
        for name, value in self.options.items():
            if value is not None:
                chosen = _choose(name, value, choices[name]) if name in choices else value
                setattr(options, name, chosen)
        if self.weights is not None:
            options.set_weights(self.weights)
        for name, array in self.constants.items():
            options.add_constant(name, array.dtype.name, array.shape, array.tobytes())
        error, warnings, report, files = _compiler.compile(
            self.path, self.contents, os.fsencode(output), options
        )
        return Outcome(error, warnings, report, [os.fsdecode(name) for name in files])


def _choose(option: str, value: str, choices: type[Choice]) -> Choice:
    if value not in choices.__members__:
        raise Error(f"{option} must be one of {', '.join(choices.__members__)}, but is {value!r}")
    return choices[value]
