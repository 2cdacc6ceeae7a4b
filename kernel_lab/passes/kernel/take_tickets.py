from __future__ import annotations

from kernel_lab.analysis.ranges import Scope
from kernel_lab.frontend.tiles.statements import expand
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import ONE, Buffer, delinearize, product
from kernel_lab.ir.names import Names
from kernel_lab.ir.traversal import grids
from kernel_lab.passes.building import LoopBuilder
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.editing import map_grids
from kernel_lab.templates.look_back import take_ticket


def take_tickets(module: k.Module, ctx: PassContext) -> k.Module:
    """Make an ordered grid's blocks start in order, which no GPU promises. Each takes a ticket.

    Before:                                      After:
        for tile in T.grid(8, ordered=True):         for _ in T.grid(8):
                                                         if T.thread_id() == 0:
                                                             ticket[0] = T.atomic_add(tickets[0], 1)
                                                         tile = ticket[0]

    A block with a lower ticket is running or done, so it is safe to wait for.
    """
    if not any(grid.ordered for grid in grids(module)):
        return module
    names = Names.of(module)

    def number_blocks(grid: k.Grid, scope: Scope) -> k.Grid | k.Body:
        if not grid.ordered:
            return grid
        b, blocks = LoopBuilder(names, scope), scope.simplify(product(grid.extents))
        b.origin, tickets = grid.origin, Buffer(names.fresh("tickets"), "int32", (ONE,))
        b.emit(k.Alloc(tickets, zeroed=True))
        with b.grid(["_"], [blocks], grid.threads, sync=grid.sync):
            # The remainder changes no ticket. It tells the simplifier their range.
            number = expand(b, take_ticket, tickets) % blocks
            number = b.let("number", number) if grid.vars[1:] else number
            for var, index in zip(grid.vars, delinearize(number, grid.extents), strict=True):
                b.emit(k.Let(var, index))
            b.statements.extend(grid.body)
        ctx.note("Blocks number themselves by an atomic ticket, since they may start in any order.")
        return tuple(b.statements)

    return map_grids(module, number_blocks)
