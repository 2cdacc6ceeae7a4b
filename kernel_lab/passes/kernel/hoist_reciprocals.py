from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import written_in
from kernel_lab.ir.expr import (
    ONE,
    TRUE,
    ZERO,
    Buffer,
    Const,
    Expr,
    Load,
    Op,
    Select,
    Var,
    apply,
    linearize,
    product,
    select,
    static,
)
from kernel_lab.ir.names import Names
from kernel_lab.ir.traversal import (
    blocks,
    bound_by,
    loads,
    located,
    map_statements,
    once,
    operands,
    statements,
    substitute,
    walk,
)
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.dead_code import without_dead_code
from kernel_lab.passes.kernel.editing import map_grids, unrolled

MIN_QUOTIENTS = 8
"""Fewer quotients by one divisor do not pay for its reciprocal."""
MAX_QUOTIENTS = 64
"""The most quotients in one nest of loops, since they all wait in registers."""
MAX_SIZE = 200
"""The most nodes in an operand, once the names in it are spelt out."""


def hoist_reciprocals(module: k.Module, ctx: PassContext) -> k.Module:
    """Where a thread divides many values by one, let them share the divisor's reciprocal.

    Before:                              After:
        for n in T.unroll(8):                for n in T.unroll(8):
            y[n] = x[n] / total                  quotients[0, n] = x[n]
                                             divisors[0] = total
                                             T.divide_rows(quotients, divisors)
                                             for n in T.unroll(8):
                                                 y[n] = quotients[0, n]

    A GPU has no instruction that divides. It finds a reciprocal, refines it, multiplies, corrects
    the product by its remainder, and tests for extreme operands. Only the last three steps depend
    on the dividend. Every quotient keeps the bits that `/` gives it: see `divide_row` in the CUDA.
    """
    if not ctx.target.divides_exactly:
        return module
    names = functools.cache(lambda: Names.of(module))

    def rule(stmt: k.Stmt) -> k.Body | None:
        if not any(map(_divides, statements([stmt]))):
            return (stmt,)
        if not (_is_unrolled(stmt) and (found := _Nest(stmt).divisions)):
            return None
        for division in found:
            ctx.note(f"{division.sharers} quotients share the reciprocal of {division.divisor}.")
        return _hoisted(stmt, found, names())

    made = map_grids(module, lambda grid, _: map_statements((grid,), rule))
    return without_dead_code(made) if ctx.notes else module


class _Division(NamedTuple):
    """A division, with its operands in terms of the loops' variables and of values from outside."""

    stmt: k.Stmt
    written: Expr
    dividend: Expr
    divisor: Expr
    rows: list[k.For]
    """The loops on which the divisor depends."""
    along: list[k.For]

    @property
    def sharers(self) -> int:
        return _trips(self.along)


class _Nest:
    """Finds the divisions that could be done before an unrolled loop."""

    def __init__(self, nest: k.Stmt) -> None:
        inside = list(statements([nest]))
        self._changed = written_in((nest,))
        self._own = {var for stmt in inside for var in bound_by(stmt)}
        self._own |= {stmt.target for stmt in inside if isinstance(stmt, k.Assign)}
        self._waits = any(isinstance(s, k.Barrier | k.WarpBarrier | k.Atomic) for s in inside)
        self.divisions = list(self._search((nest,), [], TRUE, {}))
        if sum(_trips(it.rows) * it.sharers for it in self.divisions) > MAX_QUOTIENTS:
            self.divisions = []

    def _search(
        self, body: k.Body, loops: list[k.For], guard: Expr, known: Mapping[Var, Expr]
    ) -> Iterator[_Division]:
        known = dict(known)
        for stmt in body:
            if isinstance(stmt, k.For) and _is_unrolled(stmt):
                yield from self._search(stmt.body, [*loops, stmt], guard, known)
            elif isinstance(stmt, k.If):
                inner = apply("logical_and", guard, substitute(stmt.condition, known))
                yield from self._search(stmt.body, loops, inner, known)
            elif isinstance(stmt, k.Independent):
                yield from self._search(stmt.body, loops, guard, known)
            for written in () if blocks(stmt) else dict.fromkeys(_quotients(*operands(stmt))):
                dividend, divisor = substitute(written.args, known)
                rows = [loop for loop in loops if loop.var in divisor.variables]
                along = [loop for loop in loops if loop.var not in divisor.variables]
                # Where the guard fails any quotient will do, but 0 would take the slow path.
                dividend = select(guard, dividend, Const(1, "float32"))
                division = _Division(stmt, written, dividend, divisor, rows, along)
                if division.sharers >= MIN_QUOTIENTS and self._can_move(division, guard is TRUE):
                    yield division
            if isinstance(stmt, k.Let) and not stmt.var.mutable:
                value = substitute(stmt.value, known)
                known |= {stmt.var: value} if value.size <= MAX_SIZE else {}

    def _can_move(self, it: _Division, is_certain: bool) -> bool:
        """Dividends come from registers. A divisor is computed whatever the guard says."""
        both, loops = (it.dividend, it.divisor), {loop.var for loop in (*it.rows, *it.along)}
        if any(x.variables & self._own - loops for x in both) or any(_quotients(it.dividend)):
            return False
        if isinstance(it.divisor, Const) and math.frexp(abs(it.divisor.value))[0] == 0.5:
            return False  # That is a multiplication already.
        if any(load.buffer in self._changed for x in both for load in loads(x)):
            return False
        if not is_certain and any(isinstance(node, Select) for node in walk(it.divisor)):
            return False
        may_load = is_certain and not self._waits
        spaces = {load.buffer.space for x in both[: 1 if may_load else 2] for load in loads(x)}
        return spaces <= {"local"}


def _quotients(*exprs: Expr) -> Iterator[Op]:
    """The exact divisions of float32 that are evaluated whatever a condition says."""
    for expr in exprs:
        match expr:
            case Op("divide") if expr.dtype == "float32":
                yield expr
            case Op("approximate" | "logical_and" | "logical_or") | Select() | Load():
                pass
            case _ if expr.dtype != "index":
                yield from _quotients(*expr.operands)


@once
def _divides(stmt: k.Stmt) -> bool:
    return any(_quotients(*operands(stmt)))


def _is_unrolled(stmt: k.Stmt) -> bool:
    is_static = isinstance(stmt, k.For) and stmt.kind != "serial"
    return is_static and isinstance(stmt, k.For) and (stmt.start, stmt.step) == (ZERO, ONE)


def _trips(loops: list[k.For]) -> int:
    return static(product(loop.stop for loop in loops)) or 0


def _position(loops: list[k.For]) -> Expr:
    return linearize((loop.var for loop in loops), (loop.stop for loop in loops))


def _hoisted(nest: k.Stmt, divisions: list[_Division], names: Names) -> k.Body:
    before: list[k.Stmt] = []
    replaced: dict[int, dict[Expr, Expr]] = {}
    for it in divisions:
        rows, origin = Const(_trips(it.rows)), it.stmt.origin
        origin = origin and replace(origin, comment="Divide, with one reciprocal for each divisor.")
        quotients = Buffer(names.fresh("quotients"), "float32", (rows, Const(it.sharers)), "local")
        divisors = Buffer(names.fresh("divisors"), "float32", (rows,), "local")
        at = _position(it.rows), _position(it.along)
        steps = (
            k.Alloc(quotients),
            k.Alloc(divisors),
            *unrolled([*it.rows, *it.along], (k.Store(quotients, at, it.dividend),)),
            *unrolled(it.rows, (k.Store(divisors, at[:1], it.divisor),)),
            k.DivideRows(quotients, divisors),
        )
        before += located(steps, origin)
        replaced.setdefault(id(it.stmt), {})[it.written] = Load(quotients, at)

    def rule(stmt: k.Stmt) -> k.Body | None:
        return (substitute(stmt, replaced[id(stmt)]),) if id(stmt) in replaced else None

    return *before, *map_statements((nest,), rule)
