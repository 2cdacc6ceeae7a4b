from __future__ import annotations

from dataclasses import replace
from functools import reduce

from kernel_lab.analysis.ranges import Scope
from kernel_lab.analysis.uniformity import Uniformity
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import HALVES
from kernel_lab.ir.expr import THREAD, TRUE, ZERO, Buffer, Const, Expr, Load, Var, delinearize
from kernel_lab.ir.names import Names
from kernel_lab.ir.traversal import find_all, is_one_step, substitute
from kernel_lab.passes.building import Indices, LoopBuilder
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.editing import map_grids, map_scoped, only_store, perfect_nest
from kernel_lab.target import WARP_SIZE

_WARP, _LINE, _PLACE = Var("the warp"), Var("lane // 4"), Var("lane % 4 * 2 + pair")


def load_matrices(module: k.Module, ctx: PassContext) -> k.Module:
    """Load four 8 x 8 matrices with one instruction, where a warp's loops read just those.

    Before:                                        After:
        for n in T.vectorized(4):                      T.ldmatrix(
            for p in T.vectorized(2):                      s[lane % 8, lane // 8 * 8:][:8],
                j = n * 8 + lane % 4 * 2 + p               a.flat[0:8],
                a[n, p] = s[lane // 4, j]              )

    Each lane now names a whole row, and the hardware deals the pairs out. It can transpose on the
    way, so a factor may lie in shared memory by rows or by columns.
    """
    if not find_all(module.body, k.Mma):
        return module
    names = Names.of(module)

    def in_grid(grid: k.Grid, host: Scope) -> k.Grid:
        uniformity = Uniformity(grid)
        lefts = {stmt.left.buffer for stmt in find_all(grid.body, k.Mma)}

        def rule(stmt: k.Stmt, scope: Scope) -> k.Body | None:
            if isinstance(stmt, k.For) and stmt.kind == "vector":
                b = LoopBuilder(names, scope)
                if not uniformity.is_divergent(stmt) and (note := _emit(b, stmt, lefts)):
                    ctx.note(note)
                    return tuple(b.statements)
            return (stmt,) if is_one_step(stmt) else None

        kinds = k.For, k.Forall, k.Independent
        return replace(grid, body=map_scoped(grid.body, host.enter(grid), rule, kinds))

    return map_grids(module, in_grid)


def _emit(b: LoopBuilder, nest: k.For, lefts: set[Buffer]) -> str:
    """Emit `ldmatrix` for a nest that only fills a local array with pairs. Gives a note."""
    loops, body = perfect_nest((nest,))
    store = only_store(body, "local")
    if not (store and isinstance(source := store.value, Load)):
        return ""
    local, tile = store.buffer, source.buffer
    if tile.space != "shared" or tile.dtype != local.dtype:
        return ""
    ranges = tuple(loop.var for loop in loops), tuple(loop.stop for loop in loops)
    is_all = ranges == (store.indices, local.shape) and len(loops) > 1
    are_pairs = local.dtype in HALVES and local.shape[-1] is Const(2) and local.length % 8 is ZERO
    has_rows = len(source.indices) > 1 and tile.shape[-1] % 8 is ZERO and not tile.padding
    if not (is_all and are_pairs and has_rows):
        return ""
    scope = reduce(Scope.enter, loops, b.scope)
    *matrix, pair = store.indices
    if not (found := _start_of_row(tuple(map(scope.expand, source.indices)), pair, scope)):
        return ""
    row, is_turned = found
    with b.loop("n", local.length // 8, "unroll") as n:
        # In any other order than that of mma.sync's registers, they would have to be moved.
        high, low = THREAD // 16 % 2, THREAD // 8 % 2
        number = n * 4 + (low * 2 + high if local in lefts else high * 2 + low)
        meanings = dict(zip(matrix, delinearize(number, local.shape[:-1]), strict=True))
        meanings |= {_WARP: THREAD // WARP_SIZE, _LINE: THREAD % 8, _PLACE: THREAD % 8}
        at = tuple(map(b.scope.simplify, substitute(row, meanings)))
        b.emit(k.LoadMatrices(local, (n * 8,), tile, at, 8, TRUE, is_turned, local in lefts))
    how = "transposed on the way" if is_turned else "as they lie"
    return f"{local.name} gets matrices of {tile.name} {how}, with one load in place of eight."


def _start_of_row(indices: Indices, pair: Expr, scope: Scope) -> tuple[Indices, bool] | None:
    """A lane's element has a line and a place in it. One of those must count along a row."""
    warps = int(scope.interval(THREAD)[1]) // WARP_SIZE + 1
    for var, extent in (_WARP, warps), (_LINE, 8), (_PLACE, 8):
        scope.count(var, Const(extent))
    digits = {THREAD: _WARP * WARP_SIZE + _LINE * 4 + _PLACE // 2, pair: _PLACE % 2}
    *leading, column = substitute(indices, digits)
    for along in _PLACE, _LINE:
        start = tuple(map(scope.simplify, (*leading, column - along)))
        is_a_row = all(x.is_pure and along not in x.variables for x in start)
        if is_a_row and scope.multiple(start[-1]) % 8 == 0:
            return start, along is _LINE
    return None
