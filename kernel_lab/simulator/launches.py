"""Runs a module: sets up its memory, and gives the blocks of each launch their turns."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernel_lab.analysis.launches import Launch, check_limits, plan
from kernel_lab.analysis.uniformity import Uniformity
from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.evaluate import evaluate, extents
from kernel_lab.ir.expr import Buffer, Var, static
from kernel_lab.ir.traversal import (
    find_all,
    grids,
    map_blocks,
    map_statements,
    operands,
    statements,
)
from kernel_lab.simulator.cohort import Cohort, Observer
from kernel_lab.simulator.evaluator import Setup
from kernel_lab.simulator.findings import Fault, Listing
from kernel_lab.simulator.machine import LANES_AT_ONCE, Machine
from kernel_lab.simulator.memory import Storage, View, check_size, garbage
from kernel_lab.simulator.progress import Progress
from kernel_lab.simulator.rounding import Nudge
from kernel_lab.simulator.taint import Taints
from kernel_lab.simulator.values import Value
from kernel_lab.support.integers import round_up
from kernel_lab.target import Target

_ELEMENTS_AT_ONCE = 2**23
"""A bound on the shared, fragment and local elements of one cohort."""
_ADMIT_EVERY = 16


class Simulation:
    """One run of a module, on copies of the arrays that it writes."""

    def __init__(
        self,
        module: k.Module,
        arrays: Mapping[str, Array],
        scalars: Mapping[str, Any],
        target: Target,
        *,
        stage: str = "",
        tracks: bool = False,
        on_hardware: bool = False,
        nudge: Nudge | None = None,
    ) -> None:
        """`tracks` follows what is unwritten. `on_hardware` takes every grid as explicit."""
        self.module = module = replace(module, body=_distinct(module.body, set()))
        self.target, self.plan = target, plan(module, scalars, target)
        self.listing = Listing(stage, module)
        self.taints = Taints(self.listing) if tracks else None
        self.setup = Setup(self.listing, dtypes.NUMPY[module.index], None, self.taints, nudge)
        self.setup.checks_input = tracks and stage == "input"
        if not on_hardware:
            self.setup.stores_once = {id(s) for grid in grids(module) for s in _block_stores(grid)}
        self.views: dict[Buffer, View] = {}
        for param in module.arrays:
            self._add_argument(param, arrays.get(param.name), scalars)
        for alloc, shape in self.plan.temporaries:
            check_size(f"The size of {alloc.buffer.name}", math.prod(shape))
            dtype = alloc.buffer.dtype
            data = np.zeros(shape, dtypes.NUMPY[dtype]) if alloc.zeroed else garbage(shape, dtype)
            self._add(alloc.buffer, data, is_defined=alloc.zeroed)

    def _add_argument(
        self, param: k.Param, given: Array | None, scalars: Mapping[str, Any]
    ) -> None:
        shape = extents(param.buffer.shape, scalars)
        check_size(f"The size of {param.name}", math.prod(shape))
        if given is None:
            given = garbage(shape, param.buffer.dtype)
        elif param.role != "In":
            given = given.copy()
        storage = self._add(param.buffer, given, is_defined=param.role != "Out")
        storage.aligned = param.aligned

    def _add(self, buffer: Buffer, data: Array, is_defined: bool) -> Storage:
        storage = Storage(data, buffer.itemsize)
        if self.taints:
            storage.track(is_defined)
        self.views[buffer] = View(buffer, storage, data.shape, data.size)
        return storage

    @property
    def outputs(self) -> list[View]:
        return [self.views[param.buffer] for param in self.module.arrays if param.role != "In"]

    def run(self, progress: Progress, observer: Observer | None = None) -> tuple[Array, ...]:
        self._run(self.plan.launches, progress, observer)
        return tuple(view.data.reshape(view.shape) for view in self.outputs)

    def follow(self, progress: Progress, observer: Observer, launch: int, block: int) -> None:
        """Run only as much as one block needs, and let the observer see only that block."""
        self._run(self.plan.launches[:launch], progress, None)
        self._run([self.plan.launches[launch]], progress, observer, block)

    def _run(
        self,
        launches: Sequence[Launch],
        progress: Progress,
        observer: Observer | None,
        only: int | None = None,
    ) -> None:
        for launch in launches:
            check_size("The number of blocks", launch.blocks)
            if launch.grid.sync == "explicit" or _is_merged(launch.grid):
                check_limits(launch, self.target)
        blocks, done = sum(launch.blocks for launch in launches), 0

        def report(finished: float) -> None:
            progress.at((done + finished) / blocks)

        with np.errstate(all="ignore"):
            for launch in launches:
                self.setup.launch += 1
                if observer:
                    observer.launch(launch)
                self._launch(launch, report, observer, only)
                done += launch.blocks

    def _order(self, launch: Launch, machine: Machine, only: int | None) -> Array:
        """The order in which blocks start: shuffled, unless one is traced or order matters."""
        size = launch.grid.cluster
        if only is not None and not _hears_from_other_blocks(launch.grid):
            return np.arange(size) + only // size * size
        # On a device, tickets see to the order. Here it makes each block's ticket its own number.
        if only is not None or launch.grid.ordered or machine.looked_back:
            return np.arange(launch.blocks)
        seed = 0 if self.setup.nudge is None else 1 + self.setup.nudge.number
        clusters = np.random.default_rng(seed).permutation(launch.blocks // size)
        return np.ravel(clusters[:, None] * size + np.arange(size))

    def _launch(
        self,
        launch: Launch,
        report: Callable[[float], None],
        observer: Observer | None,
        only: int | None,
    ) -> None:
        """A block that waits is parked, while the others go on. Block `only` is its own cohort."""
        machine = Machine(self.setup, launch.grid, launch.extents)
        given = {own: self.views[other] for own, other in launch.arrays.items()}
        names: dict[Any, Any] = {**self.views, **given, **_host_variables(launch, machine)}
        order, capacity = self._order(launch, machine, only), _cohort_size(launch)
        if machine.waiting_loops:
            # One block on each core is all that a kernel may count on.
            capacity = self.target.cores
        capacity = round_up(capacity, launch.grid.cluster)
        followed = -1 if only is None else only - order[0]
        ready: deque[Cohort] = deque()
        parked: list[Cohort] = []
        started = finished = turn = 0
        while finished < len(order):
            if parked and parked[0].stuck_at != machine.version:
                ready.extend(parked)
                parked.clear()
            room = min(capacity - (started - finished), len(order) - started)
            if started <= followed:
                room = min(room, max(followed - started, 1))
            turn += 1
            if room and (not ready or (machine.waiting_loops and turn % _ADMIT_EVERY == 0)):
                ready.append(machine.start(order[started : started + room], names))
                started += room
            if not ready:
                raise self._deadlock(machine, parked, len(order) - started)
            cohort = ready.popleft()
            cohort.stuck_at = None
            self.setup.observer = observer if only in (None, cohort.blocks[0, 0]) else None
            parts = machine.advance(cohort)
            if self.setup.observer and len(parts) > 1:
                self.setup.observer.split(cohort, parts)
            for part in reversed(parts):
                if not part.frames:
                    finished += len(part)
                    if self.setup.observer:
                        self.setup.observer.retire(part)
                        if only is not None:
                            return
                elif part.stuck_at is not None:
                    parked.append(part)
                elif machine.waiting_loops and part is parts[-1]:
                    ready.append(part)
                else:
                    ready.appendleft(part)
            report(finished + sum(len(part) * _fraction(part) for part in parts))

    def _deadlock(self, machine: Machine, parked: list[Cohort], unstarted: int) -> Fault:
        rows = {}
        for machine.cohort in parked:
            frame = machine.frame = machine.cohort.frames[-1]
            rows[id(frame.loop)] = (f"{machine.who(frame.mask)} waits here", frame.loop)
        running = sum(map(len, parked))
        advice = "Every running block waits, and none changes memory, so no wait can end."
        if unstarted:
            advice += (
                f" The other {unstarted:,} cannot start until one of these {running} ends. Blocks "
                "start in any order: number them by an atomic ticket, and wait only for lower ones."
            )
        return self.listing.fault("no_progress", "in a wait", list(rows.values()), advice)


def _distinct(body: k.Body, seen: set[int]) -> k.Body:
    """A pass may put one statement in two places. Here each must be known by its identity."""

    def once(stmt: k.Stmt) -> list[k.Stmt]:
        own = map_blocks(stmt, lambda block: _distinct(block, seen))
        own = replace(own) if id(own) in seen else own
        seen.add(id(own))
        return [own]

    return map_statements(body, once)


def _block_stores(grid: k.Grid) -> list[k.Stmt]:
    """While a block advances in steps, a store that all its threads agree on is made once."""
    if grid.sync == "explicit":
        return []
    return list(filter(Uniformity(grid).is_the_blocks, statements(grid.body)))


def _hears_from_other_blocks(grid: k.Grid) -> bool:
    return any(
        isinstance(stmt, k.LookBack)
        or (isinstance(stmt, k.Atomic) and stmt.var is not None and stmt.buffer.space == "global")
        for stmt in statements(grid.body)
    )


def _is_merged(grid: k.Grid) -> bool:
    """Until the merge, buffers that will share their bytes would each count towards the limit."""
    return bool(find_all(grid.body, k.Alias))


def _host_variables(launch: Launch, machine: Machine) -> dict[Var, Value]:
    used: set[Var] = set()
    for stmt in statements(launch.grid.body):
        sizes = stmt.buffer.shape if isinstance(stmt, k.Alloc | k.Alias) else ()
        used.update(*(expr.variables for expr in (*operands(stmt), *sizes)))
        if isinstance(stmt, k.Copy):
            for buffer in stmt.source.buffer, stmt.target.buffer:
                used.update(*(extent.variables for extent in buffer.shape))
    return {
        var: Value(machine.convert(evaluate(var, launch.scalars), var.dtype)[()])
        for var in used
        if var.name in launch.scalars
    }


def _cohort_size(launch: Launch) -> int:
    elements, threads = sum(launch.shared.values()), launch.grid.threads
    for stmt in statements(launch.grid.body):
        if isinstance(stmt, k.Alloc) and stmt.buffer.space != "shared":
            length = static(stmt.buffer.length) or 0
            elements += length * (threads if stmt.buffer.space == "local" else 1)
    return max(min(LANES_AT_ONCE // threads, _ELEMENTS_AT_ONCE // max(elements, 1)), 1)


def _fraction(cohort: Cohort) -> float:
    """The share of its trips that a cohort's outermost counted loop has made."""
    loop = next((frame for frame in cohort.frames if frame.trips), None)
    return max(loop.trip - 1, 0) / loop.trips if loop else 0.0
