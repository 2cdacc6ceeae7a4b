from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import all_accesses, written_in
from kernel_lab.ir.expr import ONE, ZERO, Buffer, Const, Expr, Load, all_of, select
from kernel_lab.ir.names import Names
from kernel_lab.ir.traversal import (
    find_all,
    map_operands,
    map_statements,
    rewrite,
    statements,
    substitute,
)
from kernel_lab.passes.building import LoopBuilder
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.editing import map_grids, map_scoped
from kernel_lab.passes.kernel.pipeline_copies.copies import Copy, copies_in

Rings = dict[Buffer, Buffer]
"""For each tile, the one with a leading axis of stages that takes its place."""


def pipeline_copies(module: k.Module, ctx: PassContext) -> k.Module:
    """Start the copies of a `T.pipelined` loop some trips ahead, so that its work hides them.

    Before:                                    After:
        for k in T.pipelined(n, stages=2):         start to copy x[0] into s[0]
            s = x[k]                               for k in range(n):
            use(s)                                     T.wait_copies(pending=0)
                                                       T.barrier()
                                                       start to copy x[k + 1] into s[free]
                                                       use(s[stage])

    Each tile becomes a ring of stages. The one barrier does two jobs: all threads see the stage
    that has arrived, and none still reads the stage that is filled next. The Tensor cores tab
    draws the ring over time.
    """
    if not any(isinstance(stmt, k.For) and stmt.stages > 1 for stmt in statements(module.body)):
        return module
    names, unaligned = Names.of(module), {p.buffer for p in module.arrays if not p.aligned}

    def in_grid(grid: k.Grid, host: Scope) -> k.Grid:
        rings: Rings = {}
        unfit = unaligned | written_in(grid.body)

        def rule(loop: k.For, scope: Scope) -> k.Body | None:
            if loop.stages == 1:
                return None
            if reason := _against(loop, ctx):
                ctx.note(f"The loop over {loop.var.name} is a plain one, since {reason}.")
            copies = [] if reason else _ahead(loop, grid, copies_in(loop, scope, names, unfit), ctx)
            loop = replace(loop, body=map_scoped(loop.body, scope.enter(loop), rule, k.For))
            if not copies:
                return (replace(loop, stages=1),)
            own = {
                x.tile: replace(x.tile, shape=(Const(loop.stages), *x.tile.shape)) for x in copies
            }
            rings.update(own)
            _emit(b := LoopBuilder(names, scope), loop, copies, own, grid.sync == "explicit")
            return tuple(b.statements)

        def without_tiles(stmt: k.Stmt) -> k.Body | None:
            return () if isinstance(stmt, k.Alloc) and stmt.buffer in rings else None

        body = map_scoped(grid.body, host.enter(grid), rule, k.For)
        return replace(grid, body=map_statements(body, without_tiles))

    return map_grids(module, in_grid)


def _against(loop: k.For, ctx: PassContext) -> str:
    if not ctx.target.has_tensor_cores:
        return f"{ctx.target} has no asynchronous copies"
    if loop.step is not ONE or not (loop.start.is_pure and loop.stop.is_pure):
        return "it does not count up to a fixed end in steps of 1"
    inside = statements(loop.body)
    if any(isinstance(x, k.CommitCopies) or getattr(x, "stages", 1) > 1 for x in inside):
        return "its groups of copies would be counted together with those within it"
    return ""


def _ahead(loop: k.For, grid: k.Grid, copies: list[Copy], ctx: PassContext) -> list[Copy]:
    """The copies that can start early."""
    found, fixed = [], _needed_whole(grid)
    uses = [Counter(x.buffer for x in all_accesses(it.body)) for it in (grid, loop)]
    for copy in copies:
        tile, position = copy.tile, loop.body.index(copy.given)
        before = any(x.buffer is tile for x in all_accesses(loop.body[:position]))
        writes = sum(x.writes and x.buffer is tile for x in all_accesses(loop.body))
        if uses[0][tile] != uses[1][tile] or before or writes > 1 or tile in fixed:
            ctx.note(f"{tile.name} is filled in turn, since it is more than one trip's copy.")
        elif not copy.wide:
            ctx.note(f"{tile.name} is filled in turn, since {copy.obstacle}.")
        else:
            ctx.note(f"{tile.name} has {loop.stages} stages, which copies fill while one is read.")
            found.append(copy)
    return found


def _needed_whole(grid: k.Grid) -> set[Buffer]:
    """The buffers that are used in other ways than by an index for each axis."""
    touched = all_accesses(grid.body)
    found = {x.buffer for x in touched if len(x.indices or ()) != len(x.buffer.shape)}
    aliases = find_all(grid.body, k.Alias)
    return found.union(*((alias.buffer, alias.arena) for alias in aliases))


def _emit(b: LoopBuilder, loop: k.For, copies: list[Copy], rings: Rings, is_explicit: bool) -> None:
    ahead = loop.stages - 1

    def start(trip: Expr, stage: Expr) -> None:
        """Past the last trip zeros are copied, which is cheaper than a branch around the copy."""
        for copy in copies:
            wide: Any = substitute(copy.wide, {loop.var: trip})
            (move,) = wide.body
            move = replace(move, mask=all_of([trip < loop.stop, move.mask]))
            move = map_operands(move, b.scope.enter(wide).simplify)
            b.statements.extend(_in_stage((replace(wide, body=(move,)),), rings, stage))
        b.emit(k.CommitCopies())

    for ring in rings.values():
        b.emit(k.Alloc(ring))
    if is_explicit:
        b.emit(k.Barrier())
    with b.loop("early", Const(ahead), "unroll") as early:
        start(loop.start + early, early)
    latest = b.let("latest", Const(ahead), mutable=True)
    b.scope = b.scope.enter(loop)
    with b.block() as body:
        b.emit(k.WaitCopies(ahead - 1))
        b.emit(k.Barrier())
        free = b.let("free", latest)
        stage = b.let("stage", select(free < ahead, free + 1, ZERO))
        b.emit(k.Assign(latest, stage))
        start(loop.var + ahead, free)
        rest = tuple(stmt for stmt in loop.body if all(stmt is not x.given for x in copies))
        b.statements.extend(_in_stage(rest, rings, stage))
    b.emit(replace(loop, body=tuple(body), stages=1))
    b.emit(k.WaitCopies(0))


def _in_stage(body: k.Body, rings: Rings, stage: Expr) -> k.Body:
    def rule(it: Any) -> Any:
        if isinstance(it, k.Move) and it.source in rings:
            return replace(it, source=rings[it.source], source_indices=(stage, *it.source_indices))
        if isinstance(it, Load | k.Move | k.Atomic) and it.buffer in rings:
            return replace(it, buffer=rings[it.buffer], indices=(stage, *it.indices))
        return None

    return rewrite(body, rule)
