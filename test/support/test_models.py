"""`assert_close`, on which most numerical tests depend."""

import numpy as np
import pytest
from models import assert_close, normal


def scale(array, index, factor):
    array = array.copy()
    array[index] *= factor
    return array


VALUES = normal(16, 16)
# A tensor, and the index of a part of it that is far smaller than its largest value.
SMALL_PARTS = {
    "beside an outlier": (scale(VALUES, (0, 0), 1e9), (5, 5)),
    "a small row": (scale(VALUES, 3, 1e-6), 3),
    "a small column": (scale(VALUES, (..., 3), 1e-6), (..., 3)),
    "the one small half": (scale(VALUES, slice(8), 1e-6), slice(8)),
    "in a short vector": (np.float32([1e6, 1, 2]), 1),
    "beside an infinity": (np.float32([np.inf, np.inf, 1e-9]), 2),
    "a tiny scalar": (np.array(1e-30, np.float32), ()),
}


@pytest.mark.parametrize(("expected", "index"), SMALL_PARTS.values(), ids=SMALL_PARTS)
def test_an_error_in_a_small_output_is_noticed(expected, index):
    assert_close([scale(expected, index, 1 + 5e-6)], [expected])
    with pytest.raises(AssertionError, match="differ"):
        assert_close([scale(expected, index, 1.001)], [expected])


def test_the_rounding_of_sums_that_cancel_is_accepted():
    a, b = normal(200, 64), normal(64, 200)
    exact = (a.astype(np.float64) @ b).astype(np.float32)
    rounded = (a[:, :, None] * b).sum(1)
    assert not np.allclose(rounded, exact, rtol=1e-5, atol=0)
    assert_close([rounded], [exact])


def test_zeros_do_not_lower_the_typical_size():
    expected = np.float32([0] * 20 + [1, 1, 1e-7])
    assert_close([scale(expected, -1, 2)], [expected])


def test_a_floor_allows_an_absolute_error():
    expected = np.full(3, 1e-7, np.float32)
    assert_close([2 * expected], [expected], floor=1)
    with pytest.raises(AssertionError, match=r"3 of the 3 .* at \(0,\)"):
        assert_close([2 * expected], [expected])


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (np.float32([np.nan]), np.float32([1])),
        (np.float32([1]), np.float32([np.nan])),
        (np.float32([3e38]), np.float32([np.inf])),
        (np.float32([-np.inf]), np.float32([np.inf])),
        (np.float32([1e-30]), np.float32([0])),
        (np.int64([10**9 + 1]), np.int64([10**9])),
        (np.float64([1]), np.float32([1])),
        (np.float32([[1]]), np.float32([1])),
    ],
)
def test_what_must_be_equal(found, expected):
    assert_close([expected], [expected])
    with pytest.raises(AssertionError):
        assert_close([found], [expected])
