"""What a strategy works on: `outer * inner` lines, each of `length` elements."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernel_lab.frontend.tiles.builder import Builder, Macro
from kernel_lab.ir import dtypes, operations
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import (
    ZERO,
    Buffer,
    Const,
    Expr,
    Load,
    all_of,
    apply,
    as_expr,
    delinearize,
    product,
    select,
)
from kernel_lab.ir.polynomial import normalize

Value = Any
"""What a name in the tile language stands for: a number, known now or only at run time."""
Array = Any
"""The same for a buffer, or a part of one."""


@dataclass(frozen=True)
class Combiner:
    """An operator, on values that memory holds as `stored`."""

    stored: str
    op: str

    @property
    def dtype(self) -> str:
        return dtypes.computed_as(self.stored)

    @property
    def combine(self) -> Any:
        return getattr(np, self.op)

    @property
    def neutral(self) -> Value:
        return Const(operations.neutral(self.op, self.dtype), self.dtype)

    @property
    def identity(self) -> Value:
        return Const(operations.identity(self.op, self.dtype), self.dtype)


@dataclass(frozen=True)
class Lines(Combiner):
    outer: Value
    length: Value
    inner: Value
    read: Macro
    """From a position and its guard to the element there. All fused work happens in it."""
    write: Macro
    exclusive: bool = False
    reverse: bool = False

    def settled(self, position: Expr, value: Expr) -> Expr:
        """An exclusive sum starts with 0.0, and not with the -0.0 that it is computed from."""
        if not self.exclusive or self.identity is self.neutral:
            return value
        first = as_expr(self.length) - 1 if self.reverse else ZERO
        return select(apply("equal", position, first), self.identity, value)

    @property
    def load(self) -> Any:
        """`load(o, s, i)`. Past the end it is neutral, whatever the fused work would make of 0.

        With fewer indices, the last runs over the remaining axes, and its guard needs no division.
        """

        def expand(b: Builder, *indices: Any) -> Expr:
            position, inside = self._locate(b, indices)
            return select(inside, self.read.expand(b, position, inside), self.neutral)

        return Macro(expand)

    @property
    def store(self) -> Any:
        """`store(o, s, i, value)`, which does nothing past the end. Indices are as for `load`."""

        def expand(b: Builder, *args: Any) -> None:
            (position, inside), value = self._locate(b, args[:-1]), b.scalar(args[-1], self.dtype)
            with b.block() as body:
                self.write.expand(b, position, self.settled(position[1], value))
            b.emit(k.If(inside, tuple(body)))

        return Macro(expand)

    def _locate(self, b: Builder, indices: tuple[Any, ...]) -> tuple[tuple[Expr, ...], Expr]:
        *leading, last = given = tuple(map(b.index, indices))
        extents = tuple(map(as_expr, (self.outer, self.length, self.inner)))
        remaining = extents[len(leading) :]
        bounds = [index < extent for index, extent in zip(leading, extents, strict=False)]
        bounds.append(last < product(remaining))
        if leading:  # A line's first tile may start early.
            bounds.append(given[1] >= 0)
        return (*leading, *delinearize(last, remaining)), all_of(bounds)

    @property
    def over(self) -> Any:
        """`over(buffer, exclusive)`: forward lines of the same operator, in a 3-D array."""

        def expand(b: Builder, buffer: Buffer, exclusive: bool = False) -> Lines:
            plain = in_place(k.Region.whole(buffer), 1, self.op)
            return replace(plain, exclusive=exclusive)

        return Macro(expand)


def in_place(tile: k.Region, axis: int, op: str) -> Lines:
    """The lines of a region, along one axis."""
    shape = tuple(map(normalize, tile.shape))
    before, after = shape[:axis], shape[axis + 1 :]

    def element(position: tuple[Expr, ...]) -> Load:
        o, s, i = position
        return Load(tile.buffer, tile.at((*delinearize(o, before), s, *delinearize(i, after))))

    def read(b: Builder, position: tuple[Expr, ...], inside: Expr) -> Expr:
        return element(position)

    def write(b: Builder, position: tuple[Expr, ...], value: Expr) -> None:
        b.emit(k.Store(tile.buffer, element(position).indices, value))

    extents = product(before), shape[axis], product(after)
    return Lines(tile.buffer.dtype, op, *extents, Macro(read), Macro(write))
