from __future__ import annotations

from dataclasses import replace
from functools import partial

from kernel_lab.analysis.ranges import Scope
from kernel_lab.errors import Error
from kernel_lab.frontend.tiles.builder import Builder, Macro
from kernel_lab.frontend.tiles.bundles import Bundle
from kernel_lab.frontend.tiles.statements import expand
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import all_accesses, written_in
from kernel_lab.ir.expr import THREAD, ZERO, Buffer, Const, Expr, as_expr, product, static
from kernel_lab.ir.names import Names
from kernel_lab.ir.operations import depends_on_grouping
from kernel_lab.ir.traversal import find_all
from kernel_lab.passes.building import LoopBuilder
from kernel_lab.passes.context import PassContext, cloned
from kernel_lab.passes.kernel.editing import map_grids
from kernel_lab.support.formatting import counted
from kernel_lab.support.integers import ceil_div
from kernel_lab.target import WARP_SIZE
from kernel_lab.templates.combiner import Combiner
from kernel_lab.templates.look_back import (
    MAX_POLLS,
    lanes_for_each_column,
    look_back,
    look_back_without_waiting,
)
from kernel_lab.templates.words import count_words


def lower_look_back(module: k.Module, ctx: PassContext) -> k.Module:
    """Spell out how a block learns the total of the blocks before it: decoupled look-back.

    Before:                      After:
        T.look_back(carry)           publish this tile's total
                                     while no earlier tile has given its whole prefix:
                                         add the totals that a window of earlier tiles published
                                     publish this tile's prefix

    A status is 0 for nothing yet, 1 for a total and 2 for a prefix. It shares a word with its
    value. Blocks look to earlier ones, so the grid is marked as ordered.

    On WebGPU no block may wait for another. After a few polls a block reduces the stalled tile
    itself, with a copy of the statements before the look-back.
    """
    if not find_all(module.body, k.LookBack):
        return module
    names = Names.of(module)

    def lower(grid: k.Grid, host: Scope) -> k.Grid | k.Body:
        if not find_all(grid.body, k.LookBack):
            return grid
        b, allocations = LoopBuilder(names, host.enter(grid)), []
        for stmt in grid.body:
            b.origin = stmt.origin
            if isinstance(stmt, k.LookBack):
                allocations.append(k.Alloc(_expand(b, stmt, grid, ctx), zeroed=True))
            else:
                b.emit(stmt)
        return (*allocations, replace(grid, body=tuple(b.statements), ordered=True))

    return map_grids(module, lower)


def _expand(b: LoopBuilder, stmt: k.LookBack, grid: k.Grid, ctx: PassContext) -> Buffer:
    """Emits the look-back, and gives the temporary that holds the tiles' statuses."""
    totals, may_wait = Bundle(k.components(stmt.totals)), ctx.target.blocks_may_wait
    op, columns = Combiner.over(stmt.op, totals), static(product(totals[0].shape)) or 0
    if not 0 < columns <= grid.threads or grid.threads % WARP_SIZE:
        raise Error("T.look_back needs whole warps, and a thread for each total.", stmt.origin)
    repeats = ctx.options.deterministic and depends_on_grouping(stmt.op, op.dtype)
    if repeats and not may_wait:
        raise Error(
            f"On {ctx.target} no block may wait for another, so T.look_back cannot group floats "
            "the same way on each run. Leave out deterministic=True, or use two launches.",
            stmt.origin,
        )
    lanes = lanes_for_each_column(grid.threads, columns, ctx.target)
    depth, word = ceil_div(stmt.window, lanes), ctx.target.widest_atomic
    # What one warp reads at once lies together: a window of tiles, for a few columns.
    few, (tiles, *strips) = min(WARP_SIZE // lanes, columns), grid.extents
    words = Const(count_words(op.dtype, word))
    shape = *strips, Const(ceil_div(columns, few)), words, tiles, Const(few)
    statuses = Buffer(b.names.fresh("statuses"), word, shape)
    b.comment("Decoupled look-back: publish this tile's total. A word's upper half is its status.")
    column = b.named("column", THREAD // lanes) if columns > 1 else 0
    lane = b.named("lane", THREAD % lanes)
    has_column = b.named("has_column", columns * lanes > THREAD)
    group, member = (b.scope.simplify(as_expr(n)) for n in (column // few, column % few))
    spans = k.Span(ZERO, words), k.Span(ZERO, tiles)
    own = k.Region(statuses, (*grid.vars[1:], group, *spans, member))

    common = op, totals, own, grid.vars[0], column, has_column, depth
    if may_wait:
        expand(b, look_back, *common, lanes, lane, stmt.delay, stmt.backoff, repeats)
    else:
        expand(b, look_back_without_waiting, *common, Macro(partial(_fall_back, grid, stmt)))
    ctx.note(
        f"A block publishes {counted(columns, 'total')}. For each, {counted(lanes, 'thread')} can "
        f"read {lanes * depth} earlier tiles at once, until one of those has its prefix."
    )
    if repeats:
        ctx.note(f"Only every {lanes * depth}th tile gives a prefix, so each run groups alike.")
    if not may_wait:
        ctx.note(f"After {MAX_POLLS} polls in vain, the block reduces the stalled tile itself.")
    return statuses


def _fall_back(grid: k.Grid, stmt: k.LookBack, b: Builder, tile: Expr, out: Bundle) -> None:
    """What the block of another tile does before its look-back."""
    before = grid.body[: grid.body.index(stmt)]
    written = written_in(grid.body)
    touched = {access.buffer for access in all_accesses(before) if access.buffer.space == "global"}
    if written & touched or any(isinstance(s, k.LookBack) for s in before):
        raise Error(
            "On WebGPU a block may have to repeat another's work before T.look_back. So that work "
            "may use no array that the grid writes, and no other look-back.",
            stmt.origin,
        )
    pairs = zip(k.components(stmt.totals), out, strict=True)
    copies = (k.Copy.whole(own, theirs) for own, theirs in pairs)
    b.statements.extend(cloned((*before, *copies), {grid.vars[0]: b.let("other", tile)}, b.names))
