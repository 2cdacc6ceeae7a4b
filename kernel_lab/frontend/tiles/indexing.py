"""What square brackets mean on an array: an element, a region, or a tile of elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.frontend.tiles import elementwise, ordering
from kernel_lab.frontend.tiles.builder import Builder
from kernel_lab.frontend.tiles.bundles import Bundle
from kernel_lab.frontend.tiles.elementwise import Tile, as_tile, position_in
from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import ONE, TRUE, ZERO, Bounded, Buffer, Const, Expr, Load, product, static
from kernel_lab.ir.polynomial import normalize
from kernel_lab.ir.traversal import substitute


def region_of(value: Any) -> k.Region:
    if isinstance(value, Buffer):
        return k.Region.whole(value)
    if isinstance(value, k.Region) and len(value.axes) == len(value.buffer.shape):
        return value
    if isinstance(value, k.Region):
        raise Error(f"Slice {value.buffer.name} along its axes here. Its .flat takes one offset.")
    if isinstance(value, Tile):
        raise Error("An array is needed here, not an expression. Give the expression a name first.")
    if value is None:
        raise Error("An array is needed here. Tile operations work in place, and return nothing.")
    given = f"the one value {value}" if isinstance(value, Expr) else "this"
    raise Error(f"An array or a slice of one, such as x[i, 0:64], is needed here, not {given}.")


def stored_dtype(array: elementwise.Array) -> str:
    """The dtype that an array has, or that a tile would have if it were stored."""
    dtype = array.element.dtype if isinstance(array, Tile) else region_of(array).buffer.dtype
    return "int32" if dtype == dtypes.INDEX else dtype


def attribute(b: Builder, array: elementwise.Array, name: str) -> Any:
    if name == "flat" and isinstance(array, Buffer):
        return k.Region(array, (k.Span(ZERO, array.length),))
    if name == "T":
        tile = as_tile(b, array)
        return Tile(tile.shape[::-1], tile.at(position_in(tile.shape[::-1])[::-1]))
    dtype = dtypes.NUMPY[stored_dtype(array)]
    *shape, size = (
        n.value if isinstance(n, Const) else n
        for n in map(normalize, (*array.shape, product(array.shape)))
    )
    known = {"shape": tuple(shape), "ndim": len(shape), "size": size, "dtype": dtype}
    if name not in known:
        advice = " Functions of tiles are in T, as in T.sum(v) and T.float32(v)."
        raise Error(
            f"In a kernel an array has shape, ndim, size, dtype, flat and T, but no {name}."
            + advice * callable(getattr(np.ndarray, name, None))
        )
    return known[name]


def subscript(b: Builder, array: elementwise.Array, key: Any) -> Expr | k.Region | Tile:
    keys = list(key) if isinstance(key, tuple) else [key]
    rank = len(array.shape)
    count = sum(key is not None and key is not ... for key in keys)
    if count > rank:
        name = getattr(getattr(array, "buffer", array), "name", "This tile")
        raise Error(f"{name} has {rank} axes, but {count} indices are given.")
    at = next((n for n, key in enumerate(keys) if key is ...), len(keys))
    keys[at : at + 1] = [slice(None)] * (rank - count)
    if any(isinstance(key, elementwise.Array) for key in keys):
        if any(key is None or isinstance(key, slice) for key in keys):
            raise Error(
                "With a tile as an index, each axis needs a tile or a number, as in "
                "x[rows[:, None], T.arange(64)]."
            )
        gathered: Tile = elementwise.mapped(b, lambda b, *at: subscript(b, array, at), *keys)
        return gathered
    plain = [key for key in keys if key is not None]
    part = _of_tile(b, array, plain) if isinstance(array, Tile) else _of_memory(b, array, plain)
    if len(plain) == len(keys):
        return part
    tile, is_new = as_tile(b, part), [key is None for key in keys if isinstance(key, slice | None)]
    extents = iter(tile.shape)
    shape = tuple(ONE if new else next(extents) for new in is_new)
    old = [index for index, new in zip(position_in(shape), is_new, strict=True) if not new]
    return Tile(shape, tile.at(old))


def _of_tile(b: Builder, tile: Tile, keys: list[Any]) -> Expr | Tile:
    """A tile is cut as a fragment of its shape would be."""
    part = _of_memory(b, Buffer("tile", "bool", tile.shape, "fragment"), keys)
    shape, element = (cut := as_tile(b, part)).shape, tile.at(cut.element.operands)
    return Tile(shape, element) if shape else element


def _of_memory(b: Builder, array: Buffer | k.Region, keys: list[Any]) -> Load | k.Region:
    whole = array if isinstance(array, k.Region) else k.Region.whole(array)
    remaining = iter(keys)
    clamps = b.folds and whole.buffer.space != "global"
    is_flat = len(whole.axes) != len(whole.buffer.shape)
    edges = (whole.buffer.length,) if is_flat else whole.buffer.shape
    axes = tuple(
        _pick(b, axis, next(remaining), edge, clamps) if isinstance(axis, k.Span) else axis
        for axis, edge in zip(whole.axes, edges, strict=True)
    )
    indices = tuple(axis for axis in axes if isinstance(axis, Expr))
    return (
        Load(whole.buffer, indices) if len(indices) == len(axes) else k.Region(whole.buffer, axes)
    )


def place_of(value: Any) -> Any:
    """Turn the load of an element into a region, which can be written to."""
    if isinstance(value, Bundle):
        return Bundle(map(place_of, value))
    return k.Region(value.buffer, value.indices) if isinstance(value, Load) else value


def _pick(b: Builder, axis: k.Span, key: Any, edge: Expr, clamps: bool) -> Expr | k.Span:
    """A static slice of a tile clamps, as in NumPy. One of a tensor may reach past its `edge`.

    The checker knows the buffer's own bounds. Those of a slice are written into the index.
    """
    length, ends_early = axis.stop - axis.start, axis.stop is not edge

    def position(value: Any) -> Expr:
        # In printed IR an index is what it says: a negative one stands under a guard.
        from_end = b.folds and isinstance(value, int | np.integer) and value < 0
        return (axis.stop if from_end else axis.start) + b.index(value)

    def checked(place: Expr, choices: Expr) -> Expr:
        offset, choices = normalize(place - axis.start), normalize(choices)
        if (offset >= 0) is TRUE and (offset < choices) is TRUE:
            return place
        return axis.start + Bounded(offset, dtypes.INDEX, choices)

    if not isinstance(key, slice):
        is_whole = axis.start is ZERO and not ends_early
        return position(key) if is_whole else checked(position(key), length)
    if isinstance(key.step, Expr) or key.step not in (None, 1):
        raise Error("A slice in a kernel cannot have a step. Use a T.forall.")
    is_static = all(isinstance(end, int | np.integer | None) for end in (key.start, key.stop))
    if (clamps or ends_early) and is_static and (count := static(normalize(length))) is not None:
        first, last, _ = key.indices(max(count, 0))
        key = slice(first, max(first, last))
    start = axis.start if key.start is None else position(key.start)
    stop = axis.stop if key.stop is None else position(key.stop)
    if ends_early and (moved := checked(start, length - (stop - start) + 1)) is not start:
        return k.Span(moved, moved + normalize(stop - start))
    return k.Span(start, stop)


def assign(b: Builder, target: k.Region | Tile, value: Any, other: Any = None) -> None:
    """`target[...] = value`. Past a tensor's edge it reads `other` or 0, and drops writes."""
    source = region_of(value) if isinstance(value, Buffer | k.Region) else value
    if isinstance(source, k.Region | Tile) and (sides := _fitted(b, source, target)):
        source, target = sides
        if other is None and all(
            isinstance(x, k.Region) and x.buffer.space != "local" for x in sides
        ):
            b.emit(k.Copy(*sides))
            return
    place = as_tile(b, target)
    if not isinstance(source, k.Region | Tile):
        source = ordering.settled(b, b.scalar(source, place.element.dtype))
    elementwise.store(b, place, as_tile(b, source, 0 if other is None else other))


def _fitted(b: Builder, source: Any, target: Any) -> tuple[Any, Any] | None:
    """Give both sides one shape, where a whole axis of a tensor may take the other's extent."""
    if len(source.shape) != len(target.shape):
        return None
    for axis, (m, n) in enumerate(zip(source.shape, target.shape, strict=True)):
        if (gap := normalize(m - n)) is ZERO or (m is ONE and isinstance(source, Tile)):
            continue
        known = b.known()
        if (gap := known.simplify(known.expand(gap))) is ZERO:
            continue
        if normalize(substitute(gap, ordering.still_current(b))) is ZERO:
            continue
        if gap.variables and (fitted := _fit(source, axis, n)):
            source = fitted
        elif gap.variables and (fitted := _fit(target, axis, m)):
            target = fitted
        else:
            return None
    return source, target


def _fit(region: k.Region | Tile, axis: int, extent: Expr) -> k.Region | None:
    if isinstance(region, Tile):
        return None
    position = [p for p, a in enumerate(region.axes) if isinstance(a, k.Span)][axis]
    span, buffer = region.axes[position], region.buffer
    if buffer.space != "global" or span != k.Span(ZERO, buffer.shape[position]):
        return None
    axes = (*region.axes[:position], k.Span(ZERO, extent), *region.axes[position + 1 :])
    return k.Region(buffer, axes)


def move(target: k.Region, source: k.Region, mask: Expr = TRUE) -> k.Move:
    """`v[0:4] = x[i:i + 4]`: one vector, between a local and memory."""
    sides = []
    for side in (target, source):
        if len(side.shape) != 1 or not isinstance(side.axes[-1], k.Span):
            raise Error("Each side of a vector move is a slice of an array's last axis.")
        sides.append((side.at((ZERO,)), static(normalize(side.shape[0]))))
    (indices, lanes), (source_indices, source_lanes) = sides
    if lanes is None or lanes != source_lanes:
        raise Error("Both sides of a vector move need the same static length.")
    if mask is not TRUE and target.buffer.space != "local":
        raise Error("Only a vector load can have a mask. Put a store under an `if`.")
    return k.Move(target.buffer, indices, source.buffer, source_indices, lanes, mask)
