"""Persistent kernels: chains of reductions and scans along one axis, in one trip through memory."""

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

import kernel_lab as kl


def softmax(x, axis=-1):
    """Scaled to about 1, so that the tolerance means something."""
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.mean(axis, keepdims=True)


def layer_norm(x, gain):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain


def with_statistics(x):
    mean, spread = x.mean(1), x.std(1)
    return (x - mean[:, None]) / spread[:, None], mean, spread


def add_and_rms_norm(x, residual):
    wide = (h := x + residual).astype("float32")
    return h, (wide / np.sqrt((wide * wide).mean(-1, keepdims=True))).astype(x.dtype)


def cross_entropy(logits, labels):
    shifted = logits - logits.max(-1, keepdims=True)
    return np.log(np.exp(shifted).sum(-1)) - shifted[np.arange(len(labels)), labels]


def cdf(x):
    total = x.cumsum(-1)
    return total / total[..., -1:]


def group_norm(x):
    groups = x.reshape(len(x), 4, -1)
    return (groups - groups.mean(-1, keepdims=True)).reshape(x.shape)


def returns_less_their_mean(rewards):
    returns = kl.scan(rewards, 1, reverse=True)
    return returns - returns.mean(1, keepdims=True) + kl.scan(rewards, 1, exclusive=True)


def layer_norm_backward(dy, x, gain):
    centred = x - x.mean(-1, keepdims=True)
    scale = 1 / np.sqrt((centred * centred).mean(-1, keepdims=True))
    normed, g = centred * scale, dy * gain
    dx = (g - g.mean(-1, keepdims=True) - normed * (g * normed).mean(-1, keepdims=True)) * scale
    return dx, (dy * normed).sum(0), dy.sum(0)


ONE_KERNEL = {
    "softmax": (softmax, floats(9, 1024)),
    "short odd rows": (softmax, floats(301, 77)),
    "tiny rows": (softmax, floats(700, 3)),
    "rows of one": (softmax, floats(70, 1)),
    "one row": (softmax, floats(333)),
    "long odd rows": (softmax, floats(5, 3001)),
    "middle axis": (lambda x: softmax(x, 1), floats(3, 48, 40)),
    "middle axis, odd columns": (lambda x: softmax(x, 1), floats(9, 50, 3)),
    "first axis": (lambda x: softmax(x, 0), floats(130, 135)),
    "moved axis": (lambda x: np.moveaxis(softmax(np.moveaxis(x, 1, 2)), 2, 1), floats(3, 32, 32)),
    "two axes apart": (lambda x: x - x.mean((0, 2), keepdims=True), floats(5, 6, 24)),
    "backward": (lambda y, dy: y * (dy - (y * dy).sum(-1, keepdims=True)), *floats(2, 9, 300)),
    "layer norm": (layer_norm, floats(2, 5, 768), floats(768)),
    "with its statistics": (with_statistics, floats(9, 333)),
    "residual and norm": (add_and_rms_norm, *floats(2, 5, 512, dtype=bfloat16)),
    "group norm": (group_norm, floats(3, 8, 6, 6)),
    "cross entropy": (cross_entropy, floats(9, 1001), counts(9, dtype="int32") * 300),
    "cumulative softmax": (lambda x: softmax(x).cumsum(-1), floats(9, 500)),
    "cdf": (cdf, counts(9, 1001) + 1),
    "cdf of short rows": (cdf, counts(99, 13) + 1),
    "totals of a scan": (lambda x: (x.cumsum(1)[:, -1], x.cumsum(1)[:, 0]), counts(9, 300)),
    "a scan flipped": (lambda x: x.cumsum(1)[:, ::-1] + x, counts(9, 300)),
    "padded": (lambda x: np.pad(x.cumsum(1) - x.max(1)[:, None], ((0, 0), (2, 3))), counts(9, 70)),
    "sliced": (lambda x: x[:, :5] - x[:, 3:].max(1, keepdims=True), counts(9, 70)),
    "both directions": (returns_less_their_mean, counts(9, 600)),
    "first to pass": (lambda x: (x.cumsum(-1) > 200).argmax(-1), counts(9, 300)),
    "beside pointwise work": (lambda x: (x * 2, x.sum(1)), counts(9, 300)),
    "statistics side by side": (lambda x: (x.min(0), x.max(0), x.sum(0)), counts(300, 40)),
    "scans side by side": (lambda x: x.cumsum(1) - np.maximum.accumulate(x, 1), counts(9, 300)),
}


@everywhere
@pytest.mark.parametrize("name", ONE_KERNEL)
def test_a_chain_along_one_axis_is_one_kernel(name, target, on):
    fn, *args = ONE_KERNEL[name]
    prog = assert_runs(fn, *args, target=target, on=on)
    assert len(prog.stages["segment"].ir.kernels) == 1
    if on == "sim":
        assert_clean(prog, *args)


@needs_nvrtc
@pytest.mark.parametrize(
    "fn, shape, dtype",
    [
        (softmax, (3000, 77), "float32"),
        (softmax, (200, 1001), "float32"),
        (softmax, (80, 8192), bfloat16),
        (softmax, (70, 30_000), "float32"),
        (lambda x: softmax(x, 1), (64, 48, 128), "float32"),
        (lambda x: softmax(x, 1), (64, 301, 5), "float32"),
        (cdf, (256, 1024), "float32"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_each_element_is_moved_once(fn, shape, dtype):
    prog = kl.compile(fn, x := floats(*shape, dtype=dtype), target="cuda")
    profile, (kernel,) = prog.profile(x), prog.resources()
    assert profile.dram_bytes <= 1.03 * profile.floor_bytes and profile.coalescing >= 0.85
    assert profile.requested_bytes <= 1.1 * profile.floor_bytes and not kernel.spill_bytes


@pytest.mark.parametrize("fn", [softmax, cdf, returns_less_their_mean])
def test_a_line_too_long_for_registers_waits_in_shared_memory(fn):
    length = 18_001 if fn is returns_less_their_mean else 40_001
    prog = kl.compile(fn, kl.spec(("rows", length), "float32"), target="cuda")
    assert "in shared memory" in " ".join(prog.stages["configure"].notes)
    x = counts(2, length) + 1
    for stage in "schedule", "lower_to_loops", -1:
        assert_same(prog.stages[stage].run(x), fn(x.astype("float64")).astype("float32"))


def cdf(x):
    return softmax(x).cumsum(-1)


@pytest.mark.parametrize(
    "fn, shape, options, reason",
    [
        (cdf, (500, 1 << 20), {}, "fit neither a block's registers nor its shared memory"),
        (cdf, (4, 32_768), {"target": "cuda:sm_80"}, "too few to fill the device"),
        (softmax, (4, "n"), {}, "length is not known yet"),
        (lambda x: x.cumsum(1)[1:], (40, 50), {}, "outside its own line"),
        (lambda x: kl.materialize(np.exp(x)).cumsum(1), (40, 50), {}, "kl.materialize"),
    ],
)
def test_a_cut_gives_its_true_reason(fn, shape, options, reason):
    prog = kl.compile(fn, kl.spec(shape, "float32"), **{"target": "cuda", **options})
    stage = prog.stages["segment"]
    assert len(stage.ir.kernels) > 1 and reason in " ".join(stage.notes)


def test_named_extents_get_one_kernel_for_each_size_class():
    prog = kl.compile(softmax, kl.spec(("rows", "n"), "float32"), target="cuda")
    for shape in (3, 1), (5, 333), (300, 77), (40, 1001), (1, 70_001):
        assert_same(prog.run(x := floats(*shape), on="sim"), softmax(x))
    assert [prog.profile(floats(*shape)).launches for shape in [(300, 77), (40, 1001)]] == [1, 1]


def test_statistics_that_other_kernels_need_are_written_by_the_one_that_has_them():
    args = *floats(2, 256, 256), floats(256)
    profile = assert_runs(layer_norm_backward, *args).profile(*args)
    assert profile.launches <= 3 and profile.dram_bytes <= 1.75 * profile.floor_bytes

    args = floats(64, 1024), counts(64, dtype="int32")
    profile = assert_runs(lambda x, y: cross_entropy(x, y).mean(), *args).profile(*args)
    assert profile.launches == 2 and profile.dram_bytes <= 1.05 * profile.floor_bytes


def test_a_long_chain_is_cut_now_and_then():
    def normalize_again(x):
        for _ in range(20):
            x = x - x.mean(1, keepdims=True) / 2
        return x

    assert_runs(normalize_again, floats(9, 40))
