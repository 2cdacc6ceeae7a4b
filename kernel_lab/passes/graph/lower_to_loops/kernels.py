"""One kernel of a graph, as its grids."""

from __future__ import annotations

from collections.abc import Sequence

from kernel_lab.analysis.axis_graphs import AxisGraph
from kernel_lab.analysis.loops import epochs
from kernel_lab.errors import Error, Origin
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import ONE, Buffer, Const, ceildiv
from kernel_lab.ir.operations import identity
from kernel_lab.passes.building import LoopBuilder
from kernel_lab.passes.configs.defaults import MIN_THREADS
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.graph.lower_to_loops import carries, long_lines
from kernel_lab.passes.graph.lower_to_loops.block import Block
from kernel_lab.passes.graph.lower_to_loops.emitter import Emitter
from kernel_lab.passes.graph.lower_to_loops.recurrences import recur
from kernel_lab.support.formatting import counted


def emit_kernel(
    emitter: Emitter, number: int, axes: AxisGraph, ctx: PassContext, loop: g.Loop | None = None
) -> None:
    """Emit a kernel's grids. A `loop`, if one is given, goes around each block's work."""
    b, graph = emitter.b, emitter.graph
    kernel, segment = graph.kernels[number], graph.segments[number]
    b.origin = Origin.merged(t.origin for t in _speakers(kernel, segment))
    for write in (tensor for tensor in segment if isinstance(tensor, g.Write)):
        if isinstance(write, g.Scatter):
            is_in_a_loop = len(epochs(graph)[write.name]) > 1
            _start_scatter(b, write, emitter.buffers[write.name], is_in_a_loop, ctx)
        elif write.name not in graph.results and not getattr(write, "state", ""):
            b.emit(k.Alloc(emitter.buffers[write.name]), write.origin)
    if kernel.strategy == "empty":
        ctx.note(f"{segment[-1].name} is empty, so it gets no launch.")
        return
    emitter.bind_host_values(segment)
    block = Block(emitter, number, axes)
    how = recur(block, loop) if loop else _launch(block)
    ctx.note(f"{(g.anchor_of(segment) or segment[-1]).name}: {_described(block)}{how}")
    if block.skips_tiles:
        ctx.note("The loop leaves out the tiles of keys that the mask rules out altogether.")


def _speakers(kernel: g.KernelSchedule, segment: Sequence[g.Tensor]) -> Sequence[g.Tensor]:
    """The tensors that a kernel's grid and loops are credited to."""
    return segment[-1:] if kernel.is_persistent else g.anchors_of(segment) or segment[-1:]


def _start_scatter(
    b: LoopBuilder, scatter: g.Scatter, buffer: Buffer, is_in_a_loop: bool, ctx: PassContext
) -> None:
    """A new array starts as the identity. A memset can make that 0, but only once for a call."""
    if ctx.options.deterministic and scatter.op == "add" and scatter.dtype in dtypes.FLOATS:
        raise Error(
            "Atomics add floats in any order, so this cannot be deterministic. Add integers, or "
            "sum over a mask: (values * (indices == np.arange(n)[:, None])).sum(1).",
            scatter.origin,
        )
    if isinstance(scatter, g.Update):
        return
    start = Const(identity(scatter.op, scatter.dtype), scatter.dtype)
    b.emit(k.Alloc(buffer, zeroed=not (start.value or is_in_a_loop)), scatter.origin)
    if start.value or is_in_a_loop:
        blocks = b.grid(["block"], [ceildiv(scatter.size, MIN_THREADS)], MIN_THREADS)
        with blocks as (block,), b.forall(["j"], [Const(MIN_THREADS)]) as (j,):
            position = b.scope.simplify(block * MIN_THREADS + j)
            with b.guarded(position < scatter.size):
                b.emit(k.Store(buffer, (position,), start), scatter.origin)


def _launch(block: Block) -> str:
    """Emits the kernel's grids, and says how a total gets from one tile to the next."""
    kernel, loops, first = block.kernel, block.loops, block.phases[0]
    if kernel.strategy == "sweep":
        carries.tree_in_memory(block)
        return "Each level of its tree is a launch."
    if kernel.strategy == "cluster":
        long_lines.in_a_cluster(block)
        return "The blocks of a cluster hold a line together, and gather each other's totals."
    if kernel.strategy == "multi_pass":
        long_lines.multi_pass(block)
        return "Each phase is a launch, which combines the chunks' totals and reads its own again."
    if kernel.totals:
        carries.two_pass(block, kernel.totals)
        if first.epilogue:
            return "Three launches reduce each chunk, scan those totals, and scan each chunk."
        return "A second launch combines the chunks' totals."
    if first.groups and block.b.scope.simplify(loops.tiles.chunk_count) is not ONE:
        carries.look_back(block)
        return "T.look_back turns the tile's total into the total of all the tiles before it."
    with loops.grid(), block.chip.across_lines(), loops.lines():
        block.run()
    if first.products and isinstance(first.products[0], g.Attention):
        return (
            "For each tile of keys, one T.dot makes the scores. What was summed so far is scaled "
            "down to the new maximum, and another T.dot adds the weighted values."
        )
    if first.products:
        return "T.dot adds the product of two shared tiles to it at each step."
    if not first.groups:
        return "No element needs another."
    if not loops.has_steps:
        return "It has whole lines, so no carry is needed."
    if kernel.is_persistent:
        return "Each phase walks along the line, and what is kept waits in shared memory."
    return "A carry takes each tile's total to the next."


def _described(block: Block) -> str:
    if block.kernel.strategy == "sweep":
        return "the baseline has no tiles. "
    own = (block.loops.tiles.domain.loops[n].extent for n, _ in block.loops.tiles.own)
    tile = " x ".join(map(str, (*block.loops.shape, *own))) or "1"
    text = f"a block works on a tile of {tile}, in {counted(len(block.phases), 'phase')}. "
    if block.staged:
        text += f"The loops of {' and '.join(block.staged)} differ, so a shared tile lies between. "
    return text
