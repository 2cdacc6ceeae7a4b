"""Ufuncs, `where` and `astype`, with NumPy's broadcasting and NumPy's choice of dtypes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernel_lab.frontend.tracing.layouts import order_of_result
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.rules import traces, unsupported
from kernel_lab.frontend.tracing.shapes import broadcast, broadcast_shapes
from kernel_lab.frontend.tracing.symbol import Symbol, clamped
from kernel_lab.frontend.tracing.tracer import (
    WEAK,
    Number,
    Tracer,
    as_tracer,
    checked,
    convert,
    copied,
    full,
    in_order,
    unboxed,
)
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.dtypes import BOOL, FLOATS, INTEGERS
from kernel_lab.ir.expr import Const, cast
from kernel_lab.ir.operations import ON_BOOLS, OPERATIONS
from kernel_lab.support.trees import map_leaves


def _logaddexp(a: Any, b: Any, log_base: float = 1.0) -> Any:
    """A scan pads with -inf, which is kept out of the arithmetic for WGSL's sake."""
    high, low = np.maximum(a, b), np.minimum(a, b)
    rise = np.where(a == b, math.log(2), np.log1p(np.exp((low - high) * log_base)))
    return np.where(low == -np.inf, high, high + rise * (1 / log_base))


# Ufuncs that are traced as others. Their operands already have the type that NumPy computes in.
_COMPOSED: dict[str, Callable[..., Any]] = {
    "positive": np.copy,
    "conjugate": np.copy,
    "reciprocal": lambda x: 1 / x,
    "fabs": np.absolute,
    "float_power": np.power,
    "isfinite": lambda x: ~(np.isnan(x) | np.isinf(x)),
    "sign": lambda x: np.where(np.isnan(x), x, (x > 0).astype(x.dtype) - (x < 0)),
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, np.where(np.isnan(x), x, x > 0)),
    "fmax": lambda a, b: np.where(np.isnan(a) | (b > a), b, a),
    "fmin": lambda a, b: np.where(np.isnan(a) | (b < a), b, a),
    "logaddexp": _logaddexp,
    "logaddexp2": lambda a, b: _logaddexp(a, b, math.log(2)),
    "divmod": lambda a, b: (a // b, a % b),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
}
# NumPy special-cases these exponents too, and the results are exact.
_POWERS: dict[Any, Callable[[Any], Any]] = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}


def example(value: Any) -> Any:
    """A value for which NumPy picks the same dtypes and raises the same errors."""
    if isinstance(value, Symbol | Number):
        return value.example
    return np.ones(1, value.dtype) if isinstance(value, Tracer) else value


def _operands(r: Recorder, values: Sequence[Any]) -> list[Any]:
    return [value if type(value) in WEAK else as_tracer(r, value) for value in values]


def typed(r: Recorder, value: Any, dtype: str) -> Tracer:
    if not isinstance(value, Tracer):
        return full(r, value, dtype, ())
    if type(value) is Number and dtype in INTEGERS and dtype != value.tensor.dtype:
        fits = convert(convert(value, dtype), value.tensor.dtype) == value
        value = checked(value, fits, f"A Python integer is out of bounds for {dtype}.")
    return convert(value, dtype)


def _like_operands(result: Tracer, operands: Sequence[Any]) -> Tracer:
    """A new array, laid out as NumPy lays out the result of a ufunc."""
    made = Tracer(result.recorder, result.tensor)
    if not made.memory.is_row_major:
        arrays = [(x.tensor.shape, x.layout) for x in operands if isinstance(x, Tracer) and x.ndim]
        known = [(shape, strides) for shape, strides in arrays if strides is not None]
        if len(known) == len(arrays):
            made.memory.lay_out(order_of_result(known))
    return made


def pointwise(r: Recorder, op: str, dtype: str, *operands: Tracer) -> Tracer:
    shape = broadcast_shapes(r, [operand.tensor.shape for operand in operands])
    args = tuple(broadcast(operand, shape).tensor.name for operand in operands)
    return Tracer(r, r.add(g.Pointwise, op, dtype=dtype, shape=shape, args=args))


@traces("ufunc.__call__")
def call(r: Recorder, ufunc: np.ufunc, *inputs: Any, dtype: Any = None) -> Any:
    if ufunc.signature:
        return r.dispatch("ufunc.product", ufunc, *inputs, dtype=dtype)
    name, operands = ufunc.__name__, _operands(r, inputs)
    if not (name in OPERATIONS or name in _COMPOSED or name in (*ON_BOOLS, "square")):
        raise unsupported(f"np.{name}")
    examples = list(map(example, operands))
    with np.errstate(all="ignore"):
        ufunc(*examples, dtype=dtype)
    given = [type(x) if type(x) in (int, float) else np.asarray(x).dtype for x in examples]
    if all(kind is int for kind in given):  # NumPy would compare them as objects.
        given = [np.dtype(int)] * len(given)
    wanted = (None,) * ufunc.nin + (dtype and np.dtype(dtype),) * ufunc.nout
    loop = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), signature=wanted)
    kinds = [dtypes.name_of(kind) for kind in loop]
    result = _apply(r, name, operands, kinds[: ufunc.nin], kinds[-1])
    return map_leaves(result, lambda x: unboxed(_like_operands(x, operands)))


def _apply(r: Recorder, name: str, operands: list[Any], kinds: list[str], dtype: str) -> Any:
    if name.startswith("logical"):
        kinds = [BOOL] * len(kinds)
    elif dtype == BOOL and kinds[0] in INTEGERS:
        # NumPy compares integers exactly, even where no one dtype holds both.
        for side, operand in enumerate(operands):
            low, high = dtypes.limits(kinds[side])
            if type(operand) is int and not low <= operand <= high:
                answer = OPERATIONS[name].evaluate(*((1, 0) if (operand > 0) != side else (0, 1)))
                return full(r, answer, BOOL, operands[1 - side].tensor.shape)
            if isinstance(operand, Symbol):
                is_huge = kinds[1 - side] == "uint64" and isinstance(operands[1 - side], Tracer)
                kinds = ["uint64" if is_huge else "int64"] * 2
                kinds[side] = "int64"
    elif name == "power" and dtype in INTEGERS and isinstance(operands[1], Symbol):
        r.require_within(cast(operands[1].expr, dtypes.INDEX), 0, math.inf)
    elif name == "power" and dtype in INTEGERS and _may_be_negative(operands[1]):
        complaint = "Integers to negative integer powers are not allowed."
        operands = [operands[0], checked(operands[1], operands[1] >= 0, complaint)]
    args = [typed(r, operand, kind) for operand, kind in zip(operands, kinds, strict=True)]
    if len(set(kinds)) > 1:
        return _compare_across_signs(OPERATIONS[name].ufunc, *args)
    if name == "power" and type(operands[1]) in (int, float) and operands[1] in _POWERS:
        return _POWERS[operands[1]](args[0])
    if name == "square":
        name, args = "multiply", args * 2
    if name in _COMPOSED:
        # To NumPy it is one operation, which rounds to 16 bits once.
        result = _COMPOSED[name](*(convert(x, dtypes.computed_as(kinds[0])) for x in args))
        if isinstance(result, tuple):
            return tuple(convert(part, dtype) for part in result)
        return convert(result, dtype)
    name = ON_BOOLS.get(name, name) if kinds[0] == BOOL else name
    if not (row := OPERATIONS[name]).takes(kinds[0]):
        if len(args) == 1:  # Rounding a whole number, or asking whether it is NaN.
            return full(r, False, BOOL, args[0].tensor.shape) if row.is_test else np.copy(args[0])
        args = [convert(arg, "uint8") for arg in args]
    return pointwise(r, name, dtype, *args)


def _may_be_negative(x: Any) -> bool:
    if not isinstance(x, Tracer) or x.dtype.kind != "i":
        return False
    match x.tensor:
        case g.Captured(values):
            return bool((values < 0).any())
        case g.Full(Const(value)):
            return bool(value < 0)
    return True


def _compare_across_signs(compare: np.ufunc, a: Any, b: Any) -> Any:
    signed, if_negative = (a, compare(0, 1)) if a.dtype.kind == "i" else (b, compare(1, 0))
    return np.where(signed < 0, if_negative, compare(a.astype("uint64"), b.astype("uint64")))


@traces(np.where)
def where(r: Recorder, condition: Any, x: Any, y: Any) -> Tracer:
    sides = _operands(r, [x, y])
    dtype = dtypes.name_of(np.where(True, *map(example, sides)).dtype)
    test = convert(given := as_tracer(r, condition), BOOL)
    result = pointwise(r, "where", dtype, test, *(typed(r, side, dtype) for side in sides))
    return _like_operands(result, [given, *sides])


@traces(np.astype)
def astype(
    r: Recorder,
    x: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    copy: bool = True,
) -> Tracer:
    x = as_tracer(r, x)
    kind = dtypes.name_of(dtype)
    example(x).astype(dtypes.NUMPY[kind], order, casting)  # Raises NumPy's own errors.
    converted = convert(x, kind)
    return copied(converted, order, like=x) if copy or converted is not x else in_order(x, order)


@traces(np.copy)
def copy(r: Recorder, a: Any, order: str = "K") -> Tracer:
    return copied(as_tracer(r, a), order)


@traces(np.clip)
def clip(r: Recorder, a: Any, a_min: Any = None, a_max: Any = None, **named: Any) -> Any:
    bounds = named.pop("min", a_min), named.pop("max", a_max)
    if named:
        raise unsupported(f"np.clip with {min(named)}=")
    result = copy(r, a)
    if result.tensor.dtype == "bfloat16" and all(bound is not None for bound in bounds):
        # Between two bounds NumPy has a ufunc of its own, with no loop for bfloat16.
        kind = np.clip(*map(example, _operands(r, [result, *bounds]))).dtype
        result = convert(result, dtypes.name_of(kind))
    for bound, limit in zip(bounds, (np.maximum, np.minimum), strict=True):
        if type(example(bound)) is int and result.tensor.dtype in INTEGERS:
            low, high = map(int, dtypes.limits(result.tensor.dtype))
            bound = clamped(bound, limit, low if limit is np.maximum else high)
        result = result if bound is None else limit(result, bound)
    return unboxed(result)


@traces(np.round, np.around)
def round_(r: Recorder, a: Any, decimals: int = 0) -> Any:
    a = as_tracer(r, a)
    if a.tensor.dtype not in FLOATS and decimals >= 0:
        # Which it gives depends on NumPy's version.
        return a if np.round(small := example(a)) is small else unboxed(copy(r, a))
    if decimals < 0:
        return (np.rint(a / 10.0**-decimals) * 10.0**-decimals).astype(a.dtype)
    return np.rint(a * 10.0**decimals) / 10.0**decimals if decimals else np.rint(a)


@traces(np.result_type)
def result_type(r: Recorder, *values: Any) -> Any:
    return np.result_type(*map(example, values))
