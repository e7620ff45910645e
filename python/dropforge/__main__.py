"""`python -m dropforge`: finds the files that a wheel holds beside the Python package."""

import argparse
import os
import sys
from pathlib import Path

from . import __version__

_PREFIX = Path(__file__).parent


def _require(part: str, what: str) -> Path:
    if not (_PREFIX / part).exists():
        sys.exit(f"{_PREFIX} has no {what}: use pip install dropforge, or cmake --install.")
    return _PREFIX / part


if __name__ == "__main__":
    # dropforge-runtime installs no command, since the full wheel's would be the same file.
    if sys.argv[1:2] == ["run"]:
        os.execv(_require("bin/dropforge-run", "commands"), ["dropforge-run", *sys.argv[2:]])
    parser = argparse.ArgumentParser(
        "python -m dropforge",
        description="Find Dropforge's files.",
        epilog="python -m dropforge run ... is the same as dropforge-run ...",
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument(
        "--prefix",
        action="store_true",
        required=True,
        help="print the folder that has include and lib, for CMAKE_PREFIX_PATH",
    )
    parser.parse_args()
    print(_require("include", "files for C programs").parent)
