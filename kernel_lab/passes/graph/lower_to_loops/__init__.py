from __future__ import annotations

from collections.abc import Sequence

from kernel_lab.analysis.axis_graphs import AxisGraph
from kernel_lab.analysis.ranges import Scope
from kernel_lab.analysis.tiles import Tiles
from kernel_lab.errors import Error, Origin
from kernel_lab.frontend.tiles.bundles import Bundle
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.domain import Domain
from kernel_lab.ir.expr import ONE, Buffer, Const, Var, ceildiv
from kernel_lab.ir.names import Names
from kernel_lab.ir.operations import identity
from kernel_lab.passes.building import Indices, LoopBuilder
from kernel_lab.passes.context import PassContext, needs
from kernel_lab.passes.graph.demands import prologue
from kernel_lab.passes.graph.lower_to_loops import strategies
from kernel_lab.passes.graph.lower_to_loops.emitter import Emitter
from kernel_lab.passes.graph.lower_to_loops.persistent import PersistentKernel
from kernel_lab.passes.graph.lower_to_loops.pointwise import LoopNest
from kernel_lab.passes.graph.lower_to_loops.products import ProductKernel
from kernel_lab.passes.graph.lower_to_loops.state import State
from kernel_lab.passes.graph.schedule.pointwise import THREADS
from kernel_lab.passes.tile_loops import Sink, Source, TileLoops

_PYTHON_RAISES = "Python would divide by zero here, or find no finite and real power."


def lower_to_loops(graph: g.Graph, ctx: PassContext) -> k.Module:
    """Turn each kernel into loops, with indices and predicates that come from its iter domains.

    Block loops become a grid, and serial loops stay loops. For a scan or a reduction, the loops
    over threads and registers become one tile: a fragment, whose layout is those same loops.
    A persistent kernel has a forall over that tile between each reduction and the next.

    Each tensor's transforms are walked backward from the loops: a split multiplies, a merge
    divides, and a resize subtracts its offset. A load is guarded wherever a resize grows or a split
    is uneven.
    """
    is_ready = bool(graph.kernels) and all(kernel.strategy for kernel in graph.kernels)
    needs(is_ready, "lower_to_loops", "schedule", "it needs to be told each kernel's loops")
    in_memory = [t for t in graph.tensors if isinstance(t, g.Argument | g.Captured | g.Write)]
    buffers = {t.name: Buffer(t.name, t.dtype, t.stored_shape) for t in in_memory}
    scalars = [param for param in graph.params if isinstance(param, Var)]
    variables = (var.name for var in (*graph.symbols, *scalars))
    names = Names([*buffers, *variables, *(op.name for op in graph.operators)])
    b = LoopBuilder(names, Scope.of(graph))
    for fact in graph.facts:
        is_of_floats = not fact.variables.isdisjoint(scalars)
        b.emit(k.Assert(fact, _PYTHON_RAISES if is_of_floats else ""))
    emitter, axes = Emitter(b, graph, buffers), AxisGraph(graph, "loop")
    for kernel, segment in zip(graph.kernels, graph.segments, strict=True):
        anchor, result = g.anchor_of(segment), segment[-1]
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
        if kernel.is_persistent:
            ctx.note(PersistentKernel(emitter, kernel, segment).emit())
        elif kernel.strategy == "product":
            ctx.note(ProductKernel(emitter, segment).emit())
        elif anchor:
            ctx.note(_lower_anchored(emitter, kernel, segment, anchor, axes))
        else:
            LoopNest(emitter, segment, _shared_domain(segment, axes).loops).emit(kernel.threads)
            ctx.note(
                f"{result.name}: its block loops became a grid, and its thread loops a forall."
            )

    def param(name: str, role: k.Role) -> k.Param:
        return k.Param(buffers[name], role, getattr(graph[name], "aligned", True))

    params = [p if isinstance(p, Var) else param(p, "In") for p in graph.params]
    params += [param(t.name, "In") for t in in_memory if isinstance(t, g.Captured)]
    params += [param(name, "Out") for name in graph.results]
    return k.Module(graph.name, tuple(params), tuple(b.statements), ctx.target.name, graph.index)


def _speakers(kernel: g.KernelSchedule, segment: Sequence[g.Tensor]) -> Sequence[g.Tensor]:
    """The tensors that a kernel's grid and loops are credited to."""
    return segment[-1:] if kernel.is_persistent else g.anchors_of(segment) or segment[-1:]


def _start_scatter(b: LoopBuilder, scatter: g.Scatter, buffer: Buffer, ctx: PassContext) -> None:
    """Its array starts as the identity. Unless that is 0, a launch has to fill it."""
    if ctx.options.deterministic and scatter.op == "add" and scatter.dtype in dtypes.FLOATS:
        raise Error(
            "Atomics add floats in any order, so this cannot be deterministic. Add integers, or "
            "sum over a mask: (values * (indices == np.arange(n)[:, None])).sum(1).",
            scatter.origin,
        )
    start = Const(identity(scatter.op, scatter.dtype), scatter.dtype)
    b.emit(k.Alloc(buffer, zeroed=not start.value), scatter.origin)
    if start.value:
        blocks = b.grid(["block"], [ceildiv(scatter.size, THREADS)], THREADS)
        with blocks as (block,), b.forall(["j"], [Const(THREADS)]) as (j,):
            position = b.scope.simplify(block * THREADS + j)
            with b.guarded(position < scatter.size):
                b.emit(k.Store(buffer, (position,), start), scatter.origin)


def _shared_domain(tensors: Sequence[g.Tensor], axes: AxisGraph) -> Domain:
    """The last tensor's. Values pass in registers, so all must have its loops in the loop graph."""
    last = tensors[-1]
    for tensor in tensors:
        if not (tensor.domain and axes.share_loops(tensor.name, last.name)):
            raise Error(f"{tensor.name} and {last.name} have different loops.", tensor.origin)
    assert last.domain
    return last.domain


def _lower_anchored(
    emitter: Emitter,
    kernel: g.KernelSchedule,
    segment: tuple[g.Tensor, ...],
    anchor: g.Accumulate | g.Reduction,
    axes: AxisGraph,
) -> str:
    """Emits a kernel that is built around a scan or a reduction, and says how."""
    b, feeding, anchors = emitter.b, prologue(segment), g.anchors_of(segment)
    before = [tensor for tensor in segment if tensor.name in feeding]
    after = [t for t in segment if t.name not in feeding and not isinstance(t, g.Anchor)]
    is_scan, state = isinstance(anchor, g.Accumulate), State(emitter.graph, anchors, b.operators)
    loops = TileLoops(b, Tiles.of(emitter.graph, segment), state.op, *g.flags_of(anchor))
    operand = emitter.graph[anchor.args[0]]

    def read(at: Indices) -> Bundle:
        return state.operands(emitter.compute(before, at))

    def write(at: Indices, values: Bundle) -> None:
        given = {anchor.name: state.result(anchor, values) for anchor in anchors}
        emitter.store(after, at, emitter.compute([*anchors, *after], at, given))

    def is_staged(tensor: g.Tensor) -> bool:
        return is_scan and not axes.leads_through(tensor.name, anchor.name)

    source = Source(_shared_domain([*before, operand], axes), read, is_staged(operand))
    sink = Sink(_shared_domain(after, axes), write, is_staged(after[-1]))
    if isinstance(anchor, g.Accumulate):
        sink = loops.from_identity(sink, anchor.axis)
    loops.trim(end.domain for end in (source, sink) if end.is_staged)
    chunks = strategies.Chunks(kernel, g.along(anchor)) if kernel.totals else None
    tile = f"{anchor.name}: a block works on a tile of {' x '.join(map(str, loops.shape))}"
    staged = [side for side, end in (("loaded", source), ("stored", sink)) if end.is_staged]
    if staged:
        tile += f", which is {' and '.join(staged)} through shared memory, as that has other loops"
    if not is_scan:
        strategies.reduction(loops, source, sink, chunks)
        then = "A second launch combines the chunks' totals." if chunks else "One launch is enough."
    elif kernel.strategy == "sweep":
        strategies.tree_in_memory(loops, source, sink)
        return f"{anchor.name}: the baseline has no tiles. Each level of its tree is a launch."
    elif chunks:
        strategies.two_pass(loops, source, sink, chunks)
        then = "Three launches reduce each chunk, scan those totals, and scan each chunk."
    elif b.scope.simplify(loops.tiles.chunk_count) is not ONE:
        strategies.look_back(loops, source, sink)
        then = "T.look_back turns the tile's total into the total of all the tiles before it."
    elif kernel.threads:
        strategies.in_shared_memory(loops, source, sink, kernel.threads)
        then = "It has whole lines, and is scanned where it lies."
    else:
        strategies.running_carry(loops, source, sink)
        then = "It has whole lines, so no carry is needed."
        then = "A carry takes each tile's total to the next." if loops.has_steps else then
    return f"{tile}. {then}"
