"""What `T.scan` and `T.sum` become: the same parts as the strategies, within one block."""

from __future__ import annotations

from kernel_lab import tile as T
from kernel_lab.ir.graph import Tiling
from kernel_lab.templates.lines import Array, Combiner, Lines, Value
from kernel_lab.templates.parts import add_offsets, filled, tile_scan, walk, warp_fold
from kernel_lab.templates.seats import count_strips, count_tiles, locate, seat


def scan_shared(lines: Lines, t: Tiling) -> None:
    for turn in range(T.ceildiv(count_strips(lines, t), t.teams)):
        o, left = locate(lines, t, turn * t.teams + seat(t).team)
        carry = filled(lines, t.width, lines.neutral)
        walk(lines, t, o, left, 0, count_tiles(lines, t), carry)


def scan_registers(lines: Lines, t: Tiling, count: int) -> None:
    """Here `lines` is this thread's share of a fragment: `count` lines of rounds of runs."""
    items = T.local((count, t.rounds, t.run), lines.dtype)
    for c in T.unroll(count):
        for r in T.unroll(t.rounds):
            for step in T.unroll(t.run):
                items[c, r, step] = lines.read(c, r, step)
    offsets, _ = tile_scan(lines, t, items, lines.reverse)
    if t.warps > 1:
        add_offsets(lines, items, offsets)
    for c in T.unroll(count):
        for r in T.unroll(t.rounds):
            for step in T.unroll(t.run):
                lines.write(c, r, step, items[c, r, step])


def block_fold(lines: Combiner, value: Value, threads: int, lanes: int) -> Value:
    """Combine a value from each thread. Read from shared memory, the result is uniform."""
    mine = warp_fold(lines, value, lanes, 1) if lanes > 1 else value
    partial: Array = T.shared(threads // lanes, lines.dtype)
    if T.thread_id() % lanes == 0:
        partial[T.thread_id() // lanes] = mine
    total = T.var(lines.identity, lines.dtype)
    for n in range(threads // lanes):
        total = lines.combine(total, partial[n])
    return total
