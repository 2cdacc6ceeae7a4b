"""The ways for one block's total to reach another. Within a block, a carry stays in registers."""

from __future__ import annotations

from typing import Any

from kernel_lab.analysis.tiles import Tiles
from kernel_lab.frontend.tiles.builder import Builder, Macro
from kernel_lab.frontend.tiles.bundles import Bundle, each
from kernel_lab.frontend.tiles.statements import expand
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.domain import Domain
from kernel_lab.ir.expr import ONE, Expr, all_of, linearize, select
from kernel_lab.passes.building import Indices, load_each
from kernel_lab.passes.graph.lower_to_loops.block import Block
from kernel_lab.passes.tile_loops import TileLoops
from kernel_lab.passes.totals import Totals
from kernel_lab.templates.sweep import sweep


def look_back(block: Block) -> None:
    """A block scans one tile, and then learns from the blocks before it what to add."""
    with block.loops.blocks(in_order=True, reverse=block.phases[0].is_reverse):
        block.run(looks_back=block.config)


def two_pass(block: Block, over_totals: Domain) -> None:
    """Reduce each chunk, and then combine the totals, in a temporary of [outer, chunks, inner]."""
    b, loops, first = block.b, block.loops, block.phases[0]
    op, shape = block.state(first.anchors).op, [b.scope.simplify(n) for n, _ in over_totals.axes]
    totals = b.allocate_each("chunk_totals", op.dtype, shape, "global")
    with loops.blocks():
        own = block.totals_only(first)
        with loops.each_line() as (line, at):
            place, exists = _place(loops, over_totals, at)
            with b.guarded(exists):
                b.store_each(totals, place, load_each(own, line))

    is_scan = isinstance(first.anchors[0], g.Accumulate)
    second = TileLoops(b, Tiles(over_totals, (1,), is_scan or not op.operator.commutes))
    with second.blocks():
        combining = Totals(second, op, reverse=first.is_reverse, is_scan=is_scan)
        combining.go_through([*map(k.Region.whole, totals)])
        if not is_scan:
            block.chip.loops = second
            block.chip.reduced(first.anchors, combining.finish())
            block.write_lines(block.phases[1])
            return

    with loops.blocks():  # Each chunk is scanned on from the total of those before it.
        carry = loops.per_line("carry", op.dtype)
        with loops.elements(carry[0].shape) as (line, at):
            (outer, chunk, inner), exists = _place(loops, over_totals, at)
            earlier = chunk + 1 if first.is_reverse else chunk - 1
            has_prefix = all_of([exists, earlier >= 0, earlier < totals[0].shape[1]])
            prefix = each(
                select, has_prefix, load_each(totals, (outer, earlier, inner)), op.neutral
            )
            b.store_each(carry, line, each(b.scope.simplify, prefix))
        block.run(carry=carry)


def _place(loops: TileLoops, over_totals: Domain, at: Indices) -> tuple[Indices, Expr]:
    """Where the total belongs of the chunk that the loops are in, and whether there is one."""
    indices, chunk, exists = loops.tiles.line(at)
    shape = [extent for extent, _ in loops.tiles.domain.axes]
    before, after = g.around(len(shape), loops.tiles.along)
    if over_totals.axes[0].extent is ONE:
        before, after = [], [*before, *after]
    outer, inner = (
        linearize([indices[n] for n in axes], [shape[n] for n in axes]) for axes in (before, after)
    )
    return tuple(map(loops.b.scope.simplify, (outer, chunk, inner))), exists


def tree_in_memory(block: Block) -> None:
    """The naive baseline. Its loops are rows and positions, and its template has the threads."""
    (phase,), threads = block.phases, block.kernel.threads
    rows, length = (block.b.scope.simplify(extent) for extent, _ in block.loops.tiles.domain.loops)

    def at(b: Builder, row: Any, position: Any) -> Indices:
        position = b.index(position)
        return b.index(row), length - 1 - position if phase.is_reverse else position

    def load(b: Builder, row: Any, position: Any) -> Bundle:
        return block.operands(phase, at(b, row, position))

    def store(b: Builder, row: Any, position: Any, value: Bundle) -> None:
        block.results(phase, at(b, row, position), value)

    op, (exclusive, _) = block.state(phase.anchors).op, g.flags_of(phase.anchors[0])
    expand(block.b, sweep, op, rows, length, Macro(load), Macro(store), exclusive, threads)
