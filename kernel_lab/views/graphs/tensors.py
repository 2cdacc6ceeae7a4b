"""The tensor graph: what is made from what, and in which kernel."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from dataclasses import replace

from kernel_lab.analysis.loops import Nest, epochs, nested
from kernel_lab.errors import Error
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Resize, Transform
from kernel_lab.ir.graph_printer import describe, parameters
from kernel_lab.support.formatting import counted
from kernel_lab.views.drawing import BLUE, GREEN, GREY, PINK, Detail
from kernel_lab.views.graphs.diagram import Diagram


def tensor_graph(graph: g.Graph, before: g.Graph | None = None) -> Diagram:
    """The tensors of a graph stage, boxed by kernel and loop. Changes from `before` are marked."""
    graph = require_graph(graph)
    kernels = f" in {counted(len(graph.kernels), 'kernel')}" if graph.kernels else ""
    caption = f"{counted(len(graph.tensors), 'tensor')}{kernels}."
    diagram = Diagram(f"{graph.name}-tensors", caption)
    keys = {tensor.name: f"n{number}" for number, tensor in enumerate(graph.tensors)}
    # Being put in a kernel shows as a box, so it does not count as a change.
    old = {tensor.name: replace(tensor, kernel=None) for tensor in (before or graph).tensors}

    def add(tensor: g.Tensor) -> None:
        role, colour = _role(tensor)
        diagram.legend[role] = colour
        shape = textwrap.shorten(", ".join(map(str, tensor.shape)), 34, placeholder=" …")
        lines = [f"{tensor.name} = {_operation(tensor)}", f"[{shape}]"]
        changed = old.get(tensor.name) != replace(tensor, kernel=None)
        diagram.node(keys[tensor.name], lines, colour, changed)
        diagram.details[keys[tensor.name]] = _detail(tensor)

    def place(items: Iterable[g.Tensor | int | Nest[g.Tensor | int]]) -> None:
        for item in items:
            if isinstance(item, Nest):
                trip, trips = item.loop.trip, item.loop.trips
                number = len(graph.kernels) + graph.loops.index(item.loop)
                with diagram.cluster(number, f"loop {trip} in range({trips})"):
                    place(item.body)
            elif isinstance(item, int):
                with diagram.cluster(item, f"kernel {item} {graph.kernels[item].strategy}".strip()):
                    place(graph.segments[item])
            else:
                add(item)

    when = epochs(graph)
    loose = [(when[t.name], t) for t in graph.tensors if t.kernel not in range(len(graph.kernels))]
    boxed = [(max(when[t.name] for t in own), n) for n, own in enumerate(graph.segments) if own]
    place(nested(graph, [*loose, *boxed]))
    for carry in (t for t in graph.tensors if isinstance(t, g.LoopWrite) and t.state):
        diagram.edge(keys[carry.name], keys[carry.state], "style=dashed, constraint=false")
    for tensor in graph.tensors:
        for name in filter(keys.__contains__, dict.fromkeys(tensor.args)):
            crosses = graph[name].kernel != tensor.kernel
            diagram.edge(keys[name], keys[tensor.name], "minlen=2" if crosses else "")
    return diagram


def require_graph(graph: object) -> g.Graph:
    if not isinstance(graph, g.Graph):
        raise Error(
            f"Only graph IR has tensors and iter domains, and this is a {type(graph).__name__}. "
            'Pass a NumPy function\'s stage, such as prog.stages["schedule"].ir.'
        )
    return graph


def _role(tensor: g.Tensor) -> tuple[str, str]:
    match tensor:
        case g.Argument() | g.Captured() | g.Previous() | g.Read() | g.Write():
            return "memory", BLUE
        case g.View() | g.Join():
            return "indexing", GREEN
        case g.Accumulate() | g.Reduction():
            return "scan or reduction", PINK
    return "arithmetic", GREY


def _operation(tensor: g.Tensor) -> str:
    """A view is named by what it does, and a constant by its value."""
    if isinstance(tensor, g.Full):
        return str(tensor.value)
    if isinstance(tensor, g.View) and tensor.fill is None:
        kinds = dict.fromkeys(map(_step_name, tensor.transforms))
        return ", ".join(kinds) if 0 < len(kinds) <= 2 else "view"
    return describe(tensor).partition("(")[0]


def _step_name(step: Transform) -> str:
    if isinstance(step, Resize):
        return "pad" if step.grows else "slice"
    return type(step).__name__.lower()


def _detail(tensor: g.Tensor) -> Detail:
    shape = ", ".join(map(str, tensor.shape))
    rows = [("is", describe(tensor)), ("type", f"{tensor.dtype}[{shape}]")]
    if isinstance(tensor, g.View):
        steps = (
            " ".join([type(step).__name__.lower(), *parameters(step), f"at axis {step.axis}"])
            for step in tensor.transforms
        )
        rows.append(("steps", "\n".join(steps)))
    if tensor.domain:
        loops = (f"{axis.extent} ({axis.kind})" for axis in tensor.domain.loops)
        rows.append(("loops", ", ".join(loops)))
    if tensor.cut:
        rows.append(("cut", tensor.cut))
    if tensor.origin:
        rows.append((f"Python line {tensor.origin.line}", tensor.origin.text.strip()))
    return Detail(tensor.name, rows, tensor.name)
