"""Counts the work of each statement: instructions, the lanes that idle in them, and flops."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from kernel_lab.errors import Origin
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import FLOATS
from kernel_lab.ir.expr import Bitcast, Bounded, Expr, Op
from kernel_lab.ir.operations import MARKERS
from kernel_lab.simulator.cohort import Access, Cohort, Lanes, Observer
from kernel_lab.simulator.evaluator import Evaluator
from kernel_lab.simulator.findings import Listing
from kernel_lab.simulator.tensor_cores import MMA_FLOPS
from kernel_lab.simulator.values import Mask, count_active
from kernel_lab.support.integers import ceil_div
from kernel_lab.target import WARP_SIZE


@dataclass(frozen=True)
class LineCounts:
    """The work of one line of the stage's text, summed over all the times that it ran."""

    line: int
    text: str
    origin: Origin | None
    instructions: int
    divergence: float
    flops: int
    shared_accesses: int


class WorkCounter(Observer):
    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self._lines: dict[int, tuple[k.Stmt, Counter[str]]] = {}
        self.tensor_core_flops = 0

    def operation(self, run: Evaluator, expr: Expr, mask: Mask) -> None:
        is_free = isinstance(expr, Bitcast | Bounded) or (
            isinstance(expr, Op) and expr.name in MARKERS
        )
        if not is_free:
            is_flop = isinstance(expr, Op) and expr.dtype in FLOATS
            self._count(run.stmt, run.cohort, run.frame.lanes, mask, is_flop)

    def access(self, access: Access) -> None:
        stmt, buffer = access.stmt, access.view.buffer
        where = stmt, access.cohort, access.lanes, access.mask
        is_float = buffer.dtype in FLOATS
        if buffer.space != "fragment":
            is_flop = is_float and isinstance(stmt, k.Atomic) and stmt.op in ("add", "max", "min")
            self._count(*where, is_flop, is_shared=buffer.space == "shared")
        # Until a pass expands a scan or a reduction, it counts one operation for each element.
        if access.lanes.noun == "element" and not access.writes:
            self._count(*where, is_float)

    def after(self, run: Evaluator) -> None:
        where = run.stmt, run.cohort, run.frame.lanes, run.frame.mask
        match run.stmt:
            case k.Shuffle():
                self._count(*where, is_flop=False)
            case k.Mma():
                self._count(*where, is_flop=False)
                warps = _busy_warps(run.frame.mask, len(run.cohort), run.frame.lanes.numbers.size)
                self.tensor_core_flops += warps * MMA_FLOPS
            case k.Reduce(source=Expr() as value):
                self._count(*where, value.dtype in FLOATS)
            case k.ThreadScan(values):
                for array in k.components(values):
                    for _ in run.frame.names[array]:
                        self._count(*where, array.dtype in FLOATS)

    def _count(
        self,
        stmt: k.Stmt,
        cohort: Cohort,
        lanes: Lanes,
        mask: Mask,
        is_flop: bool,
        is_shared: bool = False,
    ) -> None:
        shape = len(cohort), lanes.numbers.size
        busy, warps = count_active(mask, *shape), _busy_warps(mask, *shape)
        if (line := self.listing.number(stmt)) not in self._lines:
            self._lines[line] = stmt, Counter()
        counts = self._lines[line][1]
        counts.update(warps=warps, lanes=busy, flops=busy * is_flop, shared=warps * is_shared)

    def total(self) -> tuple[int, float, int, int]:
        """Instructions, divergence, flops and shared accesses."""
        return _figures(sum((counts for _, counts in self._lines.values()), Counter()))

    def by_line(self) -> tuple[LineCounts, ...]:
        return tuple(
            LineCounts(number, self.listing.text(stmt), stmt.origin, *_figures(counts))
            for number, (stmt, counts) in sorted(self._lines.items())
        )


def _figures(counts: Counter[str]) -> tuple[int, float, int, int]:
    idle = 1 - counts["lanes"] / (counts["warps"] * WARP_SIZE) if counts["warps"] else 0.0
    return counts["warps"], idle, counts["flops"], counts["shared"]


def _busy_warps(mask: Mask, blocks: int, lanes: int) -> int:
    """The warps that have an active lane."""
    if mask is None or np.shape(mask)[-1:] in ((), (1,)):
        return count_active(mask, blocks, 1) * ceil_div(lanes, WARP_SIZE)
    busy = np.logical_or.reduceat(mask, np.arange(0, lanes, WARP_SIZE), axis=1)
    return count_active(busy, blocks, busy.shape[1])
