"""Norms, averages and comparisons of whole arrays: a reduction with a little work around it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from kernel_lab.errors import Error
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.rules import traces, unsupported
from kernel_lab.frontend.tracing.symbol import clamped
from kernel_lab.frontend.tracing.tracer import as_tracer, checked, index_dtype
from kernel_lab.ir.dtypes import FLOATS
from kernel_lab.ir.expr import ONE, product


def _inexact(r: Recorder, a: Any) -> Any:
    x = as_tracer(r, a)
    return x if x.tensor.dtype in FLOATS else x.astype(float)


@traces(np.linalg.norm)
def norm(r: Recorder, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = _inexact(r, x)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if (ord is not None or axis is not None) and len(axes) not in (1, 2):
        raise Error(f"A norm is taken over one axis or two, and not {len(axes)}.")
    if ord is None or (len(axes), ord) in ((1, 2), (2, "fro"), (2, "f")):
        return np.sqrt((x * x).sum(axes, keepdims=keepdims))
    if len(axes) == 1:
        return vector_norm(r, x, axis=axes, keepdims=keepdims, ord=ord)
    if ord not in (1, -1, np.inf, -np.inf):
        raise unsupported(f"The matrix norm of order {ord!r}, which needs singular values,")
    sums = abs(x).sum(axes[abs(ord) != 1], keepdims=True)
    return (np.max if ord > 0 else np.min)(sums, axes, keepdims=keepdims)


@traces(np.linalg.vector_norm)
def vector_norm(
    r: Recorder, x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> Any:
    sizes = abs(_inexact(r, x))
    if abs(ord) == np.inf:
        return (np.max if ord > 0 else np.min)(sizes, axis, keepdims=keepdims)
    if ord in (0, 1):
        return (sizes if ord else (sizes != 0).astype(sizes.dtype)).sum(axis, keepdims=keepdims)
    return (sizes**ord).sum(axis, keepdims=keepdims) ** (1 / ord)


@traces(np.average)
def average(
    r: Recorder,
    a: Any,
    axis: Any = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    x = as_tracer(r, a)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if weights is None:
        mean, total = x.mean(axes, keepdims=keepdims), math.prod(x.shape[n] for n in axes)
    else:
        w: Any = as_tracer(r, weights)
        if w.tensor.shape != x.tensor.shape:
            if w.tensor.shape != tuple(x.tensor.shape[n] for n in axes):
                raise Error("The weights need the shape of the array, or that of the given axes.")
            others = [n for n in range(x.ndim) if n not in axes]
            w = np.expand_dims(w.transpose(np.argsort(axes).tolist()), others)
        kind = np.result_type(_inexact(r, x).dtype, w.dtype)
        total = w.sum(axes, dtype=kind, keepdims=keepdims)
        total = checked(total, total != 0, "The weights sum to zero, so there is no average.")
        mean = np.multiply(x, w, dtype=kind).sum(axes, keepdims=keepdims) / total
    return (mean, np.full_like(mean, total)[()]) if returned else mean


@traces(np.cov)
def cov(
    r: Recorder,
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    *,
    dtype: Any = None,
) -> Any:
    def as_rows(a: Any) -> Any:
        if (x := as_tracer(r, a)).ndim > 2:
            raise Error(f"np.cov takes arrays of one axis or two, and this has {x.ndim}.")
        return (x.T if x.ndim == 2 and not rowvar else np.atleast_2d(x)).astype(dtype or float)

    x = np.concatenate([as_rows(a) for a in (m, y) if a is not None])
    centred = x - x.mean(1, keepdims=True)
    count = clamped(x.shape[1] - (int(not bias) if ddof is None else ddof), np.maximum, 0)
    products = centred @ centred.T / count
    return products.reshape(()) if products.tensor.shape[0] is ONE else products


@traces(np.corrcoef)
def corrcoef(r: Recorder, x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    if not (c := cov(r, x, y, rowvar, dtype=dtype)).ndim:
        return c / c
    spread = np.sqrt(np.diag(c))
    return np.clip(c / spread[:, None] / spread, -1, 1)


traces(np.nanmean)(lambda r, a, **named: np.mean(a, where=~np.isnan(a), **named))


@traces(np.nanvar)
def nanvar(r: Recorder, a: Any, ddof: Any = 0, correction: Any = 0, **named: Any) -> Any:
    """With no degree of freedom `nanvar` is NaN, where `var` is infinite."""
    counts = ~np.isnan(a)
    spread = np.var(a, ddof=ddof, correction=correction, where=counts, **named)
    if a.tensor.dtype not in FLOATS:
        return spread
    count = counts.sum(
        named.get("axis"),
        index_dtype(r, product(a.tensor.shape)),
        keepdims=named.get("keepdims", False),
    )
    return np.where(count > ddof + correction, spread, np.full_like(spread, np.nan))[()]


traces(np.nanstd)(lambda r, a, **named: np.sqrt(nanvar(r, a, **named)))


# Comparisons


@traces(np.array_equal)
def array_equal(r: Recorder, a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = as_tracer(r, a1), as_tracer(r, a2)
    if a.shape != b.shape:
        return False
    return ((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b).all()


@traces(np.isclose)
def isclose(
    r: Recorder, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Any:
    b = b if isinstance(b, int | float) else _inexact(r, b)
    is_close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return is_close | (np.isnan(a) & np.isnan(b)) if equal_nan else is_close


traces(np.allclose)(lambda r, a, **named: r.dispatch(np.isclose, a, **named).all())
