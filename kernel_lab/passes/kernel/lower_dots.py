from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import replace

from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import ZERO, Buffer, Load, cast, static
from kernel_lab.ir.layout import digits_of, reduced
from kernel_lab.passes.building import Indices, LoopBuilder
from kernel_lab.passes.context import PassContext, needs
from kernel_lab.passes.kernel.expansion import expand_each

MAX_UNROLLED = 16


def lower_dots(module: k.Module, ctx: PassContext) -> k.Module:
    """Expand each matrix product of tiles into a sum of outer products, in registers.

    Before:                          After:
        T.dot(a, b, into=c)              for k in T.unroll(16):
                                             column[i, 0] = a[i, k]
                                             row[0, j] = b[k, j]
                                             c[i, j] = c[i, j] + column[i, 0] * row[0, j]

    The column and the row are fragments too. A thread that holds 4 x 4 of `c` loads 4 + 4 numbers
    from shared memory for its 16 multiply-adds.
    """

    def lower(b: LoopBuilder, dot: k.Dot, _: k.Grid) -> None:
        left, right, total = dot.left.name, dot.right.name, dot.total.name
        dot = with_shared_factors(b, dot)
        if dot.total.space == "shared":
            b.emit(dot.as_forall(*map(b.names.var, "ijk")))
            ctx.note(f"{total} is in shared memory, so each element is summed on its own.")
        else:
            _in_registers(b, dot)
            ctx.note(f"At each step, {total} gains a column of {left} times a row of {right}.")

    return expand_each(module, lambda stmt: isinstance(stmt, k.Dot), lower)


def with_shared_factors(b: LoopBuilder, dot: k.Dot, keeps_left: bool = False) -> k.Dot:
    """Many threads need each element of a factor, so a fragment is copied to shared memory."""

    def shared(factor: Buffer) -> Buffer:
        if factor.space == "shared":
            return factor
        tile = b.allocate("factor", factor.dtype, factor.shape, "shared")
        b.emit(k.Copy.whole(factor, tile))
        return tile

    return replace(dot, left=dot.left if keeps_left else shared(dot.left), right=shared(dot.right))


def _in_registers(b: LoopBuilder, dot: k.Dot) -> None:
    total, depth = dot.total, dot.depth
    needs(bool(total.layout), "lower_dots", "assign_layouts", f"{total.name} has no layout")
    assert total.layout
    is_short = 0 < (static(depth) or 0) <= MAX_UNROLLED
    with b.loop("k", depth, "unroll" if is_short else "serial") as step:
        vectors = []
        for name, axis in ("column", 1), ("row", 0):
            layout = reduced(total.layout, axis)
            shape = [extent for extent, _ in layout.axes]
            vectors.append(b.allocate(name, total.dtype, shape, "fragment", layout))
            with _each_element(b, vectors[-1]) as (i, j):
                element = dot.of_left(i, step) if axis else dot.of_right(step, j)
                b.emit(k.Store(vectors[-1], (i, j), cast(element, total.dtype)))
        column, row = vectors
        with _each_element(b, total) as (i, j):
            term = Load(column, (i, ZERO)) * Load(row, (ZERO, j))
            b.emit(k.Store(total, (i, j), Load(total, (i, j)) + term))


def _each_element(b: LoopBuilder, fragment: Buffer) -> AbstractContextManager[Indices]:
    """An axis of one element keeps its index if spare threads lie along it, as they must idle."""
    assert fragment.layout
    return b.forall("ij", fragment.shape, kept=[bool(own) for own in digits_of(fragment.layout)])
