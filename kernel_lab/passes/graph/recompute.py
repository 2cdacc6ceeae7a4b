from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from kernel_lab.analysis.positions import Positions
from kernel_lab.ir import graph as g
from kernel_lab.ir.expr import FALSE, Const
from kernel_lab.ir.names import Names
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.graph.demands import Demand, is_a_root, needs_segments


def recompute(graph: g.Graph, ctx: PassContext) -> g.Graph:
    """Clone each producer that is needed under two index maps, so that every tensor has one.

    Before:                          After:
        s = sin(x)                       s = sin(x);  s_1 = sin(x)
        y = s[:, 1:] + s[:, :-1]         y = s[:, 1:] + s_1[:, :-1]

    Maps that compose to the same indices and guard share a clone, and one whose guard can never
    hold needs none. That keeps chains from growing exponentially.
    """
    needs_segments(graph, "recompute")
    at, names = Positions(graph), Names.of(graph)
    variants: dict[str, dict[object, tuple[str, Demand]]] = defaultdict(dict)

    def variant(name: str, demand: Demand) -> str:
        known, key = variants[name], demand.key(at)
        if key not in known:
            known[key] = names.fresh(name) if known else name, demand
        return known[key][0]

    made: dict[str, list[g.Tensor]] = {t.name: [] for s in graph.segments for t in s}
    for tensor in (tensor for segment in graph.segments for tensor in reversed(segment)):
        if is_a_root(graph, tensor):
            variant(tensor.name, Demand.of(tensor))
        for name, demand in reversed(variants[tensor.name].values()):
            wanted, clone = demand.inherited(tensor, graph), replace(tensor, name=name)
            if isinstance(tensor, g.View) and at(wanted.domain).guard is FALSE:
                border = tensor.fill or Const(0, tensor.dtype)
                clone = g.Full(border, kernel=tensor.kernel, **clone.header)
                ctx.note(f"Replaced {name} with {border}, since only its padding is used.")
            elif operands := [variant(operand, wanted) for operand in tensor.operands]:
                clone = replace(clone, args=(*tensor.args[: -len(operands)], *operands))
            made[tensor.name].insert(0, clone)
    for name, clones in made.items():
        if len(clones) > 1:
            ctx.note(f"Cloned {name}, since it is needed under {len(clones)} index maps.")
    return graph.replacing(made)
