"""Tells whether Python is converting a tensor only to put it in a string.

`"%d" % size` goes through the same methods that `int(size)` and `range(size)` call. So only the
caller's bytecode tells them apart.
"""

import dis
import inspect
import os
import traceback
from collections.abc import Sequence

_PACKAGE = os.path.dirname(__file__) + os.sep
_FORMATS = ("FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC", "CONVERT_VALUE", "BINARY_MODULO")
_BUILTINS = ("str", "repr", "ascii", "format", "print")


def _calls_formatter(code: Sequence[dis.Instruction], call: int) -> bool:
    """Walks back over the arguments to the callee, whose place on the stack the result takes."""
    height = 0  # That of the stack above the result, before each step.
    for step in reversed(code[: call + 1]):
        height -= dis.stack_effect(step.opcode, step.arg)
        if step.opname in ("LOAD_METHOD", "LOAD_ATTR") and height <= 0:
            return bool(step.argval == "format")
        if height < 0:
            return step.opname == "LOAD_GLOBAL" and step.argval in _BUILTINS
        if step.is_jump_target:  # The heights of two branches do not add up.
            return False
    return False


def is_formatting() -> bool:
    """Whether the model's code is in an f-string, a `%`, a `format`, a `str` or a `print`."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    frame = next(x for x in frames if not x.f_code.co_filename.startswith(_PACKAGE))
    code = list(dis.get_instructions(frame.f_code))
    position = sum(step.offset <= frame.f_lasti for step in code) - 1
    position += code[position].opname == "PRECALL"  # Python 3.11 may make the call from there.
    step = code[position]
    if step.opname.startswith("CALL"):
        return _calls_formatter(code, position)
    return step.opname in _FORMATS or (step.opname == "BINARY_OP" and step.argrepr in ("%", "%="))
