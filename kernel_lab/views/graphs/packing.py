"""Folds a wide graph into columns.

`dot` sets all connected components in one row, and its own packing does not reach into clusters.
Before `schedule`, nearly every axis is a component of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kernel_lab.support.graphs import DisjointSets

MAX_WIDTH, GAP = 680, 10


class _Component(NamedTuple):
    width: float
    sources: list[str]
    sinks: list[str]
    nodes: int


@dataclass
class Outline:
    """As much of a graph as decides its width."""

    widths: dict[str, float] = field(default_factory=dict)
    clusters: dict[str, int | None] = field(default_factory=dict)
    edges: list[tuple[str, str]] = field(default_factory=list)
    is_arranged: bool = False
    """Whether its maker has placed the nodes in rows already."""

    def add(self, node: str, width: float, cluster: int | None) -> None:
        self.widths[node], self.clusters[node] = width + GAP, cluster

    def struts(self) -> Iterator[tuple[str, str]]:
        """Invisible edges, which hang the components that do not fit beneath those that do."""
        by_cluster = self._components()
        for components in () if self.is_arranged else by_cluster.values():
            room = MAX_WIDTH / min(len(by_cluster), 2)
            columns: list[list[_Component]] = []
            for component in sorted(components, key=lambda it: -it.nodes):
                if not columns or component.width <= room:
                    columns.append([component])
                    room -= component.width
                    continue
                shortest = min(columns, key=lambda column: sum(it.nodes for it in column))
                yield from ((a, b) for a in shortest[-1].sinks[:1] for b in component.sources)
                shortest.append(component)

    def _components(self) -> dict[int | None, list[_Component]]:
        """The connected components that lie within one cluster, or outside all clusters."""
        connected, members = DisjointSets[str](), defaultdict(list)
        for edge in self.edges:
            connected.join(*edge)
        for node in self.widths:
            members[connected.leader(node)].append(node)
        tails, heads = ({edge[end] for edge in self.edges} for end in (0, 1))
        found = defaultdict(list)
        for nodes in members.values():
            sources = [node for node in nodes if node not in heads]
            sinks = [node for node in nodes if node not in tails]
            between = [node for node in nodes if node in heads and node in tails]
            # A small component has one row between its ends. A large one fills the width anyway.
            rows = sources, between, sinks
            width = max(sum(self.widths.get(node, 0) for node in row) for row in rows)
            if len(clusters := {self.clusters.get(node) for node in nodes}) == 1:
                found[clusters.pop()].append(_Component(width, sources, sinks, len(nodes)))
        return found
