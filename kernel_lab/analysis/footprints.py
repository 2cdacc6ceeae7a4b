"""Whether two accesses can touch one byte from different threads of a block.

If they do, they agree on the address, and so on any function of it, such as the row or the column.
It is enough to find one such key that each thread has to itself. A key is cut in two. The part that
depends on the thread and on static loops is enumerated. The rest either cancels between the two
accesses, or leaves only the key's remainder to compare.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import Access
from kernel_lab.ir.dtypes import INDEX, Array
from kernel_lab.ir.evaluate import evaluate
from kernel_lab.ir.expr import THREAD, ZERO, Buffer, Expr, Var, all_of, conjuncts, product, static
from kernel_lab.ir.polynomial import Polynomial
from kernel_lab.ir.traversal import statements, substitute

MAX_POINTS = 1 << 16


class Context(NamedTuple):
    """Where an access stands."""

    scope: Scope
    threads: int
    steady: frozenset[Var]
    """The variables that have one value for all threads, all the while that a block runs."""
    loops: Sequence[k.For] = ()
    conditions: Sequence[Expr] = ()
    counters: Mapping[Expr, Expr] = {}
    """What `counter` found for the mutable indices in sight."""


def counter(declaration: k.Let, rest: k.Body, scope: Scope) -> Expr | None:
    """`start + step * turns`, for a mutable index that only ever moves by multiples of `step`."""
    var = declaration.var
    if not var.mutable or var.dtype != INDEX or not declaration.value.is_pure:
        return None
    updates = (s for s in statements(rest) if isinstance(s, k.Assign) and s.target is var)
    step = math.gcd(*(scope.multiple_of(Polynomial.of(s.value - var)) for s in updates))
    return scope.expand(declaration.value) + Var(f"turns of {var.name}") * step


class _Points(NamedTuple):
    keys: Array
    threads: Array
    rest: Polynomial


@dataclass(eq=False)
class Footprint:
    access: Access
    context: Context
    storage: Buffer
    """The buffer, or the arena that it lies in."""
    start: Expr = ZERO
    """The first byte's offset within the storage."""
    _enumerated: dict[tuple[Expr, int], _Points] = field(default_factory=dict)
    _clashing: dict[Footprint, bool] = field(default_factory=dict)

    def clashes(self, other: Footprint) -> bool:
        if other not in self._clashing:
            self._clashing[other] = self._clashes(other)
        return self._clashing[other]

    def _clashes(self, other: Footprint) -> bool:
        a, b = self.access, other.access
        if self.storage is not other.storage or not (a.writes or b.writes):
            return False
        if self.context.threads == 1 or (a.atomic and b.atomic and a.buffer is b.buffer):
            return False
        if self._ends_before(other) or other._ends_before(self):
            return False
        # Buffers that share an arena's bytes hardly ever give each thread the same ones.
        if a.indices is None or b.indices is None or a.buffer is not b.buffer:
            return True
        steady = self.context.steady & other.context.steady
        return all(self._may_meet(*pair, steady) for pair in self._keys(other))

    def _ends_before(self, other: Footprint) -> bool:
        buffer, scope = self.access.buffer, other.context.scope
        if buffer is other.access.buffer:
            return False
        before = self.start + buffer.length * buffer.itemsize <= other.start
        return scope.proves(before) or scope.proves(scope.expand(before))

    def _keys(self, other: Footprint) -> Iterator[tuple[_Points, _Points]]:
        """The element; and unless that is known exactly, its place in rows of each length."""
        yield (elements := (self._elements(), other._elements()))
        buffer = self.access.buffer
        if all(points.rest.is_zero for points in elements):
            return
        per_thread = self._scope.polynomial(self._offset).factor(Polynomial.atom(THREAD))[0].expr()
        rows = (product(buffer.shape[axis:]) for axis in range(1, len(buffer.shape)))
        widest = max(self.access.lanes, other.access.lanes)
        for length in dict.fromkeys([*rows, per_thread]):
            is_fixed = length.variables <= self.context.steady and length.is_pure
            if is_fixed and length is not ZERO and self._scope.multiple(length) % widest == 0:
                yield self._points(self._offset // length), other._points(other._offset // length)
                yield self._column(length), other._column(length)

    def _elements(self) -> _Points:
        return self._points(self._offset, self.access.lanes)

    def _column(self, length: Expr) -> _Points:
        return self._points(self._offset % length, self.access.lanes)

    def _may_meet(self, mine: _Points, theirs: _Points, steady: frozenset[Var]) -> bool:
        def steady_part(rest: Polynomial) -> Polynomial:
            return Polynomial(
                t for t in rest if all(x.is_pure and x.variables <= steady for x in t[0])
            )

        a, b = steady_part(mine.rest), steady_part(theirs.rest)
        left = a - b, mine.rest - a, theirs.rest - b
        if modulus := math.gcd(*(c for poly in left for c in poly.terms.values())):
            mine, theirs = (p._replace(keys=p.keys % modulus) for p in (mine, theirs))
        return _have_different_owners(mine, theirs)

    @cached_property
    def _guards(self) -> list[Expr]:
        conditions = (*self.context.conditions, *self.access.guards)
        return [part for c in conditions for part in conjuncts(self.context.scope.expand(c))]

    @cached_property
    def _scope(self) -> Scope:
        scope = self.context.scope.copy()
        scope.ceilings = {
            v: Polynomial.of(scope.expand(c.expr())) for v, c in scope.ceilings.items()
        }
        scope.assume(all_of(self._guards))
        return scope

    @cached_property
    def _offset(self) -> Expr:
        assert self.access.indices is not None
        return self.context.scope.expand(self.access.buffer.offset(self.access.indices))

    def _points(self, key: Expr, span: int = 1) -> _Points:
        if (key, span) not in self._enumerated:
            self._enumerated[key, span] = self._enumerate(self._scope.simplify(key), span)
        return self._enumerated[key, span]

    def _enumerate(self, key: Expr, span: int) -> _Points:
        scope, guards = self._scope, self._guards
        values: dict[str, Any] = {THREAD.name: np.arange(self.context.threads)}
        key, points = substitute(key, self.context.counters), self.context.threads * span
        for loop in reversed(self.context.loops):
            if loop.var not in key.variables:
                continue
            # Counting trips takes the thread out of the variable of a strided loop.
            trip, step = Var(f"trip of {loop.var.name}"), static(loop.step) or 0
            meaning = {loop.var: scope.expand(loop.start + trip * loop.step)}
            within = [*guards, scope.expand(loop.var < loop.stop)] if step > 0 else guards
            key, guards = substitute(key, meaning), [substitute(g, meaning) for g in within]
            low, high = scope.interval(loop.var)
            trips = (high - low) // abs(step) + 1 if step and high - low < math.inf else math.inf
            if 0 <= points * trips <= MAX_POINTS:
                values[trip.name] = np.arange(int(trips)).reshape(-1, *[1] * len(values))
                points *= int(trips)

        def is_known(expr: Expr) -> bool:
            return expr.is_pure and all(var.name in values for var in expr.variables)

        poly = Polynomial.of(key)
        known = Polynomial((t for t in poly if all(map(is_known, t[0]))), poly.constant)
        reached = [evaluate(guard, values) for guard in guards if is_known(guard)]
        keys, threads, *masks = np.broadcast_arrays(
            evaluate(known.expr(), values), values[THREAD.name], True, *reached
        )
        mask = np.logical_and.reduce(masks)
        keys = (keys[mask][:, None] + np.arange(span)).ravel()
        return _Points(keys, threads[mask].repeat(span), poly - known)


def _have_different_owners(a: _Points, b: _Points) -> bool:
    keys, position = np.unique(a.keys, return_inverse=True)
    if not len(keys):
        return False
    lowest, highest = np.full(len(keys), np.iinfo(int).max), np.full(len(keys), -1)
    np.minimum.at(lowest, position, a.threads)
    np.maximum.at(highest, position, a.threads)
    found = np.searchsorted(keys, b.keys).clip(max=len(keys) - 1)
    differs = (lowest[found] != b.threads) | (highest[found] != b.threads)
    return bool((differs & (keys[found] == b.keys)).any())
