from __future__ import annotations

from dataclasses import replace
from typing import Any

from kernel_lab.frontend.tiles.bundles import Bundle
from kernel_lab.frontend.tiles.statements import expand
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import all_accesses
from kernel_lab.ir.dtypes import FLOATS
from kernel_lab.ir.expr import (
    THREAD,
    TRUE,
    ZERO,
    Buffer,
    Const,
    Expr,
    Load,
    Op,
    Var,
    apply,
    cast,
    delinearize,
    product,
    select,
)
from kernel_lab.ir.traversal import (
    located,
    rewrite,
    statements,
    used_in,
    walk,
)
from kernel_lab.passes.building import LoopBuilder
from kernel_lab.passes.context import PassContext, needs
from kernel_lab.passes.kernel.copying import as_forall, within_edges
from kernel_lab.passes.kernel.expansion import expand_each
from kernel_lab.passes.kernel.fragments import is_scalar, owner_of
from kernel_lab.passes.kernel.lower_tile_ops.products import multiply
from kernel_lab.passes.kernel.lower_tile_ops.registers import Registers, indices_of
from kernel_lab.passes.kernel.lower_tile_ops.scans import Steps
from kernel_lab.support.formatting import counted
from kernel_lab.target import WARP_SIZE
from kernel_lab.templates.block_scan import block_total
from kernel_lab.templates.combiner import Combiner


def lower_tile_ops(module: k.Module, ctx: PassContext) -> k.Module:
    """Say what one thread does. A fragment becomes a local array, and its layout becomes indices.

    Before:                        After:
        for i in T.forall(512):        for item in T.vectorized(4):
            f[i] = x[i]                    i = T.thread_id() * 4 + item
                                           f[item] = x[i]

    A scan takes the textbook's three steps: each thread scans its own run, the lanes of a warp scan
    their runs' totals, and the warps scan theirs. Then each thread adds what came before its run.
    """

    def lower(b: LoopBuilder, stmt: k.Stmt, grid: k.Grid) -> None:
        _Lowering(b, module, grid.threads, ctx).statement(stmt)

    left = set(map(type, statements(module.body)))
    for kind, name, by in (
        (k.LookBack, "look_back", "lower_look_back"),
        (k.Dot, "dot", "lower_dots"),
    ):
        needs(kind not in left, "lower_tile_ops", by, f"T.{name} takes a whole fragment")
    lowered = expand_each(module, _is_for_tiles, lower)
    # What is left is one thread's reading of a fragment of which all threads have a copy.
    is_left = any(access.buffer.space == "fragment" for access in all_accesses(lowered.body))
    return rewrite(lowered, _own_copy) if is_left else lowered


def _is_for_tiles(stmt: k.Stmt) -> bool:
    if isinstance(stmt, k.Forall):
        return any(access.buffer.space == "fragment" for access in all_accesses(stmt.body))
    is_fragment = isinstance(stmt, k.Alloc) and stmt.buffer.space == "fragment"
    return is_fragment or isinstance(stmt, k.Copy | k.Scan | k.Reduce | k.WarpDot)


def _own_copy(node: Any) -> Load | None:
    if not (isinstance(node, Load | k.Store) and node.buffer.space == "fragment"):
        return None
    is_own = isinstance(node, Load) and is_scalar(node.buffer)
    needs(is_own, "lower_tile_ops", "assign_layouts", f"other threads hold {node.buffer.name}")
    return Load(Registers(node.buffer, 1).array, (ZERO,))


def _purpose(forall: k.Forall) -> str:
    touched = list(all_accesses(forall.body))
    in_memory = [access for access in touched if access.buffer.space == "global"]
    computes = any(isinstance(node, Op) and node.dtype in FLOATS for node in walk(forall.body))
    steps = {
        "load": [it for it in in_memory if not it.writes],
        "compute": [it for it in touched if it.writes and not in_memory],
        "compute and store" if computes else "store": [it for it in in_memory if it.writes],
    }
    names = {verb: dict.fromkeys(it.buffer.name for it in own) for verb, own in steps.items()}
    text = ", then ".join(f"{verb} {' and '.join(own)}" for verb, own in names.items() if own)
    return text and f"{text[0].upper()}{text[1:]}."


def _names(stmt: k.Stmt) -> str:
    return " and ".join(tile.name for tile in k.tiles_of(stmt))


class _Lowering:
    def __init__(self, b: LoopBuilder, module: k.Module, threads: int, ctx: PassContext) -> None:
        self.b, self.module, self.threads, self.note = b, module, threads, ctx.note
        self.has_shuffles = ctx.target.has_shuffles(threads)

    def statement(self, stmt: k.Stmt) -> None:
        match stmt:
            case k.Alloc(buffer, _, fill):
                self.allocate(self.registers(buffer), fill)
            case k.Copy(source, target):
                self.forall(as_forall(stmt, self.b.scope, self.b.names))
                self.note(f"The copy from {source.buffer.name} to {target.buffer.name} is a loop.")
            case k.Forall():
                self.forall(stmt)
            case k.WarpDot(total=total):
                count = counted(multiply(self.b, stmt, self.threads), "instruction")
                self.note(f"A warp takes {count} for 16 terms of {total.name}, each for 16 x 8.")
            case k.Scan():
                (steps := self.steps(stmt)).scan(stmt, self.totals(stmt))
                self.note(f"The scan of {_names(stmt)} goes over {steps}.")
            case k.Reduce(None):
                (steps := self.steps(stmt)).reduce(self.totals(stmt))
                self.note(f"The reduction of {_names(stmt)} goes over {steps}.")
            case k.Reduce(Var() as var, str(op), Expr() | k.Region() as source):
                self.reduce(var, op, source)
                self.note(f"{var.name} is combined in each thread, and then in shared memory.")

    def steps(self, stmt: k.Scan | k.Reduce) -> Steps:
        tiles = [self.registers(tile) for tile in k.tiles_of(stmt)]
        return Steps(self.b, tiles, stmt.axis, stmt.op, self.has_shuffles)

    def totals(self, stmt: k.Scan | k.Reduce) -> Bundle:
        return Bundle(self.registers(totals).array for _, _, totals in k.totals_of(stmt))

    def registers(self, buffer: Buffer) -> Registers:
        is_held = buffer.space == "fragment"
        needs(is_held, "lower_tile_ops", "stage_scans", f"{buffer.name} is not in registers")
        return Registers(buffer, self.threads)

    def allocate(self, tile: Registers, fill: Expr | None) -> None:
        self.b.emit(k.Alloc(tile.array))
        if fill is not None:
            with tile.each(self.b, tile.own) as at:
                self.b.emit(k.Store(tile.array, indices_of(tile.own, at), fill))
        shape = " x ".join(map(str, tile.array.shape))
        self.note(f"Each thread keeps its {shape} of {tile.array.name} in a local array.")

    def forall(self, forall: k.Forall) -> None:
        """A forall that touches a fragment is run by the threads that hold its elements."""
        if self.b.origin and not self.b.origin.comment:
            self.b.comment(_purpose(forall))
        owner, conflicts = owner_of(forall, self.threads)
        for buffer, reason in conflicts.items():
            needs(False, "lower_tile_ops", "assign_layouts", f"in {buffer.name}, {reason}")
        if not owner:
            self.emit(forall)
            return
        tile, indices = self.registers(owner.buffer), owner.indices or ()
        written = {access.buffer.space for access in all_accesses(forall.body) if access.writes}
        runs = tile.is_leader if written & {"global", "shared"} else TRUE
        with self.b.guarded(runs), tile.each(self.b, tile.own, "vector") as at:
            held = {(indices[register.axis], register.place): at[register] for register in at}

            def in_registers(node: Any) -> Any:
                if not (isinstance(node, Load | k.Store) and node.buffer.space == "fragment"):
                    return None
                other = self.registers(node.buffer)
                own = {r: held[node.indices[r.axis], r.place] for r in other.own}
                return replace(node, buffer=other.array, indices=indices_of(other.own, own))

            element, exists = tile.element(self.b, at)
            body = rewrite(forall.body, in_registers)
            used = used_in(body)
            pairs = zip(indices, element, strict=True)
            body = (
                *(k.Let(v, index) for v, index in pairs if isinstance(v, Var) and v in used),
                *body,
            )
            with self.b.guarded(exists):
                # With one element there is no loop, but the forall is still one step.
                self.emit(*(body if tile.own else [k.Independent(body)]))

    def emit(self, *body: k.Stmt) -> None:
        self.b.statements.extend(located(body, self.b.origin))

    def reduce(self, var: Var, name: str, source: Expr | k.Region) -> None:
        op = Combiner(name, [dtype := self.module.storable(var.dtype)])
        if isinstance(source, k.Region):
            source = self.partial_result(source, name, *op.neutral)
        lanes = WARP_SIZE if self.has_shuffles else 1
        (total,) = expand(self.b, block_total, op, cast(source, dtype), self.threads, lanes)
        self.b.emit(k.Let(var, cast(total, var.dtype)))

    def partial_result(self, region: k.Region, op: str, neutral: Expr) -> Var:
        """What this thread's share of a region comes to."""
        total = self.b.let("partial", neutral, mutable=True)

        def add(value: Expr) -> k.Stmt:
            return k.Assign(total, apply(op, total, cast(value, total.dtype)))

        if region.buffer.space == "fragment":
            tile = self.registers(region.buffer)
            with (
                tile.each(self.b, tile.own) as at,
                self.b.guarded(tile.is_leader),
                self.b.guarded(tile.element(self.b, at).guard),
            ):
                self.emit(add(Load(tile.array, indices_of(tile.own, at))))
        else:
            shape = tuple(apply("maximum", n, ZERO) for n in region.shape)
            item = self.b.names.var("item")
            element, inside = within_edges(region, delinearize(item, shape))
            body = (add(select(inside, cast(element, total.dtype), neutral)),)
            self.emit(k.For(item, product(shape), body, start=THREAD, step=Const(self.threads)))
        return total
