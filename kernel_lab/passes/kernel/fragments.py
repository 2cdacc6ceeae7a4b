"""Which thread holds which element of a fragment."""

from __future__ import annotations

import math

from kernel_lab.errors import Error
from kernel_lab.ir.expr import ONE, THREAD, Buffer, Const, Expr, Layout, all_of, static
from kernel_lab.ir.graph import Tiling
from kernel_lab.support.integers import ceil_div, largest_divisor, power_of_two
from kernel_lab.target import WARP_SIZE


def _sides(shape: tuple[Expr, ...]) -> tuple[int, int]:
    rows, columns = (static(extent) or 0 for extent in (ONE, *shape)[-2:])
    return rows, columns


def choose_layout(shape: tuple[Expr, ...], threads: int) -> Layout:
    """Lanes lie along a row, for coalescing, and so do the warps that find no rows of their own.

    It depends on the shape alone, so fragments that meet in a forall or a copy agree.
    """
    rows, columns = _sides(shape)
    vector = math.gcd(columns, 4)
    while vector > 1 and rows * columns < threads * vector:
        vector //= 2
    lanes = math.gcd(power_of_two(ceil_div(columns, vector)), WARP_SIZE, threads)
    groups = threads // lanes
    spare = (
        min(groups // max(rows, 1), ceil_div(columns, lanes * vector)) if lanes == WARP_SIZE else 1
    )
    warps = largest_divisor(groups, spare)
    return Layout(warps, lanes, vector)


class Fragment:
    """A fragment as its threads see it. Each holds its share as `[row, round, vector]`."""

    def __init__(self, buffer: Buffer, threads: int) -> None:
        assert buffer.layout
        self.buffer, self.threads = buffer, threads
        self.warps, self.lanes, self.vector = buffer.layout
        across = self.warps * self.lanes
        fits = threads % across == 0 and WARP_SIZE % self.lanes == 0 and len(buffer.shape) in (1, 2)
        if not fits or (self.warps > 1 and self.lanes < WARP_SIZE) or buffer.length.variables:
            raise Error(
                f"The layout of {buffer.name} does not fit its shape, or {threads} threads."
            )
        rows, columns = _sides(buffer.shape)
        self.teams = threads // across
        self.shape = (
            ceil_div(rows, self.teams),
            ceil_div(columns, across * self.vector),
            self.vector,
        )
        self.registers = Buffer(buffer.name, buffer.dtype, tuple(map(Const, self.shape)), "local")

    def element(self, row: Expr, round_: Expr, v: Expr) -> tuple[tuple[Expr, ...], Expr]:
        """The indices of what this thread has in a register, and whether that is an element."""
        warp, lane = THREAD // self.lanes % self.warps, THREAD % self.lanes
        i = THREAD // (self.warps * self.lanes) * self.shape[0] + row
        j = ((warp * self.shape[1] + round_) * self.lanes + lane) * self.vector + v
        rows, columns = _sides(self.buffer.shape)
        return (i, j)[-len(self.buffer.shape) :], all_of([i < rows, j < columns])

    def tiling(self, along_rows: bool) -> Tiling:
        """The same threads, as a scan along one axis sees them."""
        rows, rounds, vector = self.shape
        if along_rows:
            return Tiling(self.teams, self.warps, self.lanes, rounds=rounds, run=vector)
        stacked = WARP_SIZE // self.lanes
        return Tiling(1, self.teams // stacked, stacked, self.warps * self.lanes, run=rows)
