"""The matrix product of two tiles."""

from __future__ import annotations

from typing import Any

from kernel_lab.errors import Error
from kernel_lab.frontend.tiles import indexing
from kernel_lab.frontend.tiles.builder import Builder
from kernel_lab.frontend.tiles.elementwise import Tile, as_tile, position_in, show_shape
from kernel_lab.frontend.tiles.intrinsics import intrinsic
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import BOOL, HALVES, INDEX, computed_as
from kernel_lab.ir.expr import Buffer, Cast, Const, Expr, Load, Select
from kernel_lab.ir.traversal import loads


@intrinsic
def dot(b: Builder, left: Any, right: Any, *, into: Any = None) -> Buffer:
    """The matrix product of two tiles, as a new fragment, or added to the tile `into`."""
    tiles = as_tile(b, left), as_tile(b, right)
    if [len(tile.shape) for tile in tiles] != [2, 2] or tiles[0].shape[1] is not tiles[1].shape[0]:
        given = " and ".join(show_shape(tile.shape) for tile in tiles)
        raise Error(f"T.dot takes tiles of the shapes (m, k) and (k, n), not {given}.")
    if any(tile.is_a_threads for tile in tiles):
        raise Error("T.dot is the whole block's work, and a T.local belongs to one thread.")
    factors, transposed = zip(*(_on_chip(b, tile, tile is tiles[0]) for tile in tiles), strict=True)
    if into is None:
        dtype = _storable(computed_as(b.common_type([tile.element for tile in tiles])))
        shape = tiles[0].shape[0], tiles[1].shape[1]
        into = Buffer(b.names.fresh("product"), dtype, shape, "fragment")
        b.emit(k.Alloc(into, fill=Const(0, dtype)))
    if not isinstance(into, Buffer):
        raise Error("into= takes a whole fragment or shared tile, by its name.")
    b.emit(k.Dot(factors[0], factors[1], into, transposed))
    return into


def _on_chip(b: Builder, tile: Tile, is_left: bool) -> tuple[Buffer, bool]:
    """The buffer that holds a factor, and whether it holds the transpose."""
    element, position = tile.element, position_in(tile.shape)
    if isinstance(element, Load) and element.buffer.space in ("shared", "fragment"):
        for way in 1, -1:
            if (element.buffer.shape, element.indices) == (tile.shape[::way], position[::way]):
                return element.buffer, way < 0
    dtype, sources = _as_stored(element), list(loads(element))
    # Tensor cores can take a left factor from registers. It is for them, too, that a tile of
    # 16-bit floats keeps the order of its memory.
    is_held = is_left and dtype in HALVES and any(x.buffer.space == "fragment" for x in sources)
    is_turned = dtype in HALVES and not is_held and _goes_down(sources, position)
    shape = tile.shape[::-1] if is_turned else tile.shape
    staged = Buffer(b.names.fresh("factor"), dtype, shape, "fragment" if is_held else "shared")
    b.emit(k.Alloc(staged))
    source = indexing.attribute(b, tile, "T") if is_turned else tile
    indexing.assign(b, k.Region.whole(staged), source)
    return staged, is_turned


def _goes_down(sources: list[Load], position: tuple[Expr, ...]) -> bool:
    return bool(sources) and all(position[0] in x.indices[-1].variables for x in sources)


def _as_stored(value: Expr) -> str:
    """A dtype that holds it exactly. All values of 16-bit floats have the type float32."""
    match value:
        case Load(Buffer(dtype=dtype)) | Cast(_, dtype) if dtype in HALVES:
            return dtype
        case Select(_, then, Const(0)):
            return _as_stored(then)
    return _storable(value.dtype)


def _storable(dtype: str) -> str:
    return "int32" if dtype in (BOOL, INDEX) else dtype
