"""The observer that records a block: for each step what it reads, and what it writes from that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import operand_guards
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.expr import Buffer, Expr, Load, Select, Var, all_of
from kernel_lab.ir.traversal import bound_by, operands
from kernel_lab.simulator import collectives, tensor_cores
from kernel_lab.simulator.cohort import Access, Frame, Lanes, Observer
from kernel_lab.simulator.evaluator import Evaluator
from kernel_lab.simulator.launches import Simulation
from kernel_lab.simulator.memory import View
from kernel_lab.simulator.trace import links
from kernel_lab.simulator.trace.steps import Feed, Link, Step, Touch
from kernel_lab.simulator.values import Mask, narrowed

MAX_STEPS = 100_000
MAX_VALUES = 2**25
"""Each read and each write counts one value for each lane."""

_LOOPS = k.For | k.While | k.Forall


class Recorder(Observer):
    """A statement's reads are noted `before` it runs, and the values of its writes `after`."""

    def __init__(self, simulation: Simulation) -> None:
        self.steps: list[Step] = []
        self.initial: dict[str, Array] = {}
        """The arrays that the block writes and that hold something already, as it found them."""
        self._listing, self._values = simulation.listing, 0
        self._defined = {param.buffer for param in simulation.module.arrays if param.role != "Out"}
        self._defined |= {alloc.buffer for alloc, _ in simulation.plan.temporaries if alloc.zeroed}
        self._bound_in: dict[Var, Lanes] = {}
        self._unfinished: list[Touch] = []

    def trip(self, run: Evaluator, frame: Frame, loop: k.Stmt) -> None:
        if self._listing.printed(loop) is loop:
            self._begin(run, frame, loop)
            for var in bound_by(loop):
                self._write(var, 0, frame.mask, [])
            self.after(run)

    def before(self, run: Evaluator) -> None:
        stmt, frame = run.stmt, run.frame
        if isinstance(stmt, _LOOPS) and stmt is not frame.loop:
            return
        self._begin(run, frame, stmt)
        mask = run.mask_of(stmt)
        match stmt:
            case k.Let(var, value) | k.Assign(var, value):
                self._write(var, 0, mask, self._feeds(value, mask))
            case k.Store(buffer, indices, value):
                place = self._locate(buffer, indices, mask)
                self._write(*place, mask, [*self._earlier_terms(stmt), *self._feeds(value, mask)])
            case k.LoadMatrices():
                self._load_matrices(stmt, mask)
            case k.Mma():
                self._mma(stmt, mask)
            case k.Move():
                self._move(stmt, mask)
            case k.Shuffle(var, _, value):
                self._write(var, 0, mask, self._feeds(value, mask, self._shuffled(stmt)))
            case k.Reduce(Var() as var, _, Expr() as value):
                self._write(var, 0, mask, self._feeds(value, mask, links.from_all))
            case k.Reduce(Var() as var):
                self._write(var, 0, mask, [])
            case k.Atomic():
                self._atomic(stmt, mask)
            case k.ThreadScan():
                self._thread_scan(stmt, mask)
            case k.Scan(tiles) | k.Reduce(source=tiles):
                self._shape = run.extents(getattr(k.components(tiles)[0], "shape", ()))
            case _:
                for operand in operands(stmt):
                    self._read(operand, mask, is_data=False)

    def access(self, access: Access) -> None:
        """A tile operation has a lane for each element, and only it knows which they are."""
        if access.lanes.noun != "element":
            return
        view, stmt = access.view, access.stmt
        touch = Touch(view, access.lanes, access.mask, access.offset, None)
        if not access.writes:
            self._note(self.steps[-1].reads, self._filled(touch))
            if isinstance(stmt, k.Reduce) and stmt.var:
                self._unfinished[-1].feeds.append(Feed(touch, links.from_all))
            return
        if isinstance(stmt, k.Scan | k.Reduce):
            totals = [buffer for _, _, buffer in k.totals_of(stmt)]
            for read in self.steps[-1].reads:
                if read.lanes.noun == "element" and isinstance(read.place, View):
                    sides = view.buffer in totals, read.place.buffer in totals
                    touch.feeds.append(Feed(read, links.along_axis(stmt, self._shape, *sides)))
        self._unfinished.append(touch)

    def after(self, run: Evaluator) -> None:
        for touch in self._unfinished:
            self._note(self.steps[-1].writes, self._filled(touch))
        self._unfinished.clear()

    def _begin(self, run: Evaluator, frame: Frame, stmt: k.Stmt) -> None:
        self._run, self._frame = run, frame
        if self._listing.printed(stmt) is stmt:  # A copy runs as several statements.
            barriers = int(run.cohort.barriers[0, 0])
            self.steps.append(Step(stmt, barriers, frame.lanes, frame.mask, self._listing))
        if len(self.steps) > MAX_STEPS or self._values > MAX_VALUES:
            raise Error(
                f"A trace holds up to {MAX_STEPS:,} steps and {MAX_VALUES:,} values, and this "
                "block has more. Trace smaller arguments or an earlier stage, or put a print in "
                "the kernel.",
                stmt.origin,
            )

    # Statements

    def _move(self, stmt: k.Move, mask: Mask) -> None:
        self._read(stmt.mask, mask, is_data=False)
        some, chosen = narrowed(mask, self._run.value(stmt.mask, mask).data)
        source, start = (
            self._locate(stmt.source, stmt.source_indices, chosen, stmt.lanes)
            if some
            else (None, 0)
        )
        target, offset = self._locate(stmt.buffer, stmt.indices, mask, stmt.lanes)
        for lane in range(stmt.lanes):
            feeds = [Feed(self._load(source, start + lane, chosen))] if source else []
            self._write(target, offset + lane, mask, feeds)

    def _earlier_terms(self, stmt: k.Store) -> list[Feed]:
        """A product is one step, in which a sum is stored once for each of its terms."""
        is_a_sum = isinstance(self._listing.printed(stmt), k.Dot | k.WarpDot)
        last = self.steps[-1].writes[-1:] if is_a_sum else []
        return [feed for touch in last if touch.lanes is self._frame.lanes for feed in touch.feeds]

    def _load_matrices(self, stmt: k.LoadMatrices, mask: Mask) -> None:
        source, start = self._locate(stmt.source, stmt.source_indices, mask, stmt.lanes)
        target, offset = self._locate(stmt.buffer, stmt.indices, mask, stmt.lanes)
        columns = [self._load(source, start + n, mask) for n in range(stmt.lanes)]
        for value in range(stmt.lanes):
            threads, wanted = tensor_cores.sources_of(stmt, self._frame.lanes.numbers[0], value)
            sources = (np.where(wanted == n, threads, -1) for n in range(stmt.lanes))
            feeds = map(Feed, columns, map(links.from_lanes, sources))
            self._write(target, offset + value, mask, list(feeds))

    def _mma(self, stmt: k.Mma, mask: Mask) -> None:
        def offsets(region: k.Region) -> list[Any]:
            elements = tensor_cores.elements_of(self._run, region)
            return [self._run.offset(region.buffer, indices, mask) for indices in elements]

        left, right, total = (
            [self._load(region.buffer, offset, mask) for offset in offsets(region)]
            for region in (stmt.left, stmt.right, stmt.total)
        )
        for n, offset in enumerate(offsets(stmt.total)):
            feeds = [Feed(read, links.from_the_row) for read in left[n // 2 * 4 :][:4]]
            feeds += [Feed(read, links.from_the_column(n % 2)) for read in right]
            self._write(stmt.total.buffer, offset, mask, [Feed(total[n]), *feeds])

    def _shuffled(self, stmt: k.Shuffle) -> Link:
        if stmt.mode == "warp_any":
            return lambda mine, theirs: np.equal(theirs // stmt.width, mine // stmt.width)
        return links.from_lanes(collectives.source_threads(self._run, stmt).ravel())

    def _atomic(self, stmt: k.Atomic, mask: Mask) -> None:
        place, offset = self._locate(stmt.buffer, stmt.indices, mask)
        held = Feed(self._load(place, offset, mask))
        given = [feed.read for feed in self._feeds(stmt.value, mask)] if stmt.value else []
        numbers = self._frame.lanes.numbers[0]
        addresses = np.full(numbers[-1] + 1, -1)
        addresses[numbers] = np.ravel(offset)
        earlier, so_far = (links.at_one_address(addresses, own) for own in (False, True))
        if stmt.op in ("store", "exchange"):
            self._write(place, offset, mask, [Feed(read) for read in given])
        elif stmt.op != "load":
            self._write(place, offset, mask, [held, *(Feed(read, so_far) for read in given)])
        if stmt.var:
            self._write(stmt.var, 0, mask, [held, *(Feed(read, earlier) for read in given)])

    def _thread_scan(self, stmt: k.ThreadScan, mask: Mask) -> None:
        values, totals = k.components(stmt.values), k.components(stmt.totals)
        for offset in map(np.int64, range(len(self._frame.names[values[0]]))):
            reads = [self._load(array, offset, mask) for array in values]
            for array in (*values, *totals):
                link = links.across_threads(stmt, to_totals=array in totals or not totals)
                self._write(array, offset, mask, [Feed(read, link) for read in reads])

    # Reads and writes

    def _feeds(self, expr: Expr, mask: Mask, link: Link = np.equal) -> list[Feed]:
        return [Feed(read, link) for read in self._read(expr, mask, is_data=True)]

    def _read(self, expr: Expr, mask: Mask, is_data: bool) -> list[Touch]:
        """Note what an expression reads. Gives what flows into its value: no index or condition."""
        if expr.is_pure and not (is_data and expr.variables):
            return []
        match expr:
            case Var() if is_data and expr in self._bound_in:
                lanes, data = self._frame.lanes, self._frame.names[expr].data
                # Within a forall, a scalar from outside is the same in all threads.
                owner = None if self._bound_in[expr] is lanes else 0
                return [
                    self._note(self.steps[-1].reads, Touch(expr, lanes, mask, 0, data, owner=owner))
                ]
            case Load(buffer, indices):
                return [self._load(*self._locate(buffer, indices, mask), mask)] if is_data else []
        reads = []
        for operand, guards in zip(expr.operands, operand_guards(expr), strict=True):
            if guards:
                some, own = narrowed(mask, self._run.value(all_of(guards), mask).data)
                reads += self._read(operand, own, is_data) if some else []
            else:  # A select's only unguarded operand is its condition.
                reads += self._read(operand, mask, is_data and not isinstance(expr, Select))
        return reads

    def _locate(
        self, buffer: Buffer, indices: Sequence[Expr], mask: Mask, width: int = 1
    ) -> tuple[Buffer | View, Any]:
        for index in indices:
            self._read(index, mask, is_data=False)
        held, run = self._frame.names[buffer], self._run
        offset = run.offset(buffer, run.indices(indices, mask), mask, width)
        return held if isinstance(held, View) else buffer, offset

    def _load(self, place: Buffer | View, offset: Any, mask: Mask) -> Touch:
        touch = Touch(place, self._frame.lanes, mask, offset, None)
        return self._note(self.steps[-1].reads, self._filled(touch))

    def _write(
        self, place: Var | Buffer | View, offset: Any, mask: Mask, feeds: list[Feed]
    ) -> None:
        if isinstance(place, Var):
            self._bound_in[place] = self._frame.lanes
        elif isinstance(place, View) and place.buffer in self._defined:
            self._defined.remove(place.buffer)
            self.initial[place.buffer.name] = place.data.copy()
        self._unfinished.append(Touch(place, self._frame.lanes, mask, offset, None, feeds))

    def _filled(self, touch: Touch) -> Touch:
        """The touch, with the values that its elements have now."""
        place, names = touch.place, self._frame.names
        if isinstance(place, View):
            touch.data = self._run.read(place, touch.offset)[0].data
        elif isinstance(place, Var):
            touch.data = names[place].data
        else:
            touch.data = self._run.read_local(place, names[place], touch.offset).data
        return touch

    def _note(self, touches: list[Touch], touch: Touch) -> Touch:
        self._values += touch.lanes.numbers.size
        touches.append(touch)
        return touch
