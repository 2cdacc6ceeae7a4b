from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import Const
from kernel_lab.ir.traversal import declared_by, find_all, statements, substitute
from kernel_lab.passes.context import PassContext
from kernel_lab.support.formatting import counted

MAX_TRIES = 16
"""A cycle may launch its first kernel again so many times before it ends."""


def roll_launches(module: k.Module, ctx: PassContext) -> k.Module:
    """Turn launches that repeat into a loop on the host, so that each kernel is compiled once.

    Before:                          After:
        b = step(a);  a = step(b)        for step in range(2):
        b = step(a);  a = step(b)            b = step(a);  a = step(b)

    This is loop rerolling. Tracing unrolls a loop over time, and this undoes that wherever the
    steps differ only in the names of their variables.
    """
    if sum(isinstance(stmt, k.Grid | k.Relaunch) for stmt in module.body) < 2:
        return module
    numbers: dict[k.Stmt | int, int] = {}
    kinds = [numbers.setdefault(_anonymous(stmt), len(numbers)) for stmt in module.body]
    later: dict[int, list[int]] = defaultdict(list)
    for position in reversed(range(len(kinds))):
        later[kinds[position]].append(position)
    body: list[k.Stmt] = []
    start = 0
    while start < len(kinds):
        periods = [position - start for position in later[kinds[start]][-2 : -2 - MAX_TRIES : -1]]
        cycles = ((period, _repeats(kinds, start, period)) for period in periods)
        period, trips = max(cycles, key=lambda c: c[0] * (c[1] - 1), default=(1, 1))
        if trips > 1:
            cycle = module.body[start : start + period]
            body.append(k.For(ctx.fresh("step"), Const(trips), cycle, origin=cycle[0].origin))
            ctx.note(
                f"Rolled {period * trips} launches into a loop of {counted(period, 'kernel')}."
            )
        else:
            body.append(module.body[start])
        end = start + (period * trips if trips > 1 else 1)
        for kind in kinds[start:end]:
            later[kind].pop()
        start = end
    return replace(module, body=tuple(body))


def _anonymous(stmt: k.Stmt) -> k.Stmt | int:
    """A key that is equal for grids that do the same. Any other statement equals nothing."""
    if isinstance(stmt, k.Relaunch):
        return stmt
    if not isinstance(stmt, k.Grid) or stmt.ordered:
        return id(stmt)
    if find_all(stmt.body, k.LookBack):
        return id(stmt)  # Each launch needs statuses of its own, which start cleared.
    own = dict.fromkeys(thing for inner in statements([stmt]) for thing in declared_by(inner))
    return substitute(stmt, {x: replace(x, name=f"#{n}") for n, x in enumerate(own)})


def _repeats(kinds: Sequence[int], start: int, period: int) -> int:
    end = start + period
    while end < len(kinds) and kinds[end] == kinds[end - period]:
        end += 1
    return (end - start) // period
