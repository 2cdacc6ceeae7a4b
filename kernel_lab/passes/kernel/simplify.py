from __future__ import annotations

from collections import Counter
from dataclasses import replace

from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import ZERO, Const, static
from kernel_lab.ir.traversal import map_operands
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.dead_code import without_dead_code
from kernel_lab.passes.kernel.editing import without_shadowing


def simplify(module: k.Module, ctx: PassContext) -> k.Module:
    """Do index algebra with the ranges of the loops, and drop what cannot matter.

    Before:                                  After:
        for i in T.forall(64):                   for i in T.forall(64):
            if i < 100:                              y[i] = x[i]
                y[i // 8 * 8 + i % 8] = x[i]

    No rule changes a value: `x + 0.0` stays, because it turns negative zero positive.
    """
    done = Counter[str]()
    body = _block(module.body, Scope.of(module), done)
    for what, count in done.items():
        ctx.note(f"{what}: {count}")
    return without_dead_code(without_shadowing(replace(module, body=body)))


def _block(body: k.Body, scope: Scope, done: Counter[str]) -> k.Body:
    made: list[k.Stmt] = []
    for old in body:
        stmt = map_operands(old, scope.simplify)
        if isinstance(stmt, k.For) and stmt.step is ZERO:
            stmt = old  # No IR may say so. It is a fault only if a thread comes here.
        match stmt:
            case k.If(Const(holds), then, otherwise):
                done["branches that are always taken, or never"] += 1
                made += _block(then if holds else otherwise, scope.copy(), done)
            case k.If(_, then, otherwise):
                then = _block(then, scope.enter(stmt), done)
                otherwise = otherwise and _block(otherwise, scope.enter(stmt, 1), done)
                made.append(replace(stmt, body=then, otherwise=otherwise))
            case k.For(var, _, inner, _, start) if (trips := _trips(stmt, scope)) is not None:
                done["loops of one trip, or none"] += 1
                once = (k.Let(var, start, origin=stmt.origin), *inner) if trips else ()
                made += _block(once, scope.copy(), done)
            case k.While(Const(False)) | k.Assert(Const(True)):
                pass
            case k.Grid(_, extents) | k.Forall(_, extents) if 0 in map(static, extents):
                pass
            case k.For() | k.While() | k.Grid() | k.Forall() | k.Independent():
                made.append(replace(stmt, body=_block(stmt.body, scope.enter(stmt), done)))
            case _:
                made.append(stmt)
                scope.learn(stmt)
    return tuple(made)


def _trips(loop: k.For, scope: Scope) -> int | None:
    """0 or 1, if the loop surely makes that many trips."""
    step = static(loop.step)
    low, high = scope.interval(scope.simplify(loop.stop - loop.start))
    if step is None or step < 0:
        return None
    return 0 if high <= 0 else 1 if low > 0 and high <= step else None
