"""Indices and predicates, from a walk backward along a tensor's own transforms."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir.domain import Domain, Reorder, Skew, Split, Transform
from kernel_lab.ir.expr import TRUE, Expr, all_of, as_expr, conjuncts

# Reshapes of transposes double an index at each turn, so a larger one is given a name.
MAX_INDEX_SIZE = 48


class Position(NamedTuple):
    indices: tuple[Expr, ...]
    guard: Expr = TRUE
    """Whether the indices mean an element: they do not in a pad's border, or past a split's end."""


class Indexer:
    """Finds where each tensor is when the loops are at `loops`.

    It never asks which axes are equivalent. In `x + concatenate([x[h:], x[:h]])` that graph has a
    cycle, and the short way round drops an offset.
    """

    def __init__(
        self,
        loops: Sequence[Expr],
        scope: Scope,
        name: Callable[[Expr], Expr] = lambda index: index,
        instead: Mapping[Transform, Transform] = {},
    ) -> None:
        self._start = Position(tuple(loops))
        self._scope = scope
        self._name = name
        self._instead = instead
        self._known: dict[Domain, Position] = {}

    def __call__(self, domain: Domain) -> Position:
        position: Position = domain.fold(self._known, self._step)
        return position

    def guard_of(self, domain: Domain, axis: int) -> Expr:
        """The part of a guard that comes from the transforms of one axis, and of its parts."""
        is_own, guards = [n == axis for n in range(len(domain.axes))], []
        for link in domain.links():
            if not (link.transform and link.rest):
                break
            step = link.transform
            taken = is_own[step.axis : step.axis + step.takes]
            if any(taken[-1:] if isinstance(step, Skew) else taken):
                guards += step.backward(self(link.rest).indices, link.axes, as_expr)[1]
            if isinstance(step, Reorder):
                taken = [taken[n] for n in step.order]
            elif not isinstance(step, Skew):
                taken = [any(taken)] * (len(link.rest.axes) - len(link.axes) + step.takes)
            is_own[step.axis : step.axis + step.takes] = taken
        own, whole = conjuncts(self._scope.simplify(all_of(guards))), conjuncts(self(domain).guard)
        # A bound that a tighter one implies is not in the whole guard.
        return all_of([it for it in own if it in whole] or own)

    def _step(self, link: Domain, after: Position) -> Position:
        if link.transform is None:
            return self._start
        step = self._instead.get(link.transform, link.transform)
        indices, guards = step.backward(after.indices, link.axes, as_expr)
        kept = conjuncts(after.guard)
        if guards and kept and isinstance(link.transform, Split | Skew):
            # A later split of the same axis has a looser bound, which this one implies.
            assert link.rest
            at = link.transform.axis + link.transform.takes - 1
            implied = self._scope.simplify(after.indices[at] < link.rest.axes[at].extent)
            kept = [condition for condition in kept if condition is not implied]
        return Position(tuple(map(self._tidy, indices)), self._tidy(all_of([*kept, *guards])))

    def _tidy(self, expr: Expr) -> Expr:
        expr = self._scope.simplify(expr)
        return self._name(expr) if expr.size > MAX_INDEX_SIZE else expr
