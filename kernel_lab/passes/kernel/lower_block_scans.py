from __future__ import annotations

from kernel_lab.frontend.tiles.statements import expand
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import THREAD, static
from kernel_lab.passes.building import LoopBuilder
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.expansion import expand_each, operands_of
from kernel_lab.target import WARP_SIZE
from kernel_lab.templates.block_scan import across_warps

MAX_WARP_BYTES = 16
"""The most shared memory, for each thread, that stands in for a warp's shuffles."""


def lower_block_scans(module: k.Module, ctx: PassContext) -> k.Module:
    """Expand each scan or reduction among different warps. They meet in shared memory.

    Before:                                  After:
        T.block_scan(values, totals, 8)          group_totals[group] = values[0]
                                                 for other in T.unroll(8):
                                                     if other == group:
                                                         values[0] = so_far
                                                     so_far = so_far + group_totals[other]

    Warps are few, so combining them in turn is quicker than a tree with a barrier for each level.
    """

    def goes_through_memory(scan: k.Stmt) -> bool:
        """Without shuffles a warp's scan goes through memory too, unless it has too many values."""
        if not isinstance(scan, k.ThreadScan):
            return False
        stored = ctx.target.stored_size
        size = sum((static(x.length) or 0) * stored(x.itemsize) for x in k.components(scan.values))
        return not scan.is_in_a_warp or (not ctx.target.has_warps and size <= MAX_WARP_BYTES)

    def lower(b: LoopBuilder, scan: k.ThreadScan, grid: k.Grid) -> None:
        who = "warps" if ctx.target.has_warps and scan.stride == WARP_SIZE else "groups of threads"
        b.comment(f"The {who} combine their totals through shared memory.")
        groups, apart, slots = scan.threads, scan.stride // scan.copies, grid.threads // scan.copies
        group = THREAD // scan.stride % groups
        group = b.named("group", groups - 1 - group if scan.reverse else group)
        first = b.named("first", THREAD // (groups * scan.stride) * groups * apart + THREAD % apart)
        is_leader = b.named("is_leader", THREAD % scan.stride < apart)
        op, values, totals = operands_of(scan)
        expand(b, across_warps, op, values, totals, groups, slots, group, first, apart, is_leader)
        ctx.note(
            f"{groups} groups of threads write their {values[0].name} to shared memory, as "
            "no shuffle reaches from one group to another. Each thread then combines them "
            f"with `{scan.op}`."
        )

    return expand_each(module, goes_through_memory, lower)
