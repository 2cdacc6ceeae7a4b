import re

import numpy as np
import pytest
from helpers import (
    assert_clean,
    assert_runs,
    assert_same,
    bfloat16,
    counts,
    everywhere,
    floats,
    needs_nvrtc,
)
from numpy import concatenate, pad

import kernel_lab as kl


def rotate(x):
    half = x.shape[-1] // 2
    return concatenate([-x[..., half:], x[..., :half]], -1)


def rope(x, c, s):
    return x * c + rotate(x) * s


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def cases(table):
    return pytest.mark.parametrize("fn, shapes", [(f, s) for f, *s in table.values()], ids=table)


ONE_KERNEL = {
    "pad of a reshape": (lambda x: pad(x.reshape(2, 6), ((0, 0), (0, 1))), (12,)),
    "pad with two values": (lambda x: pad(x + 1, (1, 2), constant_values=(3, 4)), (5, 7)),
    "steps and flips": (lambda x: x[::-1, 1::3] + np.flip(x, 1)[:, -2::-3], (6, 12)),
    "integers and new axes": (lambda x: x[1, None, ..., -2] * x[0, :, 0], (3, 9, 4)),
    "stack and roll": (lambda x: np.stack([x, np.roll(x, (1, -3), (0, 1))], 1), (5, 8)),
    "split and diff": (lambda x: np.diff(np.split(x, 3, 1)[1], 2, prepend=0.5), (4, 21)),
    "tile and repeat": (lambda x: np.tile(x, (2, 3)) + np.repeat(x, 6, 0).reshape(8, 15), (4, 5)),
    "a count for each": (lambda x: np.repeat(x, [2, 0, 3], 1), (4, 3)),
    "transpose beside a plain input": (lambda y, x: y + x.T, (45, 70), (70, 45)),
    "moved axes": (lambda x: np.moveaxis(x, 0, -1).reshape(-1, 6).swapaxes(0, 1), (6, 9, 40)),
    "factories": (lambda x: np.full_like(x, 2) * np.ones_like(x, "int8") + x.squeeze(), (1, 5)),
    "two results": (lambda x: (x + 1, np.sin(x)), (9, 9)),
    "rope": (rope, (2, 4, 8, 16), (8, 16), (8, 16)),
    "cat then sum": (lambda x, y: concatenate([x, y], 1).sum(1) / 3, (11, 12), (11, 13)),
    "mean over two axes": (lambda x: x.mean((0, 2), keepdims=True), (5, 6, 7)),
    "pad then scan": (lambda x: pad(x[:, 1:] + 1, 2).cumsum(1), (7, 50)),
    "with its initial": (lambda x: np.cumulative_prod(x, axis=0, include_initial=True), (5, 3)),
}
SEVERAL_KERNELS = {
    "softmax": (softmax, (11, 99)),
    "summed-area table": (lambda x: pad(x.cumsum(0).cumsum(1), ((1, 0), (1, 0))), (40, 60)),
    "layer norm": (lambda x: (x - x.mean(1, keepdims=True)) / x.std(1, ddof=1)[:, None], (6, 40)),
    "one huge sum": (lambda x: (x > 0).sum(), (300, 400)),
    "column maxima": (lambda x: x - x.max(0), (5000, 6)),
    "unequal and empty results": (lambda x: (pad(x, 4), x[0:0], x[:0].sum(), x, x), (100,)),
    "many inputs": (lambda *xs: sum(xs[1:], xs[0]).cumsum(), *[(7,)] * 20),
}


@everywhere
@cases(ONE_KERNEL | SEVERAL_KERNELS)
def test_values(fn, shapes, target, on):
    assert_runs(fn, *(floats(*shape) for shape in shapes), target=target, on=on)


@cases(ONE_KERNEL)
def test_one_clean_kernel(fn, shapes):
    args = [floats(*shape) for shape in shapes]
    prog = kl.compile(fn, *args, target="cuda")
    assert (prog.profile(*args).launches, prog.profile(*args).temp_bytes) == (1, 0)
    assert_clean(prog, *args)


@pytest.mark.parametrize(
    "fn, shape",
    [
        (lambda x: x.T, (256, 128)),
        (lambda x: x + x.T, (128, 128)),
        (lambda x: x.transpose(0, 2, 1), (8, 512, 3)),
        (lambda x: x.T.ravel(), (64, 128)),
        (lambda x: x.sum(0), (4096, 64)),
        (lambda x: x.sum(1), (64, 4096)),
        (lambda x: x.max(), (1 << 18,)),
    ],
)
def test_transposes_and_reductions_are_coalesced(fn, shape):
    x = counts(*shape)
    profile = assert_runs(fn, x, exact=True).profile(x)
    assert profile.coalescing >= 0.9 and profile.bank_conflicts <= 0.5
    assert profile.threads >= x.size // 64


@needs_nvrtc
def test_rope_moves_only_what_it_must():
    args = [floats(*s, dtype=bfloat16) for s in [(1, 32, 64, 96), (64, 96), (64, 96)]]
    prog = assert_runs(rope, *args)
    profile, (kernel,) = prog.profile(*args), prog.resources()
    assert profile.dram_bytes <= 1.02 * profile.floor_bytes and kernel.spill_bytes == 0
    assert {".128" in op for op in re.findall(r"\b(?:LDG|STG)\S*", kernel.sass)} == {True}
    assert assert_runs(rope, *args, fuse=False).profile(*args).launches == 5


def test_an_ending_repeat_is_computed_once():
    x = floats(8, 128)
    for fn in (lambda x: np.tile(np.sin(x), (2, 1)), lambda x: concatenate([np.sin(x)] * 2)):
        assert assert_runs(fn, x).profile(x).requested_bytes == 3 * x.nbytes


@pytest.mark.parametrize(
    "fn",
    [
        rotate,
        lambda x: x[:, 1:] - x[:, :-1],
        lambda x: np.roll(x, 2, 0)[::-2, :5],
        lambda x: pad(x, 1).reshape(-1).cumsum(),
        lambda x: x.T / x.shape[0] + x.mean(),
        lambda x: np.tile(x, (1, 2)).reshape(x.shape[0], 2, -1).sum(1),
    ],
)
def test_symbolic_extents_also_where_slices_clamp(fn):
    prog = kl.compile(fn, kl.spec(("m", "n"), "float32"), target="cuda")
    for shape in [(1, 1), (3, 7), (130, 200)]:
        x = counts(*shape)
        assert_same(prog.run(x, on="sim"), fn(x))


def test_a_half_aligned_transpose_takes_narrower_items():
    x = counts(256, 256)
    assert assert_runs(lambda x: pad(x.T, 1), x, exact=True).profile(x).coalescing >= 0.75


def test_kernels_that_are_not_shared_say_why():
    def fn(x, y, z):
        return x.sum(1), x.max(0), y.max(0), -z[1:], -z[2:]

    notes = kl.compile(fn, *floats(3, 4, 6), target="cuda").stages["segment"].notes
    reasons = ["their lines cross", *["read different arrays"] * 2, "their shapes differ"]
    assert all(reason in note for reason, note in zip(reasons, notes, strict=True))


def test_a_symbolic_refusal_names_the_extent():
    with pytest.raises(kl.Error, match="'n' static"):
        kl.compile(lambda x: x.reshape(4, 6), kl.spec(("n",), "float32"))
    with pytest.raises(kl.Error, match="'n' static"):
        kl.compile(lambda x: x + np.hanning(x.shape[0]), kl.spec(("n",), "float32"))


def flat(t):
    return t.merge(1, 0).split(0, 96).parallelize(0, "block").parallelize(1, "thread")


def tiled(t):
    t = t.split(1, 8).split(0, 3).reorder(2, 0, 1, 3)
    return t.parallelize(0, "block").parallelize(2, "thread").parallelize(3, "vector")


@everywhere
@pytest.mark.parametrize("schedule", [flat, tiled, lambda t: t])
def test_a_schedule_by_hand_changes_no_result(schedule, target, on):
    x = floats(16, 100)
    prog = assert_runs(
        lambda x: x + pad(x[:, 3:], ((0, 0), (0, 3))), x, target=target, on=on, schedule=schedule
    )
    assert "given schedule" in prog.stages["configure"].notes[0]


@pytest.mark.parametrize(
    "schedule, words",
    [
        (lambda t: t.split(2, 4), "no axis 2"),
        (lambda t: t.split(0, 0), "positive"),
        (lambda t: t.merge(0, 0), "itself"),
        (lambda t: t.reorder(0, 0), "each"),
        (lambda t: t.parallelize(0, "vector"), "innermost"),
        (lambda t: t.parallelize(0, "warp"), "parallel type"),
        (lambda t: t.parallelize(0, "block").split(0, 2), "already"),
        (lambda t: t.merge(0, 1).parallelize(0, "thread"), "1600 threads"),
        (lambda t: None, "return"),
    ],
)
def test_an_illegal_schedule_is_refused(schedule, words):
    with pytest.raises(kl.Error, match=words):
        kl.compile(lambda x: x + 1, floats(16, 100), target="cuda", schedule=schedule)
