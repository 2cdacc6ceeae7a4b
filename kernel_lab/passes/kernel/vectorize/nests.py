"""A nest of vector loops: its accesses, and their moves between memory and registers."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from kernel_lab.analysis.contiguity import Run
from kernel_lab.analysis.ranges import Scope
from kernel_lab.errors import Origin
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import accesses, operand_guards
from kernel_lab.ir.dtypes import BOOL
from kernel_lab.ir.expr import (
    TRUE,
    Buffer,
    Const,
    Expr,
    Load,
    Op,
    Select,
    Var,
    all_of,
    apply,
    conjuncts,
)
from kernel_lab.ir.traversal import (
    blocks,
    bound_in,
    map_blocks,
    map_operands,
    substitute,
    walk,
    with_operands,
)
from kernel_lab.passes.kernel.editing import when


class Site(NamedTuple):
    """An access, in terms of the nest's own loop variables and what is outside the nest."""

    buffer: Buffer
    offset: Expr
    guard: Expr
    writes: bool


class Vector(NamedTuple):
    run: Run
    lanes: int
    staging: Buffer
    place: Expr | None = None
    """Each lane's position in the vector, if the lanes read only some of its elements."""


@dataclass
class Nest:
    outer: list[k.For]
    lane: Var
    width: int
    body: k.Body

    def inside(self, scope: Scope) -> Scope:
        inner = scope.copy()
        for loop in self.outer:
            inner.count(loop.var, loop.stop)
        inner.count(self.lane, Const(self.width))
        return inner

    def each_lane(self, body: k.Body) -> k.Body:
        return (k.For(self.lane, Const(self.width), body, "unroll"),)

    def slot(self, within_vector: Expr) -> tuple[Expr, ...]:
        return (*(loop.var for loop in self.outer), within_vector)


class Sites:
    """The accesses in a nest's body. A site is None if its access cannot move out of the body."""

    def __init__(self, nest: Nest, scope: Scope) -> None:
        self.nest, self.scope, self.own = nest, nest.inside(scope), bound_in(nest.body)
        self.in_order: list[tuple[Buffer, Site | None, bool]] = []
        """The buffer and the site of each access, and whether it writes."""
        self.origins: dict[Site, Origin | None] = {}
        self._origin: Origin | None = None
        self._replace: Callable[[Site], Load | None] = lambda site: None
        self._unmasked: set[Buffer] = set()
        self._block(nest.body, self.scope.copy(), (), is_movable=True)

    def may_reorder(self, buffer: Buffer, widened: Container[Site]) -> bool:
        """Wide loads move before the body, and wide stores after it. No store may be overtaken."""
        own = [(site, writes) for other, site, writes in self.in_order if other is buffer]
        order, stores = [writes for _, writes in own], [site for site, writes in own if writes]
        is_in_loop = any(site is None for site, _ in own)
        move_together = len({store in widened for store in stores}) == 1
        return not stores or (order == sorted(order) and not is_in_loop and move_together)

    def staged(self, vectors: dict[Site, Vector]) -> k.Body:
        """The body, with registers in the place of the widened accesses."""

        def register(site: Site) -> Load | None:
            if (vector := vectors.get(site)) is None:
                return None
            return Load(vector.staging, self.nest.slot(_within(self.nest, vector)))

        def unguarded(stmt: k.Stmt) -> k.Body:
            """A register that is only sometimes written would stay live around a whole loop."""
            if not isinstance(stmt, k.If) or stmt.otherwise:
                return (stmt,)
            stores = (s for s in stmt.body if not isinstance(s, k.Let))
            only_stages = all(isinstance(s, k.Store) and s.buffer in stagings for s in stores)
            is_safe = only_stages and all(map(self._needs_no_guard, walk(stmt.body)))
            return stmt.body if is_safe else (stmt,)

        stagings = {vector.staging for site, vector in vectors.items() if site.writes}
        self._replace, self._unmasked = register, {v.staging for v in vectors.values() if v.place}
        is_stored_once = sum(writes for _, _, writes in self.in_order) == len(stagings)
        body = self._block(self.nest.body, self.scope.copy(), (), is_movable=True)
        return tuple(x for stmt in body for x in unguarded(stmt)) if is_stored_once else body

    def _needs_no_guard(self, node: object) -> bool:
        if isinstance(node, Load):
            pairs = zip(node.indices, node.buffer.shape, strict=False)
            inside = all_of(x for index, extent in pairs for x in (index >= 0, index < extent))
            return node.buffer.space == "local" and self.scope.proves(inside)
        return not (isinstance(node, Op) and node.name in ("floor_divide", "remainder"))

    def _block(
        self, body: k.Body, scope: Scope, path: tuple[Expr, ...], is_movable: bool
    ) -> k.Body:
        made = []
        for old in body:
            self._origin = old.origin
            visit = partial(self._expression, scope=scope, path=path, is_movable=is_movable)
            stmt = map_operands(old, visit)
            if isinstance(stmt, k.Store):
                element = Load(stmt.buffer, stmt.indices)
                if register := self._access(element, True, scope, path, is_movable):
                    stmt = replace(stmt, buffer=register.buffer, indices=register.indices)
            elif isinstance(stmt, k.Move | k.Atomic):
                for access in accesses(stmt):
                    self._access(Load(access.buffer, ()), access.writes, scope, path, False)
            elif isinstance(stmt, k.If):
                taken, skipped = stmt.condition, apply("logical_not", stmt.condition)
                then = self._block(stmt.body, scope.copy(), (*path, taken), is_movable)
                otherwise = self._block(stmt.otherwise, scope.copy(), (*path, skipped), is_movable)
                stmt = replace(stmt, body=then, otherwise=otherwise)
            elif blocks(stmt):
                in_loop = partial(self._block, scope=scope.copy(), path=path, is_movable=False)
                stmt = map_blocks(stmt, in_loop)
            scope.learn(old)
            made.append(stmt)
        return tuple(made)

    def _expression(
        self, expr: Expr, scope: Scope, path: tuple[Expr, ...], is_movable: bool
    ) -> Expr:
        if expr.is_pure and not isinstance(expr, Select):
            return self._for_all_lanes(expr, scope) if expr.dtype == BOOL else expr
        paths = [(*path, *guards) for guards in operand_guards(expr)]
        parts = [
            self._expression(x, scope, p, is_movable)
            for x, p in zip(expr.operands, paths, strict=True)
        ]
        match made := with_operands(expr, parts):
            case Load():
                return self._access(made, False, scope, path, is_movable) or made
            # A vector's masked lanes are zero already.
            case Select(_, Load(buffer) as register, zero) if zero is Const(0, zero.dtype):
                was = expr.operands[1]
                is_masked = isinstance(was, Load) and buffer not in (was.buffer, *self._unmasked)
                return register if is_masked else made
        return made

    def _for_all_lanes(self, condition: Expr, scope: Scope) -> Expr:
        """A guard that holds for whole vectors takes one predicate, and not one for each lane."""
        plain = self.scope.simplify(scope.expand(condition, only=self.own))
        return plain if plain.variables.isdisjoint({*self.own, self.nest.lane}) else condition

    def _access(
        self, element: Load, writes: bool, scope: Scope, path: tuple[Expr, ...], is_movable: bool
    ) -> Load | None:
        if element.buffer.space == "local":
            return None
        site = None
        if is_movable:
            offset = scope.expand(element.buffer.offset(element.indices), only=self.own)
            guard = scope.expand(all_of(path), only=self.own)
            if all(x.is_pure and self.own.isdisjoint(x.variables) for x in (offset, guard)):
                offset, guard = self.scope.simplify(offset), self.scope.simplify(guard)
                site = Site(element.buffer, offset, guard, writes)
                self.origins.setdefault(site, self._origin)
        self.in_order.append((element.buffer, site, writes))
        return self._replace(site) if site else None


def _within(nest: Nest, vector: Vector) -> Expr:
    return vector.place or (nest.lane if vector.run.step > 0 else nest.width - 1 - nest.lane)


def for_any_lane(nest: Nest, guard: Expr, scope: Scope) -> Expr:
    """The guard without its conditions on the lane alone, provided that some lane meets those."""
    own = all_of(part for part in conjuncts(guard) if part.variables == {nest.lane})
    is_met = any(scope.proves(substitute(own, {nest.lane: Const(n)})) for n in range(nest.width))
    return (
        all_of(part for part in conjuncts(guard) if part not in conjuncts(own)) if is_met else guard
    )


def transfer(nest: Nest, site: Site, vector: Vector, scope: Scope) -> k.Body:
    """Vector moves between memory and registers, or scalar ones where a guard splits a vector."""
    if vector.place:
        site = site._replace(guard=for_any_lane(nest, site.guard, scope))
    staging, is_ragged = vector.staging, nest.lane in site.guard.variables
    lanes = range(nest.width if is_ragged else 1)
    whole = scope.simplify(all_of(substitute(site.guard, {nest.lane: Const(n)}) for n in lanes))
    moves: list[k.Stmt] = []
    for first in range(0, nest.width, vector.lanes):
        memory = site.buffer, (vector.run.start + first,)
        registers = staging, nest.slot(Const(first))
        if site.writes:
            moves.append(k.Move(*memory, *registers, vector.lanes))
        else:
            moves.append(k.Move(*registers, *memory, vector.lanes, TRUE if is_ragged else whole))
    if not is_ragged:
        return when(whole, moves) if site.writes else tuple(moves)
    element = Load(site.buffer, (site.offset,))
    register = Load(staging, nest.slot(_within(nest, vector)))
    if site.writes:
        single = when(site.guard, [k.Store(site.buffer, element.indices, register)])
    else:
        value = Select(site.guard, element, Const(0, element.dtype))
        single = (k.Store(staging, register.indices, value),)
    return (k.If(whole, tuple(moves), nest.each_lane(single)),)
