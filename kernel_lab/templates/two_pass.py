"""`two_pass`: few long lines, where blocks may not wait for each other.

It reads the input twice, so it moves 1.5 times the floor. Its results repeat bit for bit.
"""

from __future__ import annotations

from kernel_lab import tile as T
from kernel_lab.ir.graph import KernelSchedule
from kernel_lab.templates.lines import Lines
from kernel_lab.templates.parts import walk
from kernel_lab.templates.reduce import chunk_of, fold_chunks
from kernel_lab.templates.rows_and_columns import whole_lines
from kernel_lab.templates.seats import count_strips, count_tiles, own_column


def two_pass(lines: Lines, kernel: KernelSchedule) -> None:
    """Reduce each chunk, scan the chunks' totals, then scan each chunk on from its prefix."""
    t = kernel.tiling
    totals = lines.over(fold_chunks(lines, kernel, lines.neutral), exclusive=True)
    whole_lines(totals, kernel.for_totals)
    share = T.ceildiv(count_tiles(lines, t), kernel.chunks)
    blocks = T.ceildiv(count_strips(lines, t) * kernel.chunks, t.teams)
    for block in T.grid(blocks, threads=t.threads, sync="shared"):
        o, left, chunk = chunk_of(lines, kernel, block)
        carry = T.local(t.width, lines.dtype)
        for c in T.unroll(t.width):
            carry[c] = (
                totals.load(o, chunk, own_column(t, left) + c) if chunk > 0 else lines.neutral
            )
        walk(lines, t, o, left, chunk * share, share, carry)
