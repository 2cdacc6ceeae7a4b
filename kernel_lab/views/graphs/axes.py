"""Iter domains as graphs: one tensor's way to its loops, and the groups that all tensors form."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import NamedTuple

from kernel_lab.analysis.axis_graphs import AxisGraph, Way, number_axes
from kernel_lab.analysis.indexing import Indexer
from kernel_lab.analysis.ranges import Scope
from kernel_lab.errors import unknown
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Axes, Axis, Domain, Parallelize, Reorder, Transform
from kernel_lab.ir.expr import TRUE, Expr, Var
from kernel_lab.ir.graph_printer import IterDomain, Numbered, parameters
from kernel_lab.support.formatting import counted
from kernel_lab.views.drawing import BLUE, GREEN, GREY, ORANGE, PINK, YELLOW, Detail
from kernel_lab.views.graphs.diagram import MAX_NODES, Diagram
from kernel_lab.views.graphs.tensors import require_graph

COLOURS = {
    "serial": GREY,
    "block": BLUE,
    "thread": GREEN,
    "vector": ORANGE,
    "unroll": PINK,
    "repeat": YELLOW,
}
MEANINGS = {
    "exact": "A box holds axes that are one and the same.",
    "broadcast": "As exact, and an axis of one element joins the axis that it is expanded to.",
    "loop": "A box holds axes that a kernel gives the same index.",
}
MAX_INDICES = 4


class Place(NamedTuple):
    """Where an axis stands: in which tensor, on which link of its way, and at which position."""

    tensor: g.Tensor
    link: Domain
    position: int


def domain_graph(graph: g.Graph, mode: str = "exact", before: g.Graph | None = None) -> Diagram:
    """The groups of a graph's axes, and the transforms between them."""
    axes = AxisGraph(require_graph(graph), mode)
    places: defaultdict[int, dict[str, Place]] = defaultdict(dict)
    for tensor in graph.tensors:
        if mode != "loop" or tensor.kernel is not None or not graph.kernels:
            for link, members in axes.ways[tensor.name].links:
                for position, axis in enumerate(members):
                    places[axes.group(axis)].setdefault(tensor.name, Place(tensor, link, position))
    caption = f"{counted(len(places), 'group')} of axes. {MEANINGS[mode]}"
    diagram = Diagram(f"{graph.name}-{mode}", caption)
    looks = _looks(axes)
    old = Counter((_looks(AxisGraph(before, mode)) if before else looks).values())
    explainer = _Explainer(graph)

    def add(group: int) -> None:
        axis = _representative(axes.groups[group])
        old[looks[group]] -= 1
        owners = [p.tensor.name for p in places[group].values() if _is_logical(p)]
        lines = [str(axis), _few(owners, 1)] if owners else [str(axis)]
        _axis_node(diagram, f"g{group}", lines, axis, old[looks[group]] < 0)
        if len(places) <= MAX_NODES:
            rows = [("axes", _few(map(str, axes.groups[group]), 6))]
            rows += explainer.rows(list(places[group].values()))
            diagram.details[f"g{group}"] = Detail(str(axis), rows, owners[0] if owners else "")

    by_kernel = defaultdict(list)
    for group, found in places.items():
        first = next(iter(found.values())).tensor
        by_kernel[first.kernel if mode == "loop" else None].append(group)
    for kernel, groups in by_kernel.items():
        with nullcontext() if kernel is None else diagram.cluster(kernel, f"kernel {kernel}"):
            for group in groups:
                add(group)
            inside = set(groups)
            for number, (transform, taken, made) in enumerate(axes.edges):
                if (*taken, *made)[0] in inside:
                    sources, targets = ([f"g{group}" for group in side] for side in (taken, made))
                    _transform_node(diagram, f"t{number}", transform, sources, targets)
    return diagram


def tensor_domains(graph: g.Graph, name: str, before: g.Graph | None = None) -> Diagram:
    """One tensor's axes, from its root through its logical axes to its loops."""
    ways = number_axes(require_graph(graph))
    if not isinstance(name, str) or name not in ways:
        raise unknown("tensor", name, list(ways))
    tensor, links = graph[name], _whole_way(ways, name)
    stops = {"root": ways[name].root} if isinstance(tensor, g.View) else {}
    stops["logical"] = ways[name].logical
    if tensor.domain:
        stops["loop"] = links[-1][1]
    caption = f"The axes of {name}: {' → '.join(stops)}."
    if not tensor.domain:
        caption += " It has no loops."
    diagram = Diagram(f"{graph.name}-{name}", caption)

    roles = defaultdict(list)
    for role, members in stops.items():
        for position, axis in enumerate(members):
            roles[axis.number].append(f"{role} {position}")
    old_ways = number_axes(before) if before else ways
    old = Counter(_last_seen(_whole_way(old_ways, name)).values() if name in old_ways else ())
    explainer = _Explainer(graph)
    places = {
        axis.number: Place(tensor, link, position)
        for link, members in reversed(links)
        for position, axis in enumerate(members)
    }
    for number, final in _last_seen(links).items():
        axis, key = IterDomain(number, final), f"a{number}"
        old[final] -= 1
        lines = [str(axis), ", ".join(roles[number])] if roles[number] else [str(axis)]
        _axis_node(diagram, key, lines, axis, old[final] < 0)
        diagram.details[key] = Detail(str(axis), explainer.rows([places[number]]), name)
    for number, ((link, here), (_, there)) in enumerate(pairwise(links)):
        if (step := link.transform) and not isinstance(step, Reorder | Parallelize):
            taken = here[step.axis : step.axis + step.takes]
            made = there[step.axis : step.axis + step.takes + len(there) - len(here)]
            _transform_node(diagram, f"t{number}", step, _keys(taken), _keys(made))
    first, last = _keys(links[0][1]), _keys(links[-1][1])
    diagram.row(last)
    diagram.row([key for key in first if key not in last])
    return diagram


def _whole_way(ways: dict[str, Way], name: str) -> list[tuple[Domain, Numbered]]:
    """A tensor's links, continued through the tensors whose ways it joins."""
    links, way = list(ways[name].links), ways[name]
    while way.joins:
        way, (meeting, ours) = ways[way.joins], links[-1]
        at = max(at for at, (link, _) in enumerate(way.links) if link is meeting)
        same = {a.number: b.number for a, b in zip(way.links[at][1], ours, strict=True)}
        for link, members in way.links[at + 1 :]:
            links.append((link, tuple(IterDomain(same.get(n, n), axis) for n, axis in members)))
    return links


def _last_seen(links: list[tuple[Domain, Numbered]]) -> dict[int, Axis]:
    return {number: axis for _, members in links for number, axis in members}


def _looks(axes: AxisGraph) -> dict[int, tuple[Axis, frozenset[Transform]]]:
    """A group's identity across passes, which renumber the axes."""
    makers = defaultdict(set)
    for edge in axes.edges:
        for group in edge.made:
            makers[group].add(edge.transform)
    return {n: (_representative(m).axis, frozenset(makers[n])) for n, m in axes.groups.items()}


def _representative(members: Numbered) -> IterDomain:
    return next((member for member in members if member.axis.kind != "serial"), members[0])


def _is_logical(place: Place) -> bool:
    tensor, link = place.tensor, place.link
    return link is tensor.domain if tensor.domain else link.transform is None


def _keys(members: Numbered) -> list[str]:
    return [f"a{axis.number}" for axis in members]


def _few(names: Iterable[str], shown: int) -> str:
    names = list(names)
    return ", ".join(names[:shown]) + (
        f" and {len(names) - shown} more" if len(names) > shown else ""
    )


def _axis_node(diagram: Diagram, key: str, lines: list[str], axis: IterDomain, new: bool) -> None:
    diagram.legend[axis.axis.kind] = colour = COLOURS[axis.axis.kind]
    diagram.node(key, [line if len(line) <= 36 else f"{line[:35]}…" for line in lines], colour, new)


def _transform_node(
    diagram: Diagram, key: str, step: Transform, taken: Sequence[str], made: Sequence[str]
) -> None:
    diagram.node(key, [f"{type(step).__name__.lower()} {', '.join(parameters(step))}".strip()], "")
    for source in taken:
        diagram.edge(source, key, "arrowhead=none")
    for target in made:
        diagram.edge(key, target)


class _Explainer:
    """Indices and predicates, by the same walk that `lower_to_loops` makes."""

    def __init__(self, graph: g.Graph) -> None:
        self._scope = Scope.of(graph)
        self._indexers: dict[Axes, tuple[Indexer, str]] = {}
        self._named: dict[Expr, Var] = {}

    def rows(self, places: Sequence[Place]) -> list[tuple[str, str]]:
        """The indices of a group's axes. They may differ, so groups are never used to index."""
        if any(place.tensor.domain for place in places):
            places = [place for place in places if place.tensor.domain]
        users = defaultdict(list)
        for tensor, link, position in places:
            indexer, loops = self._indexer(link.loops)
            guard = indexer.guard_of(link, position)
            users[indexer(link).indices[position], guard, loops].append(tensor.name)
        rows = []
        for (index, guard, _), names in list(users.items())[:MAX_INDICES]:
            rows += [("in", _few(names, 6)), ("index", str(index))]
            rows.append(("predicate", "none needed" if guard is TRUE else str(guard)))
            used = index.variables | guard.variables
            rows += [(var.name, str(value)) for value, var in self._named.items() if var in used]
        return rows + [("loops", loops) for loops in dict.fromkeys(key[2] for key in users)][:2]

    def _indexer(self, loops: Axes) -> tuple[Indexer, str]:
        if loops not in self._indexers:
            scope, kinds = self._scope.copy(), [axis.kind for axis in loops]
            variables = []
            for position, axis in enumerate(loops):
                is_alone = axis.kind != "serial" and kinds.count(axis.kind) == 1
                name = axis.kind if is_alone else f"i{position}"
                while Var(name) in scope.ranges:
                    name += "_"
                variables.append(Var(name))
                scope.count(variables[-1], axis.extent)
            ranges = (f"{var} < {axis.extent}" for var, axis in zip(variables, loops, strict=True))
            self._indexers[loops] = Indexer(variables, scope, name=self._name), ", ".join(ranges)
        return self._indexers[loops]

    def _name(self, expr: Expr) -> Expr:
        return self._named.setdefault(expr, Var(f"e{len(self._named)}", expr.dtype))
