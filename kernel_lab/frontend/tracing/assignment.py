"""Writes into an array: `x[key] = value`, `out=`, and the functions that work in place."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.frontend.tracing import scatters, shapes
from kernel_lab.frontend.tracing.flat import Flat
from kernel_lab.frontend.tracing.indexing import Places, Subscript, along_axis, selected
from kernel_lab.frontend.tracing.layouts import Shape
from kernel_lab.frontend.tracing.pointwise import example, typed
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.rules import traces, unsupported, updates
from kernel_lab.frontend.tracing.symbol import Symbol
from kernel_lab.frontend.tracing.tracer import WEAK, Number, Tracer, as_tracer, convert
from kernel_lab.ir.expr import ONE


def assign(target: Tracer, value: Any, where: Any = True) -> None:
    """The value is a tensor, so it cannot change on the way: it is as if copied first."""
    new = _fitted(target, value, target.tensor.shape)
    if where is not True:
        mask = as_tracer(target.recorder, where)
        example(mask).astype(bool, casting="safe")  # Raises NumPy's own error.
        new = np.where(shapes.broadcast(mask, target.tensor.shape), new, target)
    target.store(new)


def _fitted(target: Tracer, value: Any, shape: Shape) -> Any:
    x = _as_dtype(target, value)
    while x.ndim > len(shape) and x.tensor.shape[0] is ONE:
        x = x[0, ...]
    return shapes.broadcast(x, shape)


def _as_dtype(target: Tracer, value: Any) -> Tracer:
    r, dtype = target.recorder, target.tensor.dtype
    if isinstance(value, Symbol | Number):
        return typed(r, value, dtype)
    if type(value) in (bool, int, float):
        cell = np.zeros((), target.dtype)
        cell[...] = value  # Raises NumPy's own errors.
        value = cell
    return convert(as_tracer(r, value), dtype)


@updates("setitem")
def setitem(r: Recorder, x: Tracer, key: Any, value: Any) -> None:
    subscript = Subscript(x, key)
    part = subscript.view_of(x)
    if subscript.mask:
        selection = selected(part, *subscript.mask)
        assign(part, selection.in_place(value), selection.mask)
    elif subscript.arrays:
        _assign_at(part, subscript.arrays, value, subscript.is_adjacent)
    elif not (type(value) is Tracer and value.is_same_view(part)):  # As after `x[1:] += 1`.
        assign(part, value)
    else:
        x.memory.root.is_assigned = True


def _assign_at(x: Tracer, arrays: dict[int, Any], value: Any, is_adjacent: bool = True) -> None:
    places = Places(x, arrays, is_adjacent)
    values = _fitted(x, value, places.shape)
    places.store(scatters.assigned(places, values), values, "store")


@traces("out")
def out(r: Recorder, target: Any, result: Any, where: Any = True, casting: Any = None) -> None:
    target, result = as_tracer(r, target), as_tracer(r, result)
    if not np.can_cast(result.dtype, target.dtype, casting or "same_kind"):
        raise Error(f"Cannot cast the result from {result.dtype} to {target.dtype} in place.")
    assign(target, shapes.broadcast(result, target.tensor.shape), where)


@updates(np.copyto)
def copyto(r: Recorder, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    source = src if type(src) in WEAK else as_tracer(r, src)
    np.copyto(example(dst), example(source), casting)  # Raises NumPy's own errors.
    assign(dst, source, where)


@updates("fill")
def fill(r: Recorder, x: Tracer, value: Any) -> None:
    assign(x, _fitted(x, value, ()))


@updates(np.putmask)
def putmask(r: Recorder, a: Tracer, mask: Any, values: Any) -> None:
    if np.ndim(values) and np.shape(values) != a.shape:
        raise unsupported("np.putmask with values that repeat")
    assign(a, values, as_tracer(r, mask).astype(bool).reshape(a.shape))


@updates(np.fill_diagonal)
def fill_diagonal(r: Recorder, a: Tracer, val: Any) -> None:
    if a.ndim != 2 or (np.ndim(val) and np.shape(val) != a.shape[:1]):
        raise unsupported("np.fill_diagonal with more than two axes, or with values that repeat,")
    values = as_tracer(r, val)[:, None] if np.ndim(val) else val
    assign(a, values, r.dispatch(np.eye, *a.shape, dtype=bool))


@updates(np.put_along_axis)
def put_along_axis(r: Recorder, arr: Tracer, indices: Any, values: Any, axis: int) -> None:
    _assign_at(arr, along_axis(arr, indices, range(arr.ndim)[axis]), values)


traces("flat")(lambda r, x: Flat(x))


@updates("set flat")
def set_flat(r: Recorder, x: Tracer, value: Any) -> None:
    Flat(x)[:] = np.ravel(value) if np.ndim(value) else value


@updates(np.put)
def put(r: Recorder, a: Tracer, ind: Any, v: Any) -> None:
    Flat(a)[np.ravel(ind)] = np.ravel(v)


@updates("ufunc.at", position=1)
def at(r: Recorder, ufunc: np.ufunc, a: Tracer, key: Any, b: Any = None) -> None:
    subscript = Subscript(a, key)
    if not subscript.arrays:  # No element is named twice.
        a[key] = ufunc(a[key], *[b][: ufunc.nin - 1])
        return
    part = subscript.view_of(a)
    places = Places(part, subscript.arrays, subscript.is_adjacent)
    if b is None:
        raise unsupported(f"np.{ufunc.__name__}.at without values")
    operand = b if type(b) in WEAK else as_tracer(r, b)
    ufunc(example(a), example(operand), out=example(a))  # Raises NumPy's own errors.
    values = _fitted(a, operand, places.shape)
    places.store(scatters.combined(places, ufunc, values), values, ufunc.__name__)
