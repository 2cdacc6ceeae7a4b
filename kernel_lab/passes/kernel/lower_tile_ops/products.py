"""A product of fragments, as the instructions of each warp."""

from __future__ import annotations

from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import ZERO, Expr, static
from kernel_lab.ir.warp_tiles import STEP, Warps, can_be_left
from kernel_lab.passes.building import LoopBuilder
from kernel_lab.passes.kernel.lower_tile_ops.registers import Registers


def multiply(b: LoopBuilder, dot: k.WarpDot, threads: int) -> int:
    """Each local array has the axes [matrix down, matrix across, pair]. Gives the instructions."""
    _check_layouts(b, dot)
    fragments = dot.left.buffer, dot.right, dot.total
    left, right, total = (Registers(fragment, threads).array for fragment in fragments)
    first = b.scope.simplify(dot.left.at((ZERO, ZERO))[1] // 8)
    extents = total.shape[0] // 2, total.shape[1]
    with b.loops("mn", extents, "unroll") as (m, n):
        b.emit(
            k.Mma(
                k.Region(left, (_two(m * 2), _two(first), _two(ZERO))),
                k.Region(right, (n, _two(ZERO), _two(ZERO))),
                k.Region(total, (_two(m * 2), n, _two(ZERO))),
            )
        )
    return static(extents[0] * extents[1]) or 0


def _two(start: Expr) -> k.Span:
    return k.Span(start, start + 2)


def _check_layouts(b: LoopBuilder, dot: k.WarpDot) -> None:
    warps, (rows, columns), left = Warps.of(dot.total), dot.total.shape, dot.left.buffer
    if warps and dot.right.layout is warps.right(columns):
        row, column = dot.left.at((ZERO, ZERO))
        is_aligned = row is ZERO and b.scope.multiple(column) % STEP == 0
        if is_aligned and (left.layout is warps.left(rows) or can_be_left(left, dot.total)):
            return
    raise Error(
        "These fragments do not have the layouts of tensor cores. Write T.dot, which chooses them.",
        dot.origin,
    )
