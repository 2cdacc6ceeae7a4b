"""`rows` and `columns`: a team of threads walks whole lines, a tile at a time."""

from __future__ import annotations

from kernel_lab import tile as T
from kernel_lab.ir.graph import KernelSchedule
from kernel_lab.templates.lines import Lines
from kernel_lab.templates.parts import filled, walk
from kernel_lab.templates.seats import count_strips, count_tiles, locate, seat


def whole_lines(lines: Lines, kernel: KernelSchedule) -> None:
    """The two differ only in their tiling.

    For rows, part of a warp, a warp or a block lies along one line, with a vector in each lane.
    For columns, lanes lie across neighbouring lines, and warps along them.
    """
    t = kernel.tiling
    blocks = T.ceildiv(count_strips(lines, t), t.teams)
    for block in T.grid(blocks, threads=t.threads, sync="shared"):
        o, left = locate(lines, t, block * t.teams + seat(t).team)
        carry = filled(lines, t.width, lines.neutral)
        walk(lines, t, o, left, 0, count_tiles(lines, t), carry)
