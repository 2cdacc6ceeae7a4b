"""A value with several uses is one number in all of them, whatever a device's compiler fuses."""

import numpy as np
import pytest
from helpers import assert_clean, assert_same, everywhere, floats, needs_nvrtc
from host.places import in_every_place

import kernel_lab as kl
from kernel_lab import tile as T

SCALE = np.float32(1e10)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def centred(x, s):
    y = x * s
    return y - y.max(-1, keepdims=True)


def written_twice(x, s):
    return x * s - (x * s).max(-1, keepdims=True)


def masked(x, s):
    y = np.where(x > -2, -(x * s), 0)
    return y - y.max(-1, keepdims=True)


def differences(x, s):
    y = x * s
    return y[:, 1:] - y[:, :-1]


@T.kernel
def centred_tile(x, s, out):
    for row in T.grid(len(x), threads=64):
        largest = T.float32(0)
        for i in range(T.thread_id(), 256):
            largest = max(largest, x[row, i] * s)
        for j in range(T.thread_id(), 256, 64):
            out[row, j] = x[row, j] * s - largest


def sass(fn, *args, **options):
    return "".join(it.sass for it in kl.compile(fn, *args, target="cuda", **options).resources())


@needs_nvrtc
@pytest.mark.parametrize("shape", [(64, 256), (1, 1 << 20)], ids=["one kernel", "several"])
@pytest.mark.parametrize("fn", [centred, written_twice, masked, differences])
def test_a_product_with_several_uses_is_never_fused(fn, shape):
    assert "FFMA" not in sass(fn, kl.spec(shape, "float32"), SCALE)


@needs_nvrtc
def test_the_passes_are_what_prevents_it():
    x, without = floats(4, 256), kl.Pipeline.default().without("pin_products")
    assert "FFMA" not in sass(centred_tile, x, SCALE, x.copy())
    assert "FFMA" in sass(centred_tile, x, SCALE, x.copy(), pipeline=without)


@needs_nvrtc
@pytest.mark.parametrize(
    "fn",
    [
        lambda x, y: x * y + 1,
        lambda x, y: (x * y).sum(1),
        np.matmul,
        lambda x, y: centred(x * y + 1, 1),
    ],
    ids=["multiply-add", "dot products", "matmul", "a sum with several uses"],
)
def test_a_product_with_one_use_still_fuses(fn):
    assert "FFMA" in sass(fn, *[kl.spec((1024, 1024), "float32")] * 2)


@everywhere
@pytest.mark.parametrize("shape", [(4, 1000), (1, 32_000)], ids=str)
def test_a_sharp_softmax_is_finite(target, on, shape):
    x = floats(*shape) / 2
    x[:, 5] = 0.7
    prog = kl.compile(lambda x, s: softmax(x * s + x), x, SCALE, target=target)
    assert_same(prog.run(x, SCALE, on=on), np.float32(x == x.max()), exact=True)


@in_every_place
def test_pinned_sums_keep_their_signs(run):
    def fn(x, y):
        return [v - v.max(0) for v in (x * y - y, y - x * x, x + y * y)]

    x, y = floats(6, 40), floats(6, 40)
    prog = kl.compile(fn, x, y, target="webgpu:gpu" if run.kind == "webgpu" else "cuda")
    assert str(prog.stages["pin_roundings"].ir).count("fma") == 3
    assert_same(run.program(prog, x, y), fn(x, y))
    assert_clean(prog, x, y)


def test_a_sum_that_two_kernels_use_is_made_once():
    def fn(x):
        total = x.sum(1)
        return total.cumsum(), np.exp(total)[:5].max()

    segmented = kl.compile(fn, floats(300, 64), target="cuda").stages["segment"].text
    assert segmented.count("add.reduce") == 1
