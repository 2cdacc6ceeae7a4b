"""Finds a barrier or a shuffle that some threads are sure to miss. On a GPU that can hang.

It walks through a sample of the blocks. What depends on memory is unknown, and proves nothing.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.analysis.launches import Launch
from kernel_lab.analysis.uniformity import Uniformity
from kernel_lab.analysis.walker import Threads, Walker
from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.expr import THREAD
from kernel_lab.ir.traversal import once, statements
from kernel_lab.target import WARP_SIZE

SAMPLE_BLOCKS = 256
MAX_TRIPS = 64
"""The trips of each loop that are followed, besides the last trip that each thread makes."""
MAX_STATEMENTS = 4000
_MEETINGS = k.Barrier | k.WarpBarrier | k.Shuffle


class Miss(NamedTuple):
    stmt: k.Stmt
    block: int
    present: int
    absent: int


def refuse_missed_barriers(launch: Launch) -> None:
    if miss := first_miss(launch.grid, launch.extents, launch.scalars):
        what, group = "barrier", "warp" if isinstance(miss.stmt, k.WarpBarrier) else "block"
        if isinstance(miss.stmt, k.Shuffle):
            what, group = "shuffle", f"group of {miss.stmt.width} lanes"
        raise Error(
            f"In block {miss.block}, thread {miss.present} reaches this {what} and thread "
            f"{miss.absent} does not, so the GPU could hang. All threads of a {group} must reach "
            "it together: move it out of the branch or loop that depends on the thread.",
            miss.stmt.origin,
        )


def first_miss(grid: k.Grid, sides: tuple[int, ...], scalars: Mapping[str, Any]) -> Miss | None:
    if not _may_diverge(grid):
        return None
    count = math.prod(sides)
    blocks = np.unique(np.linspace(0, count - 1, min(count, SAMPLE_BLOCKS), dtype="int64"))
    values = {**scalars, THREAD.name: np.arange(grid.threads)}
    for var, position in zip(grid.vars, np.unravel_index(blocks, sides), strict=True):
        values[var.name] = position[:, None]
    finder = _MissFinder(blocks, values)
    finder.follow(grid.body, Threads(np.ones((len(blocks), grid.threads), bool)))
    return finder.miss


@once
def _may_diverge(grid: k.Grid) -> bool:
    meetings = [stmt for stmt in statements(grid.body) if isinstance(stmt, _MEETINGS)]
    return bool(meetings) and any(map(Uniformity(grid).is_divergent, meetings))


@once
def _matters(stmt: k.Stmt) -> bool:
    return any(isinstance(inner, _MEETINGS | k.Assign) for inner in statements([stmt]))


class _MissFinder(Walker):
    def __init__(self, blocks: Array, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self._blocks, self._budget = blocks, MAX_STATEMENTS
        self.miss: Miss | None = None

    def skips_ahead(self, loop: k.For | k.While, trip: int) -> bool:
        return trip == MAX_TRIPS or self._budget < 0

    def visit(self, stmt: k.Stmt, here: Threads) -> None:
        self._budget -= 1
        match stmt:
            case k.Barrier():
                self._meet(stmt, *here, size=here.active.shape[1])
            case k.WarpBarrier() | k.Shuffle():
                self._meet(stmt, *here, size=getattr(stmt, "width", WARP_SIZE))
            case _ if isinstance(stmt, k.Let) or _matters(stmt):
                super().visit(stmt, here)

    def _meet(self, stmt: k.Stmt, active: Array, is_certain: bool, size: int) -> None:
        """Where the active threads are uncertain, it is a miss only if no group can be whole."""
        starts = np.arange(0, active.shape[1], size)
        some, every = (f.reduceat(active, starts, axis=1) for f in (np.logical_or, np.logical_and))
        is_missed = (some & ~every).any() if is_certain else not every.any()
        if is_missed and not self.miss:
            block, group = np.argwhere(some & ~every)[0]
            lanes = active[block, starts[group] : starts[group] + size]
            present, absent = (int(starts[group] + n) for n in (lanes.argmax(), lanes.argmin()))
            self.miss = Miss(stmt, int(self._blocks[block]), present, absent)
