from __future__ import annotations

import itertools
from collections.abc import Sequence

from kernel_lab.analysis.axis_graphs import AxisGraph
from kernel_lab.errors import Error
from kernel_lab.frontend.tiles.builder import Builder, Macro
from kernel_lab.frontend.tiles.statements import expand
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.domain import Axes, Parallel
from kernel_lab.ir.expr import ONE, ZERO, Buffer, Const, Expr, Load, Var, static
from kernel_lab.ir.names import Names
from kernel_lab.passes.context import PassContext, needs
from kernel_lab.passes.graph.demands import prologue
from kernel_lab.passes.graph.lower_to_loops.emitter import Emitter
from kernel_lab.templates import TEMPLATES
from kernel_lab.templates.lines import Lines

_LOOP_NAMES = {"block": "block", "thread": "j", "serial": "i", "unroll": "u", "vector": "v"}


def lower_to_loops(graph: g.Graph, ctx: PassContext) -> k.Module:
    """Turn each kernel into loops, with indices and predicates that come from its iter domains.

    Each tensor's transforms are walked backward from the loops: a split multiplies, a merge
    divides, and a resize subtracts its offset. A load is guarded wherever a resize grows or a split
    is uneven. Scans and reductions fill in their strategy's template, written in the tile language.
    """
    is_ready = bool(graph.kernels) and all(kernel.strategy for kernel in graph.kernels)
    needs(is_ready, "lower_to_loops", "schedule", "it needs to be told each kernel's loops")
    in_memory = [t for t in graph.tensors if isinstance(t, g.Argument | g.Captured | g.Write)]
    buffers = {t.name: Buffer(t.name, t.dtype, t.shape) for t in in_memory}
    scalars = [param for param in graph.params if isinstance(param, Var)]
    b = Builder(Names([*buffers, *(var.name for var in (*graph.symbols, *scalars))]))
    for fact in graph.facts:
        b.emit(k.Assert(fact))
    emitter, axes = Emitter(b, graph, buffers), AxisGraph(graph, "loop")
    for kernel, segment in zip(graph.kernels, graph.segments, strict=True):
        anchor = g.anchor_of(segment)
        b.origin = (anchor or segment[-1]).origin
        for write in (tensor for tensor in segment if isinstance(tensor, g.Write)):
            if write.name not in graph.results:
                b.emit(k.Alloc(buffers[write.name]), write.origin)
        if kernel.strategy != "empty" and anchor:
            _lower_fold(emitter, kernel, segment, anchor, axes)
        elif kernel.strategy != "empty":
            _LoopNest(emitter, segment, _loops(segment, axes)).emit(kernel.threads)

    def param(name: str, role: k.Role) -> k.Param:
        return k.Param(buffers[name], role, getattr(graph[name], "aligned", True))

    params = [p if isinstance(p, Var) else param(p, "In") for p in graph.params]
    params += [param(t.name, "In") for t in in_memory if isinstance(t, g.Captured)]
    params += [param(name, "Out") for name in graph.results]
    return k.Module(graph.name, tuple(params), tuple(b.statements), ctx.target.name, graph.index)


def _loops(tensors: Sequence[g.Tensor], axes: AxisGraph) -> Axes:
    """The loops that these tensors share: one for each of their groups in the loop graph."""
    last = tensors[-1]
    shared = [axes.group(axis) for axis in axes.loop_axes(last.name)]
    for tensor in tensors:
        own = [axes.group(axis) for axis in axes.loop_axes(tensor.name)]
        if not tensor.domain or own != shared:
            raise Error(f"{tensor.name} and {last.name} have different loops.", tensor.origin)
    return tuple(loop.axis for loop in axes.loop_axes(last.name))


def _lower_fold(
    emitter: Emitter,
    kernel: g.KernelSchedule,
    segment: tuple[g.Tensor, ...],
    anchor: g.Accumulate | g.Reduction,
    axes: AxisGraph,
) -> None:
    feeding = prologue(segment)
    before = [tensor for tensor in segment if tensor.name in feeding]
    after = [tensor for tensor in segment if tensor.name not in feeding]

    def read(b: Builder, position: tuple[Expr, ...], inside: Expr) -> Expr:
        return emitter.compute(before, position, inside)[anchor.args[0]]

    def write(b: Builder, position: tuple[Expr, ...], value: Expr) -> None:
        emitter.store(after, position, emitter.compute(after, position, given={anchor.name: value}))

    _loops(after, axes)
    outer, length, inner = (emitter.scope.simplify(axis.extent) for axis in _loops(before, axes))
    flags = (anchor.exclusive, anchor.reverse) if isinstance(anchor, g.Accumulate) else ()
    lines = Lines(anchor.dtype, anchor.op, outer, length, inner, Macro(read), Macro(write), *flags)
    emitter.bind_host_values(segment)
    expand(emitter.b, TEMPLATES["planes" if kernel.planes else kernel.strategy], lines, kernel)


class _LoopNest:
    """Blocks become a grid, threads a forall, and the other loops stand within that."""

    def __init__(self, emitter: Emitter, segment: tuple[g.Tensor, ...], loops: Axes) -> None:
        self.emitter, self.b, self.segment = emitter, emitter.b, segment
        self.loops = loops
        self.indices: list[Expr] = [ZERO] * len(self.loops)

    def emit(self, threads: int) -> None:
        self.emitter.bind_host_values(self.segment)
        variables, extents = self._open("block")
        with self.emitter.within(variables, extents) as body:
            tiles = self._stage()
            items, sides = self._open("thread")
            with self.emitter.within(items, sides) as inner:
                kinds = ("serial", "unroll", "vector")
                rest = [n for n, axis in enumerate(self.loops) if axis.kind in kinds]
                self._nest(rest, {name: Load(tile, items[::-1]) for name, tile in tiles.items()})
            self.b.emit(k.Forall(items, sides, tuple(inner)))
        self.b.emit(k.Grid(variables, extents, threads, tuple(body), "shared"))

    def _open(self, kind: Parallel) -> tuple[tuple[Var, ...], tuple[Expr, ...]]:
        chosen = [n for n, axis in enumerate(self.loops) if axis.kind == kind]
        wanted = [f"{_LOOP_NAMES[kind]}{n}" for n in chosen] if chosen[1:] else [_LOOP_NAMES[kind]]
        variables = tuple(map(self.b.names.var, wanted))
        for position, var in zip(chosen, variables, strict=False):
            self.indices[position] = var
        return variables, tuple(self.loops[position].extent for position in chosen) or (ONE,)

    def _stage(self) -> dict[str, Buffer]:
        """Load the transposed reads into shared tiles, with the thread axes the other way round."""
        reads = [t for t in self.segment if isinstance(t, g.Read) and t.staged]
        if not reads:
            return {}
        variables, extents = self._open("thread")
        items, sides = variables[::-1], extents[::-1]
        tiles = {}
        for read in reads:
            tile = Buffer(self.b.names.fresh(f"{read.args[0]}_tile"), read.dtype, sides, "shared")
            self.b.emit(k.Alloc(tile), read.origin)
            tiles[read.name] = tile
        with self.emitter.within(items, sides) as body:
            for name, value in self.emitter.compute(reads, tuple(self.indices)).items():
                self.b.emit(k.Store(tiles[name], items, value))
        self.b.emit(k.Forall(items, sides, tuple(body)))
        return tiles

    def _nest(self, positions: list[int], staged: dict[str, Expr]) -> None:
        if not positions:
            self._body(staged)
            return
        extent, kind = self.loops[positions[0]]
        self.indices[positions[0]] = var = self.b.names.var(_LOOP_NAMES[kind])
        with self.emitter.within((var,), (extent,)) as body:
            self._nest(positions[1:], staged)
        assert kind in ("serial", "unroll", "vector")
        self.b.emit(k.For(var, extent, tuple(body), kind))

    def _body(self, staged: dict[str, Expr]) -> None:
        repeats = {n: axis.extent for n, axis in enumerate(self.loops) if axis.kind == "repeat"}
        inside = self.emitter.position(self.segment[-1], tuple(self.indices)).guard
        with self.emitter.guarded(inside):
            values = self.emitter.compute(self.segment, tuple(self.indices), given=staged)
            for repeat in itertools.product(*(range(static(n) or 0) for n in repeats.values())):
                at = dict(zip(repeats, map(Const, repeat), strict=True))
                indices = tuple(at.get(n, index) for n, index in enumerate(self.indices))
                self.emitter.store(self.segment, indices, values)
