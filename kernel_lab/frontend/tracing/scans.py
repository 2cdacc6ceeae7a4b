"""NumPy's scans and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from kernel_lab.analysis import laws
from kernel_lab.errors import Error
from kernel_lab.frontend.tracing import resizes, shapes
from kernel_lab.frontend.tracing.operators import IDENTITIES, Monoid, as_identity, with_presence
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.rules import traces
from kernel_lab.frontend.tracing.symbol import clamped
from kernel_lab.frontend.tracing.tracer import (
    Tracer,
    as_tracer,
    convert,
    full,
    index_dtype,
    made_from,
    unboxed,
)
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.expr import ZERO, Expr, product
from kernel_lab.ir.operations import COMBINERS, identity

_BUILT_IN = {name: name for name in COMBINERS} | {"logical_or": "maximum", "logical_and": "minimum"}
_WITHOUT_NAN: dict[np.ufunc, np.ufunc] = {np.fmax: np.maximum, np.fmin: np.minimum}


def has_identity(op: Any) -> bool:
    return isinstance(op, np.ufunc) and (op.__name__ in _BUILT_IN or op in IDENTITIES)


def _operator(ufunc: np.ufunc, given: Any, dtype: Any) -> tuple[str | Monoid, str]:
    """What stands for a ufunc in the IR, and the dtype that NumPy combines in."""
    if not has_identity(ufunc):
        raise Error(
            f"A scan or a reduction with np.{ufunc.__name__} is not supported. If it is "
            "associative, give it to kl.scan or kl.reduce with its identity."
        )
    example = np.ones(1, dtypes.NUMPY[dtypes.name_of(given)])
    kind = dtypes.name_of(ufunc.accumulate(example, dtype=dtype).dtype)
    ufunc = ufunc if kind in dtypes.FLOATS else _WITHOUT_NAN.get(ufunc, ufunc)
    return _BUILT_IN.get(ufunc.__name__) or Monoid.of(ufunc, kind), kind


def _identity(op: str | Monoid, kinds: Sequence[str]) -> list[Any]:
    if isinstance(op, str):
        return [identity(op, *kinds)]
    return [constant.value for constant in as_identity(op.identity, kinds)]


def with_ufunc(x: Tracer, ufunc: np.ufunc, axis: int, dtype: Any, *flags: bool) -> Tracer:
    op, kind = _operator(ufunc, x.dtype, dtype)
    return scanned([convert(x, kind)], op, normalize_axis_index(axis, x.ndim), *flags)[0]


def with_numpy(x: Array, ufunc: np.ufunc, axis: int, exclusive: bool, reverse: bool) -> Array:
    """What `with_ufunc` means, on a plain array."""
    op, kind = _operator(ufunc, x.dtype, None)
    lines = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    result = ufunc.accumulate(lines, 0, dtypes.NUMPY[dtypes.computed_as(kind)])
    if exclusive:
        result = np.concatenate([np.full_like(result[:1], *_identity(op, [kind])), result[:-1]])
    return np.moveaxis(result[:: -1 if reverse else 1], 0, axis).astype(dtypes.NUMPY[kind])


def scanned(parts: Sequence[Tracer], op: str | Monoid, axis: int, *flags: bool) -> list[Tracer]:
    return _combined(g.Accumulate, parts, op, parts[0].tensor.shape, axis, *flags)


def reduced(
    parts: Sequence[Tracer], op: str | Monoid, axes: tuple[int, ...], keepdims: bool
) -> list[Tracer]:
    r, whole, kinds = parts[0].recorder, parts[0].tensor.shape, [x.tensor.dtype for x in parts]
    shape = g.reduced_shape(whole, axes, keepdims)
    if not axes:
        return [Tracer(r, part.tensor) for part in parts]
    if any(whole[axis] is ZERO for axis in axes):
        return [full(r, *pair, shape) for pair in zip(_identity(op, kinds), kinds, strict=True)]
    return _combined(g.Reduction, parts, op, shape, axes, keepdims)


def _combined(
    kind: type[g.Tensor],
    parts: Sequence[Tracer],
    op: str | Monoid,
    shape: tuple[Expr, ...],
    *attributes: Any,
) -> list[Tracer]:
    """A tensor for each component. They all take the same operands."""
    if isinstance(op, str):
        return [made_from(parts[0], kind, op, *attributes, shape=shape)]
    r, kinds = parts[0].recorder, [part.tensor.dtype for part in parts]
    operator = op.traced(kinds)
    is_the_users = not op.commutes  # Only our own monoids are said to commute.
    if is_the_users and laws.has_partial_identity(operator):
        operator = with_presence(operator)
        parts = [*parts, full(r, 1, "int32", parts[0].tensor.shape)]
    operator = r.operators.named(operator)
    parts = list(map(convert, parts, operator.dtypes))
    common = {"shape": shape, "args": tuple(part.tensor.name for part in parts)}
    return [
        convert(made_from(part, kind, operator, *attributes, component=n, **common), kinds[n])
        for n, part in enumerate(parts[: len(kinds)])
    ]


@traces("ufunc.accumulate")
def accumulate(r: Recorder, ufunc: np.ufunc, a: Any, axis: int = 0, dtype: Any = None) -> Tracer:
    return with_ufunc(as_tracer(r, a), ufunc, axis, dtype)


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
    op, kind = _operator(ufunc, x.dtype, dtype)
    x, axes = convert(x, kind), _axes(x, axis)
    has_start = ufunc.identity is not None or initial is not None
    if where is not None:
        if not has_start:
            raise Error(f"The {ufunc.__name__} has no identity, so where= needs initial= too.")
        mask = shapes.broadcast(as_tracer(r, where), x.tensor.shape)
        x = r.dispatch(np.where, mask, x, full(r, _identity(op, [kind])[0], kind, ()))
    if not has_start and any(x.tensor.shape[position] is ZERO for position in axes):
        raise Error(f"The {ufunc.__name__} of an empty axis is undefined: it has no identity.")
    if op == "multiply" and kind in dtypes.FLOATS and initial is not None and axes:
        # `initial` may be what keeps the product finite, so it comes first and not last.
        x, initial = _with_first_factor(r, x, axes, initial), None
    (result,) = reduced([x], op, axes, bool(keepdims))
    return unboxed(result) if initial is None else ufunc(result, np.full_like(result, initial))


def _with_first_factor(r: Recorder, x: Tracer, axes: Sequence[int], factor: Any) -> Tracer:
    widths = [(int(axis in axes), 0) for axis in range(x.ndim)]
    corner = resizes.pad(r, x, widths, constant_values=1)
    corner[tuple(0 if axis in axes else slice(None) for axis in range(x.ndim))] = factor
    return corner


def _axes(x: Tracer, axis: Any) -> tuple[int, ...]:
    if axis is None or (x.ndim == 0 and axis in (0, -1)):
        return tuple(range(x.ndim))
    return tuple(sorted(normalize_axis_tuple(axis, x.ndim)))


def _scanning(ufunc: np.ufunc) -> Callable[..., Tracer]:
    def rule(r: Recorder, a: Any, axis: int | None = None, dtype: Any = None) -> Tracer:
        x = shapes.flatten(r, a) if axis is None else shapes.at_least(as_tracer(r, a), 1)
        return with_ufunc(x, ufunc, axis or 0, dtype)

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
        return with_ufunc(x, ufunc, axis, dtype, include_initial)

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
traces(np.nanmax)(_reducing(np.fmax))
traces(np.nanmin)(_reducing(np.fmin))
traces(np.any)(_reducing(np.logical_or))
traces(np.all)(_reducing(np.logical_and))


@traces(np.mean)
def mean(
    r: Recorder,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    where: Any = None,
) -> Any:
    x = as_tracer(r, a)
    kind = dtypes.name_of(np.ones(1, x.dtype).mean(dtype=dtype).dtype)
    wide = dtypes.NUMPY[dtypes.computed_as(kind)]
    total = reduce(r, np.add, x, axis, wide, keepdims, where=where)
    return (total / _count(x, axis, keepdims, where, wide)).astype(kind)


def _count(x: Tracer, axis: Any, keepdims: bool, where: Any, dtype: Any) -> Any:
    """How many elements go into each result."""
    if where is None:
        return math.prod(x.shape[position] for position in _axes(x, axis))
    mask = shapes.broadcast(as_tracer(x.recorder, where), x.tensor.shape)
    exact = index_dtype(x.recorder, product(x.tensor.shape))
    return mask.sum(axis, exact, keepdims=keepdims).astype(dtype)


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
    where: Any = None,
) -> Any:
    if correction and ddof:
        raise Error("ddof= and correction= are two names for one thing. Give one.")
    x = as_tracer(r, a)
    kind = dtypes.name_of(np.ones(1, x.dtype).mean(dtype=dtype).dtype)
    wide = convert(x, dtypes.computed_as(kind))
    squares = np.square(wide - mean(r, wide, axis, keepdims=True, where=where))
    count = _count(x, axis, keepdims, where, wide.dtype)
    total = reduce(r, np.add, squares, axis, None, keepdims, where=where)
    free = count - ddof - correction
    free = clamped(free, np.maximum, 0) if where is None else np.maximum(free, 0)
    return (total / free).astype(kind)
