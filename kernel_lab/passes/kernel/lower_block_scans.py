from __future__ import annotations

from kernel_lab.frontend.tiles.statements import expand
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import THREAD, static
from kernel_lab.passes.building import LoopBuilder
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.expansion import expand_each
from kernel_lab.templates.block_scan import across_warps
from kernel_lab.templates.combiner import Combiner

MAX_WARP_BYTES = 16
"""For each thread, of the shared memory that stands in for a warp's shuffles."""


def lower_block_scans(module: k.Module, ctx: PassContext) -> k.Module:
    """Expand each scan or reduction among different warps. They meet in shared memory.

    Before:                                  After:
        T.block_scan(values, totals, 8)          part_totals[part] = values[0]
                                                 for other in T.unroll(8):
                                                     if other == part:
                                                         values[0] = so_far
                                                     so_far = so_far + part_totals[other]

    Warps are few, so adding them up in turn is quicker than a tree with a barrier for each level.
    """

    def goes_through_memory(scan: k.Stmt) -> bool:
        """Without shuffles so does a warp's scan, unless it has too many values for that."""
        if not isinstance(scan, k.ThreadScan):
            return False
        size = (static(scan.values.length) or 0) * ctx.target.stored_size(scan.values.itemsize)
        return not scan.is_in_a_warp or (ctx.target.kind != "cuda" and size <= MAX_WARP_BYTES)

    def lower(b: LoopBuilder, scan: k.ThreadScan, grid: k.Grid) -> None:
        parts, apart, slots = scan.threads, scan.stride // scan.copies, grid.threads // scan.copies
        part = THREAD // scan.stride % parts
        part = b.named("part", parts - 1 - part if scan.reverse else part)
        first = b.named("first", THREAD // (parts * scan.stride) * parts * apart + THREAD % apart)
        is_leader = b.named("is_leader", THREAD % scan.stride < apart)
        op, arrays = Combiner(scan.op, scan.values.dtype), (scan.values, scan.totals)
        expand(b, across_warps, op, *arrays, parts, slots, part, first, apart, is_leader)
        ctx.note(
            f"{parts} parts of the block write their {scan.values.name} to shared memory, as "
            "shuffles cannot reach from one to another, and each adds them up."
        )

    return expand_each(module, goes_through_memory, lower)
