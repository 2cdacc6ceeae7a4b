"""A small change to a large argument touches nothing else."""

import numpy as np
import pytest
from helpers import assert_clean, assert_like_numpy, assert_same, counts, everywhere, floats
from host import needs_gxx, run_on_host

import kernel_lab as kl


def a_row(cache, v, at):
    cache[5] = v


def a_column_backward(cache, v, at):
    cache.T[7, ::-2] = v[::2]


def a_row_that_data_picks(cache, v, at):
    cache[at[0]] = v
    return cache.sum(1)


def elements(cache, v, at):
    cache.reshape(-1)[at] = v[: len(at)]


def rows(cache, v, at):
    cache[at, 3:9] = v[: 6 * len(at)].reshape(-1, 6)


def apart(cache, v, at):
    cache.reshape(4, 64, 16, 16)[:, at % 64, :, at % 16] = v[: len(at), None, None]


def swapped(cache, v, at):
    old = cache[1].copy()
    cache[1] = cache[2] + v
    cache[2] = old
    cache[1:3, 5] += 1
    return old * 2


def accumulated(cache, v, at):
    np.add.at(cache, at, v)


CASES = [
    a_row,
    a_column_backward,
    a_row_that_data_picks,
    elements,
    rows,
    apart,
    swapped,
    accumulated,
]
AT = np.array([3, 200, 3, -1, 7, 255, 3], "int32")


@everywhere
@pytest.mark.parametrize("fn", CASES)
def test_only_what_is_written_is_touched(fn, target, on):
    args = counts(256, 256), counts(256), AT
    prog = assert_like_numpy(fn, *args, target=target, on=on)
    if on == "sim":
        written = (s for s in prog.profile(*args).sites if s.writes and s.space == "global")
        assert sum(site.requested_bytes for site in written) < args[0].nbytes // 10
        assert_clean(prog, *args)


@everywhere
def test_two_arguments_read_each_others_old_values(target, on):
    def fn(k, v, small):
        k[0], v[0] = v[0].copy(), k[0].copy()
        small += 1
        return v

    halves = (floats(256, 256, dtype="float16") for _ in "kv")
    prog = assert_like_numpy(fn, *halves, floats(4), target=target, on=on)
    assert prog.stages[0].text.count("store.update") == 2


def test_an_argument_that_is_not_contiguous_gets_its_update():
    assert_like_numpy(a_row, counts(256, 256).T, counts(256), AT)


@needs_gxx
@pytest.mark.parametrize("fn", [a_row_that_data_picks, elements, accumulated])
def test_a_call_that_fails_changes_nothing(fn):
    cache, v = counts(256, 256), counts(256) + 5
    prog, before, bad = kl.compile(fn, cache, v, AT, target="cuda"), cache.copy(), AT.copy()
    bad[0] = 1 << 20
    with pytest.raises(kl.Error, match="out of range"):
        run_on_host(prog, cache, v, bad)
    assert_same(cache, before)


def test_a_device_array_is_changed_where_it_is(gpu):
    cache, v = counts(256, 256), counts(256)
    prog, on_device = kl.compile(a_row, cache, v, AT, target="cuda"), gpu.asarray(cache)
    for _ in range(2):
        prog(on_device, gpu.asarray(v := v + 1), gpu.asarray(AT))
    a_row(cache, v, AT)
    assert_same(on_device.get(), cache)


# Atomics


def test_the_profile_counts_atomics_that_collide():
    def conflicts(values):
        prog = kl.compile(lambda i: np.bincount(i, minlength=4096), values, target="cuda")
        return prog.profile(values).atomic_conflicts

    lanes = np.arange(64, dtype="int32")
    assert [conflicts(lanes // n) for n in (1, 4, 32)] == [0, 3, 31]


@everywhere
@pytest.mark.parametrize("op", [np.add, np.maximum])
def test_a_small_histogram_has_its_bins_in_shared_memory(op, target, on):
    def fn(bins, at, values):
        op.at(bins, at, values)

    args = (
        counts(50, dtype="int32"),
        (np.arange(9001, dtype="int32") * 7) % 41,
        counts(9001, dtype="int32"),
    )
    config = {"staging": "bins"} if target == "webgpu" else None
    prog = assert_like_numpy(fn, *args, target=target, on=on, config=config)
    assert "bins = T.shared" in prog.stages["lower_to_loops"].text.replace("bins_1", "bins")
    if on == "sim":
        assert_clean(prog, *args)
