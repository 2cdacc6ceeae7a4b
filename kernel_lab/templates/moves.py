"""A tile's way between memory and registers, on which every warp's access must fill its sectors.

A thread holds its share of a tile as `items[column, round, step]`. Mostly it fetches those itself.
Where those lie badly in memory, the threads fetch what lies well, and trade in shared memory.
"""

from __future__ import annotations

from kernel_lab import tile as T
from kernel_lab.ir.graph import Tiling
from kernel_lab.templates.lines import Array, Lines, Value
from kernel_lab.templates.seats import own_column, place, seat, tile_start


def load_tile(lines: Lines, t: Tiling, o: Value, left: Value, tile: Value) -> Array:
    start, column = tile_start(lines, t, o, tile), own_column(t, left)
    items = T.local((t.width, t.rounds, t.run), lines.dtype)
    if t.staged:
        load_slab(lines, t, o, column, start, items)
    elif t.skew > 1:
        load_skewed(lines, t, o, left, start, items)
    elif t.crossed == "load":
        load_crossed(lines, t, o, left, start, items)
    else:
        for r in T.vectorized(t.rounds):
            for step in T.vectorized(t.run):
                for c in T.vectorized(t.width):
                    items[c, r, step] = lines.load(o, start + place(lines, t, r, step), column + c)
    return items


def store_tile(lines: Lines, t: Tiling, o: Value, left: Value, tile: Value, items: Array) -> None:
    start, column = tile_start(lines, t, o, tile), own_column(t, left)
    if t.staged:
        store_slab(lines, t, o, column, start, items)
    elif t.skew > 1:
        store_skewed(lines, t, o, left, start, items)
    elif t.crossed == "store":
        store_crossed(lines, t, o, left, start, items)
    else:
        for r in T.vectorized(t.rounds):
            for step in T.vectorized(t.run):
                for c in T.vectorized(t.width):
                    lines.store(o, start + place(lines, t, r, step), column + c, items[c, r, step])


# Short rows: a tile has them whole, so it is one slab of memory, and moves as vectors.


def load_slab(lines: Lines, t: Tiling, o: Value, column: Value, start: Value, items: Array) -> None:
    slab = T.shared((t.span, lines.inner), lines.stored)
    for n in T.forall(t.span * lines.inner):
        slab.flat[n] = lines.load(o, start * lines.inner + n)
    for r in T.vectorized(t.rounds):
        for step in T.vectorized(t.run):
            row = place(lines, t, r, step)
            items[0, r, step] = slab[row, column] if column < lines.inner else lines.neutral


def store_slab(
    lines: Lines, t: Tiling, o: Value, column: Value, start: Value, items: Array
) -> None:
    slab = T.shared((t.span, lines.inner), lines.stored)
    for r in T.vectorized(t.rounds):
        for step in T.vectorized(t.run):
            if column < lines.inner:
                slab[place(lines, t, r, step), column] = items[0, r, step]
    for n in T.forall(t.span * lines.inner):
        lines.store(o, start * lines.inner + n, slab.flat[n])


# Long rows: each starts at another place in a sector, and the threads turn round it to match.


def turned(lines: Lines, t: Tiling, o: Value, s: Value) -> Value:
    """The tile's column that this thread moves in row `s`. Each warp starts at a sector's edge."""
    mine = seat(t).across - (o * lines.length + s) * lines.inner % t.skew
    return mine + t.columns if mine < 0 else mine


def load_skewed(lines: Lines, t: Tiling, o: Value, left: Value, start: Value, items: Array) -> None:
    rows = T.shared((t.span, t.columns), lines.stored)
    for step in T.vectorized(t.run):
        row = place(lines, t, 0, step)
        mine = turned(lines, t, o, start + row)
        rows[row, mine] = lines.load(o, start + row, left + mine)
    for step in T.vectorized(t.run):
        items[0, 0, step] = rows[place(lines, t, 0, step), seat(t).across]


def store_skewed(
    lines: Lines, t: Tiling, o: Value, left: Value, start: Value, items: Array
) -> None:
    rows = T.shared((t.span, t.columns), lines.stored)
    for step in T.vectorized(t.run):
        rows[place(lines, t, 0, step), seat(t).across] = items[0, 0, step]
    for step in T.vectorized(t.run):
        row = place(lines, t, 0, step)
        mine = turned(lines, t, o, start + row)
        lines.store(o, start + row, left + mine, rows[row, mine])


# A fused transpose: on one side, neighbours in memory are along the scan and not across it.
# The tile's pitch is odd, so that walking across it meets no bank conflict.


def load_crossed(
    lines: Lines, t: Tiling, o: Value, left: Value, start: Value, items: Array
) -> None:
    columns = T.shared((t.columns, t.span | 1), lines.dtype)
    for c, row in T.forall(t.columns, t.span):
        columns[c, row] = lines.load(o, start + row, left + c)
    for step in T.vectorized(t.run):
        items[0, 0, step] = columns[seat(t).across, place(lines, t, 0, step)]


def store_crossed(
    lines: Lines, t: Tiling, o: Value, left: Value, start: Value, items: Array
) -> None:
    columns = T.shared((t.columns, t.span | 1), lines.dtype)
    for step in T.vectorized(t.run):
        columns[seat(t).across, place(lines, t, 0, step)] = items[0, 0, step]
    for c, row in T.forall(t.columns, t.span):
        lines.store(o, start + row, left + c, columns[c, row])
