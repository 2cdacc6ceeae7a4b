"""The two algorithms on plain graphs that many analyses share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


def reachable(starts: Iterable[T], successors: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """Each node that can be reached from `starts`, once, depth first. They are included."""
    pending, seen = list(starts), set[T]()
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            yield node
            pending += successors(node)


class DisjointSets(Generic[T]):
    """Union-find. An item that was never joined to another is a set of its own."""

    def __init__(self) -> None:
        self._parents: dict[T, T] = {}

    def leader(self, item: T) -> T:
        while (parent := self._parents.get(item, item)) != item:
            self._parents[item] = item = self._parents.get(parent, parent)
        return item

    def join(self, *items: T) -> None:
        """The leader of the first item leads them all."""
        for item in items:
            self._parents[self.leader(item)] = self.leader(items[0])
