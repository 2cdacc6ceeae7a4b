"""`x[...]` by NumPy's rules. Integers and slices make a view, and arrays of integers a gather."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kernel_lab.errors import Error, unknown
from kernel_lab.frontend.tracing import shapes
from kernel_lab.frontend.tracing.constants import current, recorder_in
from kernel_lab.frontend.tracing.layouts import Shape
from kernel_lab.frontend.tracing.memory import Patch
from kernel_lab.frontend.tracing.positions import Moving, is_moving, moving
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.resizes import sliced
from kernel_lab.frontend.tracing.rules import traces
from kernel_lab.frontend.tracing.selections import Selection
from kernel_lab.frontend.tracing.shapes import broadcast, broadcast_shapes, show
from kernel_lab.frontend.tracing.symbol import Symbol, number
from kernel_lab.frontend.tracing.tracer import (
    Number,
    Tracer,
    as_tracer,
    convert,
    full,
    index_dtype,
    iota,
    made_from,
    unboxed,
)
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.expr import ZERO, Const, Expr, static
from kernel_lab.ir.polynomial import normalize

EVERYTHING = slice(None)


def materialize(x: Any) -> Any:
    """`x`, by way of memory: one kernel writes it, and a later one reads it.

    On a plain array this does nothing.
    """
    if not isinstance(array := current(x), Tracer):
        return x
    stored = made_from(array, g.Read)
    return unboxed(stored) if array.is_scalar else stored.may_be_a_view_of(array)


class Subscript:
    """What stands between the brackets, with an entry for each axis and each `None`."""

    def __init__(self, x: Tracer, key: Any) -> None:
        keys = [*map(_as_key, key if isinstance(key, tuple) else [key])]
        self._has_arrays = any(map(_is_array, keys))
        has_data_mask = any(is_mask(k) and isinstance(k, Tracer) for k in keys)
        self.is_view = all(
            isinstance(k, Tracer) and _is_position(k) for k in filter(_is_array, keys)
        )
        """Whether NumPy gives a view. To it, a traced scalar is an integer like any other."""
        self.has_ellipsis = any(k is ... for k in keys)
        places = [n for n, k in enumerate(keys) if self._is_advanced(k)]
        self.is_adjacent = not places or places[-1] - places[0] == len(places) - 1
        """Whether the index arrays stand together. If not, NumPy puts their axes first."""
        missing = x.ndim - sum(map(_axes_taken, keys))
        if missing < 0 or sum(k is ... for k in keys) > 1:
            raise Error(f"Too many indices for an array of shape {show(x.tensor.shape)}.")
        self.basic: list[Any] = []
        """The keys of a view that leaves whole the axes which arrays index."""
        self.arrays: dict[int, Any] = {}
        """The index array for each axis of that view that has one."""
        self.mask: tuple[int, Tracer] | None = None
        """A mask that is data, with the first axis of that view that it selects from."""
        self.windows: dict[int, Moving] = {}
        """For each axis of that view that has one, a slice whose start is data."""
        extents = iter(x.tensor.shape)
        for k in keys if self.has_ellipsis else [*keys, ...]:
            taken = [next(extents) for _ in range(missing if k is ... else _axes_taken(k))]
            if isinstance(k, slice) and is_moving(k):
                axis = sum(b is None or isinstance(b, slice) for b in self.basic)
                self.windows[axis] = moving(x.recorder, k)
                self.basic.append(EVERYTHING)
            elif not (_is_array(k) if has_data_mask else self._is_advanced(k)):
                self.basic += [EVERYTHING] * missing if k is ... else [k]
            elif is_mask(k) and isinstance(k, Tracer):
                _check_mask(k.tensor.shape, taken)
                self.mask = sum(b is None or isinstance(b, slice) for b in self.basic), k
                self.basic += [EVERYTHING] * len(taken)
            else:
                for index in _unmasked(k, taken):
                    self.arrays[len(self.basic)] = index
                    self.basic.append(EVERYTHING if taken else None)
        if self.mask and (sum(map(_is_array, keys)) > 1 or not self.is_adjacent):
            raise Error(
                "A mask that is data cannot stand beside another index array, or apart from an "
                "integer. Combine them into one mask, or index in two steps."
            )

    def view_of(self, x: Tracer) -> Tracer:
        """What all but the arrays and the mask select."""
        part = sliced(x, self.basic)
        for axis, window in self.windows.items():
            part = sliced(
                _windowed(part, axis, window),
                [*[EVERYTHING] * axis, slice(None, None, window.step)],
            )
        return part

    def _is_advanced(self, key: Any) -> bool:
        """Beside an array, an integer counts as one."""
        return self._has_arrays and not (key is None or key is ... or isinstance(key, slice))


def _as_key(key: Any) -> Any:
    if isinstance(key, list | tuple) and (r := recorder_in(key)):
        return as_tracer(r, key)
    if isinstance(key, Symbol | Tracer) or not isinstance(
        key, list | tuple | range | bool | np.bool_
    ):
        return key
    return np.asarray(key, None if np.size(key) else int)


def _is_array(key: Any) -> bool:
    return isinstance(key, Tracer | np.ndarray)


def _is_position(key: Tracer) -> bool:
    return key.is_scalar and key.dtype != bool


def is_mask(key: Any) -> bool:
    return _is_array(key) and key.dtype == bool


def _axes_taken(key: Any) -> int:
    return key.ndim if is_mask(key) else int(key is not None and key is not ...)


def _unmasked(key: Any, extents: Sequence[Expr]) -> Sequence[Any]:
    """A mask that is known when compiling stands for the positions where it holds."""
    if not is_mask(key):
        return [key]
    _check_mask(shapes.shape_of(key.shape), extents)
    return np.atleast_1d(key).nonzero()


def _check_mask(shape: Shape, extents: Sequence[Expr]) -> None:
    for size, extent in zip(shape, extents, strict=True):
        if size is not extent:
            why = f"A mask of shape {show(shape)} does not match the axes {show(tuple(extents))}"
            raise shapes.mismatch(why, size, extent)


@traces("getitem")
def getitem(r: Recorder, x: Tracer, key: Any) -> Tracer:
    subscript = Subscript(x, key)
    result = subscript.view_of(x)
    if subscript.mask:
        return selected(result, *subscript.mask)
    if subscript.arrays and not subscript.is_view:
        return unboxed(gathered(result, subscript.arrays, subscript.is_adjacent))
    if subscript.arrays:
        result = _picked(result, subscript.arrays)
    if x.is_list:
        result.is_list = bool(result.ndim)
        return result if result.ndim else Number(result)
    return result if subscript.has_ellipsis else unboxed(result)


def _picked(x: Tracer, positions: dict[int, Any]) -> Tracer:
    """The view at one position, which is data, on each of some axes."""
    return x.remapped(
        lambda: gathered(x, positions),
        lambda strides: (stride for axis, stride in enumerate(strides) if axis not in positions),
        lambda values: Places(x, positions).with_one(values),
    )


def _windowed(x: Tracer, axis: int, window: Moving) -> Tracer:
    """Where NumPy would give fewer elements than its length, the call fails."""
    r, extent, (given, stop, length, _) = x.recorder, x.tensor.shape[axis], window
    if not r.require(length <= extent):
        raise Error(f"A slice of {length} elements does not fit an axis of size {extent}.")
    dtype = "int64" if given.itemsize == 8 or given.dtype == "uint32" else index_dtype(r, extent)
    position: Any = convert(given, dtype)
    size, count = number(r, extent), number(r, length)
    start = np.where(position < 0, position + size, position)
    fits = (start >= 0) & (start <= size - count) & ((position >= 0) | (position < -count))
    if stop.itemsize < 4:  # A narrow stop may have wrapped round.
        fits = fits & (convert(stop, dtype) == position + count)
    complaint = f"A slice of {length} elements goes past the end of an axis of size {extent}."
    start = in_bounds(r, np.where(fits, start, size), normalize(extent - length + 1), complaint)
    indices = {axis: start + iota(r, (length,), 0)}

    def write(values: Tracer) -> None:
        within = iota(r, (extent,), 0) - start
        is_there = (fits & (within >= 0) & (within < count))[(..., *[None] * (x.ndim - axis - 1))]
        spread = gathered(values, {axis: np.clip(within, 0, count - 1)}, are_valid=True)
        places = Places(x, indices, are_valid=True)
        places.are_distinct = True
        places.store(np.where(is_there, spread, x), values, "store")

    return x.remapped(lambda: gathered(x, indices, are_valid=True), lambda strides: strides, write)


def selected(x: Tracer, axis: int, mask: Tracer) -> Selection:
    trailing = x.ndim - axis - mask.ndim
    return Selection(x.copy(), mask[(..., *[None] * trailing)].copy(), trailing)


class Places:
    """The index arrays broadcast together, and their axes replace those that they index."""

    def __init__(
        self, x: Tracer, arrays: dict[int, Any], in_place: bool = True, are_valid: bool = False
    ) -> None:
        r, source = x.recorder, x.tensor.shape
        self.x, self._given, self.are_distinct = x, arrays, False
        self.indices = {
            axis: index if are_valid else in_bounds(r, index, source[axis])
            for axis, index in arrays.items()
        }
        self.common = broadcast_shapes(r, [index.tensor.shape for index in self.indices.values()])
        self.kept = [axis for axis in range(x.ndim) if axis not in arrays]
        self.first = min(arrays) if in_place else 0
        self.after = self.first + len(self.common)
        """The common axes are those from `first` up to here."""
        extents = [source[axis] for axis in self.kept]
        self.shape = (*extents[: self.first], *self.common, *extents[self.first :])

    def dropping(self, values: Any, nothing: Any, trailing: int = 0) -> Any:
        """The values of a write, with `nothing` in place of each whose index is out of range.

        A check that fails stops no thread, and its index is clamped onto another's element.
        """
        for axis, index in self._given.items():
            if isinstance(index, Tracer | Symbol):
                is_valid = is_in_range(as_tracer(self.x.recorder, index), self.x.shape[axis])
                values = np.where(is_valid[(..., *[None] * trailing)], values, nothing)
        return values

    def with_one(self, values: Any) -> Any:
        """The array after a write at single positions, which needs no scatter."""
        x, is_there = self.x, True
        for axis, index in self.indices.items():
            line = iota(x.recorder, (x.tensor.shape[axis],), 0)
            is_there = (line[(..., *[None] * (x.ndim - axis - 1))] == index) & is_there
        return np.where(self.dropping(is_there, False), np.expand_dims(values, [*self.indices]), x)

    def store(self, whole: Any, values: Tracer, op: str) -> None:
        """Store the `whole` array, and record which places changed, for an update in place."""
        x, count = self.x, len(self.x.memory.patches)
        x.store(whole)
        if len(x.memory.patches) > count and ZERO not in self.shape:
            x.memory.patches[-1] = Patch(x.window, values.tensor, self, op)

    def own_axis(self, kept: int) -> int:
        """Where one of the array's other axes ends up."""
        return (n := self.kept.index(kept)) + len(self.common) * (n >= self.first)

    def index(self, axis: int) -> Tracer:
        """Each place's index along one axis of the array."""
        if axis in self.kept:
            return iota(self.x.recorder, self.shape, self.own_axis(axis))
        trailing = [None] * (len(self.shape) - self.after)
        return broadcast(self.indices[axis][(..., *trailing)], self.shape)


def is_in_range(index: Tracer, size: Any) -> Any:
    if not isinstance(size, int) and index.itemsize < 8:
        index = index.astype("int64")  # A named extent need not fit the index's own type.
    return index < size if index.dtype.kind == "u" else (index >= -size) & (index < size)


def gathered(
    x: Tracer, arrays: dict[int, Any], in_place: bool = True, are_valid: bool = False
) -> Tracer:
    places = Places(x, arrays, in_place, are_valid)
    at = {axis: g.position(places.own_axis(axis)) for axis in places.kept}
    at |= {axis: g.index_operand(n) for n, axis in enumerate(arrays)}
    operands = list(map(places.index, arrays))
    return _read(x, places.shape, [at[axis] for axis in range(x.ndim)], operands)


def remapped(x: Tracer, shape: Shape, at: Callable[..., Sequence[Expr]]) -> Tracer:
    """The array whose element `[i, j, ...]` is `x[at(i, j, ...)]`."""
    return _read(x, shape, at(*map(g.position, range(len(shape)))), [])


def _read(x: Tracer, shape: Shape, at: Sequence[Expr], operands: Sequence[Tracer]) -> Tracer:
    if ZERO in shape:
        return full(x.recorder, 0, x.tensor.dtype, shape)
    if ZERO in x.tensor.shape:
        raise Error("An index is out of range for an axis of size 0.")
    args = tuple(each.tensor.name for each in (x, *operands))
    return made_from(x, g.Read, at=tuple(at), shape=shape, args=args)


def in_bounds(r: Recorder, index: Any, extent: Expr, message: str = "") -> Tracer:
    """Indices that are known when compiling are checked then."""
    if not isinstance(index, Tracer | Symbol):
        index = np.asarray(index)
        if index.dtype.kind in "iu" and index.size:
            low, high = int(index.min()), int(index.max())
            if not (r.require(extent > high) and r.require(extent >= -low)):
                worst = high if high >= -low else low
                raise Error(f"Index {worst} is out of bounds for an axis of size {extent}.")
            index = index.astype(index_dtype(r, extent))
            if low >= 0 or isinstance(extent, Const):
                return as_tracer(r, index % static(extent) if low < 0 else index)
    traced = as_tracer(r, index)
    if traced.tensor.dtype not in dtypes.INTEGERS:
        raise Error(f"An index must be an integer, and this one is {traced.dtype}.")
    if traced.itemsize < 8 and (wide := index_dtype(r, extent)) != traced.tensor.dtype:
        is_wide_enough = (traced.tensor.dtype, wide) == ("uint32", "int32")
        traced = traced if is_wide_enough else convert(traced, wide)
    return made_from(traced, g.InBounds, extent, message)


@traces(np.take)
def take(r: Recorder, a: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Any:
    x = shapes.flatten(r, a) if axis is None else shapes.at_least(as_tracer(r, a), 1)
    axis, index = normalize_axis_index(axis or 0, x.ndim), _as_key(indices)
    if mode not in (modes := ("raise", "wrap", "clip")):
        raise unknown("mode", mode, modes)
    if is_mask(index) or (mode != "raise" and _is_array(index) and index.itemsize < 4):
        index = index.astype("int32")
    if mode != "raise":
        index = index % x.shape[axis] if mode == "wrap" else np.clip(index, 0, x.shape[axis] - 1)
    return x[(*[EVERYTHING] * axis, index)].copy()


@traces(np.take_along_axis)
def take_along_axis(r: Recorder, arr: Any, indices: Any, axis: int | None = -1) -> Tracer:
    x = shapes.flatten(r, arr) if axis is None else as_tracer(r, arr)
    return gathered(x, along_axis(x, indices, normalize_axis_index(axis or 0, x.ndim)))


def along_axis(x: Tracer, indices: Any, axis: int) -> dict[int, Any]:
    """An index array for each axis: `indices` for one, and its own positions for the others."""
    if np.ndim(indices) != x.ndim:
        raise Error(f"The indices need {x.ndim} axes, like the array, and have {np.ndim(indices)}.")

    def positions(n: int) -> Tracer:
        shape = g.reduced_shape(x.tensor.shape, tuple(m for m in range(x.ndim) if m != n), True)
        return iota(x.recorder, shape, n)

    return {n: indices if n == axis else positions(n) for n in range(x.ndim)}
