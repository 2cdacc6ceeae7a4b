"""`return`, `break` and `continue`. The IR has no jumps, so they become branches and flags.

    for k in range(n):           stopped = False
        if x[k] < 0:             next_k = 0
            break                while not stopped and next_k < n:
        total += x[k]                k = next_k
                                     next_k = k + 1
                                     if x[k] < 0:
                                         stopped = True
                                     else:
                                         total += x[k]

Whether all threads reach a barrier is then a question about conditions, as it is everywhere else.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from kernel_lab.errors import Error
from kernel_lab.frontend.tiles.builder import Builder
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import BOOL
from kernel_lab.ir.expr import FALSE, TRUE, Const, Expr, Op, Var, apply, select
from kernel_lab.ir.traversal import map_blocks, statements


class Label:
    """The end of a function, of a loop, or of one trip."""

    def __init__(self, b: Builder, flag: str) -> None:
        self.b, self.flag, self.start = b, flag, len(b.statements)
        self.jumps: list[Jump] = []

    def jump(self, result: Any = None) -> None:
        self.jumps.append(Jump(Var(self.flag, BOOL, True), TRUE, self, result))
        self.b.emit(self.jumps[-1])

    def land(self) -> Any:
        """Take the jumps out of all that was emitted since the label was made. Gives the result."""
        b = self.b
        if not self.jumps:
            return None
        if self.jumps[0] is b.statements[-1]:
            b.statements.pop()
            return self.jumps[0].result
        body = tuple(b.statements[self.start :])
        del b.statements[self.start :]
        with b.ahead_of(body):
            result = self._declare_result(body)
            skipping = _Skipping(self, partial(_assignments, b, result))
            body = skipping.block(body, is_flag_read=False)
        if skipping.uses_flag:
            b.emit(k.Let(skipping.flag, FALSE))
        else:
            b.names.release([skipping.flag.name])
        b.statements.extend(body)
        return result

    def _declare_result(self, body: k.Body) -> Any:
        """A mutable local for each value that is returned."""
        results = [jump.result for jump in self.jumps]
        if all(result is None for result in results):
            return None
        kinds = {len(x) if isinstance(x, tuple) else x is None and "none" for x in results}
        if len(kinds) > 1 or not never_ends(body):
            raise Error("Each path through a helper must return as many values as the others.")
        dtypes = map(self.b.either_type, zip(*map(k.components, results), strict=True))
        names = [self.b.let("result", Const(0, dtype), mutable=True) for dtype in dtypes]
        return type(results[0])(names) if isinstance(results[0], tuple) else names[0]


@dataclass(frozen=True)
class Jump(k.Assign):
    """Sets a flag, and skips to its label. `Label.land` replaces it with branches."""

    label: Label = field(compare=False)
    result: Any = field(compare=False)


def never_ends(body: Sequence[k.Stmt], label: Label | None = None) -> bool:
    """Whether every path through a block jumps away before its end: to `label`, or to any."""
    match body[-1] if body else None:
        case Jump(label=own):
            return label in (own, None)
        case k.If(_, then, otherwise):
            return never_ends(then, label) and never_ends(otherwise, label)
        case k.While(condition, inner) if not label:
            return condition is TRUE and any(isinstance(stmt, Jump) for stmt in statements(inner))
    return False


def _assignments(b: Builder, result: Any, jump: Jump) -> k.Body:
    pairs = zip(k.components(result), k.components(jump.result), strict=True)
    return tuple(k.Assign(var, b.scalar(x, var.dtype), origin=jump.origin) for var, x in pairs)


class _Skipping:
    """Puts what follows a jump under a condition."""

    def __init__(self, label: Label, deliver: Callable[[Jump], k.Body]) -> None:
        self.label, self.names, self.deliver = label, label.b.names, deliver
        self.flag, self.uses_flag = self.names.var(label.flag, BOOL, mutable=True), False
        self.goes_on = _negated(self.flag)

    def block(self, body: k.Body, is_flag_read: bool) -> k.Body:
        """`is_flag_read` says whether anything after this block must be skipped too."""
        at = next((n for n, stmt in enumerate(body) if self._jumps(stmt)), None)
        if at is None:
            return body
        stmt, rest = body[at], body[at + 1 :]
        match stmt:
            case Jump():
                self.uses_flag |= is_flag_read
                flagged = [k.Assign(self.flag, TRUE, origin=stmt.origin)] if is_flag_read else []
                made = (*self.deliver(stmt), *flagged)
            case k.If(_, then, ()) if never_ends(then, self.label):
                made = self._compound(replace(stmt, otherwise=rest), is_flag_read)
            case _:
                made = self._compound(stmt, is_flag_read or bool(rest))
                if rest := self.block(rest, is_flag_read):
                    made += (k.If(self.goes_on, rest, origin=stmt.origin),)
        return (*body[:at], *made)

    def _jumps(self, stmt: k.Stmt) -> bool:
        return any(isinstance(x, Jump) and x.label is self.label for x in statements([stmt]))

    def _compound(self, stmt: k.Stmt, is_flag_read: bool) -> k.Body:
        is_flag_read |= isinstance(stmt, k.For | k.While)
        match stmt := map_blocks(stmt, partial(self.block, is_flag_read=is_flag_read)):
            case k.If(condition, (), otherwise):
                return (replace(stmt, condition=_negated(condition), body=otherwise, otherwise=()),)
            case k.While(condition):
                return (replace(stmt, condition=apply("logical_and", self.goes_on, condition)),)
            case k.For(kind="serial"):
                return self._as_while(stmt)
            case k.For(body=body):  # An unrolled loop must stay static.
                return (replace(stmt, body=(k.If(self.goes_on, body, origin=stmt.origin),)),)
        return (stmt,)

    def _as_while(self, loop: k.For) -> k.Body:
        counter, origin = self.names.var(f"next_{loop.var.name}", mutable=True), loop.origin
        made: list[k.Stmt] = [k.Let(counter, loop.start, origin=origin)]
        stop, step = (x if x.is_pure else self.names.var("bound") for x in (loop.stop, loop.step))
        for name, bound in (stop, loop.stop), (step, loop.step):
            if isinstance(name, Var) and name is not bound:
                made.append(k.Let(name, bound, origin=origin))
        is_left = select(step > 0, counter < stop, apply("logical_and", step < 0, counter > stop))
        count = (
            k.Let(loop.var, counter, origin=origin),
            k.Assign(counter, loop.var + step, origin=origin),
        )
        condition = apply("logical_and", self.goes_on, is_left)
        return (*made, k.While(condition, (*count, *loop.body), origin=origin))


def _negated(condition: Expr) -> Expr:
    if isinstance(condition, Op) and condition.name == "logical_not":
        return condition.args[0]
    return apply("logical_not", condition)
