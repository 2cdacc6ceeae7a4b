from __future__ import annotations

from dataclasses import replace

from kernel_lab.analysis.positions import Positions
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Resize
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.graph.demands import demands, needs_segments
from kernel_lab.support.formatting import counted


def propagate_resizes(graph: g.Graph, ctx: PassContext) -> g.Graph:
    """Make each producer loop over its consumer's domain, through pads, slices and reshapes.

    For `pad(sin(x), 1)`, with `x` of 8 elements:

    Before:  sin loops over [8]      After:  sin loops over [10 = resize(8, 1, 1)]

    All tensors of a kernel then have the same loops, so no value has to leave its thread.
    """
    needs_segments(graph, "propagate_resizes")
    at, made = Positions(graph), dict[str, list[g.Tensor]]()
    for number, segment in enumerate(graph.segments):
        if all(tensor.domain for tensor in segment):
            continue
        wanted = demands(graph, segment, at)
        made |= {t.name: [replace(t, domain=wanted[t.name].domain)] for t in segment}
        ctx.note(
            f"Gave each producer in kernel {number} its consumer's loops, so that values pass "
            "between them in registers."
        )
        for read in (tensor for tensor in segment if isinstance(tensor, g.Read)):
            steps = wanted[read.name].domain.transforms
            if count := sum(isinstance(step, Resize) for step in steps):
                resizes = counted(count, "resize")
                ctx.note(f"{read.name} inherits {resizes}, which its indices now account for.")
    return graph.replacing(made)
