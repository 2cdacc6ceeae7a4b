"""`kl.scan` and `kl.reduce`, which take any associative operator, and what is built on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from kernel_lab.analysis import laws
from kernel_lab.errors import Error, first_line
from kernel_lab.frontend.specs import require_plain
from kernel_lab.frontend.tracing import scans, shapes
from kernel_lab.frontend.tracing.constants import current
from kernel_lab.frontend.tracing.operators import AcrossAxes, Monoid, as_identity
from kernel_lab.frontend.tracing.pointwise import example, typed
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.rules import traces
from kernel_lab.frontend.tracing.tracer import WEAK, Tracer, as_tracer, convert, iota, unboxed
from kernel_lab.ir import dtypes
from kernel_lab.ir.expr import ZERO
from kernel_lab.support import prefixes
from kernel_lab.support.trees import like


def scan(
    x: Any,
    axis: int,
    op: Any = np.add,
    exclusive: bool = False,
    reverse: bool = False,
    *,
    identity: Any = None,
) -> Any:
    """`op.accumulate` for any associative `op(earlier, later)`, also exclusive or from the end.

    `x` is an array, or a tuple of arrays that broadcast together. `op` takes two such and returns
    one. Unless it is a ufunc that has an identity, give `identity`, with which an exclusive scan
    starts. `reverse` flips, scans and flips back. On plain arrays this computes with NumPy, and
    16-bit floats in float32.
    """
    parts, monoid = _prepared(x, op, identity)
    axis = _checked(normalize_axis_index, axis, parts[0].ndim)
    flags = bool(exclusive), bool(reverse)
    if not isinstance(parts[0], Tracer):
        return _like(x, _scan_with_numpy(parts, monoid, op, axis, *flags))
    if monoid:
        return _like(x, scans.scanned(parts, monoid, axis, *flags))
    return _like(x, [scans.with_ufunc(part, op, axis, None, *flags) for part in parts])


def reduce(
    x: Any, axis: Any, op: Any = np.add, *, identity: Any = None, keepdims: bool = False
) -> Any:
    """`op.reduce` for any associative `op`, with the arguments of `kl.scan`.

    The operands keep their order. Several axes, or all for `None`, are taken in row-major order.
    """
    parts, monoid = _prepared(x, op, identity)
    every = range(parts[0].ndim)
    axes = tuple(
        sorted(_checked(normalize_axis_tuple, every if axis is None else axis, len(every)))
    )
    if not isinstance(parts[0], Tracer):
        ends = [np.pad(prefixes.as_last_axis(part, axes), _one_more(part, axes)) for part in parts]
        totals = (part[..., -1] for part in _scan_with_numpy(ends, monoid, op, -1, True, False))
        return _like(x, [np.expand_dims(t, axes if keepdims else ())[()] for t in totals])
    if monoid:
        return _like(x, list(map(unboxed, scans.reduced(parts, monoid, axes, bool(keepdims)))))
    return _like(x, [op.reduce(part, axes, keepdims=keepdims) for part in parts])


def _one_more(part: Any, axes: Sequence[int]) -> list[tuple[int, int]]:
    """With one more element, an exclusive scan ends with the total, even of an empty line."""
    return [(0, 0)] * (part.ndim - len(axes)) + [(0, 1)]


def _checked(normalize: Callable[..., Any], axis: Any, rank: int) -> Any:
    try:
        return normalize(axis, rank)
    except (ValueError, TypeError) as error:
        raise Error(f"Cannot scan or reduce axis {axis!r}: {first_line(error)}") from None


def _like(given: Any, parts: Sequence[Any]) -> Any:
    return like(given, list(parts)) if isinstance(given, tuple) else parts[0]


def _plain(array: Any) -> Any:
    require_plain(array, "The array of a scan")
    return np.asarray(array)


def _prepared(x: Any, op: Any, identity: Any) -> tuple[list[Any], Monoid | None]:
    """The components, broadcast together. A ufunc with an identity of its own needs no monoid."""
    parts = [current(part) for part in (x if isinstance(x, tuple) else [x])]
    if not parts:
        raise Error("There is nothing to scan or reduce in an empty tuple.")
    r = next((part.recorder for part in parts if isinstance(part, Tracer)), None)
    arrays = [as_tracer(r, p) if r else _plain(p) for p in parts if type(p) not in WEAK]

    def as_array(part: Any) -> Any:
        """A Python number takes the dtype that it would have in arithmetic with the arrays."""
        if type(part) not in WEAK:
            return next(others)
        dtype = np.result_type(example(part), *(a.dtype for a in arrays if type(part) is not bool))
        return typed(r, part, dtypes.name_of(dtype)) if r else np.asarray(part, dtype)

    others = iter(arrays)
    try:
        parts = list(np.broadcast_arrays(*map(as_array, parts)))
    except ValueError as error:
        raise Error(f"The arrays of a scan must broadcast together: {first_line(error)}") from None
    if identity is None and scans.has_identity(op):
        return parts, None

    def on_states(earlier: Any, later: Any) -> Any:
        return op(_like(x, earlier), _like(x, later))

    on_states.__name__ = getattr(op, "__name__", "")
    function = on_states if hasattr(x, "_fields") else op
    return parts, Monoid(function, identity, isinstance(x, tuple))


def _scan_with_numpy(
    parts: Sequence[Any], monoid: Monoid | None, ufunc: Any, axis: int, *flags: bool
) -> list[Any]:
    if not monoid:
        return [scans.with_numpy(part, ufunc, axis, *flags) for part in parts]
    kinds = [dtypes.name_of(part.dtype) for part in parts]
    _require_lawful(monoid, kinds)
    wide = [dtypes.convert(part, kind) for part, kind in zip(parts, kinds, strict=True)]
    identity = [constant.value for constant in as_identity(monoid.identity, kinds)]
    made = prefixes.scanned(monoid, wide, identity, axis, *flags)
    return [part.astype(dtypes.NUMPY[kind]) for part, kind in zip(made, kinds, strict=True)]


def _require_lawful(monoid: Monoid, kinds: Sequence[str]) -> None:
    """On plain arrays an operator may use functions that cannot be traced. It is then trusted."""
    try:
        operator = monoid.traced(kinds)
    except AcrossAxes:
        raise
    except (Error, TypeError, ValueError):
        return
    if cause := laws.refusal(operator):
        raise Error(cause)


def _position_of(function: Any, beats: np.ufunc) -> None:
    """`argmax` reduces pairs of a value and its position. The positions break ties."""

    def better(a: Any, b: Any) -> Any:
        is_tie = (a[0] == b[0]) | (np.isnan(a[0]) & np.isnan(b[0]))
        wins = np.where(is_tie, b[1] < a[1], beats(b[0], a[0]) | np.isnan(b[0]))
        return np.where(wins, b[0], a[0]), np.where(wins, b[1], a[1])

    better.__name__ = function.__name__

    @traces(function)
    def rule(r: Recorder, a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
        given = as_tracer(r, a)
        x = shapes.flatten(r, given) if axis is None or not given.ndim else given
        along = normalize_axis_index(axis or 0, x.ndim)
        if x.tensor.shape[along] is ZERO:
            raise Error(f"The {function.__name__} of an empty axis is undefined.")
        positions = iota(r, x.tensor.shape, along)
        worst = dtypes.limits(x.tensor.dtype)[beats is np.less]
        monoid = Monoid(better, (worst, dtypes.limits(positions.tensor.dtype)[1]), True, True)
        _, best = scans.reduced([x, positions], monoid, (along,), keepdims and x is given)
        best = convert(best, "int64")
        return unboxed(best.reshape((1,) * given.ndim) if keepdims and x is not given else best)


_position_of(np.argmax, np.greater)
_position_of(np.argmin, np.less)
