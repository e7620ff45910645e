"""The Python side of the compiler's command, which tools/Check/Check.cpp starts."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._diagnostics import Error
from .._options import OPTIONS
from .._request import Request, check_options
from .._values import read_arrays
from . import require_checkable


def _parse_options(words: Sequence[str]) -> dict[str, Any]:
    """Each three words are an option's name, a key if it is a mapping, and a value."""
    options: dict[str, Any] = {}
    for name, key, value in zip(words[::3], words[1::3], words[2::3], strict=True):
        match OPTIONS[name].kind:
            case "switch":
                options[name] = value == "1"
            case "globs":
                options.setdefault(name, []).append(value)
            case "sizes":
                options.setdefault(name, {})[key] = int(value)
            case "shapes":
                options.setdefault(name, {})[key] = list(map(int, value.split()))
            case "names":
                options.setdefault(name, {})[key] = value
            case "arrays":
                options[name] = read_arrays(os.fsencode(value))
            case _:
                options[name] = value
    # The constants may be of a type that only the model names, so they are not checked here.
    constants = options.pop("constants", {})
    return check_options(options) | {"constants": constants}


def main(arguments: Sequence[str]) -> str | None:
    """Prints the comparison. Returns the message with which the command fails, if it does."""
    model, module, inputs, threads, seed, *options = arguments
    try:
        request = Request(os.fsencode(model), None, _parse_options(options))
        require_checkable(request.path, request.options)
        from .compare import compare

        given = os.fsencode(inputs) if inputs else None
        comparison = compare(Path(module), request, given, int(threads), int(seed))
        sys.stdout.buffer.write(f"{comparison}\n".encode())
        sys.stdout.flush()
    except (Error, OSError) as error:
        return str(error)
    except MemoryError:
        return "the check ran out of memory; give it smaller inputs"
    return comparison.failure
