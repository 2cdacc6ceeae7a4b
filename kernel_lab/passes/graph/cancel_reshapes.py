from __future__ import annotations

from dataclasses import dataclass, replace

from kernel_lab.analysis.positions import Positions
from kernel_lab.analysis.ranges import Scope
from kernel_lab.analysis.sizes import large
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import (
    Broadcast,
    Domain,
    Merge,
    Reorder,
    Split,
    Squeeze,
    Transform,
    axes_of,
    merge_all,
    reorder,
)
from kernel_lab.ir.expr import ONE, Expr, product
from kernel_lab.ir.polynomial import Polynomial, normalize
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.graph.demands import demands, needs_segments


def cancel_reshapes(graph: g.Graph, ctx: PassContext) -> g.Graph:
    """Undo reshapes in the result's loop domain, and order the loops like the largest input.

    For `x.transpose(1, 0, 2).reshape(48, 64)`, with `x` of shape (8, 6, 64):

    Before:  loop [48, 64]           After:  loop [8, 6, 64]

    The result keeps its shape. Only the order in which its elements are visited changes.
    """
    needs_segments(graph, "cancel_reshapes")
    if ctx.options.schedule or not any(isinstance(tensor, g.View) for tensor in graph.tensors):
        return graph
    at = Positions(graph)
    writes = (write for s in graph.segments for write in _reordered(graph, s, at, ctx))
    return graph.replacing({write.name: [write] for write in writes})


def _reordered(
    graph: g.Graph, segment: tuple[g.Tensor, ...], at: Positions, ctx: PassContext
) -> list[g.Tensor]:
    """The writes of a kernel with their new loops, or none if its loops stay as they are."""
    result = segment[-1]
    if g.anchor_of(segment) or result.domain:
        return []
    wanted = demands(graph, segment, at)
    for read in large([t for t in segment if isinstance(t, g.Read)], Scope.of(graph)):
        way = wanted[read.name].domain
        if transforms := _Loops(result.shape).like(way) or _by_way_of_one_loop(result.shape, way):
            domain = Domain.of(axes_of(result.shape), transforms)
            extents = ", ".join(str(axis.extent) for axis in domain.loops)
            ctx.note(
                f"Made {result.name} loop over [{extents}], so that {read.args[0]} is read in "
                "the order of its memory."
            )
            return [replace(t, domain=domain) for t in segment if isinstance(t, g.Write)]
    return []


def _by_way_of_one_loop(shape: tuple[Expr, ...], input_domain: Domain) -> list[Transform]:
    """Where no split of the result's axes undoes a reshape, one of their product may."""
    flatten = merge_all(0, len(shape))
    flat = Domain.of(input_domain.axes, [*input_domain.transforms, *flatten])
    links = (link for link in flat.links() if link.axes == flat.loops)
    reshapes = [*next(links).transforms]
    if not shape[1:] or not all(isinstance(step, Split | Merge) for step in reshapes):
        return []
    until_flat = Domain.of(flat.axes, flat.transforms[: len(flat.transforms) - len(reshapes)])
    steps = _Loops((flat.loops[0].extent,)).like(until_flat)
    return [*flatten, *steps] if steps else []


@dataclass(eq=False)
class _Loop:
    extent: Expr


class _Loops:
    """The result's loops, followed backward to an input, and split where a reshape merged axes."""

    def __init__(self, shape: tuple[Expr, ...]) -> None:
        self.loops = [_Loop(extent) for extent in shape]
        self.splits: list[Transform] = []

    def like(self, input_domain: Domain) -> list[Transform]:
        """The transforms that put the loops in the input's order. Empty, if they already are."""
        # For each axis of the tensor that has been reached, the loops that it is made of.
        axes, given = [[loop] for loop in self.loops], list(self.loops)
        for link in reversed(list(input_domain.links())):
            match step := link.transform:
                case Merge(axis):
                    outer, inner = (a.extent for a in link.axes[axis : axis + 2])
                    axes[axis : axis + 1] = self._unmerge(axes[axis], outer, inner)
                case Split(axis):
                    axes[axis : axis + 2] = [axes[axis] + axes[axis + 1]]
                case Broadcast(axis):
                    del axes[axis]
                case Squeeze(axis):
                    axes.insert(axis, [])
                case Reorder():
                    axes = list(step.backward(tuple(axes), link.axes, lambda n: n)[0])
        followed = [loop for axis in axes for loop in axis if loop.extent is not ONE]
        in_order = iter(followed)
        order = [self.loops.index(next(in_order) if x in followed else x) for x in self.loops]
        # Splits are kept only if loops move, or if one of the new loops repeats the input.
        shows_repeat = any(x not in (*followed, *given) and x.extent is not ONE for x in self.loops)
        return [*self.splits, *reorder(order)] if reorder(order) or shows_repeat else []

    def _unmerge(self, loops: list[_Loop], outer: Expr, inner: Expr) -> list[list[_Loop]]:
        if normalize(product(loop.extent for loop in loops)) is normalize(outer * inner):
            for count in reversed(range(len(loops))):
                needed = _exactly(inner, product(loop.extent for loop in loops[count + 1 :]))
                if needed is ONE:
                    return [loops[: count + 1], loops[count + 1 :]]
                left = needed and _exactly(loops[count].extent, needed)
                if needed and left and left is not ONE:
                    position, halves = self.loops.index(loops[count]), [_Loop(left), _Loop(needed)]
                    self.splits.append(Split(position, needed, left))
                    self.loops[position : position + 1] = halves
                    return [[*loops[:count], halves[0]], [halves[1], *loops[count + 1 :]]]
        # The merged axis was resized, or no split of the loops separates its two parts.
        return [[], loops]


def _exactly(a: Expr, b: Expr) -> Expr | None:
    """`a / b`, if that leaves no remainder."""
    if (divisor := Polynomial.of(b)).is_zero:
        return None
    quotient, left = Polynomial.of(a).factor(divisor)
    return quotient.expr() if left.is_zero else None
