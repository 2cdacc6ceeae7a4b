"""Follows control flow as far as a call's arguments decide it, for many threads at once.

What depends on memory is unknown. A branch on it goes both ways, and a loop on it makes one trip
that stands for all. An analysis is a subclass, which says what to do at its own statements.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.ir import kernel as k
from kernel_lab.ir.evaluate import evaluate, is_known
from kernel_lab.ir.expr import Expr, apply, conjuncts
from kernel_lab.ir.traversal import bound_by, find_all, operands


class Threads(NamedTuple):
    """A mask of the threads that reach a statement. Unless it `is_certain`, they only may."""

    active: Any = np.True_
    is_certain: bool = True


class Walker:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = dict(values)
        """The values of the variables that are known at the current statement."""

    def follow(self, body: k.Body, here: Threads) -> None:
        for stmt in body if here.active.any() else ():
            for var in bound_by(stmt):
                self.values.pop(var.name, None)
            self.visit(stmt, here)

    def visit(self, stmt: k.Stmt, here: Threads) -> None:
        match stmt:
            case k.Let(var, value) if self.knows(value):
                self.values[var.name] = evaluate(value, self.values)
            case k.Assign(var, value) if here.is_certain and self.knows(var, value):
                new = evaluate(value, self.values)
                self.values[var.name] = np.where(here.active, new, self.values[var.name])
            case k.Assign(var):
                self.values.pop(var.name, None)
            case k.If():
                for block, threads in self.sides(stmt, here):
                    self.follow(block, threads)
            case k.For() | k.While():
                for threads in self.trips(stmt, here):
                    self.follow(stmt.body, threads)
            case k.Independent(body):
                self.follow(body, here)

    def knows(self, *exprs: Expr) -> bool:
        return all(is_known(expr, self.values) for expr in exprs)

    def where(self, condition: Expr, here: Threads) -> Threads:
        for part in conjuncts(condition):
            if self.knows(part):
                here = here._replace(active=here.active & evaluate(part, self.values))
            else:
                here = here._replace(is_certain=False)
        return here

    def sides(self, branch: k.If, here: Threads) -> list[tuple[k.Body, Threads]]:
        skipped = self.where(apply("logical_not", branch.condition), here)
        return [(branch.body, self.where(branch.condition, here)), (branch.otherwise, skipped)]

    def skips_ahead(self, loop: k.For | k.While, trip: int) -> bool:
        """Whether one more trip should stand for all that are left. In a `for` it is the last."""
        return False

    def trips(self, loop: k.For | k.While, here: Threads) -> Iterator[Threads]:
        if isinstance(loop, k.For) and self.knows(*operands(loop)):
            yield from self._counted_trips(loop, here)
            return
        if isinstance(loop, k.While):
            for trip in itertools.count():
                if self.skips_ahead(loop, trip) or not self.knows(loop.condition):
                    break
                if not (here := self.where(loop.condition, here)).active.any():
                    return
                yield here
        self.forget(loop)
        here = here._replace(is_certain=False)
        yield self.where(loop.condition, here) if isinstance(loop, k.While) else here

    def count(self, loop: k.For) -> Any:
        """The trips of each thread. With a step of 0 there are none."""
        start, stop, step = (evaluate(x, self.values) for x in (loop.start, loop.stop, loop.step))
        return np.maximum(np.where(step, -((start - stop) // np.where(step, step, 1)), 0), 0)

    def _counted_trips(self, loop: k.For, here: Threads) -> Iterator[Threads]:
        start, step = evaluate(loop.start, self.values), evaluate(loop.step, self.values)
        counts = np.where(here.active, self.count(loop), 0)
        for trip in range(int(counts.max())):
            if is_last := self.skips_ahead(loop, trip):
                self.forget(loop)
                trip = np.maximum(counts.max(axis=-1, keepdims=True) - 1, 0)
            self.values[loop.var.name] = start + step * trip
            yield here._replace(active=trip < counts)
            if is_last:
                self.forget(loop)
                return

    def forget(self, loop: k.For | k.While) -> None:
        for stmt in find_all(loop.body, k.Assign):
            self.values.pop(stmt.target.name, None)
