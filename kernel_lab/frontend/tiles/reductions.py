"""`T.reduce`, `T.sum` and its kin: of a whole tile, along some axes, or over the threads."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.frontend.tiles import elementwise, indexing
from kernel_lab.frontend.tiles.builder import Builder
from kernel_lab.frontend.tiles.collectives import axis_of, parts_of, whole
from kernel_lab.frontend.tiles.elementwise import Tile, as_tile, materialize, position_in
from kernel_lab.frontend.tiles.intrinsics import Intrinsic, constant, intrinsic
from kernel_lab.frontend.tiles.operators import operator_for
from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import (
    ONE,
    THREAD,
    ZERO,
    Buffer,
    Const,
    Load,
    Var,
    apply,
    delinearize,
    product,
    select,
    static,
)
from kernel_lab.ir.operations import COMBINERS
from kernel_lab.ir.operator import Operator, total_name


@intrinsic
def reduce(
    b: Builder,
    tile: Any,
    axis: Any = None,
    op: Any = np.add,
    *,
    identity: Any = None,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """Combine a tile, or a tuple of them, along some axes or all. `op` is as for `kl.reduce`."""
    parts = parts_of(tile)
    if not all(isinstance(part, elementwise.Array) for part in parts):
        raise Error("T.reduce takes a tile, a slice, or a tuple of them.")
    how = operator_for(b, op, identity, [indexing.stored_dtype(part) for part in parts])
    totals = _reduced(b, parts, how, axis, keepdims, out)
    return totals if isinstance(tile, tuple) else totals[0]


def _reducer(op: str) -> Intrinsic:
    name = COMBINERS[op]

    def build(
        b: Builder, values: Any, axis: Any = None, *, keepdims: bool = False, out: Any = None
    ) -> Any:
        if isinstance(values, elementwise.Array):
            return _reduced(b, (values,), op, axis, keepdims, out)[0]
        if axis is not None or out is not None:
            raise Error(
                f"T.{name} of a scalar combines one value from each thread, and takes no axis. "
                f"For two scalars, use T.{op}."
            )
        value = b.scalar(values)
        return _total(b, op, b.cast(value, _widened(op, value.dtype)))

    doc = f"The {name} of a tile, along some axes or all; or of one value from each thread."
    return Intrinsic(name, build, doc)


def _widened(op: str | Operator, dtype: str) -> str:
    """NumPy widens narrow integers too, or the sum of a few bytes would wrap."""
    dtype = dtypes.computed_as(dtype)
    return "int32" if op in ("add", "multiply") and dtypes.itemsize(dtype) < 4 else dtype


def _reduced(
    b: Builder, arrays: tuple[Any, ...], op: str | Operator, axis: Any, keepdims: Any, out: Any
) -> tuple[Any, ...]:
    tiles = [as_tile(b, array) for array in arrays]
    if any(tile.is_a_threads for tile in tiles):
        raise Error(
            "A reduction is the whole block's work, and a T.local belongs to one thread. Combine "
            "its elements in a loop over T.unroll."
        )
    rank = len(elementwise.broadcast([tile.shape for tile in tiles]))
    given = range(rank) if axis is None else axis if isinstance(axis, tuple) else [axis]
    axes = sorted(axis_of(one, rank) for one in given)
    if len(set(axes)) < len(axes):
        raise Error(f"axis={axis} names an axis twice.")
    if isinstance(op, str) and len(axes) == rank and out is None:
        total = _of_all(b, op, arrays[0])
        return (Tile((ONE,) * rank, total) if constant(keepdims, "keepdims") else total,)
    if out is not None:
        if axis is None or len(axes) != 1:
            raise Error("out= takes the totals along one axis. Say which with axis=.")
        held = arrays if all(isinstance(x, Buffer) for x in arrays) else _held(b, arrays, op)
        b.emit(k.Reduce(None, op, k.several(held), axes[0], whole(out)))
        return parts_of(out)
    for along in reversed(axes):  # From the last, which keeps the elements in row-major order.
        arrays = _along(b, arrays, along, op)
    if constant(keepdims, "keepdims"):
        return arrays
    keys = tuple(0 if n in axes else slice(None) for n in range(rank))
    return tuple(indexing.subscript(b, as_tile(b, array), keys) for array in arrays)


def _held(b: Builder, arrays: Any, op: str | Operator, copies: bool = False) -> list[Buffer]:
    """Whole tiles of one shape, as the statements take them. What lies past an edge is neutral."""
    neutral = Operator.of(op, _widened(op, indexing.stored_dtype(arrays[0]))).identity
    if len(neutral) != len(arrays):
        raise Error(f"{op} takes {len(neutral)} tiles, not {len(arrays)}.")
    tiles = [as_tile(b, array, value) for array, value in zip(arrays, neutral, strict=True)]
    shape, held = elementwise.broadcast([tile.shape for tile in tiles]), []
    for array, tile, value in zip(arrays, tiles, neutral, strict=True):
        is_tile = isinstance(array, Buffer) and array.space == "fragment" and array.shape == shape
        if copies or not is_tile or tile.element.dtype != value.dtype:
            array = materialize(b, Tile(shape, b.cast(tile.element, value.dtype)))
        held.append(array)
    return held


def _along(b: Builder, arrays: Any, axis: int, op: str | Operator) -> tuple[Any, ...]:
    """The totals of each line, with one element along `axis`."""
    operator = Operator.of(op, _widened(op, indexing.stored_dtype(arrays[0])))
    is_static = all(static(n) for array in arrays for n in as_tile(b, array).shape)
    # Only a scan keeps the operands' order, or works without a layout. It overwrites its tile.
    tiles = _held(b, arrays, op, copies=not (is_static and operator.commutes))
    shape, scanned = tiles[0].shape, k.several(map(k.Region.whole, tiles))
    kept = (*shape[:axis], ONE, *shape[axis + 1 :])
    if not is_static:
        b.emit(k.Scan(scanned, axis, op))
        end = (*position_in(kept)[:axis], shape[axis] - 1, *position_in(kept)[axis + 1 :])
        pairs = zip(tiles, operator.identity, strict=True)
        return tuple(Tile(kept, select(shape[axis] > 0, Load(x, end), e)) for x, e in pairs)
    name = f"{tiles[0].name}_{total_name(op)}"
    totals = [Buffer(b.names.fresh(name), dtype, kept, "fragment") for dtype in operator.dtypes]
    for total, start in zip(totals, operator.identity, strict=True):
        b.emit(k.Alloc(total, fill=None if operator.commutes else start))
    if operator.commutes:
        b.emit(k.Reduce(None, op, k.several(tiles), axis, k.several(totals)))
    else:
        b.emit(k.Scan(scanned, axis, op, carry=k.several(totals)))
    return tuple(totals)


def _of_all(b: Builder, op: str, array: elementwise.Array) -> Var:
    dtype = _widened(op, indexing.stored_dtype(array))
    if not isinstance(array, Tile):
        return _total(b, op, indexing.region_of(array), dtype)
    if static(product(array.shape)):
        return _total(b, op, k.Region.whole(_held(b, [array], op)[0]), dtype)
    # Its size may come from data, so it is never stored: each thread combines its share.
    partial = b.let("partial", Operator.of(op, dtype).identity[0], mutable=True)
    item, shape = b.names.var("item"), tuple(apply("maximum", n, ZERO) for n in array.shape)
    element = b.cast(array.at(delinearize(item, shape)), dtype)
    update = k.Assign(partial, apply(op, partial, element), origin=b.origin)
    b.emit(k.For(item, product(shape), (update,), start=THREAD, step=Const(b.threads)))
    return _total(b, op, partial)


def _total(b: Builder, op: str, source: Any, dtype: str = "") -> Var:
    result = Var(b.name(COMBINERS[op]), dtype or source.dtype)
    b.emit(k.Reduce(result, op, source))
    return result


for _op in COMBINERS:
    _reducer(_op)
