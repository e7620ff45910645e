"""The check of a page's excerpts must notice when one is no longer true."""

import pytest
from pages import Transcript

OUTPUT = """%0 = load %arg0
%1 = load %arg1
%2 = add %0, %1
loss 0.5012 after 12 steps, 3.1 s
"""


def test_a_true_excerpt_passes():
    Transcript(OUTPUT).expect("%a = load ...\n  %b = load %y\n  %sum = add %a, %b\nloss 0.5013 ...")
    Transcript(OUTPUT).expect("steps, 9.9 s", timed=True)


@pytest.mark.parametrize(
    "excerpt",
    [
        "%a = load %x\n%b = load %y\n%sum = add %b, %a",
        "%a = load %x ... add %x",
        "%a = load %x\nloss",
        "add ... load",
        "loss 0.52",
        "after 13 steps",
    ],
    ids=["swapped", "other value", "unmarked gap", "order", "decimal", "integer"],
)
def test_a_false_excerpt_fails(excerpt):
    with pytest.raises(AssertionError, match="the page shows"):
        Transcript(OUTPUT).expect(excerpt)
