from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import all_accesses
from kernel_lab.ir.expr import Buffer, Expr, Load, all_of, product, static
from kernel_lab.ir.names import Names
from kernel_lab.ir.traversal import bound_in, find_all, map_statements
from kernel_lab.ir.warp_tiles import is_in_matrices
from kernel_lab.passes.configs.defaults import room_for_results
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.copying import as_forall
from kernel_lab.passes.kernel.editing import map_grids, map_scoped, when


class Result(NamedTuple):
    """A store, with its indices and its guard in terms that another forall can use."""

    store: k.Store
    indices: tuple[Expr, ...]
    guard: Expr


def stage_results(module: k.Module, ctx: PassContext) -> k.Module:
    """Send the 16-bit results of tensor cores through shared memory, so that stores coalesce.

    Before:                              After:
        for i, j in T.forall(64, 64):        for i, j in T.forall(64, 64):
            out[i, j] = total[i, j]              out_tile[i, j] = total[i, j]
                                             for i, j in T.forall(64, 64):
                                                 out[i, j] = out_tile[i, j]

    In an accumulator's layout, a warp stores 16 bytes to each of 8 rows, which is half a sector.
    The second forall touches no fragment, so its lanes lie along a row, with a vector each.
    """
    if not find_all(module.body, k.WarpDot):
        return module
    names = Names.of(module)

    def in_grid(grid: k.Grid, host: Scope) -> k.Grid:
        def rule(stmt: k.Stmt, scope: Scope) -> k.Body | None:
            stmt = as_forall(stmt, scope, names) if isinstance(stmt, k.Copy) else stmt
            if not (isinstance(stmt, k.Forall) and len(stmt.vars) == 2):
                return None
            if not any(is_in_matrices(access.buffer) for access in all_accesses(stmt.body)):
                return None
            size = 2 * (static(product(stmt.extents)) or 1)
            results = list(_results(stmt, scope))[: room_for_results(grid, ctx.target) // size]
            return _staged(stmt, results, names, ctx) if results else None

        if grid.sync == "explicit":
            return grid
        return replace(grid, body=map_scoped(grid.body, host.enter(grid), rule, k.COLLECTIVE))

    return map_grids(module, in_grid)


def _results(forall: k.Forall, scope: Scope) -> Iterator[Result]:
    uses = Counter(access.buffer for access in all_accesses(forall.body))
    own = bound_in(forall.body)

    def visit(body: k.Body, scope: Scope, path: tuple[Expr, ...]) -> Iterator[Result]:
        for stmt in body:
            if isinstance(stmt, k.If):
                yield from visit(stmt.body, scope.copy(), (*path, stmt.condition))
            elif isinstance(stmt, k.Store) and stmt.buffer.space == "global":
                parts = [scope.expand(x, own) for x in (all_of(path), *stmt.indices)]
                is_known = all(x.is_pure and own.isdisjoint(x.variables) for x in parts)
                if is_known and stmt.buffer.itemsize == 2 and uses[stmt.buffer] == 1:
                    yield Result(stmt, tuple(parts[1:]), parts[0])
            scope.learn(stmt)

    return visit(forall.body, scope.enter(forall), ())


def _staged(forall: k.Forall, results: list[Result], names: Names, ctx: PassContext) -> k.Body:
    tiles, instead, later = list[Buffer](), dict[int, k.Body](), list[k.Stmt]()
    for store, indices, guard in results:
        out = store.buffer
        tile = Buffer(names.fresh(f"{out.name}_tile"), out.dtype, forall.extents, "shared")
        tiles.append(tile)
        instead[id(store)] = (k.Store(tile, forall.vars, store.value),)
        later += when(guard, [replace(store, indices=indices, value=Load(tile, forall.vars))])
        ctx.note(f"{out.name} goes through {tile.name}, since a warp would fill only half sectors.")
    first = replace(forall, body=map_statements(forall.body, lambda stmt: instead.get(id(stmt))))
    return *map(k.Alloc, tiles), first, k.Forall(forall.vars, forall.extents, tuple(later))
