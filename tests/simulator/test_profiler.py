"""Counts, against ones worked out by hand."""

import pytest
from simulator.kernels import kernel, profile

from kernel_lab.target import WEBGPU

ONE_WARP = {"threads": 32, "n": 1024}
SHARED = 's = T.shared((2048,), "{}")\nv = T.local((4,), "float32")\n'


@pytest.mark.parametrize(
    "load, sectors, asked",
    [
        ("x[t]", 4, 128),
        ("x[t + 1]", 5, 128),
        ("x[t * 8]", 32, 128),
        ("x[7]", 1, 4),
        ("x[t] * x[t]", 4, 128),
        ("x[t] if t < 3 else 0.0", 1, 12),
    ],
)
def test_sectors_of_one_warp(load, sectors, asked):
    counted = profile(kernel(f"v = {load}", **ONE_WARP))
    assert counted.requested_bytes == counted.dram_bytes == sectors * 32
    assert counted.coalescing == asked / (sectors * 32)


@pytest.mark.parametrize(
    "dtype, access, conflicts",
    [
        ("float32", "s[t] = 0.0", 0),
        ("float32", "s[t * 2] = 0.0", 1),
        ("float32", "s[t * 32] = 0.0", 31),
        ("float32", "s[t * 33] = 0.0", 0),
        ("float32", "u = s[5]", 0),
        ("float32", "v[0:4] = s[t * 4:t * 4 + 4]", 0),
        ("float32", "v[0:4] = s[t * 8:t * 8 + 4]", 4),
        ("float64", "s[t] = 0.0", 0),
        ("float64", "s[t % 16 * 2 + t // 16] = 0.0", 2),
        ("float64", "u = s[t // 2]", 0),
        ("float64", "u = s[t // 2 % 8 + t // 16 * 16]", 1),
        ("float64", "s[t // 2 % 8 + t // 16 * 16] = 0.0", 0),
        ("float32", "i = t % 4 * 32 + t // 4 * 4\nv[0:4] = s[i:i + 4]", 12),
        ("float32", "v[0:4] = s[0:4]", 0),
        ("int8", "s[t] = 0", 0),
        ("int8", "s[t * 64] = 0", 15),
    ],
)
def test_bank_conflicts(dtype, access, conflicts):
    assert profile(kernel(SHARED.format(dtype) + access, **ONE_WARP)).bank_conflicts == conflicts


def test_a_cache_saves_what_blocks_share():
    counted = profile(kernel("out[b * 64 + t] = x[t]", n=640, blocks=10))
    assert (counted.launches, counted.threads, counted.floor_bytes) == (1, 640, 256 + 2560)
    assert (counted.dram_bytes, counted.requested_bytes) == (256 + 2560, 2 * 2560)


def test_barriers_are_those_of_the_busiest_block():
    assert profile(kernel("for i in range(b):\n    T.barrier()", blocks=5)).barriers == 4


def test_webgpu_keeps_narrow_types_in_words():
    module = kernel('s = T.shared((64,), "int8")\nout[t] = x[t]', dtype="int8")
    narrow, wide = profile(module), profile(module, WEBGPU)
    assert (narrow.dram_bytes, narrow.shared_bytes) == (128, 64)
    assert (wide.dram_bytes, wide.shared_bytes) == (512, 256)


def test_each_access_has_its_own_record():
    counted = profile(kernel("if t < 30:\n    out[t] = x[t * 8]", **ONE_WARP))
    load, store = counted.sites
    assert (load.line, load.text, load.buffer, load.writes) == (6, "out[t] = x[t * 8]", "x", False)
    assert (load.coalescing, store.coalescing) == (1 / 8, 120 / 128)
    assert load.warp == (*range(0, 960, 32), None, None)
    assert "not timed" in repr(counted) and "12% coalesced" in repr(counted)
