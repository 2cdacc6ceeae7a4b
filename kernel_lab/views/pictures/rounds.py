"""Which elements each thread of one block handles, or would handle if it were not idle.

The simulator runs a program slice of the grid: the indices and the control flow, and no data. So a
block of any launch can be followed on its own, however large the arrays are.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.analysis.launches import Launch
from kernel_lab.errors import Error, Origin
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import Access, accesses
from kernel_lab.ir.dtypes import BOOL, Array
from kernel_lab.ir.expr import ONE, THREAD, Buffer, Const, Expr, Op, Var, apply
from kernel_lab.ir.traversal import blocks, bound_by, loads, map_blocks, operands, statements
from kernel_lab.simulator.cohort import Frame, Observer
from kernel_lab.simulator.evaluator import Evaluator
from kernel_lab.simulator.launches import Simulation
from kernel_lab.simulator.progress import Progress
from kernel_lab.simulator.values import Value
from kernel_lab.target import Target

MAX_TRIPS = 256
MAX_STEPS = 8_000
_GOES_ON = Var("#goes_on", BOOL)
"""Part of the condition of each `while` in a slice, so that the observer can end the loop."""


class Round(NamedTuple):
    """One execution of an access, by all threads at once."""

    indices: Array
    """A row for each thread."""
    active: Array
    lanes: int


class Reference(NamedTuple):
    """One load or store. The copy that a peeled round makes of it is the same one."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    writes: bool
    origin: Origin | None


class Rounds(Observer):
    """The rounds of each access that one block makes."""

    def __init__(self, module: k.Module, launch: Launch, block: int, target: Target) -> None:
        self.of: dict[Reference, list[Round]] = {}
        self.cut_short = False
        self.assumed = False
        """Whether a branch on data was taken to be entered."""
        self._slice = _Slice(launch.grid, block)
        self.ticketed = bool(self._slice.tickets)
        """Whether the block draws a ticket, which is taken to be its own number."""
        grid = replace(launch.grid, body=self._slice.of(launch.grid.body), ordered=False)
        sliced = replace(module, params=(), body=(grid,))
        with Progress("Following the threads") as progress:
            Simulation(sliced, {}, launch.scalars, target).follow(progress, self, 0, block)

    def trip(self, run: Evaluator, frame: Frame, loop: k.Stmt) -> None:
        if frame.trip < frame.trips and self._has_had_enough(run, frame):
            frame.trips = frame.trip

    def before(self, run: Evaluator) -> None:
        frame = run.frame
        if run.stmt is frame.loop:
            is_over = frame.trip and self._has_had_enough(run, frame)
            frame.names[_GOES_ON] = Value(np.bool_(not is_over))
        if isinstance(run.stmt, k.Print):
            stmt, known = self._slice.probed[run.stmt.format]
            self.assumed |= bool(blocks(stmt)) and not self._slice.knows(*operands(stmt))
            for access in known:
                self._add(run, access, stmt.origin)

    def _has_had_enough(self, run: Evaluator, frame: Frame) -> bool:
        is_long = frame.trip >= MAX_TRIPS or run.cohort.statements > MAX_STEPS
        self.cut_short |= is_long
        return is_long

    def _add(self, run: Evaluator, access: Access, origin: Origin | None) -> None:
        def of_each_thread(data: Any) -> Array:
            return np.broadcast_to(data, run.frame.lanes.numbers.shape).ravel()

        active = of_each_thread(True if run.frame.mask is None else run.frame.mask)
        for guard in filter(self._slice.knows, access.guards):
            active = active & of_each_thread(run.value(guard, None).data)
        assert access.indices
        indices = [of_each_thread(run.value(index, None).data) for index in access.indices]
        reference = Reference(access.buffer, access.indices, access.writes, origin)
        self.of.setdefault(reference, []).append(Round(np.stack(indices, 1), active, access.lanes))


class _Slice:
    """A grid without what depends on data. A print, as a probe, stands where a statement was."""

    def __init__(self, grid: k.Grid, block: int) -> None:
        self._block, everything = block, list(statements(grid.body))
        self.probed: dict[str, tuple[k.Stmt, list[Access]]] = {}
        self.tickets = {var for stmt in everything for var in _tickets_drawn_in(stmt)}
        # One thread hands a number such as a ticket to the others through a shared cell.
        cells = {it.buffer for it in everything if isinstance(it, k.Alloc) and _is_cell(it.buffer)}
        buffers = (access.buffer for stmt in everything for access in accesses(stmt))
        self._data: set[Var | Buffer] = {buffer for buffer in buffers if buffer not in cells}
        while more := {place for it in everything for place in self._fed(it)} - self._data:
            self._data |= more

    def knows(self, *exprs: Expr) -> bool:
        buffers = (load.buffer for expr in exprs for load in loads(expr))
        variables = (var for expr in exprs for var in expr.variables)
        return self._data.isdisjoint([*variables, *buffers])

    def _fed(self, stmt: k.Stmt) -> list[Var | Buffer]:
        """What a statement puts data into."""
        if isinstance(stmt, k.Let | k.Assign | k.For | k.Store) and self.knows(*operands(stmt)):
            return []
        scalars = [stmt.target] if isinstance(stmt, k.Assign) else bound_by(stmt)
        written = (access.buffer for access in accesses(stmt) if access.writes)
        return [*(var for var in scalars if var not in self.tickets), *written]

    def of(self, body: k.Body) -> k.Body:
        return tuple(new for stmt in body for new in (*self._probe(stmt), *self._kept(stmt)))

    def _probe(self, stmt: k.Stmt) -> Iterator[k.Stmt]:
        in_memory = (it for it in accesses(stmt) if it.buffer.space in ("global", "shared"))
        known = [it for it in in_memory if it.indices and self.knows(*it.indices)]
        if known or not self.knows(*operands(stmt)):
            name = f"probe {len(self.probed)}"
            self.probed[name] = stmt, known
            yield k.Print(name)

    def _kept(self, stmt: k.Stmt) -> k.Body:
        match stmt:
            case k.Forall() | k.Copy() | k.Scan():
                raise Error(
                    "This work has not been given to threads. Keep lower_tile_ops and "
                    "distribute_forall in the pipeline.",
                    stmt.origin,
                )
            case k.Atomic(Var() as var) if var in self.tickets:
                return (k.Let(var, Const(self._block, var.dtype)),)
            case k.While(condition, body) if self.knows(condition):
                return (k.While(apply("logical_and", _GOES_ON, condition), self.of(body)),)
            case k.Let(place) | k.Assign(place) if place not in self._data:
                return (stmt,)
            case k.Store(buffer) | k.Alloc(buffer) if _is_cell(buffer) and buffer not in self._data:
                return (stmt,)
        if blocks(stmt) and self.knows(*operands(stmt)):
            return (map_blocks(stmt, self.of),)
        # A branch on data goes both ways, and a loop whose end depends on data makes one trip.
        return tuple(new for block in blocks(stmt) for new in self.of(block))


def _is_cell(buffer: Buffer) -> bool:
    return buffer.space == "shared" and buffer.length is ONE


def _tickets_drawn_in(branch: k.Stmt) -> Iterator[Var]:
    """A ticket is what one thread gets for adding 1 to a counter."""
    match branch:
        case k.If(Op("equal", (thread, Const())), body) if thread is THREAD:
            for stmt in body:
                match stmt:
                    case k.Atomic(Var() as var, "add", _, (Const(),), Const(1)):
                        yield var
