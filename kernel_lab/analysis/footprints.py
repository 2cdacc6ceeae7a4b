"""Whether two accesses can touch one byte from different threads of a block.

An offset is cut in two. The part that depends on the thread and on static loops is enumerated. The
rest either cancels between the two accesses, or leaves only the offset's remainder to compare.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import Access
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.evaluate import evaluate
from kernel_lab.ir.expr import THREAD, ZERO, Buffer, Expr, Var, conjuncts, static
from kernel_lab.ir.polynomial import Polynomial
from kernel_lab.ir.traversal import substitute

MAX_POINTS = 1 << 16


class Context(NamedTuple):
    """Where an access stands."""

    scope: Scope
    threads: int
    loops: Sequence[k.For]
    conditions: Sequence[Expr]
    steady: frozenset[Var]
    """The variables that have one value for all threads, all the while that a block runs."""


@dataclass(eq=False)
class Footprint:
    access: Access
    context: Context
    storage: Buffer
    """The buffer, or the arena that it lies in."""
    start: Expr = ZERO
    """In bytes, within the storage."""

    def clashes(self, other: Footprint) -> bool:
        a, b = self.access, other.access
        if (
            self.storage is not other.storage
            or not (a.writes or b.writes)
            or (a.atomic and b.atomic)
        ):
            return False
        if self.context.threads == 1 or self._ends_before(other) or other._ends_before(self):
            return False
        if self._points is None or other._points is None:
            return True
        (mine, my_threads, my_rest), (theirs, their_threads, their_rest) = (
            self._points,
            other._points,
        )
        steady = [
            Polynomial(t for t in rest if self._is_steady(t[0], other))
            for rest in (my_rest, their_rest)
        ]
        left = [steady[0] - steady[1], my_rest - steady[0], their_rest - steady[1]]
        if modulus := math.gcd(*map(self.context.scope.multiple_of, left)):
            mine, theirs = mine % modulus, theirs % modulus
        return _have_different_owners(mine, my_threads, theirs, their_threads)

    def _is_steady(self, monomial: tuple[Expr, ...], other: Footprint) -> bool:
        steady = self.context.steady & other.context.steady
        return all(atom.is_pure and atom.variables <= steady for atom in monomial)

    def _ends_before(self, other: Footprint) -> bool:
        buffer, scope = self.access.buffer, other.context.scope
        if buffer is other.access.buffer:
            return False
        before = self.start + buffer.length * buffer.itemsize <= other.start
        return scope.proves(before) or scope.proves(scope.expand(before))

    @cached_property
    def _points(self) -> tuple[Array, Array, Polynomial] | None:
        """The enumerated part of each byte's address, the thread that touches it, and the rest."""
        access, (scope, threads, loops, conditions, _) = self.access, self.context
        if access.indices is None:
            return None
        offset = access.buffer.offset(access.indices) * access.buffer.itemsize + self.start
        offset = scope.expand(offset)
        guards = [
            part for c in (*conditions, *access.guards) for part in conjuncts(scope.expand(c))
        ]
        values: dict[str, Any] = {THREAD.name: np.arange(threads)}
        points = threads * access.lanes * access.buffer.itemsize
        for loop in reversed(loops):
            if loop.var not in offset.variables:
                continue
            # Counting trips takes the thread out of the variable of a strided loop.
            trip, step = Var(f"trip of {loop.var.name}"), static(loop.step) or 0
            meaning = {loop.var: scope.expand(loop.start + trip * loop.step)}
            guards += [scope.expand(loop.var < loop.stop)] if step > 0 else []
            offset, guards = substitute(offset, meaning), [substitute(g, meaning) for g in guards]
            low, high = scope.interval(loop.var)
            trips = (high - low) // abs(step) + 1 if step and high - low < math.inf else math.inf
            if points * trips <= MAX_POINTS:
                values[trip.name] = np.arange(int(trips)).reshape(-1, *[1] * len(values))
                points *= int(trips)

        def is_known(expr: Expr) -> bool:
            return expr.is_pure and all(var.name in values for var in expr.variables)

        poly = scope.polynomial(offset)
        known = Polynomial((t for t in poly if all(map(is_known, t[0]))), poly.constant)
        reached = [evaluate(guard, values) for guard in guards if is_known(guard)]
        address, thread, *masks = np.broadcast_arrays(
            evaluate(known.expr(), values), values[THREAD.name], True, *reached
        )
        mask, span = np.logical_and.reduce(masks), access.lanes * access.buffer.itemsize
        return (
            (address[mask][:, None] + np.arange(span)).ravel(),
            thread[mask].repeat(span),
            poly - known,
        )


def _have_different_owners(a: Array, a_threads: Array, b: Array, b_threads: Array) -> bool:
    addresses, position = np.unique(a, return_inverse=True)
    if not len(addresses):
        return False
    lowest, highest = np.full(len(addresses), np.iinfo(int).max), np.full(len(addresses), -1)
    np.minimum.at(lowest, position, a_threads)
    np.maximum.at(highest, position, a_threads)
    found = np.searchsorted(addresses, b).clip(max=len(addresses) - 1)
    differs = (lowest[found] != b_threads) | (highest[found] != b_threads)
    return bool((differs & (addresses[found] == b)).any())
