"""A 16-bit intermediate has one value, which is NumPy's, wherever the cuts between kernels fall."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import assert_clean, assert_same, bfloat16, everywhere, floats, is_plain

import kernel_lab as kl
from kernel_lab import ir

halves = pytest.mark.parametrize("dtype", [np.dtype("float16"), bfloat16], ids=str)


def peaks(x):
    y = x / x.dtype.type(3)
    return y, y == y.max(0, keepdims=True), (y == y.max(1, keepdims=True)).sum(1)


def shifted(x):
    y = x * x + x
    return y[1:] - y[:-1], np.pad(y, 1) * x[0, 0]


def folded(x):
    third = np.ones_like(x) / x.dtype.type(3)
    return (third * x.dtype.type(5) - third) * x


@everywhere
@halves
@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("fn", [peaks, shifted, folded])
def test_pointwise_work_is_numpys_to_the_bit(fn, fuse, dtype, target, on):
    x = floats(12, 40, dtype=dtype)
    assert_same(kl.compile(fn, x, target=target, fuse=fuse).run(x, on=on), fn(x), exact=True)


@halves
@pytest.mark.parametrize("options", [{}, {"fuse": False}, {"scan": "transpose"}], ids=str)
def test_a_scan_is_rounded_before_it_is_used(options, dtype):
    def fn(x):
        y = (x * x).cumsum(0)
        return y, y - x

    x = floats(300, 8, dtype=dtype)
    prog = kl.compile(fn, x, target="cuda", **options)
    y, rest = prog.run(x, on="sim")
    assert_same(rest, y - x, exact=True)
    assert_clean(prog, x)


def test_a_softmax_of_large_logits():
    def softmax(x):
        y = x * bfloat16.type(1e6)
        e = np.exp(y - y.max(1, keepdims=True))
        return e / e.sum(1, keepdims=True)

    x = floats(8, 64, dtype=bfloat16)
    assert_same(kl.compile(softmax, x, target="cuda").run(x, on="sim"), softmax(x))


@everywhere
@halves
def test_a_python_float_takes_the_arrays_dtype(dtype, target, on):
    def fn(x, s):
        return x == 0.1, x < s, x - 0.1, x * (s + 0.2), np.where(x > 1, x, s) == x, x.clip(s, 1)

    x = np.array([0.1, 0.2, 0.3], dtype)
    prog = kl.compile(fn, x, 0.1, target=target)
    assert_same(prog.run(x, 0.1, on=on), fn(x, 0.1), exact=True)
    assert_clean(prog, x, 0.1)


@halves
def test_clip_has_numpys_dtype(dtype):
    def fn(x):
        return x.clip(0, 1), x.clip(0, None), x.clip(x[0], x[1]), x.clip(0.1, 0.3)

    x = floats(9, dtype=dtype)
    assert_same(kl.compile(fn, x, target="cuda").run(x, on="sim"), fn(x), exact=True)


def test_a_ufunc_that_is_traced_as_several_rounds_once():
    def fn(x):
        return np.logaddexp(x, x[::-1]), np.degrees(x), *np.divmod(x, 0.3)

    x = floats(64, dtype="float16")
    assert_clean(kl.compile(fn, x, target="cuda"), x)


def test_a_value_that_is_only_stored_is_rounded_by_the_store():
    prog = kl.compile(lambda x: x.cumsum(1), floats(4, 64, dtype="float16"), target="cuda")
    assert "T.float16(" not in prog.stages[-1].text


def first_bad(fn, args, after, rule):
    def planted(program, ctx):
        return ir.rewrite(program, rule)

    pipeline = kl.Pipeline.default().insert_after(after, planted)
    return kl.compile(fn, *args, target="cuda", pipeline=pipeline).check(*args).first_bad


def unrounded(node):
    if isinstance(node, ir.Cast) and node.to in ("float16", "bfloat16"):
        return node.value if node.value.dtype == "float32" else ir.Cast(node.value, "float32")


def peaks_of_another_kernel(x):
    y = x / x.dtype.type(3)
    return (y == kl.materialize(y.max(1, keepdims=True))).sum(1)


@halves
@pytest.mark.parametrize("fn", [peaks_of_another_kernel, shifted, lambda x: x.cumsum(1) - x])
def test_the_checker_finds_a_rounding_that_is_left_out(fn, dtype):
    assert first_bad(fn, [floats(12, 40, dtype=dtype)], "lower_to_loops", unrounded) == "planted"


def test_the_checker_finds_a_float_that_keeps_its_precision():
    def precise(node):
        if isinstance(node, ir.Full):
            return replace(node, value=ir.Const(0.1, "float32"))

    x = np.float16([0.1, 0.2])
    assert first_bad(lambda x: x == 0.1, [x], "canonicalize", precise) == "planted"
    assert first_bad(lambda x, s: x < s, [x, 0.1], "lower_to_loops", unrounded) == "planted"


@pytest.mark.parametrize("fn", [lambda x: x == 0.1, lambda x: x + 1024 > 1024])
def test_the_checker_finds_a_trace_that_is_more_precise_than_numpy(fn):
    def two_faced(x):
        return fn(x if is_plain(x) else x.astype("float32"))

    x = np.float16([0.1, 0.2])
    assert kl.compile(two_faced, x, target="cuda").check(x).first_bad == "input"
