"""Tells the full package from that of dropforge-runtime, which has no compiler."""

import importlib.util
import sys

from ._diagnostics import Error
from ._runtime import VERSION


def require_compiler(task: str) -> None:
    """Refuse a task that needs the compiler, if that is not installed. This does not load it."""
    if importlib.util.find_spec(f"{__package__}._compiler") is None:
        raise Error(
            f"{task} needs the compiler, which dropforge-runtime does not have; install it with: "
            f"{sys.executable} -m pip install dropforge=={VERSION}"
        )
