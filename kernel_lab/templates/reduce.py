"""Reductions: a team combines each line, or each chunk of one if lines are few."""

from __future__ import annotations

from kernel_lab import tile as T
from kernel_lab.ir.graph import KernelSchedule
from kernel_lab.templates.lines import Array, Lines, Value
from kernel_lab.templates.parts import fold
from kernel_lab.templates.seats import count_strips, count_tiles, leads, locate, own_column, seat


def reduce(lines: Lines, kernel: KernelSchedule) -> None:
    if kernel.chunks == 1:
        fold_into(lines, kernel, lines, lines.identity)
    else:
        partial = lines.over(fold_chunks(lines, kernel, lines.identity))
        fold_into(partial, kernel.for_totals, lines, lines.identity)


def fold_chunks(lines: Lines, kernel: KernelSchedule, start: Value) -> Array:
    chunk_totals = T.temporary((lines.outer, kernel.chunks, lines.inner), lines.dtype)
    fold_into(lines, kernel, lines.over(chunk_totals), start)
    return chunk_totals


def fold_into(lines: Lines, kernel: KernelSchedule, results: Lines, start: Value) -> None:
    t = kernel.tiling
    share = T.ceildiv(count_tiles(lines, t), kernel.chunks)
    blocks = T.ceildiv(count_strips(lines, t) * kernel.chunks, t.teams)
    for block in T.grid(blocks, threads=t.threads, sync="shared"):
        o, left, chunk = chunk_of(lines, kernel, block)
        totals = fold(lines, t, o, left, chunk * share, share, start)
        if leads(t):
            for c in T.vectorized(t.width):
                results.store(o, chunk, own_column(t, left) + c, totals[c])


def chunk_of(lines: Lines, kernel: KernelSchedule, block: Value) -> tuple[Value, Value, Value]:
    """This team's outer index, its leftmost column, and the chunk. Columns count fastest."""
    t = kernel.tiling
    number = block * t.teams + seat(t).team
    side = T.ceildiv(lines.inner, t.columns)
    o, left = locate(lines, t, number // side // kernel.chunks * side + number % side)
    return o, left, number // side % kernel.chunks
