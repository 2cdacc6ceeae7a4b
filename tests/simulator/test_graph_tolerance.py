"""Rounding is no mismatch, and the room left for it is no larger than it must be."""

import numpy as np
import pytest
from helpers import assert_clean, bfloat16, counts, floats, is_plain

import kernel_lab as kl
from kernel_lab.simulator.check.intervals import result_intervals

ONES = np.ones(5000, "float32")
ROUNDING = {
    "a long float16 sum": (lambda x: x.cumsum(), ONES.astype("float16")),
    "NumPy's own narrow sum": (lambda x: x.astype("float16").cumsum(), ONES),
    "cancellation": (lambda x: x.cumsum() - x.sum() / 2, floats(9000) + 100),
    "cancellation between threads": (np.sum, np.tile(np.float32([0.1, 0.7, -0.3, -0.5]), 30_000)),
    "a comparison that flips": (lambda x: x.cumsum() < 0.1 * 4000, ONES / 10),
    "a count of such": (lambda x: (x.cumsum() < 0.1 * 4000).sum(), ONES / 10),
    "a floor that flips": (lambda x: np.floor(x.cumsum()).astype("int32") % 7, ONES / 10),
    "a rounded constant": (lambda x: (x * 0.1 - 0.1) * 1000, floats(99, dtype=bfloat16) + 1),
    "overflow": (lambda x: np.exp(x * 200).cumsum() / 7, floats(300)),
    "a product that vanishes": (lambda x: x.cumprod(), floats(3000)),
    "NaN and infinity": (lambda x: np.maximum.accumulate(np.log(x) / x), np.float32([1, 0, -1, 2])),
    "a function that asks for the dtype": (lambda x: x + np.finfo(x.dtype).eps, floats(9) * 1e-7),
}


@pytest.mark.parametrize("fn, x", ROUNDING.values(), ids=ROUNDING)
def test_rounding_is_not_a_mismatch(fn, x):
    assert_clean(kl.compile(fn, x, target="cuda"), x)


def interval_of(fn, x):
    graph = kl.compile(fn, x, target="cuda").stages["input"].ir
    return result_intervals(graph, {"x": x}, {})[0]


def test_exact_arithmetic_leaves_no_room():
    x = counts(4, 9000)
    low, high = interval_of(lambda x: (x * 0.5 - 1).cumsum(1), x)
    assert (low == high).all() and (low == (x * 0.5 - 1).cumsum(1)).all()


def test_the_room_grows_with_the_length_of_a_sum():
    x = floats(1000) + 2
    low, high = interval_of(lambda x: x.cumsum(), x)
    width = (high - low) / x.cumsum() / np.finfo("float32").eps
    assert width[0] == 0 and width[999] == pytest.approx(2 * 999, rel=0.01)


def test_a_long_sum_that_cancels_is_not_free_to_be_anything():
    x = np.random.default_rng(0).normal(size=100_000).astype("float32")
    prog = kl.compile(np.sum, x, target="cuda")
    assert prog.check(x).ok and not prog.check(x, expected=x.sum() * 0.8).ok


def test_the_input_is_compared_with_what_is_expected():
    x = floats(50)
    prog = kl.compile(lambda x: x.cumsum(), x, target="cuda")
    assert prog.check(x, expected=x.astype("float64").cumsum()).ok
    report = prog.check(x, expected=x.cumsum() + (np.arange(50) == 7))
    assert report.first_bad == "input" and "[7]" in str(report) and "1 of 50" in str(report)


def test_a_function_that_is_traced_otherwise_than_it_runs():
    def two_faced(x):
        return x * (2 if is_plain(x) else 3)

    report = kl.compile(two_faced, ONES, target="cuda").check(ONES)
    assert report.first_bad == "input" and "is 3.0, and NumPy gives 2.0" in str(report)
