from __future__ import annotations

from collections import Counter
from dataclasses import replace
from itertools import pairwise

from kernel_lab.analysis import work
from kernel_lab.analysis.products import product_of
from kernel_lab.ir import graph as g
from kernel_lab.ir.dtypes import HALVES
from kernel_lab.ir.operations import depends_on_grouping
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.graph.canonicalize import without_dead
from kernel_lab.passes.graph.segment.assembly import assemble
from kernel_lab.passes.graph.segment.cones import Cone, Fusion
from kernel_lab.passes.graph.segment.cuts import find_cuts
from kernel_lab.passes.graph.segment.grouping import group, why_apart


def segment(graph: g.Graph, ctx: PassContext) -> g.Graph:
    """Cut the graph into kernels where one kernel cannot do the work, or would repeat too much.

    Anything fuses before a scan or a reduction, and pointwise work of the same shape after it.
    If its result is needed elsewhere in its line, as a softmax needs its maximum, the kernel is
    persistent: a block keeps whole lines on the chip, and fetches the result from there.

    Pointwise work is computed again for each kernel and each offset that needs it. Where that
    piles up, as over a stencil's steps, a chain is cut before its fourth copy.

    Each cut costs a trip through memory, so each has its reason noted.
    """
    if graph.kernels:
        return graph
    work.check_compiled(graph)
    fusion = Fusion(_without_copies(graph), ctx)
    forced: dict[str, str] = {}
    while True:
        cuts, cones = find_cuts(fusion, forced)
        kernels = group(fusion, cuts, cones)
        twice = "two kernels would add it up in two orders, and disagree"
        more = dict.fromkeys(_rounded_twice(fusion, kernels), twice) | _narrower(fusion, cuts)
        if more.keys() <= forced.keys():
            break
        forced |= more
    for name, reason in cuts.items():
        ctx.note(f"Cut at {name}, which now goes through memory: {reason}.")
    if len(kernels) == 1:
        ctx.note("Fused everything into one kernel, since nothing has to go through memory.")
    for earlier, kernel in pairwise(kernels):
        if (earlier.epoch, earlier.level) == (kernel.epoch, kernel.level) and (
            ctx.options.fuse or not cuts
        ):
            names = f"{earlier.roots[0]} and {kernel.roots[0]}"
            ctx.note(f"Kept {names} in separate kernels: {why_apart(fusion, earlier, kernel)}.")
    for number, kernel in enumerate(kernels):
        if not fusion.streams(kernel):
            anchors = " and ".join(anchor.name for anchor in fusion.anchors(kernel))
            ctx.note(f"Kernel {number} is persistent: a block holds whole lines for {anchors}.")
    return assemble(fusion, kernels)


def _without_copies(graph: g.Graph) -> g.Graph:
    """A loop can write a result itself."""
    results: list[str] = []
    for result in map(graph.__getitem__, graph.results):
        is_a_copy = type(result) is g.Read and not result.at and result.args[0] not in results
        is_of_a_loop = is_a_copy and isinstance(graph[result.args[0]], g.LoopWrite)
        results.append(result.args[0] if is_of_a_loop else result.name)
    return without_dead(replace(graph, results=tuple(results))) if graph.loops else graph


def _rounded_twice(fusion: Fusion, kernels: list[Cone]) -> list[str]:
    """The scans and reductions whose result depends on the order, and that several kernels make."""
    counts = Counter(
        anchor.name
        for kernel in kernels
        for anchor in fusion.anchors(kernel)
        if depends_on_grouping(anchor.op, [anchor.dtype])
    )
    return [name for name, count in counts.items() if count > 1]


def _narrower(fusion: Fusion, cuts: dict[str, str]) -> dict[str, str]:
    """A product that is only needed as 16-bit floats goes through memory as those."""
    graph, found = fusion.graph, {}
    for name in (name for name in cuts if name not in graph.results):
        match graph.users[name]:
            case [g.Pointwise("astype") as cast] if cast.dtype in HALVES:
                if product_of(graph, graph[name], fusion.at):
                    found[cast.name] = cuts[name]
    return found
