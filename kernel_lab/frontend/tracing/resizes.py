"""Operations that drop or add elements: slices, pads and concatenations."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from kernel_lab.errors import Error
from kernel_lab.frontend.specs import require_possible
from kernel_lab.frontend.tracing import shapes
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.rules import traces, unsupported
from kernel_lab.frontend.tracing.shapes import extent, show
from kernel_lab.frontend.tracing.symbol import Symbol, number
from kernel_lab.frontend.tracing.tracer import Tracer, as_tracer, convert, scalar, view
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Broadcast, Resize, Squeeze, Stride, Transform
from kernel_lab.ir.evaluate import evaluate
from kernel_lab.ir.expr import ZERO, Const, Expr, apply


def sliced(x: Tracer, keys: Sequence[Any]) -> Tracer:
    """NumPy's basic indexing, with integers, slices and `None`."""
    r = x.recorder
    steps: list[Transform] = []
    axis, extents = 0, iter(x.tensor.shape)
    for k in keys:
        if k is None:
            steps.append(Broadcast(axis))
        elif isinstance(k, slice):
            steps += _slicing(r, axis, next(extents), k)
        else:
            steps += _picking(r, axis, next(extents), extent(k))
            continue
        axis += 1
    return x.alias(steps)


def _keeping(r: Recorder, axis: int, n: Expr, start: Expr, stop: Expr) -> list[Transform]:
    left, right = r.scope.simplify(-start), r.scope.simplify(stop - n)
    return [] if left is right is ZERO else [Resize(axis, left, right, grows=False)]


def _from_start(r: Recorder, position: Expr, n: Expr) -> Expr:
    # If the sign of a position such as `1 - n` is unknown, assume that the axis is long.
    counts_back = bool(evaluate(position, {var.name: 2**20 for var in position.variables}) < 0)
    is_possible = r.require(position < 0 if counts_back else position >= 0)
    return n + position if counts_back == is_possible else position


def _picking(r: Recorder, axis: int, n: Expr, given: Expr) -> list[Transform]:
    position = _from_start(r, given, n)
    if not (r.require(position >= 0) and r.require(position < n)):
        raise Error(f"Index {given} is out of bounds for an axis of size {n}.")
    return [*_keeping(r, axis, n, position, position + 1), Squeeze(axis)]


def _slicing(r: Recorder, axis: int, n: Expr, key: slice) -> list[Transform]:
    if (step := 1 if key.step is None else int(key.step.__index__())) == 0:
        raise Error("A slice's step cannot be zero.")

    def end(given: Any, default: Expr) -> Expr:
        if given is None:
            return default
        position = _from_start(r, extent(given), n) + int(step < 0)
        if not r.require(position >= 0):
            return ZERO
        return position if r.require(position <= n) else n

    first, last = (key.start, key.stop)[:: 1 if step > 0 else -1]
    start, stop = end(first, ZERO), end(last, n)
    if (first is not None or last is not None) and not r.require(start < stop):
        start = stop = ZERO
    return _keeping(r, axis, n, start, stop) + ([] if step == 1 else [Stride(axis, step)])


def _along(x: Tracer, axis: int, start: Any, stop: Any) -> Tracer:
    return x[(*[slice(None)] * axis, slice(start, stop))]  # type: ignore[no-any-return]


@traces(np.flip)
def flip(r: Recorder, m: Tracer, axis: Any = None) -> Tracer:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m.alias([Stride(position, -1) for position in axes])


def _pairs(values: Any, ndim: int) -> list[list[Any]]:
    """Expand NumPy's shorthands to a pair for each axis. Symbols are boxed to get past NumPy."""

    def boxed(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            value = value.tolist()
        return list(map(boxed, value)) if isinstance(value, tuple | list) else lambda: value

    table = np.broadcast_to(np.array(boxed(values), object), (ndim, 2))
    return [[box() for box in pair] for pair in table]


@traces(np.pad)
def pad(
    r: Recorder, array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0
) -> Tracer:
    x = as_tracer(r, array)
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis_index(a, x.ndim): _pairs(w, 1)[0] for a, w in pad_width.items()}
        pad_width = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    widths, values = _pairs(pad_width, x.ndim), _pairs(constant_values, x.ndim)
    for pair in widths:
        for width in pair:
            require_possible((extent(width),))
        if not all(r.require(extent(width) >= 0) for width in pair):
            raise Error(f"np.pad cannot take the negative widths {pair}. Slice instead.")
    if mode not in ("constant", "empty"):
        return r.dispatch("pad", x, widths, mode)  # type: ignore[no-any-return]
    # Where borders cross, the later axis wins. Neighbours with one fill share a view.
    groups: list[tuple[Expr, list[Transform]]] = []
    for axis, (pair, fills) in enumerate(zip(widths, values, strict=True)):
        left, right = map(extent, pair)
        before, after = (_fill(r, fill, x.tensor.dtype) for fill in fills)
        both = [(before, left, right)]
        for fill, a, b in both if before is after else [(before, left, ZERO), (after, ZERO, right)]:
            if a is not ZERO or b is not ZERO:
                if not groups or groups[-1][0] is not fill:
                    groups.append((fill, []))
                groups[-1][1].append(Resize(axis, a, b, grows=True))
    for fill, steps in groups:
        x = view(x, steps, fill)
    return Tracer(r, x.tensor)


def _fill(r: Recorder, value: Any, dtype: str) -> Expr:
    if isinstance(value, Tracer):
        raise unsupported("np.pad with a value that is computed from arrays")
    if isinstance(value, Symbol):
        return scalar(r, value, dtype)
    cell = np.zeros((), dtypes.NUMPY[dtype])
    cell[...] = np.asarray(value)[()]
    return Const(cell, dtype)


@traces(np.concatenate)
def concatenate(r: Recorder, arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Tracer:
    parts = [as_tracer(r, a) if axis is not None else shapes.flatten(r, a) for a in arrays]
    examples = [np.empty((0,) * part.ndim, part.dtype) for part in parts]
    kind = dtypes.name_of(np.concatenate(examples, axis, dtype=dtype).dtype)
    axis, first = normalize_axis_index(axis or 0, parts[0].ndim), parts[0].tensor.shape
    for shape in (part.tensor.shape for part in parts):
        for position, (m, n) in enumerate(zip(first, shape, strict=True)):
            if position != axis and not r.scope.equal(m, n):
                why = f"Cannot concatenate {show(first)} and {show(shape)} along axis {axis}"
                raise shapes.mismatch(why, m, n)
    kept = [convert(p, kind) for p in parts if p.tensor.shape[axis] is not ZERO]
    return Tracer(r, _join(r, kept or [convert(parts[0], kind)], axis).tensor)


def _join(r: Recorder, parts: Sequence[Tracer], axis: int) -> Tracer:
    """Pad two halves to the full extent, and choose between them by position."""
    if len(parts) == 1:
        return parts[0]
    a, b = _join(r, parts[: len(parts) // 2], axis), _join(r, parts[len(parts) // 2 :], axis)
    boundary = a.tensor.shape[axis]
    first = view(a, [Resize(axis, ZERO, b.tensor.shape[axis], grows=True)]).tensor
    second = view(b, [Resize(axis, boundary, ZERO, grows=True)]).tensor
    args = first.name, second.name
    return Tracer(r, r.add(g.Join, axis, boundary, dtype=first.dtype, shape=first.shape, args=args))


@traces(np.stack)
def stack(r: Recorder, arrays: Any, axis: int = 0, *, dtype: Any = None) -> Tracer:
    parts = [as_tracer(r, array) for array in arrays]
    axis = normalize_axis_index(axis, parts[0].ndim + 1)
    return concatenate(r, [view(part, [Broadcast(axis)]) for part in parts], axis, dtype=dtype)


@traces(np.array_split)
def array_split(r: Recorder, ary: Tracer, indices_or_sections: Any, axis: int = 0) -> list[Tracer]:
    axis, cuts = normalize_axis_index(axis, ary.ndim), indices_or_sections
    if not isinstance(cuts, Sequence | np.ndarray):
        if cuts <= 0:
            raise Error("The number of sections must be positive.")
        n = ary.tensor.shape[axis]
        ends = (n // int(cuts) * k + apply("minimum", n % int(cuts), k) for k in range(1, cuts))
        cuts = [number(r, end) for end in ends]
    return [_along(ary, axis, start, stop) for start, stop in pairwise([None, *cuts, None])]


@traces(np.split)
def split(r: Recorder, ary: Tracer, indices_or_sections: Any, axis: int = 0) -> list[Tracer]:
    n, count = ary.tensor.shape[normalize_axis_index(axis, ary.ndim)], indices_or_sections
    is_count = not isinstance(count, Sequence | np.ndarray) and count > 0
    if is_count and not r.require(apply("equal", n % int(count), 0)):
        raise Error(f"np.split cannot divide an axis of size {n} into {count} equal parts.")
    return array_split(r, ary, count, axis)


@traces(np.roll)
def roll(r: Recorder, a: Any, shift: Any, axis: Any = None) -> Tracer:
    x = Tracer(r, as_tracer(r, a).tensor)
    if axis is None:
        return shapes.reshaped(roll(r, shapes.flatten(r, x), shift, 0), x.tensor.shape)
    amounts = shapes.shape_of(shift)
    axes = normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    for which, position in np.broadcast(range(len(amounts)), axes):
        n, amount = x.tensor.shape[position], amounts[which]
        if n is ZERO:
            continue
        # A slice clamps where a roll wraps, so the amount must stay within the axis.
        if not (n.variables and r.require(amount < n) and r.require(-amount < n)):
            amount = r.scope.simplify(amount % n)
        if amount is not ZERO:
            cut, position = number(r, -amount), int(position)
            halves = _along(x, position, cut, None), _along(x, position, None, cut)
            x = concatenate(r, halves, position)
    return Tracer(r, x.tensor)


@traces(np.diff)
def diff(
    r: Recorder, a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None
) -> Any:
    x = as_tracer(r, a)
    if n < 0:
        raise Error(f"np.diff cannot take the negative order {n}.")
    axis = normalize_axis_index(axis, x.ndim)
    edge = (*x.tensor.shape[:axis], Const(1), *x.tensor.shape[axis + 1 :])
    parts = [as_tracer(r, part) for part in (prepend, x, append) if part is not None]
    if n:
        x = concatenate(r, [p if p.ndim else shapes.broadcast(p, edge) for p in parts], axis)
    for _ in range(n):
        later, earlier = _along(x, axis, 1, None), _along(x, axis, None, -1)
        x = later != earlier if x.dtype == bool else later - earlier
    return x
