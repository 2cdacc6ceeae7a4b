"""Which axes of the arguments must keep one extent, and so share a field."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from kernel_lab.analysis.axis_graphs import AxisGraph
from kernel_lab.driver.translation import Translation, translate
from kernel_lab.frontend.specs import Spec
from kernel_lab.ir.expr import Load
from kernel_lab.ir.graph import Graph
from kernel_lab.ir.kernel import Module, Region, Span, Store
from kernel_lab.ir.polynomial import normalize
from kernel_lab.ir.traversal import walk
from kernel_lab.support.graphs import DisjointSets

Place = tuple[str, int]
"""An array, by the name of the program's argument, and one of its axes."""
Size = str | Place
"""A named extent, or the first of the axes that are resized together."""


@dataclass(frozen=True)
class Resizable:
    """An array or a spec, with the size that each of its axes follows."""

    values: Any
    sizes: tuple[Size, ...]

    @property
    def shape(self) -> Any:
        return self.values.shape

    @property
    def dtype(self) -> Any:
        return self.values.dtype


def sizes_of(translation: Translation, shapes: dict[str, Any]) -> dict[str, tuple[Size, ...]]:
    """Axes go together if the graph says that they are one, as a product's inner axes are.

    In a tile kernel, those do that have one extent and are indexed by the same variables. Where an
    axis then cannot change alone, it goes with those that broadcast: that have the same extent,
    and the same position from the end.
    """
    places = [(name, n) for name, shape in shapes.items() for n in range(len(shape))]
    places = [(name, n) for name, n in places if not isinstance(shapes[name][n], str)]
    sets = DisjointSets[Place]()

    def join(group: Collection[Place]) -> None:
        sets.join(*sorted(map(sets.leader, group), key=places.index))

    paired = [group for group in _indexed_alike(translation, shapes, places) if len(group) > 1]
    for indexed in (*_same_axes(translation, places), *paired):
        join(indexed)
    alike = defaultdict(list)
    for name, n in places:
        alike[n - len(shapes[name]), shapes[name][n]].append((name, n))
    for group in (it for it in alike.values() if not set[Place]().union(*paired) >= set(it)):
        own = set(map(sets.leader, group))
        members = ([place for place in places if sets.leader(place) == leader] for leader in own)
        if len(own) > 1 and not all(_can_grow(translation, each) for each in members):
            join(group)
    return {
        name: tuple(
            x if isinstance(x, str) else sets.leader((name, n)) for n, x in enumerate(shape)
        )
        for name, shape in shapes.items()
    }


def _same_axes(translation: Translation, places: list[Place]) -> Collection[list[Place]]:
    groups = defaultdict(list)
    if isinstance(translation.ir, Graph):
        axes = AxisGraph(translation.ir, "exact")
        for name, n in places:
            logical = axes.ways[translation.signature.slots[name].name].logical
            groups[axes.group(logical[n])].append((name, n))
    return groups.values()


def _indexed_alike(
    translation: Translation, shapes: dict[str, Any], places: list[Place]
) -> Collection[set[Place]]:
    groups, slots = defaultdict(set), translation.signature.slots
    names = {slots[name].name: name for name, _ in places}
    for node in walk(translation.ir.body) if isinstance(translation.ir, Module) else ():
        if isinstance(node, Load | Store | Region) and (name := names.get(node.buffer.name)):
            for n, index in enumerate(node.axes if isinstance(node, Region) else node.indices):
                variables = (index.start if isinstance(index, Span) else index).variables
                if variables and (name, n) in places:
                    groups[frozenset(variables), shapes[name][n]].add((name, n))
    return groups.values()


def _can_grow(translation: Translation, places: list[Place]) -> bool:
    def grown(name: str, given: Any) -> Any:
        if not isinstance(given, Spec):
            return given
        shape = (
            normalize(2 * x) if (name, n) in places else x for n, x in enumerate(given.extents)
        )
        return replace(given, extents=tuple(shape), strides=None)

    if not isinstance(translation.ir, Graph):
        return False
    try:
        translate(translation.callee, [grown(*item) for item in translation.given.items()])
    except Exception:  # The user's function may object to other shapes in any way.
        return False
    return True
