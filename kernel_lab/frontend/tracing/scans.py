"""Scans and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from kernel_lab.errors import Error, first_line
from kernel_lab.frontend.tracing import resizes, shapes
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.rules import traces, unsupported
from kernel_lab.frontend.tracing.symbol import clamped
from kernel_lab.frontend.tracing.tracer import Tracer, as_tracer, convert, full, made_from, unboxed
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.expr import ZERO
from kernel_lab.ir.operations import COMBINERS, identity

_COMBINERS = {name: name for name in COMBINERS} | {
    "logical_or": "maximum",
    "logical_and": "minimum",
}


def scan(
    x: Any, axis: int, op: Any = np.add, exclusive: bool = False, reverse: bool = False
) -> Any:
    """The scans that NumPy has no name for: `op.accumulate`, also exclusive or from the end.

    `op` is `np.add`, `np.multiply`, `np.maximum` or `np.minimum`. An exclusive scan starts with
    its identity. On a plain array this computes with NumPy, and 16-bit floats in float32.
    """
    if not isinstance(op, np.ufunc) or op.__name__ not in COMBINERS:
        raise Error(f"kl.scan takes np.{', np.'.join(COMBINERS)} as its op, not {op!r}.")
    if isinstance(x, Tracer):
        return _scan(x, op, axis, None, bool(exclusive), bool(reverse))
    try:
        lines = np.moveaxis(np.asarray(x), axis, 0)[:: -1 if reverse else 1]
    except (ValueError, TypeError) as error:
        raise Error(f"kl.scan cannot scan axis {axis!r}: {first_line(error)}") from None
    dtype = _result_type(op, lines.dtype, None)
    result = op.accumulate(lines, 0, dtypes.NUMPY[dtypes.computed_as(dtype)])
    if exclusive:
        first = np.full_like(result[:1], identity(op.__name__, dtype))
        result = np.concatenate([first, result[:-1]])
    return np.moveaxis(result[:: -1 if reverse else 1], 0, axis).astype(dtypes.NUMPY[dtype])


def _result_type(ufunc: np.ufunc, given: Any, dtype: Any) -> str:
    if ufunc.__name__ not in _COMBINERS:
        raise unsupported(f"A scan or a reduction with np.{ufunc.__name__}")
    example = np.ones(1, dtypes.NUMPY[dtypes.name_of(given)])
    return dtypes.name_of(ufunc.accumulate(example, dtype=dtype).dtype)


def _scan(x: Tracer, ufunc: np.ufunc, axis: int, dtype: Any, *flags: bool) -> Tracer:
    source = convert(x, _result_type(ufunc, x.dtype, dtype))
    how = _COMBINERS[ufunc.__name__], normalize_axis_index(axis, x.ndim), *flags
    return made_from(source, g.Accumulate, *how)


@traces("ufunc.accumulate")
def accumulate(r: Recorder, ufunc: np.ufunc, a: Any, axis: int = 0, dtype: Any = None) -> Tracer:
    return _scan(as_tracer(r, a), ufunc, axis, dtype)


@traces("ufunc.reduce")
def reduce(
    r: Recorder,
    ufunc: np.ufunc,
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Any:
    x = as_tracer(r, a)
    x = convert(x, _result_type(ufunc, x.dtype, dtype))
    op, axes = _COMBINERS[ufunc.__name__], _axes(x, axis)
    if where is not None:
        if ufunc.identity is None and initial is None:
            raise Error(f"The {op} has no identity, so where= needs initial= too.")
        mask = shapes.broadcast(as_tracer(r, where), x.tensor.shape)
        x = r.dispatch(np.where, mask, x, full(r, identity(op, x.tensor.dtype), x.tensor.dtype, ()))
    source = x.tensor
    shape = g.reduced_shape(source.shape, axes, bool(keepdims))
    if not axes:
        result = Tracer(r, source)
    elif any(source.shape[position] is ZERO for position in axes):
        if ufunc.identity is None and initial is None:
            raise Error(f"The {op} of an empty axis is undefined: it has no identity.")
        result = full(r, identity(op, source.dtype), source.dtype, shape)
    else:
        result = made_from(x, g.Reduction, op, axes, bool(keepdims), shape=shape)
    return unboxed(result) if initial is None else ufunc(result, np.full_like(result, initial))


def _axes(x: Tracer, axis: Any) -> tuple[int, ...]:
    if axis is None or (x.ndim == 0 and axis in (0, -1)):
        return tuple(range(x.ndim))
    return tuple(sorted(normalize_axis_tuple(axis, x.ndim)))


def _scanning(ufunc: np.ufunc) -> Callable[..., Tracer]:
    def rule(r: Recorder, a: Any, axis: int | None = None, dtype: Any = None) -> Tracer:
        x = shapes.flatten(r, a) if axis is None else shapes.at_least(as_tracer(r, a), 1)
        return _scan(x, ufunc, axis or 0, dtype)

    return rule


def _cumulating(ufunc: np.ufunc) -> Callable[..., Tracer]:
    def rule(
        r: Recorder, x: Any, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
    ) -> Tracer:
        x = shapes.at_least(as_tracer(r, x), 1)
        if axis is None and x.ndim > 1:
            raise Error("A cumulative sum or product of an array of several axes needs axis=.")
        axis = normalize_axis_index(axis or 0, x.ndim)
        if include_initial:
            # Pad first and scan exclusively. That fuses, and a pad after the scan would not.
            x = resizes.pad(r, x, [(0, int(position == axis)) for position in range(x.ndim)])
        return _scan(x, ufunc, axis, dtype, include_initial)

    return rule


def _reducing(ufunc: np.ufunc) -> Callable[..., Any]:
    def rule(r: Recorder, a: Any, axis: Any = None, **named: Any) -> Any:
        return r.dispatch("ufunc.reduce", ufunc, a, axis, **named)

    return rule


traces(np.cumsum)(_scanning(np.add))
traces(np.cumprod)(_scanning(np.multiply))
if hasattr(np, "cumulative_sum"):
    traces(np.cumulative_sum)(_cumulating(np.add))
    traces(np.cumulative_prod)(_cumulating(np.multiply))
traces(np.sum)(_reducing(np.add))
traces(np.prod)(_reducing(np.multiply))
traces(np.max, np.amax)(_reducing(np.maximum))
traces(np.min, np.amin)(_reducing(np.minimum))
traces(np.any)(_reducing(np.logical_or))
traces(np.all)(_reducing(np.logical_and))


@traces(np.mean)
def mean(
    r: Recorder, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Any:
    x = as_tracer(r, a)
    kind = dtypes.name_of(np.ones(1, x.dtype).mean(dtype=dtype).dtype)
    total = reduce(r, np.add, x, axis, dtypes.NUMPY[dtypes.computed_as(kind)], keepdims)
    return (total / math.prod(x.shape[position] for position in _axes(x, axis))).astype(kind)


@traces(np.var)
def var(
    r: Recorder,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    correction: float = 0,
    keepdims: bool = False,
) -> Any:
    if correction and ddof:
        raise Error("ddof= and correction= are two names for one thing. Give one.")
    x = as_tracer(r, a)
    kind = dtypes.name_of(np.ones(1, x.dtype).mean(dtype=dtype).dtype)
    wide = convert(x, dtypes.computed_as(kind))
    squares = np.square(wide - mean(r, wide, axis, keepdims=True))
    count = math.prod(x.shape[position] for position in _axes(x, axis))
    total = reduce(r, np.add, squares, axis, None, keepdims)
    return (total / clamped(count - ddof - correction, np.maximum, 0)).astype(kind)
