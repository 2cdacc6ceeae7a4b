from __future__ import annotations

from collections.abc import Callable

from kernel_lab.ir import kernel as k
from kernel_lab.ir.domain import Domain
from kernel_lab.ir.expr import ZERO, Buffer, Const, Expr, select, static
from kernel_lab.ir.layout import count, digits_of
from kernel_lab.ir.traversal import grids
from kernel_lab.ir.warp_tiles import STEP, Warps, can_be_left
from kernel_lab.passes.building import LoopBuilder
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.expansion import expand_each
from kernel_lab.passes.kernel.fragments import dots_for_tensor_cores
from kernel_lab.passes.kernel.lower_dots import with_shared_factors


def use_tensor_cores(module: k.Module, ctx: PassContext) -> k.Module:
    """Cut each product of 16-bit floats into steps of 16 terms, whose factors are in registers.

    Before:                          After:
        T.dot(x, y, into=c)              for k in T.unroll(2):
                                             a[i, n] = x[i, k * 16 + n]
                                             b[j, n] = y[k * 16 + n, j]
                                             T.warp_dot(a, b, into=c)

    `a` and `b` are fragments, with the layouts that `mma.sync` asks for. Warps that need the same
    part of a factor each load a copy. The Tensor cores tab shows which lane holds which element.
    """
    dots = [dot for grid in grids(module) for dot in dots_for_tensor_cores(grid, ctx.target)]
    for dot in (dot for dot in dots if not Warps.of(dot.total)):
        ctx.note(f"{dot.total.name} has another layout than tensor cores need, so it gets none.")

    def lower(b: LoopBuilder, dot: k.Dot, _: k.Grid) -> None:
        warps = Warps.of(dot.total)
        assert warps
        stays = not dot.transposed[0] and can_be_left(dot.left, dot.total)
        dot = with_shared_factors(b, dot, keeps_left=stays)
        whole, rest = divmod(static(dot.depth) or 0, STEP)
        if whole:
            with b.loop("k", Const(whole), "unroll") as step:
                _multiply(b, dot, warps, step * STEP)
        if rest:
            _multiply(b, dot, warps, Const(whole * STEP))
        ctx.note(f"{warps.down} x {warps.across} warps each sum a part of {dot.total.name}.")
        if stays:
            ctx.note(f"{dot.left.name} stays in registers: its layout is that of a left factor.")

    wanted = {id(dot) for dot in dots if Warps.of(dot.total)}
    return expand_each(module, lambda stmt: id(stmt) in wanted, lower) if wanted else module


def _multiply(b: LoopBuilder, dot: k.Dot, warps: Warps, start: Expr) -> None:
    def load(name: str, axes: str, layout: Domain, at: Callable[[Expr, Expr], Expr]) -> Buffer:
        """Past the edge of a tile, the registers hold zeros."""
        shape, zero = [extent for extent, _ in layout.axes], Const(0, "float32")
        fill = zero if count(digits_of(layout)[0]) != static(shape[0]) else None
        fragment = b.allocate(name, dot.left.dtype, shape, "fragment", layout, fill)
        with b.forall(axes, shape, kept=[True]) as (line, n):
            exists = b.scope.simplify(start + n < dot.depth)
            b.emit(k.Store(fragment, (line, n), select(exists, at(line, start + n), zero)))
        return fragment

    rows, columns = dot.total.shape
    if dot.left.space == "fragment":
        left = k.Region(dot.left, (k.Span(ZERO, rows), k.Span(start, start + STEP)))
    else:
        left = k.Region.whole(load("a", "in", warps.left(rows), dot.of_left))
    right = load("b", "jn", warps.right(columns), lambda j, n: dot.of_right(n, j))
    b.emit(k.WarpDot(left, right, dot.total))
