import numpy as np
import pytest
from helpers import bfloat16, floats

from kernel_lab.driver.answers import Reference


def cumsum(x):
    return x.cumsum(0)


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", bfloat16], ids=str)
def test_rounding_in_a_long_sum_passes_and_a_lost_carry_does_not(dtype, offset):
    x = (floats(20_000, 3) + offset).astype(dtype)
    got = x.astype(np.promote_types("float32", dtype)).cumsum(0)
    reference = Reference(cumsum, [x])
    assert reference.objection((got.astype(dtype),)) is None
    got[15_000:] -= got[14_999]
    assert "first at [15000, " in reference.objection((got.astype(dtype),))


@pytest.mark.parametrize("offset", [0, 1])
def test_a_long_scan_that_is_off_by_one_is_wrong_from_the_start(offset):
    x = floats(1 << 20) + offset
    x[0] = 0.5
    reference = Reference(cumsum, [x])
    assert reference.objection((x.cumsum(),)) is None
    assert "first at [0]" in reference.objection((x.cumsum() - x,))


def test_intermediates_that_round_to_16_bits_and_then_cancel_pass():
    def fn(a, b, c):
        return a * b - c * a

    args = floats(3, 500_000, dtype=bfloat16)
    assert Reference(fn, args).objection((fn(*args),)) is None


def test_an_exact_reference_sees_one_misplaced_element():
    x = np.full(1 << 20, 3, "float32")
    got = x.cumsum()
    got[-1] -= 1
    assert "1 of 1,048,576 values differ" in Reference(cumsum, [x], exact=True).objection((got,))


def test_nan_matches_only_nan():
    x = np.float32([1, np.nan, 2])
    reference = Reference(cumsum, [x])
    assert reference.objection((np.float32([1, np.nan, np.nan]),)) is None
    assert reference.objection((np.float32([1, np.nan, 3]),))
    assert reference.objection((np.float32([np.nan] * 3),))


def test_a_comparison_that_rounding_flips_is_not_wrong():
    def mask(x):
        return x.cumsum() < 1

    x = np.float32([0.5, 0.49999997, 0.25])
    reference = Reference(mask, [x])
    assert reference.objection((np.array([True, False, False]),)) is None
    assert reference.objection((np.array([True, True, True]),))


@pytest.mark.parametrize(
    "answer, words",
    [((), "0 results"), ((np.zeros((3, 1)),), r"not shape [3]"), ((np.array(list("abc")),), "<U1")],
)
def test_the_wrong_kind_of_answer(answer, words):
    assert words in Reference(cumsum, [floats(3)]).objection(answer)
