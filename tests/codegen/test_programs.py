"""Whole programs as emitted CUDA: on the host, through NVRTC, and on a GPU (needs_cuda)."""

import numpy as np
import pytest
from helpers import assert_same, bfloat16, counts, floats, needs_nvrtc, reference
from host.places import in_every_place, on_cuda, on_webgpu

import kernel_lab as kl
from kernel_lab import tile as T

STRATEGIES = [
    ("serial", (3, 70, 37), 1),
    ("rows", (37, 5), 1),
    ("rows", (3, 4100), 1),
    ("columns", (2, 700, 45), 1),
    ("lookback", (50_001,), 0),
    ("lookback", (2, 9001, 3), 1),
    ("lookback", (1501, 68), 0),
    ("two_pass", (2, 9001, 3), 1),
    ("transpose", (2, 130, 37), 1),
    ("naive_transpose", (2, 70, 9), 1),
]


@on_cuda
@pytest.mark.parametrize("scan, shape, axis", STRATEGIES, ids=str)
@pytest.mark.parametrize("dtype, backward", [("float32", False), ("int64", True)])
def test_every_scan_strategy(run, scan, shape, axis, dtype, backward):
    x = counts(*shape, dtype=dtype) * ((1 << 33) + 1 if dtype == "int64" else 1)
    prog = kl.compile(
        lambda x: kl.scan(x, axis, exclusive=backward, reverse=backward),
        x,
        target="cuda",
        scan=scan,
    )
    want = np.flip(np.flip(x, axis).cumsum(axis), axis) - x if backward else x.cumsum(axis)
    assert_same(run.program(prog, x), want, exact=True)


@on_webgpu
@pytest.mark.parametrize(
    "scan, shape, axis", [case for case in STRATEGIES if case[0] != "lookback"], ids=str
)
def test_every_scan_strategy_in_wgsl(run, scan, shape, axis):
    """Chromium compiles these too, but its software adapter would take minutes to run them."""
    x = counts(*shape)
    prog = kl.compile(lambda x: x.cumsum(axis), x, target="webgpu:gpu", scan=scan)
    assert_same(run.program(prog, x), x.cumsum(axis), exact=True)


@T.kernel
def steered_by_memory(x, out):
    for _ in T.grid(1, threads=64):
        s = T.shared((64,), "int32")
        T.copy(x, s)
        if T.sum(s) > 0:
            T.cumsum(s)
        while s[63] > 9:
            for j in T.forall(64):
                s[j] = s[j] // 2
        T.copy(s, out)
        for _trip in range(out[63]):
            T.cumsum(s)
            for j in T.forall(64):
                s[j] = s[j] % 11
        T.copy(s, out)


@in_every_place
def test_barriers_under_conditions_from_memory(run):
    x, out = np.ones(64, "int32"), np.zeros(64, "int32")
    run.program(kl.compile(steered_by_memory, x, out, target=run.kind), x, out)
    want = x.cumsum(dtype="int32") // 8
    for _ in range(8):
        want = want.cumsum(dtype="int32") % 11
    assert_same(out, want)


@in_every_place
def test_a_shuffle_reads_five_bits_of_its_distance(run):
    @T.kernel
    def far(x, out):
        for _ in T.grid(1, threads=32):
            t = T.thread_id()
            out[0, t], out[1, t] = T.shuffle_down(x[t], 33), T.shuffle_up(x[t], x[2] + 64)

    x, out = np.arange(32, dtype="int32"), np.zeros((2, 32), "int32")
    run.program(kl.compile(far, x, out, target=run.kind), x, out)
    assert out.tolist() == [[*range(1, 32), 31], [0, 1, *range(30)]]


def rope(x, cos, sin):
    return x * cos + np.concatenate([-x[..., 16:], x[..., :16]], -1) * sin


FUSED = {
    "rope": (rope, *(floats(*s, dtype=bfloat16) for s in [(2, 9, 32), (9, 32), (9, 32)])),
    "pad": (lambda x: np.pad(x * 2, ((1, 2), (4, 4)))[::-1], floats(5, 24, dtype="float16")),
    "softmax": (lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True), floats(5, 300)),
    "narrow maximum": (lambda x: np.maximum.accumulate(x * 77, 1), counts(6, 200, dtype="int8")),
    "nan sticks": (np.minimum.accumulate, np.where(np.arange(999) == 400, np.nan, floats(999))),
}


@on_cuda
@pytest.mark.parametrize("case", FUSED)
def test_fused_programs(run, case):
    fn, *args = FUSED[case]
    assert_same(run.program(kl.compile(fn, *args, target="cuda"), *args), reference(fn, args))


@on_cuda
def test_symbolic_extents(run):
    prog = kl.compile(lambda x: x.cumsum(1), kl.spec(("b", "n", "k"), "float32"), target="cuda")
    for shape in [(2, 33, 5), (3, 700, 8), (2, 0, 4)]:
        x = counts(*shape)
        assert_same(run.program(prog, x), x.cumsum(1), exact=True)


@on_cuda
@pytest.mark.parametrize("allocate, axis", [(T.shared, 0), (T.shared, 1), (T.fragment, 1)])
def test_scans_of_tiles(run, allocate, axis):
    @T.kernel
    def scan_tiles(x, out):
        m, n = x.shape
        for bi, bj in T.grid(T.ceildiv(m, 24), T.ceildiv(n, 40), threads=96):
            s = allocate((24, 40), x.dtype)
            T.copy(x[bi * 24 : (bi + 1) * 24, bj * 40 : (bj + 1) * 40], s)
            T.cumsum(s, axis=axis)
            T.copy(s, out[bi * 24 : (bi + 1) * 24, bj * 40 : (bj + 1) * 40])

    x, out = counts(48, 70), np.zeros((48, 70), "float32")
    run.program(kl.compile(scan_tiles, x, out, target="cuda"), x, out)
    tiles = np.split(x, [(24, 40)[axis]], axis)
    assert_same(out, np.concatenate([tile.cumsum(axis) for tile in tiles], axis), exact=True)


@on_cuda
@pytest.mark.parametrize("overhang", ["strided", "guarded", "peeled"])
def test_an_arena_of_mixed_dtypes_and_symbolic_size(run, overhang):
    @T.kernel
    def mixed(x, out):
        (n,) = x.shape
        for _ in T.grid(1, threads=48):
            small = T.shared((5,), "int8")
            wide = T.shared((n,), "float64")
            for i in T.forall(5):
                small[i] = i
            T.copy(x, wide)
            total = T.sum(wide)
            for i in T.forall(n):
                out[i] = wide[n - 1 - i] + small[i % 5] + total

    arg = kl.spec(("n",), "float64")
    x, out = counts(7001, dtype="float64"), np.zeros(7001)
    run.program(kl.compile(mixed, arg, arg, target="cuda", overhang=overhang), x, out)
    assert_same(out, x[::-1] + np.arange(7001) % 5 + x.sum(), exact=True)


@needs_nvrtc
@pytest.mark.parametrize("capability", [75, 80, 86, 89, 90, 100, 120])
def test_look_back_compiles_without_spills_everywhere(capability):
    arg, target = kl.spec((1 << 22,), "float16"), f"cuda:sm_{capability}"
    (kernel,) = kl.compile(np.cumsum, arg, target=target, scan="lookback").resources()
    assert kernel.spill_bytes == 0 and "ld.relaxed.gpu.b64" in kernel.ptx


@needs_nvrtc
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((1, 50257, 83), "float32"), ((7, 1025, 3), "float32"), ((2269, 77, 24), "bfloat16")],
)
def test_scans_near_a_step_in_occupancy_do_not_spill(shape, dtype):
    (kernel,) = kl.compile(lambda x: x.cumsum(1), kl.spec(shape, dtype), target="cuda").resources()
    assert kernel.spill_bytes == 0


@needs_nvrtc
@pytest.mark.parametrize("threads", [256, 512, 1024])
def test_a_hungry_block_fits_the_register_file(threads):
    @T.kernel
    def hoard(x):
        for _ in T.grid(1, threads=threads):
            held = T.local(200, "float32")
            for n in T.unroll(200):
                held[n] = x[n, T.thread_id()]
            T.barrier()
            for n in T.unroll(200):
                x[n, T.thread_id()] = held[199 - n]

    (kernel,) = kl.compile(hoard, kl.spec((200, threads), "float32"), target="cuda").resources()
    assert kernel.registers * threads <= 65_536
    assert (kernel.spill_bytes > 0) == (200 * threads > 65_536)
