"""A persistent kernel whose lines are spread over blocks. Their totals meet after each phase."""

from __future__ import annotations

from collections.abc import Callable

from kernel_lab.frontend.tiles.bundles import Bundle, each
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import TRUE, Const, Expr, select
from kernel_lab.ir.layout import Digit, count, digits_of, layout_of
from kernel_lab.passes.building import Indices, load_each
from kernel_lab.passes.graph.lower_to_loops.block import Block
from kernel_lab.passes.tile_loops import TileLoops
from kernel_lab.passes.totals import Totals
from kernel_lab.support.integers import ceil_div
from kernel_lab.templates.combiner import Combiner


def in_a_cluster(block: Block) -> None:
    """The chunks' totals meet in the blocks' shared memory, so the chunks stay on the chip."""
    b, loops, chunks = block.b, block.loops, block.config.chunks

    def join(of: Totals, own: Bundle) -> Bundle:
        offered = b.allocate_each("chunk_total", of.op.dtype, own[0].shape, "shared")
        b.copy_each(own, offered)
        parts = Bundle(map(loops.from_the_cluster, offered))

        def total_of(chunk: Expr, line: Indices) -> Bundle:
            is_before = chunk > loops.chunk if of.reverse else chunk < loops.chunk
            counts = is_before if of.is_scan else TRUE
            return Bundle(each(select, counts, load_each(parts, (chunk, *line)), of.op.neutral))

        return _combined(loops, of.op, chunks, total_of, of.reverse)

    with loops.blocks(cluster=chunks):
        block.run(join=join)


def multi_pass(block: Block) -> None:
    """The chunks' totals meet in memory, so each phase is a launch, and reads its chunk again."""
    b, loops, chunks = block.b, block.loops, block.config.chunks
    line_shape = loops.line_of(loops.shape, Const(1))
    shape = *loops.lines_of_blocks()[1], Const(chunks), *line_shape
    groups = [group for phase in block.phases for group in phase.groups]
    arrays = [
        b.allocate_each("chunk_totals", block.state(group).op.dtype, shape, "global")
        for group in groups
    ]
    unwritten = iter(arrays)

    def publish(_: Totals, own: Bundle) -> Bundle:
        place = *loops.lines_of_blocks()[0], loops.chunk
        for source, array in zip(map(k.Region.whole, own), next(unwritten), strict=True):
            b.emit(k.Copy(source, k.Region(array, (*place, *source.axes))))
        return own

    def reader(parts: Bundle) -> Callable[[Expr, Indices], Bundle]:
        return lambda chunk, line: load_each(parts, (*loops.lines_of_blocks()[0], chunk, *line))

    for phase in block.phases:
        tensors = *phase.of_lines, *phase.invariant, *phase.tensors
        fetched = {tensor.args[0] for tensor in tensors if isinstance(tensor, g.Fetch)}
        with loops.blocks():
            for group, parts in zip(groups, arrays, strict=True):
                if any(anchor.name in fetched for anchor in group):
                    with b.on_behalf_of(group):
                        whole = _combined(loops, block.state(group).op, chunks, reader(parts))
                    block.chip.reduced(group, whole)
            block.run_phase(phase, join=publish)


def _combined(
    loops: TileLoops,
    op: Combiner,
    chunks: int,
    total_of: Callable[[Expr, Indices], Bundle],
    reverse: bool = False,
) -> Bundle:
    """The threads that share a line each take the totals of a few chunks."""
    b, axis, shape = loops.b, loops.tiles.axis, loops.line_of(loops.shape, Const(chunks))
    digits = list(digits_of(loops.tiles.layout(loops.shape)))
    threads = [digit for digit in digits[axis] if digit.stride]
    digits[axis] = Digit(ceil_div(chunks, count(threads))), *threads
    parts = b.allocate_each("parts", op.dtype, shape, "fragment", layout_of(shape, digits))
    with b.forall("ijk", shape) as element:
        b.store_each(parts, element, total_of(element[axis], loops.line_of(element)))
    if op.operator.commutes:
        whole = loops.per_line("line_total", op.dtype)
        b.emit(k.Reduce(None, op.op, k.several(parts), axis, k.several(whole)))
    else:
        whole = loops.per_line("line_total", op.dtype, op.neutral)
        tiles = k.several(map(k.Region.whole, parts))
        b.emit(k.Scan(tiles, axis, op.op, reverse=reverse, carry=k.several(whole)))
    return whole
