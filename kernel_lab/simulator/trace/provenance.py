"""Follows a value back, through scalars, registers, shuffles and shared memory, to its loads."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.errors import Origin
from kernel_lab.ir.dtypes import Array
from kernel_lab.simulator.findings import element
from kernel_lab.simulator.trace.steps import Step, Touch
from kernel_lab.support.graphs import reachable

_SOURCES_SHOWN = 8


class Event(NamedTuple):
    """A lane writes one value, or loads one that the block did not write."""

    step: int
    thread: int
    name: str
    index: tuple[int, ...]  # type: ignore[assignment]
    value: Any
    is_load: bool
    noun: str = "thread"
    """What `thread` counts: before there are threads, an iteration or a tile's element."""


@dataclass(frozen=True, repr=False)
class Why:
    """Where one element's value came from."""

    event: Event
    """The last write to it."""
    origin: Origin | None
    graph: Mapping[Event, tuple[Event, ...]]
    """For that event and each that led to it, the events that it was computed from."""

    @property
    def value(self) -> Any:
        return self.event.value

    @property
    def thread(self) -> int:
        return self.event.thread

    @property
    def sources(self) -> set[tuple[str, tuple[int, ...]]]:
        """The elements of arrays that the block loaded, and that flowed into the value."""
        return {(event.name, event.index) for event in self.graph if event.is_load}

    def __repr__(self) -> str:
        event, sources = self.event, [element(*source) for source in sorted(self.sources)]
        if len(sources) > _SOURCES_SHOWN:
            sources = [
                *sources[: _SOURCES_SHOWN - 1],
                "...",
                f"{sources[-1]} ({len(sources):,} in all)",
            ]
        place = element(event.name, event.index)
        lines = [f"{place} = {event.value}, by {event.noun} {event.thread} in step {event.step}"]
        lines += [self.origin.quote()] if self.origin else []
        return "\n".join(
            [*lines, f"from {', '.join(sources) or 'no element that this block loaded'}"]
        )


class _Spot(NamedTuple):
    """One lane of a read or a write."""

    touch: Touch
    position: int


class Provenance:
    """Numbers each written value, and knows which of them each read saw."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self._step_of = {x: n for n, step in enumerate(steps) for x in (*step.reads, *step.writes)}
        self._writes = [touch for step in steps for touch in step.writes]
        self._starts = np.cumsum([1, *(len(touch.threads) for touch in self._writes)])
        sizes: dict[object, int] = {}
        for memory, cells in (touch.cells for touch in self._step_of):
            sizes[memory] = max(sizes.get(memory, 0), int(cells.max(initial=0)) + 1)
        # For each cell, the number of the value in it, or 0 if the block has not written it.
        latest = {memory: np.zeros(size, np.int32) for memory, size in sizes.items()}
        self._seen: dict[Touch, Array] = {}
        starts = iter(self._starts)
        for step in steps:
            for touch in step.reads:
                memory, cells = touch.cells
                self._seen[touch] = latest[memory][cells]
            for touch in step.writes:
                memory, cells = touch.cells
                latest[memory][cells] = next(starts) + np.arange(len(cells))

    def why(self, touch: Touch, position: int) -> Why:
        last = _Spot(touch, position)
        parents = functools.cache(lambda spot: list(dict.fromkeys(self._parents(spot))))
        events = {spot: self._event(spot) for spot in reachable([last], parents)}
        graph = {event: tuple(events[x] for x in parents(spot)) for spot, event in events.items()}
        return Why(events[last], self._steps[events[last].step].origin, graph)

    def seen_by(self, read: Touch) -> Array:
        """For each lane, the number of the written value that it got, from 1, or else 0."""
        seen = self._seen[read].copy()
        for position in np.flatnonzero(seen) if read.space == "global" else ():
            seen[position] = self._seen_at(_Spot(read, int(position)))
        return seen

    def _parents(self, spot: _Spot) -> Iterator[_Spot]:
        for read, link in spot.touch.feeds:
            for position in np.flatnonzero(link(spot.touch.threads[spot.position], read.threads)):
                if number := self._seen_at(_Spot(read, int(position))):
                    yield self._write_of(number)
                elif read.space == "global":
                    yield _Spot(read, int(position))

    def _seen_at(self, spot: _Spot) -> int:
        number = int(self._seen[spot.touch][spot.position])
        # Another block may have written global memory since this one did.
        may_differ = number and spot.touch.space == "global"
        return 0 if may_differ and _bits(self._write_of(number)) != _bits(spot) else number

    def _write_of(self, number: int) -> _Spot:
        which = self._starts.searchsorted(number, "right") - 1
        return _Spot(self._writes[which], int(number - self._starts[which]))

    def _event(self, spot: _Spot) -> Event:
        touch, position = spot
        where = self._step_of[touch], int(touch.threads[position]), touch.name
        value, is_load = touch.values[position].item(), touch in self._seen
        return Event(*where, touch.index(position), value, is_load, touch.lanes.noun)


def _bits(spot: _Spot) -> bytes:
    return bytes(spot.touch.values[spot.position].tobytes())
