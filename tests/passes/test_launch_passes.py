"""Loops over time: what is cut, which temporaries are reused, and which launches are rolled."""

import numpy as np
import pytest
from helpers import assert_clean, assert_runs, counts, everywhere, floats

import kernel_lab as kl
from kernel_lab.passes.kernel.reuse_temporaries import reuse_temporaries
from kernel_lab.passes.kernel.roll_launches import roll_launches


def launch(target, source, i="i"):
    return f"for {i} in T.grid(n, threads=1):\n    {target}[{i}] = {source}[n - 1 - {i}] + 1.0\n"


def temporary(name):
    return f'{name} = T.temporary((n,), "float32")\n'


def test_a_temporary_is_reused_once_it_is_dead(apply):
    start = temporary("a") + launch("a", "x") + temporary("b") + launch("b", "a")
    before = start + temporary("c") + launch("c", "b") + launch("y", "c")
    apply(reuse_temporaries, before, start + launch("a", "b") + launch("y", "a"), n=8)


def test_launches_that_repeat_become_a_loop(apply):
    start, end = temporary("a") + launch("a", "x"), launch("y", "a", "last")
    steps = [launch("y", "a", f"i{n}") + launch("a", "y", f"j{n}") for n in range(3)]
    loop = "for step in range(3):\n    " + steps[0].replace("\n", "\n    ").rstrip(" ")
    apply(roll_launches, start + "".join(steps) + end, start + loop + end, n=8)


def diffuse(steps, u):
    for _ in range(steps):
        u = u.copy()
        u[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
    return u


def normalize(steps, u):
    for _ in range(steps):
        u = np.cumsum(u / u.sum() + np.roll(u, 1, 0) / u.max(), 1)
    return u


@everywhere
@pytest.mark.parametrize("fn", [diffuse, normalize])
def test_more_steps_need_no_more_kernels_or_memory(fn, target, on):
    u = 1 + counts(20, 30)
    short, long = (assert_runs(fn, steps, u, target=target, on=on) for steps in (8, 14))
    assert len(long.source) < 1.05 * len(short.source)
    assert long.profile(14, u).temp_bytes == short.profile(8, u).temp_bytes


def test_a_stencil_loads_an_old_value_only_where_it_shows():
    def fn(u, v):
        v[1:-1] = u[2:]

    u, v = floats(2, 128, 128)
    assert kl.compile(fn, u, v, target="cuda").profile(u, v).dram_bytes == 2 * u.nbytes


def test_repeated_look_backs_keep_their_own_statuses():
    def fn(x):
        for _ in range(5):
            x = kl.materialize(np.maximum.accumulate(x))[::-1]
        return x

    assert_clean(assert_runs(fn, x := counts(3000), scan="lookback", tile=256), x)


def stacked(a):
    h, states = a[0], []
    for row in a:
        states.append(h := row * h + 1)
    return np.stack(states)


def filled_in(a):
    out = np.zeros_like(a)
    for t in range(2, len(a)):
        out[t] = a[t] * out[t - 1] - out[t - 2] + 1
    return out


def residual(a):
    x = a[0]
    for row in a:
        x = x + np.tanh(x * row).mean()
    return x


@pytest.mark.parametrize("fn", [stacked, filled_in, residual])
@pytest.mark.sample(1)
def test_a_recurrence_grows_linearly(fn):
    """A kernel takes up to 16 reductions, so both sizes fill several."""
    small, large = (assert_runs(fn, floats(steps, 40) / 2) for steps in (40, 80))
    assert len(large.source) < 2.5 * len(small.source)
