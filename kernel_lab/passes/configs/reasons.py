"""What `configure` tells the user about a config."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from kernel_lab.ir.config import Config
from kernel_lab.passes.configs.choosing import tile_size
from kernel_lab.passes.configs.defaults import Choice, factor_bytes
from kernel_lab.passes.configs.problems import (
    Attention,
    Lines,
    Pointwise,
    Problem,
    Product,
    as_seen_by,
)
from kernel_lab.support.formatting import counted, show_bytes
from kernel_lab.support.integers import ceil_div
from kernel_lab.target import WARP_SIZE

_STAGINGS = {
    "none": "each thread loads and stores its own elements, without shared memory",
    "slab": "a tile is moved as one run of memory, and then shared out in other pieces",
    "planes": "whole planes are moved as one run of memory, and scanned where they lie",
    "unflattened": "the line runs down a matrix's columns, so a tile is loaded by rows",
    "rotated": "rows are not aligned to sectors, so each row's thread-to-column map is rotated "
    "until every warp starts on one",
    "transposed load": "it is transposed too, so a tile is loaded along the scan",
    "transposed store": "it is transposed too, so a tile is stored along the scan",
}


def explained(
    name: str, choice: Choice, problem: Problem, asked: Mapping[str, Any]
) -> Iterator[str]:
    f = choice.config
    if isinstance(p := as_seen_by(f, problem), Lines) and f.by_hand is None:
        seen = ", ".join(str(p.loops.extent(role)) for role in p.loops.ROLES)
        yield f"{name} is seen as [outer, scan, inner] = [{seen}]."
    why = "it was asked for, and " if "strategy" in asked else ""
    yield f"{name} uses {f.strategy}: {why}{choice.reason or sharing(f, p)}."
    yield from choice.remarks
    if f.by_hand is not None or f.strategy in ("empty", "sweep"):
        return
    for knobs, reason in _reasons(f, p):
        if shown := [knob for knob in knobs.split() if knob in f.knobs]:
            marks = {knob: " (asked for)" if knob in asked else "" for knob in shown}
            yield f"{', '.join(f'{k}={getattr(f, k)}{marks[k]}' for k in shown)}: {reason}."
    if (tile := asked.get("tile")) and tile_size(f) != tile:
        yield f"The nearest tile that threads can share out has a size of {tile_size(f)}."


def sharing(f: Config, p: Problem) -> str:
    """What the strategy comes to, with these numbers."""
    if isinstance(p, Attention):
        return f"a block takes {f.tile_rows} queries through the keys, {f.tile_depth} at a time"
    if isinstance(p, Product):
        whole = "" if p.as_reduction else ", which have whole rows"
        return f"it is a matrix product, in tiles of {f.tile_rows} x {f.tile_columns}{whole}"
    assert isinstance(p, Lines)
    if p.kind == "persistent":
        phases = counted(len(p.holdings[f.held]().phases.all), "phase")
        threads = counted(f.warps * f.lanes, "thread")
        return {
            "persistent": f"a line is shared by {threads}, in {phases}",
            "cluster": f"{f.chunks} blocks hold a line, and exchange totals between {phases}",
            "multi_pass": f"{f.chunks} blocks share a line, with a launch for each of {phases}",
        }[f.strategy]
    tiles = ceil_div(p.length.size, f.span // p.period(f) * p.period(f))
    return {
        "serial": "each thread walks lines of its own, and waits for no other",
        "rows": f"the lines are contiguous rows, each shared by {counted(f.team_size, 'thread')}",
        "columns": f"lanes go across {counted(f.columns, 'column')}, and warps along the scan",
        "lookback": f"each line is cut into {counted(tiles, 'tile')}, with a block for each",
        "two_pass": f"each line is cut into {counted(f.chunks, 'chunk')}, worked on side by side",
    }[f.strategy]


def _reasons(f: Config, p: Problem) -> Iterator[tuple[str, str]]:
    """Knobs that belong together, with what they achieve."""
    if isinstance(p, Product):
        uses = f"{f.tile_columns} or {f.tile_rows}"
        yield "tile_rows tile_columns", f"an element of a factor is loaded once for {uses} uses"
        if f.strategy == "tensor_cores":
            each = f"{f.tile_rows * f.warps * WARP_SIZE // f.threads} x {f.tile_columns // f.warps}"
            yield "threads warps", f"each warp keeps {each} sums in its registers"
        else:
            each = f"{f.tile_rows * f.across // f.threads} x {f.tile_columns // f.across}"
            yield "threads across width", f"each thread keeps {each} sums in its registers"
        staged = show_bytes(factor_bytes(f, p))
        yield "tile_depth", f"the factors go through shared memory, and take {staged} there"
        yield "stages", f"copies start {counted(f.stages - 1, 'step')} of the sum ahead"
    elif isinstance(p, Pointwise):
        blocks = counted(ceil_div(p.size, tile_size(f)), "block")
        yield "threads across", f"that makes {blocks} for {p.target.cores} multiprocessors"
        yield (
            "rounds width",
            f"a thread has {show_bytes(f.items * p.itemsize)} of an array in flight",
        )
        yield "tile_rows tile_columns", "lanes go down a tile to load it, and across to store it"
        own = "a block adds up its own bins in shared memory, and then each is one global atomic"
        yield "staging", own if f.is_staged else "each value is an atomic on global memory"
        yield "repeats", "a value that a broadcast repeats is computed once, and stored many times"
    elif isinstance(p, Lines):
        yield from _for_lines(f, p)


def _for_lines(f: Config, p: Lines) -> Iterator[tuple[str, str]]:
    pieces = ceil_div(p.length.size, f.span) if f.strategy == "lookback" else f.chunks or 1
    blocks = (
        ceil_div(p.outer.size, f.planes) if f.planes else ceil_div(p.strips(f) * pieces, f.teams)
    )
    busy = f"that makes {counted(blocks, 'block')} for {p.target.cores} multiprocessors"
    yield "threads chunks planes", busy
    tile = f"{f.span:,} positions of {counted(f.columns, 'line')}"
    yield "warps lanes across", f"a tile has {tile}, and a block has {counted(f.teams, 'tile')}"
    yield (
        "rounds run width",
        f"a thread has {show_bytes(f.items * p.itemsize)} of an array in flight",
    )
    if f.align > 1:
        yield "align", "rows do not start at a sector's edge, so their tiles start early, at one"
    else:
        yield "align", "tiles start where their row does, even in the middle of a sector"
    yield "window", "so many earlier tiles are read in one round trip to memory"
    rest = "polls leave memory to the blocks that they wait for" if f.backoff else "no block sleeps"
    yield "delay backoff", rest
    yield "staging", _STAGINGS[f.staging]
    yield "order", f"lanes follow the {'memory' if f.order == 'memory' else 'axes'} of the input"
    if p.kind == "persistent":
        phases = p.holdings[f.held]().phases
        where = "registers" if p.holds_whole_lines(f) else "shared memory"
        kept = f"{' and '.join(phases.slots)} in {where}" if phases.slots else "nothing"
        text = f"between phases a block keeps {kept}"
        reads = [t.args[0] for phase in phases.all for t in phase.tensors if t.name in p.reads]
        again = (
            f", and {x} is read {reads.count(x)} times" for x in set(reads) if reads.count(x) > 1
        )
        yield "held", text + "".join(sorted(again))
