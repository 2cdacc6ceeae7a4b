import numpy as np
import pytest
from helpers import assert_clean, assert_runs, assert_same, counts, everywhere, floats, reference
from host import needs_gxx, run_on_host

import kernel_lab as kl


def backward(dy, normed, gain):
    g, rows = dy * gain, tuple(range(dy.ndim - 1))
    dx = g - g.mean(-1)[..., None] - normed * (g * normed).mean(-1)[..., None]
    return dx, (dy * normed).sum(rows), dy.max(rows)


def arguments(*shape):
    return counts(*shape), counts(*shape), floats(shape[-1])


def test_fold_columns(golden):
    golden("fold_columns", lambda x: (x.sum(0), x - x.max(1, keepdims=True)), counts(1024, 32))


@everywhere
@pytest.mark.parametrize("shape", [(1030, 256), (3, 401, 77)])
def test_the_sums_down_columns_share_the_reads_of_the_rows(shape, target, on):
    target = "webgpu:gpu" if target == "webgpu" else target  # A software adapter does not fold.
    prog = assert_runs(backward, *(args := arguments(*shape)), target=target, on=on)
    assert prog.stages["fold_columns"].changed and len(prog.launches()) == 2
    if on == "sim":
        assert prog.profile(*args).dram_bytes < 1.15 * 3 * args[0].nbytes
        assert_clean(prog, *args)


@needs_gxx
def test_it_runs_in_the_host_harness():
    prog = kl.compile(backward, *(args := arguments(1030, 100)), target="cuda")
    assert_same(run_on_host(prog, *args), reference(backward, args))


def test_a_sum_that_the_rows_need_is_left_alone():
    def fn(x):
        y = x - x.sum(0) / len(x)
        return y - y.max(1, keepdims=True)

    assert not assert_runs(fn, counts(1024, 64)).stages["fold_columns"].changed


def test_neighbours_of_such_a_kernel_are_right():
    prog = kl.compile(backward, *(args := arguments(1024, 96)), target="cuda")
    for config in prog.neighbours()[:8]:
        assert_runs(backward, *args, config=config)
    assert np.prod(prog.launches()[0].blocks) < 1024 // 16 + 1


def recomputing_backward(x, gain, dy):
    mean = x.mean(-1, keepdims=True)
    scale = 1 / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    normed, g = (x - mean) * scale, dy * gain
    dx = scale * (g - g.mean(-1, keepdims=True) - normed * (g * normed).mean(-1, keepdims=True))
    return dx, (dy * normed).sum(0), dy.sum(0)


def test_sums_that_need_each_rows_own_totals():
    args = floats(2053, 64), floats(64), floats(2053, 64)
    prog = assert_runs(recomputing_backward, *args)
    assert prog.stages["fold_columns"].changed
    assert (profile := prog.profile(*args)).dram_bytes < 1.15 * profile.floor_bytes


def test_sums_that_need_another_rows_totals_stay_apart():
    def crossed(x):
        peak = x.max(-1, keepdims=True)
        return x - peak, (x * peak[::-1]).sum(0)

    assert not assert_runs(crossed, floats(2053, 64)).stages["fold_columns"].changed


def test_a_square_is_no_special_case():
    def both_ways(x):
        return x - x.mean(1, keepdims=True), x.sum(0)

    prog = kl.compile(both_ways, kl.spec((4096, 4096), "float32"), target="cuda")
    assert prog.stages["fold_columns"].changed
