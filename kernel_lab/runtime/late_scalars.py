"""Float arguments change from call to call, and seldom change what is launched."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kernel_lab.codegen.limits import shared_buffers
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import FLOATS, NUMPY
from kernel_lab.ir.evaluate import evaluate
from kernel_lab.ir.expr import Cast, Const, Expr, Op, Var
from kernel_lab.ir.operations import OPERATIONS
from kernel_lab.ir.traversal import blocks, operands
from kernel_lab.runtime.device import Scalars

# On NumPy's scalars, an operator is ten times as quick as its ufunc.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
}


class LateScalars:
    """The float arguments, and the host's bindings of them, if only kernels read those.

    A prepared call then holds for any values of them, and they are put in just before the launch.
    """

    def __init__(self, module: k.Module) -> None:
        arguments = [p for p in module.params if isinstance(p, Var) and p.dtype in FLOATS]
        late: dict[Var, Expr] = {var: var for var in arguments}
        rest = []
        for stmt in module.body:
            match stmt:
                case k.Let(var, value) if var.is_pure and set() < value.variables <= late.keys():
                    late[var] = value
                case _:
                    rest.append(stmt)
        if not late.keys().isdisjoint(_read_by_plan(tuple(rest))):
            late = {}
        self.names = {var.name for var in late}
        self._steps = [
            (var.name, NUMPY[module.storable(var.dtype)].type, _closure(value))
            for var, value in late.items()
        ]

    def values(self, scalars: Scalars) -> Scalars:
        """The scalars, with each of `names` as the NumPy scalar that a kernel takes."""
        if not self._steps:
            return scalars
        values = dict(scalars)
        with np.errstate(all="ignore"):
            for name, kind, compute in self._steps:
                values[name] = kind(compute(values))
        return values


def _closure(expr: Expr) -> Callable[[Scalars], Any]:
    """`evaluate`, with the walk over the expression done ahead of the calls."""
    match expr:
        case Var(name):
            return operator.itemgetter(name)
        case Const():
            constant = evaluate(expr, {})
            return lambda _: constant
        case Cast(value, to) if to in FLOATS:
            inner, stored, held = _closure(value), NUMPY[to].type, NUMPY[expr.dtype].type
            return lambda values: held(stored(inner(values)))
        case Op(name, args) if expr.dtype in FLOATS:
            apply: Callable[..., Any] = _OPERATORS.get(name, OPERATIONS[name].evaluate)
            sides = [_closure(arg) for arg in args]
            return lambda values: apply(*[side(values) for side in sides])
    return lambda values: evaluate(expr, values)


def _read_by_plan(body: k.Body) -> set[Var]:
    read: set[Var] = set()
    for stmt in body:
        exprs = [*operands(stmt), *(stmt.buffer.shape if isinstance(stmt, k.Alloc) else ())]
        if not isinstance(stmt, k.Grid):
            read.update(*map(_read_by_plan, blocks(stmt)))
        elif sizes := [b.length for b in shared_buffers(stmt) if b.length.variables]:
            exprs += [*sizes, *(inner.value for inner in stmt.body if isinstance(inner, k.Let))]
        read.update(*(expr.variables for expr in exprs))
    return read
