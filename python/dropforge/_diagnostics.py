"""Errors, warnings and remarks, with the codes and fix-its that a program can act on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FixIt:
    """A keyword of `compile` that may resolve a diagnostic."""

    option: str
    """The keyword, such as "constants"."""
    values: tuple[str, ...] = ()
    """The keyword's value, the items of its list, or the keys of its mapping.

    It is empty if the value is yours to choose, and for a boolean, which is to be flipped.
    """


@dataclass(frozen=True)
class Diagnostic:
    """One message of the compiler. Its wording may change in any release, but not its code."""

    severity: str
    """One of "error", "warning" and "remark"."""
    code: str
    """What it is about, such as "needs-constant"."""
    text: str
    node: str | None = None
    """The name of the ONNX node that it is about."""
    fixes: tuple[FixIt, ...] = ()

    def __str__(self) -> str:
        return self.text


class _Diagnosed(Exception):
    """An exception with the `code`, the `node` and the `fixes` of a `Diagnostic`."""

    def __init__(
        self,
        text: str = "",
        code: str | None = None,
        node: str | None = None,
        fixes: tuple[FixIt, ...] = (),
    ) -> None:
        super().__init__(text)
        self.code, self.node, self.fixes = code, node, fixes


class Error(_Diagnosed):
    """A model, a module or an input was refused, or a run failed.

    `code` is the compiler's code, such as "unsupported-op", or the runtime's status, such as
    "run-failed". It is `None` if the package refused an argument before calling either.
    `node` and `fixes` are as in a `Diagnostic`.
    """

    __module__ = "dropforge"


class CompileWarning(_Diagnosed, UserWarning):
    """A warning of the compiler. `code`, `node` and `fixes` are as in a `Diagnostic`."""

    __module__ = "dropforge"
