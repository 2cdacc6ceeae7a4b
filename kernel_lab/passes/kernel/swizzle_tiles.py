from __future__ import annotations

import math
from dataclasses import replace

from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import all_accesses
from kernel_lab.ir.expr import Buffer, Swizzle, static
from kernel_lab.ir.traversal import find_all, statements, substitute
from kernel_lab.ir.warp_tiles import is_in_matrices
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.editing import map_grids
from kernel_lab.passes.kernel.fragments import fixed_tiles

RUN = 8
"""The 16-bit elements in a row of a matrix. Eight such runs fill the banks."""


def swizzle_tiles(module: k.Module, ctx: PassContext) -> k.Module:
    """Permute the runs within each row of a tile that is read or written in 8 x 8 matrices.

    Before:                                  After:
        s = T.shared((64, 64), "float16")        s = T.shared((64, 64), ..., swizzle=(8, 8, 64))

    A row of 64 such floats fills all 32 banks, so the 8 rows of a matrix would lie in the same 4
    banks, and take 8 passes. Now run n of row r lies at n ^ r % 8, and they take one. Unlike
    padding, that wastes no memory. The Tensor cores tab draws it.
    """

    def swizzle(grid: k.Grid, _: Scope) -> k.Grid:
        swizzled = {}
        for tile in _in_matrices(grid):
            runs, rest = divmod(static(tile.shape[-1]) or 1, RUN)
            if not rest and (ways := math.gcd(runs, 8)) > 1 and static(tile.length):
                swizzled[tile] = replace(tile, swizzle=Swizzle(RUN, ways, math.lcm(runs, 8) * RUN))
                ctx.note(f"Swizzled {tile.name}: a matrix took {ways} passes, and now takes one.")
        return substitute(grid, swizzled) if swizzled else grid

    return map_grids(module, swizzle) if find_all(module.body, k.WarpDot) else module


def _in_matrices(grid: k.Grid) -> list[Buffer]:
    found, fixed = list[Buffer](), fixed_tiles(grid)
    for stmt in statements(grid.body):
        if isinstance(stmt, k.Forall | k.Copy):
            touched = [access.buffer for access in all_accesses((stmt,))]
            if any(map(is_in_matrices, touched)):
                found += [x for x in touched if x.space == "shared" and x.itemsize == 2]
    return [x for x in dict.fromkeys(found) if not (x in fixed or x.padding or x.swizzle)]
