"""`serial`: each thread walks lines of its own."""

from __future__ import annotations

from kernel_lab import tile as T
from kernel_lab.ir.graph import KernelSchedule
from kernel_lab.templates.lines import Lines
from kernel_lab.templates.moves import load_tile, store_tile
from kernel_lab.templates.parts import filled, thread_scan
from kernel_lab.templates.seats import count_strips, count_tiles, locate


def serial(lines: Lines, kernel: KernelSchedule) -> None:
    """Neighbouring threads take neighbouring columns, so a warp's accesses are coalesced.

    No thread waits for another, and sums are added in NumPy's order. But only as many threads work
    as there are columns.
    """
    t = kernel.tiling
    for block in T.grid(T.ceildiv(count_strips(lines, t), t.teams), threads=t.teams, sync="shared"):
        o, left = locate(lines, t, block * t.teams + T.thread_id())
        running = filled(lines, t.width, lines.neutral)
        for tile in range(count_tiles(lines, t)):
            items = load_tile(lines, t, o, left, tile)
            for c in T.unroll(t.width):
                running[c] = thread_scan(lines, items, c, 0, running[c])
            store_tile(lines, t, o, left, tile, items)
