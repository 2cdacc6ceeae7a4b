"""Keeps Python's order of evaluation.

An expression reads memory and mutable locals only where a statement finally uses it. Python reads
them at once. So a value is given a binding whenever something could change it in between.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from kernel_lab.frontend.tiles import elementwise
from kernel_lab.frontend.tiles.builder import Builder
from kernel_lab.frontend.tiles.elementwise import Tile
from kernel_lab.frontend.tiles.printing import Text
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import accesses
from kernel_lab.ir.expr import Buffer, Expr, Op, Var
from kernel_lab.ir.traversal import loads, statements, with_operands


def settled(b: Builder, value: Any, may_change: Callable[[Expr], bool] | None = None) -> Any:
    """Bind the parts that read memory or mutable locals. `may_change` can narrow those down."""
    if isinstance(value, int) or (isinstance(value, Expr) and value.is_pure):
        return value
    bindings: dict[Expr, Expr] = {}

    def is_safe(expr: Expr) -> bool:
        return expr.is_pure or (may_change is not None and not may_change(expr))

    def scalar(expr: Expr) -> Expr:
        if is_safe(expr):
            return expr
        if expr not in bindings:
            bindings[expr] = b.let(expr.name if isinstance(expr, Var) else "value", expr)
        return bindings[expr]

    def position(expr: Expr) -> Expr:
        """Term by term, so that `x[i : i + 4]` is still seen to have 4 elements."""
        if isinstance(expr, Op) and expr.name in ("add", "subtract", "multiply", "negative"):
            return with_operands(expr, list(map(position, expr.args)))
        return scalar(expr)

    def visit(part: Any, leaf: Callable[[Expr], Expr]) -> Any:
        match part:
            case Expr():
                return leaf(part)
            case Tile(_, element) if not is_safe(element):
                return elementwise.computed(b, part)
            case (Buffer() as array) | k.Region(array) if array in b.carried and not may_change:
                return elementwise.materialize(b, elementwise.as_tile(b, part), array.name)
            case tuple() if type(part) is tuple:
                return tuple(visit(item, leaf) for item in part)
            case dict() if any(isinstance(item, Expr | k.Region | Tile) for item in part.values()):
                return {key: visit(item, leaf) for key, item in part.items()}
            case Text(form, values):
                return Text(form, visit(values, leaf))
            case slice():
                return slice(*visit((part.start, part.stop, part.step), position))
            case k.Span(start, stop):
                return k.Span(position(start), position(stop))
            case k.Region(buffer, axes):
                return k.Region(buffer, visit(axes, position))
        return part

    return visit(value, scalar)


def then(b: Builder, earlier: Any, evaluate: Callable[[], Any]) -> tuple[Any, Any]:
    """A value, and the next one, whose side effects leave the first as it was."""
    body, later = b.apart(evaluate)
    if body:
        with b.ahead_of(body):
            earlier = settled(b, earlier, functools.partial(changes, body))
        b.statements.extend(body)
    return earlier, later


def changes(body: Sequence[k.Stmt], expr: Expr) -> bool:
    """Whether the expression may have another value after these statements."""
    read = {load.buffer for load in loads(expr)}
    spaces = {buffer.space for buffer in read}
    for stmt in statements(body):
        if isinstance(stmt, k.Assign) and stmt.target in expr.variables:
            return True
        if isinstance(stmt, k.Barrier | k.WarpBarrier) and spaces - {"local"}:
            return True
        for written in (access.buffer for access in accesses(stmt) if access.writes):
            # Two shared buffers may lie in one arena.
            if written in read or (written.space == "shared" and "shared" in spaces):
                return True
    return False


def still_current(b: Builder) -> dict[Expr, Expr]:
    """The bindings in sight whose expressions nothing has changed since."""
    sight = b.in_sight()
    return {
        stmt.var: stmt.value
        for n, stmt in enumerate(sight)
        if isinstance(stmt, k.Let) and stmt.var.is_pure and not changes(sight[n:], stmt.value)
    }
