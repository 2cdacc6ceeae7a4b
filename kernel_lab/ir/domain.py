"""Iter domains: the axes that a tensor is looped over, and the transforms that lead to them.

A transform acts on a list of axes by position. It works in two directions: `forward` gives the
axes that it makes, and `backward` turns indices into those axes into indices into the ones before.
All indexing is a walk backward from the loops, so `backward` takes expressions and arrays alike.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from kernel_lab.ir.expr import ONE, Const, Expr, ceildiv
from kernel_lab.ir.interning import interned
from kernel_lab.ir.polynomial import normalize

Parallel = Literal["serial", "block", "thread", "vector", "unroll", "repeat"]


class Axis(NamedTuple):
    extent: Expr
    kind: Parallel = "serial"


Axes = tuple[Axis, ...]
Indices = tuple[Any, ...]
Value = Callable[[Expr], Any]
"""Turns an extent into whatever the indices are made of."""


def axes_of(shape: Iterable[Expr]) -> Axes:
    return tuple(Axis(extent) for extent in shape)


@dataclass(frozen=True)
class Transform:
    """Replaces `takes` axes, from position `axis` on, by those that it `makes`."""

    axis: int

    @property
    def takes(self) -> int:
        return 1

    def makes(self, taken: Axes) -> Axes:
        raise NotImplementedError

    def undo(self, made: Indices, taken: Axes, value: Value) -> Indices:
        raise NotImplementedError

    def guards(self, undone: Indices, taken: Axes, value: Value) -> list[Any]:
        """What must hold of the indices that `undo` gave, for them to mean an element."""
        return []

    def forward(self, axes: Axes) -> Axes:
        end = self.axis + self.takes
        if not 0 <= self.axis <= end <= len(axes):
            raise IndexError(f"{self} does not fit {len(axes)} axes")
        return (*axes[: self.axis], *self.makes(axes[self.axis : end]), *axes[end:])

    def backward(self, indices: Indices, axes: Axes, value: Value) -> tuple[Indices, list[Any]]:
        """Indices into `axes`, which this was applied to, and the conditions on them."""
        taken = axes[self.axis : self.axis + self.takes]
        end = self.axis + len(indices) - len(axes) + self.takes
        undone = self.undo(indices[self.axis : end], taken, value)
        return (*indices[: self.axis], *undone, *indices[end:]), self.guards(undone, taken, value)


@dataclass(frozen=True)
class Split(Transform):
    """With `outer` given, a split is exact. Otherwise `outer` is rounded up, and needs a guard."""

    inner: Expr
    outer: Expr | None = None

    def makes(self, taken: Axes) -> Axes:
        return axes_of([self.outer or normalize(ceildiv(taken[0].extent, self.inner)), self.inner])

    def undo(self, made: Indices, taken: Axes, value: Value) -> Indices:
        return (made[0] * value(self.inner) + made[1],)

    def guards(self, undone: Indices, taken: Axes, value: Value) -> list[Any]:
        return [] if self.outer else [undone[0] < value(taken[0].extent)]


@dataclass(frozen=True)
class Merge(Transform):
    takes = 2

    def makes(self, taken: Axes) -> Axes:
        return (Axis(normalize(taken[0].extent * taken[1].extent)),)

    def undo(self, made: Indices, taken: Axes, value: Value) -> Indices:
        inner = value(taken[1].extent)
        return made[0] // inner, made[0] % inner


@dataclass(frozen=True)
class Resize(Transform):
    """Adds `left` and `right` elements at the ends: a pad, or where they are negative, a slice."""

    left: Expr
    right: Expr
    grows: bool

    def makes(self, taken: Axes) -> Axes:
        return (Axis(normalize(taken[0].extent + self.left + self.right)),)

    def undo(self, made: Indices, taken: Axes, value: Value) -> Indices:
        return (made[0] - value(self.left),)

    def guards(self, undone: Indices, taken: Axes, value: Value) -> list[Any]:
        sides = (self.left, undone[0] >= 0), (self.right, undone[0] < value(taken[0].extent))
        return [inside for added, inside in sides if self.grows and added is not Const(0)]


@dataclass(frozen=True)
class Stride(Transform):
    """Keeps every `step`-th element, from the last one if the step is negative."""

    step: int

    def makes(self, taken: Axes) -> Axes:
        return (Axis(normalize(ceildiv(taken[0].extent, abs(self.step)))),)

    def undo(self, made: Indices, taken: Axes, value: Value) -> Indices:
        first = 0 if self.step > 0 else value(taken[0].extent) - 1
        return (made[0] * self.step + first,)


@dataclass(frozen=True)
class Skew(Transform):
    """Starts an axis early, so that each row begins at a multiple of `period` in memory.

    The axes before it say which row that is, and move through memory by `strides`. The axis grows
    to fit, unless it `wraps` round.
    """

    strides: tuple[Expr, ...]
    period: int
    wraps: bool

    @property
    def takes(self) -> int:
        return len(self.strides) + 1

    @property
    def unskewed(self) -> Transform:
        """The same loops, but with a row's first element at their first trip."""
        return Resize(self.axis + self.takes - 1, Const(0), Const(self.period - 1), grows=True)

    def makes(self, taken: Axes) -> Axes:
        more = 0 if self.wraps else self.period - 1
        return (*taken[:-1], Axis(normalize(taken[-1].extent + more)))

    def undo(self, made: Indices, taken: Axes, value: Value) -> Indices:
        (*rows, index), extent = made, value(taken[-1].extent)
        start = sum(row * value(stride) for row, stride in zip(rows, self.strides, strict=True))
        index = index - start % self.period
        return (*rows, (index + extent) % extent if self.wraps else index)

    def guards(self, undone: Indices, taken: Axes, value: Value) -> list[Any]:
        return [] if self.wraps else [undone[-1] >= 0, undone[-1] < value(taken[-1].extent)]


@dataclass(frozen=True)
class Broadcast(Transform):
    """A new axis, along which nothing changes."""

    extent: Expr = ONE

    takes = 0

    def makes(self, taken: Axes) -> Axes:
        return (Axis(self.extent),)

    def undo(self, made: Indices, taken: Axes, value: Value) -> Indices:
        return ()


@dataclass(frozen=True)
class Squeeze(Transform):
    """Drops an axis of one element."""

    def makes(self, taken: Axes) -> Axes:
        return ()

    def undo(self, made: Indices, taken: Axes, value: Value) -> Indices:
        return (value(Const(0)),)


@dataclass(frozen=True)
class Reorder(Transform):
    order: tuple[int, ...]

    @property
    def takes(self) -> int:
        return len(self.order)

    def makes(self, taken: Axes) -> Axes:
        return tuple(taken[position] for position in self.order)

    def undo(self, made: Indices, taken: Axes, value: Value) -> Indices:
        return tuple(made[self.order.index(position)] for position in range(len(made)))


@dataclass(frozen=True)
class Parallelize(Transform):
    kind: Parallel

    def makes(self, taken: Axes) -> Axes:
        return (Axis(taken[0].extent, self.kind),)

    def undo(self, made: Indices, taken: Axes, value: Value) -> Indices:
        return made


def reorder(order: Iterable[int]) -> list[Transform]:
    """The transform that puts axes in this order, or none if they are."""
    order = tuple(order)
    return [] if order == tuple(sorted(order)) else [Reorder(0, order)]


def merge_all(axis: int, count: int) -> list[Transform]:
    """Transforms that make one axis out of `count`, which may be none."""
    return [Merge(axis)] * (count - 1) if count else [Broadcast(axis)]


def transformed(axes: Axes, transforms: Iterable[Transform]) -> Axes:
    for transform in transforms:
        axes = transform.forward(axes)
    return axes


@interned
class Domain:
    """A tensor's way from its logical `axes` to its `loops`: one transform, and then the `rest`.

    A producer's way ends with its consumer's, so as linked lists they share all but the front.
    """

    axes: Axes
    transform: Transform | None = None
    rest: Domain | None = field(default=None, repr=False)
    loops: Axes = field(init=False)

    def __post_init__(self) -> None:
        vars(self)["loops"] = self.rest.loops if self.rest else self.axes

    @staticmethod
    def of(axes: Axes, transforms: Iterable[Transform] = (), then: Domain | None = None) -> Domain:
        """From `axes` through `transforms`, and on through `then`."""
        links = []
        for transform in transforms:
            links.append((axes, transform))
            axes = transform.forward(axes)
        domain = then or Domain(axes)
        for before, transform in reversed(links):
            domain = Domain(before, transform, domain)
        return domain

    def links(self) -> Iterator[Domain]:
        link: Domain | None = self
        while link:
            yield link
            link = link.rest

    @property
    def transforms(self) -> tuple[Transform, ...]:
        return tuple(link.transform for link in self.links() if link.transform)

    def fold(self, known: dict[Domain, Any], step: Callable[[Domain, Any], Any]) -> Any:
        """Compute `step(link, result for the rest)` from the loops back, once for each link."""
        pending = []
        for link in self.links():
            if link in known:
                break
            pending.append(link)
        for link in reversed(pending):
            known[link] = step(link, known[link.rest] if link.rest else None)
        return known[self]
