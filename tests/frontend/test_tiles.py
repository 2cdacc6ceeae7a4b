import numpy as np
import pytest
from helpers import assert_clean, assert_same, counts, everywhere, floats

import kernel_lab as kl
from kernel_lab import tile as T


def assert_writes(kernel, x, want, target="cuda", on="sim", exact=True, **options):
    out = np.full_like(want, 77)
    prog = kl.compile(kernel, x, out, target=target, **options)
    prog.run(x, out, on=on)
    assert_same(out, want, exact)
    if on == "sim":
        assert_clean(prog, x, np.full_like(want, 77))
    return prog


def scanning(shape, threads, allocate, sync="steps", **how):
    @T.kernel
    def scan_tile(x, out):
        for _ in T.grid(1, threads=threads, sync=sync):
            s = allocate(shape, x.dtype)
            T.copy(x, s)
            if sync == "explicit":
                T.barrier()
            T.scan(s, how["axis"], how["op"], how["exclusive"], how["reverse"])
            if sync == "explicit":
                T.barrier()
            T.copy(s, out)

    return scan_tile


TILES = [
    ((64, 32), 256),
    ((7, 50), 96),
    ((5, 9), 20),
    ((1000,), 128),
    ((2, 600), 256),
    ((3, 5, 6), 64),
]


@everywhere
@pytest.mark.parametrize("allocate", [T.shared, T.fragment], ids=["shared", "fragment"])
@pytest.mark.parametrize("shape, threads", TILES, ids=str)
def test_scans_of_tiles(shape, threads, allocate, target, on):
    x = counts(*shape, dtype="int32")
    for axis, op, flip in [(0, np.add, True), (-1, np.maximum, True), (-1, np.add, False)]:
        how = {"axis": axis, "op": op, "exclusive": flip, "reverse": flip}
        want = kl.scan(x, **how).astype("int32")
        assert_writes(scanning(shape, threads, allocate, **how), x, want, target, on)


@pytest.mark.parametrize("allocate", [T.shared, T.fragment], ids=["shared", "fragment"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("sync", ["steps", "explicit"])
def test_a_scan_has_no_bank_conflicts(allocate, axis, sync):
    x = counts(64, 64)
    kernel = scanning(
        x.shape, 256, allocate, sync, axis=axis, op=np.add, exclusive=False, reverse=False
    )
    prog = assert_writes(kernel, x, x.cumsum(axis))
    profile = prog.profile(x, x.copy())
    assert profile.bank_conflicts <= 0.5
    assert allocate is T.shared or (profile.shared_bytes <= x.nbytes // 8 and "shfl" in prog.source)


@everywhere
def test_a_scan_of_a_slice_and_of_a_symbolic_tile(target, on):
    @T.kernel
    def part(x, out):
        m, n = x.shape
        for _ in T.grid(1, threads=64):
            s = T.shared((m, n), x.dtype)
            T.copy(x, s)
            T.cumsum(s[5:, 2:-1], axis=1, exclusive=True)
            T.cumsum(s[0], reverse=True)
            T.copy(s, out)

    arg = kl.spec(("m", "n"), "float32")
    prog = kl.compile(part, arg, arg, target=target)
    x = counts(12, 70)
    want, out = x.copy(), np.zeros_like(x)
    want[5:, 2:-1] = kl.scan(x[5:, 2:-1], 1, exclusive=True)
    want[0] = kl.scan(x[0], 0, reverse=True)
    prog.run(x, out, on=on)
    assert_same(out, want, exact=True)


@everywhere
@pytest.mark.parametrize("allocate", [T.shared, T.fragment], ids=["shared", "fragment"])
@pytest.mark.parametrize("threads", [64, 50])
def test_softmax_with_block_reductions(allocate, threads, target, on):
    @T.kernel
    def softmax(x, out):
        rows, n = x.shape
        for row in T.grid(rows, threads=threads):
            s = allocate((n,), "float32")
            T.copy(x[row], s)
            peak = T.max(s)
            for i in T.forall(n):
                s[i] = T.exp(s[i] - peak)
            total = T.sum(s)
            if total > 0:
                for i in T.forall(n):
                    out[row, i] = s[i] / total

    x = floats(3, 200)
    want = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    assert_writes(softmax, x, want, target, on, exact=False)


def clamp(value, low, high):
    if value < low:
        return low
    if value > high:
        return high
    return value


@everywhere
def test_launches_temporaries_helpers_and_accumulators(target, on):
    @T.kernel
    def total(x, out):
        (n,) = x.shape
        blocks = T.ceildiv(n, 256)
        partial = T.temporary((blocks,), x.dtype)
        for b in T.grid(blocks, threads=64):
            acc = 0
            i = b * 256 + T.thread_id()
            while i < min(n, (b + 1) * 256):
                acc += clamp(x[i], 1, 2)
                i += 64
            partial[b] = T.sum(acc)
        for _ in T.grid(1, threads=32):
            out[0] = T.sum(partial)

    x = counts(1000)
    assert_writes(total, x, np.clip(x, 1, 2).sum(keepdims=True), target, on)


@everywhere
def test_atomics_and_shuffles(target, on):
    @T.kernel
    def histogram(x, out):
        for _ in T.grid(1, threads=64):
            bins = T.shared(4, "int32")
            for i in T.forall(4):
                bins[i] = 0
            neighbour = T.shuffle_xor(x[T.thread_id()], 1)
            T.atomic_add(bins[neighbour], T.thread_id() % 2)
            T.copy(bins, out)

    x = counts(64, dtype="int32")
    assert_writes(histogram, x, np.bincount(x[::2], minlength=4).astype("int32"), target, on)


@everywhere
@pytest.mark.parametrize("overhang", ["strided", "guarded", "peeled"])
def test_a_forall_runs_each_iteration_once(overhang, target, on):
    @T.kernel
    def increment(x, out):
        for _ in T.grid(1, threads=64):
            for i, j in T.forall(*x.shape):
                out[i, j] += x[i, j]

    arg = kl.spec(("m", "n"), "float32")
    prog = kl.compile(increment, arg, arg, target=target, overhang=overhang)
    for shape in [(16, 8), (10, 13), (3, 5), (0, 4)]:
        x, out = counts(*shape), np.ones(shape, "float32")
        prog.run(x, out, on=on)
        assert_same(out, x + 1, exact=True)


def test_every_stage_parses_back_and_compiles_on():
    x = counts(7, 50)
    kernel = scanning(x.shape, 96, T.fragment, axis=0, op=np.add, exclusive=False, reverse=True)
    for target in ("cuda", "webgpu:gpu"):
        for stage in kl.compile(kernel, x, x, target=target).stages:
            if stage.changed:
                ir = kl.parse(stage.text)
                assert str(ir) == stage.text
                assert_writes(ir, x, kl.scan(x, 0, reverse=True), target)


def test_a_tensor_programs_ir_allocates_its_results():
    x = counts(40, 6)
    prog = kl.compile(lambda x: x.cumsum(0), kl.spec(("n", 6), "float32"), target="cuda")
    again = kl.compile(kl.parse(prog.stages["lower_to_loops"].text))
    assert_same(again.run(x, on="sim"), x.cumsum(0), exact=True)


@everywhere
@pytest.mark.parametrize("dtype", ["int8", "uint8", "bool"])
def test_reductions_widen_and_stop_at_a_tensors_edge(dtype, target, on):
    @T.kernel
    def summarize(x, out):
        for b in T.grid(2):
            part = x[b * 64 : (b + 1) * 64]
            out[b, 0] = T.sum(part)
            out[b, 1] = T.max(part)
            out[b, 2] = T.min(part)

    def expected(x, out):
        return np.int32([[part.sum(), part.max(), part.min()] for part in (x[:64], x[64:])])

    x, out = (-100 - counts(100, dtype="int64")).astype(dtype), np.zeros((2, 3), "int32")
    prog = kl.compile(summarize, x, out, target=target)
    prog.run(x, out, on=on)
    assert_same(out, expected(x, out))
    assert prog.check(x, out, expected=expected).ok


def test_a_half_aligned_forall_leaves_no_gaps_in_a_warps_loads():
    @T.kernel
    def shifted(x, out):
        for _ in T.grid(1, threads=32):
            for i in T.forall(1024):
                out[i] = x[i + 2]

    x, out = counts(1026), np.zeros(1024, "float32")
    assert kl.compile(shifted, x, out, target="cuda").profile(x, out).coalescing >= 0.9
