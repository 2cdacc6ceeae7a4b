from __future__ import annotations

import math
import sys
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import takewhile

from kernel_lab.analysis.launches import check_shared, unknowable_size
from kernel_lab.analysis.liveness import lifetimes
from kernel_lab.analysis.ranges import Scope
from kernel_lab.errors import Error, Origin
from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import all_accesses
from kernel_lab.ir.expr import THREAD, ZERO, Buffer, Expr, Var, apply, ceildiv, static
from kernel_lab.ir.names import Names
from kernel_lab.ir.traversal import (
    bound_in,
    declared_by,
    find_all,
    loads,
    located,
    map_blocks,
    map_statements,
    statements,
    substitute,
)
from kernel_lab.passes.configs.defaults import share_kept_apart
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.editing import map_grids
from kernel_lab.support.formatting import counted


def merge_shared(module: k.Module, ctx: PassContext) -> k.Module:
    """Place all shared buffers in one arena, and let those that are never live together overlap.

    Before:                                After:
        a = T.shared((n,), "float32")          m_1 = n * 2
        ...                                    arena = T.shared((m_1 * 4,), "uint8")
        m = n * 2                              a = T.shared((n,), "float32", at=arena[0])
        b = T.shared((m,), "float32")          b = T.shared((m_1,), "float32", at=arena[0])

    The arena comes first, so the bindings that its size needs are copied ahead of it. Inlining a
    long chain of them would blow up. WGSL cannot alias types, so there each dtype has an arena.
    """
    names = Names.of(module)

    def merge(grid: k.Grid, host: Scope) -> k.Grid:
        notes, share = list(ctx.notes), share_kept_apart(ctx.target)
        if share:
            with suppress(Error):  # There may be no room for them.
                return _Merger(grid, host, names, ctx, share).merge()
            ctx.notes[:] = notes
        return _Merger(grid, host, names, ctx, 0).merge()

    return map_grids(module, merge)


class _Merger:
    """A buffer that is less than this `share` of the largest overlaps no other."""

    def __init__(
        self, grid: k.Grid, host: Scope, names: Names, ctx: PassContext, share: float
    ) -> None:
        self.share = share
        self.grid, self.scope, self.names, self.ctx = grid, host.enter(grid), names, ctx
        self.head: list[k.Stmt] = []

    def merge(self) -> k.Grid:
        aliases = find_all(self.grid.body, k.Alias)
        mixes_types = any(alias.buffer.dtype != alias.arena.dtype for alias in aliases)
        if mixes_types and not self.ctx.target.can_alias:
            cause = "WGSL cannot alias types. Go on from a stage before merge_shared."
            raise Error(cause, self.grid.origin)
        self.grid = self.with_distinct_names({alias.arena for alias in aliases})
        if not self.allocations:
            return self.grid
        body = map_statements(
            self.grid.body, lambda s: () if type(s) is k.Alloc and s in self.allocations else None
        )
        spans, copies = lifetimes(self.grid), self.copy_bindings()
        groups: dict[str, list[Buffer]] = defaultdict(list)
        for buffer in (alloc.buffer for alloc in self.allocations):
            groups["uint8" if self.ctx.target.can_alias else buffer.dtype].append(buffer)
        moved = {b: substitute(b, copies) for group in groups.values() for b in group}
        size = 0
        for dtype, group in groups.items():
            live = {moved[buffer]: spans.get(buffer, (0, -1)) for buffer in group}
            length = static(self.arena(dtype, live)) or 0
            size += self.ctx.target.shared_size(length, dtypes.itemsize(dtype))
        check_shared(size, self.grid, self.ctx.target)
        changed = {old: new for old, new in moved.items() if old is not new}
        body = substitute(body, changed) if changed else body
        return replace(self.grid, body=(*located(self.head, self.grid.origin), *body))

    def with_distinct_names(self, arenas: set[Buffer]) -> k.Grid:
        """Rename the buffers whose names would clash once they all move to the top of the grid."""
        taken = Counter(x.name for stmt in statements(self.grid.body) for x in declared_by(stmt))
        self.allocations: list[k.Alloc] = []

        def visit(body: k.Body) -> k.Body:
            for position in range(len(body)):
                match stmt := body[position]:
                    case k.Alloc(Buffer(space="shared") as buffer) if buffer not in arenas:
                        if taken[buffer.name] > 1:
                            buffer = replace(buffer, name=self.names.fresh(buffer.name))
                            rest = substitute(body[position:], {stmt.buffer: buffer})
                            body = (*body[:position], *rest)
                        self.allocations.append(replace(stmt, buffer=buffer))
            return tuple(map_blocks(stmt, visit) for stmt in body)

        return replace(self.grid, body=visit(self.grid.body))

    def copy_bindings(self) -> dict[Expr, Expr]:
        """Copy the bindings that the sizes need, once each, in order. Give their new names."""
        inside = {THREAD, *bound_in([self.grid])}
        always = [s for s in self.grid.body if isinstance(s, k.Let) and not s.var.mutable]
        knowable: set[Var] = set()
        for let in always:
            if let.value.variables & inside <= knowable and not any(loads(let.value)):
                knowable.add(let.var)
        needed: set[Var] = set()
        for alloc in self.allocations:
            used = alloc.buffer.length.variables & inside
            if used and not used <= knowable & self.visible_at(alloc):
                raise unknowable_size(alloc)
            needed.update(var for extent in alloc.buffer.shape for var in extent.variables)
        for let in reversed(always):
            needed |= let.value.variables if let.var in needed else set()
        copies: dict[Expr, Expr] = {}
        for let in (let for let in always if let.var in needed):
            copies[let.var] = self.bind(let.var.name, substitute(let.value, copies), let.origin)
        if copies:
            count = counted(len(copies), "binding")
            self.ctx.note(f"Copied {count} ahead of the arena, which its size depends on.")
        return copies

    def visible_at(self, alloc: k.Alloc) -> set[Var]:
        """The bindings of the grid's own block that come before an allocation."""
        before = takewhile(lambda stmt: alloc not in statements([stmt]), self.grid.body)
        return {stmt.var for stmt in before if isinstance(stmt, k.Let)}

    def bind(self, name: str, value: Expr, origin: Origin | None = None) -> Var:
        let = k.Let(var := self.names.var(name, value.dtype), value, origin=origin)
        self.head.append(let)
        self.scope.learn(let)
        return var

    def arena(self, dtype: str, live: dict[Buffer, tuple[int, int]]) -> Expr:
        """Give each buffer the lowest offset that is free for its whole life. Return the length."""
        unit, simplify = dtypes.itemsize(dtype), self.scope.simplify
        widest: dict[str, int] = defaultdict(lambda: 1)
        for access in all_accesses(self.grid.body):
            widest[access.buffer.name] = max(widest[access.buffer.name], access.lanes)
        sizes = {b: simplify(apply("maximum", b.length, 0) * (b.itemsize // unit)) for b in live}
        least = self.share * max(static(size) or 0 for size in sizes.values())
        live = live | {b: (0, sys.maxsize) for b in live if (static(sizes[b]) or least) < least}
        placed: dict[Buffer, tuple[Expr, Expr]] = {}
        # Large buffers first, since small ones fit the gaps that those leave.
        for buffer in sorted(live, key=lambda b: -(static(sizes[b]) or math.inf)):
            occupied = [span for b, span in placed.items() if self.interfere(live[b], live[buffer])]
            step = widest[buffer.name] * buffer.itemsize // unit
            start = self.lowest(sizes[buffer], step, occupied)
            start = self.bind(f"{buffer.name}_at", start) if start.size > 5 else start
            placed[buffer] = start, simplify(start + sizes[buffer])
        length = self.highest([end for _, end in placed.values()])
        arena = Buffer(self.names.fresh("arena"), dtype, (length,), "shared")
        origins = {alloc.buffer.name: alloc.origin for alloc in self.allocations}
        self.head.append(k.Alloc(arena))
        self.head += [k.Alias(b, arena, placed[b][0], origin=origins[b.name]) for b in live]
        apart = simplify(reduce(lambda a, b: a + b, sizes.values()))
        units = "bytes" if unit == 1 else f"{dtype} elements"
        held = ", ".join(buffer.name for buffer in live)
        self.ctx.note(
            f"Placed {held} in {arena.name}, where a dead buffer's space can be reused. "
            f"It has {length} {units}, against {apart} for separate buffers."
        )
        return length

    def interfere(self, a: tuple[int, int], b: tuple[int, int]) -> bool:
        """Whether lifetimes overlap. In an explicit grid all do, as reuse needs new barriers."""
        return self.grid.sync == "explicit" or (a[0] <= b[1] and b[0] <= a[1])

    def lowest(self, size: Expr, step: int, occupied: list[tuple[Expr, Expr]]) -> Expr:
        def aligned(offset: Expr) -> Expr:
            return self.scope.simplify(ceildiv(offset, step) * step)

        def holds(condition: Expr) -> bool:
            return self.scope.proves(condition) or self.scope.proves(self.scope.expand(condition))

        ends = sorted(
            (aligned(end) for _, end in occupied), key=lambda end: static(end) or math.inf
        )
        for start in (ZERO, *ends):
            if all(holds(start + size <= low) or holds(start >= high) for low, high in occupied):
                return start
        return self.highest(ends)

    def highest(self, offsets: list[Expr]) -> Expr:
        return reduce(lambda a, b: self.scope.simplify(apply("maximum", a, b)), offsets)
