"""Whether a kernel's index arithmetic is seen to leave 32 bits, as a hash or a resampling may."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from kernel_lab.analysis.bounds import Interval, product
from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import INDEX
from kernel_lab.ir.expr import Expr, Var, static
from kernel_lab.ir.polynomial import normalize
from kernel_lab.ir.traversal import blocks, operands


def overflows(module: k.Module, scalars: Mapping[str, Any]) -> bool:
    """`scalars` has those named extents that are known. What has no known bound is let pass."""
    start = Scope.of(module)
    start.ranges |= {v: (scalars[v.name],) * 2 for v in module.symbols if v.name in scalars}
    start.ranges |= _ranges_of_locals(module.body, start.copy())
    visits = start.walk(module.body)
    return any(_is_large(index, scope) for stmt, scope in visits for index in _computed(stmt))


def _computed(stmt: k.Stmt) -> tuple[Expr, ...]:
    """A device steps a loop's index once more than the body sees, and that can pass its stop."""
    past_the_end = (stmt.stop + stmt.step,) if isinstance(stmt, k.For) else ()
    return operands(stmt) + past_the_end


def _ranges_of_locals(body: k.Body, start: Scope) -> dict[Expr, Interval]:
    """All that a mutable index is ever given, such as `[0, m)` for `h = (h * a + c) % m`.

    An update such as `total += i` instead moves the range, once for each time that it can run.
    """
    given: dict[Expr, list[Interval]] = defaultdict(list)
    moves: dict[Expr, list[Interval]] = defaultdict(list)

    def visit(body: k.Body, scope: Scope, times: dict[Var, float]) -> None:
        for stmt in body:
            match stmt:
                case k.Let(var, value) | k.Assign(var, value) if var.mutable and var.dtype == INDEX:
                    times = {var: 1} | times
                    if var in (change := normalize(value - var)).variables:
                        given[var].append(scope.interval(value))
                    else:
                        moves[var].append(product(scope.interval(change), (0, times[var])))
            for branch, block in enumerate(blocks(stmt)):
                trips = _most_trips(stmt, scope)
                visit(block, scope.enter(stmt, branch), {v: n * trips for v, n in times.items()})
            scope.learn(stmt)

    visit(body, start, {})
    return {
        var: (
            min(low for low, _ in values) + sum(low for low, _ in moves[var]),
            max(high for _, high in values) + sum(high for _, high in moves[var]),
        )
        for var, values in given.items()
    }


def _most_trips(stmt: k.Stmt, scope: Scope) -> float:
    if isinstance(stmt, k.For):
        distance = max(map(abs, scope.interval(stmt.stop - stmt.start)))
        return distance // abs(static(stmt.step) or 1) + 1 if distance < math.inf else distance
    return math.inf if isinstance(stmt, k.While) else 1


def _is_large(expr: Expr, scope: Scope) -> bool:
    ends = scope.interval(expr) if expr.dtype == INDEX else ()
    is_beyond = any(2**31 <= abs(end) < math.inf for end in ends)
    return is_beyond or any(_is_large(operand, scope) for operand in expr.operands)
