"""Which strategy suits a scan or a reduction, from its extents and the target."""

from __future__ import annotations

from kernel_lab.errors import Error
from kernel_lab.ir.graph import KernelSchedule, Tiling
from kernel_lab.passes.context import Options
from kernel_lab.support.formatting import counted
from kernel_lab.support.integers import ceil_div
from kernel_lab.target import SECTOR_BYTES
from kernel_lab.templates import tilings
from kernel_lab.templates.tilings import Problem

# A GPU is busy when each multiprocessor has this many threads, or this many blocks.
THREADS_PER_CORE = 512
BLOCKS_PER_CORE = 8
MIN_TILES = 4
"""A line of fewer tiles is not worth spreading over blocks."""

# A software adapter has a few cores, and stops a thread's loops after 65,535 trips.
SOFTWARE_LINES = 512
SOFTWARE_WALK = 8192


def choose_scan(p: Problem, options: Options, is_exact: bool) -> tuple[KernelSchedule, str]:
    """`is_exact` says that the operator gives the same bits in any order."""
    must_repeat = options.deterministic and not is_exact
    if options.scan in (None, "transpose"):
        name, reason = _best(p, options.tile, must_repeat)
    else:
        name, reason = str(options.scan), "it was asked for"
    if options.scan in ("rows", "transpose", "naive_transpose") and not p.inner.is_one:
        needs = "the innermost axis" if name == "rows" else "canonicalize to add its transposes"
        raise Error(f"scan={options.scan!r} needs {needs}. Use 'columns', or leave scan= out.")
    if name == "lookback" and p.target.kind != "cuda":
        raise Error("WebGPU does not promise that blocks make progress together. Use 'two_pass'.")
    if name == "lookback" and must_repeat:
        raise Error("lookback adds floats in an order that varies. Use 'two_pass' to repeat bits.")
    if name == "naive_transpose":
        return KernelSchedule(
            "sweep"
        ), "the baseline sweeps up and down a tree, a launch for each level"
    if name == "serial":
        return KernelSchedule(name, _checked(tilings.solo(p, options.tile), options.tile)), reason
    if name in ("rows", "columns") and not options.tile and (planes := tilings.planes_per_block(p)):
        reason += f"; they are short and ragged, so a block scans {planes} in shared memory"
        return KernelSchedule(name, planes=planes), reason
    if name == "two_pass" and p.target.software and _suits_one_thread(p, options.tile):
        tiling = tilings.solo(p, options.tile)
    else:
        tiling = _checked(tilings.team(p, options.tile, name == "lookback"), options.tile)
    return KernelSchedule(name, tiling, _chunks(p, tiling) if name == "two_pass" else 1), reason


def _checked(tiling: Tiling, tile: int | None) -> Tiling:
    if (items := tilings.items(tiling)) > tilings.MAX_ITEMS:
        raise Error(
            f"tile={tile} would put {items} elements in each thread's registers. "
            f"Here the largest tile is {tiling.span * tilings.MAX_ITEMS // items}."
        )
    return tiling


def _suits_one_thread(p: Problem, tile: int | None) -> bool:
    return tilings.items(tilings.solo(p, tile)) <= tilings.MAX_ITEMS


def _best(p: Problem, tile: int | None, must_repeat: bool) -> tuple[str, str]:
    lines, length = p.outer.size * p.inner.size, p.length.size
    if p.target.software and _suits_one_thread(p, tile):
        is_spread = p.strips(tilings.solo(p)) >= 2 * tilings.MIN_THREADS  # Over several cores.
        if length <= (SOFTWARE_WALK if is_spread else SOFTWARE_LINES):
            return "serial", "barriers are dear on a software adapter, so a thread walks each line"
        return "two_pass", "the lines are few or long, so each thread walks a chunk of one"
    is_coalesced = p.inner.size * p.itemsize >= 4 * SECTOR_BYTES and not tilings.planes_per_block(p)
    trades = tilings.is_slab(p) or tilings.is_skewed(p) or p.crossed
    is_plenty = p.strips(tilings.solo(p, tile)) >= THREADS_PER_CORE * p.target.cores
    if is_coalesced and (is_plenty or length <= 8) and not trades and _suits_one_thread(p, tile):
        return "serial", f"{lines:,} columns keep the device busy with a thread for each few"
    tiling = tilings.team(p, tile)
    blocks, tiles = ceil_div(p.strips(tiling), tiling.teams), ceil_div(length, tiling.span)
    is_idle = blocks < p.target.cores <= blocks * tiles
    if is_idle or (blocks < BLOCKS_PER_CORE * p.target.cores and tiles >= MIN_TILES):
        few = f"whole lines would give only {counted(blocks, 'block')}"
        few += f" to {p.target.cores} multiprocessors"
        if p.target.kind != "cuda":
            return "two_pass", f"{few}, and on WebGPU blocks may not wait for each other"
        if must_repeat:
            return "two_pass", f"{few}, and look-back would not repeat bit for bit"
        tiles = ceil_div(length, tilings.team(p, tile, whole_block=True).span)
        return "lookback", f"{few}, so each line is cut into {counted(tiles, 'tile')}"
    if p.inner.is_one:
        return "rows", f"the lines are contiguous rows, and {tiling.team_size} threads share each"
    return "columns", f"lanes go across {tiling.columns} columns, and warps along the scan"


def choose_reduction(p: Problem) -> tuple[KernelSchedule, str]:
    tiling = tilings.solo(p) if p.target.software else tilings.team(p, may_stage=False)
    chunks = _chunks(p, tiling)
    if ceil_div(p.length.size, tiling.span) < MIN_TILES * 2 or (p.target.software and chunks < 8):
        chunks = 1 if p.length.size <= SOFTWARE_WALK or not p.target.software else chunks
    if chunks == 1:
        return KernelSchedule("reduce", tiling), f"a team of {tiling.team_size} combines each line"
    reason = f"the lines are few, so each is cut into {chunks} chunks, for a second launch"
    return KernelSchedule("reduce", tiling, chunks), reason


def _chunks(p: Problem, tiling: Tiling) -> int:
    """As many as fill the device, and no more than there are tiles."""
    tiles = ceil_div(p.length.size, tiling.span)
    if p.target.software:
        wanted = max(
            ceil_div(4 * SOFTWARE_LINES, p.strips(tiling)), ceil_div(p.length.size, SOFTWARE_WALK)
        )
        return min(wanted, ceil_div(p.length.size, 64))
    wanted = ceil_div(BLOCKS_PER_CORE * p.target.cores * tiling.teams, p.strips(tiling))
    return ceil_div(tiles, ceil_div(tiles, min(wanted, tiles)))
