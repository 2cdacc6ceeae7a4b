"""Writes at arrays of indices, which may name an element more than once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.frontend.tracing.indexing import Places, gathered, in_bounds, is_in_range, remapped
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.rules import traces, unsupported
from kernel_lab.frontend.tracing.shapes import broadcast, extent, new_extent, reshaped
from kernel_lab.frontend.tracing.tracer import (
    Tracer,
    as_tracer,
    convert,
    full,
    index_dtype,
    iota,
    made_from,
)
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.expr import ZERO, Expr, product
from kernel_lab.ir.operations import identity
from kernel_lab.ir.polynomial import normalize


def assigned(places: Places, values: Tracer) -> Any:
    """The array after `x[arrays] = values`.

    The last write to an element wins. So a scatter finds the greatest position that names each
    element, and a gather fetches the value from there.
    """
    x, first, shape = places.x, places.first, places.shape
    if ZERO in shape:
        return x
    if not places.common:
        return places.with_one(values)
    count, sizes = normalize(product(places.common)), [x.shape[axis] for axis in places.indices]
    offsets = reshaped(broadcast(_offsets(places.indices.values(), sizes), places.common), (count,))
    order = places.dropping(reshaped(iota(x.recorder, (count,), 0), places.common), -1)
    last = scattered("maximum", reshaped(order, (count,)), offsets, extent(math.prod(sizes)))
    last = last.reshape(sizes)
    lines = reshaped(values, (*shape[:first], count, *shape[places.after :]))
    picked: Any = gathered(lines, {first: np.maximum(last, 0)}, are_valid=True)
    picked = np.moveaxis(picked, range(first, first + len(sizes)), list(places.indices))
    return np.where(np.expand_dims(last >= 0, places.kept), picked, x)


def combined(places: Places, ufunc: np.ufunc, values: Tracer) -> Any:
    """The array after `ufunc.at(x, arrays, values)`."""
    x, op = places.x, "add" if ufunc is np.subtract else ufunc.__name__
    if op not in g.SCATTERS:
        raise unsupported(f"np.{ufunc.__name__}.at, for which there is no atomic,")
    nothing = np.array(identity(op, values.tensor.dtype), values.dtype)
    values = places.dropping(values, nothing, trailing=len(places.shape) - places.after)
    offsets = _offsets(map(places.index, range(x.ndim)), x.shape)
    totals = scattered(op, values, offsets, extent(x.size))
    return ufunc(x, totals.reshape(x.shape)).astype(x.dtype)


def _offsets(indices: Any, sizes: Any) -> Any:
    """Row-major positions. They have 32 bits where that is enough."""
    first, *rest = indices
    dtype = index_dtype(first.recorder, extent(math.prod(sizes)))
    offsets = first.astype(dtype)
    for index, size in zip(rest, sizes[1:], strict=True):
        offsets = offsets * size + index.astype(dtype)
    return offsets


def scattered(op: str, values: Tracer, offsets: Tracer, size: Expr) -> Tracer:
    """An array of `size` elements. Each combines the values whose offsets name it."""
    r, dtype = values.recorder, dtypes.computed_as(values.tensor.dtype)
    dtype = dtype if dtypes.itemsize(dtype) >= 4 else "int32"  # There are no narrower atomics.
    if ZERO in (size, *values.tensor.shape):
        return full(r, identity(op, dtype), dtype, (size,))
    wide = convert(values, dtype)
    args = wide.tensor.name, broadcast(offsets, wide.tensor.shape).tensor.name
    scatter = made_from(wide, g.Scatter, op=op, size=size, args=args)
    return remapped(scatter, (size,), lambda position: [position])


@traces(np.bincount)
def bincount(r: Recorder, x: Any, weights: Any = None, minlength: Any = None) -> Any:
    if minlength is None or (size := new_extent(r, extent(minlength))) is ZERO:
        raise Error(
            "The length of np.bincount depends on the data, and every shape must be known before "
            "the call. Give minlength=, greater than any value."
        )
    bins = as_tracer(r, x)
    if bins.ndim != 1 or (weights is not None and np.shape(weights) != bins.shape):
        raise Error("np.bincount takes an array of one axis, and weights of the same shape.")
    bins = bins.astype("int32") if bins.itemsize < 4 and bins.dtype.kind in "biu" else bins
    # A negative value is an error here, and does not count from the end.
    bins = as_tracer(r, np.where(bins < 0, minlength, bins))
    complaint = f"A value of np.bincount is out of range: negative, or not below minlength={size}."
    offsets, counts = in_bounds(r, bins, size, complaint), is_in_range(bins, minlength)
    if weights is not None:
        terms: Any = np.where(counts, convert(as_tracer(r, weights), "float64"), 0)
        return scattered("add", terms, offsets, size)
    ones = convert(counts, index_dtype(r, *bins.tensor.shape))
    return scattered("add", ones, offsets, size).astype(int)
