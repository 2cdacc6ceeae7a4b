from __future__ import annotations

from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import graph as g
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import Buffer, Const, Var
from kernel_lab.ir.names import Names
from kernel_lab.passes.building import LoopBuilder
from kernel_lab.passes.context import PassContext, needs
from kernel_lab.passes.graph.lower_to_loops.emitter import Emitter
from kernel_lab.passes.graph.lower_to_loops.host import Host

_PYTHON_RAISES = "Python would divide by zero here, or find no finite and real power."


def lower_to_loops(graph: g.Graph, ctx: PassContext) -> k.Module:
    """Turn each kernel into loops, with indices and predicates that come from its iter domains.

    Block loops become a grid, and serial loops stay loops. The loops over threads and registers
    become one tile: a fragment, whose layout is those same loops. The work on it goes in phases,
    each a forall that may end in a scan or a reduction. A matrix product is a `T.dot`.

    Each tensor's transforms are walked backward from the loops: a split multiplies, a merge
    divides, and a resize subtracts its offset. A load is guarded wherever a resize grows or a split
    is uneven.
    """
    is_ready = bool(graph.kernels) and all(kernel.strategy for kernel in graph.kernels)
    needs(is_ready, "lower_to_loops", "schedule", "it needs to be told each kernel's loops")
    in_memory = [t for t in graph.tensors if isinstance(t, g.Argument | g.Captured | g.Write)]
    buffers = {t.name: Buffer(t.name, t.dtype, t.stored_shape) for t in in_memory}
    updated = {t.name: graph.updated_by(t) for t in in_memory if g.is_update(t)}
    buffers |= {name: buffers[argument] for name, argument in updated.items()}
    # A loop's state has two copies, so that a trip can read one while it writes the other.
    states = (t for t in graph.tensors if isinstance(t, g.Previous))
    buffers |= {t.name: Buffer(t.name, t.dtype, (Const(2), *t.shape)) for t in states}
    scalars = [param for param in graph.params if isinstance(param, Var)]
    variables = (var.name for var in (*graph.symbols, *scalars, *(it.trip for it in graph.loops)))
    names = Names([*buffers, *variables, *(op.name for op in graph.operators)])
    b = LoopBuilder(names, Scope.of(graph))
    for fact in graph.facts:
        is_of_floats = not fact.variables.isdisjoint(scalars)
        b.emit(k.Assert(fact, _PYTHON_RAISES if is_of_floats else ""))
    Host(Emitter(b, graph, buffers), ctx).emit()

    def param(name: str, role: k.Role) -> k.Param:
        return k.Param(buffers[name], role, getattr(graph[name], "aligned", True))

    roles: dict[str, k.Role] = dict.fromkeys(updated.values(), "InOut")
    params = [p if isinstance(p, Var) else param(p, roles.get(p, "In")) for p in graph.params]
    params += [param(t.name, "In") for t in in_memory if isinstance(t, g.Captured)]
    params += [param(name, "Out") for name in graph.results if name not in updated]
    return k.Module(graph.name, tuple(params), tuple(b.statements), ctx.target.name, graph.index)
