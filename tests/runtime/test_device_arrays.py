"""Checks, overlap and CUDA graphs, where the arrays stay on the GPU."""

import numpy as np
import pytest
from helpers import assert_same, counts, needs_nvrtc
from host import needs_gxx
from host.gpu import Foreign

import kernel_lab as kl
import kernel_lab.tile as T
from kernel_lab.runtime import nvrtc, overlap

pytestmark = needs_gxx


def gather(x, i):
    return x[i]


def clear(x, i):
    x[i] = 0


def bump(x, i):
    x[i] += 1


def add_at(x, i):
    np.add.at(x.reshape(2, 3), (slice(None), i), np.float32([[1], [np.inf]]))


def lower_at(x, i):
    np.minimum.at(x.reshape(3, 2), i, -5)


def clear_pairs(x, i):
    x.reshape(3, 2)[i[:, None], [0, 1]] = 0


def count(x, i):
    x[:3] = np.bincount(i, minlength=3) + np.bincount(i, x[: len(i)], 3)


def put(x, i):
    np.put_along_axis(x.reshape(1, 6), i[None], 0, axis=1)


@T.kernel
def asserts(x, i):
    for b in T.grid(len(i), threads=32):
        assert 0 <= i[b] < 6, "Out of range."


def six():
    return np.arange(1, 7, dtype="float32")


@pytest.mark.parametrize("fn", [gather, clear, add_at, count, asserts])
def test_a_failed_check_raises_at_once_and_changes_nothing(gpu, fn):
    jitted, x = kl.jit(fn), gpu.asarray(six())
    for _ in range(2):  # The second is a repeat.
        with pytest.raises(kl.Error, match="range"):
            jitted(x, gpu.asarray(np.int32([1, 99])))
    assert_same(x.get(), six(), exact=True)
    jitted(x, gpu.asarray(np.int32([1, 2])))
    kl.synchronize()


def test_only_a_program_with_a_check_waits(gpu):
    x, i = gpu.asarray(six()), gpu.asarray(np.int32([1]))
    kl.jit(np.cumsum)(x), kl.jit(gather, checks="deferred")(x, i)
    assert not gpu.waits
    kl.jit(gather)(x, i)
    assert len(gpu.waits) == 1


@pytest.mark.parametrize("fn", [clear, bump, add_at, lower_at, clear_pairs, count, put])
@pytest.mark.parametrize("indices", [np.int8([1, 99, -99]), np.uint64([1, 2**32, 2**64 - 1])])
def test_a_store_out_of_range_is_dropped(gpu, fn, indices):
    x, want = gpu.asarray(six()), six()
    kl.jit(fn, checks="deferred")(x, gpu.asarray(indices))
    fn(want, np.int32([1]))
    assert_same(x.get(), want, exact=True)
    with pytest.raises(kl.Error, match="range"):
        kl.synchronize()


def test_a_deferred_failure_is_raised_once_by_a_later_call_that_then_does_not_run(gpu):
    deferred, other = kl.jit(gather, checks="deferred"), kl.jit(np.negative)
    x, bad = gpu.asarray(six()), gpu.asarray(np.int32([99]))
    with gpu.busy():
        deferred(x, bad), other(x)  # It has not failed yet.
    with gpu.busy():
        with pytest.raises(kl.Error, match=r"(?s)earlier call.*range.*x\[i\]"):
            other(x)
        assert len(gpu.launches) == 2
        other(x), deferred(x, bad)
        with pytest.raises(kl.Error, match="range"):
            kl.synchronize()
    kl.synchronize()


def test_a_call_that_ends_on_the_host_does_not_defer(gpu):
    with pytest.raises(kl.Error, match=r"^An index"):
        kl.jit(gather, checks="deferred")(six(), np.int32([99]))
    with pytest.raises(kl.Error, match="deferred"):
        kl.jit(gather, checks="defered")


def test_a_graph_defers_its_checks(gpu):
    jitted, x, i = kl.jit(gather), gpu.asarray(six()), gpu.asarray(np.int32([1]))
    jitted(x, i)
    with gpu.capture() as replay:
        y = jitted(x, i)
    replay(), kl.synchronize()
    assert y.get() == [2]
    for _ in range(2):
        i.host[0] = 99
        replay()
        with pytest.raises(kl.Error, match="range"):
            kl.synchronize()


def test_a_replay_writes_into_no_memory_that_was_handed_out_since(gpu):
    def update(x):
        x[:] = x.cumsum(0)

    x, jitted = gpu.asarray(np.ones(6000, "int32")), kl.jit(update, scan="lookback")
    with gpu.capture() as replay:
        jitted(x[::2])  # It takes a contiguous copy, a result, and the tiles' statuses.
    later = [gpu.empty(size, "uint8") for size in (*range(1024), 12_000, 12_000)]
    replay()
    assert all((array.host == 77).all() for array in later) and x.get()[-2] == 3000


def test_what_a_graph_cannot_hold_is_refused(gpu):
    x, weights = gpu.asarray(six()), six()
    with gpu.capture():
        for fn, *args in (lambda x: x * weights, x), (gather, x, gpu.asarray(np.int32([1]))):
            with pytest.raises(kl.Error, match="once before"):
                kl.jit(fn)(*args)
        with pytest.raises(kl.Error, match="must be on the GPU"):
            kl.jit(np.add)(x, six())


def test_overlap_is_numpys_answer_without_touching_the_gpu(gpu):
    rng, whole = np.random.default_rng(0), counts(12, 16)

    def view():
        axes = [sorted(rng.integers(0, n, 2)) for n in whole.shape]
        part = whole[tuple(slice(*ends, rng.integers(1, 3)) for ends in axes)]
        return [part, part.T, part[::-1], whole[slice(*axes[0])]][rng.integers(4)]

    answers = set()
    for a, b in ((view(), view()) for _ in range(400)):
        ours = overlap.exists(*(gpu.from_dlpack(Foreign(x, on_gpu=True)) for x in (a, b)))
        assert ours == np.shares_memory(a, b)
        answers.add(ours)
    assert answers == {False, True} and not gpu.waits


@needs_nvrtc
def test_a_cubin_comes_from_the_disk_unless_that_is_damaged_or_absent(tmp_path, monkeypatch):
    text, made, real = 'extern "C" __global__ void k() {}', [], nvrtc._compile
    monkeypatch.setenv("KERNEL_LAB_CACHE", str(tmp_path))
    monkeypatch.setattr(nvrtc, "_compile", lambda *args: made.append(args) or real(*args))
    compiled = nvrtc.compiled.__wrapped__
    first = compiled(text, "sm_90")
    assert compiled(text, "sm_90") == first and len(made) == 1
    (path,) = tmp_path.glob("*/*")
    whole = path.read_bytes()
    for damaged in whole[:100], whole[:-400] + bytes(8) + whole[-392:]:
        path.write_bytes(damaged)
        assert compiled(text, "sm_90").cubin == first.cubin
    assert len(made) == 3 and compiled(text, "sm_80").cubin != first.cubin
    monkeypatch.setenv("KERNEL_LAB_CACHE", str(path))  # No folder can be made there.
    assert compiled(text, "sm_90").cubin == first.cubin
