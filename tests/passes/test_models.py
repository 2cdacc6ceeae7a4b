"""What whole models need: shared kernels, windows that move, and large tables."""

import math
from dataclasses import replace

import numpy as np
import pytest
import scipy.special
from helpers import (
    assert_clean,
    assert_like_numpy,
    assert_runs,
    assert_same,
    counts,
    everywhere,
    floats,
    needs_webgpu,
)
from host import run_on_host

import kernel_lab as kl
from kernel_lab import runtime
from kernel_lab import tile as T


def layers(x, weights):
    for up, down in weights:
        x = x + np.tanh(x @ up) @ down
    return x


def weights(count):
    return [(floats(16, 32) / 8, floats(32, 16) / 8) for _ in range(count)]


@everywhere
def test_equal_layers_share_their_kernels(target, on):
    x, few, many = floats(8, 16), weights(3), weights(12)
    prog = kl.compile(layers, x, many, target=target)
    assert_same(prog.run(x, many, on=on), layers(x, many))
    assert len(prog.config) == len(kl.compile(layers, x, few, target=target).config)
    assert "launched 1" in prog.stages["share_kernels"].text


def test_a_shared_kernel_is_checked_and_runs_as_cuda():
    args = floats(8, 16), weights(4)
    assert_clean(prog := kl.compile(layers, *args, target="cuda"), *args)
    assert_same(run_on_host(prog, *args), layers(*args))


def test_a_captured_array_is_held_once_unless_it_changes():
    def fn(x):
        w = np.arange(4, dtype="float32")
        x = (x * w + w) * w
        w[0] = 7
        return x + w

    prog = assert_like_numpy(fn, counts(4))
    assert sum(isinstance(t, kl.ir.Captured) for t in prog.stages[0].ir.tensors) == 2


@needs_webgpu
def test_webgpu_uploads_a_captured_array_once(monkeypatch):
    w, x, uploaded = counts(64), counts(64), []
    prog, upload = (
        kl.compile(lambda x: x * w, x, target="webgpu"),
        runtime.webgpu_memory.Memory.upload,
    )
    monkeypatch.setattr(
        runtime.webgpu_memory.Memory, "upload", lambda *it: uploaded.append(it[1]) or upload(*it)
    )
    for _ in range(3):
        assert_same(prog.run(x, on="webgpu"), x * w)
    assert sorted(uploaded) == ["captured", "x", "x", "x"]


def written(x, p):
    x[p : p + 3] = -x[:3]
    x[:, p - 1 : p + 1] += 1
    return x[p + 1 : p + 3]


@everywhere
@pytest.mark.parametrize(
    "fn, p",
    [
        (written, np.int32(2)),
        (lambda x, p: x[p : p + 2], np.int32(-4)),
        (lambda x, p: x[1:, 2 * p : 2 * p + 6 : 2], np.int32(1)),
        (lambda x, p: x[p[0] - 2 : p[0]], np.int32([9])),
    ],
)
def test_a_window_at_a_position_that_is_data(fn, p, target, on):
    assert_like_numpy(fn, counts(9, 8), p, target=target, on=on)


@pytest.mark.parametrize("p", [6, 8, 100, -3, -4, -9])
def test_a_window_that_numpy_would_shorten_is_an_error(p):
    def fn(x, p):
        x[p : p + 4] = 1

    x = np.zeros(8, "float32")
    with pytest.raises(kl.Error, match="past the end"):
        kl.jit(fn)(x, np.int32(p))
    assert not x.any()


@pytest.mark.parametrize("fn", [lambda x, p: x[:p], lambda x, p: x[p : 2 * p]])
def test_a_window_needs_a_fixed_length(fn):
    with pytest.raises(kl.Error, match="fixed length"):
        kl.compile(fn, counts(8), np.int32(2))


@needs_webgpu
def test_an_array_is_bound_in_parts(monkeypatch):
    small = replace(runtime.webgpu.find().target, max_binding_bytes=1024)
    monkeypatch.setattr(runtime, "choose_target", lambda *_: small)
    args = counts(70, 10), np.int32([69, 0, 26, 51])
    prog = assert_runs(lambda x, i: (x[i], x * 2, x.sum(1)), *args, target="webgpu", on="webgpu")
    assert "x_part" in prog.source


@everywhere
def test_erf(target, on):
    x = np.float32([*np.linspace(-6, 6, 999), 0, 1e-20, np.nan])
    got = kl.compile(lambda x: scipy.special.erf(x), x, target=target).run(x, on=on)
    np.testing.assert_allclose(got, scipy.special.erf(x), rtol=2e-6)


def test_erf_and_a_product_in_a_tile_kernel():
    @T.kernel
    def kernel(a, b, out):
        for _ in T.grid(1, threads=32):
            product = a[:, :] @ b[:, :]
            for i, j in T.forall(4, 4):
                out[i, j] = T.erf(product[i, j]) + math.erf(a[i, j])

    a, b, out = floats(3, 4, 4)
    kl.compile(kernel, a, b, out, target="cuda").run(a, b, out, on="sim")
    assert_same(out, scipy.special.erf(a @ b) + scipy.special.erf(a))


def test_joins_and_questions_that_scripts_use():
    def fn(x):
        return np.r_[0, x, 1:3], np.c_[x, x * 2], *np.atleast_2d(x, x[0]), x * np.iscomplexobj(x)

    assert_like_numpy(fn, counts(4))


def test_a_float64_constant_is_noted():
    def notes(root):
        return str(kl.compile(lambda x: x * root(2), floats(8)).stages["canonicalize"].notes)

    assert "float64" in notes(np.sqrt) and "float64" not in notes(math.sqrt)


def test_an_unrolled_recurrence_grows_linearly():
    def size(count):
        def fn(x):
            out = x.copy()
            for n in range(1, count):
                out[n] = out[n - 1] * 0.5 + x[n]
            return out

        return len(kl.compile(fn, floats(count), target="cuda").source)

    assert size(200) <= 13 * size(20)


def test_a_bad_index_is_blamed_on_its_own_line():
    def twice(x, i, j):
        first = kl.materialize(x[i])
        return kl.materialize(first[j])

    with pytest.raises(kl.Error, match=r"first\[j\]"):
        kl.jit(twice)(counts(4), np.arange(4), np.arange(4) + 1)


def test_a_window_whose_end_wraps_is_an_error():
    with pytest.raises(kl.Error, match="past the end"):
        kl.jit(lambda x, p: x[p : p + 10])(counts(300), np.uint8(250))
