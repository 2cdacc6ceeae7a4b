"""Mesa's software adapters end a thread's loops, in silence, after 65,535 trips in all.

A launch that is sure to pass that limit is refused before it is made. One that might pass it runs
with a probe at the end of the kernel, and its results are thrown away if the probe is cut short.
"""

from __future__ import annotations

import math

from kernel_lab.analysis.launches import Launch
from kernel_lab.analysis.walker import Threads, Walker
from kernel_lab.codegen.wgsl.printer import MAX_UNROLLED
from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import FLOATS
from kernel_lab.ir.expr import Expr
from kernel_lab.ir.traversal import operands

MAX_TRIPS = 65_535


def may_pass_limit(launch: Launch) -> bool:
    """Whether the launch needs the probe. One that is sure to pass the limit is refused."""
    counter = _TripCounter(launch.scalars)
    counter.follow(launch.grid.body, Threads())
    if counter.fewest > MAX_TRIPS:
        raise too_many_trips(launch.grid, f"would make {counter.fewest:,}")
    return counter.most >= MAX_TRIPS


def too_many_trips(grid: k.Grid, outcome: str) -> Error:
    return Error(
        f"This software adapter ends a thread's loops after {MAX_TRIPS:,} trips in all, and a "
        f"thread of this kernel {outcome}. Spread the work over more threads (for a scan, leave "
        "out scan=), or run it on a GPU or with on='sim'.",
        grid.origin,
    )


class _TripCounter(Walker):
    """The least and the most trips that Mesa counts: one extra for each loop not unrolled."""

    fewest, most = 0, 0.0
    _around: tuple[tuple[int, bool], ...] = ()
    """The trips of each loop around the current statement, and whether it is unrolled."""

    def where(self, condition: Expr, here: Threads) -> Threads:
        """Mesa's lanes run in step, and may walk through a branch that none of them takes."""
        return here._replace(is_certain=False)

    def visit(self, stmt: k.Stmt, here: Threads) -> None:
        match stmt:
            case k.For() if self.knows(*operands(stmt)):
                self._loop(stmt, int(self.count(stmt)), here)
            case k.For() | k.While():
                self.forget(stmt)
                self.most = math.inf
            case k.Atomic(_, op, buffer) if op == "cas" or buffer.dtype in FLOATS:
                self.most = math.inf
            case _:
                super().visit(stmt, here)

    def _loop(self, loop: k.For, count: int, here: Threads) -> None:
        outer = self._around
        copies = count * math.prod(trips for trips, is_unrolled in outer if is_unrolled)
        if not (is_unrolled := loop.kind != "serial" and copies <= MAX_UNROLLED):
            self.fewest += (count + 1) * math.prod(n for n, _ in outer) if here.is_certain else 0
            # The last test of a loop's condition may walk through its body too.
            self.most += (count + 1) * math.prod(n + 1 for n, _ in outer)
        self.forget(loop)
        self._around = (*outer, (count, is_unrolled))
        self.follow(loop.body, here)
        self._around = outer
        self.forget(loop)
