"""How threads should cover a scan's lines so that their accesses are wide and coalesced."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from kernel_lab.ir.graph import Crossing, Tiling
from kernel_lab.support.integers import ceil_div, largest_divisor, power_of_two, round_up
from kernel_lab.target import SECTOR_BYTES, VECTOR_BYTES, WARP_SIZE, Target

THREADS = 256
MIN_THREADS = 128
LINE_VECTORS = 4
"""Vectors that a thread loads before it uses the first, when a tile is part of one line."""
PLANE_BYTES = 128
"""The same in bytes of registers, when a tile has several columns."""
MAX_ITEMS = 128
MAX_WIDTH = 8
MAX_SLAB_COLUMNS = 128
SLAB_BYTES = 16 * 1024
MIN_COLUMN_BYTES = 256
"""A column of a tile has so many, so that look-back's 8 bytes for it hardly add traffic."""
MAX_TILE_BYTES = 48 * 1024
MIN_ROW_SECTORS = 10
"""A skewed row of a tile has so many, so that the one more that it touches is little."""


class Extent(NamedTuple):
    size: int
    """Its value, or a guess at it."""
    multiple: int
    is_static: bool

    @property
    def is_one(self) -> bool:
        return self.is_static and self.size == 1


@dataclass(frozen=True)
class Problem:
    outer: Extent
    length: Extent
    inner: Extent
    itemsize: int
    """The bytes of an element of the large arrays that are read and written."""
    value_size: int
    """The bytes of an element of the scan itself."""
    target: Target
    crossed: Crossing = ""

    @property
    def vector(self) -> int:
        return min(VECTOR_BYTES // self.itemsize, MAX_WIDTH)

    @property
    def sector(self) -> int:
        return SECTOR_BYTES // self.itemsize

    @property
    def is_ragged(self) -> bool:
        """Whether some planes start in the middle of a sector."""
        return (
            not self.outer.is_one and self.length.multiple * self.inner.multiple % self.sector != 0
        )

    def strips(self, tiling: Tiling) -> int:
        """The bundles of neighbouring lines, each of which is one team's work."""
        return self.outer.size * ceil_div(self.inner.size, tiling.columns)


def solo(p: Problem, tile: int | None = None) -> Tiling:
    """Each thread has lines of its own, and loads a few rows ahead."""
    width = math.gcd(p.inner.multiple, p.vector)
    if p.inner.is_static and p.inner.size <= p.vector:
        width = p.inner.size
    run = tile or min(8 if width == 1 else 4, power_of_two(p.length.size))
    return Tiling(teams=MIN_THREADS, width=width, run=run)


def is_slab(p: Problem) -> bool:
    """Whether rows are too short and odd for vectors, though a run of whole rows is contiguous."""
    return (
        p.inner.is_static and 1 < p.inner.size <= MAX_SLAB_COLUMNS and p.inner.size % p.vector != 0
    )


def is_skewed(p: Problem) -> bool:
    """Whether rows are too odd for vectors, and too long for a tile to have them whole."""
    is_odd = p.inner.multiple % p.vector != 0
    return is_odd and p.inner.size > MAX_SLAB_COLUMNS and p.target.kind == "cuda"


def planes_per_block(p: Problem) -> int:
    """How many planes to stage at once, if they are so small that none fills whole vectors."""
    size = p.length.size * p.inner.size * max(p.itemsize, p.value_size)
    is_small = p.length.is_static and p.inner.is_static and size * p.sector <= 2 * SLAB_BYTES
    is_awkward = (is_slab(p) or (p.is_ragged and p.inner.is_one)) and not p.crossed
    if not (is_small and is_awkward and p.target.kind == "cuda" and p.outer.size >= 8 * p.sector):
        return 0
    return ceil_div(SLAB_BYTES // 2, size * p.sector) * p.sector


def team(
    p: Problem, tile: int | None = None, whole_block: bool = False, may_stage: bool = True
) -> Tiling:
    """Teams of up to a block. With `whole_block`, or a slab to stage, a block is one team."""
    if p.crossed:
        shape, steps = _crossed(p)
    elif p.inner.is_one:
        shape, steps = _along_a_line(p)
    elif is_slab(p) and may_stage:
        shape, steps = _through_a_slab(p)
    elif is_skewed(p) and may_stage:
        shape, steps = _over_skewed_rows(p)
    else:
        shape, steps = _across_columns(p)
    # A step is one more vector for each thread of a warp.
    positions = tile or p.length.size + shape.align - 1
    if not (whole_block or shape.trades):
        shape = replace(shape, lanes=min(shape.lanes, power_of_two(ceil_div(positions, shape.run))))
    needed = ceil_div(positions, shape.span)
    most_warps = ceil_div(THREADS, shape.team_size)
    if whole_block:
        rows = min(MIN_COLUMN_BYTES, MAX_TILE_BYTES // shape.columns) // p.value_size
        steps = max(steps, min(ceil_div(rows, most_warps * shape.span), MAX_ITEMS // shape.width))
    warps = min(most_warps, ceil_div(needed, steps))
    if whole_block:  # Look-back needs a thread for each column.
        warps = max(warps, ceil_div(shape.width, shape.lanes))
    steps = ceil_div(needed, warps) if tile else min(steps, ceil_div(needed, warps))
    shape = replace(shape, warps=warps)
    # Steps along a run cost no shuffles, but then a warp's access has gaps.
    fills_sectors = p.inner.multiple % p.sector == 0 and not shape.staged
    if shape.lanes == 1 or fills_sectors or p.target.kind == "webgpu":
        shape = replace(shape, run=shape.run * steps)
    else:
        shape = replace(shape, rounds=steps)
    teams = 1 if whole_block or shape.trades else ceil_div(MIN_THREADS, shape.team_size)
    return replace(shape, teams=teams)


def _along_a_line(p: Problem) -> tuple[Tiling, int]:
    if p.is_ragged and p.length.size * p.itemsize >= 1024:
        return Tiling(lanes=WARP_SIZE, run=p.vector, align=p.sector), LINE_VECTORS
    run = p.vector if p.outer.is_one else math.gcd(p.length.multiple, p.vector)
    return Tiling(lanes=WARP_SIZE, run=run), LINE_VECTORS


def _through_a_slab(p: Problem) -> tuple[Tiling, int]:
    across = power_of_two(p.inner.size)
    shape = Tiling(lanes=ceil_div(WARP_SIZE, across), across=across, staged=True)
    room = min(SLAB_BYTES, p.target.max_shared_bytes // 2)
    steps = room // max(p.value_size, 4) // THREADS
    return replace(shape, align=p.sector if p.is_ragged else 1), max(steps, 1)


def _over_skewed_rows(p: Problem) -> tuple[Tiling, int]:
    strips = max(p.inner.size // (MIN_ROW_SECTORS * p.sector), ceil_div(p.inner.size, THREADS))
    across = round_up(ceil_div(p.inner.size, strips), WARP_SIZE)
    return Tiling(across=across, skew=p.sector), 16


def _crossed(p: Problem) -> tuple[Tiling, int]:
    steps = p.target.max_shared_bytes // 2 // max(p.value_size, 4) // THREADS
    return Tiling(across=WARP_SIZE, crossed=p.crossed), min(steps, 8)


def _across_columns(p: Problem) -> tuple[Tiling, int]:
    width = math.gcd(p.inner.multiple, p.vector)
    # Rows of 128 bytes are enough where they are aligned, and leave lanes to go along the scan.
    is_aligned = p.inner.multiple % p.sector == 0 and p.target.kind == "cuda"
    across = min(
        power_of_two(ceil_div(p.inner.size, width)),
        8 if is_aligned else min(WARP_SIZE, MAX_SLAB_COLUMNS // width),
    )
    steps = min(max(PLANE_BYTES // max(p.value_size, 4) // width, 1), 16)
    return Tiling(lanes=WARP_SIZE // across, across=across, width=width), steps


def items(tiling: Tiling) -> int:
    """The elements in each thread's registers."""
    return tiling.rounds * tiling.run * tiling.width


def in_shared_memory(outer: int, length: int, inner: int, threads: int, target: Target) -> Tiling:
    """For a scan of a shared tile. On either axis, a warp's lanes touch neighbouring words."""
    across = math.gcd(power_of_two(inner), WARP_SIZE, threads)
    lanes = min(WARP_SIZE // across, power_of_two(length)) if has_shuffles(threads, target) else 1
    groups, strips = threads // (lanes * across), outer * ceil_div(inner, across)
    # Threads that are left without a line of their own help along one, in up to 16 parts.
    spare = min(groups // strips, ceil_div(length, lanes), 16) if strips else 1
    warps = largest_divisor(groups, spare)
    steps = max(min(ceil_div(length, lanes * warps), 8), 1)
    rounds, run = (steps, 1) if lanes > 1 else (1, steps)
    return Tiling(groups // warps, warps, lanes, across, rounds, run)


def has_shuffles(threads: int, target: Target) -> bool:
    """WebGPU promises no warps, and a warp that is not full has lanes that cannot be read."""
    return target.kind == "cuda" and threads % WARP_SIZE == 0
