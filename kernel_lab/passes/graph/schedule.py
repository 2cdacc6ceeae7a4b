from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kernel_lab.analysis.positions import Positions
from kernel_lab.ir import graph as g
from kernel_lab.ir.config import Config
from kernel_lab.ir.domain import Broadcast, Domain, Resize, Transform
from kernel_lab.ir.expr import ONE, ZERO, Expr
from kernel_lab.ir.graph_printer import Numbering
from kernel_lab.ir.polynomial import normalize
from kernel_lab.passes import tiling
from kernel_lab.passes.configs.problems import (
    Empty,
    Lines,
    Pointwise,
    Problem,
    Product,
    as_seen_by,
    problem_of,
    totals_as_lines,
)
from kernel_lab.passes.context import PassContext, needs
from kernel_lab.passes.graph.demands import prologue
from kernel_lab.passes.graph.phases import routed
from kernel_lab.passes.tiling import Replay, Schedules


def schedule(graph: g.Graph, ctx: PassContext) -> g.Graph:
    """Write each kernel's config as loops, on one reference tensor, and replay them on the others.

    Before:  loop [iS0{4096}]      After:  loop [iB3{8}, iT4{128}, iV2{4}]

    Pointwise work is merged into one axis and split into blocks, threads and a vector. A scan or a
    reduction is seen as [outer, scan, inner], which moves no data, and is split into tiles.
    This pass decides nothing: each factor is a knob.

    In `iT4{128}` the letter is the loop's parallel type: Block, Thread, Serial, Unroll or Vector.
    """
    is_ready = bool(graph.kernels) and all(kernel.config for kernel in graph.kernels)
    needs(is_ready, "schedule", "configure", "it needs to be told each kernel's knobs")
    kernels, made = list(graph.kernels), dict[str, list[g.Tensor]]()
    for n, kernel in enumerate(graph.kernels):
        if kernel.config and not kernel.strategy:
            p = problem_of(graph, n, ctx.target, ctx.options.deterministic)
            kernels[n], segment = _applied(graph, n, kernel.config, as_seen_by(kernel.config, p))
            made |= {tensor.name: [tensor] for tensor in segment}
            subject = g.anchor_of(segment) or segment[-1]
            loops = ", ".join(map(str, Numbering().new(subject.scheduled.loops)))
            ctx.note(f"{subject.name} gets the loops for {kernel.config.strategy}: [{loops}].")
    return replace(graph.replacing(made), kernels=tuple(kernels))


def _applied(
    graph: g.Graph, number: int, f: Config, p: Problem
) -> tuple[g.KernelSchedule, list[g.Tensor]]:
    kernel, segment = replace(graph.kernels[number], strategy=f.strategy), graph.segments[number]
    if isinstance(p, Empty):
        return kernel, list(segment)
    load, work, store = [list(f.by_hand)] * 3 if f.by_hand is not None else _transforms(f, p)
    if isinstance(p, Pointwise) or f.planes or f.strategy == "sweep":
        kernel = replace(kernel, threads=f.threads)
    if kernel.is_persistent:
        assert not isinstance(p, Pointwise)
        held = (
            name
            for name in p.holdings[f.held]().phases.slots
            if not isinstance(graph[name], g.Anchor)
        )
        kernel = replace(kernel, held=tuple(held))
    if isinstance(p, Pointwise) or kernel.is_persistent:
        moved, own = Replay(load), Replay(work)
        tensors = routed(graph, segment, Positions(graph))
        return kernel, [_staged(moved(t)) if t.name in f.staged else own(t) for t in tensors]

    anchor = g.anchors_of(segment)[0]
    shape = graph[anchor.args[0]].shape
    if f.totals:
        axes, lines = totals_as_lines(graph, segment, work, f)
        kernel = replace(kernel, totals=Domain.of(axes, tiling.tiled(lines, f.totals).work))
    if isinstance(anchor, g.Reduction):
        work = store = _after_reduction(anchor, shape, load, kernel.totals)
    before, own, after = map(Replay, (load, work, store))
    replays = dict.fromkeys(prologue(segment), before)
    return kernel, [
        replays.get(t.name, own if isinstance(t, g.Anchor) else after)(t) for t in segment
    ]


def _transforms(f: Config, p: Pointwise | Lines | Product) -> Schedules:
    if isinstance(p, Product):
        return Schedules(*[tiling.product_tiles(p.terms, p.axes, f)] * 3)
    if isinstance(p, Pointwise):
        if p.crossing and f.strategy != "pointwise":
            return tiling.transposing(p.shape, p.crossing.read, p.crossing.written, f)
        return tiling.in_vectors(p.loops(f.repeats), f)
    if f.strategy == "sweep":
        return tiling.by_rows(p.loops)
    if f.planes:
        return tiling.whole_planes(p.loops, f, p.sector)
    if f.is_staged and p.kind == "persistent":
        # Where so many rows end on a vector, a block's run need not be moved to a sector's edge.
        is_enough = p.inner.is_one and f.teams % p.sector and f.teams % (p.sector // 2) == 0
        return tiling.whole_planes(p.loops, f, p.sector // 2 if is_enough else p.sector)
    return tiling.tiled(p.loops, f, p.sector, p.period(f), turns=p.turns)


def _staged(tensor: g.Tensor) -> g.Tensor:
    assert isinstance(tensor, g.Read | g.Write)
    return replace(tensor, staged=True)


def _after_reduction(
    anchor: g.Reduction, shape: Sequence[Expr], before: list[Transform], totals: Domain | None
) -> list[Transform]:
    """The result joins the loops of the last launch, at the first position of each line."""
    steps: list[Transform] = [] if anchor.keepdims else [*map(Broadcast, anchor.axes)]
    extents = {axis: shape[axis] for axis in anchor.axes}
    if totals:
        kept = g.reduced_shape(tuple(shape), anchor.axes, keep=True)
        outer, inner = g.around(len(shape), anchor.axes)
        steps += tiling.as_lines(kept, [outer, anchor.axes, inner], whole=True).steps
        extents, before = {1: totals.axes[1].extent}, list(totals.transforms)
    grown = (Resize(n, ZERO, normalize(x - 1), True) for n, x in extents.items() if x is not ONE)
    return [*steps, *grown, *before]
