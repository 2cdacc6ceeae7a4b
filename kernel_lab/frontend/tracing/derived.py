"""NumPy's functions that are a few calls of others, which are traced already."""

from __future__ import annotations

import operator
from typing import Any

import ml_dtypes
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kernel_lab.frontend.tracing.pointwise import example, typed
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.rules import traces, unsupported
from kernel_lab.frontend.tracing.shapes import at_least
from kernel_lab.frontend.tracing.tracer import WEAK, Tracer, as_tracer, unboxed
from kernel_lab.ir import dtypes
from kernel_lab.ir.dtypes import FLOATS
from kernel_lab.support.trees import leaves_of

# Joining and splitting


def _each(r: Recorder, arrays: Any, ndim: int) -> list[Any]:
    return [at_least(as_tracer(r, array), ndim) for array in arrays]


@traces(np.vstack)
def vstack(r: Recorder, tup: Any, *, dtype: Any = None) -> Any:
    return np.concatenate(_each(r, tup, 2), 0, dtype=dtype)


@traces(np.hstack)
def hstack(r: Recorder, tup: Any, *, dtype: Any = None) -> Any:
    parts = _each(r, tup, 1)
    return np.concatenate(parts, int(parts[0].ndim > 1), dtype=dtype)


@traces(np.dstack)
def dstack(r: Recorder, tup: Any) -> Any:
    return np.concatenate([np.atleast_3d(part) for part in _each(r, tup, 2)], 2)


@traces(np.column_stack)
def column_stack(r: Recorder, tup: Any) -> Any:
    return np.concatenate([a[:, None] if a.ndim == 1 else a for a in _each(r, tup, 1)], 1)


@traces(np.append)
def append(r: Recorder, arr: Any, values: Any, axis: int | None = None) -> Any:
    return np.concatenate([arr, values], axis)


@traces(np.block)
def block(r: Recorder, arrays: Any) -> Any:
    def joined(part: Any, depth: int) -> Any:
        if not depth:
            return at_least(as_tracer(r, part), ndim)
        return np.concatenate([joined(item, depth - 1) for item in part], -depth)

    def depth_of(part: Any) -> int:
        return 1 + depth_of(part[0]) if type(part) is list else 0

    ndim = max(depth_of(arrays), *map(np.ndim, leaves_of(arrays)))
    return joined(arrays, depth_of(arrays)) if type(arrays) is list else arrays.copy()


@traces(np.insert)
def insert(r: Recorder, arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    x, position = r.dispatch(np.asarray, arr), operator.index(obj)
    rows = x.ravel() if axis is None else np.moveaxis(x, axis, 0)
    if abs(position) > len(rows):
        raise IndexError(f"index {position} is out of bounds for an axis of size {len(rows)}")
    new = at_least(as_tracer(r, values), rows.ndim).astype(x.dtype)
    new = np.broadcast_to(new, (new.shape[0], *rows.shape[1:]))
    return np.moveaxis(np.concatenate([rows[:position], new, rows[position:]]), 0, axis or 0)


@traces(np.delete)
def delete(r: Recorder, arr: Any, obj: Any, axis: int | None = None) -> Any:
    if isinstance(obj, Tracer):
        raise unsupported("np.delete at positions that are data")
    size = arr.size if axis is None else arr.shape[axis]
    return np.take(arr, np.delete(np.arange(int(size), dtype="int32"), obj), axis)


@traces(np.vsplit)
def vsplit(r: Recorder, ary: Any, indices_or_sections: Any) -> Any:
    normalize_axis_index(1, ary.ndim)
    return np.split(ary, indices_or_sections, 0)


@traces(np.hsplit)
def hsplit(r: Recorder, ary: Any, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections, int(ary.ndim > 1))


@traces(np.dsplit)
def dsplit(r: Recorder, ary: Any, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections, 2)


if hasattr(np, "unstack"):
    traces(np.unstack)(lambda r, x, axis=0: tuple(np.moveaxis(x, axis, 0)))


# Views

traces(np.flipud)(lambda r, m: np.flip(m, 0))
traces(np.fliplr)(lambda r, m: np.flip(m, 1))
traces(np.real)(lambda r, val: val)
traces(np.diag_indices_from)(lambda r, arr: np.diag_indices(len(arr), arr.ndim))


@traces(np.atleast_3d)
def atleast_3d(r: Recorder, *arrays: Any) -> Any:
    made = tuple(a if np.ndim(a) >= 3 else np.atleast_2d(a)[..., None] for a in arrays)
    return made if made[1:] else made[0]


traces(np.iscomplexobj)(lambda r, x: False)
traces(np.isrealobj)(lambda r, x: True)


def _parts(r: Recorder, items: tuple[Any, ...]) -> list[Any]:
    """The parts of `np.r_[...]`, in their common dtype. A slice stands for a range."""
    if any(isinstance(item, str) for item in items):
        raise unsupported("np.r_ or np.c_ with a string")
    parts = [np.r_[item] if isinstance(item, slice) else item for item in items]
    parts = [part if type(part) in WEAK else as_tracer(r, part) for part in parts]
    dtype = dtypes.name_of(np.result_type(*map(example, parts)))
    return [typed(r, part, dtype) for part in parts]


traces("r_")(lambda r, items: np.concatenate([np.atleast_1d(x) for x in _parts(r, items)]))
traces("c_")(
    lambda r, items: np.concatenate(
        [x if x.ndim > 1 else x.reshape(-1, 1) for x in _parts(r, items)], -1
    )
)


@traces(np.rot90)
def rot90(r: Recorder, m: Any, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Any:
    np.rot90(np.empty((0,) * m.ndim), k, axes)  # Raises NumPy's own errors.
    for _ in range(k % 4):
        m = np.swapaxes(np.flip(m, axes[1]), *axes)
    return m


# Pointwise work


@traces(np.outer)
def outer(r: Recorder, a: Any, b: Any) -> Any:
    return as_tracer(r, a).flatten()[:, None] * as_tracer(r, b).flatten()


@traces("ufunc.outer")
def ufunc_outer(r: Recorder, ufunc: np.ufunc, a: Any, b: Any, **named: Any) -> Any:
    right = as_tracer(r, b)
    return ufunc(as_tracer(r, a)[(..., *[None] * right.ndim)], right, **named)


@traces(np.select)
def select(r: Recorder, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = r.dispatch(np.where, condition, choice, default)
    return default


@traces(np.nan_to_num)
def nan_to_num(r: Recorder, x: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.tensor.dtype not in FLOATS:
        return unboxed(x.copy("K"))
    largest = float(ml_dtypes.finfo(x.dtype).max)  # type: ignore[no-untyped-call]
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    finite = np.where(x == np.inf, high, np.where(x == -np.inf, low, x))
    return unboxed(r.dispatch(np.where, np.isnan(x), nan, finite).astype(x.dtype))


# Scans and reductions


def _without_nan(function: Any, plain: Any, neutral: int) -> None:
    @traces(function)
    def rule(r: Recorder, a: Any, **named: Any) -> Any:
        return plain(np.where(np.isnan(a), np.full_like(a, neutral), a), **named)


_without_nan(np.nancumsum, np.cumsum, 0)
_without_nan(np.nancumprod, np.cumprod, 1)
_without_nan(np.nansum, np.sum, 0)
_without_nan(np.nanprod, np.prod, 1)
traces(np.std)(lambda r, a, **named: np.sqrt(np.var(a, **named)))
traces(np.ptp)(lambda r, a, **named: np.max(a, **named) - np.min(a, **named))
traces(np.count_nonzero)(lambda r, a, **named: np.sum(a != 0, **named))
