from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from kernel_lab.analysis.banks import conflicts_of_first_warp
from kernel_lab.analysis.contiguity import Run, alignment, run_of, within_a_vector
from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import all_accesses, written_in
from kernel_lab.ir.dtypes import stored_size
from kernel_lab.ir.expr import Buffer, Const, Expr, product, static
from kernel_lab.ir.names import Names
from kernel_lab.ir.traversal import find_all, located, statements
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.editing import (
    map_grids,
    map_scoped,
    perfect_nest,
    unrolled,
    without_shadowing,
)
from kernel_lab.passes.kernel.vectorize.indirect import with_indices_loaded_first
from kernel_lab.passes.kernel.vectorize.nests import (
    Nest,
    Site,
    Sites,
    Vector,
    for_any_lane,
    transfer,
)
from kernel_lab.target import VECTOR_BYTES


def vectorize(module: k.Module, ctx: PassContext) -> k.Module:
    """Widen accesses up to 16 bytes, where contiguity, alignment and guards allow.

    Before:                              After:
        for v in T.vectorized(4):            a[0:4] = x[t * 4:t * 4 + 4]
            y[t * 4 + v] = x[t * 4 + v]      for v in T.unroll(4):
                                                 b[v] = a[v]
                                             y[t * 4:t * 4 + 4] = b[0:4]

    A forall's items are widened too. In a nest of such loops all loads come first, so that they
    are in flight together. Where a guard holds for only part of a vector, it is moved element
    by element.
    """
    names = Names.of(module)
    unaligned = {param.buffer for param in module.arrays if not param.aligned}
    unaligned |= {stmt.buffer for stmt in find_all(module.body, k.Alias)}

    def widen(grid: k.Grid, scope: Scope) -> k.Grid:
        vectorizer = _Vectorizer(grid, names, unaligned, ctx)
        return replace(grid, body=map_scoped(grid.body, scope.enter(grid), vectorizer.statement))

    module = without_shadowing(map_grids(module, widen))
    ctx.notes[:] = dict.fromkeys(ctx.notes)
    return module


class _Vectorizer:
    def __init__(
        self, grid: k.Grid, names: Names, unaligned: set[Buffer], ctx: PassContext
    ) -> None:
        self.threads, self.names, self.unaligned, self.ctx = grid.threads, names, unaligned, ctx
        self.written = written_in(grid.body)

    def statement(self, stmt: k.Stmt, scope: Scope, in_step: bool = False) -> k.Body | None:
        match stmt:
            case k.For(kind="vector", start=Const(0), step=Const(1)):
                body = self.vector_loops(self.strip_mined(stmt), scope)
                return body and (body if in_step else (k.Independent(body),))
            case k.Forall() | k.Independent():
                if isinstance(stmt, k.Forall) and (wide := self.forall(stmt, scope)):
                    return (wide,)
                rule = partial(self.statement, in_step=True)
                return (replace(stmt, body=map_scoped(stmt.body, scope.enter(stmt), rule)),)
        return None

    def vector_loops(self, nest: Nest, scope: Scope) -> k.Body | None:
        finder = Sites(nest, scope)
        has_unknown_address = any(site is None for _, site, _ in finder.in_order)
        if has_unknown_address and nest.width and (body := with_indices_loaded_first(nest, scope)):
            self.ctx.note("Loaded an index once for a whole vector, since all its lanes share it.")
            return map_scoped(body, scope.copy(), partial(self.statement, in_step=True))
        vectors = self.choose(nest, finder)
        return self.widened(nest, finder, vectors) if vectors else None

    def lanes(self, buffer: Buffer) -> int:
        return VECTOR_BYTES // stored_size(buffer.dtype, self.ctx.target, buffer.space)

    def widest(self, body: k.Body) -> list[int]:
        """The lanes that fill a vector, for each access to memory."""
        buffers = (a.buffer for a in all_accesses(body) if a.buffer.space != "local")
        return [self.lanes(buffer) for buffer in buffers]

    def strip_mined(self, outermost: k.For) -> Nest:
        (*outer, loop), _ = perfect_nest((outermost,), "vector")
        trips = static(loop.stop) or 0
        width = math.gcd(trips, max(self.widest(loop.body), default=1))
        if width in (trips, 1):
            return Nest(outer, loop.var, trips, loop.body)
        strip, lane = self.names.var("strip"), self.names.var("v")
        body = (k.Let(loop.var, strip * width + lane, origin=loop.origin), *loop.body)
        return Nest([*outer, k.For(strip, Const(trips // width), ())], lane, width, body)

    def forall(self, forall: k.Forall, scope: Scope) -> k.Forall | None:
        """Give each item a whole vector of the last axis, unless threads would go idle."""
        if any(isinstance(s, k.For) and s.kind == "vector" for s in statements(forall.body)):
            return None
        widest = min(self.widest(forall.body), default=1)
        width = math.gcd(scope.multiple(forall.extents[-1]), widest)
        while width > 1 and scope.interval(product(forall.extents))[1] < self.threads * width:
            width //= 2
        return self.forall_by(width, forall, scope) if width > 1 else None

    def forall_by(self, width: int, forall: k.Forall, scope: Scope) -> k.Forall | None:
        item, lane = self.names.var(f"{forall.vars[-1].name}v"), self.names.var("v")
        extents = (*forall.extents[:-1], scope.simplify(forall.extents[-1] // width))
        wide = replace(forall, vars=(*forall.vars[:-1], item), extents=extents)
        nest = Nest([], lane, width, (k.Let(forall.vars[-1], item * width + lane), *forall.body))
        finder = Sites(nest, scope.enter(wide))
        vectors = self.choose(nest, finder)
        # If an item took two global accesses, neither would be coalesced.
        in_global = (v.lanes for site, v in vectors.items() if site.buffer.space == "global")
        if (narrowest := min(in_global, default=width)) < width:
            return self.forall_by(narrowest, forall, scope)
        if not vectors or not self.is_worth_it(wide, finder, vectors):
            return None
        return replace(wide, body=located(self.widened(nest, finder, vectors), forall.origin))

    def widened(self, nest: Nest, finder: Sites, vectors: dict[Site, Vector]) -> k.Body:
        for site, vector in vectors.items():
            size = vector.lanes * VECTOR_BYTES // self.lanes(site.buffer)
            moved = "stored" if site.writes else "loaded"
            what = f"{site.buffer.name} is {moved} {size} bytes at a time"
            self.ctx.note(f"{what}, which are contiguous and aligned.")

        once = {vector.staging: (site, vector) for site, vector in vectors.items()}

        def transfers(writes: bool) -> k.Body:
            made: k.Body = ()
            for site, vector in once.values():
                if site.writes == writes:
                    made += located(
                        transfer(nest, site, vector, finder.scope), finder.origins[site]
                    )
            return unrolled(nest.outer, made)

        compute = unrolled(nest.outer, nest.each_lane(finder.staged(vectors)))
        stagings = map(k.Alloc, once)
        return (*stagings, *transfers(writes=False), *compute, *transfers(writes=True))

    def choose(self, nest: Nest, finder: Sites) -> dict[Site, Vector]:
        scope = finder.scope
        runs: dict[Site, tuple[Run, int]] = {}
        sites = dict.fromkeys(site for _, site, _ in finder.in_order if site)
        for site in sites:
            run = run_of(scope, site.offset, nest.lane, nest.width)
            if run and run.step and site.buffer not in self.unaligned:
                widest = self.lanes(site.buffer)
                if (lanes := math.gcd(nest.width, widest, alignment(scope, run.start))) > 1:
                    runs[site] = run, lanes
        for buffer in {site.buffer for site in runs}:
            if not finder.may_reorder(buffer, runs):
                runs = {site: run for site, run in runs.items() if site.buffer is not buffer}
        shape = (*(loop.stop for loop in nest.outer), Const(nest.width))

        def staging(buffer: Buffer) -> Buffer:
            return Buffer(self.names.fresh(f"{buffer.name}_v"), buffer.dtype, shape, "local")

        vectors = {site: Vector(*run, staging(site.buffer)) for site, run in runs.items()}
        shared: dict[object, Buffer] = {}
        for site in (site for site in sites if site not in runs):
            guard = for_any_lane(nest, site.guard, scope)
            if nest.lane not in guard.variables and (found := self.covering(site, nest, scope)):
                key = site.buffer, found[0], guard
                shared[key] = shared.get(key) or staging(site.buffer)
                vectors[site] = Vector(Run(found[0], 1), nest.width, shared[key], found[1])
        return vectors

    def covering(self, site: Site, nest: Nest, scope: Scope) -> tuple[Expr, Expr] | None:
        """One vector of which the lanes read some elements, as in interleaved pairs."""
        buffer, lanes = site.buffer, nest.width
        if buffer in self.written or buffer in self.unaligned or buffer.space != "global":
            return None
        is_whole = lanes > 1 and self.lanes(buffer) % lanes == 0
        is_whole = is_whole and scope.multiple(buffer.length) % lanes == 0
        return within_a_vector(scope, site.offset, nest.lane, lanes) if is_whole else None

    def is_worth_it(self, forall: k.Forall, finder: Sites, vectors: dict[Site, Vector]) -> bool:
        """An access that stays narrow is strided afterward, which can cost more than is gained."""
        for buffer, site, _ in finder.in_order:
            if site in vectors or (site and finder.nest.lane not in site.offset.variables):
                continue
            size = self.ctx.target.stored_size(buffer.itemsize)
            if site is None or buffer.space == "global":
                return False
            if conflicts_of_first_warp(site.offset, size, site.writes, forall.vars, forall.extents):
                self.ctx.note(f"Did not widen a forall: {buffer.name} would get bank conflicts.")
                return False
        return True
