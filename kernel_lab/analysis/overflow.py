"""Whether a kernel's index arithmetic is seen to leave 32 bits, as a hash or a resampling may."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernel_lab.analysis.bounds import Interval, product
from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import INDEX
from kernel_lab.ir.evaluate import evaluate
from kernel_lab.ir.expr import Const, Expr, Op, Var, conjuncts, static
from kernel_lab.ir.polynomial import normalize
from kernel_lab.ir.traversal import blocks, map_loads, operands, substitute
from kernel_lab.support.graphs import reachable


def overflows(module: k.Module, scalars: Mapping[str, Any]) -> bool:
    """`scalars` has those named extents that are known.

    An index with no known bound is assumed to fit, unless a loop makes it grow.
    """
    start = Scope.of(module)
    start.ranges |= {v: (scalars[v.name],) * 2 for v in module.symbols if v.name in scalars}
    start.ranges |= _ranges_of_locals(module.body, start.copy())
    unbounded = {
        v for v, ends in start.ranges.items() if not v.is_pure and math.inf in map(abs, ends)
    }
    if unbounded and _grows(module.body, unbounded):
        return True
    visits = start.walk(module.body)
    return any(_is_large(index, scope) for stmt, scope in visits for index in _computed(stmt))


def _computed(stmt: k.Stmt) -> tuple[Expr, ...]:
    """A device steps a loop's index once more than the body sees, and that can pass its stop."""
    past_the_end = (stmt.stop + stmt.step,) if isinstance(stmt, k.For) else ()
    return operands(stmt) + past_the_end


def _ranges_of_locals(body: k.Body, start: Scope) -> dict[Expr, Interval]:
    """The range of each mutable index, such as `[0, m)` for `h = (h * a + c) % m`.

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


def _grows(body: k.Body, unbounded: set[Expr]) -> bool:
    """Whether a loop feeds a mutable index back into itself, and adds more than 1 on the way.

    It does not count where a `while` compares that index, as `while i < n` does, and so stops it.
    """
    meanings: dict[Expr, Expr] = {}
    updates: list[tuple[Var, Expr]] = []
    sources: dict[Expr, set[Var]] = defaultdict(set)

    def visit(body: k.Body, compared: frozenset[Var], is_in_a_loop: bool) -> None:
        for stmt in body:
            match stmt:
                case k.Let(var, value) if not var.mutable and var.dtype == INDEX:
                    meanings[var] = substitute(value, meanings)
                case k.Assign(var, value) if is_in_a_loop and var in unbounded - compared:
                    updates.append((var, value := substitute(value, meanings)))
                    sources[var] |= value.variables
            tests = conjuncts(stmt.condition) if isinstance(stmt, k.While) else ()
            orders = (
                x for x in tests if isinstance(x, Op) and x.name.startswith(("less", "greater"))
            )
            narrow = (test for test in orders if test.args[0].dtype in (INDEX, "int32"))
            limited = compared.union(*(test.variables for test in narrow))
            for block in blocks(stmt):
                visit(block, limited, is_in_a_loop or isinstance(stmt, k.For | k.While))

    def feeds_itself(var: Var) -> bool:
        return var in reachable(sources[var], sources.__getitem__)

    visit(body, frozenset(), False)
    return any(feeds_itself(var) and _exceeds_operands(var, value) for var, value in updates)


def _exceeds_operands(var: Var, value: Expr) -> bool:
    """Tried with large operands. The middle of a binary search does not exceed its ends."""
    large = 1_000_003  # Powers of a power of two would wrap round to 0.
    value = map_loads(value, lambda load: Const(large, load.dtype))
    tries = {other.name: np.array([large, 0, large]) for other in value.variables}
    tries[var.name] = np.array([large, large, 0])
    return bool((abs(evaluate(value, tries)) > large + 1).any())
