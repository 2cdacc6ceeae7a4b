from __future__ import annotations

from collections.abc import Sequence

from kernel_lab.analysis.axis_graphs import AxisGraph
from kernel_lab.analysis.positions import Positions
from kernel_lab.analysis.products import products_among
from kernel_lab.analysis.ranges import Scope
from kernel_lab.analysis.tiles import Tiles
from kernel_lab.errors import Error, Origin
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.config import PRODUCTS
from kernel_lab.ir.expr import ONE, Buffer, Const, Var, ceildiv
from kernel_lab.ir.names import Names
from kernel_lab.ir.operations import identity
from kernel_lab.passes.building import LoopBuilder
from kernel_lab.passes.configs.defaults import MIN_THREADS
from kernel_lab.passes.context import PassContext, needs
from kernel_lab.passes.graph.demands import fan_in, prologue
from kernel_lab.passes.graph.lower_to_loops import carries, long_lines
from kernel_lab.passes.graph.lower_to_loops.block import Block
from kernel_lab.passes.graph.lower_to_loops.emitter import Emitter
from kernel_lab.passes.graph.phases import Phases
from kernel_lab.passes.tile_loops import TileLoops
from kernel_lab.support.formatting import counted

_PYTHON_RAISES = "Python would divide by zero here, or find no finite and real power."


def lower_to_loops(graph: g.Graph, ctx: PassContext) -> k.Module:
    """Turn each kernel into loops, with indices and predicates that come from its iter domains.

    Block loops become a grid, and serial loops stay loops. The loops over threads and registers
    become one tile: a fragment, whose layout is those same loops. The work on it goes in phases,
    each a forall that may end in a scan or a reduction. A matrix product is a `T.dot`.

    Each tensor's transforms are walked backward from the loops: a split multiplies, a merge
    divides, and a resize subtracts its offset. A load is guarded wherever a resize grows or a split
    is uneven.
    """
    is_ready = bool(graph.kernels) and all(kernel.strategy for kernel in graph.kernels)
    needs(is_ready, "lower_to_loops", "schedule", "it needs to be told each kernel's loops")
    in_memory = [t for t in graph.tensors if isinstance(t, g.Argument | g.Captured | g.Write)]
    buffers = {t.name: Buffer(t.name, t.dtype, t.stored_shape) for t in in_memory}
    updated = {t.name: graph.updated_by(t) for t in in_memory if isinstance(t, g.Update)}
    buffers |= {name: buffers[argument] for name, argument in updated.items()}
    scalars = [param for param in graph.params if isinstance(param, Var)]
    variables = (var.name for var in (*graph.symbols, *scalars))
    names = Names([*buffers, *variables, *(op.name for op in graph.operators)])
    b = LoopBuilder(names, Scope.of(graph))
    for fact in graph.facts:
        is_of_floats = not fact.variables.isdisjoint(scalars)
        b.emit(k.Assert(fact, _PYTHON_RAISES if is_of_floats else ""))
    emitter, axes = Emitter(b, graph, buffers), AxisGraph(graph, "loop")
    for kernel, segment in zip(graph.kernels, graph.segments, strict=True):
        result = segment[-1]
        b.origin = Origin.merged(t.origin for t in _speakers(kernel, segment))
        for write in (tensor for tensor in segment if isinstance(tensor, g.Write)):
            if isinstance(write, g.Scatter):
                _start_scatter(b, write, buffers[write.name], ctx)
            elif write.name not in graph.results:
                b.emit(k.Alloc(buffers[write.name]), write.origin)
        if kernel.strategy == "empty":
            ctx.note(f"{result.name} is empty, so it gets no launch.")
            continue
        emitter.bind_host_values(segment)
        block = _block(emitter, kernel, segment, axes)
        how = _launch(block, kernel)
        ctx.note(f"{(g.anchor_of(segment) or result).name}: {_described(block, kernel)}{how}")
        if block.skips_tiles:
            ctx.note("The loop leaves out the tiles of keys that the mask rules out altogether.")

    def param(name: str, role: k.Role) -> k.Param:
        return k.Param(buffers[name], role, getattr(graph[name], "aligned", True))

    roles: dict[str, k.Role] = dict.fromkeys(updated.values(), "InOut")
    params = [p if isinstance(p, Var) else param(p, roles.get(p, "In")) for p in graph.params]
    params += [param(t.name, "In") for t in in_memory if isinstance(t, g.Captured)]
    params += [param(name, "Out") for name in graph.results if name not in updated]
    return k.Module(graph.name, tuple(params), tuple(b.statements), ctx.target.name, graph.index)


def _speakers(kernel: g.KernelSchedule, segment: Sequence[g.Tensor]) -> Sequence[g.Tensor]:
    """The tensors that a kernel's grid and loops are credited to."""
    return segment[-1:] if kernel.is_persistent else g.anchors_of(segment) or segment[-1:]


def _start_scatter(b: LoopBuilder, scatter: g.Scatter, buffer: Buffer, ctx: PassContext) -> None:
    """A new array starts as the identity. Unless that is 0, a launch has to fill it."""
    if ctx.options.deterministic and scatter.op == "add" and scatter.dtype in dtypes.FLOATS:
        raise Error(
            "Atomics add floats in any order, so this cannot be deterministic. Add integers, or "
            "sum over a mask: (values * (indices == np.arange(n)[:, None])).sum(1).",
            scatter.origin,
        )
    if isinstance(scatter, g.Update):
        return
    start = Const(identity(scatter.op, scatter.dtype), scatter.dtype)
    b.emit(k.Alloc(buffer, zeroed=not start.value), scatter.origin)
    if start.value:
        blocks = b.grid(["block"], [ceildiv(scatter.size, MIN_THREADS)], MIN_THREADS)
        with blocks as (block,), b.forall(["j"], [Const(MIN_THREADS)]) as (j,):
            position = b.scope.simplify(block * MIN_THREADS + j)
            with b.guarded(position < scatter.size):
                b.emit(k.Store(buffer, (position,), start), scatter.origin)


def _block(
    emitter: Emitter, kernel: g.KernelSchedule, segment: Sequence[g.Tensor], axes: AxisGraph
) -> Block:
    graph, scan = emitter.graph, g.anchor_of(segment)
    is_product = kernel.strategy in PRODUCTS
    products = products_among(graph, segment, Positions(graph)) if is_product else {}
    staged = [t.name for t in segment if isinstance(t, g.Read | g.Write) and t.staged]
    staged = [name for name in staged if not isinstance(graph[name], g.Scatter)]
    if not kernel.is_persistent:
        feeding = prologue(segment)
        moving = [t for t in segment if not isinstance(t, g.Anchor) and t.name not in staged]
        # The factors of an inner product have one more loop.
        inner = (name for t in segment if isinstance(t, g.InnerProduct) for name in t.args)
        deeper = {tensor.name for tensor in fan_in(segment, inner)}
        _share_loops([tensor for tensor in moving if tensor.name in feeding - deeper], axes)
        _share_loops([tensor for tensor in moving if tensor.name not in feeding], axes)
        if isinstance(scan, g.Accumulate):
            ends = scan.args[0], segment[-1].name
            staged += [name for name in ends if not axes.leads_through(name, scan.name)]
    loops = TileLoops(emitter.b, Tiles.of(graph, kernel, segment), kernel.threads)
    phases = Phases(graph, segment, kernel.held, products)
    assert kernel.config
    return Block(emitter, loops, segment, phases, kernel.config, staged)


def _share_loops(tensors: Sequence[g.Tensor], axes: AxisGraph) -> None:
    """Values pass in registers, so all must have the last one's loops in the loop graph."""
    for tensor in tensors:
        if not (tensor.domain and axes.share_loops(tensor.name, tensors[-1].name)):
            raise Error(
                f"{tensor.name} and {tensors[-1].name} have different loops.", tensor.origin
            )


def _launch(block: Block, kernel: g.KernelSchedule) -> str:
    """Emits the kernel's grids, and says how a total gets from one tile to the next."""
    loops, first = block.loops, block.phases[0]
    if kernel.strategy == "sweep":
        carries.tree_in_memory(block, kernel.threads)
        return "Each level of its tree is a launch."
    assert kernel.config
    if kernel.strategy == "cluster":
        long_lines.in_a_cluster(block, kernel.config.chunks)
        return "The blocks of a cluster hold a line together, and gather each other's totals."
    if kernel.strategy == "multi_pass":
        long_lines.multi_pass(block, kernel.config.chunks)
        return "Each phase is a launch, which combines the chunks' totals and reads its own again."
    if kernel.totals:
        carries.two_pass(block, kernel.totals)
        if first.epilogue:
            return "Three launches reduce each chunk, scan those totals, and scan each chunk."
        return "A second launch combines the chunks' totals."
    if first.groups and block.b.scope.simplify(loops.tiles.chunk_count) is not ONE:
        carries.look_back(block, kernel.config)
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


def _described(block: Block, kernel: g.KernelSchedule) -> str:
    if kernel.strategy == "sweep":
        return "the baseline has no tiles. "
    own = (block.loops.tiles.domain.loops[n].extent for n, _ in block.loops.tiles.own)
    tile = " x ".join(map(str, (*block.loops.shape, *own))) or "1"
    text = f"a block works on a tile of {tile}, in {counted(len(block.phases), 'phase')}. "
    if block.staged:
        text += f"The loops of {' and '.join(block.staged)} differ, so a shared tile lies between. "
    return text
