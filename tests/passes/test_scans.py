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
    needs_lavapipe,
    needs_nvrtc,
)

import kernel_lab as kl

OPS = [np.add, np.multiply, np.maximum, np.minimum]


def by_definition(x, axis, op, exclusive, reverse):
    """One element at a time, without `accumulate`."""
    lines = np.moveaxis(x, axis, 0)
    identity = {np.add: 0, np.multiply: 1, np.maximum: -np.inf, np.minimum: np.inf}[op]
    out, running = np.empty_like(lines), np.full_like(lines[0], identity)
    for position in range(len(lines))[:: -1 if reverse else 1]:
        after = op(running, lines[position])
        out[position], running = running if exclusive else after, after
    return np.moveaxis(out, 0, axis)


@everywhere
@pytest.mark.parametrize(
    "shape, axis",
    [((1,), 0), ((4099,), 0), ((3, 0, 2), 1), ((10, 101), 1), ((3, 257, 5), 1), ((6, 7), None)],
    ids=str,
)
def test_any_axis(shape, axis, target, on):
    assert_runs(lambda x: np.cumsum(x, axis), counts(*shape), target=target, on=on, exact=True)


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.__name__)
@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_operators_and_directions(op, exclusive, reverse):
    x = 1 + floats(2, 37, 45) / 4
    for axis in (1, 2):
        want = by_definition(x, axis, op, exclusive, reverse)

        def fn(x, axis=axis):
            return kl.scan(x, axis, op, exclusive, reverse)

        assert_same(fn(x), want)
        assert_same(kl.compile(fn, x, target="cuda").run(x, on="sim"), want)


@everywhere
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", bfloat16, "f8"])
def test_dtypes_follow_numpy(dtype, target, on):
    x = counts(3, 300).astype(dtype)
    assert_runs(lambda x: (x.cumsum(1), np.maximum.accumulate(x, 0)), x, target=target, on=on)


STRATEGIES = [
    ("serial", (3, 130, 37), 1),
    ("rows", (37, 5), 1),
    ("rows", (5, 9001), 1),
    ("rows", (300, 33), 1),
    ("columns", (2, 1500, 45), 1),
    ("columns", (2, 300, 200), 1),
    ("columns", (70, 9, 3), 1),
    ("columns", (3, 70, 301), 1),
    ("lookback", (3, 20_001), 1),
    ("lookback", (2, 5003, 3), 1),
    ("lookback", (1001, 72), 0),
    ("lookback", (3, 5, 132), 1),
    ("lookback", (2, 205, 211), 1),
    ("two_pass", (50_001,), 0),
    ("two_pass", (2, 205, 211), 1),
    ("two_pass", (2, 5003, 3), 1),
    ("transpose", (3, 130, 37), 1),
    ("naive_transpose", (3, 130, 37), 1),
]


@everywhere
@pytest.mark.parametrize("scan, shape, axis", STRATEGIES, ids=str)
def test_each_strategy_backward_with_fused_work(scan, shape, axis, target, on):
    x, w = counts(*shape), counts(shape[-1])

    def fn(x, w):
        return kl.scan(x + w, axis, exclusive=True, reverse=True) * 2 - x

    prog = assert_runs(fn, x, w, target=target, on=on, exact=True, scan=scan)
    if on == "sim":
        assert_clean(prog, x, w)
        is_one_pass = scan in ("serial", "rows", "columns", "lookback")
        assert (prog.profile(x, w).launches == 1) == is_one_pass


@pytest.mark.parametrize("scan", ["serial", "rows", "lookback", "two_pass"])
def test_the_sign_of_zero_survives(scan):
    x = np.full((2, 5000), -0.0, "float32")
    for exclusive in (False, True):

        def fn(x, exclusive=exclusive):
            return kl.scan(x, 1, exclusive=exclusive)

        got = kl.compile(fn, x, target="cuda", scan=scan).run(x, on="sim")
        assert got.tobytes() == fn(x).tobytes()


def test_lookback_carries_all_64_bits():
    x = counts(9000, 2, dtype="int64") * ((1 << 33) + 1) - 5
    assert_runs(lambda x: x.cumsum(0), x, scan="lookback")


def test_lookback_shuffles_with_whole_warps():
    prog = kl.compile(lambda x: x.cumsum(0), kl.spec((65_536, 64), "float32"), target="cuda")
    assert set(re.findall(r"__shfl\w+\((\w+)", prog.source)) == {"0xffffffff"}


def strategy(shape, axis, dtype="float32", target="cuda", **options):
    prog = kl.compile(lambda x: x.cumsum(axis), kl.spec(shape, dtype), target=target, **options)
    return prog.stages["schedule"].ir.kernels[0]


@pytest.mark.parametrize(
    "shape, axis, target, wanted",
    [
        ((4096, 4096), 1, "cuda", "rows"),
        ((1 << 22,), 0, "cuda", "lookback"),
        ((1 << 22,), 0, "webgpu:gpu", "lookback"),
        ((2048, 1024, 64), 1, "cuda", "columns"),
        ((64, 1 << 20), 0, "cuda", "serial"),
        ((2048, 2048), 1, "webgpu:software", "serial"),
    ],
    ids=str,
)
def test_the_strategy_follows_the_shape(shape, axis, target, wanted):
    assert strategy(shape, axis, target=target).strategy == wanted


@pytest.mark.parametrize("on", ["sim", pytest.param("webgpu", marks=needs_lavapipe)])
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
def test_a_software_adapter_gives_each_thread_a_cache_line_of_columns(dtype, on):
    x = counts(2, 37, 1032).astype(dtype)
    prog = assert_runs(lambda x: x.cumsum(1), x, target="webgpu:software", on=on, exact=True)
    assert prog.config["kernel 0"]["width"] == (8 if "int" in dtype else 16)  # Sums are int64.
    assert_runs(lambda x: (x.sum(1), x.argmax(1)), x, target="webgpu:software", on=on, exact=True)


def test_deterministic_floats_avoid_a_look_back_that_cannot_wait():
    on_webgpu = {"target": "webgpu:gpu", "deterministic": True}
    assert strategy((1 << 22,), 0, deterministic=True).strategy == "lookback"
    assert strategy((1 << 22,), 0, **on_webgpu).strategy == "two_pass"
    assert strategy((1 << 22,), 0, "int64", **on_webgpu).strategy == "lookback"
    with pytest.raises(kl.Error, match="two_pass"):
        strategy((1 << 22,), 0, scan="lookback", **on_webgpu)


@pytest.mark.parametrize("tile", [128, 1024, 8192])
def test_the_tile_can_be_chosen(tile):
    x = counts(20_000)
    prog = assert_runs(np.cumsum, x, exact=True, scan="lookback", tile=tile)
    assert f"items = T.fragment(({tile},)" in prog.stages["lower_to_loops"].text


@pytest.mark.parametrize("target", ["cuda", "webgpu:gpu", "webgpu:software"])
@pytest.mark.parametrize(
    "shape, axis, tile", [((1 << 15,), 0, 4096), ((4, 4096), 1, 2048), ((512, 256), 0, 64)]
)
def test_a_tile_needs_no_forced_strategy(shape, axis, tile, target):
    assert_runs(lambda x: x.cumsum(axis), counts(*shape), target=target, exact=True, tile=tile)


def test_memsets_are_counted_beside_launches():
    for scan, memsets in ("lookback", 1), ("two_pass", 0):
        profile = kl.compile(np.cumsum, counts(9000), target="cuda", scan=scan).profile()
        assert profile.memsets == memsets and "memsets" in repr(profile)


def test_forced_choices_that_cannot_work_are_refused():
    with pytest.raises(kl.Error, match="innermost"):
        strategy((64, 64), 0, scan="rows")
    with pytest.raises(kl.Error, match="Legal values of tile"):
        strategy((1 << 20,), 0, tile=65_536)


@pytest.mark.parametrize(
    "shape, axis, dtype",
    [
        ((8, 50_257), 1, "float32"),
        ((1 << 17, 3), 0, "float32"),
        ((8192, 33), 1, "float32"),
        ((4096, 64), 0, "float32"),
        ((512, 1023), 0, "float32"),
        ((7, 50_257), 0, "float32"),
        ((1024, 1001), 0, "float16"),
        ((2048, 200), 0, "float16"),
    ],
    ids=str,
)
@pytest.mark.parametrize("symbolic", [False, True])
def test_awkward_shapes_stay_coalesced(shape, axis, dtype, symbolic):
    x = counts(*shape).astype(dtype)
    arg = kl.spec(("m", "n"), dtype) if symbolic else x
    profile = kl.compile(lambda x: x.cumsum(axis), arg, target="cuda").profile(x)
    assert profile.launches == 1 and profile.dram_bytes <= 1.05 * profile.floor_bytes
    assert profile.coalescing >= 0.9 and profile.bank_conflicts <= 0.5


@everywhere
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("scan", [None, "two_pass"])
def test_a_transposed_view_is_scanned_in_the_same_launch(axis, scan, target, on):
    def fn(x, y):
        return kl.scan(x.T + 1, axis, reverse=True) - y

    x, y = counts(328, 520), counts(520, 328)
    prog = assert_runs(fn, x, y, target=target, on=on, exact=True, scan=scan)
    if on == "sim":
        assert_clean(prog, x, y)
        profile = prog.profile(x, y)
        assert profile.launches == (3 if scan else 1)
        assert profile.coalescing >= 0.9 and profile.bank_conflicts <= 0.5


@pytest.mark.parametrize("axis", [0, 1, 2, None, (0, 1)], ids=str)
def test_a_reduction_follows_its_inputs_memory(axis):
    x = counts(40, 48, 64)
    prog = assert_runs(lambda x: x.transpose(2, 0, 1).sum(axis), x, exact=True)
    loads = [site for site in prog.profile(x).sites if site.buffer == "x"]
    assert loads and all(site.coalescing >= 0.9 for site in loads)


@needs_nvrtc
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_rows_use_wide_accesses_and_shuffles(dtype):
    arg = kl.spec((4096, 4096), dtype)
    (kernel,) = kl.compile(lambda x: x.cumsum(1), arg, target="cuda:sm_75").resources()
    assert kernel.spill_bytes == 0 and "SHFL" in kernel.sass
    assert {".128" in op for op in re.findall(r"\b(?:LDG|STG)\S*", kernel.sass)} == {True}


def test_the_baselines_move_more():
    x = counts(4, 256, 64)
    tiled = kl.compile(lambda x: x.cumsum(1), x, target="cuda", scan="transpose").profile(x)
    assert tiled.dram_bytes == 3 * tiled.floor_bytes and tiled.coalescing == 1
    naive = kl.compile(lambda x: x.cumsum(1), x, target="cuda", scan="naive_transpose").profile(x)
    # Two transposes, a copy in and out, 8 levels up and 7 down.
    assert naive.launches == 19


@pytest.mark.parametrize("shape", [(1 << 20, 1), (20_001, 83)], ids=str)
def test_the_note_counts_the_tiles_that_look_back_launches(shape):
    prog = kl.compile(lambda x: x.cumsum(0), kl.spec(shape, "float32"), target="cuda")
    (tiles,) = re.findall(r"cut into ([\d,]+) tiles", " ".join(prog.stages["configure"].notes))
    assert f"T.grid({tiles.replace(',', '')}," in prog.stages[-1].text
