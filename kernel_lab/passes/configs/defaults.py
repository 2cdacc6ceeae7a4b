"""The default config of each kind of kernel. Every heuristic and every threshold is in this file.

Those for NVIDIA GPUs follow from counts and from the card's data sheet, and none has been timed.
Those for software adapters were measured with `kernel-lab bench --tune`. There a barrier is dear,
a cache hides strides, and a thread's loops stop after 65,535 trips.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from kernel_lab.analysis.tiles import MAX_ITEMS, Tiles
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import all_accesses
from kernel_lab.ir.config import PRODUCTS, Config
from kernel_lab.ir.domain import Domain
from kernel_lab.ir.dtypes import itemsize
from kernel_lab.ir.expr import ONE, Const, Expr, static
from kernel_lab.ir.layout import by_rows
from kernel_lab.ir.traversal import find_all
from kernel_lab.ir.warp_tiles import STEP, Warps
from kernel_lab.passes.configs.problems import (
    UNBOUNDED,
    Attention,
    Crossing,
    Empty,
    Lines,
    Pointwise,
    Problem,
    Product,
    Room,
)
from kernel_lab.passes.context import STRATEGIES
from kernel_lab.support.formatting import counted, show_bytes
from kernel_lab.support.integers import ceil_div, largest_divisor, power_of_two, round_up
from kernel_lab.target import SECTOR_BYTES, VECTOR_BYTES, WARP_SIZE, Target
from kernel_lab.templates.look_back import lanes_for_each_column

THREADS, MIN_THREADS = 256, 128
THREADS_PER_CORE, BLOCKS_PER_CORE = 512, 8
"""A GPU is busy when each multiprocessor has so many threads, or so many blocks."""
MAX_TILE_BYTES = 48 * 1024
ROW_BYTES = 128
"""A cache line."""

Asked = Mapping[str, Any]
"""Knobs, and `tile`. A default's numbers suit only `tile` and the knobs whose values are words."""


class Choice(NamedTuple):
    config: Config
    reason: str = ""
    """Why this strategy was chosen, if the config's numbers do not say it."""
    remarks: Sequence[str] = ()


def default(p: Problem, asked: Asked) -> Choice:
    match p:
        case Empty():
            return Choice(
                Config("empty", MIN_THREADS), "it has no elements, so nothing is launched"
            )
        case Pointwise():
            return _for_pointwise(p, asked)
        case Product():
            return _for_product(p, asked)
        case Lines(kind="persistent"):
            return _for_persistent(p, asked)
        case Lines(kind="scan", is_in_a_loop=True):  # So that a thread keeps its own state.
            return _for_scan(p, {"staging": "none", **asked})
    return _for_scan(p, asked) if p.kind == "scan" else _for_reduction(p, asked)


def _in_teams(f: Config, teams: int) -> Config:
    return replace(f, threads=teams * f.team_size)


# Pointwise work

VECTORS = 2
"""The vectors that a thread loads before it uses the first, if that leaves enough blocks."""
UNROLL = 4
"""Without vectors, a thread takes this many elements, to have as many bytes in flight."""
MAX_REPEATS = 16
BIN_ROUNDS = 16
"""The values that each thread adds to a block's own bins."""
TILE_SIDE = 32
"""A transposed tile's side has so many elements, or for narrow ones twice that."""
MIN_TILE = 256
"""A transposed plane with fewer elements stays in the cache anyway."""


def _for_pointwise(p: Pointwise, asked: Asked) -> Choice:
    tile, name = asked.get("tile"), "pointwise"
    if p.crossing and math.prod(side.size for side in p.crossing.sides) >= MIN_TILE:
        name = "register_tiles" if p.target.software and not tile else "tiled"
    name = asked.get("strategy", name)
    if p.crossing and name == "tiled":
        reason = (
            "it reads along one axis and writes along another, so tiles go through shared memory"
        )
        return Choice(_transposed_tile(p, p.crossing, tile), reason)
    if p.crossing and name == "register_tiles":
        reason = "it transposes, and a barrier would cost more than the cache misses that it saves"
        return Choice(_register_tile(p.crossing, tile), reason)

    repeats = math.prod(p.repeated(MAX_REPEATS).values())
    (width, obstacle), threads = p.widest_vector(p.loops(repeats)), MIN_THREADS
    is_large = p.size >= threads * width * VECTORS * p.target.cores and not p.target.software
    rounds = UNROLL if width == 1 else VECTORS if is_large else 1
    staging = asked.get("staging", "bins" if _are_few_bins(p) else "none")
    if staging == "bins":
        threads, rounds = THREADS, BIN_ROUNDS
    if tile:
        width = min(width, power_of_two(tile))
        threads = min(threads, ceil_div(tile, width))
        rounds = ceil_div(tile, threads * width)
    config = Config(name, threads, rounds=rounds, width=width, repeats=repeats, staging=staging)
    remarks = (
        [f"The offsets and strides on the way to {obstacle} cut vectors down."] if obstacle else []
    )
    if p.size > p.target.max_grid_side * threads * config.items:
        remarks.append("There are more blocks than one side of a grid holds, so it gets a second.")
    return Choice(config, "no element needs another, so all its loops become one", remarks)


def _are_few_bins(p: Pointwise) -> bool:
    """Whether a block has several values a bin, so that most atomics stay in shared memory."""
    staged = staged_tensors(Config(staging="bins"), p)
    bins = sum(p.bins[name][0] for name in staged)
    return 0 < 4 * bins <= THREADS * BIN_ROUNDS <= p.size and not p.target.software


def _transposed_tile(p: Pointwise, crossing: Crossing, tile: int | None) -> Config:
    """A short side is taken whole, and the other grows to keep the tile's area."""
    side = TILE_SIDE if p.itemsize * TILE_SIDE >= ROW_BYTES else 2 * TILE_SIDE
    area = max(power_of_two(tile or side * side), 4)
    extents = [size if is_static else math.inf for size, _, is_static in crossing.sides]
    short = int(min(*extents, math.isqrt(area) if area.bit_length() % 2 else math.isqrt(area // 2)))
    long = int(min(max(extents), 2 ** int(math.log2(area / short))))
    rows, columns = (short, long) if extents[0] <= extents[1] else (long, short)
    return Config("tiled", MIN_THREADS, staging="tiles", tile_rows=rows, tile_columns=columns)


def _register_tile(crossing: Crossing, tile: int | None) -> Config:
    rows, columns = (
        min(ceil_div(size, UNROLL), MIN_THREADS) if is_static else MIN_THREADS
        for size, _, is_static in crossing.sides
    )
    across = min(power_of_two(columns), max(MIN_THREADS // power_of_two(rows), 16))
    threads = power_of_two(ceil_div(tile, UNROLL * UNROLL)) if tile else MIN_THREADS
    return Config(
        "register_tiles", threads, across=min(across, threads), rounds=UNROLL, width=UNROLL
    )


def staged_tensors(f: Config, p: Problem) -> tuple[str, ...]:
    """The reads and writes that get a shared tile, as far as the target has room for tiles."""
    if isinstance(p, Pointwise) and f.staging == "bins":
        room, elements = min(p.target.max_shared_bytes, MAX_TILE_BYTES), 1
        usable = (it for it in p.bins.items() if p.target.has_warps or it[1][1].endswith("int32"))
        sizes: Mapping[str, int] = {name: size * itemsize(dtype) for name, (size, dtype) in usable}
    elif isinstance(p, Pointwise) and p.crossing and f.is_staged:
        room, sizes = min(p.target.max_shared_bytes, MAX_TILE_BYTES), p.crossing.reads
        elements = f.tile_rows * (f.tile_columns + 4)  # With the padding against bank conflicts.
    elif isinstance(p, Lines) and p.kind == "persistent" and f.is_staged:
        room = p.target.max_shared_bytes // 2 - f.teams * f.span * f.columns * p.exchanged
        sizes, elements = p.runs, f.teams * p.length.size * p.inner.size
    else:
        return ()
    needed = itertools.accumulate(elements * size for size in sizes.values())
    return tuple(name for name, size in zip(sizes, needed, strict=True) if size <= room)


# Scans and reductions: the strategy

MIN_TILES = 4
"""A line of fewer tiles is not worth spreading over blocks."""
MIN_CROSSED = 8
"""Along a shorter axis, neighbouring accesses fill their sectors in the cache anyway."""
SIMD_LANES, SOFTWARE_WIDTH = 8, 16
"""The threads that a software adapter runs at once on a core, and the words of its cache line."""
SOFTWARE_LINES, SOFTWARE_WALK = 512, 8192
"""The longest line for one thread where lines are too few for two cores, and the longest chunk."""
SOFTWARE_TRIPS = 60_000
WINDOW, REPEATING_DEPTH = 16, 4
"""The fewest tiles that a look-back reads at once, and the fewest a thread if bits must repeat."""
BACKOFF, MIN_SLEEPERS = 400, 500
"""Half a round trip to memory, in ns. As in CUB, the blocks of a smaller grid poll without rest."""
_MUST_REPEAT = "bits must repeat, and a look-back that may not wait cannot fix how it groups floats"
_SLOW_BARRIERS = "it needs barriers, which are slow on a software adapter"


def _for_scan(p: Lines, asked: Asked) -> Choice:
    name, tile, staging = asked.get("strategy"), asked.get("tile"), asked.get("staging")
    if name == "sweep":
        reason = "the baseline sweeps up and down a tree, a launch for each level"
        return Choice(Config("sweep", THREADS), reason)
    crossed = p.in_memory_order or p
    is_worth_it = crossed.shortest_side >= MIN_CROSSED and not p.target.software
    is_free = name not in ("serial", "rows") and not tile
    transposes = staging == crossed.crossed if staging else is_worth_it and is_free
    order = "memory" if transposes and p.in_memory_order else "logical"
    p, losers = crossed if transposes else replace(p, crossed=""), {}
    if not name:
        losers = _against_strategies(p, tile)
        name = next(strategy for strategy in STRATEGIES if strategy not in losers)
        losers.setdefault("two_pass", f"it reads the input twice, and {name} only once")
    remarks = [f"{x} lost: {losers[x]}." for x in STRATEGIES if x != name and x in losers]

    may_have_planes = name in ("rows", "columns") and not tile and staging in (None, "planes")
    if may_have_planes and (planes := _planes_per_block(p) or (p.sector if staging else 0)):
        reason = f"the lines are short and fill no whole vectors, so a block takes {planes} planes"
        return Choice(Config(name, MIN_THREADS, staging="planes", planes=planes), reason, remarks)
    may_be_serial = name == "two_pass" and p.target.software and staging in (None, "none")
    if name == "serial" or (may_be_serial and _fits_a_thread(p, tile)):
        f = _serial(p, tile, in_chunks=name == "two_pass")
    else:
        f = _shared_out(p, tile, name == "lookback", may_stage=staging != "none")
    f = replace(f, strategy=name, order=order, chunks=_chunks(p, f) if name == "two_pass" else 0)
    f = _looking_back(f, p) if name == "lookback" else f
    return Choice(_for_its_lines(f, p), "", remarks)


def _looking_back(f: Config, p: Lines) -> Config:
    """If bits must repeat, a prefix advances by one window a round trip, so windows are wide."""
    lanes = lanes_for_each_column(f.threads, f.columns, p.target)
    window = max(WINDOW, lanes * (REPEATING_DEPTH if p.must_repeat else 1))
    is_small = p.strips(f) * ceil_div(p.length.size, f.span) < MIN_SLEEPERS
    return replace(
        f, window=window, backoff=0 if is_small and p.target.blocks_may_wait else BACKOFF
    )


def _for_reduction(p: Lines, asked: Asked) -> Choice:
    """A reduction writes little, so it follows the memory of its largest input."""
    name, tile = asked.get("strategy"), asked.get("tile")
    order = asked.get("order", "memory" if p.in_memory_order else "logical")
    p = p.in_memory_order if order == "memory" and p.in_memory_order else p
    by_default = p.target.software and name in (None, "two_pass") and _fits_a_thread(p, tile)
    is_serial = name == "serial" or by_default
    in_chunks = name != "serial" and (name == "two_pass" or bool(_against_serial(p, tile)))
    f = _serial(p, tile, in_chunks) if is_serial else _shared_out(p, tile, may_stage=False)
    chunks = _chunks(p, f)
    is_short = ceil_div(p.length.size, f.span) < 2 * MIN_TILES
    if p.target.software:
        is_short = not in_chunks or ((is_short or chunks < 8) and p.length.size <= SOFTWARE_WALK)
    if not name and chunks > 1 and not is_short:
        name = "two_pass"
    name = name or ("serial" if is_serial else "rows" if p.inner.is_one else "columns")
    f = replace(f, strategy=name, order=order, chunks=max(chunks, 2) if name == "two_pass" else 0)
    return Choice(_for_its_lines(f, p))


def for_totals(p: Lines) -> Config:
    """The config of the launch that combines the chunks' totals. It stages nothing."""
    return _for_its_lines(_serial(p) if p.target.software else _shared_out(p, may_stage=False), p)


def _for_its_lines(f: Config, p: Lines) -> Config:
    """With a single line that is not cut into chunks, there is work for only one team."""
    return _in_teams(f, 1) if p.outer.is_one and p.inner.is_one and not f.chunks else f


def _against_strategies(p: Lines, tile: int | None) -> dict[str, str]:
    """What speaks against each strategy. The first of `STRATEGIES` with nothing against it wins."""
    teams, found = "rows", {"columns": "the scan runs along contiguous rows"}
    if not p.inner.is_one:
        teams, found = "columns", {"rows": "the scan is not along the innermost axis"}
    found["serial"] = _against_serial(p, tile)
    obstacle = against_look_back(p) or (_SLOW_BARRIERS if p.target.software else "")
    f = _shared_out(p, tile)
    blocks, tiles = ceil_div(p.strips(f), f.teams), ceil_div(p.length.size, f.span)
    is_idle = blocks < p.target.cores <= blocks * tiles
    if p.target.software and _fits_a_thread(p, tile):
        found[teams] = _SLOW_BARRIERS
    elif not found["serial"]:
        found[teams] = "its threads would wait for each other, and there are lines enough without"
    elif is_idle or (blocks < BLOCKS_PER_CORE * p.target.cores and tiles >= MIN_TILES):
        found[teams] = (
            f"whole lines give only {counted(blocks, 'block')} to {p.target.cores} multiprocessors"
        )
    if not (found["serial"] and teams in found):
        enough = "whole lines keep the device busy"
        if found["serial"] and tiles < MIN_TILES:
            enough = f"a line is only {counted(tiles, 'tile')} long"
        obstacle = obstacle or f"{enough}, so blocks need not wait for each other"
    return {name: reason for name, reason in (found | {"lookback": obstacle}).items() if reason}


def _against_serial(p: Lines, tile: int | None) -> str:
    f = _serial(p)
    threads = p.strips(f)
    if not _fits_a_thread(p, tile):
        return f"one thread cannot hold a tile of {tile}"
    if p.target.software:
        is_spread = threads > SIMD_LANES and f.width >= min(p.inner.size, MAX_WIDTH)
        most = SOFTWARE_TRIPS * _serial(p, tile).run if p.length.is_static else SOFTWARE_WALK
        is_short = p.length.size <= (most if is_spread else SOFTWARE_LINES)
        return "" if is_short else "the lines are too few or too long for a thread each"
    is_wide = p.inner.size * p.itemsize >= 4 * SECTOR_BYTES and not _planes_per_block(p)
    if not is_wide or _is_slab(p) or _is_skewed(p) or p.crossed:
        return "with a line for each thread, a warp's accesses would not be coalesced"
    if threads < THREADS_PER_CORE * p.target.cores and p.length.size > 8:
        return f"it gives only {counted(threads, 'thread')} to {p.target.cores} multiprocessors"
    return ""


def _fits_a_thread(p: Lines, tile: int | None) -> bool:
    return _serial(p, tile).items <= MAX_ITEMS


def _chunks(p: Lines, f: Config) -> int:
    """As many chunks as fill the device, and no more than there are tiles."""
    if p.target.software:
        wanted = ceil_div(4 * SOFTWARE_LINES, p.strips(f)), ceil_div(p.length.size, SOFTWARE_WALK)
        return min(max(wanted), ceil_div(p.length.size, 64))
    tiles = ceil_div(p.length.size, f.span)
    most = ceil_div(BLOCKS_PER_CORE * p.target.cores * f.teams, p.strips(f))
    return ceil_div(tiles, ceil_div(tiles, min(most, tiles)))


def against_look_back(p: Lines, tiles: Tiles | None = None) -> str:
    if p.is_in_a_loop:
        return "the tiles' statuses are cleared once for a call, and not for each trip of a loop"
    if tiles and not tiles.suits_look_back:
        return "look-back needs a block a tile, whole warps, and a thread for each line"
    return _MUST_REPEAT if p.must_repeat and not p.target.blocks_may_wait else ""


def for_chunks_by_hand(p: Lines, tiles: Tiles) -> str:
    """The strategy that joins the chunks into which a user's loops cut each line."""
    can_look_back = p.kind == "scan" and not against_look_back(p, tiles)
    return "lookback" if can_look_back and not p.target.software else "two_pass"


# Scans and reductions: how threads cover a tile, so that their accesses are wide and coalesced

LINE_VECTORS = 4
"""Vectors that a thread loads before it uses the first, when a tile is part of one line."""
LONG_LINE_VECTORS = 8
"""The same when tiles are plenty. It makes up for blocks that load nothing while they look back."""
PLANE_BYTES = 128
"""The bytes that a thread loads before it uses the first, when a tile has several columns."""
MAX_WIDTH = 8
MAX_SLAB_COLUMNS = 128
SLAB_BYTES = 16 * 1024
MIN_COLUMN_BYTES = 256
"""A column of a tile has so many, so that look-back's 8 bytes for it hardly add traffic."""
MAX_STAGED_ITEMS = 48
"""With more elements in each thread, a multiprocessor would hold fewer than three blocks."""


def _vector(p: Lines) -> int:
    return min(VECTOR_BYTES // p.itemsize, MAX_WIDTH)


def _serial(p: Lines, tile: int | None = None, in_chunks: bool = False) -> Config:
    """Each thread has lines of its own, and loads a few rows ahead."""
    width = math.gcd(p.inner.multiple, _vector(p))
    if p.inner.is_static and p.inner.size <= _vector(p):
        width = p.inner.size
    run = tile or min(8 if width == 1 else 4, power_of_two(p.length.size))
    f = Config(threads=MIN_THREADS, width=width, run=run)
    return _on_a_processor(f, p, in_chunks) if p.target.software and not tile else f


def _on_a_processor(f: Config, p: Lines, in_chunks: bool) -> Config:
    """A core runs a few threads at a time down their whole lines, and misses its cache at each row.

    So a thread takes a whole cache line of columns, if that leaves work for two cores.
    """
    pieces = ceil_div(p.length.size, 64) if in_chunks else 1
    lines = p.outer.size * p.inner.size * pieces
    width = min(SOFTWARE_WIDTH * 4 // max(p.value_size, 4), power_of_two(lines // (2 * SIMD_LANES)))
    if p.inner.is_static and p.inner.size <= width:
        width = p.inner.size
    if width > f.width and p.inner.size >= width:
        f = replace(f, width=width, run=1 if width >= MAX_WIDTH else f.run)
    blocks = p.target.cores * SIMD_LANES
    return replace(
        f, threads=min(SIMD_LANES * power_of_two(p.strips(f) * pieces // blocks), MIN_THREADS)
    )


def _is_slab(p: Lines) -> bool:
    """Whether rows are too short and odd for vectors, though a run of whole rows is contiguous."""
    vector = _vector(p) if p.target.has_warps else min(_vector(p), 4)
    return p.inner.is_static and 1 < p.inner.size <= MAX_SLAB_COLUMNS and p.inner.size % vector != 0


def _is_skewed(p: Lines) -> bool:
    """Whether rows are too odd for vectors, and too long for a tile to have them whole."""
    is_odd = p.inner.multiple % _vector(p) != 0
    return is_odd and p.inner.size > MAX_SLAB_COLUMNS and p.target.has_warps


def _planes_per_block(p: Lines) -> int:
    """How many planes to stage at once, if they are so small that none fills whole vectors."""
    size = p.length.size * p.inner.size * max(p.itemsize, p.value_size)
    is_small = p.length.is_static and p.inner.is_static and size * p.sector <= 2 * SLAB_BYTES
    is_awkward = (_is_slab(p) or (p.is_ragged and p.inner.is_one)) and not p.crossed
    if not (is_small and is_awkward and p.target.has_warps and p.outer.size >= 8 * p.sector):
        return 0
    return ceil_div(SLAB_BYTES // 2, size * p.sector) * p.sector


def _shared_out(
    p: Lines, tile: int | None = None, whole_block: bool = False, may_stage: bool = True
) -> Config:
    """Teams of up to a block. With `whole_block`, or a slab to stage, a block is one team."""
    if may_stage and not tile and (f := _unflattened(p) or _in_runs(p)):
        return f
    if p.crossed:
        f, steps = _crossed(p)
    elif p.inner.is_one:
        f, steps = _along_a_line(p, whole_block)
    elif _is_slab(p) and may_stage:
        f, steps = _through_a_slab(p)
    elif _is_skewed(p) and may_stage:
        f, steps = _over_skewed_rows(p)
    else:
        f, steps = _across_columns(p)
    # A step is one more vector for each thread of a warp.
    positions = tile or p.length.size + f.align - 1
    if not (whole_block or f.is_staged):
        f = replace(f, lanes=min(f.lanes, power_of_two(ceil_div(positions, f.run))))
    needed = ceil_div(positions, f.span)
    most_warps = max(THREADS // f.team_size, 1)
    if whole_block:
        room = min(MAX_TILE_BYTES, p.target.max_shared_bytes * 3 // 4 if f.is_staged else math.inf)
        wanted = MIN_COLUMN_BYTES // (p.itemsize if p.itemsize < 4 else p.value_size)
        columns = p.inner.size if f.staging == "slab" else f.columns
        rows = int(min(wanted, room // columns // p.value_size))
        most = MAX_STAGED_ITEMS if f.is_staged else MAX_ITEMS // f.width
        steps = max(steps, min(rows // (most_warps * f.span), most))
    warps = min(most_warps, ceil_div(needed, steps))
    if whole_block:  # Look-back needs a thread for each column.
        warps = max(warps, ceil_div(f.width, f.lanes))
    steps = ceil_div(needed, warps) if tile else min(steps, ceil_div(needed, warps))
    f = replace(f, warps=warps)
    # Steps along a run cost no shuffles, but then a warp's access has gaps.
    fills_sectors = p.inner.multiple % p.sector == 0 and f.staging != "slab"
    if f.lanes == 1 or fills_sectors or not p.target.has_warps:
        f = replace(f, run=f.run * steps)
    else:
        f = replace(f, rounds=steps)
    teams = 1 if whole_block or f.is_staged else ceil_div(MIN_THREADS, f.team_size)
    return _in_teams(f, teams)


def _along_a_line(p: Lines, looks_back: bool) -> tuple[Config, int]:
    tiles = p.outer.size * p.length.size // (THREADS * LONG_LINE_VECTORS * _vector(p))
    is_long = looks_back and p.target.has_warps and tiles >= 4 * p.target.cores
    steps = LONG_LINE_VECTORS if is_long and p.itemsize >= 4 else LINE_VECTORS
    if p.is_ragged and p.length.size * p.itemsize >= 1024:
        return Config(lanes=WARP_SIZE, run=_vector(p), align=p.sector), LINE_VECTORS
    run = _vector(p) if p.outer.is_one else math.gcd(p.length.multiple, _vector(p))
    return Config(lanes=WARP_SIZE, run=run), steps


def _in_runs(p: Lines) -> Config | None:
    """Each thread scans a run of whole rows, which it gets by way of shared memory.

    A warp's scan takes shuffles for each word of a row, so with several that is the cheaper way.
    """
    row = p.inner.size * max(p.value_size, 4)
    if not p.inner.is_static or p.crossed or p.target.software:
        return None
    align = p.sector if p.is_ragged else 1
    if p.target.has_warps:
        run = _odd(min(PLANE_BYTES, p.target.max_shared_bytes // 2 // THREADS) // row)
        least = run * (WARP_SIZE if p.inner.size > 1 else THREADS)
        if not 4 < row < SECTOR_BYTES or p.length.size < least:
            return None
        tiles = ceil_div(p.length.size + align - 1, THREADS * run)
    else:  # Without shuffles a thread's run must be long, and only so can its loads coalesce.
        if row > VECTOR_BYTES or p.length.size * row <= WARP_SIZE * VECTOR_BYTES:
            return None
        room = p.target.max_shared_bytes * 3 // 4 // row
        tiles = ceil_div(p.length.size + align - 1, room - room % (WARP_SIZE * 5))
        run = _odd(max(ceil_div(p.length.size + align - 1, tiles * THREADS), 4) + 1)
    warps = ceil_div(p.length.size + align - 1, tiles * WARP_SIZE * run)
    f = Config(warps=warps, lanes=WARP_SIZE, run=run, width=p.inner.size)
    return _in_teams(replace(f, align=align, staging="slab"), 1)


def _odd(most: int) -> int:
    """Threads that are an odd number of rows apart use different banks."""
    return most - (most + 1) % 2


def _unflattened(p: Lines) -> Config | None:
    """A tile takes enough whole columns of the matrix to fill sectors, and is loaded by rows."""
    room = min(PLANE_BYTES * THREADS, p.target.max_shared_bytes // 2) // max(p.value_size, 4)
    if p.target.software or not 0 < (period := p.flattened * p.sector) <= room:
        return None
    run = math.gcd(period, _vector(p))
    rounds = ceil_div(
        min(room // period, ceil_div(p.length.size, period), 4) * period, THREADS * run
    )
    f = Config(warps=THREADS // WARP_SIZE, lanes=WARP_SIZE, rounds=rounds, run=run)
    return _in_teams(replace(f, staging="unflattened"), 1)


def _through_a_slab(p: Lines) -> tuple[Config, int]:
    across = power_of_two(p.inner.size)
    f = Config(lanes=ceil_div(WARP_SIZE, across), across=across, staging="slab")
    room = min(SLAB_BYTES, p.target.max_shared_bytes // 2)
    steps = room // max(p.value_size, 4) // THREADS
    return replace(f, align=p.sector if p.is_ragged else 1), max(steps, 1)


def _over_skewed_rows(p: Lines) -> tuple[Config, int]:
    # Wide values take half the columns, or a tile would have too few rows to pay for its statuses.
    strips = ceil_div(p.inner.size, MAX_SLAB_COLUMNS // (2 if p.itemsize > 4 else 1))
    across = round_up(ceil_div(p.inner.size, strips), WARP_SIZE)
    return Config(across=across, staging="rotated"), 16


def _crossed(p: Lines) -> tuple[Config, int]:
    steps = p.target.max_shared_bytes // 2 // max(p.value_size, 4) // THREADS
    return Config(across=WARP_SIZE, staging=p.crossed), min(steps, 8)


def _across_columns(p: Lines) -> tuple[Config, int]:
    # Without shuffles, each of a thread's columns takes a word of shared memory.
    width = math.gcd(p.inner.multiple, _vector(p) if p.target.has_warps else min(_vector(p), 4))
    # Rows of 128 bytes are enough where they are aligned, and leave lanes to go along the scan.
    is_aligned = p.inner.multiple % p.sector == 0 and p.target.has_warps
    across = min(
        power_of_two(ceil_div(p.inner.size, width)),
        8 if is_aligned else min(WARP_SIZE, MAX_SLAB_COLUMNS // width),
    )
    steps = min(max(PLANE_BYTES // max(p.value_size, 4) // width, 1), 16)
    return Config(lanes=WARP_SIZE // across, across=across, width=width), steps


# Persistent kernels

MAX_WORDS = 64
"""The 32-bit registers in which a thread may keep its part of a line."""
MAX_BLOCK_WORDS = 24 * 1024
"""The same for a block. Of a multiprocessor's 65,536, a softmax that holds half of them spills."""
SOFTWARE_WORDS = 128
"""A CPU spills to its cache, which is cheaper than a meeting for each column or short row."""
GOOD_WORDS, GOOD_THREADS = 32, 512
"""Within these, a multiprocessor holds several blocks, whose loads and stores overlap."""
SPARE_SHARED_BYTES = 2048
"""The shared memory that is kept free for the totals of warps."""
MAX_LONE_BYTES = 64 * 1024
"""One block gets through so many bytes in less time than further launches would take."""
MAX_STAGED_ROW_BYTES = 2048
"""Up to this size, odd rows are moved together, as one run of memory."""


def against_persistence(p: Lines, kept: Room) -> str:
    """Why `segment` should cut a chain."""
    if p.length.size == UNBOUNDED:
        return (
            "it is needed all along its line, whose length is not known yet. A call gets a "
            "specialization for its size, which can keep lines on the chip"
        )
    if not p.has_scans or stays_on_chip(p, kept):  # Reductions can read a line again instead.
        return ""
    return f"it is needed {_against_one_block(p, kept)}"


def stays_on_chip(p: Lines, kept: Room) -> bool:
    return not _against_one_block(p, kept) or bool(_in_a_cluster(p, kept))


def _against_one_block(p: Lines, kept: Room) -> str:
    line = f"all along a line of {p.length.size:,} elements"
    if not (f := _whole_lines(p, kept)):
        *_, narrowest = _vectors(p, may_stage=True)
        size = p.length.size * narrowest.columns * (kept.size + p.exchanged)
        columns = f" for {narrowest.columns} neighbouring lines" if narrowest.columns > 1 else ""
        return (
            f"{line}, and {show_bytes(size)}{columns} fit neither a block's registers nor its "
            "shared memory"
        )
    blocks = ceil_div(p.strips(f), f.teams)
    if 2 * blocks < p.target.cores and p.length.size * f.columns * p.itemsize > MAX_LONE_BYTES:
        return (
            f"{line}, and the lines are too few to fill the device: they make "
            f"{counted(blocks, 'block')} for {p.target.cores} multiprocessors"
        )
    return ""


def _for_persistent(p: Lines, asked: Asked) -> Choice:
    """A line goes to one block if it can, else to a cluster, and else it is read again."""
    order = asked.get("order", "memory" if p.in_memory_order else "logical")
    seen = p.in_memory_order if order == "memory" and p.in_memory_order else p
    name, remarks = asked.get("strategy"), []
    if not name and "held" not in asked and p.turns == 1:
        # The least that a block can hold: the scans' results, or else the largest input.
        *_, least = (h for x, h in p.holdings.items() if x != "nothing" or len(p.holdings) < 3)
        if reason := _against_one_block(seen, least().room):
            remarks.append(f"One block cannot hold a line: totals are needed {reason}.")
            name = "cluster" if _in_a_cluster(seen, least().room) else None
            name = name or (None if p.has_scans else "multi_pass")
    if name == "multi_pass":
        f = _in_teams(_shared_out(seen, asked.get("tile"), may_stage=False), 1)
        chunks = max(_chunks_to_read_again(seen, f), 2 if "strategy" in asked else 1)
        f = replace(f, held="nothing", order=order, strategy="persistent")
        f = replace(f, strategy=name, chunks=chunks) if chunks > 1 else f
        return Choice(f, "", remarks)
    return Choice(_on_the_chip(p, asked, name or "persistent"), "", remarks)


def _on_the_chip(p: Lines, asked: Asked, strategy: str) -> Config:
    """Holding only what was read is worth computing again, if that then fits the registers."""
    views = {"memory": p.in_memory_order, "logical": p}
    may_stage = asked.get("staging") != "none" and not asked.get("tile") and p.turns == 1
    fit = _in_a_cluster if strategy == "cluster" else partial(_whole_lines, may_stage=may_stage)
    for order, seen in views.items():
        if not seen or asked.get("order", order) != order:
            continue
        names = [asked["held"]] if "held" in asked else p.holdings
        tried = ((x, fit(seen, p.holdings[x]().room)) for x in names)
        fitting = [
            replace(f, held=x) for x, f in itertools.islice((it for it in tried if it[1]), 2) if f
        ]
        keeping = [f for f in fitting if f.held != "nothing" or strategy == "persistent"]
        if fitting:
            f = next(filter(seen.holds_whole_lines, keeping), fitting[0])
            break
    else:  # Nothing fits, and the objection to this will say why.
        seen, order, f = p, "logical", _in_teams(Config(held=asked.get("held", "nothing")), 1)
        f = replace(f, chunks=p.target.max_cluster if strategy == "cluster" else 0)
    if tile := asked.get("tile"):
        f = _with_tile(f, tile)
        f = _in_teams(f, 1) if f.chunks else f
        f = f if "held" in asked else holding_what_fits(f, seen)
    return _for_its_lines(replace(f, strategy=strategy, order=order), seen)


def _in_a_cluster(p: Lines, kept: Room) -> Config | None:
    """A cluster of the fewest blocks that fill the device and need only a few registers each."""
    found = None
    for size in (n for n in (2, 4, 8) if p.can_be_a_cluster):
        f = _whole_lines(p.chunk(size), kept, may_stage=False)
        if f and (found := replace(_in_teams(f, 1), chunks=size)):
            is_light = p.holds_whole_lines(found) and f.threads <= GOOD_THREADS
            if is_light and p.strips(f) * size >= p.target.cores:
                break
    return found if found and (p.holds_whole_lines(found) or not p.has_scans) else None


def _chunks_to_read_again(p: Lines, f: Config) -> int:
    """Each block combines all chunks' totals, so the chunks must be fewer than its elements."""
    if p.strips(f) >= 2 * p.target.cores:
        return 1
    tiles = ceil_div(p.length.size, f.span)
    most = min(
        ceil_div(BLOCKS_PER_CORE * p.target.cores, p.strips(f)), math.isqrt(p.length.size) // 4
    )
    return ceil_div(tiles, ceil_div(tiles, max(min(most, tiles), 1)))


def _with_tile(f: Config, tile: int) -> Config:
    run = math.gcd(f.run, MAX_WIDTH, power_of_two(tile))
    lanes = min(f.lanes, power_of_two(ceil_div(tile, run)))
    warps = min(f.warps, ceil_div(tile, lanes * run))
    f = replace(f, run=run, lanes=lanes, warps=warps, rounds=ceil_div(tile, warps * lanes * run))
    return _in_teams(f, ceil_div(MIN_THREADS, f.team_size))


def waiting_bytes(f: Config, p: Lines, kept: Room) -> int:
    """The shared memory in which a block's lines wait, between phases or for other threads."""
    each = p.exchanged + (0 if p.holds_whole_lines(f) else kept.size)
    return round_up(p.share(f), f.span) * f.columns * each * f.teams


def _fits_on_chip(f: Config, p: Lines, kept: Room) -> bool:
    return waiting_bytes(f, p, kept) <= p.target.max_shared_bytes - SPARE_SHARED_BYTES


def holding_what_fits(f: Config, p: Lines) -> Config:
    fitting = (name for name, holding in p.holdings.items() if _fits_on_chip(f, p, holding().room))
    return replace(f, held=next(fitting, "nothing"))


def holding_by_hand(p: Lines, tiles: Tiles) -> str:
    """What there is room to keep, with a user's loops."""
    size = math.prod(static(extent) or 1 for extent in tiles.shape)
    span = static(tiles.shape[tiles.axis]) or 1
    return holding_what_fits(Config(threads=1, run=span, width=size // span), p).held


def _whole_lines(p: Lines, kept: Room, may_stage: bool = True) -> Config | None:
    """A tile of whole lines in registers, or else one that walks along lines in shared memory."""
    words = kept.words or 1
    for vector in _vectors(p, may_stage):
        positions = p.length.size + vector.align - 1
        if positions * vector.columns * words <= GOOD_WORDS * THREADS:
            break
    f = _over_whole_lines(p, vector, positions, words, math.inf)
    if f.items * words > min(_most_words(p), MAX_BLOCK_WORDS // f.team_size):
        f = _over_whole_lines(p, vector, positions, words, GOOD_WORDS // 2)
    while not _fits_on_chip(f, p, kept) and f.teams > 1 and not p.target.has_warps:
        f = _in_teams(f, f.teams // 2)
    return f if _fits_on_chip(f, p, kept) else None


def _most_words(p: Lines) -> int:
    is_spared = not p.inner.is_one or p.length.size <= SOFTWARE_WORDS
    return SOFTWARE_WORDS if p.target.software and is_spared else MAX_WORDS


def _are_staged(p: Lines) -> bool:
    """Whether lines are too odd for vectors, and so small that a block moves many in one run."""
    if p.inner.is_one:
        is_odd, most = p.length.multiple % p.sector != 0, MAX_STAGED_ROW_BYTES
    else:
        is_odd = p.inner.multiple % _vector(p) != 0
        most = min(MAX_TILE_BYTES, p.target.max_shared_bytes // 4)
    is_small = p.length.size * p.inner.size * p.itemsize <= most and p.inner.size <= 8 * WARP_SIZE
    is_static = p.length.is_static and p.inner.is_static
    are_many = p.length.size > 1 and not p.outer.is_one
    return is_odd and is_small and is_static and are_many and p.target.has_warps


def _vectors(p: Lines, may_stage: bool) -> Iterator[Config]:
    """What one warp moves with an access, from the most columns to the fewest."""
    if may_stage and _are_staged(p):
        across = min(power_of_two(p.inner.size), WARP_SIZE)
        yield Config(across=across, width=ceil_div(p.inner.size, across), staging="slab")
    elif p.inner.is_one:
        is_skewed = p.is_ragged and p.length.size >= 8 * p.sector
        is_skewed &= p.may_skew and not p.target.software
        run = _vector(p) if is_skewed or p.outer.is_one else math.gcd(p.length.multiple, _vector(p))
        yield Config(run=min(run, power_of_two(p.length.size)), align=p.sector if is_skewed else 1)
    else:
        width = math.gcd(p.inner.multiple, _vector(p))
        for size in ROW_BYTES, ROW_BYTES // 2, SECTOR_BYTES:
            columns = min(size // p.itemsize, power_of_two(p.inner.size))
            yield Config(across=min(ceil_div(columns, width), WARP_SIZE), width=width)


def _over_whole_lines(p: Lines, f: Config, positions: int, words: int, most_words: float) -> Config:
    """Choose threads so that each has a few vectors. A block has several short lines."""
    vectors, words = ceil_div(positions, f.run), f.items * words
    each = max(min(GOOD_WORDS // words, max(LINE_VECTORS, 8 // f.items)), 1)
    fill_a_row = min(ceil_div(ROW_BYTES, f.items * f.across * p.itemsize), vectors)
    if p.target.software:  # Few threads with long runs, since meeting is what costs there.
        each, fill_a_row = max(_most_words(p) // words, 1), 1
    wanted = ceil_div(vectors, each)
    lanes = min(power_of_two(max(wanted, 1 if f.is_staged else fill_a_row)), WARP_SIZE // f.across)
    needed = ceil_div(vectors, max(GOOD_WORDS // words, 1)) * f.across
    threads = min(max(GOOD_THREADS, round_up(needed, WARP_SIZE)), p.target.max_threads)
    warps = min(ceil_div(wanted, lanes), threads // WARP_SIZE)
    steps = int(max(min(ceil_div(vectors, lanes * warps), most_words / words), 1))
    tiles = ceil_div(vectors, lanes * warps * steps)
    f = replace(f, lanes=lanes, warps=ceil_div(vectors, lanes * steps * tiles))
    # Steps along a run cost a scan no shuffles, but then a warp's access may have gaps.
    is_run = lanes == 1 or p.inner.multiple % p.sector == 0 or p.target.software
    f = replace(f, run=f.run * steps) if is_run else replace(f, rounds=steps)
    teams = ceil_div(MIN_THREADS, f.team_size)
    if f.is_staged and p.inner.is_one:
        # With so many rows, each block's run starts on a sector, or at least on a vector.
        fitting = (n for n in (p.sector, _vector(p)) if n * f.team_size <= GOOD_THREADS)
        teams = max(teams, next(fitting, 0))
    return _in_teams(f, teams)


MIN_TURNS, MIN_FOLDED_ROWS = 16, 1024
"""With fewer rows to a group, its partial totals would add a tenth to the traffic. Fewer rows in
all stay in the cache."""


def rows_for_each_total(rows: int, columns: int, words: int, target: Target) -> int:
    """How many rows a block should combine, if it keeps `words` for each column. 0 is none."""
    fits = columns * words <= min(MAX_BLOCK_WORDS, MAX_WORDS * target.max_threads)
    # On a software adapter, the barriers of each turn cost more than a second read.
    if not fits or rows < MIN_FOLDED_ROWS or columns < WARP_SIZE or target.software:
        return 0
    return max(MIN_TURNS, ceil_div(rows, BLOCKS_PER_CORE * max(target.cores, 32)))


# Loops


def against_long_loops(trips: int, f: Config, target: Target) -> str:
    """Mesa's software adapter silently ends a thread's loops after 65,535 trips in all.

    0 stands for a number that is not static.
    """
    each = 2 if f.strategy == "pointwise" else 8 * f.items + 64
    is_too_long = target.software and not 0 < trips * each < 2**15
    return "a software adapter may not let a thread make so many trips" if is_too_long else ""


# Matrix products

SIDE, RUN, DEPTH = 64, 4, 16
"""A block's tile is 64 x 64 and a thread's 4 x 4. The sum goes 16 terms at a time."""
MIN_PRODUCT_THREADS = 64
MAX_LONE_DEPTH = 4096
"""A longer sum with few tiles is left to a reduction's schedule, which cuts it into chunks."""
MAX_PRODUCTS = 2
"""The most products in one kernel: a gate's and its value's, for example."""
MAX_HEAD = 256
MIN_ROWS, MIN_DEPTH = 16, 4
"""With fewer rows or terms in a tile of whole rows, the right factor would be loaded too often."""


def _is_worth_tiling(p: Product) -> bool:
    are_few = 4 * _tiles(p) < p.target.cores and p.depth > MAX_LONE_DEPTH
    return min(p.rows, p.columns) > 1 and not are_few


def _tiles(p: Product) -> int:
    return p.batch * ceil_div(p.rows, SIDE) * ceil_div(p.columns, SIDE)


def _for_product(p: Product, asked: Asked) -> Choice:
    fastest = "tensor_cores" if p.suits_tensor_cores else "product"
    strategy = asked.get("strategy") or (
        fastest if _is_worth_tiling(p) or not p.as_reduction else ""
    )
    if p.as_reduction and strategy not in PRODUCTS:
        return _for_reduction(p.as_reduction, asked)
    if isinstance(p, Attention):
        f = _attention_by_warps(p) if strategy == "tensor_cores" else _attention_by_threads(p)
    elif strategy == "tensor_cores":
        f = _warp_tiles(p)
    else:
        f = _product_tile(p) if p.as_reduction else _tile_of_whole_rows(p)
    return Choice(replace(f, tile_depth=asked.get("tile") or f.tile_depth))


def factor_bytes(f: Config, p: Product) -> int:
    """The shared memory that a block's factors take."""
    size = p.value_size // 2 if f.strategy == "tensor_cores" else p.value_size
    if not isinstance(p, Attention):
        return (f.tile_rows + f.tile_columns) * f.tile_depth * f.stages * size
    elements = f.tile_rows * p.head + (p.head + f.tile_columns) * f.tile_depth * f.stages
    if f.strategy == "tensor_cores":
        return elements * 2
    # The weights, the padding of the keys, and each thread's part of its rows' totals.
    return (elements + f.tile_rows * (f.tile_depth + f.across) + p.head * f.tile_depth // 32) * size


def _warp_tiles(p: Product) -> Config:
    """Four warps of 64 x 64 if there are blocks enough, as in CUTLASS, and else of 32 x 32."""
    is_large = _tiles(p) >= 4 * p.target.cores
    rows, columns = (
        min(power_of_two(n), SIDE * (2 if is_large else 1)) for n in (p.rows, p.columns)
    )
    columns //= p.value_size // 4 if is_large else 1
    rows, columns = max(rows, STEP), round_up(p.columns if p.needs_whole_rows else columns, STEP)
    if p.needs_whole_rows:
        across = min(power_of_two(ceil_div(columns * p.value_size, 4 * 2 * SIDE)), 8)
        warps = Warps(min(max(4 // across, 1), rows // STEP), across)
        rows, columns = warps.down * STEP, round_up(columns, across * STEP)
    else:
        warps = warps_for((Const(rows), Const(columns)), MIN_THREADS, whole_rows=False)
    f = Config("tensor_cores", math.prod(warps) * WARP_SIZE, warps.across)
    f = replace(f, tile_rows=rows, tile_columns=columns, tile_depth=STEP * (1 + (p.depth > STEP)))
    return _with_stages(f, p, 3)


def _with_stages(f: Config, p: Product, most: int) -> Config:
    fitting = (n for n in range(most, 1, -1) if _fits(replace(f, stages=n), p))
    return replace(
        f, stages=min(next(fitting, 1), ceil_div(p.depth, f.tile_depth)) if p.can_prefetch else 1
    )


def _fits(f: Config, p: Product) -> bool:
    return factor_bytes(f, p) + 64 <= min(p.target.max_shared_bytes, 2 * MAX_TILE_BYTES)


def _attention_by_warps(p: Attention) -> Config:
    """As in FlashAttention-2: each warp has queries of its own, and needs no other's results."""
    columns = round_up(min(p.columns, 2 * SIDE), STEP)
    is_large = p.batch * ceil_div(p.rows, 2 * SIDE) >= 2 * p.target.cores and not p.loads_a_mask
    down = min(power_of_two(ceil_div(p.rows, STEP)), 4)
    rows = down * STEP * (2 if is_large and max(columns, p.head) <= SIDE <= p.rows // 2 else 1)
    keys = min(power_of_two(round_up(p.depth, STEP)), SIDE)
    f = Config(
        "tensor_cores", down * WARP_SIZE, tile_rows=rows, tile_columns=columns, tile_depth=keys
    )
    return _with_stages(f, p, 2)


def _attention_by_threads(p: Attention) -> Config:
    rows, keys = min(max(power_of_two(p.rows), 2), SIDE), min(power_of_two(p.depth), SIDE // 2)
    while True:
        across = min(keys, DEPTH)
        width = min(RUN, power_of_two(ceil_div(p.columns, across)))
        columns = round_up(min(p.columns, 2 * SIDE), across * width)
        f = Config("product", min(THREADS, rows * across), across=across, width=width)
        f = replace(f, tile_rows=rows, tile_columns=columns, tile_depth=keys)
        if _fits(f, p) or max(rows, keys) <= MIN_DEPTH:
            return f
        rows, keys = (rows // 2, keys) if rows > keys else (rows, keys // 2)


def against_attention(p: Attention) -> str:
    """Why a softmax and its two products should stay apart."""
    if not 0 < p.head <= MAX_HEAD or p.columns > MAX_HEAD:
        return f"a block holds whole queries, which must have a static length of {MAX_HEAD} or less"
    if p.rows < MIN_ROWS and p.batch < p.target.cores and p.depth > MAX_LONE_DEPTH:
        return (
            "so few queries would leave most of the device idle, unless their keys are shared out"
        )
    return "" if _fits(_attention_by_threads(p), p) else "no tile of queries fits shared memory"


def _product_tile(p: Product) -> Config:
    is_large = min(p.rows, p.columns) >= 2 * SIDE and _tiles(p) >= 4 * p.target.cores
    rounds = 2 if is_large and p.value_size <= 4 and p.target.has_warps else 1
    rows, columns = (min(power_of_two(n), SIDE * rounds) for n in (p.rows, p.columns))
    each = max(min(rows * columns // MIN_PRODUCT_THREADS, RUN * RUN), 1)
    width = min(each, RUN, columns)
    down, across = rows // (rounds * min(each // width, RUN, rows)), columns // (rounds * width)
    f = Config("product", down * across, across=across, width=width)
    return replace(
        f,
        tile_rows=rows,
        tile_columns=columns,
        tile_depth=depth_for(rows, columns, p, DEPTH // rounds),
    )


def _tile_of_whole_rows(p: Product) -> Config:
    """A row lies within one warp, so that its reductions take only shuffles."""
    width = min(RUN, power_of_two(p.columns))
    across = min(power_of_two(ceil_div(p.columns, width)), WARP_SIZE)
    columns = round_up(p.columns, across * width)
    words = columns // across * ceil_div(p.value_size, 4)
    each = max(min(SIDE * across // THREADS, power_of_two(MAX_WORDS // words + 1) // 2), 1)
    rows = min(THREADS // across * each, power_of_two(p.rows))
    f = Config("product", min(THREADS, rows * across), across=across, width=width)
    return replace(f, tile_rows=rows, tile_columns=columns, tile_depth=depth_for(rows, columns, p))


def depth_for(rows: int, columns: int, p: Product, most: int = DEPTH) -> int:
    room = min(p.target.max_shared_bytes // 2, MAX_TILE_BYTES)
    fitting = room // ((rows + columns) * p.value_size)
    return max(min(power_of_two(p.depth), most, power_of_two(fitting + 1) // 2), 1)


def against_whole_rows(p: Product) -> str:
    """Why `segment` should cut between a product and the scans or reductions of its rows."""
    if p.columns == UNBOUNDED:
        return "a block would have to hold whole rows of the product, whose length is not known yet"
    if not _is_worth_tiling(p):
        return "the product's sum is so long that it is spread over blocks"
    f = _tile_of_whole_rows(p)
    is_flat = f.tile_rows < min(MIN_ROWS, p.rows) or f.tile_depth < min(MIN_DEPTH, p.depth)
    if is_flat or f.tile_columns // f.across * ceil_div(p.value_size, 4) > MAX_WORDS:
        return f"this step needs whole rows of the product, and {p.columns:,} columns are too many"
    return ""


# Tiles of the tile language


def layout_for(shape: tuple[Expr, ...], threads: int) -> Domain:
    """A fragment's layout. Lanes lie along a row, for coalescing, and so do any spare warps.

    It depends on the shape alone, so fragments that meet in a forall or a copy agree.
    """
    rows, columns = (static(extent) or 0 for extent in (ONE, *shape)[-2:])
    vector = math.gcd(columns, 4)
    while vector > 1 and rows * columns < threads * vector:
        vector //= 2
    lanes = math.gcd(power_of_two(ceil_div(columns, vector)), WARP_SIZE, threads)
    groups = threads // lanes
    spare = min(groups // rows, ceil_div(columns, lanes * vector)) if lanes == WARP_SIZE else 1
    return by_rows(shape, threads, largest_divisor(groups, spare), lanes, vector)


def warps_for(shape: tuple[Expr, ...], threads: int, whole_rows: bool) -> Warps:
    """How warps share an accumulator. The squarer a warp's part, the less the warp loads."""
    rows, columns = (static(extent) or 1 for extent in shape)
    count = threads // WARP_SIZE
    grids = [Warps(a, b) for a in range(1, count + 1) for b in range(1, count // a + 1)]

    def cost(warps: Warps) -> tuple[int, ...]:
        down, across = ceil_div(rows, STEP * warps.down), ceil_div(columns, STEP * warps.across)
        return down * across, warps.across if whole_rows else down + across, math.prod(warps)

    return min((warps for warps in grids if count % math.prod(warps) == 0), key=cost)


def share_kept_apart(target: Target) -> float:
    """Reuse takes a barrier. Without shuffles there are many already, so a tiny tile has none."""
    return 0 if target.has_warps or target.software else 1 / 128


def room_for_results(grid: k.Grid, target: Target) -> int:
    """The bytes of shared memory that may go to staging results, even if no other tile is dead."""
    loops = find_all(grid.body, k.For)
    tiles = {x.buffer for x in all_accesses(grid.body) if x.buffer.space == "shared"}
    if any(tile.length.variables for tile in tiles):
        return 0
    taken = sum((static(tile.length) or 0) * tile.itemsize for tile in tiles)
    taken *= max((loop.stages for loop in loops), default=1)
    return max(min(target.max_shared_bytes - SPARE_SHARED_BYTES - taken, 64 * 1024), 0)


def in_shared_memory(outer: int, length: int, inner: int, threads: int, target: Target) -> Config:
    """The config for a scan of a shared tile. On either axis, a warp touches neighbouring words."""
    across = math.gcd(power_of_two(inner), WARP_SIZE, threads)
    lanes = min(WARP_SIZE // across, power_of_two(length)) if target.has_shuffles(threads) else 1
    groups, strips = threads // (lanes * across), outer * ceil_div(inner, across)
    # Threads that are left without a line of their own help along one, up to 16 to a line.
    spare = min(groups // strips, ceil_div(length, lanes), 16) if strips else 1
    warps = largest_divisor(groups, spare)
    steps = max(min(ceil_div(length, lanes * warps), 8), 1)
    rounds, run = (steps, 1) if lanes > 1 else (1, steps)
    return Config("", groups // warps * warps * lanes * across, warps, lanes, across, rounds, run)
