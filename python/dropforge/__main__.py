"""`python -m dropforge --prefix`: where a wheel keeps what C and C++ programs need."""

import argparse
from pathlib import Path

from . import __version__

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m dropforge", description="Find Dropforge's files.")
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument(
        "--prefix",
        action="store_true",
        required=True,
        help="print the folder that has include and lib, for CMAKE_PREFIX_PATH",
    )
    parser.parse_args()
    prefix = Path(__file__).parent
    if not (prefix / "include").is_dir():
        parser.exit(1, "This is a build folder, and not a wheel: use cmake --install.\n")
    print(prefix)
