from __future__ import annotations

from dataclasses import replace

from kernel_lab.analysis.divergence import first_miss
from kernel_lab.analysis.ranges import Scope
from kernel_lab.analysis.uniformity import Uniformity
from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import FALSE, THREAD, Buffer, Const, Expr, Load, apply, cast, select
from kernel_lab.ir.names import Names
from kernel_lab.ir.traversal import find_all, map_blocks, map_statements, statements
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.editing import map_grids
from kernel_lab.passes.kernel.insert_barriers.branch_splitting import lifted
from kernel_lab.support.formatting import counted
from kernel_lab.target import WARP_SIZE


def lower_shuffles(module: k.Module, ctx: PassContext) -> k.Module:
    """On WebGPU, which promises no warps, send each shuffle through workgroup memory.

    Before:                              After:
        b = T.shuffle_xor(a, 1)              lanes[t] = a
                                             b = lanes[t ^ 1]

    A warp's barrier becomes the block's, and so moves out of branches that only some warps take.
    """
    if ctx.target.has_warps:
        return module
    names = Names.of(module)

    def lower(grid: k.Grid, _: Scope) -> k.Grid:
        grid = _without_warp_barriers(grid, names, ctx)
        shuffles = find_all(grid.body, k.Shuffle)
        if not shuffles:
            return grid
        uniformity, shape = Uniformity(grid), (Const(grid.threads),)
        kinds = dict.fromkeys(shuffle.var.dtype for shuffle in shuffles)
        scratch = {
            kind: Buffer(names.fresh("lanes"), module.storable(kind), shape, "shared")
            for kind in kinds
        }
        is_wrong = _is_wrong(grid)
        barrier = (k.Barrier(),) if grid.sync == "explicit" or is_wrong else ()

        def rule(stmt: k.Stmt) -> k.Body | None:
            if not isinstance(stmt, k.Shuffle):
                return None
            if uniformity.is_divergent(stmt) and not is_wrong:
                raise Error(
                    "On WebGPU a shuffle needs a barrier, so all threads of the block must reach "
                    "it. Move it out of the branch or loop that depends on the thread.",
                    stmt.origin,
                )
            lanes = scratch[stmt.var.dtype]
            put = k.Store(lanes, (THREAD,), cast(stmt.value, lanes.dtype))
            return (put, *barrier, *_receive(stmt, lanes, grid.threads, names), *barrier)

        count = counted(len(shuffles), "shuffle")
        ctx.note(f"Sent {count} through workgroup memory, since WebGPU promises no warps.")
        allocations = (k.Alloc(buffer, origin=grid.origin) for buffer in scratch.values())
        return replace(grid, body=(*allocations, *map_statements(grid.body, rule)))

    return map_grids(module, lower)


def _without_warp_barriers(grid: k.Grid, names: Names, ctx: PassContext) -> k.Grid:
    def is_one(stmt: k.Stmt) -> bool:
        return isinstance(stmt, k.WarpBarrier)

    if not any(map(is_one, statements(grid.body))):
        return grid
    if grid.sync == "steps":
        ctx.note("Dropped the warp barriers, since steps already order the threads.")
        return replace(grid, body=map_statements(grid.body, lambda s: () if is_one(s) else None))
    uniformity = Uniformity(grid)

    def lift(stmt: k.Stmt) -> k.Body:
        inner = map_blocks(stmt, lambda body: map_statements(body, lift))
        may_be_missed = uniformity.is_varying(stmt) or uniformity.is_divergent(stmt)
        if isinstance(inner, k.If) and may_be_missed and any(map(is_one, statements([inner]))):
            return lifted(inner, is_one, names)
        return (inner,)

    ctx.note("Made each warp barrier a barrier of the block, since WebGPU promises no warps.")
    grid = replace(grid, body=map_statements(grid.body, lift))
    stuck = next(filter(Uniformity(grid).is_divergent, filter(is_one, statements(grid.body))), None)
    if stuck and not _is_wrong(grid):
        raise Error(
            "On WebGPU a warp barrier is the whole block's, and only some threads run this loop. "
            "Loop over a constant range, or let all threads make the same trips.",
            stuck.origin,
        )
    return replace(
        grid, body=map_statements(grid.body, lambda s: [k.Barrier()] if is_one(s) else None)
    )


def _is_wrong(grid: k.Grid) -> bool:
    """A kernel that is sure to be wrong must compile, so that the checker can explain it."""
    return first_miss(grid, (1,) * len(grid.vars), {}) is not None


def _receive(shuffle: k.Shuffle, lanes: Buffer, threads: int, names: Names) -> k.Body:
    if shuffle.mode != "warp_any":
        source = _source(shuffle)
        source = select(source < threads, source, THREAD) if threads % WARP_SIZE else source
        return (k.Let(shuffle.var, cast(Load(lanes, (source,)), shuffle.var.dtype)),)
    found, lane = names.var("found", "bool", mutable=True), names.var("lane")
    first = THREAD // WARP_SIZE * WARP_SIZE
    take = k.Assign(found, apply("logical_or", found, Load(lanes, (lane,))))
    loop = k.For(lane, apply("minimum", first + WARP_SIZE, threads), (take,), start=first)
    return k.Let(found, FALSE), loop, k.Let(shuffle.var, found)


def _source(shuffle: k.Shuffle) -> Expr:
    """The thread whose value this one gets. One that would look past its group keeps its own."""
    width, given = shuffle.width, shuffle.lane % WARP_SIZE  # A GPU reads only these five bits.
    first, lane = THREAD // width * width, THREAD % width
    if shuffle.mode == "shuffle_up":
        return select(lane >= given, THREAD - given, THREAD)
    if shuffle.mode == "shuffle_down":
        return select(lane + given < width, THREAD + given, THREAD)
    if shuffle.mode == "shuffle_xor":
        other = apply("bitwise_xor", THREAD, given)
        return select(other < first + width, other, THREAD)
    return first + given % width
