"""Ordinary programs at the compiler's edges: each is right, or quickly and plainly refused."""

import numpy as np
import pytest
from helpers import assert_like_numpy, counts, define, everywhere

import kernel_lab as kl
from kernel_lab import tile as T


def strided_update(x, z):
    h = x.cumsum(0)
    h[::4] -= z[::4]
    return h


def centre_and_bump(x):
    v = x.reshape(11, -1, 1)
    centred = v - v.max(1, keepdims=True)
    v += 1
    return centred


@everywhere
@pytest.mark.parametrize(
    "fn, args",
    [
        (strided_update, (counts(1, 5), counts(1, 5))),
        (lambda x, z: strided_update(x.T, z.T), (counts(7, 1), counts(7, 1))),
        (lambda x: (h := x.cumsum(1))[::3] + h[::-1], (counts(1, 77),)),
        (centre_and_bump, (counts(11, 257, dtype="int32"),)),
    ],
)
def test_a_view_that_moves_nothing_is_no_illegal_schedule(fn, args, target, on):
    assert_like_numpy(fn, *args, target=target, on=on)


@pytest.mark.parametrize("m, k, n", [(1, 64, 64), (64, 64, 1), (1, 64, 1), (1, 1, 1), (2, 1, 3)])
def test_a_dot_with_a_side_of_one(m, k, n):
    @T.kernel
    def dot(a, b, out):
        for _ in T.grid(1, threads=128):
            out[:, :] = T.dot(a[:, :], b[:, :])

    a, b, out = counts(m, k), counts(k, n), counts(m, n)
    assert kl.compile(dot, a, b, out, target="cuda").check(a, b, out, expected=a @ b).ok


def counting(*lines):
    body = "".join(f"        {line}\n" for line in lines)
    head = "@kl.tile.kernel\ndef f(x, out):\n    for _ in kl.tile.grid(1, threads=32):\n"
    return define(f"{head}{body}        out[0] = n\n", "f")


@pytest.mark.parametrize(
    "lines, want",
    [
        (["n = 0", "for _k in range(x[0]):", "    n += 1_000_000_000"], 50 * 10**9),
        (["n = 1", "k = 0", "while k < x[0]:", "    n *= 2", "    k += 1"], 2**50),
        (["n = 0", "for k in range(3):", "    n += int(x[1])"], 3 * 2**30),
        (["n = 0", "m = 1", "for _k in range(x[0]):", "    n, m = m, n + m"], 12_586_269_025),
    ],
    ids=["large steps", "doubling", "steps from data", "Fibonacci"],
)
def test_a_count_that_data_drives_does_not_wrap(lines, want):
    x, out = np.int32([50, 2**30]), np.zeros(1, "int64")
    kl.compile(counting(*lines), x, out, target="cuda").run(x, out, on="sim")
    assert out[0] == want


@pytest.mark.parametrize(
    "lines",
    [
        ["n = 0", "for k in range(x[0]):", "    if x[k] > 0:", "        n += 1"],
        ["n = 0", "while n < x[0]:", "    n += 256"],
        ["n = 0", "m = len(x)", "for _k in range(x[0]):", "    n = n + (m - n) // 2 + 1"],
    ],
    ids=["a count", "a stride", "a binary search"],
)
def test_an_index_that_cannot_run_away_keeps_32_bits(lines):
    x = counts(100, dtype="int32")
    assert "i64" not in kl.compile(counting(*lines), x, x[:1].copy(), target="webgpu:gpu").source


def branching(x, i, depth):
    return x[i] if depth == 0 else branching(x, i, depth - 1) + branching(x, i + 1, depth - 1)


@T.kernel
def doubly_recursive(x, out):
    for i in T.grid(1, threads=1):
        out[0] = branching(x, i, 22)


def returns_a_cycle(x):
    result = {"x": x}
    result["all"] = result
    return result


CYCLE = {"w": counts(3)}
CYCLE["root"] = CYCLE
HUGE = kl.spec((2**40, 2**40), "float32")
LITERAL = "@T.kernel\ndef f(x: T.In['int32', (1,)]):\n    a = [" + "1,\n" * 1_300_000 + "]\n"
REFUSED = {
    "inlined": lambda: kl.compile(doubly_recursive, counts(30), counts(1)),
    "items and operators": lambda: kl.parse(LITERAL),
    "whole array": lambda: kl.compile(sum, kl.spec(10**6, "float32")),
    "contains itself": lambda: kl.jit(lambda p: p["w"])(CYCLE),
    "contains itself,": lambda: kl.compile(returns_a_cycle, counts(3)),
    "would have 1,208": lambda: kl.compile(np.negative, HUGE),
    "would have 1,208,": lambda: kl.compile(np.sin, kl.spec(("m", "n"), "float32")).launches(HUGE),
    "would have": lambda: kl.compile(lambda x: np.tile(x, (2**40, 2**40)), counts(3)),
}


@pytest.mark.parametrize("words", REFUSED)
def test_refusals(words):
    with pytest.raises(kl.Error, match=words):
        REFUSED[words]()


def test_many_long_literals_and_an_impossible_pad_are_refused():
    with pytest.raises(kl.Error, match="items and operators"):
        kl.parse("@T.kernel\ndef k(x):\n" + ("    a = [" + "1," * 45_000 + "]\n") * 44)
    with pytest.raises(kl.Error, match=r"2\^56"):
        kl.compile(lambda x: np.pad(x, 2**62), np.ones(6))
