"""Runs the statements of a grid for one cohort, with masks for the threads that diverge."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import all_accesses, written_in
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.expr import THREAD, Const, Var
from kernel_lab.ir.traversal import find_all, loads, statements
from kernel_lab.simulator import async_copies, collectives, index_checks, scans, tensor_cores
from kernel_lab.simulator.clusters import Clusters
from kernel_lab.simulator.cohort import Cohort, Frame, Lanes
from kernel_lab.simulator.evaluator import Evaluator, Setup
from kernel_lab.simulator.findings import Fault
from kernel_lab.simulator.memory import UNWRITTEN, Storage, View, check_size, garbage, subject
from kernel_lab.simulator.values import (
    Mask,
    Value,
    active,
    choose,
    narrowed,
    of_first_lane,
    within,
)
from kernel_lab.support.integers import ceil_div, round_up
from kernel_lab.target import VECTOR_BYTES, WARP_SIZE

LANES_AT_ONCE = 2**17
WHILE_LIMIT = 200_000
"""The statements that a block may run within one `while` loop."""
STEP_LIMIT = 8_000_000
"""The statements that a block may run in all."""

_PAUSE_EVERY = 4096
_SCOUT_AFTER_TRIPS = 128


class Machine(Evaluator):
    """Runs the cohorts of one launch."""

    def __init__(self, setup: Setup, grid: k.Grid, sides: tuple[int, ...]) -> None:
        super().__init__(setup, sides)
        self.grid = grid
        loops = find_all(grid.body, k.While)
        self.waiting_loops = {
            id(loop): _carried(loop)
            for loop in loops
            if any(access.atomic for access in all_accesses(loop.body))
        }
        self._fixed_loops = {id(loop) for loop in loops if _is_fixed(loop, grid)}
        sizes = [a.buffer.itemsize for a in all_accesses(grid.body) if a.buffer.space == "shared"]
        self._shared_cell_bytes = min(sizes, default=1)
        self.looked_back: dict[int, list[Value]] = {
            id(stmt): [] for stmt in grid.body if isinstance(stmt, k.LookBack)
        }
        self.clusters = Clusters(grid.cluster)
        self._copies: dict[int, k.Stmt] = {}

    def start(self, blocks: Array, names: dict[Any, Any]) -> Cohort:
        """`names` has the host's variables and the global buffers."""
        column, index = blocks[:, None], self.setup.index
        lanes = Lanes(np.arange(self.grid.threads, dtype=index)[None])
        # Given a column, NumPy 2.4's unravel_index goes wrong after 8,192 entries.
        position = zip(self.grid.vars, np.unravel_index(blocks, self.sides), strict=True)
        names = {**names, THREAD: Value(lanes.numbers)}
        names |= {var: Value(values.astype(index)[:, None]) for var, values in position}
        slots = np.arange(len(blocks))[:, None]
        frames = [Frame(self.grid.body, None, names, lanes)]
        return Cohort(column, slots, len(slots), 0 * slots, frames)

    def advance(self, cohort: Cohort) -> list[Cohort]:
        """Run a cohort until it ends, must wait, or has had a long turn. It may split."""
        self.cohort, frames, observer = cohort, cohort.frames, self.setup.observer
        if observer and not cohort.statements:
            observer.trip(self, frames[0], self.grid)
        pause = cohort.statements + _PAUSE_EVERY
        while frames and cohort.statements < pause:
            frame = frames[-1]
            if frame.position < len(frame.body):
                stmt = frame.body[frame.position]
                if type(stmt) is k.ClusterGather and not self.clusters.have_met(self, frame, stmt):
                    cohort.stuck_at = self.version
                    break
                frame.position += 1
                self.begin(frame, stmt)
                self._execute(self.stmt, frame)
                if observer:
                    observer.after(self)
            elif frame.loop is None or not self._next_trip(frame):
                frames.pop()
            elif isinstance(frame.loop, k.While):
                if parts := self._give_way(frame):
                    return parts
            elif observer:
                observer.trip(self, frame, frame.loop)
        if cohort.statements > STEP_LIMIT:
            raise self._endless(f"is still running after {STEP_LIMIT:,} statements", None)
        return [cohort]

    def _execute(self, stmt: k.Stmt, frame: Frame) -> None:
        mask, names, push = frame.mask, frame.names, self.cohort.frames.append
        match stmt:
            case k.Let(var, value):
                names[var] = self.value(value, mask)
            case k.Assign(target, value):
                names[target] = choose(mask, self.value(value, mask), names[target])
            case k.Assert():
                self._assert(stmt, mask)
            case k.Store(buffer, indices, value):
                mask = self.mask_of(stmt)
                self.store(buffer, self.indices(indices, mask), mask, [self.value(value, mask)])
            case k.If(condition, body, otherwise):
                holds = self.decisive(condition, mask, "a branch")
                for block, chosen in (otherwise, ~holds), (body, holds):
                    if block and (branch := narrowed(mask, chosen))[0]:
                        push(frame.within(block, branch[1]))
            case k.For():
                self._enter_for(stmt, frame)
            case k.While(_, body):
                started = self.cohort.statements
                push(frame.within(body, mask, loop=stmt, position=len(body), started=started))
            case k.LoadMatrices():
                tensor_cores.load_matrices(self, stmt)
            case k.Mma():
                tensor_cores.mma(self, stmt)
            case k.Move():
                self._move(stmt, mask)
                if isinstance(stmt, k.AsyncMove):
                    async_copies.start(self, stmt)
            case k.CommitCopies():
                async_copies.commit(self)
            case k.WaitCopies():
                async_copies.wait(self, stmt)
            case k.Shuffle(var):
                names[var] = collectives.shuffle(self, stmt)
            case k.Barrier():
                collectives.barrier(self)
            case k.WarpBarrier():
                collectives.warp_barrier(self)
            case k.Print(_, values):
                for value in values:  # An observer prints them, but a bad load is a fault anyway.
                    self.value(value, mask)
            case k.Independent(body):
                push(Frame(body, mask, names, frame.lanes, in_step=True))
            case k.Forall():
                self._enter_forall(stmt, frame)
            case k.Sleep():
                pass
            case k.Copy() | k.Dot() | k.WarpDot() | k.DivideRows():
                self._execute(self._spelt_out(stmt), frame)
            case k.ClusterGather():
                self.clusters.gather(self, stmt)
            case k.Scan():
                scans.scan_tile(self, stmt)
            case k.Reduce(None):
                scans.reduce_axis(self, stmt)
            case k.LookBack():
                scans.look_back(self, stmt, self.looked_back[id(stmt)])
            case k.ThreadScan():
                scans.scan_threads(self, stmt)
            case k.Reduce(Var() as var):
                names[var] = scans.reduce(self, stmt, var)
            case k.Atomic(var):
                names[var] = collectives.atomic(self, stmt)
            case k.Alloc(buffer, _, fill):
                names[buffer] = self._allocate(stmt)
                if fill is not None:
                    scans.fill(self, buffer, fill)
            case k.Alias(buffer):
                names[buffer] = self._alias(stmt)
            case _:
                raise TypeError(f"The simulator cannot run a {type(stmt).__name__}.")

    def _assert(self, stmt: k.Assert, mask: Mask) -> None:
        holds = self.decisive(stmt.condition, mask, "an assertion")
        if (bad := within(mask, ~holds)).any():
            advice = stmt.message or "Fix the arguments, or the code that leads here."
            raise self.fault("assertion", "in a grid", f"{self.who(bad)} finds it false", advice)

    def _move(self, stmt: k.Move, mask: Mask) -> None:
        values = [Value(self.convert(0, stmt.source.dtype))] * stmt.lanes
        guard = self.decisive(stmt.mask, mask, "a branch")
        some, chosen = narrowed(mask, guard)
        if some:
            indices = self.indices(stmt.source_indices, chosen)
            loaded = self.load(stmt.source, indices, chosen, stmt.lanes)
            values = loaded if chosen is mask else [choose(guard, v, values[0]) for v in loaded]
        self.store(stmt.buffer, self.indices(stmt.indices, mask), mask, values)

    def _spelt_out(self, stmt: k.Copy | k.Dot | k.WarpDot | k.DivideRows) -> k.Stmt:
        if id(stmt) not in self._copies:
            self._copies[id(stmt)] = collectives.as_loop(stmt)
            for part in statements([self._copies[id(stmt)]]):
                self.setup.listing.place(part, at=stmt)
        return self._copies[id(stmt)]

    # Loops. Each is entered at the end of its body, so that one test serves for every trip.

    def _enter_for(self, loop: k.For, frame: Frame) -> None:
        bounds = (loop.start, loop.stop, loop.step)
        start, stop, step = (self.decisive(b, frame.mask, "a loop's bounds") for b in bounds)
        if not isinstance(loop.step, Const) and (bad := within(frame.mask, step == 0)).any():
            advice = "Python refuses that too. Put the loop under a condition."
            event = f"{self.who(bad)} has a step of 0"
            raise self.fault("no_progress", "in a range", event, advice)
        trips = np.maximum(-((np.int64(start) - stop) // step), 0)
        if self.setup.checks_input:
            end = Value(start + step * trips)
            index_checks.check_fit(self, f"{loop.var}, after its last trip,", end, frame.mask)
        most = int(active(frame.mask, trips)[0].max() if trips.ndim else trips)
        if most > STEP_LIMIT:
            raise self._endless(f"would make {most:,} trips", within(frame.mask, trips == most))
        frame.names[id(loop)] = [start, step, trips]
        inner = frame.within(loop.body, frame.mask, loop=loop, position=len(loop.body), trips=most)
        inner.in_step |= loop.kind == "vector"
        self.cohort.frames.append(inner)

    def _enter_forall(self, loop: k.Forall, frame: Frame) -> None:
        mask = of_first_lane(frame.mask)
        names = {name: of_first_lane(held) for name, held in frame.names.items()}
        extents = [of_first_lane(self.decisive(n, frame.mask, "an extent")) for n in loop.extents]
        count = reduce(np.multiply, (np.maximum(n, 0) for n in extents), np.int64(1))
        most = int(active(mask, count)[0].max())
        check_size("The number of iterations of a forall", most)
        chunk = max(LANES_AT_ONCE // len(self.cohort) // WARP_SIZE, 1) * WARP_SIZE
        names[id(loop)] = [mask, extents, count, most, chunk]
        inner = Frame(loop.body, mask, names, frame.lanes, True, loop, len(loop.body))
        inner.trips = ceil_div(most, chunk)
        self.cohort.frames.append(inner)

    def _next_trip(self, frame: Frame) -> bool:
        loop, names = frame.loop, frame.names
        if isinstance(loop, k.While):
            self.begin(frame, loop)
            goes_on = self.decisive(loop.condition, frame.mask, "a branch")
        elif frame.trip == frame.trips:
            return False
        elif isinstance(loop, k.For):
            start, step, trips = names[id(loop)]
            names[loop.var] = Value(start + step * frame.trip)
            goes_on = frame.trip < trips
            self.cohort.statements += 1
        else:
            assert loop is not None
            frame.mask, extents, count, most, chunk = names[id(loop)]
            last = min((frame.trip + 1) * chunk, most)
            rest = np.arange(frame.trip * chunk, last, dtype=self.setup.index)[None]
            frame.lanes, goes_on = Lanes(rest, "iteration"), rest < count
            for var, extent in reversed(list(zip(loop.vars, extents, strict=True))):
                rest, index = np.divmod(rest, np.maximum(extent, 1))
                names[var] = Value(index)
        some, frame.mask = narrowed(frame.mask, goes_on)
        frame.position = 0
        frame.trip += 1
        return some

    def _give_way(self, frame: Frame) -> list[Cohort]:
        """Before a trip of a `while`: the parts to split into, if other blocks should run first."""
        cohort = self.cohort
        if cohort.statements - frame.started > WHILE_LIMIT:
            raise self._endless(
                f"is still in this loop after {WHILE_LIMIT:,} statements", frame.mask
            )
        if id(frame.loop) in self._fixed_loops:
            event = f"{self.who(frame.mask)} enters this loop"
            advice = "Nothing changes its condition, so it would run until the step limit."
            raise self.fault("no_progress", "in a loop that cannot end", event, advice)
        if id(frame.loop) in self.waiting_loops and frame.trip > 1:
            looping = cohort.blocks_in(frame.mask)
            if not looping.all():
                return list(cohort.split(~looping))
            held = [frame.mask, *(frame.names.get(x) for x in self.waiting_loops[id(frame.loop)])]
            before, frame.state = frame.state, (self.version, _fingerprint(held))
            cohort.stuck_at = self.version if before == frame.state else None
            return [cohort]
        if len(cohort) > 1 and frame.trip >= _SCOUT_AFTER_TRIPS and frame.trip.bit_count() == 1:
            # If the loop never ends, one block on its own reaches the limit much sooner.
            scout = np.argmax(cohort.blocks_in(frame.mask))
            return list(cohort.split(np.arange(len(cohort)) == scout))
        return []

    def _endless(self, event: str, where: Mask) -> Fault:
        return self.fault(
            "no_progress",
            "at the simulator's step limit",
            f"{self.who(where)} {event}",
            f"A block may run {WHILE_LIMIT:,} statements in a while loop, and {STEP_LIMIT:,} in "
            "all. See that the loop ends; if it is only long, simulate a smaller case.",
        )

    # Allocation

    def _allocate(self, stmt: k.Alloc) -> View | list[Value]:
        buffer, tracks = stmt.buffer, self.setup.taints is not None
        *shape, length = self.extents([*buffer.shape, buffer.length])
        if buffer.space == "local":
            if stmt.zeroed:
                return [Value(self.convert(0, buffer.dtype))] * length
            undefined = self.convert(garbage((), buffer.dtype), buffer.dtype)
            return [Value(undefined, np.int64(UNWRITTEN) if tracks else None)] * length
        cohort = self.cohort
        if id(stmt) not in cohort.storages:
            copies = cohort.slot_count
            check_size(f"The size of {buffer.name}", length)
            size = round_up(max(length, 1), VECTOR_BYTES)
            cell_bytes = self._shared_cell_bytes if buffer.space == "shared" else buffer.itemsize
            cohort.storages[id(stmt)] = Storage(
                garbage((copies, size), buffer.dtype), cell_bytes, copies
            )
        storage = cohort.storages[id(stmt)]
        slots = cohort.slots[cohort.blocks_in(self.frame.mask), 0]
        if stmt.zeroed:
            storage.bytes.reshape(storage.copies, -1)[slots] = 0
        if tracks:
            storage.track(stmt.zeroed, slots)
        return View(buffer, storage, tuple(shape), length)

    def _alias(self, stmt: k.Alias) -> View:
        buffer, arena = stmt.buffer, self.frame.names[stmt.arena]
        *shape, length, offset = self.extents([*buffer.shape, buffer.length, stmt.offset])
        start, room = offset * stmt.arena.itemsize, arena.length * stmt.arena.itemsize
        stop = start + length * buffer.itemsize
        event = f"{buffer.name} takes bytes {start} to {stop} of {stmt.arena.name}"
        if start < 0 or stop > room:
            advice = f"{stmt.arena.name} has {room} bytes. Make it larger."
            raise self.fault("out_of_bounds", subject(buffer), event, advice)
        start += arena.start * stmt.arena.itemsize
        if start % buffer.itemsize:
            advice = f"{buffer.dtype} must start at a multiple of {buffer.itemsize} bytes."
            raise self.fault("misaligned", subject(buffer), event, advice)
        return View(buffer, arena.storage, tuple(shape), length, start // buffer.itemsize)


def _carried(loop: k.While) -> list[object]:
    """The variables and local arrays through which one trip can tell the next something."""
    assigned = [stmt.target for stmt in find_all(loop.body, k.Assign)]
    stored = [a.buffer for a in all_accesses(loop.body) if a.writes and a.buffer.space == "local"]
    return [*assigned, *stored]


def _is_fixed(loop: k.While, grid: k.Grid) -> bool:
    """Whether a loop's condition cannot change. Shared buffers may change under another name."""
    read = {load.buffer for load in loads(loop.condition)}
    written = written_in(grid.body)
    may_change = read & written or any(buffer.space == "shared" for buffer in read)
    return not may_change and loop.condition.variables.isdisjoint(_carried(loop))


def _fingerprint(held: Any) -> object:
    if isinstance(held, list):
        return [_fingerprint(item) for item in held]
    data = held.data if isinstance(held, Value) else held
    return None if data is None else data.tobytes()
