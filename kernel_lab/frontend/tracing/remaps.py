"""Rearrangements that no list of transforms describes. Each is a gather with an index formula."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from kernel_lab.errors import Error
from kernel_lab.frontend.tracing.indexing import remapped
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.rules import traces, unsupported
from kernel_lab.frontend.tracing.shapes import extent, shape_of
from kernel_lab.frontend.tracing.symbol import number
from kernel_lab.frontend.tracing.tracer import Tracer, as_tracer, iota
from kernel_lab.ir.expr import ONE, ZERO, Expr, apply
from kernel_lab.ir.polynomial import normalize


def _mirrored(i: Expr, period: Expr, top: Expr) -> Expr:
    return apply("minimum", i % period, top - i % period)


_BORDERS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "edge": lambda i, n: apply("minimum", apply("maximum", i, 0), n - 1),
    "wrap": lambda i, n: i % n,
    "reflect": lambda i, n: ZERO if n is ONE else _mirrored(i, n * 2 - 2, n * 2 - 2),
    "symmetric": lambda i, n: _mirrored(i, n * 2, n * 2 - 1),
}
"""For each mode of `np.pad`, the element that stands at `i`, outside an axis of `n` or within."""


@traces("pad")
def pad(r: Recorder, x: Tracer, widths: Any, mode: str) -> Tracer:
    if mode not in _BORDERS:
        raise unsupported(f"np.pad with mode={mode!r}")
    axes = [(n, *map(extent, pair)) for n, pair in zip(x.tensor.shape, widths, strict=True)]

    def source(i: Expr, n: Expr, left: Expr, right: Expr) -> Expr:
        if left is right is ZERO:
            return i
        if mode == "reflect":
            r.require(n > 1)
        return _BORDERS[mode](i - left, n)

    shape = tuple(normalize(n + left + right) for n, left, right in axes)
    return remapped(x, shape, lambda *at: [source(i, *a) for i, a in zip(at, axes, strict=True)])


def _read_only(view: Tracer, what: str) -> Tracer:
    view.read_only = f"{what} is read-only. Take a .copy() of it."
    return view


def with_equal_indices(x: Tracer, labels: Sequence[Hashable]) -> Tracer:
    """The view of the elements whose indices agree on all axes that have one label."""
    once = list(dict.fromkeys(labels))
    shape = tuple(x.tensor.shape[labels.index(label)] for label in once)

    def strides(own: Sequence[Expr]) -> Iterator[Expr]:
        for label in once:
            yield sum((s for s, other in zip(own, labels, strict=True) if other == label), ZERO)

    def write(values: Any) -> Any:
        firsts = [labels.index(label) for label in labels]
        repeats = [axis for axis, first in enumerate(firsts) if axis != first]
        at = partial(iota, x.recorder, x.tensor.shape)
        is_there = reduce(np.logical_and, (at(axis) == at(firsts[axis]) for axis in repeats))
        return np.where(is_there, np.expand_dims(values, repeats), x)

    def read() -> Tracer:
        return remapped(x, shape, lambda *at: [at[once.index(label)] for label in labels])

    return x.remapped(read, strides, write)


@traces(sliding_window_view)
def windows(r: Recorder, x: Any, window_shape: Any, axis: Any = None) -> Tracer:
    x, sizes = as_tracer(r, x), shape_of(window_shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    if len(axes) != len(sizes):
        raise Error(f"A window of {len(sizes)} axes cannot slide along {len(axes)}. Give axis=.")
    starts = list(x.tensor.shape)
    for along, size in zip(axes, sizes, strict=True):
        if not (r.require(size >= 0) and r.require(size <= starts[along])):
            raise Error(f"A window of {size} does not fit an axis of size {starts[along]}.")
        starts[along] = normalize(starts[along] - size + 1)

    def source(*at: Expr) -> list[Expr]:
        indices = list(at[: x.ndim])
        for along, offset in zip(axes, at[x.ndim :], strict=True):
            indices[along] += offset
        return indices

    view = x.remapped(
        lambda: remapped(x, (*starts, *sizes), source), lambda own: (*own, *(own[n] for n in axes))
    )
    return _read_only(view, "A sliding window")


@traces(np.diagonal)
def diagonal(r: Recorder, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tracer:
    pair = normalize_axis_tuple((axis1, axis2), a.ndim)
    x = np.moveaxis(a, pair, (-2, -1))[..., max(-offset, 0) or None :, max(offset, 0) or None :]
    *_, rows, columns = as_tracer(r, x).tensor.shape
    side = number(r, rows if r.require(rows <= columns) else columns)
    square = x if rows is columns else x[..., :side, :side]
    labels = [*range(a.ndim - 1), a.ndim - 2]
    return _read_only(with_equal_indices(as_tracer(r, square), labels), "A diagonal")


@traces(np.trace)
def trace(
    r: Recorder, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None
) -> Any:
    return diagonal(r, a, offset, axis1, axis2).sum(-1, dtype)


traces(np.linalg.diagonal)(lambda r, x, offset=0: diagonal(r, x, offset, -2, -1))
traces(np.linalg.trace)(lambda r, x, offset=0, dtype=None: trace(r, x, offset, -2, -1, dtype))


@traces(np.diag)
def diag(r: Recorder, v: Any, k: int = 0) -> Any:
    if v.ndim == 2:
        return diagonal(r, v, k)
    if v.ndim != 1:
        raise Error(f"np.diag takes an array of one axis or two, and this has {v.ndim}.")
    columns = np.pad(v, (max(k, 0), max(-k, 0)))
    is_diagonal = r.dispatch(np.eye, columns.shape[0], k=k, dtype=bool)
    return np.where(is_diagonal, columns, np.zeros_like(columns))
