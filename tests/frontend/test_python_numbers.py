"""Scalars, named extents and Python's numbers mean in a trace what they mean to NumPy."""

import re

import numpy as np
import pytest
from helpers import assert_clean, assert_same, define, everywhere, floats

import kernel_lab as kl


def cases(text):
    return re.split(r" ; |\n +", text.strip())


SCALARS = """
    y.sum() ; y.mean() ; y.var() ; y.std() ; y.max(initial=0) ; y[1] ; np.take(y, 1) ; y.sum() * 2
    y[1].astype(float) ; y[1].copy() ; np.clip(y[1], 0, 1) ; np.round(y[1], -1) ; np.ptp(y)
    np.nan_to_num(y[1]) ; divmod(y[1], 2)[0] ; np.copy(y[1])[()] ; np.sqrt(len(y) * y[1] ** 2)
    np.copy(y[1]) ; np.where(y[0] > 0, y[1], 2) ; np.zeros_like(y[1]) ; np.copy(y[1]).astype(float)
"""


@pytest.mark.parametrize("code", cases(SCALARS))
def test_augmented_assignment_changes_a_0d_array_and_no_scalar(code):
    body = f"y = x * 3; a = b = {code}; b += 1; b *= 2; y -= 5; return a, b, y"
    fn, x = define(f"def f(x): {body}\n", "f"), floats(4)
    assert_same(kl.compile(fn, x, target="cuda").run(x, on="sim"), fn(x))


def test_a_scalar_may_grow_by_augmented_assignment():
    def fn(x):
        total = (x > 0).sum()
        total += x
        return total

    x = floats(4)
    assert_same(kl.compile(fn, x, target="cuda").run(x, on="sim"), fn(x))


def with_named_extent(code, dtype, target="cuda"):
    fn = define(f"def f(x):\n    n = x.shape[0]\n    return {code}\n", "f")
    return fn, kl.compile(fn, kl.spec(("n",), dtype), target=target)


AS_VALUES = """
    np.clip(x, 0, n) ; np.clip(x, -n, 100) ; np.clip(x, n - 4, None) ; x + n ; x // n ; x % (n - 2)
    np.minimum(x, n) ; np.where(x > 1, x, n) ; np.full_like(x, n) ; x < n - 4 ; x.sum(initial=n)
    np.pad(x, 1, constant_values=n) ; x * 2**n ; x * (n**9 % 7) ; x + 6 // (n - 3) ; x / (n - 3)
    x * (1 / (n - 3)) ; x ** (n - 3) ; (x > 1) ** n ; (x > 1) ** 2 ; (x > 1)[0] ** 2
    x * isinstance(n, int) ; np.roll(x, n + 1) ; np.roll(x, -n - 2) ; np.roll(x, 2 * n + 1)
    np.roll(x, n) ; np.roll(x, 5) ; np.roll(x, n // 2) ; np.roll(x, 3 * n) ; np.var(x, ddof=3)
    np.std(x, ddof=n + 1) ; np.arange(3, n, like=x) ; np.arange(n, 0, like=x) ; np.tile(x, n - 3)
    np.ones(n - 3, like=x) ; np.full((n - 3, 2), 1, like=x).max(0) ; np.broadcast_to(x, (n - 3, n))
    np.zeros_like(x, shape=n - 3).cumsum() ; np.repeat(x, n - 3).min() ; x + (n * 10**18 > 0)
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", ["uint8", "uint64"])
@pytest.mark.parametrize("code", cases(AS_VALUES))
def test_a_named_extent_is_a_python_int(code, dtype):
    fn, prog = with_named_extent(code, dtype)
    for length in (2, 3, 4, 300):
        x = (np.arange(length) * 67 % 201).astype(dtype)
        try:
            want = np.asarray(fn(x))
        except (ValueError, ArithmeticError):
            with pytest.raises(kl.Error):
                prog.run(x, on="sim")
        else:
            assert_same(prog.run(x, on="sim"), want)


@everywhere
def test_one_program_serves_the_extents_that_fit(target, on):
    fn, prog = with_named_extent("np.roll(x + n, n + 1) + n**2", "int32", target)
    x = np.arange(50, dtype="int32")
    assert_same(prog.run(x, on=on), fn(x))
    assert_same(prog.stages["input"].run(x), fn(x))
    assert_clean(prog)


def test_a_position_of_unknown_sign_is_taken_for_a_long_axis():
    fn, prog = with_named_extent("x[1 - n :].reshape(3, -1)", "float32")
    x = floats(10)
    assert_same(prog.stages["input"].run(x), fn(x))


@pytest.mark.parametrize("code", ["x * (n in {2, 4})", "x * {2: 5}.get(n, 1)", "x * len({n, 2})"])
def test_a_named_extent_is_no_key(code):
    with pytest.raises(kl.Error, match="Make the extent 'n' static"):
        with_named_extent(code, "float32")


@pytest.mark.parametrize("given", [[1e300], [1 + 2j], [10**39], 1e300])
def test_a_list_that_the_dtype_would_spoil_is_refused(given):
    prog = kl.compile(np.negative, kl.spec(np.shape(given), "float32"), target="cuda")
    with pytest.raises(kl.Error):
        prog.run(given, on="sim")
    assert prog.run(np.full(np.shape(given), np.inf).tolist(), on="sim") == -np.inf


@pytest.mark.parametrize("rank", [33, 63])
def test_many_axes(rank):
    x = floats(2, 3).reshape((1,) * (rank - 2) + (2, 3))
    table = x * 2
    prog = kl.compile(lambda x: np.tile(x + table, 2).T.cumsum(0), x, target="cuda")
    assert_clean(prog, x)
    with pytest.raises(kl.Error, match="64 axes, and the limit is 63"):
        kl.compile(lambda x: x[(None,) * (64 - rank)], x, target="cuda")
