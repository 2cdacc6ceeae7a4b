"""Operations that keep every element and give it another place: reshapes, transposes, repeats."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from kernel_lab.analysis.reshapes import reshaping
from kernel_lab.errors import Error
from kernel_lab.frontend.tracing.layouts import Shape, stepped
from kernel_lab.frontend.tracing.recorder import Recorder, make_static
from kernel_lab.frontend.tracing.rules import traces, unsupported
from kernel_lab.frontend.tracing.symbol import Symbol, is_a_size
from kernel_lab.frontend.tracing.tracer import Tracer, as_tracer, copied, full, in_order, view
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Broadcast, Merge, Squeeze, Transform, reorder
from kernel_lab.ir.dtypes import INDEX
from kernel_lab.ir.expr import ONE, ZERO, Const, Expr, Op, apply, product
from kernel_lab.ir.polynomial import Polynomial, normalize


def extent(value: Any) -> Expr:
    if isinstance(value, Symbol) and value.expr.dtype == INDEX:
        return value.expr
    return Const(int(operator.index(value)))


def shape_of(value: Any) -> Shape:
    is_many = isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim)
    return tuple(map(extent, value if is_many else [value]))


def new_extent(r: Recorder, n: Expr) -> Expr:
    """An extent that the user worked out. A call in which it is empty is traced again."""
    if is_a_size(n) or r.require(n > 0):
        return n
    if not r.require(n >= 0):
        raise Error(f"An extent or a count cannot be negative, and {n} is.")
    return ZERO


def show(shape: Shape) -> str:
    return f"({', '.join(map(str, shape))}{',' if len(shape) == 1 else ''})"


def mismatch(why: str, a: Expr, b: Expr) -> Error:
    if a.variables or b.variables:
        return make_static(f"{why}, unless {a} is {b}. Equal extents need one name", a, b)
    return Error(f"{why}.")


def broadcast_shapes(r: Recorder, shapes: Sequence[Shape]) -> Shape:
    result: list[Expr] = [ONE] * max(map(len, shapes))
    for shape in shapes:
        for axis, n in enumerate(shape, len(result) - len(shape)):
            if result[axis] is ONE:
                result[axis] = n
            elif n is not ONE and not r.scope.equal(n, result[axis]):
                listed = " and ".join(map(show, shapes))
                raise mismatch(f"Cannot broadcast the shapes {listed} together", n, result[axis])
    return tuple(result)


def broadcast(x: Tracer, shape: Shape) -> Tracer:
    if (source := x.tensor).shape == shape:
        return x
    steps = _broadcasting(x, shape)
    if type(source) is g.Full:
        return full(x.recorder, source.value, source.dtype, shape)
    return view(x, steps)


def _broadcasting(x: Tracer, shape: Shape) -> list[Transform]:
    r, source = x.recorder, x.tensor
    why = f"Cannot broadcast the shape {show(source.shape)} to {show(shape)}"
    if (added := len(shape) - len(source.shape)) < 0:
        raise Error(f"{why}.")
    steps: list[Transform] = [Broadcast(axis, shape[axis]) for axis in range(added)]
    for axis, n in enumerate(source.shape, added):
        if not r.scope.equal(n, shape[axis]):
            if n is not ONE:
                raise mismatch(why, n, shape[axis])
            steps += [Squeeze(axis), Broadcast(axis, shape[axis])]
    return steps


@traces(np.broadcast_to)
def broadcast_to(r: Recorder, array: Any, shape: Any) -> Tracer:
    x = as_tracer(r, array)
    result = x.alias(_broadcasting(x, tuple(new_extent(r, n) for n in shape_of(shape))))
    result.read_only = "A broadcast is read-only. Take a .copy() of it."
    return result


@traces(np.broadcast_arrays)
def broadcast_arrays(r: Recorder, *arrays: Any) -> tuple[Tracer, ...]:
    traced = [r.dispatch(np.asarray, array) for array in arrays]
    shape = broadcast_shapes(r, [x.tensor.shape for x in traced])
    sizes = [Symbol(r, n) for n in shape]
    return tuple(x if x.tensor.shape == shape else broadcast_to(r, x, sizes) for x in traced)


def reshaped(x: Tracer, wanted: Shape) -> Tracer:
    """A view where NumPy gives one, and otherwise a copy."""
    r, wanted = x.recorder, _resolved(x.recorder, x.tensor.shape, wanted)
    if ZERO in x.tensor.shape:
        return full(r, 0, x.tensor.dtype, wanted)
    steps = reshaping(r.scope, x.tensor.shape, wanted)
    if not any(isinstance(step, Merge) for step in steps):
        return x.alias(steps)
    r.asked_for_layouts = True
    if (strides := x.layout) is None:
        return view(x, steps).may_be_a_view_of(x)
    if stepped(x.tensor.shape, strides, steps, r.are_equal_strides) is not None:
        return x.alias(steps)
    r.doubts += [n > 1 for n in x.tensor.shape if n.variables]
    return copied(view(x, steps), "C")


def _resolved(r: Recorder, shape: Shape, wanted: Shape) -> Shape:
    """The new shape, with an extent in place of -1."""
    why = f"Cannot reshape an array of shape {show(shape)} into {show(wanted)}"
    size = normalize(product(shape))
    free = [axis for axis, n in enumerate(wanted) if r.scope.proves(n < 0)]
    rest = normalize(product(n for axis, n in enumerate(wanted) if axis not in free))
    if free:
        divisor = Polynomial.of(ONE if rest is ZERO else rest)
        quotient, left = Polynomial.of(size).factor(divisor)
        divides = left.is_zero or (not rest.variables and r.require(apply("equal", size % rest, 0)))
        if len(free) > 1 or rest is ZERO or not divides:
            raise make_static(why, size, rest) if rest.variables else Error(f"{why}.")
        inferred = quotient.expr() if left.is_zero else r.scope.simplify(size // rest)
        wanted = (*wanted[: free[0]], inferred, *wanted[free[0] + 1 :])
    elif not r.scope.equal(size, rest):
        is_rounded = size.variables and size.variables == rest.variables
        if not (is_rounded and _require_exact_quotients(r, rest) and r.scope.equal(size, rest)):
            raise mismatch(why, size, rest)
    return wanted


def _require_exact_quotients(r: Recorder, size: Expr) -> bool:
    """Require that `n // 4` is exact, as `x.reshape(n // 4, 4)` does."""
    atoms = [atom for monomial, _ in Polynomial.of(size) for atom in monomial]
    quotients = [
        atom.args for atom in atoms if isinstance(atom, Op) and atom.name == "floor_divide"
    ]
    return all(r.require(apply("equal", top % bottom, 0)) for top, bottom in quotients)


@traces(np.reshape)
def reshape(r: Recorder, a: Any, shape: Any, order: str = "C", copy: Any = None) -> Tracer:
    if order not in ("C", "F"):
        raise unsupported(f"The order {order!r}, which depends on memory layout,")
    x = copied(as_tracer(r, a), order) if copy else as_tracer(r, a)
    if order == "F":
        result = transpose(r, reshaped(transpose(r, x), shape_of(shape)[::-1]))
    else:
        result = reshaped(x, shape_of(shape))
    if copy is False and result.memory is not x.memory:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return result


@traces(np.ravel)
def ravel(r: Recorder, a: Any, order: str = "C") -> Tracer:
    """Unlike a reshape, it is a view only of elements that lie side by side."""
    return reshape(r, in_order(as_tracer(r, a), order), -1, order)


@traces("flatten")
def flatten(r: Recorder, a: Any, order: str = "C") -> Tracer:
    x = as_tracer(r, a)
    if order != "C":
        return reshape(r, copied(x, "F"), -1, order)
    if ZERO in x.tensor.shape:
        return full(r, 0, x.tensor.dtype, (ZERO,))
    return view(x, reshaping(r.scope, x.tensor.shape, _resolved(r, x.tensor.shape, (Const(-1),))))


@traces(np.transpose)
def transpose(r: Recorder, a: Tracer, axes: Any = None) -> Tracer:
    order = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    if len(order) != a.ndim:
        raise Error(f"A transpose of {a.ndim} axes cannot take the order {tuple(order)}.")
    return a.alias(reorder(order))


def _permuted(function: Any, r: Recorder, a: Tracer, *args: Any, **named: Any) -> Any:
    """Trace `swapaxes` or the like, by seeing what NumPy does to an array of distinct extents."""
    return transpose(r, a, function(np.empty(tuple(range(a.ndim))), *args, **named).shape)


for _function in (
    np.swapaxes,
    np.moveaxis,
    np.rollaxis,
    np.matrix_transpose,
    np.linalg.matrix_transpose,
):
    traces(_function)(partial(_permuted, _function))


@traces(np.squeeze)
def squeeze(r: Recorder, a: Tracer, axis: Any = None) -> Tracer:
    shape = a.tensor.shape
    ones = [position for position, n in enumerate(shape) if n is ONE or n.variables]
    axes = ones if axis is None else normalize_axis_tuple(axis, a.ndim)
    for position in axes:
        if shape[position] is not ONE:
            raise mismatch(f"Cannot squeeze axis {position} of {show(shape)}", shape[position], ONE)
    return a.alias(map(Squeeze, sorted(axes, reverse=True)))


@traces(np.expand_dims)
def expand_dims(r: Recorder, a: Tracer, axis: Any) -> Tracer:
    axes = normalize_axis_tuple(axis, a.ndim + len(shape_of(axis)))
    return a.alias(map(Broadcast, sorted(axes)))


def at_least(x: Tracer, ndim: int) -> Tracer:
    return x.alias([Broadcast(0)] * (ndim - x.ndim)) if x.ndim < ndim or x.is_scalar else x


def _each_at_least(ndim: int, r: Recorder, *arrays: Any) -> Any:
    made = tuple(at_least(as_tracer(r, a), ndim) for a in arrays)
    return made if made[1:] else made[0]


traces(np.atleast_1d)(partial(_each_at_least, 1))
traces(np.atleast_2d)(partial(_each_at_least, 2))


def _repeated(r: Recorder, axis: int, count: Expr, is_outer: bool) -> list[Transform]:
    count = new_extent(r, count)
    return [] if count is ONE else [Broadcast(axis + (not is_outer), count), Merge(axis)]


@traces(np.tile)
def tile(r: Recorder, A: Any, reps: Any) -> Tracer:
    counts = shape_of(reps)
    x = at_least(as_tracer(r, A), len(counts))
    axes = enumerate(counts, x.ndim - len(counts))
    return view(x, [step for axis, count in axes for step in _repeated(r, axis, count, True)])


@traces(np.repeat)
def repeat(r: Recorder, a: Any, repeats: Any, axis: int | None = None) -> Any:
    x = flatten(r, a) if axis is None else at_least(as_tracer(r, a), 1)
    axis, counts = normalize_axis_index(axis or 0, x.ndim), shape_of(repeats)
    if len(counts) == 1:
        return view(x, _repeated(r, axis, counts[0], False))
    if (length := Const(len(counts))) is not x.tensor.shape[axis]:
        why = f"np.repeat has {length} counts for an axis of size {x.tensor.shape[axis]}"
        raise mismatch(why, x.tensor.shape[axis], length)
    pieces = zip(r.dispatch(np.split, x, len(counts), axis), counts, strict=True)
    return r.dispatch(
        np.concatenate, [view(p, _repeated(r, axis, n, False)) for p, n in pieces], axis
    )


traces(np.shape)(lambda r, a: as_tracer(r, a).shape)
traces(np.ndim)(lambda r, a: getattr(a, "ndim", 0))
traces(np.size)(lambda r, a, axis=None: a.size if axis is None else a.shape[axis])
