from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kernel_lab.analysis.ranges import Scope
from kernel_lab.analysis.sizes import typical
from kernel_lab.errors import Error
from kernel_lab.frontend.tiles.builder import Builder, Macro
from kernel_lab.frontend.tiles.statements import expand
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import all_accesses
from kernel_lab.ir.expr import (
    ONE,
    THREAD,
    ZERO,
    Buffer,
    Const,
    Expr,
    Load,
    Var,
    all_of,
    apply,
    cast,
    delinearize,
    product,
    select,
)
from kernel_lab.ir.graph import Tiling
from kernel_lab.ir.names import Names
from kernel_lab.ir.traversal import located, rewrite, statements
from kernel_lab.passes.context import PassContext, needs
from kernel_lab.passes.kernel.editing import map_grids, map_scoped, when
from kernel_lab.passes.kernel.fragments import Fragment
from kernel_lab.passes.kernel.insert_barriers import place_barriers
from kernel_lab.target import WARP_SIZE
from kernel_lab.templates import tilings
from kernel_lab.templates.lines import Combiner, Lines, in_place
from kernel_lab.templates.tiles import block_fold, scan_registers, scan_shared

_TILE_OPS = (k.Copy, k.Scan, k.Reduce)


def lower_tile_ops(module: k.Module, ctx: PassContext) -> k.Module:
    """Expand tile operations into loops and shuffles, and fragments into each thread's locals.

    Before:                        After:
        T.copy(x[8:72], s)             for i in T.forall(64):
                                           s[i] = x[8 + i] if 8 + i < n else 0.0

    A scan becomes a scan in each thread, then in each warp by shuffles, then across the warps
    through a little shared memory. None of it hides in a library: it can all be stepped through.
    """
    if not any(isinstance(s, _TILE_OPS) or _is_fragment(s) for s in statements(module.body)):
        return module
    names = Names.of(module)

    def lower(grid: k.Grid, scope: Scope) -> k.Grid:
        rule = _Lowering(module, grid, names, ctx)
        return replace(grid, body=map_scoped(grid.body, scope.enter(grid), rule))

    return map_grids(module, lower)


def _is_fragment(stmt: k.Stmt) -> bool:
    return isinstance(stmt, k.Alloc) and stmt.buffer.space == "fragment"


class _Lowering:
    def __init__(self, module: k.Module, grid: k.Grid, names: Names, ctx: PassContext) -> None:
        self.module, self.grid, self.names, self.ctx = module, grid, names, ctx

    def __call__(self, stmt: k.Stmt, scope: Scope) -> k.Body | None:
        self.b, self.scope = Builder(self.names), scope
        self.b.origin = stmt.origin
        match stmt:
            case k.Alloc(buffer) if _is_fragment(stmt):
                return (k.Alloc(self.fragment(buffer).registers),)
            case k.Copy():
                forall = self.copy(stmt)
                return self.over_fragments(forall) or (forall,)
            case k.Forall():
                return self.over_fragments(stmt) or (stmt,)
            case k.Scan():
                self.scan(stmt)
            case k.Reduce():
                self.reduce(stmt)
            case _:
                return None
        body = tuple(self.b.statements)
        if self.grid.sync != "explicit":
            return body
        # Nothing will add barriers to this grid, so an operation brings its own. The last one
        # keeps its scratch memory safe if a loop runs it again.
        steps = replace(self.grid, body=body, sync="shared")
        return (*place_barriers(steps, scope.copy(), lambda note: None), k.Barrier())

    def fragment(self, buffer: Buffer) -> Fragment:
        reason = f"{buffer.name} has no layout"
        needs(bool(buffer.layout), "lower_tile_ops", "assign_layouts", reason)
        return Fragment(buffer, self.grid.threads)

    def copy(self, copy: k.Copy) -> k.Forall:
        shape = tuple(self.scope.simplify(self.scope.expand(n)) for n in copy.target.shape)
        position = tuple(self.names.var("ijk"[axis % 3]) for axis in range(len(shape)))
        source, readable = self.edges(copy.source, position)
        target, writable = self.edges(copy.target, position)
        value = select(readable, source, Const(0, source.dtype))
        store = k.Store(target.buffer, target.indices, cast(value, target.dtype))
        variables = position or (self.names.var("_"),)
        return k.Forall(variables, shape or (ONE,), when(writable, [store]))

    def edges(self, region: k.Region, position: tuple[Expr, ...]) -> tuple[Load, Expr]:
        element, inside = Load(region.buffer, region.at(position)), []
        if region.buffer.space == "global":
            for index, extent in zip(element.indices, region.buffer.shape, strict=True):
                inside += [index >= 0, index < extent]
        return element, all_of(inside)

    def registers(
        self, fragment: Fragment, body: Callable[..., k.Body], kind: k.LoopKind
    ) -> k.Stmt:
        """A loop over this thread's elements of a fragment."""
        held = tuple(self.names.var(name) for name in ("row", "round", "v"))
        indices, is_element = fragment.element(*held)
        nest = when(is_element, body(held, indices))
        for var, extent in zip(held[::-1], fragment.shape[::-1], strict=True):
            nest = (k.For(var, Const(extent), nest, kind),)
        return nest[0]

    def over_fragments(self, forall: k.Forall) -> k.Body | None:
        """A forall that touches a fragment is run by the threads that hold its elements."""
        touched = {a.buffer for a in all_accesses(forall.body) if a.buffer.space == "fragment"}
        if not touched:
            return None
        fragments = {buffer: self.fragment(buffer) for buffer in touched}
        if len({buffer.layout for buffer in touched}) > 1:
            raise Error("Fragments that meet in a forall or a copy need one layout.", forall.origin)

        def body(held: tuple[Var, ...], indices: tuple[Expr, ...]) -> k.Body:
            def in_registers(node: Any) -> Any:
                if isinstance(node, Load | k.Store) and node.buffer in fragments:
                    return replace(node, buffer=fragments[node.buffer].registers, indices=held)
                return None

            return (*map(k.Let, forall.vars, indices), *rewrite(forall.body, in_registers))

        return (self.registers(next(iter(fragments.values())), body, "vector"),)

    def scan(self, scan: k.Scan) -> None:
        buffer, threads = scan.tile.buffer, self.grid.threads
        lines = in_place(scan.tile, scan.axis, scan.op)
        lines = replace(lines, exclusive=scan.exclusive, reverse=scan.reverse)
        if buffer.space == "fragment":
            tiling = self.scan_fragment(self.fragment(buffer), scan.axis, lines)
        else:
            outer, length, inner = map(self.guess, (lines.outer, lines.length, lines.inner))
            tiling = tilings.in_shared_memory(outer, length, inner, threads, self.ctx.target)
            expand(self.b, scan_shared, lines, tiling)
        self.ctx.note(
            f"the scan of {buffer.name}: runs of {tiling.run} in each thread, then {tiling.lanes} "
            f"lanes by shuffles, then {tiling.warps} parts through shared memory"
        )

    def guess(self, extent: Expr) -> int:
        extent = self.scope.simplify(self.scope.expand(extent))
        return typical(extent, self.scope) if extent.is_pure else WARP_SIZE

    def scan_fragment(self, fragment: Fragment, axis: int, lines: Lines) -> Tiling:
        along_rows = axis == len(fragment.buffer.shape) - 1
        tiling, (rows, rounds, vector) = fragment.tiling(along_rows), fragment.shape

        def held(b: Builder, *item: Any) -> tuple[Expr, ...]:
            c, r, step = map(b.index, item)
            if lines.reverse:
                r, step = tiling.rounds - 1 - r, tiling.run - 1 - step
            return (c, r, step) if along_rows else (step, c // vector, c % vector)

        def read(b: Builder, *item: Any) -> Expr:
            at = held(b, *item)
            return select(fragment.element(*at)[1], Load(fragment.registers, at), lines.neutral)

        def write(b: Builder, *args: Any) -> None:
            at = held(b, *args[:3])
            value = lines.settled(fragment.element(*at)[0][axis], args[3])
            b.emit(k.Store(fragment.registers, at, value))

        mine = replace(lines, read=Macro(read), write=Macro(write))
        expand(self.b, scan_registers, mine, tiling, rows if along_rows else rounds * vector)
        return tiling

    def reduce(self, reduce: k.Reduce) -> None:
        threads, source = self.grid.threads, reduce.source
        lines = Combiner(self.module.storable(reduce.var.dtype), reduce.op)
        if isinstance(source, k.Region):
            source = self.partial_result(source, lines)
        lanes = WARP_SIZE if tilings.has_shuffles(threads, self.ctx.target) else 1
        total = expand(self.b, block_fold, lines, cast(source, lines.dtype), threads, lanes)
        self.b.emit(k.Let(reduce.var, cast(total, reduce.var.dtype)))

    def partial_result(self, region: k.Region, lines: Combiner) -> Var:
        """What this thread's share of a region comes to."""
        mine = self.b.let("partial", lines.neutral, mutable=True)

        def take(value: Expr) -> k.Body:
            return (k.Assign(mine, apply(lines.op, mine, cast(value, lines.dtype))),)

        if region.buffer.space == "fragment":
            fragment = self.fragment(region.buffer)
            loop = self.registers(
                fragment, lambda at, _: take(Load(fragment.registers, at)), "unroll"
            )
        else:
            shape = tuple(apply("maximum", n, ZERO) for n in region.shape)
            element, inside = self.edges(region, delinearize(item := self.names.var("item"), shape))
            body = take(select(inside, cast(element, lines.dtype), lines.neutral))
            loop = k.For(item, product(shape), body, start=THREAD, step=Const(self.grid.threads))
        self.b.emit(located([loop], self.b.origin)[0])
        return mine
