"""Which roots share a kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from kernel_lab.analysis.loops import END
from kernel_lab.analysis.sizes import large
from kernel_lab.ir import graph as g
from kernel_lab.passes.graph.segment.cones import NO_FUSION, Cone, Fusion

MAX_CANDIDATES = 16
"""A root is tried with only the latest kernels that share its shape or one of its arrays."""


def group(fusion: Fusion, cuts: Mapping[str, str], cones: Mapping[str, Cone]) -> list[Cone]:
    """The kernels, in the order of their launches. A result may wait for a later one."""
    updates = [name for name in cones if isinstance(fusion.graph[name], g.Update)]
    roots = dict.fromkeys([*fusion.graph.results, *cones])
    results = [name for name in roots if name not in cuts and name not in updates]
    kernels: list[Cone] = []
    alike: dict[object, list[int]] = defaultdict(list)
    for name in [*cuts, *sorted(results, key=lambda name: -cones[name].level)]:
        cone = cones[name]
        traits = [fusion.graph[name].shape, *cone.reads] if fusion.options.fuse else []
        for n in sorted({n for trait in traits for n in alike[trait][-MAX_CANDIDATES:]}):
            waits = kernels[n].level > cone.level and name not in cuts
            is_in_time = kernels[n].epoch == cone.epoch and (
                kernels[n].level == cone.level or waits
            )
            if is_in_time and not why_apart(fusion, kernels[n], cone):
                kernels[n] |= cone
                break
        else:
            n = len(kernels)
            kernels.append(cone)
        for trait in traits:
            if n not in alike[trait][-1:]:
                alike[trait].append(n)
    # An update in place comes after all that reads its argument, and after the one before it.
    kernels += [replace(cones[name], level=n, epoch=END) for n, name in enumerate(updates)]
    return sorted(kernels, key=lambda kernel: (kernel.epoch, kernel.level))


def why_apart(fusion: Fusion, first: Cone, second: Cone) -> str:
    """Why two cones are not one kernel, although neither needs the other's roots."""
    graph = fusion.graph
    if not fusion.options.fuse:
        return NO_FUSION
    shapes_differ = graph[first.roots[0]].shape != graph[second.roots[0]].shape
    if shapes_differ and not (first.uses or second.uses):
        return "their shapes differ"
    roots = first.roots + second.roots
    writes = sum(max(graph.results.count(name), 1) for name in roots)
    reads = first.reads | second.reads
    works = [set(map(g.work_of, fusion.anchors(cone))) for cone in (first, second)]
    shares_work = not set.isdisjoint(*works)
    # Packing arrays into one binding costs less than making a scan twice.
    if len(reads) + writes > fusion.max_buffers and not (shares_work and fusion.target.packs):
        return "the target binds too few buffers for both"
    if first.reads & second.members or second.reads & first.members:
        return "one reads from memory what the other computes"
    if shapes_differ or (first.uses and second.uses):
        heavy = {tensor.name for tensor in large([graph[name] for name in reads], fusion.scope)}
        if not (shares_work or heavy & first.reads & second.reads):
            return "they read different arrays, so one kernel would save nothing"
    if not shares_work and _go_different_ways(fusion, first, second):
        return "their lines cross, so one kernel would read one of them across memory"
    if obstacle := fusion.obstacle(first | second):
        return f"a scan or a reduction of theirs does not fuse with both, as {obstacle}"
    return ""


def _go_different_ways(fusion: Fusion, first: Cone, second: Cone) -> bool:
    """Whether one goes along rows and the other along columns. A square would allow both."""
    mine, theirs = (
        {(fusion.graph[anchor.args[0]].shape, g.along(anchor)) for anchor in fusion.anchors(cone)}
        for cone in (first, second)
    )
    return mine.isdisjoint(theirs) and bool(dict(mine).keys() & dict(theirs).keys())
