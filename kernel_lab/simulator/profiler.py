"""Counts what a module's accesses would cost, warp by warp. Nothing here is timed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernel_lab.analysis.banks import IDLE, PASS_BYTES, distinct, passes
from kernel_lab.analysis.launches import Launch
from kernel_lab.errors import Origin
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import Array, stored_size
from kernel_lab.ir.expr import Buffer
from kernel_lab.simulator.cohort import Access, Cohort
from kernel_lab.simulator.findings import Listing
from kernel_lab.simulator.launches import Simulation
from kernel_lab.simulator.progress import Progress
from kernel_lab.simulator.work import LineCounts, WorkCounter
from kernel_lab.support import html
from kernel_lab.support.formatting import columns
from kernel_lab.support.html import Code, Number
from kernel_lab.target import SECTOR_BYTES, WARP_SIZE, Target

_SITES_SHOWN = 24
_HEAD = "Counted in the simulator, not timed on a device."
_SITE_TITLES = "IR line", "access", "bytes", "cost", "Python line"
_WORK_TITLES = (
    "IR line",
    "",
    "instructions",
    "divergence",
    "flops",
    "shared accesses",
    "Python line",
)
# Each total's field in a profile, the format of its value, and what it means.
_TOTALS = (
    ("launches", ",", ""),
    ("memsets", ",", "to clear temporaries before the launches"),
    ("threads", ",", "in the launch that moves most"),
    ("floor_bytes", ",", "what it needs of each argument and result, once"),
    ("dram_bytes", ",", "with a perfect cache{ratio}"),
    ("requested_bytes", ",", "with no cache"),
    ("temp_bytes", ",", ""),
    ("coalescing", ".0%", "of the bytes that memory delivered were used"),
    ("bank_conflicts", ".2f", "extra passes for a shared access"),
    ("atomic_conflicts", ".2f", "extra turns for an atomic"),
    ("shared_bytes", ",", "for a block"),
    ("barriers", ",", "for a block"),
    ("instructions", ",", "operations, loads and stores, once a warp"),
    ("divergence", ".0%", "of the lanes were idle in them"),
    ("flops", ",", "of all threads"),
    ("tensor_core_flops", ",", "which flops leaves out"),
    ("shared_accesses", ",", "once a warp"),
)


@dataclass
class Site:
    """One load or store in the stage's text, summed over all the times that it ran."""

    line: int
    """The line of the IR. `origin` has the line of Python."""
    text: str
    origin: Origin | None
    buffer: str
    space: str
    writes: bool
    width: int
    """Bytes for each lane."""
    count: int = 0
    """Warp-wide accesses."""
    requested_bytes: int = 0
    """Counted in whole sectors for global memory, and in whole passes for shared memory."""
    used_bytes: int = 0
    coalescing: float = 1.0
    """The used bytes over the requested ones. It is 1 for shared memory."""
    extra_passes: int = 0
    bank_conflicts: float = 0.0
    """The extra passes for each warp-wide access. It is 0 for global memory."""
    warp: tuple[int | None, ...] = ()
    """The byte address that each lane of one warp touched, or None if it was idle."""


@dataclass(frozen=True, repr=False)
class Profile:
    """Counts from the simulator. See `docs/checking.md` for what each means."""

    launches: int
    temp_bytes: int
    floor_bytes: int
    dram_bytes: int
    requested_bytes: int
    coalescing: float
    bank_conflicts: float
    shared_bytes: int
    barriers: int
    threads: int
    sites: tuple[Site, ...]
    memsets: int
    instructions: int
    divergence: float
    flops: int
    tensor_core_flops: int
    shared_accesses: int
    atomic_conflicts: float
    lines: tuple[LineCounts, ...]
    remark: str = ""
    """Which program was counted, if that is not the one whose `profile` was called."""

    def __repr__(self) -> str:
        sites = "", *columns([_SITE_TITLES, *self._site_rows()], "><>"), *self._footnotes()
        return "\n".join([_HEAD, *columns(self._totals(), "<>"), *(sites if self.sites else ())])

    def _repr_html_(self) -> str:
        totals = ((name, Number(value), note) for name, value, note in self._totals())
        sites = ((Number(a), b, Number(c), d, e) for a, b, c, d, e in self._site_rows())
        most = max((line.instructions for line in self.lines), default=0)
        work = (
            (
                Number(str(line.line)),
                Code(line.text),
                Number(f"{line.instructions:,}", line.instructions / max(most, 1)),
                Number(f"{line.divergence:.0%}", line.divergence),
                Number(f"{line.flops:,}"),
                Number(f"{line.shared_accesses:,}"),
                line.origin.place if line.origin else "",
            )
            for line in self.lines
        )
        return html.fragment(
            [
                html.paragraph(_HEAD),
                html.table(("count", "", ""), totals),
                html.table(_SITE_TITLES, sites) if self.sites else "",
                *map(html.paragraph, self._footnotes()),
                html.folded("The work of each line", html.table(_WORK_TITLES, work)),
            ]
        )

    def _totals(self) -> list[tuple[str, str, str]]:
        ratio = ""
        if self.floor_bytes:
            ratio = f": {self.dram_bytes / self.floor_bytes:.2f} times the floor"
        return [
            (name, format(getattr(self, name), spec), note.format(ratio=ratio))
            for name, spec, note in _TOTALS
        ]

    def _site_rows(self) -> Iterator[tuple[str, str, str, str, str]]:
        largest = sorted(self.sites, key=lambda site: -site.requested_bytes)[:_SITES_SHOWN]
        for site in sorted(largest, key=lambda site: site.line):
            access = f"{'store' if site.writes else 'load'} {site.buffer}, {site.width} B a lane"
            cost = f"{site.coalescing:.0%} coalesced"
            if site.space == "shared":
                cost = f"{site.bank_conflicts:.3g} bank conflicts"
            place = site.origin.place if site.origin else ""
            yield str(site.line), access, f"{site.requested_bytes:,}", cost, place

    def _footnotes(self) -> Iterator[str]:
        if (hidden := len(self.sites) - _SITES_SHOWN) > 0:
            yield f"  and {hidden} smaller ones, in .sites"
        if self.remark:
            yield self.remark


class _Profiler(WorkCounter):
    def __init__(self, listing: Listing, target: Target) -> None:
        super().__init__(listing)
        self.target = target
        self.sites: dict[object, Site] = {}
        self.traffic: list[int] = []
        """The `dram_bytes` of each launch."""
        self.barriers = 0
        self.atomics = self.atomic_turns = 0
        """The warp-wide atomics, and the extra turns that lanes with one address take."""
        self._sectors: dict[tuple[Buffer, bool], Array] = {}
        self.ever: dict[tuple[Buffer, bool], Array] = {}
        """The sectors of each array that any launch has read, and that any has written."""

    def launch(self, launch: Launch) -> None:
        self.close_launch()
        self.traffic.append(0)

    def close_launch(self) -> None:
        while self._sectors:
            key, touched = self._sectors.popitem()
            self.traffic[-1] += int(touched.sum()) * SECTOR_BYTES
            self.ever[key] = touched | self.ever.get(key, False)

    def retire(self, cohort: Cohort) -> None:
        self.barriers = max(self.barriers, int(cohort.barriers.max()))

    def access(self, access: Access) -> None:
        super().access(access)
        view, buffer = access.view, access.view.buffer
        if buffer.space == "fragment":
            return
        size = stored_size(buffer.dtype, self.target, buffer.space)
        # An unaligned array is taken to start one element into a sector.
        address = (np.int64(view.start + (not view.storage.aligned)) + access.offset) * size
        warps, repeats = _by_warp(address, access)
        if not len(warps):
            return
        site = self._site(access, size * access.width)
        _take_sample(site, warps)
        site.count += len(warps) * repeats
        updates = isinstance(access.stmt, k.Atomic) and access.stmt.op not in ("load", "store")
        if updates:
            self.atomics += len(warps) * repeats
            self.atomic_turns += int(_most_alike(warps).sum() - len(warps)) * repeats
        if buffer.space == "shared":
            total, conflicts = passes(warps, site.width, access.writes)
            site.requested_bytes += total * PASS_BYTES * repeats
            site.extra_passes += conflicts * repeats
            site.bank_conflicts = site.extra_passes / site.count
            return
        warps = np.sort(warps, axis=1)
        site.used_bytes += int(distinct(warps).sum()) * site.width * repeats
        sectors = warps // SECTOR_BYTES
        touched = sectors[distinct(sectors)]
        site.requested_bytes += len(touched) * SECTOR_BYTES * repeats
        site.coalescing = site.used_bytes / site.requested_bytes
        for writes in (False, True) if updates else (access.writes,):
            if (buffer, writes) not in self._sectors:
                self._sectors[buffer, writes] = np.zeros(
                    view.length * size // SECTOR_BYTES + 2, bool
                )
            self._sectors[buffer, writes][touched] = True

    def _site(self, access: Access, width: int) -> Site:
        stmt, buffer = access.stmt, access.view.buffer
        if (key := (id(stmt), access.site, buffer, access.writes)) not in self.sites:
            where = self.listing.number(stmt), self.listing.text(stmt), stmt.origin
            self.sites[key] = Site(*where, buffer.name, buffer.space, access.writes, width)
        return self.sites[key]


def _by_warp(address: Any, access: Access) -> tuple[Array, int]:
    """A row of addresses for each warp that is active, and how many blocks each row stands for."""
    lanes = access.lanes.numbers
    if access.mask is not None:
        address = np.where(access.mask, address, IDLE)
    rows = np.broadcast_to(address, np.broadcast_shapes(np.shape(address), lanes.shape))
    repeats = len(access.cohort) // len(rows)
    if short := -lanes.size % WARP_SIZE:
        rows = np.concatenate([rows, np.full((len(rows), short), IDLE)], axis=1)
    warps = rows.reshape(-1, WARP_SIZE)
    return warps if access.mask is None else warps[warps.max(axis=1) != IDLE], repeats


def _most_alike(warps: Array) -> Array:
    """For each warp, the most lanes that name one address."""
    ordered, lanes = np.sort(warps, axis=1), np.arange(WARP_SIZE)
    starts = np.where(np.diff(ordered, prepend=IDLE) != 0, lanes, 0)
    counts = np.where(ordered == IDLE, 1, lanes - np.maximum.accumulate(starts, axis=1) + 1)
    return np.asarray(counts.max(axis=1))


def _take_sample(site: Site, warps: Array) -> None:
    """Keep a warp that is as full as any, and of those the one nearest the buffer's start."""
    if site.warp and None not in site.warp:
        return
    busy = (warps != IDLE).sum(axis=1)
    if busy.max() > sum(address is not None for address in site.warp):
        fullest = warps[busy == busy.max()]
        chosen = fullest[np.argmin(fullest.max(axis=1))]
        site.warp = tuple(None if address == IDLE else int(address) for address in chosen)


def profile(
    module: k.Module, arrays: Mapping[str, Array], scalars: Mapping[str, Any], target: Target
) -> Profile:
    """Run a module and count. Before a forall is distributed, 32 iterations count as a warp."""
    simulation = Simulation(module, arrays, scalars, target)
    profiler = _Profiler(simulation.listing, target)
    with Progress(f"Profiling {module.name}") as progress:
        simulation.run(progress, profiler)
    profiler.close_launch()
    launches, sites = simulation.plan.launches, profiler.sites.values()
    in_global = [site for site in sites if site.space == "global"]
    in_shared = [site for site in sites if site.space == "shared"]
    requested = sum(site.requested_bytes for site in in_global)
    instructions, divergence, flops, shared_accesses = profiler.total()
    busiest = launches[int(np.argmax(profiler.traffic))] if launches else None
    zeroed = sum(alloc.zeroed and 0 not in shape for alloc, shape in simulation.plan.temporaries)
    return Profile(
        launches=len(launches),
        memsets=min(zeroed, 1) if target.kind == "cuda" else zeroed,
        temp_bytes=sum(
            math.prod(shape) * stored_size(alloc.buffer.dtype, target)
            for alloc, shape in simulation.plan.temporaries
        ),
        floor_bytes=_floor_bytes(simulation, profiler),
        dram_bytes=sum(profiler.traffic),
        requested_bytes=requested,
        coalescing=sum(site.used_bytes for site in in_global) / requested if requested else 1.0,
        bank_conflicts=sum(site.extra_passes for site in in_shared) / max(shared_accesses, 1),
        shared_bytes=max((launch.shared_bytes for launch in launches), default=0),
        barriers=profiler.barriers,
        threads=busiest.blocks * busiest.grid.threads if busiest else 0,
        sites=tuple(sorted(sites, key=lambda site: (site.line, site.writes))),
        instructions=instructions,
        divergence=divergence,
        flops=flops,
        tensor_core_flops=profiler.tensor_core_flops,
        shared_accesses=shared_accesses,
        atomic_conflicts=profiler.atomic_turns / max(profiler.atomics, 1),
        lines=profiler.by_line(),
    )


def _floor_bytes(simulation: Simulation, profiler: _Profiler) -> int:
    """Count each sector of an argument once if it is read, and once if it is written."""
    roles = {param.buffer: param.role for param in simulation.module.arrays}
    return sum(
        min(simulation.views[buffer].data.nbytes, int(touched.sum()) * SECTOR_BYTES)
        for (buffer, writes), touched in profiler.ever.items()
        if buffer in roles and (writes or roles[buffer] != "Out")
    )
