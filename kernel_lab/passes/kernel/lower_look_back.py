from __future__ import annotations

from dataclasses import replace

from kernel_lab.analysis.ranges import Scope
from kernel_lab.errors import Error
from kernel_lab.frontend.tiles.statements import expand
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import (
    ONE,
    THREAD,
    ZERO,
    Buffer,
    Const,
    Expr,
    as_expr,
    delinearize,
    product,
    static,
)
from kernel_lab.ir.names import Names
from kernel_lab.ir.traversal import statements
from kernel_lab.passes.building import LoopBuilder
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.editing import map_scoped
from kernel_lab.support.formatting import counted
from kernel_lab.support.integers import ceil_div
from kernel_lab.target import WARP_SIZE
from kernel_lab.templates.combiner import Combiner
from kernel_lab.templates.look_back import look_back, take_ticket, words


def lower_look_back(module: k.Module, ctx: PassContext) -> k.Module:
    """Spell out how a block learns the total of the blocks before it: decoupled look-back.

    Before:                      After:
        T.look_back(carry)           publish this tile's total
                                     while no earlier tile has given its whole prefix:
                                         add up the totals that a window of earlier tiles published
                                     publish this tile's prefix

    Blocks start in any order, so each first takes a ticket, which becomes its place in the grid.
    """
    if not any(isinstance(stmt, k.LookBack) for stmt in statements(module.body)):
        return module
    names = Names.of(module)

    def rule(stmt: k.Stmt, scope: Scope) -> k.Body | None:
        if not (isinstance(stmt, k.Grid) and any(isinstance(s, k.LookBack) for s in stmt.body)):
            return None
        if ctx.target.kind != "cuda":
            raise Error("T.look_back waits for other blocks, which WebGPU forbids.", stmt.origin)
        if stmt.sync == "explicit" or stmt.threads % WARP_SIZE:
            raise Error(
                'T.look_back needs whole warps, and a grid that is not sync="explicit".',
                stmt.origin,
            )
        return _with_tickets(LoopBuilder(names, scope), stmt, ctx)

    return replace(module, body=map_scoped(module.body, Scope.of(module), rule, k.Grid))


def _with_tickets(b: LoopBuilder, grid: k.Grid, ctx: PassContext) -> k.Body:
    b.origin, blocks = grid.origin, b.scope.simplify(product(grid.extents))
    b.emit(k.Alloc(tickets := Buffer(b.names.fresh("tickets"), "int32", (ONE,)), zeroed=True))
    host = b.statements
    with b.grid(["_"], [blocks], grid.threads):
        # The remainder changes no ticket. It tells the simplifier their range.
        number = b.let("number", expand(b, take_ticket, tickets) % blocks)
        b.scope.count(number, blocks)
        b.scope.count(THREAD, Const(grid.threads))
        for var, index in zip(grid.vars, delinearize(number, grid.extents), strict=True):
            b.emit(k.Let(var, b.scope.simplify(index)))
        for stmt in grid.body:
            if isinstance(stmt, k.LookBack):
                b.origin = stmt.origin
                host.append(_expand(b, stmt, grid, number, ctx))
            else:
                b.emit(stmt)
    return (*host[:-1], replace(host[-1], sync=grid.sync))  # type: ignore[call-arg]


def _expand(
    b: LoopBuilder, stmt: k.LookBack, grid: k.Grid, number: Expr, ctx: PassContext
) -> k.Alloc:
    """Emits the look-back, and gives the allocation of the tiles' statuses."""
    op, columns = Combiner(stmt.op, stmt.totals.dtype), static(product(stmt.totals.shape)) or 0
    if not 0 < columns <= grid.threads:
        raise Error(
            "T.look_back needs a static shape, with a thread for each element.", stmt.origin
        )
    window = min(WARP_SIZE, 1 << (grid.threads // columns).bit_length() - 1)
    # What one warp reads at once lies together: a window of tiles, for a few columns.
    few, strips = WARP_SIZE // window, b.scope.simplify(product(grid.extents[1:]))
    shape = strips, Const(ceil_div(columns, few)), Const(words(op)), grid.extents[0], Const(few)
    statuses = Buffer(b.names.fresh("statuses"), "uint64", shape)
    column = b.named("column", THREAD // window) if columns > 1 else 0
    lane = b.named("lane", THREAD % window)
    has_column = b.named("has_column", THREAD // window < columns)
    place = (b.scope.simplify(as_expr(x)) for x in (number % strips, column // few, column % few))
    strip, group, member = place
    own = k.Region(statuses, (strip, group, *(k.Span(ZERO, n) for n in shape[2:4]), member))
    expand(b, look_back, op, stmt.totals, own, grid.vars[0], window, column, lane, has_column)
    ctx.note(
        f"Each block takes a ticket, so that it waits only for running blocks. For each of "
        f"{counted(columns, 'column')}, it reads the statuses of {counted(window, 'earlier tile')} at a time."
    )
    return k.Alloc(statuses, zeroed=True, origin=stmt.origin)
