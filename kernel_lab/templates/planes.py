"""Rows or columns whose `[scan, inner]` planes are small, and fill no whole vectors."""

from __future__ import annotations

from kernel_lab import tile as T
from kernel_lab.ir.graph import KernelSchedule
from kernel_lab.templates.lines import Lines
from kernel_lab.templates.tilings import MIN_THREADS


def planes(lines: Lines, kernel: KernelSchedule) -> None:
    """Many planes together are one aligned run of memory. A block scans them as a shared tile."""
    size = kernel.planes * lines.length * lines.inner
    for block in T.grid(T.ceildiv(lines.outer, kernel.planes), threads=MIN_THREADS, sync="shared"):
        tile = T.shared((kernel.planes, lines.length, lines.inner), lines.stored)
        for n in T.forall(size):
            tile.flat[n] = lines.load(block * size + n)
        T.scan(tile, 1, lines.combine, lines.exclusive, lines.reverse)
        for n in T.forall(size):
            lines.store(block * size + n, tile.flat[n])
