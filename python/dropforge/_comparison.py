"""The result of comparing a module with ONNX Runtime."""

from dataclasses import dataclass
from typing import Literal

Verdict = Literal["agrees", "rounding", "random", "differs"]


@dataclass(frozen=True)
class OutputComparison:
    name: str
    verdict: Verdict
    """With "rounding", it is outside its type's tolerance, but no node is at fault."""
    difference: float
    """The largest absolute difference. It is infinite for another shape or type, or a lone NaN."""
    text: str


@dataclass(frozen=True)
class Comparison:
    """What `check=True` found. `str` gives the text that is printed."""

    outputs: list[OutputComparison]
    node: str | None
    """The first node that disagrees, or else the one that first magnifies a rounding error."""
    seconds: float
    """The median time of the module's runs."""
    reference_seconds: float | None
    """The same for ONNX Runtime, or None if it runs the model only without its optimisations."""
    threads: int
    text: str
    failure: str | None
    """If they disagree, the message that says where."""

    def __str__(self) -> str:
        return self.text
