"""Slices such as `x[p : p + n]`, whose start is data and whose length is not."""

from __future__ import annotations

from typing import Any, NamedTuple

from kernel_lab.errors import Error
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.symbol import expr_of
from kernel_lab.frontend.tracing.tracer import Tracer
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.dtypes import INDEX
from kernel_lab.ir.expr import Cast, Const, Expr, Var, apply
from kernel_lab.ir.polynomial import normalize

MAX_DEPTH = 6
"""How many operations of an end are followed. What lies further back is one unknown."""


class Moving(NamedTuple):
    start: Tracer
    stop: Tracer
    length: Expr
    step: Any


def is_moving(key: slice) -> bool:
    return any(isinstance(end, Tracer) for end in (key.start, key.stop))


def moving(r: Recorder, key: slice) -> Moving:
    unknowns: dict[int, Var] = {}
    is_forward = key.step is None or (type(key.step) is int and key.step > 0)
    if is_forward and all(_is_an_index(end) for end in (key.start, key.stop)):
        start, stop = (_as_sum(r, end.tensor, unknowns) for end in (key.start, key.stop))
        length = r.scope.simplify(normalize(stop - start))
        if length.variables.isdisjoint(unknowns.values()) and r.require(length > 0):
            return Moving(key.start, key.stop, length, key.step)
    raise Error(
        "A slice whose ends are data must go forwards and have a fixed length, as x[p : p + 4] "
        "does. For x[:p], keep the whole axis, and mask it where np.arange(len(x)) >= p."
    )


def _is_an_index(end: Any) -> bool:
    return isinstance(end, Tracer) and not end.ndim and end.tensor.dtype in dtypes.INTEGERS


def _as_sum(r: Recorder, tensor: g.Tensor, unknowns: dict[int, Var], depth: int = 0) -> Expr:
    """A polynomial, with a variable for each value that is known only at run time."""
    args = [r.tensors[name] for name in tensor.args]
    match tensor:
        case g.Full(Const(value)):
            return expr_of(value)
        case g.Full(Cast(value)) if value.dtype == INDEX:
            return value
        case g.Pointwise("add" | "subtract" | "multiply" | "astype" as op) if depth < MAX_DEPTH:
            if all(
                arg.dtype in dtypes.INTEGERS
                and dtypes.itemsize(arg.dtype) <= dtypes.itemsize(tensor.dtype)
                for arg in args
            ):
                terms = [_as_sum(r, arg, unknowns, depth + 1) for arg in args]
                return terms[0] if op == "astype" else apply(op, *terms)
    return unknowns.setdefault(r.value_number(tensor.name), Var(f"unknown {len(unknowns)}"))
