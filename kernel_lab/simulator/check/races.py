"""Finds races from who touches what, whatever the values and the order.

Two accesses race if they share a byte, one of them writes, they are not both atomic, and nothing
orders them. Three rules say what is not ordered:

    step      two threads, or two iterations of a forall, within one step
    barrier   two threads of a block with no barrier between them, where hardware rules apply
    block     two blocks of one launch
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from kernel_lab.analysis.launches import Launch
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import all_accesses
from kernel_lab.ir.dtypes import Array
from kernel_lab.simulator.cohort import Access, Cohort, Observer, agent
from kernel_lab.simulator.findings import Finding, Listing
from kernel_lab.simulator.memory import MAX_ELEMENTS, Storage, View, subject
from kernel_lab.simulator.values import active

Rule = Literal["step", "barrier", "block"]

_ADVICE: dict[Rule, str] = {
    "step": "They are in one step, which nothing orders. Give each its own element, split the "
    "step in two, or use an atomic.",
    "barrier": "No barrier separates them. Put T.barrier() between the two, or keep "
    "insert_barriers last.",
    "block": "Blocks run in any order. Give each block its own elements, use atomics, or move "
    "one access to a later T.grid.",
}
_IN_ONE_STATEMENT = (
    "Both are in one statement, which they run at the same time. Use an atomic, such as "
    "T.atomic_add, or write into a second buffer, with an element for each."
)
_AGENTS = MAX_ELEMENTS
_SITES = 2**13
_LANES_NOTED = 2**22


class _Touch(NamedTuple):
    writes: bool
    atomic: bool

    def clashes_with(self, other: _Touch) -> bool:
        return (self.writes or other.writes) and not (self.atomic and other.atomic)


class _Site(NamedTuple):
    stmt: k.Stmt
    view: View
    touch: _Touch
    noun: str


class _Visit(NamedTuple):
    """One run of a site."""

    time: tuple[int, int]
    site: int
    cells: Array
    lanes: Array


class _Shadow:
    """Shadow memory: for each cell and kind of access, the least and greatest agent so far.

    An agent is a thread, an iteration or a block, and an epoch is a stretch in which accesses are
    unordered. If another agent touched a cell in this epoch, the least or the greatest differs from
    the current one. Epoch, agent and a note are packed into one integer, so that `np.maximum.at`
    updates all three.
    """

    def __init__(self, cells: int, notes: int) -> None:
        self._cells, self._notes = cells, notes
        self._stamps: dict[_Touch, Array] = {}

    def add(
        self, touch: _Touch, cells: Array, epochs: Any, agents: Array, notes: Any
    ) -> tuple[int, int, int] | None:
        """Record accesses. For a race, give its position here, and the other agent and its note."""
        if touch not in self._stamps:
            self._stamps[touch] = np.zeros((2, self._cells), np.int64)
        first = epochs * _AGENTS
        # The lowest agent is the highest one when they are counted backward.
        for side, rank in enumerate((first + agents, first + (_AGENTS - 1) - agents)):
            stamps = rank * self._notes
            np.maximum.at(self._stamps[touch][side], cells, stamps + notes)
            for other, both in self._stamps.items():
                if not touch.clashes_with(other):
                    continue
                seen = both[side].take(cells)
                if (racing := seen - stamps >= self._notes).any():
                    # A later epoch belongs to another block, and the block rule covers that.
                    racing &= seen // self._notes - first < _AGENTS
                    if racing.any():
                        position = int(np.argmax(racing))
                        rival, note = divmod(int(seen[position]), self._notes)
                        return position, (~rival if side else rival) % _AGENTS, note
        return None


class RaceDetector(Observer):
    def __init__(self, listing: Listing, on_hardware: bool) -> None:
        self._listing, self._on_hardware = listing, on_hardware
        self._found: dict[frozenset[int], Finding] = {}

    @property
    def findings(self) -> list[Finding]:
        return list(self._found.values())

    def launch(self, launch: Launch) -> None:
        self._launch = launch
        self._written = {a.buffer for a in all_accesses(launch.grid.body) if a.writes}
        self._shadows: dict[Storage, dict[Rule, _Shadow]] = {}
        self._numbers: dict[object, int] = {}
        self._sites: list[_Site] = []
        self._retired: dict[int, int] = {}
        self._latest: list[_Visit] = []

    def retire(self, cohort: Cohort) -> None:
        # The parts of a cohort share their storages, so wait for the last of them.
        key = id(cohort.storages)
        self._retired[key] = self._retired.get(key, 0) + len(cohort)
        if self._retired[key] == cohort.slot_count:
            del self._retired[key]
            for storage in cohort.storages.values():
                self._shadows.pop(storage, None)

    def _rules(self, access: Access) -> list[Rule]:
        space = access.view.buffer.space
        sync = "explicit" if self._on_hardware else self._launch.grid.sync
        is_ordered = space == "fragment" or sync == "steps" or sync == space
        rules: list[Rule] = ["block"] if space == "global" and self._launch.blocks > 1 else []
        if is_ordered or access.frame.lanes.noun != "thread":
            rules.append("step")
        return rules if is_ordered else [*rules, "barrier"]

    def access(self, access: Access) -> None:
        view, cohort = access.view, access.cohort
        if view.buffer.space == "global" and view.buffer not in self._written:
            return
        touch, site = _Touch(access.writes, access.atomic), self._site(access)
        address = view.address(access.offset, cohort.slots)
        numbers = access.frame.lanes.numbers.astype(np.int64)
        columns = active(access.mask, address, numbers, cohort.blocks, cohort.barriers)
        cells = view.cells(columns[0], access.width)
        each, cells = cells.shape[1], cells.ravel().astype(np.intp, copy=False)
        lanes, blocks, barriers = (c.repeat(each) if each > 1 else c for c in columns[1:])
        now = id(cohort), cohort.statements
        self._latest = [visit for visit in self._latest if visit.time == now]
        self._latest.append(_Visit(now, site, cells, lanes))
        shadows = self._shadows.setdefault(view.storage, {})
        for rule in self._rules(access):
            if rule not in shadows:
                notes = _SITES * (_LANES_NOTED if rule == "block" else 1)
                shadows[rule] = _Shadow(view.storage.cells, notes)
            add = shadows[rule].add
            if rule == "block":
                race = add(touch, cells, 1, blocks, lanes % _LANES_NOTED * _SITES + site)
            elif rule == "step":
                race = add(touch, cells, cohort.step, lanes, site)
            else:
                # Until a forall is distributed, take its iterations to go round the threads.
                race = add(touch, cells, barriers + 1, lanes % self._launch.grid.threads, site)
            if race:
                at, rival, note = race
                lane, rival_site = divmod(note, _SITES)
                lane, block = (lane, rival) if rule == "block" else (rival, blocks[at])
                parties = (rival_site, lane, block), (site, lanes[at], blocks[at])
                self._report(rule, int(cells[at]), *parties)

    def _site(self, access: Access) -> int:
        touch = _Touch(access.writes, access.atomic)
        if (key := (id(access.stmt), access.view.buffer, touch)) not in self._numbers:
            self._numbers[key] = len(self._sites) % _SITES
            self._sites.append(_Site(access.stmt, access.view, touch, access.frame.lanes.noun))
        return self._numbers[key]

    def _report(self, rule: Rule, cell: int, *parties: tuple[int, int, int]) -> None:
        """Each party is a site, a lane and a block."""
        sites = [self._sites[site] for site, _, _ in parties]
        if (key := frozenset(id(site.stmt) for site in sites)) in self._found:
            return
        rows = []
        for (stmt, view, touch, noun), (_, lane, block) in zip(sites, parties, strict=True):
            who = agent(noun, lane, block, self._launch.extents)
            verb = "atomically " * touch.atomic + ("writes" if touch.writes else "reads")
            rows.append((f"{who} {verb} {view.element(view.offset_of(cell))}", stmt))
        one, other = (site.view.buffer for site in sites)
        about = subject(one)
        if one is not other:
            about = f"on shared buffers {one.name} and {other.name}, which overlap in the arena"
        # A barrier can separate two trips through one statement, but not accesses within one trip.
        is_at_once = rule != "block" and all(self._is_at(cell, *party[:2]) for party in parties)
        advice = _IN_ONE_STATEMENT if is_at_once else _ADVICE[rule]
        self._found[key] = self._listing.finding("race", about, rows, advice)

    def _is_at(self, cell: int, site: int, lane: int) -> bool:
        """Whether a lane touches a cell in the statement that is running now."""
        visits = (visit for visit in self._latest if visit.site == site)
        return any(((visit.cells == cell) & (visit.lanes == lane)).any() for visit in visits)
