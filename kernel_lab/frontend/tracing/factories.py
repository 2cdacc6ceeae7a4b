"""Functions that make a new array, from a shape or from nested lists."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernel_lab.frontend.specs import strides_of
from kernel_lab.frontend.tracing.constants import stale_view
from kernel_lab.frontend.tracing.layouts import Shape
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.rules import RULES, traces
from kernel_lab.frontend.tracing.shapes import at_least, broadcast, extent, new_extent, shape_of
from kernel_lab.frontend.tracing.symbol import Symbol
from kernel_lab.frontend.tracing.tracer import (
    Tracer,
    as_tracer,
    convert,
    copied,
    full,
    in_order,
    iota,
    laid_out,
    unboxed,
)
from kernel_lab.ir import dtypes


@traces("constant")
def constant(r: Recorder, values: dtypes.Array) -> Tracer:
    """A constant that is about to be written into. If all elements are equal, it is a fill."""
    if any(np.may_share_memory(values, plain) for plain, _ in r.borrowed):
        raise stale_view()
    bits = values.view(f"u{values.itemsize}") if values.itemsize <= 8 else values
    if values.size and (bits == bits.flat[0]).all():
        x = _filled(r, shape_of(values.shape), values.flat[0], dtypes.name_of(values.dtype))
    else:
        x = as_tracer(r, values)
    return laid_out(copied(x, "C"), strides_of(values))


traces("snapshot")(lambda r, a: a if isinstance(a, Tracer) else copied(as_tracer(r, a)))


@traces(np.asarray, np.asanyarray)
def asarray(r: Recorder, a: Any, dtype: Any = None, order: Any = None, copy: Any = None) -> Any:
    x = as_tracer(r, a)
    typed = x if dtype is None else convert(x, dtypes.name_of(dtype))
    r.has_writes |= order in ("C", "F")  # Like a write, `is` shows whether this copies.
    is_new = copy or x.is_scalar or x.is_list or typed is not x
    result = copied(typed, order, like=x) if is_new else in_order(x, order)
    if copy is False and result is not x:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return result


@traces(np.array)
def array(
    r: Recorder, object: Any, dtype: Any = None, copy: Any = True, order: Any = None, ndmin: int = 0
) -> Any:
    x = asarray(r, object, dtype, order, copy)
    return x[(*[None] * (ndmin - x.ndim), ...)] if ndmin > x.ndim else x


@traces(np.ascontiguousarray)
def ascontiguousarray(r: Recorder, a: Any, dtype: Any = None) -> Any:
    return at_least(asarray(r, a, dtype, "C"), 1)


@traces(np.asfortranarray)
def asfortranarray(r: Recorder, a: Any, dtype: Any = None) -> Any:
    return at_least(asarray(r, a, dtype, "F"), 1)


@traces(np.full_like)
def full_like(
    r: Recorder, a: Any, fill_value: Any, dtype: Any = None, order: str = "K", shape: Any = None
) -> Tracer:
    like = as_tracer(r, a)
    kind = dtypes.name_of(like.dtype if dtype is None else dtype)
    extents = (
        like.tensor.shape if shape is None else tuple(new_extent(r, n) for n in shape_of(shape))
    )
    return copied(_filled(r, extents, fill_value, kind), order, like)


def _filled(r: Recorder, shape: Shape, value: Any, dtype: str) -> Tracer:
    if isinstance(value, Tracer) or np.ndim(value):
        return copied(broadcast(convert(as_tracer(r, value), dtype), shape))
    exact = value if isinstance(value, Symbol) else np.full((), value, dtypes.NUMPY[dtype])
    return broadcast(full(r, exact, dtype, ()), shape)


@traces(np.full)
def full_(r: Recorder, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Tracer:
    kind = as_tracer(r, fill_value).dtype if dtype is None else dtype
    extents = tuple(new_extent(r, n) for n in shape_of(shape))
    return copied(_filled(r, extents, fill_value, dtypes.name_of(kind)), order)


def _factories(value: int, like: Any, plain: Any) -> None:
    traces(like)(lambda r, a, *args, **named: r.dispatch(np.full_like, a, value, *args, **named))
    traces(plain)(
        lambda r, shape, dtype=None, order="C": full_(r, shape, value, dtype or float, order)
    )


_factories(0, np.zeros_like, np.zeros)
_factories(0, np.empty_like, np.empty)
_factories(1, np.ones_like, np.ones)
traces(np.ndarray)(RULES[np.empty])


def _conversion(dtype: np.dtype[Any]) -> None:
    traces(dtype.type)(lambda r, value: unboxed(asarray(r, value, dtype)))


for name in dtypes.STORABLE:
    _conversion(dtypes.NUMPY[name])


# Ranges. These come here only with a named extent or a traced value, or with `like=x`.


@traces(np.arange)
def arange(r: Recorder, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    if not (type(step) is int and step > 0 and Symbol in (type(start), type(stop))):
        return np.arange(start, stop, step, dtype=dtype)
    if not r.require(extent(stop) > extent(start)):
        return np.arange(0, dtype=dtype)
    positions = iota(r, (extent((stop - start + step - 1) // step),), 0).astype(int)
    return ((positions if step == 1 else positions * step) + start).astype(dtype or int)


@traces(np.linspace)
def linspace(
    r: Recorder,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    count = new_extent(r, extent(num))
    kind = r.dispatch(np.result_type, start, stop, 1.0)
    first, last = np.broadcast_arrays(*(asarray(r, end, kind) for end in (start, stop)))
    has_steps = r.require(count > int(endpoint))
    step = (last - first) / (num - endpoint if has_steps else np.nan)
    positions = iota(r, (count,), 0)[(..., *[None] * first.ndim)]
    points = positions.astype(kind) * (step if has_steps else last - first) + first
    points = np.where(positions == num - 1, last, points) if endpoint and has_steps else points
    points = np.floor(points) if np.dtype(dtype).kind in "iu" else points
    points = np.moveaxis(points, 0, axis).astype(dtype or kind)
    return (points, step) if retstep else points


def _diagonals(r: Recorder, rows: Any, columns: Any) -> Any:
    """Each element's diagonal, as column minus row."""
    shape = tuple(new_extent(r, n) for n in shape_of((rows, rows if columns is None else columns)))
    return iota(r, shape, 1) - iota(r, shape, 0)


@traces(np.eye)
def eye(r: Recorder, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (_diagonals(r, N, M) == k).astype(dtype)


@traces(np.tri)
def tri(r: Recorder, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (_diagonals(r, N, M) <= k).astype(dtype)


traces(np.identity)(lambda r, n, dtype=float: eye(r, n, dtype=dtype))


@traces(np.tril)
def tril(r: Recorder, m: Any, k: int = 0) -> Any:
    return np.where(_diagonals(r, *(m.shape * 2)[-2:]) <= k, m, np.zeros_like(m))


@traces(np.triu)
def triu(r: Recorder, m: Any, k: int = 0) -> Any:
    return np.where(_diagonals(r, *(m.shape * 2)[-2:]) >= k, m, np.zeros_like(m))


@traces(np.meshgrid)
def meshgrid(
    r: Recorder, *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> Any:
    axes = list(range(len(xi)))
    axes[:2] = axes[:2][:: {"xy": -1, "ij": 1}[indexing]]
    lines = [
        as_tracer(r, x).reshape([-1 if n == axis else 1 for n in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    return tuple(
        x.copy() if copy else x for x in (lines if sparse else np.broadcast_arrays(*lines))
    )
