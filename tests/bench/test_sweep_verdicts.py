"""A comparison times what it says that it times, and names a winner only if that is right."""

import functools

import numpy as np
import pytest
from helpers import floats, needs_webgpu

import kernel_lab as kl
from kernel_lab import tile as T
from kernel_lab.bench import contenders


@T.kernel
def scale(x, out, tile=64):
    for b in T.grid(T.ceildiv(len(x), tile), threads=64):
        out[b * tile : (b + 1) * tile] = x[b * tile : (b + 1) * tile] * 2


@T.kernel
def whole_blocks(x, out, block=64):
    for b in T.grid(len(x), threads=64):
        total = T.var(0, "float32")
        for k in range(x.shape[1] // block):
            total += T.sum(x[b, k * block : (k + 1) * block])
        out[b] = total


def test_a_name_has_the_one_meaning_that_is_possible():
    x = floats(4096)
    assert kl.compile(scale, x, x, tile=256, target="cuda").launches()[0].blocks == 16
    loss = kl.compile(lambda pred, target: pred - target, x, target=x * 0)
    assert np.array_equal(loss.run(x, x * 0, on="sim"), x)
    assert kl.compile(lambda x, target: x - target, x, x, target="webgpu:gpu").target == "webgpu"

    def tiled(x, tile=2):
        return np.tile(x, tile).cumsum()

    with pytest.raises(kl.Error, match="own parameter, or the compiler's option"):
        kl.compile(tiled, x, tile=512)
    with pytest.raises(kl.Error, match="own parameter, or the compiler's option"):
        kl.compare(tiled, x, sweep={"tile": [2, 4]})
    assert (
        kl.compile(functools.partial(tiled, tile=3), x, tile=512).run(x, on="sim").size
        == 3 * x.size
    )
    with pytest.raises(kl.Error, match="tile= is for NumPy functions"):
        kl.compile(whole_blocks, floats(4, 64), floats(4), tile=32)


@needs_webgpu
def test_a_row_has_the_program_that_was_timed_and_a_file_its_target(tmp_path):
    x = floats(4096)
    results = kl.compare(scale, x, x.copy(), sweep={"tile": [16, 1024]}, copy=False)
    assert [row.program.launches()[0].blocks for row in results.rows] == [256, 4]
    results.save(tmp_path / "run.json")
    loaded = kl.Results.load(tmp_path / "run.json").best
    assert (loaded.program, loaded.target) == (None, results.best.program.target)


@needs_webgpu
def test_variants_that_disagree_have_no_best(tmp_path):
    args, sweep = (np.ones((16, 960), "float32"), floats(16)), {"block": [1024, 64, 192]}
    results = kl.compare(whole_blocks, *args, sweep=sweep)
    results.save(tmp_path / "run.json")
    for each in results, kl.Results.load(tmp_path / "run.json"):
        with pytest.raises(kl.Error, match="expected="):
            each.best  # noqa: B018
    assert any("DISAGREE" in text.get_text() for text in results.plot().axes[0].texts)
    judged = kl.compare(whole_blocks, *args, sweep=sweep, expected=lambda x, out: x.sum(1))
    assert judged.best.settings["block"] != 1024


def test_a_race_is_wrong_even_where_there_is_no_time_to_watch_the_whole_run(monkeypatch):
    @T.kernel
    def swap(x, out, waits):
        for b in T.grid(len(x) // 64, threads=64, sync="explicit"):
            s, t = T.shared((64,), "float32"), T.thread_id()
            s[t] = x[b * 64 + t]
            if waits:
                T.barrier()
            out[b * 64 + t] = s[t ^ 1]

    monkeypatch.setattr(contenders, "SECONDS_FOR_RACES", 0)
    x = floats(1 << 21)
    racy, sound = kl.compare(swap, x, x.copy(), sweep={"waits": [False, True]}, target="cuda").rows
    assert (racy.status, sound.status) == ("wrong", "ok")
    assert "race" in racy.note and "was searched for races" in sound.note


@pytest.mark.parametrize(
    "fn", [lambda t, i: t[i] * 2, lambda t, i: t[:128] * i[:, None].astype("f")]
)
def test_the_floor_leaves_out_what_is_never_touched(fn):
    table, ids = floats(10_000, 64), np.arange(128, dtype="int32") * 7
    needed = 2 * 128 * 64 * 4 + ids.nbytes
    assert kl.compile(fn, table, ids, target="cuda").profile(table, ids).floor_bytes == needed
    assert kl.compare(fn, table, ids, target="cuda").rows[0].floor_bytes == needed


def test_an_interrupt_keeps_the_finished_rows():
    def impatient(x, n=1):
        if n == 3:
            raise KeyboardInterrupt
        return x + 0 * n

    results = kl.compare(impatient, floats(64), sweep={"n": [1, 2, 3, 4]}, target="cuda")
    assert [row.settings["n"] for row in results.rows] == [1, 2]
    assert len(results.pending) == 2 and "stopped" in repr(results)


@T.kernel
def doubled(x, out, block=64):
    for b in T.grid(len(x) // block, threads=64):
        out[b * block : (b + 1) * block] = x[b * block : (b + 1) * block] * 2


@pytest.mark.parametrize("expected", [None, lambda x, out: x * 2])
def test_an_answer_that_was_in_the_arguments_earns_no_credit(expected):
    x = floats(960)
    results = kl.compare(doubled, x, x * 2, sweep={"block": [1024, 512, 64]}, expected=expected)
    nothing, part, whole = results.rows[:3]
    assert (nothing.status, part.status, whole.status) == ("wrong", "wrong", "ok")
    assert "writes nothing" in nothing.note and "448 elements" in part.note


def test_a_sweep_says_which_variants_are_one_kernel():
    results = kl.compare(np.cumsum, floats(4096), sweep={"fuse": [True, False]})
    assert "the same kernel as fuse=True" in results.rows[1].note


def test_results_that_are_all_nan_come_with_a_warning():
    fn, x = lambda x: np.log(x), -1 - np.abs(floats(64))
    assert "no finite value" in kl.compare(fn, x).rows[0].note
    assert "no finite value" in kl.compile(fn, x).check(x).caveat
    assert not kl.compile(fn, x).check(-x).caveat


def test_an_expected_array_that_only_the_worst_rounding_explains_comes_with_a_warning():
    @T.kernel
    def total(x, out, start):
        for b in T.grid(len(x), threads=128):
            out[b] = T.sum(x[b, start:])

    x, out = np.abs(floats(4, 4096)), floats(4)
    right, wrong = (
        kl.compile(total, x, out, n).check(x, out, n, expected=x.sum(1)) for n in (0, 1)
    )
    assert repr(right).startswith("ok") and not repr(wrong).startswith("ok")
