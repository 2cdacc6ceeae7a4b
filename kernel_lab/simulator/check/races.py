"""Finds races from who touches what, whatever the values and the order.

Two accesses race if they share a byte, one of them writes, they are not both atomic, and nothing
orders them. Four rules say what is not ordered:

    step      two threads, or two iterations of a forall, within one step
    barrier   two threads of a block with no barrier between them, where hardware rules apply
    warp      in a grid with warp barriers, two lanes of a warp with neither kind between them
    block     two blocks of one launch

Shadow memory is slow, so two common cases do without most of it. Where all blocks touch their own
tiles alike, the first block stands for all. And where a launch only stores to an array, and writes
as many new elements as it makes stores, no element was touched twice.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from kernel_lab.analysis.launches import Launch
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import all_accesses
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.traversal import find_all
from kernel_lab.simulator.check.shadow import Shadow, Touch
from kernel_lab.simulator.cohort import Access, Cohort, Observer, agent
from kernel_lab.simulator.findings import Finding, Listing, Party
from kernel_lab.simulator.memory import MAX_ELEMENTS, Storage, View, subject
from kernel_lab.simulator.values import active, count_active, is_alike_in_all_blocks
from kernel_lab.target import WARP_SIZE

Rule = Literal["step", "barrier", "warp", "block"]

_ADVICE: dict[Rule, str] = {
    "step": "They are in one step, which nothing orders. Give each its own element, split the "
    "step in two, or use an atomic.",
    "barrier": "No barrier separates them. Put T.barrier() between the two.",
    "warp": "The lanes of a warp need not run in lockstep. Put T.warp_barrier() between the two.",
    "block": "Blocks run in any order. Give each block its own elements, use atomics, or move "
    "one access to a later T.grid.",
}
_FOR_THE_COMPILER = (
    "No barrier separates them. Put T.barrier() between the two, or keep insert_barriers last."
)
_IN_ONE_STATEMENT = (
    "Both are in one statement, which they run at the same time. Use an atomic, such as "
    "T.atomic_add, or write into a second buffer, with an element for each."
)
_SITES = 2**13
_LANES_NOTED = 2**22


class _Site(NamedTuple):
    stmt: k.Stmt
    view: View
    touch: Touch
    noun: str


@dataclass
class _Watch:
    """What a launch has done to a global array, or a cohort to one of its tiles."""

    blocks: int = 1
    """How many copies the shadows cover. While all blocks do the same, one stands for all."""
    shadows: dict[Rule, Shadow] = field(default_factory=dict)
    put_off: list[Access] | None = None
    """The stores that the shadows have not seen, while each may be the first to its element."""
    due: int = 0
    """How many cells are written by now, if that is so."""
    latest: list[tuple[int, Array, Array]] = field(default_factory=list)
    """The site, cells and lanes of each access by the statement that ran at the time `now`."""
    now: object = None

    def of_blocks(self, blocks: Array) -> _Watch:
        shadows = {rule: x.of_blocks(blocks, self.blocks) for rule, x in self.shadows.items()}
        return replace(self, blocks=len(blocks), shadows=shadows, latest=list(self.latest))


class RaceDetector(Observer):
    def __init__(self, listing: Listing, on_hardware: bool, has_steps: bool) -> None:
        """`has_steps` says that the program left its barriers to the compiler."""
        self._listing, self._on_hardware = listing, on_hardware
        self._advice = _ADVICE | {"barrier": _FOR_THE_COMPILER} if has_steps else _ADVICE
        self._found: dict[frozenset[int], Finding] = {}
        self._arrays: dict[Storage, _Watch] = {}
        self._tiles: dict[int, dict[Storage, _Watch]] = {}
        """The watches on shared tiles, by the identity of the cohort."""
        self._launches = 0

    @property
    def findings(self) -> list[Finding]:
        self._close_launch()
        return list(self._found.values())

    def launch(self, launch: Launch) -> None:
        self._close_launch()
        self._launch, self._launches = launch, self._launches + 1
        touched = list(all_accesses(launch.grid.body))
        self._written = {launch.given(it.buffer) for it in touched if it.writes}
        self._read = {launch.given(it.buffer) for it in touched if not it.writes or it.atomic}
        self._has_warps = bool(find_all(launch.grid.body, k.WarpBarrier))
        self._numbers: dict[object, int] = {}
        self._sites: list[_Site] = []

    def _close_launch(self) -> None:
        for storage, watch in self._arrays.items():
            if watch.put_off and watch.due != storage.count_written():
                self._catch_up(watch)
        self._arrays.clear()

    def split(self, cohort: Cohort, parts: list[Cohort]) -> None:
        watches = self._tiles.pop(id(cohort), {})
        for part in parts:
            rows = np.searchsorted(cohort.slots[:, 0], part.slots[:, 0])
            self._tiles[id(part)] = {
                storage: watch.of_blocks(rows if watch.blocks > 1 else np.zeros(1, np.intp))
                for storage, watch in watches.items()
            }

    def retire(self, cohort: Cohort) -> None:
        self._tiles.pop(id(cohort), None)

    def access(self, access: Access) -> None:
        buffer, storage, cohort = access.view.buffer, access.view.storage, access.cohort
        if buffer.space == "global" and buffer not in self._written:
            return
        watches = (
            self._arrays if buffer.space == "global" else self._tiles.setdefault(id(cohort), {})
        )
        if (watch := watches.get(storage)) is None:
            watch = watches[storage] = _Watch()
            if buffer.space == "global" and buffer not in self._read:
                watch.put_off, watch.due = [], storage.count_written()
        if buffer.space != "global" and watch.blocks < len(cohort) and not _is_alike(access):
            watch = watches[storage] = watch.of_blocks(np.zeros(len(cohort), np.intp))
        if watch.put_off is None:
            self._shadow(watch, access)
            return
        # The cohort goes on, so keep a copy of it as it is now.
        watch.put_off.append(access._replace(cohort=replace(cohort, frames=[])))
        busy = count_active(access.mask, len(cohort), access.lanes.numbers.size)
        watch.due += busy * access.width
        if watch.due > storage.cells:
            self._catch_up(watch)

    def arrival(self, access: Access) -> None:
        self.access(access)

    def _catch_up(self, watch: _Watch) -> None:
        stores, watch.put_off = watch.put_off or [], None
        for store in stores:
            self._shadow(watch, store)

    def _site(self, access: Access) -> int:
        touch = Touch(access.writes, access.atomic)
        if (key := (id(access.stmt), access.view.buffer, touch)) not in self._numbers:
            self._numbers[key] = len(self._sites) % _SITES
            self._sites.append(_Site(access.stmt, access.view, touch, access.lanes.noun))
        return self._numbers[key]

    def _rules(self, site: _Site) -> list[Rule]:
        space = site.view.buffer.space
        sync = "explicit" if self._on_hardware else self._launch.grid.sync
        is_ordered = space == "fragment" or sync == "steps" or sync == space
        rules: list[Rule] = ["block"] if space == "global" and self._launch.blocks > 1 else []
        if is_ordered or site.noun != "thread":
            rules.append("step")
        if not is_ordered:
            rules += ["barrier", "warp"] if self._has_warps else ["barrier"]
        return rules

    def _shadow(self, watch: _Watch, access: Access) -> None:
        site_number, cohort, threads = self._site(access), access.cohort, self._launch.grid.threads
        site = self._sites[site_number]
        storage, rules = site.view.storage, self._rules(site)
        rows = slice(None if site.view.buffer.space == "global" else watch.blocks)
        numbers = access.lanes.numbers.astype(np.int64)
        wanted = [site.view.address(access.offset, np.arange(watch.blocks)[:, None]), numbers]
        wanted += [cohort.blocks[rows], cohort.barriers[rows]]
        if "warp" in rules:
            wanted.append(
                (cohort.synced + np.zeros((1, threads), np.int64))[:, numbers[0] % threads]
            )
        addresses, *columns = active(access.mask, *wanted)
        cells = site.view.cells(addresses, access.width)
        each, cells = cells.shape[1], cells.ravel().astype(np.intp, copy=False)
        lanes, blocks, barriers, *synced = (c.repeat(each) if each > 1 else c for c in columns)
        if watch.now != (now := (int(cohort.blocks[0, 0]), cohort.statements)):
            watch.now, watch.latest = now, []
        watch.latest.append((site_number, cells, lanes))

        for rule in rules:
            # An agent stands for so many lanes. The note says which of them, and at which site.
            epochs: Any = cohort.step
            count, group, agents, within = MAX_ELEMENTS, 1, lanes, 0 * lanes[:1]
            if rule == "block":
                epochs, group, agents, within = 1, _LANES_NOTED, blocks, lanes % _LANES_NOTED
            elif rule != "step":
                epochs, count = 1 + (barriers if rule == "barrier" else synced[0]), threads
                group = WARP_SIZE if rule == "barrier" and self._has_warps else 1
                # Until a forall is distributed, take its iterations to go round the threads.
                agents, within = np.divmod(lanes % threads, group)
            if rule not in watch.shadows:
                size = storage.cells // storage.copies * watch.blocks
                watch.shadows[rule] = Shadow(size, count, _SITES * group)
            notes = within * _SITES + site_number
            if race := watch.shadows[rule].add(site.touch, cells, epochs, agents, notes):
                at, rival, note = race
                lane, rival_site = divmod(note, _SITES)
                lane, block = (
                    (lane, rival) if rule == "block" else (rival * group + lane, blocks[at])
                )
                parties = (rival_site, lane, block), (site_number, lanes[at], blocks[at])
                self._report(watch, rule, int(cells[at]), *parties)

    def _report(self, watch: _Watch, rule: Rule, cell: int, *parties: tuple[int, int, int]) -> None:
        """Each party is a site, a lane and a block."""
        sites = [self._sites[site] for site, _, _ in parties]
        if (key := frozenset(id(site.stmt) for site in sites)) in self._found:
            return
        rows, places = [], []
        for (stmt, view, touch, noun), (_, lane, block) in zip(sites, parties, strict=True):
            who, offset = agent(noun, lane, block, self._launch.extents), view.offset_of(cell)
            verb = ("atomically " if touch.atomic else "") + ("writes" if touch.writes else "reads")
            rows.append((f"{who} {verb} {view.element(offset)}", stmt))
            where = self._launches - 1, int(block), int(lane), self._listing.number(stmt)
            element = int(view.buffer.unplaced(offset))
            places.append(Party(*where, view.buffer.name, element, touch.writes))
        one, other = (site.view.buffer for site in sites)
        about = subject(one)
        if one is not other:
            about = f"on shared buffers {one.name} and {other.name}, which overlap in the arena"
        # A barrier can separate two trips through one statement, but not accesses within one trip.
        is_at_once = rule != "block" and all(_is_now(watch, cell, *party[:2]) for party in parties)
        advice = _IN_ONE_STATEMENT if is_at_once else self._advice[rule]
        finding = self._listing.finding("race", about, rows, advice)
        self._found[key] = replace(finding, parties=tuple(places))


def _is_alike(access: Access) -> bool:
    """Whether all blocks of the cohort do the same here, after as many barriers."""
    barriers, synced = access.cohort.barriers, access.cohort.synced
    is_in_step = bool(barriers.min() == barriers.max())
    return is_in_step and is_alike_in_all_blocks(access.offset, access.mask, synced)


def _is_now(watch: _Watch, cell: int, site: int, lane: int) -> bool:
    """Whether a lane touches a cell in the statement that is running."""
    visits = ((cells, lanes) for own, cells, lanes in watch.latest if own == site)
    return any(((cells == cell) & (lanes == lane)).any() for cells, lanes in visits)
