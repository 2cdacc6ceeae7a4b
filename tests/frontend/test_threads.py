"""What a CUDA course uses: blocks of several axes, warp barriers and compare-and-swap."""

import numpy as np
import pytest
from helpers import assert_clean, assert_same, counts, define, needs_nvrtc
from host.places import in_every_place, on_cuda

import kernel_lab as kl
from kernel_lab import tile as T


def compiled(run, fn, *args):
    prog = kl.compile(fn, *args, target="webgpu:gpu" if run.kind == "webgpu" else "cuda")
    assert_clean(prog, *args)
    return prog


@pytest.mark.parametrize("shape", [(4, 3, 2), (6, 4), 24], ids=str)
def test_the_first_axis_of_a_block_runs_fastest(shape):
    @T.kernel
    def where(out):
        for _ in T.grid(1, threads=shape):
            for axis in (0, 1, 2):
                out[axis, T.thread_id()] = T.thread_id(axis)

    out, sides = np.zeros((3, 24), "int64"), (*np.atleast_1d(shape), 1, 1)[:3]
    kl.compile(where, out, target="cuda").run(out, on="sim")
    assert_same(out, np.array(np.unravel_index(range(24), sides, order="F")))


@T.kernel
def last_warp(x, out, waits=True):
    for b in T.grid(2, threads=64, sync="explicit"):
        s, t = T.shared((64,), "float32"), T.thread_id()
        s[t] = x[b, t]
        T.barrier()
        if t < 32:
            total = s[t] + s[t + 32]
            for level in range(5):
                s[t] = total
                T.warp_barrier()
                total += s[t ^ (1 << level)]
                if waits:
                    T.warp_barrier()
            out[b, t] = total


@in_every_place
def test_one_warp_finishes_a_reduction(run):
    x, out = counts(2, 64), counts(2, 32)
    run.program(compiled(run, last_warp, x, out), x, out)
    assert_same(out, np.repeat(x.sum(1, keepdims=True), 32, 1))


def test_webgpu_refuses_a_warp_barrier_in_a_loop_that_only_some_warps_run():
    @T.kernel
    def uneven(x):
        for _ in T.grid(1, threads=64, sync="explicit"):
            for _ in range(T.thread_id() // 32):
                T.warp_barrier()
                x[T.thread_id()] = 0

    assert_clean(kl.compile(uneven, counts(64), target="cuda"), counts(64))
    with pytest.raises(kl.Error, match="constant range"):
        kl.compile(uneven, counts(64), target="webgpu")


def test_a_missing_warp_barrier_is_a_race():
    args = counts(2, 64), counts(2, 32), False
    (finding,) = kl.compile(last_warp, *args, target="cuda").check(*args).findings
    assert finding.kind == "race" and "T.warp_barrier()" in finding.message


@pytest.mark.parametrize(
    "condition, other, kinds",
    [
        ("True", "t ^ 1", []),
        ("True", "t ^ 32", ["race"]),
        ("t < 32", "t ^ 1", ["race"]),
        ("t < 32", "t ^ 1 if t < 32 else t", []),
        ("t < 16", "t", ["divergent_barrier"]),
    ],
)
def test_a_warp_barrier_orders_the_warps_that_reach_it(condition, other, kinds):
    text = f"""\
from kernel_lab import tile as T
@T.kernel
def f(x, out):
    for b in T.grid(3, threads=64, sync="explicit"):
        s, t = T.shared((64,), "float32"), T.thread_id()
        for k in range(2):
            s[t] = x[t]
            if {condition}:
                T.warp_barrier()
            out[b, t] = s[{other}]
            T.barrier()
"""
    args = counts(64), counts(3, 64)
    report = kl.compile(define(text, "f"), *args, target="cuda").check(*args)
    assert [finding.kind for finding in report.findings] == kinds


@T.kernel
def add_by_swapping(x, total, winners):
    for b in T.grid(2, threads=20):
        t = T.thread_id()
        seen = T.atomic_load(total[t % 2])
        while True:
            found = T.atomic_cas(total[t % 2], seen, seen + x[b, t])
            if found == seen:
                break
            seen = found
        if T.atomic_cas(winners[0], 0, 1) == 0:
            T.atomic_add(winners[1], 1)


def assert_swaps(run, dtype):
    x, total, winners = counts(2, 20, dtype=dtype), np.zeros(2, dtype), np.zeros(2, "int32")
    prog = compiled(run, add_by_swapping, x, total, winners)
    run.program(prog, x, total, winners)
    assert_same((total, winners), (x.reshape(-1, 2).sum(0, dtype), np.int32([1, 1])))


@in_every_place
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_compare_and_swap(run, dtype):
    assert_swaps(run, dtype)


@on_cuda
@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_compare_and_swap_of_64_bits(run, dtype):
    assert_swaps(run, dtype)


def test_lanes_swap_one_after_the_other():
    @T.kernel
    def swap(cell, expected, old):
        for _ in T.grid(1, threads=50):
            t = T.thread_id()
            old[t] = T.atomic_cas(cell[t % 3], expected[t], t % 4)

    cell, expected, old = (counts(n, dtype="int32") for n in (3, 50, 50))
    held, seen = cell.copy(), old.copy()
    for t in range(50):
        seen[t] = held[t % 3]
        held[t % 3] = t % 4 if seen[t] == expected[t] else seen[t]
    kl.compile(swap, cell, expected, old, target="cuda").run(cell, expected, old, on="sim")
    assert_same((cell, old), (held, seen))


@needs_nvrtc
@pytest.mark.parametrize("dtype", ["uint32", "int64", "float32", "float64"])
def test_nvrtc_compiles_them(dtype):
    args = counts(2, 20, dtype=dtype), counts(2, dtype=dtype), counts(2, dtype="int32")
    assert ".cas." in kl.compile(add_by_swapping, *args, target="cuda").resources()[0].ptx
    prog = kl.compile(last_warp, counts(2, 64), counts(2, 32), target="cuda")
    assert "bar.warp.sync" in prog.resources()[0].ptx


@pytest.mark.parametrize(
    "line, ours",
    [
        ("__syncthreads()", r"T.barrier\(\)"),
        ("T.syncthreads()", r"T.barrier\(\)"),
        ("t = threadIdx.x", r"T.thread_id\(0\)"),
        ("T.atomicAdd(x[0], 1)", "T.atomic_add"),
        ("atomicCAS(x[0], 1, 2)", "T.atomic_cas"),
        ("v = __shfl_down_sync(-1, x[0], 1)", "T.shuffle_down"),
        ("cuda.syncthreads()", r"T.barrier\(\)"),
        ("t = T.thread_id(3)", "no axis 3"),
    ],
)
def test_cudas_spellings_point_to_ours(line, ours):
    text = f"from kernel_lab import tile as T\n@T.kernel\ndef f(x):\n for _ in T.grid(1):\n  {line}"
    with pytest.raises(kl.Error, match=ours):
        kl.compile(define(text, "f"), counts(4), target="cuda")
