"""Loops and a strategy for a kernel that is built around a scan or a reduction."""

from __future__ import annotations

from kernel_lab.analysis.ranges import Scope
from kernel_lab.analysis.sizes import large, typical
from kernel_lab.errors import Error
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Broadcast, Transform, axes_of, merge_all, reorder, transformed
from kernel_lab.ir.expr import ONE, ZERO
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.graph.demands import Positions, prologue
from kernel_lab.passes.graph.schedule.strategies import choose_reduction, choose_scan
from kernel_lab.templates.tilings import Extent, Problem

MIN_CROSSED = 8
"""Along a shorter axis, neighbouring accesses fill their sectors in the cache anyway."""


def schedule_fold(
    graph: g.Graph,
    segment: tuple[g.Tensor, ...],
    anchor: g.Accumulate | g.Reduction,
    ctx: PassContext,
) -> tuple[g.KernelSchedule, list[Transform], list[Transform]]:
    """The kernel, and the transforms to [outer, scan, inner] before and after its anchor."""
    shape = graph[anchor.args[0]].shape
    folded = (anchor.axis,) if isinstance(anchor, g.Accumulate) else anchor.axes
    scope = Scope.of(graph)
    order, crossed = _order(graph, segment, anchor, scope, ctx)
    last = max(map(order.index, folded))
    outer = [axis for axis in order[:last] if axis not in folded]
    along, inner = [axis for axis in order if axis in folded], order[last + 1 :]
    before = reorder([*outer, *along, *inner])
    for position, axes in enumerate((outer, along, inner)):
        before += merge_all(position, len(axes))
    dropped = folded if isinstance(anchor, g.Reduction) and not anchor.keepdims else ()
    after = [*map(Broadcast, dropped), *before]
    if ZERO in shape:
        return g.KernelSchedule("empty"), before, after

    loops = [scope.simplify(axis.extent) for axis in transformed(axes_of(shape), before)]
    sizes = (Extent(typical(n, scope), scope.multiple(n), not n.variables) for n in loops)
    outer_size, length, inner_size = sizes
    # A reduction writes little, so only what it reads decides how wide a vector is.
    kinds = g.Read if isinstance(anchor, g.Reduction) else (g.Read, g.Write)
    moved = large([tensor for tensor in segment if isinstance(tensor, kinds)], scope) or [anchor]
    itemsize = ctx.target.stored_size(max(dtypes.itemsize(tensor.dtype) for tensor in moved))
    value_size = ctx.target.stored_size(dtypes.itemsize(anchor.dtype))
    problem = Problem(outer_size, length, inner_size, itemsize, value_size, ctx.target, crossed)
    try:
        if isinstance(anchor, g.Accumulate):
            is_exact = anchor.dtype not in dtypes.FLOATS or anchor.op in ("maximum", "minimum")
            kernel, reason = choose_scan(problem, ctx.options, is_exact)
        else:
            kernel, reason = choose_reduction(problem)
    except Error as error:
        raise Error(error.cause, anchor.origin) from None
    seen = ", ".join(map(str, loops))
    ctx.note(f"{anchor.name} is seen as [outer, scan, inner] = [{seen}]")
    ctx.note(f"{anchor.name} uses {kernel.strategy}: {reason}")
    if crossed:
        ctx.note(f"{anchor.name} is transposed too, so each {crossed} goes through shared memory")
    if ctx.options.tile and kernel.tiling.span != ctx.options.tile:
        ctx.note(f"the nearest tile that threads can share out has {kernel.tiling.span} positions")
    return kernel, before, after


def _order(
    graph: g.Graph,
    segment: tuple[g.Tensor, ...],
    anchor: g.Accumulate | g.Reduction,
    scope: Scope,
    ctx: PassContext,
) -> tuple[list[int], g.Crossing]:
    """The operand's axes from the slowest, and which side of a scan runs across them.

    A reduction writes little, so it follows the memory of its largest input. A scan that reads
    along one axis and writes along another has to turn its tiles.
    """
    shape, feeding = graph[anchor.args[0]].shape, prologue(segment)
    logical = list(range(len(shape)))
    reads = large([t for t in segment if isinstance(t, g.Read) and t.name in feeding], scope)
    if not reads or not reads[0].domain or ZERO in shape:
        return logical, ""
    moving = Positions(graph).by_speed(reads[0].domain)[::-1]
    if moving == sorted(moving):
        return logical, ""
    if isinstance(anchor, g.Reduction):
        return [*(axis for axis in logical if axis not in moving), *moving], ""
    read, written = moving[-1], max(axis for axis in logical if shape[axis] is not ONE)
    is_free = ctx.options.scan in (None, "columns", "lookback", "two_pass") and not ctx.options.tile
    is_large = min(typical(shape[axis], scope) for axis in (read, written)) >= MIN_CROSSED
    if read == written or ctx.target.software or not (is_free and is_large):
        return logical, ""
    if anchor.axis == written:
        return [*(axis for axis in logical if axis != read), read], "store"
    return logical, "load" if anchor.axis == read else ""
