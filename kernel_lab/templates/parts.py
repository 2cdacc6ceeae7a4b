"""The parts that the strategies share: a thread's scan, a warp's, a team's, and a carry."""

from __future__ import annotations

from kernel_lab import tile as T
from kernel_lab.ir.graph import Tiling
from kernel_lab.templates.lines import Array, Combiner, Lines, Value
from kernel_lab.templates.moves import load_tile, store_tile
from kernel_lab.templates.seats import seat


def filled(lines: Lines, count: int, value: Value) -> Array:
    array = T.local(count, lines.dtype)
    for c in T.unroll(count):
        array[c] = value
    return array


# Scans, from the smallest up


def thread_scan(lines: Lines, items: Array, c: Value, r: Value, running: Value) -> Value:
    """Scan one run in place, going on from `running`, and give where it ends."""
    total = T.var(running, lines.dtype)
    for step in T.unroll(items.shape[2]):
        item = items[c, r, step]
        if lines.exclusive:
            items[c, r, step] = total
        total = lines.combine(total, item)
        if not lines.exclusive:
            items[c, r, step] = total
    return total


def warp_scan(lines: Lines, t: Tiling, value: Value, backward: bool) -> tuple[Value, Value]:
    """What the lanes before this one come to, and what all do. Each level doubles the reach."""
    me = seat(t)
    lane = t.lanes - 1 - me.lane if backward else me.lane
    from_before = T.shuffle_down if backward else T.shuffle_up
    width = t.lanes * t.across
    upto = T.var(value, lines.dtype)
    for level in T.unroll(t.lanes.bit_length() - 1):
        earlier = from_before(upto, t.across << level, width)
        if lane >= 1 << level:
            upto = lines.combine(earlier, upto)
    before = from_before(upto, t.across, width)
    last = T.shuffle(upto, me.across if backward else width - t.across + me.across, width)
    return before if lane > 0 else lines.neutral, last


def team_scan(lines: Lines, t: Tiling, totals: Array, backward: bool) -> Array:
    """What the warps before this one come to. `totals` go in as a warp's, and come out as all's."""
    me = seat(t)
    warp = t.warps - 1 - me.warp if backward else me.warp
    slot = me.team * t.across + me.across
    (count,) = totals.shape
    before = filled(lines, count, lines.neutral)
    if t.warps > 1:
        warp_totals = T.shared((t.warps, count, t.teams * t.across), lines.dtype)
        if me.lane == 0:
            for c in T.unroll(count):
                warp_totals[warp, c, slot] = totals[c]
        for c in T.unroll(count):
            total = T.var(lines.neutral, lines.dtype)
            for other in T.unroll(t.warps):
                if other == warp:
                    before[c] = total
                total = lines.combine(total, warp_totals[other, c, slot])
            totals[c] = total
    return before


def tile_scan(lines: Lines, t: Tiling, items: Array, backward: bool = False) -> tuple[Array, Array]:
    """Scan `items` within each warp. Give what comes before the warp, and the tile's totals."""
    count, rounds, run = items.shape
    totals = filled(lines, count, lines.neutral)
    for c in T.unroll(count):
        for r in T.unroll(rounds):
            if t.lanes == 1:
                totals[c] = thread_scan(lines, items, c, r, totals[c])
            else:
                mine = thread_scan(lines, items, c, r, lines.neutral)
                lanes_before, all_lanes = warp_scan(lines, t, mine, backward)
                offset = lines.combine(totals[c], lanes_before)
                for step in T.unroll(run):
                    items[c, r, step] = lines.combine(offset, items[c, r, step])
                totals[c] = lines.combine(totals[c], all_lanes)
    return team_scan(lines, t, totals, backward), totals


def add_offsets(lines: Lines, items: Array, offsets: Array) -> None:
    """Put what came earlier on the left of every item."""
    count, rounds, run = items.shape
    for c in T.unroll(count):
        for r in T.unroll(rounds):
            for step in T.unroll(run):
                items[c, r, step] = lines.combine(offsets[c], items[c, r, step])


# Along a line


def walk(
    lines: Lines, t: Tiling, o: Value, left: Value, first: Value, count: Value, carry: Array
) -> None:
    """Scan `count` tiles one after another, each going on from the carry of the one before."""
    for n in range(count):
        items = load_tile(lines, t, o, left, first + n)
        if t.team_size == t.across:
            for c in T.unroll(t.width):
                for r in T.unroll(t.rounds):
                    carry[c] = thread_scan(lines, items, c, r, carry[c])
        else:
            offsets, totals = tile_scan(lines, t, items)
            for c in T.unroll(t.width):
                offsets[c] = lines.combine(carry[c], offsets[c])
                carry[c] = lines.combine(carry[c], totals[c])
            add_offsets(lines, items, offsets)
        store_tile(lines, t, o, left, first + n, items)


def fold(
    lines: Lines, t: Tiling, o: Value, left: Value, first: Value, count: Value, start: Value
) -> Array:
    """What `count` tiles come to. Threads meet only once, at the end."""
    totals = filled(lines, t.width, start)
    for n in range(count):
        items = load_tile(lines, t, o, left, first + n)
        for c in T.unroll(t.width):
            for r in T.unroll(t.rounds):
                for step in T.unroll(t.run):
                    totals[c] = lines.combine(totals[c], items[c, r, step])
    for c in T.unroll(t.width if t.lanes > 1 else 0):
        totals[c] = warp_fold(lines, totals[c], t.lanes, t.across)
    team_scan(lines, t, totals, False)
    return totals


def warp_fold(lines: Combiner, value: Value, lanes: int, across: int) -> Value:
    """A butterfly, after which every lane has the total."""
    total = T.var(value, lines.dtype)
    for level in T.unroll(lanes.bit_length() - 1):
        total = lines.combine(total, T.shuffle_xor(total, across << level))
    return total
