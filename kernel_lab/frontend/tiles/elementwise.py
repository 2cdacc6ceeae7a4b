"""Arithmetic on whole tiles, which broadcasts as NumPy's does.

A `Tile` is an array that has not been computed yet: a shape, and the expression for one element.
Operations only build larger expressions. A forall is emitted where a tile is stored or named, so
`T.copy(a * a + b, c)` is one loop, and the IR knows nothing of tile values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from kernel_lab.errors import Error
from kernel_lab.frontend.tiles.builder import Builder
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import INDEX
from kernel_lab.ir.expr import ONE, TRUE, ZERO, Buffer, Const, Expr, Load, Select, Var, all_of
from kernel_lab.ir.expr_printer import show_tuple
from kernel_lab.ir.polynomial import normalize
from kernel_lab.ir.traversal import loads, substitute

Shape = tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Tile:
    shape: Shape
    element: Expr
    """The value of one element, in terms of `position_in(shape)`."""

    def at(self, position: Sequence[Expr]) -> Expr:
        """The element at a position, which may be in a shape that this one broadcasts to."""
        pairs = zip(reversed(position_in(self.shape)), reversed(position), strict=False)
        return substitute(self.element, {axis: index for axis, index in pairs if axis is not ZERO})

    @property
    def is_a_threads(self) -> bool:
        """Whether it is made from a local array, so that each thread has a tile of its own."""
        local = (load for load in loads(self.element) if load.buffer.space == "local")
        return any(not load.variables.isdisjoint(position_in(self.shape)) for load in local)


Array = Buffer | k.Region | Tile


def position_in(shape: Shape) -> Shape:
    """Axes are named from the last, and one of extent 1 is read at 0. So tiles broadcast."""
    return tuple(
        ZERO if n is ONE else Var(f"axis {axis}") for axis, n in enumerate(shape, -len(shape))
    )


def as_tile(b: Builder, value: Any, other: Any = 0) -> Tile:
    """A scalar is a tile with no axes. Past a tensor's edge, a slice reads `other`."""
    if isinstance(value, Tile):
        return value
    if not isinstance(value, Buffer | k.Region):
        return Tile((), b.scalar(value))
    region = k.Region.whole(value) if isinstance(value, Buffer) else value
    shape = tuple(extent(b, n) for n in region.shape)
    element = Load(region.buffer, region.at(position_in(shape)))
    if (inside := _inside(b, element, shape)) is TRUE:
        return Tile(shape, element)
    return Tile(shape, Select(inside, element, b.scalar(other, element.dtype)))


def extent(b: Builder, length: Expr) -> Expr:
    """A length in normal form: equal extents are one object, and a static one is a constant."""
    if (length := normalize(length)).variables:
        known = b.known()
        length = known.simplify(known.expand(length))
    return ZERO if (length < 0) is TRUE else length


def _inside(b: Builder, element: Load, shape: Shape) -> Expr:
    """The condition that an element lies within its tensor, less what the loops already ensure."""
    buffer, known = element.buffer, b.known()
    if buffer.space != "global":
        return TRUE
    for axis, length in zip(position_in(shape), shape, strict=True):
        if isinstance(axis, Var):
            known.count(axis, length)
    edges = buffer.shape if len(element.indices) == len(buffer.shape) else (buffer.length,)
    tests = (t for i, edge in zip(element.indices, edges, strict=True) for t in (i >= 0, i < edge))
    return all_of(test for test in tests if not known.proves(test))


def broadcast(shapes: Sequence[Shape]) -> Shape:
    result = []
    for extents in zip_longest(*map(reversed, shapes), fillvalue=ONE):
        if len(longer := set(extents) - {ONE}) > 1:
            raise Error(f"The shapes {' and '.join(map(show_shape, shapes))} do not broadcast.")
        result.append(longer.pop() if longer else ONE)
    return tuple(reversed(result))


def show_shape(shape: Shape) -> str:
    return show_tuple([str(n) for n in shape])


def mapped(b: Builder, function: Callable[..., Any], *args: Any, **named: Any) -> Any:
    """`function(b, *args, **named)`, which takes scalars, for each element of any arrays."""
    given = [*args, *named.values()]
    tiles = {n: as_tile(b, arg) for n, arg in enumerate(given) if isinstance(arg, Array)}
    if not tiles:
        return function(b, *args, **named)
    shape = broadcast([tile.shape for tile in tiles.values()])
    scalars = [tiles[n].element if n in tiles else arg for n, arg in enumerate(given)]
    keywords = dict(zip(named, scalars[len(args) :], strict=True))
    element = b.scalar(function(b, *scalars[: len(args)], **keywords))
    return Tile(shape, element) if shape else element


def store(b: Builder, target: Tile, value: Tile) -> None:
    """As in NumPy, all of the value is computed before any of the target changes."""
    guard: Expr = TRUE
    place = target.element
    if isinstance(place, Select):
        guard, place = place.condition, place.then
    if not isinstance(place, Load):
        raise Error("Only the kernel's arrays can be assigned into.")
    pairs = zip_longest(reversed(value.shape), reversed(target.shape), fillvalue=ONE)
    if any(m not in (n, ONE) for m, n in pairs):
        raise cannot_copy(value.shape, target.shape)
    if any(load.buffer is place.buffer and load is not place for load in loads(value.element)):
        value = computed(b, value)

    is_a_threads = place.buffer.space == "local" or value.is_a_threads
    loops = {
        b.names.var("ijklmn"[axis % 6]): length
        for axis, length in enumerate(target.shape)
        if length is not ONE
    }
    indices = iter(loops)
    position = [ZERO if length is ONE else next(indices) for length in target.shape]
    into, inside = (Tile(target.shape, part).at(position) for part in (place, guard))
    number = b.scalar(value.at(position), place.dtype)
    stmt: k.Stmt = k.Store(place.buffer, into.operands, number, origin=b.origin)
    if inside is not TRUE:
        stmt = k.If(inside, (stmt,), origin=b.origin)
    if is_a_threads:
        for index, length in reversed(loops.items()):
            kind: k.LoopKind = "unroll" if isinstance(length, Const) else "serial"
            stmt = k.For(index, length, (stmt,), kind, origin=b.origin)
    else:
        loops = loops or {b.names.var("_"): ONE}
        stmt = k.Forall(tuple(loops), tuple(loops.values()), (stmt,))
    b.names.release(index.name for index in loops)
    b.emit(stmt)


def cannot_copy(source: Shape, target: Shape) -> Error:
    a, b = (", ".join(map(str, shape)) for shape in (source, target))
    return Error(
        f"Cannot copy the shape ({a}) to the shape ({b}). Slice the tensor to the tile's shape: "
        "a slice may reach past a tensor's edge."
    )


def materialize(b: Builder, tile: Tile, name: str = "tile") -> Buffer:
    """A new fragment that holds the tile, or a local array if the tile is one thread's."""
    dtype = "int32" if tile.element.dtype == INDEX else tile.element.dtype
    buffer = Buffer(
        b.names.fresh(name), dtype, tile.shape, "local" if tile.is_a_threads else "fragment"
    )
    b.emit(k.Alloc(buffer))
    store(b, as_tile(b, buffer), tile)
    return buffer


def computed(b: Builder, tile: Tile) -> Tile:
    """A copy of the tile's values, which later stores to the arrays that it reads cannot change."""
    if not tile.shape:
        return Tile((), b.let("value", tile.element))
    return Tile(tile.shape, b.cast(as_tile(b, materialize(b, tile)).element, tile.element.dtype))
