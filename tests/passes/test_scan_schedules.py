"""A scan's tiling is its iter domains, and it is lowered a level at a time."""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from helpers import assert_clean, assert_runs, assert_same, counts, everywhere

import kernel_lab as kl
from kernel_lab import ir
from kernel_lab import tile as T


def walk_down(t):
    return t.split(1, 32).parallelize(1, "block").parallelize(2, "thread")


def threads_along(t):
    return t.split(0, 2).split(0, 32).parallelize(1, "thread").parallelize(2, "unroll")


def blocks_along(t):
    t = t.split(0, 32).parallelize(0, "block").parallelize(1, "thread")
    return t.parallelize(2, "block")


FUNCTIONS = {
    "cumsum": lambda x: np.cumsum(x * 2, 0) + x,
    "backward": lambda x: kl.scan(x, 0, exclusive=True, reverse=True),
    "sum": lambda x: (x + 1).sum(0),
}


@everywhere
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("schedule", [walk_down, threads_along, blocks_along])
def test_a_schedule_by_hand(schedule, name, target, on):
    x = counts(70, 37)
    prog = assert_runs(FUNCTIONS[name], x, target=target, on=on, exact=True, schedule=schedule)
    if on == "sim":
        assert_clean(prog, x)


def test_blocks_along_the_scan_need_a_carry_through_memory():
    x = counts(70, 5)
    for scan, launches in (None, 1), ("two_pass", 3):
        prog = assert_runs(lambda x: x.cumsum(0), x, schedule=blocks_along, scan=scan)
        assert prog.profile(x).launches == launches
    with pytest.raises(kl.Error, match="needs a block axis along the scan"):
        kl.compile(lambda x: x.cumsum(0), x, target="cuda", schedule=walk_down, scan="lookback")


@pytest.mark.parametrize("shape", [(5, 300), (3, 1001), (3, 50_257), (7, 333, 3)], ids=str)
def test_a_reduction_of_rows_that_start_between_sectors(shape):
    assert_runs(lambda x: (x.sum(1), x.max(1, keepdims=True)), counts(*shape), exact=True)


def test_only_a_scan_must_keep_its_order():
    def shuffled(t):
        return t.split(0, 4).reorder(1, 0)

    assert_runs(np.sum, counts(22), exact=True, schedule=shuffled)
    with pytest.raises(kl.Error, match="out of order"):
        kl.compile(np.cumsum, counts(22), target="cuda", schedule=shuffled)


def is_accepted(seed):
    """A random schedule. If it is accepted, the result must be right."""
    rng = np.random.default_rng(seed)

    def schedule(t):
        for _ in range(rng.integers(1, 4)):
            t = t.split(int(rng.integers(t.ndim)), int(rng.choice([2, 3, 4, 8])))
        if rng.random() < 0.3:
            t = t.merge(*map(int, rng.choice(t.ndim, 2, replace=False)))
        if rng.random() < 0.4:
            t = t.reorder(*map(int, rng.permutation(t.ndim)))
        kinds = ["block", "thread", "thread", "unroll"]
        for axis, kind in zip(rng.permutation(t.ndim), rng.permutation(kinds), strict=False):
            t = t.parallelize(int(axis), str(kind)) if rng.random() < 0.7 else t
        return t

    name, x = list(FUNCTIONS)[seed % 3], counts(13, 6)
    try:
        prog = assert_runs(FUNCTIONS[name], x, exact=True, schedule=schedule)
    except kl.Error as error:
        assert name != "sum" and re.search("out of order|not neighbours", str(error))
        return False
    assert_clean(prog, x)
    return True


@pytest.mark.parametrize("function", range(3))
def test_random_schedules_are_right_and_few_are_refused(function):
    assert sum(map(is_accepted, range(function, 24, 3))) >= 4


def test_a_wrong_tiling_is_blamed_on_its_pass():
    def drop_guards(graph, ctx):
        def rule(node):
            if isinstance(node, ir.Split) and node.inner == ir.Const(8):
                return replace(node, outer=ir.Const(2))

        return ir.rewrite(graph, rule)

    def by_eights(t):
        return t.split(0, 8).parallelize(1, "thread")

    x, pipeline = counts(20), kl.Pipeline.default().insert_after("schedule", drop_guards)
    try:
        prog = kl.compile(np.cumsum, x, target="cuda", schedule=by_eights, pipeline=pipeline)
        blamed = prog.check(x).first_bad
    except kl.PassError as error:
        blamed = error.pass_name
    assert blamed == "drop_guards"


@pytest.mark.parametrize(
    "shape, axis, scan, first, growth",
    [
        ((4, 256, 64), 1, None, 25, 30),
        ((2048, 2048), 1, None, 25, 30),
        ((1 << 20,), 0, "lookback", 25, 45),
        ((1 << 20,), 0, "two_pass", 50, 90),
    ],
)
def test_no_step_is_too_long_to_follow(shape, axis, scan, first, growth):
    prog = kl.compile(lambda x: x.cumsum(axis), kl.spec(shape, "float32"), target="cuda", scan=scan)
    sizes = [len(stage.lines) for stage in prog.stages if isinstance(stage.ir, ir.Module)]
    assert sizes[0] <= first and max(b - a for a, b in pairwise(sizes)) <= growth


@everywhere
@pytest.mark.parametrize(
    "layout", [None, ("T8", "T8 U3"), ("U8", "T24"), ("T2 U4", "U2 T3 U4"), ("T4*1 U2", "T8*4 U3")]
)
def test_any_layout_is_right(layout, target, on):
    @T.kernel
    def scan_and_sum(x, out, sums):
        for _ in T.grid(1, threads=192):
            carry = T.fragment((8, 1), "float32", fill=0.0)
            for step in range(2):
                f = T.fragment((8, 24), "float32", layout=layout)
                T.copy(x[:, step * 24 : step * 24 + 24], f)
                T.cumsum(f, 1, carry=carry)
                T.copy(f, out[:, step * 24 : step * 24 + 24])
                down = T.fragment((1, 24), "float32")
                T.sum(f, axis=0, out=down)
                T.copy(down, sums[:, step * 24 : step * 24 + 24])

    args = counts(8, 48), counts(8, 48), counts(1, 48)
    prog = kl.compile(scan_and_sum, *args, target=target)
    prog.run(*args, on=on)
    want = args[0].cumsum(1)
    assert_same(args[1:], (want, want.sum(0, keepdims=True)), exact=True)
    if on == "sim":
        assert_clean(prog, *args)
