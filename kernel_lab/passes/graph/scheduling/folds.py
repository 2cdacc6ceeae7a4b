"""Loops and a strategy for a kernel that is built around a scan or a reduction."""

from __future__ import annotations

from kernel_lab.analysis.ranges import Scope
from kernel_lab.analysis.sizes import large, typical
from kernel_lab.errors import Error
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Broadcast, Transform, axes_of, merge_all, reorder, transformed
from kernel_lab.ir.expr import ZERO
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.graph.scheduling.strategies import choose_reduction, choose_scan
from kernel_lab.templates.tilings import Extent, Problem


def schedule_fold(
    graph: g.Graph,
    segment: tuple[g.Tensor, ...],
    anchor: g.Accumulate | g.Reduction,
    ctx: PassContext,
) -> tuple[g.Kernel, list[Transform], list[Transform]]:
    """The kernel, and the transforms to [outer, scan, inner] before and after its anchor."""
    shape = graph[anchor.args[0]].shape
    folded = (anchor.axis,) if isinstance(anchor, g.Accumulate) else anchor.axes
    outer = [axis for axis in range(folded[-1]) if axis not in folded]
    inner = list(range(folded[-1] + 1, len(shape)))
    before = reorder([*outer, *folded, *inner])
    for position, axes in enumerate((outer, folded, inner)):
        before += merge_all(position, len(axes))
    dropped = folded if isinstance(anchor, g.Reduction) and not anchor.keepdims else ()
    after = [*map(Broadcast, dropped), *before]
    if ZERO in shape:
        return g.Kernel("empty"), before, after

    scope = Scope.of(graph)
    loops = [scope.simplify(axis.extent) for axis in transformed(axes_of(shape), before)]
    extents = [Extent(typical(n, scope), scope.multiple(n), not n.variables) for n in loops]
    # A reduction writes little, so only what it reads decides how wide a vector is.
    kinds = g.Read if isinstance(anchor, g.Reduction) else (g.Read, g.Write)
    moved = large([tensor for tensor in segment if isinstance(tensor, kinds)], scope) or [anchor]
    itemsize = ctx.target.stored_size(max(dtypes.itemsize(tensor.dtype) for tensor in moved))
    value_size = ctx.target.stored_size(dtypes.itemsize(anchor.dtype))
    problem = Problem(extents[0], extents[1], extents[2], itemsize, value_size, ctx.target)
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
    if ctx.options.tile and kernel.tiling.span != ctx.options.tile:
        ctx.note(f"the nearest tile that threads can share out has {kernel.tiling.span} positions")
    return kernel, before, after
