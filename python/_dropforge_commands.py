"""The wheel's commands. This file is outside the package, so that they start without NumPy."""

import os
import sys
from functools import partial
from typing import NoReturn


def _start(name: str) -> NoReturn:
    os.environ.setdefault("DROPFORGE_PYTHON", sys.executable)  # A check runs in this Python.
    os.execv(
        os.path.join(os.path.dirname(__file__), "dropforge", "bin", name), [name, *sys.argv[1:]]
    )


compile = partial(_start, "dropforge-compile")
opt = partial(_start, "dropforge-opt")
run = partial(_start, "dropforge-run")
train = partial(_start, "dropforge-train")
