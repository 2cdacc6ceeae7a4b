"""A `T.copy`, spelt out."""

from __future__ import annotations

from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import ONE, Const, Expr, Load, all_of, cast, select
from kernel_lab.ir.names import Names
from kernel_lab.passes.kernel.editing import when


def as_forall(copy: k.Copy, scope: Scope, names: Names) -> k.Forall:
    shape = tuple(scope.simplify(scope.expand(n)) for n in copy.target.shape)
    position = tuple(names.var("ijk"[axis % 3]) for axis in range(len(shape)))
    source, readable = within_edges(copy.source, position)
    target, writable = within_edges(copy.target, position)
    value = select(readable, source, Const(0, source.dtype))
    store = k.Store(target.buffer, target.indices, cast(value, target.dtype))
    return k.Forall(position or (names.var("_"),), shape or (ONE,), when(writable, [store]))


def within_edges(region: k.Region, position: tuple[Expr, ...]) -> tuple[Load, Expr]:
    """An element, and whether its tensor has it."""
    element, inside = Load(region.buffer, region.at(position)), []
    if region.buffer.space == "global":
        for index, extent in zip(element.indices, region.buffer.shape, strict=True):
            inside += [index >= 0, index < extent]
    return element, all_of(inside)
