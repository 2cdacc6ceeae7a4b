"""The part of an array's memory that a view shows, and the way back from the view to the whole."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from kernel_lab.analysis.indexing import Indexer
from kernel_lab.analysis.ranges import Scope
from kernel_lab.frontend.tracing.layouts import Shape, Strides, stepped
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import (
    Axes,
    Broadcast,
    Domain,
    Merge,
    Reorder,
    Resize,
    Split,
    Squeeze,
    Stride,
    Transform,
    axes_of,
    transformed,
)
from kernel_lab.ir.expr import ONE, ZERO, Const, Expr
from kernel_lab.ir.polynomial import normalize

Bounds = list[tuple[float, float]]
"""For each axis of the whole array, the first and the last index that may be shown."""


def are_apart(first: Bounds, second: Bounds) -> bool:
    return any(a[1] < b[0] or b[1] < a[0] for a, b in zip(first, second, strict=True))


@dataclass(frozen=True, eq=False)
class Window:
    scope: Scope
    shape: Shape
    parent: Window | None = field(default=None, repr=False)
    steps: tuple[Transform, ...] = ()
    """The transforms from the parent's axes to this window's."""

    def through(self, steps: tuple[Transform, ...]) -> Window:
        axes = transformed(axes_of(self.shape), steps)
        shape = tuple(self.scope.simplify(axis.extent) for axis in axes)
        return Window(self.scope, shape, self, steps) if steps else self

    @cached_property
    def way(self) -> Domain:
        """The domain from the axes of the whole array to this window's."""
        window, parts = self, []
        while window.parent:
            parts.append(window.steps)
            window = window.parent
        return Domain.of(axes_of(window.shape), (step for part in parts[::-1] for step in part))

    @cached_property
    def way_back(self) -> list[Transform]:
        """A slice becomes a pad, so the elements that it does not show lie in a border."""
        links = reversed(list(self.way.links()))
        return [step for x in links if x.transform for step in _inverse(x.transform, x.axes)]

    @property
    def shows_everything(self) -> bool:
        return not any(isinstance(step, Resize) for step in self.way_back)

    def indices(self) -> tuple[tuple[Expr, ...], Scope]:
        """An element's indices in the whole array, and a scope that bounds its `position`s."""
        scope, positions = self.scope.copy(), list(map(g.position, range(len(self.shape))))
        for var, extent in zip(positions, self.shape, strict=True):
            scope.count(var, extent)
        return Indexer(positions, scope)(self.way).indices, scope

    @cached_property
    def bounds(self) -> Bounds:
        indices, scope = self.indices()
        return list(map(scope.interval, indices))

    def strides(self, whole: Strides) -> Strides | None:
        """`whole` has the strides of the memory. A chain of views is followed only once."""
        chain, window = [], self
        while window.parent and "_strides" not in vars(window):
            chain.append(window)
            window = window.parent
        made: Strides | None = vars(window).get("_strides", whole)
        for inner in reversed(chain):
            made = (
                None if made is None else stepped(window.shape, made, inner.steps, self.scope.equal)
            )
            vars(inner)["_strides"], window = made, inner
        return made


def _inverse(step: Transform, axes: Axes) -> list[Transform]:
    """The transforms from the axes that a step makes, back to the `axes` that it was applied to."""
    match step:
        case Resize(axis, left, right):
            return [Resize(axis, normalize(-left), normalize(-right), grows=True)]
        case Stride(axis, by):
            spread = _spread(axis, abs(by), axes[axis].extent)
            return [*spread, Stride(axis, -1)] if by < 0 else spread
        case Merge(axis):
            return [Split(axis, axes[axis + 1].extent, axes[axis].extent)]
        case Split(axis):
            return [Merge(axis)]
        case Squeeze(axis):
            return [Broadcast(axis)]
        case Reorder(axis, order):
            return [Reorder(axis, tuple(map(order.index, range(len(order)))))]
    assert step == Broadcast(step.axis, ONE), "A view that repeats elements is read-only."
    return [Squeeze(step.axis)]


def _spread(axis: int, by: int, extent: Expr) -> list[Transform]:
    """Puts a gap after each element, so that they lie `by` apart on an axis of `extent`."""
    if by == 1:
        return []
    (count,) = Stride(axis, by).makes(axes_of([extent]))
    excess = normalize(extent - count.extent * by)
    gaps = [Broadcast(axis + 1), Resize(axis + 1, ZERO, Const(by - 1), grows=True), Merge(axis)]
    return gaps + ([Resize(axis, ZERO, excess, grows=False)] if excess is not ZERO else [])
