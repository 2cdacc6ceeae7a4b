"""Which axes of which tensors are the same axis, under three meanings of "the same".

exact      A consumer's root axes are its producer's logical ones, and equal transforms of the
           same axes make the same axes.
broadcast  As exact, and an axis of one element is the axis that it is expanded to.
loop       Axes that one kernel reaches from its loops in the same way, so with the same index.

These graphs have cycles, so they serve to choose, share and draw, and never to index.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from kernel_lab.errors import unknown
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import (
    Axes,
    Broadcast,
    Domain,
    Parallelize,
    Reorder,
    Squeeze,
    Transform,
    axes_of,
)
from kernel_lab.ir.graph_printer import IterDomain, Numbered, Numbering
from kernel_lab.support.graphs import DisjointSets

MODES = ("exact", "broadcast", "loop")


class Step(NamedTuple):
    """A transform as one tensor applies it, to a list of axes that stood `before` it."""

    transform: Transform
    taken: Numbered
    made: Numbered
    before: Numbered


class Edge(NamedTuple):
    """A transform between groups. Its position means nothing here, and is 0."""

    transform: Transform
    taken: tuple[int, ...]
    made: tuple[int, ...]


@dataclass
class Way:
    """One tensor's axes, numbered as in the printed graph."""

    root: Numbered
    logical: Numbered = ()
    loops: Numbered = ()
    steps: list[Step] = field(default_factory=list)
    """The transforms that make or drop an axis, up to the loops or to where the way `joins`."""
    links: list[tuple[Domain, Numbered]] = field(default_factory=list)
    """Each list of axes on the way, with the domain that leads on from it."""
    joins: str = ""
    """The tensor of the same kernel that spells out the rest of the way."""


def number_axes(graph: g.Graph) -> dict[str, Way]:
    """Each tensor's way. Tensors that share a domain share its axes, which keeps this linear."""
    numbering = Numbering()
    owners = {tensor.domain: tensor.name for tensor in graph.tensors if tensor.domain}
    spelled: dict[tuple[int | None, Domain], str] = {}
    ways: dict[str, Way] = {}

    def apply(way: Way, transform: Transform, axes: Numbered) -> Numbered:
        taken, made, after = numbering.apply(transform, axes)
        if not isinstance(transform, Reorder | Parallelize):
            way.steps.append(Step(transform, taken, made, axes))
        return after

    def follow(tensor: g.Tensor, start: Domain, axes: Numbered, printed: bool) -> bool:
        """Go on from `start`, up to a link that another tensor has. True if none has one."""
        way = ways[tensor.name]
        for link in start.links():
            way.links.append((link, axes))
            if printed and owners.get(link, tensor.name) != tensor.name:
                return False
            first = spelled.setdefault((tensor.kernel, link), tensor.name)
            if not printed and first != tensor.name:
                way.joins = first
                return False
            if link.transform:
                axes = apply(way, link.transform, axes)
        way.loops = axes
        return True

    # The text also numbers the axes of a kernel's chunk totals, after its last tensor.
    kernels = zip(graph.segments, graph.kernels, strict=True)
    totals_after = {segment[-1].name: kernel.totals for segment, kernel in kernels if segment}
    unfinished = []
    for tensor in graph.tensors:
        root, moves = getattr(tensor, "root", tensor.shape), getattr(tensor, "transforms", ())
        axes = numbering.new(axes_of(root))
        way = ways[tensor.name] = Way(axes)
        lead = Domain.of(axes_of(root), moves, tensor.domain)
        for transform, link in zip(moves, lead.links(), strict=False):
            way.links.append((link, axes))
            axes = apply(way, transform, axes)
        way.logical = way.loops = axes
        if tensor.domain is None:
            way.links.append((Domain(axes_of(tensor.shape)), axes))
        elif not follow(tensor, tensor.domain, axes, printed=True):
            unfinished.append(tensor)
        if totals := totals_after.get(tensor.name):
            axes = numbering.new(totals.axes)
            for transform in totals.transforms:
                *_, axes = numbering.apply(transform, axes)
    # The text lets a tensor refer to another kernel's loops. Here each kernel gets its own.
    joined = [t for t in unfinished if not follow(t, *ways[t.name].links.pop(), printed=False)]
    loops: dict[tuple[int | None, Axes], Numbered] = {}
    for tensor in graph.tensors:
        if tensor.domain and not ways[tensor.name].joins:
            loops[tensor.kernel, tensor.domain.loops] = ways[tensor.name].loops
    for tensor in joined:
        ways[tensor.name].loops = loops[tensor.kernel, tensor.scheduled.loops]
    return ways


class AxisGraph:
    """Groups of axes, each known by its lowest number, and the transforms between them."""

    def __init__(self, graph: g.Graph, mode: str = "exact") -> None:
        if not isinstance(mode, str) or mode not in MODES:
            raise unknown("mode", mode, MODES)
        self.graph, self.mode = graph, mode
        self.ways = number_axes(graph)
        self._steps = [step for way in self.ways.values() for step in way.steps]
        self._sets = DisjointSets[int]()
        if mode == "loop":
            self._map_shared_loops()
        else:
            self._map_operands()
            if mode == "broadcast":
                self._map_expansions()
            self._map_equal_transforms()

    def share_loops(self, first: str, second: str) -> bool:
        return self._groups_of(self.ways[first].loops) == self._groups_of(self.ways[second].loops)

    def leads_through(self, name: str, other: str) -> bool:
        """Whether a tensor reaches its loops by way of the other's logical axes.

        In the loop graph, one thread then has the same element of both. Equal loops do not say
        that: a skew on the way gives the thread another element.
        """
        way, wanted = self.ways[name], self._groups_of(self.ways[other].logical)
        found = any(self._groups_of(axes) == wanted for _, axes in way.links)
        return found or bool(way.joins and self.leads_through(way.joins, other))

    def _groups_of(self, axes: Numbered) -> tuple[int, ...]:
        return tuple(map(self.group, axes))

    def group(self, axis: IterDomain) -> int:
        return self._sets.leader(axis.number)

    @cached_property
    def groups(self) -> dict[int, Numbered]:
        """The members of each group, with the parallel types that they end up with."""
        lists = (axes for way in self.ways.values() for _, axes in way.links)
        last = {axis.number: axis for axes in lists for axis in axes}
        members = defaultdict(list)
        for number in sorted(last):
            members[self._sets.leader(number)].append(last[number])
        return {group: tuple(axes) for group, axes in members.items()}

    @cached_property
    def edges(self) -> tuple[Edge, ...]:
        return tuple(dict.fromkeys(map(self._edge, self._steps)))

    def _edge(self, step: Step) -> Edge:
        taken, made = (self._groups_of(axes) for axes in (step.taken, step.made))
        return Edge(replace(step.transform, axis=0), taken, made)

    def _unite(self, first: Numbered, second: Numbered) -> list[tuple[int, int]]:
        """Map axes by position. Gives each group that grew, with the one that it took in."""
        merged = []
        for a, b in zip(first, second, strict=False):
            low, high = sorted((self.group(a), self.group(b)))
            if low != high:
                self._sets.join(low, high)
                merged.append((low, high))
        return merged

    def _map_operands(self) -> None:
        for tensor in self.graph.tensors:
            is_gather = isinstance(tensor, g.Read) and tensor.at
            for name in (name for name in tensor.args[bool(is_gather) :] if name in self.ways):
                theirs, ours = self.ways[name].logical, self.ways[tensor.name].root
                if isinstance(tensor, g.Reduction):
                    theirs = _without(theirs, tensor.axes)
                    ours = _without(ours, tensor.axes) if tensor.keepdims else ours
                self._unite(theirs[:-1] if isinstance(tensor, g.InnerProduct) else theirs, ours)

    def _map_expansions(self) -> None:
        for way in self.ways.values():
            for first, second in pairwise(way.steps):
                match first.transform, second.transform:
                    case Squeeze(dropped), Broadcast(added) if dropped == added:
                        self._unite(first.taken, second.made)

    def _map_equal_transforms(self) -> None:
        """Congruence closure: a step is looked at again when a group that it takes has grown."""
        users: defaultdict[int, list[Step]] = defaultdict(list)
        for step in self._steps:
            for axis in step.taken or step.before:
                users[self.group(axis)].append(step)
        known: dict[tuple[Transform, tuple[int, ...]], Numbered] = {}
        pending = self._steps[::-1]
        while pending:
            step = pending.pop()
            if step.taken:
                key = self._edge(step)[:2]
            elif step.before:
                # A new axis comes from nothing, so it is known by the axes that it is put among.
                key = step.transform, self._groups_of(step.before)
            else:
                continue
            for low, high in self._unite(known.setdefault(key, step.made), step.made):
                moved = users.pop(high, [])
                users[low] += moved
                pending += moved

    def _map_shared_loops(self) -> None:
        known: dict[tuple[int, Domain], Numbered] = {}
        for tensor in self.graph.tensors:
            if tensor.kernel is not None:
                for link, axes in self.ways[tensor.name].links:
                    self._unite(known.setdefault((tensor.kernel, link), axes), axes)


def _without(axes: Numbered, positions: tuple[int, ...]) -> Numbered:
    return tuple(axis for position, axis in enumerate(axes) if position not in positions)
