"""`assert` in a grid: a check at run time, on which no pass may rely."""

import numpy as np
import pytest
from helpers import assert_clean, counts, floats, needs_nvrtc, needs_webgpu
from host.places import in_every_place

import kernel_lab as kl
from kernel_lab import tile as T

MESSAGE = 'No such row: "\n*/ \\'


@T.kernel
def gather(table, ids, out, checks=True):
    rows, width = table.shape
    for b in T.grid(T.ceildiv(ids.shape[0] * width, 512), threads=64):
        for j in T.forall(64):
            for u in T.vectorized(2):
                for v in T.vectorized(4):
                    n = b * 512 + u * 256 + j * 4 + v
                    if n < ids.shape[0] * width:
                        i = T.index(ids[n // width])
                        if checks:
                            assert 0 <= i < rows, 'No such row: "\n*/ \\'
                        out[n // width, n % width] = table[min(max(i, 0), rows - 1), n % width]


def gather_arguments(width=24):
    return floats(4, width), counts(50, dtype="int32"), floats(50, width)


@in_every_place
@pytest.mark.parametrize("width", [24, 7])
def test_a_failure_raises_the_message_and_changes_no_array(run, width):
    table, ids, out = gather_arguments(width)
    target = "webgpu:gpu" if run.kind == "webgpu" else "cuda"
    prog = kl.compile(gather, table, ids, out, target=target)
    assert "No such row" not in prog.source
    before, wrong = out.copy(), np.where(np.arange(50) == 49, 10**6, ids)
    with pytest.raises(kl.Error) as caught:
        run.program(prog, table, wrong, out)  # Without the clamp, g++'s sanitizer would stop it.
    assert caught.value.cause == MESSAGE and "assert 0 <= i < rows" in caught.value.origin.text
    assert np.array_equal(out, before)
    run.program(prog, table, ids, out)
    assert np.array_equal(out, table[ids])


@T.kernel
def two_launches(x, out):
    for _ in T.grid(1, threads=32):
        for i in T.forall(40):
            assert x[i] != 1.0, "first"
            assert x[i] != 2.0
    for _ in T.grid(1, threads=32):
        for i in T.forall(40):
            assert x[i] != 3.0, "third"
            out[i] = x[i]


@in_every_place
@pytest.mark.parametrize("bad, words", [([3], "third"), ([3, 2], "!= 2.0"), ([3, 2, 1], "first")])
def test_the_first_assertion_that_failed_is_named(run, bad, words):
    x, out = floats(40), floats(40)
    x[-len(bad) :] = bad
    with pytest.raises(kl.Error, match=words):
        run.program(kl.compile(two_launches, x, out, target=run.kind), x, out)


def test_the_simulator_names_the_thread():
    @T.kernel
    def careful(x):
        for b in T.grid(3, threads=8):
            if T.thread_id() > 0:
                assert x[b, T.thread_id()] < 7.0, "too large"

    x = floats(3, 8)
    x[:, 0] = 9
    prog = kl.compile(careful, x, target="cuda")
    assert_clean(prog, x)
    x[2, 5] = 9
    (finding,) = prog.check(x).findings
    assert (finding.kind, finding.stage) == ("assertion", "input")
    assert "thread 5 of block 2" in finding.message and "< 7.0" in finding.origins[0].text
    with pytest.raises(kl.Error, match="too large"):
        prog.run(x, on="sim")


def test_only_an_assertion_that_always_holds_is_dropped():
    @T.kernel
    def checks(out, m: T.int32):
        for b in T.grid(2, threads=8):
            i = T.index(m) + b
            assert T.thread_id() < 8, "always"
            assert i >= 0, "once"
            assert i >= 0, "twice"
            out[b, T.thread_id()] = max(i, 0)

    text = kl.compile(checks, np.zeros((2, 8), "int32"), np.int32(1), target="cuda").stages[-1].text
    assert "always" not in text and "once" in text and "twice" in text and "T.maximum" in text


def test_an_assertion_changes_neither_vectors_nor_traffic():
    args = gather_arguments()
    prog = kl.compile(gather, *args, target="cuda")
    checked = prog.profile(*args)
    plain = kl.compile(gather, *args, False, target="cuda").profile(*args, False)
    widths = {site.buffer: site.width for site in checked.sites}
    assert widths == {"ids": 4, "table": 16, "out": 16}
    assert (checked.requested_bytes, checked.memsets) == (plain.requested_bytes, 0)
    assert_clean(prog, *args)


@needs_nvrtc
def test_nvrtc_compiles_an_assertion():
    (kernel,) = kl.compile(gather, *gather_arguments(), target="cuda").resources()
    assert "trap" not in kernel.ptx


@needs_webgpu
def test_a_probed_launch_reports_assertions_too_and_timing_ignores_them():
    @T.kernel
    def countdown(x):
        for _ in T.grid(1, threads=4):
            while x[T.thread_id()] > 0:
                x[T.thread_id()] -= 2
            assert x[T.thread_id()] == 0, "odd"

    x = np.array([2, 4, 5, 8], "int32")
    prog = kl.compile(countdown, x, target="webgpu")
    with pytest.raises(kl.Error, match="odd"):
        prog(x)
    assert prog.time(x).median > 0
    x[2] = 6
    prog(x)
    assert not x.any()


def test_an_assertion_on_the_host_gives_its_message():
    @T.kernel
    def pairs(x: T.In["float32", ("n",)]):  # noqa: F821
        assert x.shape[0] % 2 == 0, "x holds pairs"

    with pytest.raises(kl.Error, match=r"n % 2 == 0\. x holds pairs"):
        kl.compile(pairs, target="cuda").run(floats(3), on="sim")


@in_every_place
def test_a_constant_assertion_in_a_branch_fails_only_where_it_is_reached(run):
    @T.kernel
    def unreachable(x):
        for _ in T.grid(1, threads=8):
            if x[T.thread_id()] > 9:
                assert len(x) < 0, f"one of {len(x)} is too large"
            assert x[T.thread_id()] >= 0, f"{x[T.thread_id()]:,} is negative"

    x = counts(8)
    prog = kl.compile(unreachable, x, target=run.kind)
    run.program(prog, x)
    with pytest.raises(kl.Error, match=r"(?s)one of 8 is too large.*len\(x\) < 0"):
        run.program(prog, x + 10)
    with pytest.raises(kl.Error, match=r"(?s)is negative.*>= 0"):
        run.program(prog, x - 10)
