"""The checked arguments of one compilation, and the call of the native compiler."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from ._diagnostics import Diagnostic, Error
from ._options import OPTIONS
from ._values import read_arrays, to_dense, to_integer, to_items, to_number, to_path, to_text

if TYPE_CHECKING:
    from ._cache import Entry

CacheChoice = tuple[bytes, bool] | None
"""None for no cache. Else its folder, or empty for the default, and whether one must be named."""


@dataclass(frozen=True)
class Outcome:
    """All that a compilation gives, apart from the files that it writes."""

    diagnostics: list[Diagnostic]
    report: str
    statistics: str
    header: str
    entry: "Entry | None"
    """After a hit in the cache, this holds the output, and no file was written."""

    @property
    def error(self) -> Diagnostic | None:
        return next((x for x in self.diagnostics if x.severity == "error"), None)


@dataclass(frozen=True)
class Request:
    path: bytes
    """The model's file. If `contents` is given, this only names the model in messages."""
    contents: bytes | None
    options: dict[str, Any]
    """Values as `check_options` gives them. An option that is missing or None has its default."""
    cache: CacheChoice = None

    def run(self, output: os.PathLike[str]) -> Outcome:
        """`output` is asked for its path only if there is something to compile."""
        from . import _cache

        return Outcome(
            *_cache.compile(
                self.path, self.contents, output, self.options, self.cache, find_libraries()
            )
        )


def find_libraries() -> bytes:
    """They are in the package, unless CMake has installed the package below them."""
    package = Path(__file__).parent
    return os.fsencode(package / "lib" if (package / "lib").is_dir() else package / "../../..")


def check_cache(cache: bool | str | os.PathLike[str] | None) -> CacheChoice:
    """Check the keyword `cache` of `compile`."""
    if cache is False:
        return None
    if cache is None or cache is True:
        return b"", cache is None
    if cache == "":
        raise Error("cache must be a folder, True or False, but is ''")
    return to_path("the cache's path", cache), False


def _to_size(name: str, size: object) -> int:
    return to_integer(f"a size for {name!r}", size, bits=63)


def _to_shape(name: str, shape: object) -> list[int]:
    if not isinstance(shape, Iterable):
        raise Error(f"the shape of {name!r} must be a list of sizes, but is {shape!r}")
    return [_to_size(name, size) for size in shape]


def _to_globs(what: str, globs: object) -> list[str]:
    if globs is None:
        return []
    several = globs if isinstance(globs, Iterable) and not isinstance(globs, str) else [globs]
    return [to_text(f"a glob in {what}", glob) for glob in several]


def _to_array(what: str, value: Any) -> NDArray[Any]:
    if not isinstance(value, str | os.PathLike):
        return to_dense(what, value)
    arrays = read_arrays(to_path(f"the path of {what}", value))
    if len(arrays) != 1 and what not in arrays:
        raise Error(f"{os.fspath(value)} must hold one array, or one that is named {what!r}")
    return arrays.get(what, next(iter(arrays.values())))


_Check = Callable[[str, Any], Any]
"""Takes a name for messages and a user's value, and gives the value that native code reads."""


def _optional(check: _Check) -> _Check:
    return lambda what, value: None if value is None else check(what, value)


def _mapping(check: _Check) -> _Check:
    return lambda what, values: {name: check(name, x) for name, x in to_items(what, values)}


def _to_choice(name: str, value: object) -> str | None:
    option = OPTIONS[name]
    if value is None or (isinstance(value, str) and not value and option.default is None):
        return None
    if not isinstance(value, str):
        choices = ", ".join(map(repr, option.choices.split("|")))
        raise Error(f"{name} must be one of {choices} or None, but is {value!r}", "invalid-option")
    return to_text(name, value)


_CHECKS: dict[str, _Check] = {
    "switch": lambda _, value: bool(value),
    "choice": _to_choice,
    "text": _optional(to_text),
    "path": _optional(lambda what, value: to_path(f"the path of {what}", value)),
    "integer": _optional(lambda what, value: to_integer(what, value, bits=31, signed=True)),
    "real": _optional(to_number),
    "array": _optional(_to_array),
    "globs": _to_globs,
    "sizes": _mapping(_to_size),
    "shapes": _mapping(_to_shape),
    "arrays": _mapping(to_dense),
    "reals": _mapping(lambda name, value: to_number(f"the value for {name!r}", value)),
    "names": _mapping(lambda name, other: to_text(f"the name paired with {name!r}", other)),
}
"""The check for each kind of option."""


def check_options(given: Mapping[str, object]) -> dict[str, Any]:
    """Check the keywords of `compile`, and give a plain value for every option."""
    if unknown := given.keys() - OPTIONS.keys():
        raise TypeError(f"compile() got an unexpected keyword argument {min(unknown)!r}")
    options = {
        name: _CHECKS[option.kind](name, given.get(name, option.default))
        for name, option in OPTIONS.items()
    }
    # The native compiler takes an empty list to mean all parameters.
    if given.get("train") is not None and not options["train"]:
        raise Error("train must have a glob; leave it out to train all parameters")
    return options
