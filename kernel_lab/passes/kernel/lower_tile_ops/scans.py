"""A fragment's scan or reduction, in a step for each digit of its layout along the axis.

Going up from the least significant digit, each step turns the totals of the step below into totals
of its own. A scan's step also leaves what comes before each run, and those offsets are added last.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import NamedTuple

from kernel_lab.frontend.tiles.bundles import Bundle, each
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import select
from kernel_lab.ir.layout import Digit
from kernel_lab.ir.operator import Operator, total_name
from kernel_lab.passes.building import LoopBuilder, load_each
from kernel_lab.passes.kernel.lower_tile_ops.registers import (
    At,
    Register,
    Registers,
    indices_of,
    shape_of,
)
from kernel_lab.support.formatting import counted
from kernel_lab.target import WARP_SIZE
from kernel_lab.templates.combiner import Combiner


class Local(NamedTuple):
    """A local array for each component, with an axis for each of some digits of registers."""

    buffers: Bundle
    digits: list[Register]

    def at(self, at: At) -> Bundle:
        return load_each(self.buffers, indices_of(self.digits, at))


Level = Register | Digit | None
"""A step is within a thread or among threads. None is a thread's single element."""


class Steps:
    def __init__(
        self,
        b: LoopBuilder,
        tiles: Sequence[Registers],
        axis: int,
        op: str | Operator,
        has_shuffles: bool,
    ) -> None:
        self.b, self.tile, self.axis = b, tiles[0], axis
        self.items = Local(Bundle(tile.array for tile in tiles), self.tile.own)
        self.op = Combiner.over(op, self.items.buffers)
        self.levels = list(self._levels(has_shuffles))

    def _levels(self, has_shuffles: bool) -> Iterator[Level]:
        """The scan's levels, from the least significant. That one is always within a thread."""
        digits = self.tile.digits[self.axis]
        if not digits or digits[-1].stride:
            yield None
        for place, (extent, stride) in reversed(list(enumerate(digits))):
            if not stride:
                yield Register(self.axis, place, extent)
                continue
            # Without shuffles, two steps are worth their barriers only among many threads.
            lanes = math.gcd(extent, WARP_SIZE) if extent > WARP_SIZE else 1
            if has_shuffles:
                lanes = 1 if WARP_SIZE % stride else math.gcd(extent, WARP_SIZE // stride)
            parts = Digit(lanes, stride), Digit(extent // lanes, stride * lanes)
            yield from (part for part in parts if part.extent > 1)

    def __str__(self) -> str:
        def describe(level: Register | Digit) -> str:
            if isinstance(level, Register):
                return f"{counted(level.extent, 'value')} in each thread"
            if k.fits_a_warp(*level):
                return f"{level.extent} lanes of a warp"
            return f"{level.extent} {'warps' if level.stride == WARP_SIZE else 'groups of threads'}"

        return ", then ".join(describe(level) for level in self.levels if level) or "one element"

    def reduce(self, out: Bundle) -> None:
        """`out` is the local array of a fragment with one element for each line."""
        rest = [register for register in self.tile.own if register.axis != self.axis]
        along, totals = [r for r in self.tile.own if r not in rest], Local(out, rest)
        self.b.comment(f"Each thread reduces its own part of {self.tile.array.name}.")
        with self.tile.each(self.b, rest) as outer:
            name = f"thread_{total_name(self.op.op)}"
            total = self.b.let_each(name, self.op.neutral, mutable=True)
            with self.tile.each(self.b, along) as inner:
                self.b.assign_each(total, self._combine(total, self._item(outer | inner)))
            self._set(totals, outer, total)
        below = None
        for level in self.levels:
            if isinstance(level, Digit):
                self._across_threads(level, below, totals, None, reverse=False)
                below = level

    def scan(self, scan: k.Scan, carry: Bundle) -> None:
        first, *levels = self.levels
        self.b.comment(f"Each thread scans its own part of {self.tile.array.name}.")
        lines = [register for register in self.tile.own if register.axis != self.axis]
        start = Local(carry, lines) if carry else None
        # Sums of 16-bit floats are rounded only once, at the end.
        is_narrow = levels and self.op.dtype != self.op.stored
        sums = self._local("sums", self.tile.own) if is_narrow else self.items

        def finish(at: At, value: Bundle) -> None:
            if scan.exclusive and not carry:
                position = self.tile.element(self.b, at).indices[self.axis]
                length = self.tile.fragment.shape[self.axis]
                value = self.op.starting(position, length, scan.reverse, value)
            self._set(self.items, at, value)

        assert not isinstance(first, Digit)
        rest = [register for register in self.tile.own if register != first]
        totals = self._local("thread_totals", rest) if levels else start
        keep = partial(self._set, sums) if levels else finish
        with self.tile.each(self.b, rest) as outer:
            total = self._running(None if levels else start, outer)
            with self._along(first, scan.reverse) as inner:
                item = self._item(at := outer | inner)
                if scan.exclusive:
                    item = self.b.let_each("own", item)
                    keep(at, total)
                self.b.assign_each(total, self._combine(total, item))
                if not scan.exclusive:
                    keep(at, total)
            if totals:
                self._set(totals, outer, total)
        if totals and levels:
            offsets = self._upward(levels, sums, totals, start, scan.reverse)
            self.b.comment("Each thread combines its values with the total of all before them.")
            with self.tile.each(self.b, rest) as outer:
                terms = [offset.at(outer) for offset in reversed(offsets)]
                offset = reduce(self._combine, terms)
                offset = self.b.let_each("offset", offset) if len(terms) > 1 else offset
                with self._along(first, reverse=False) as inner:
                    finish(outer | inner, self._combine(offset, sums.at(outer | inner)))

    def _upward(
        self, levels: list[Level], sums: Local, totals: Local, carry: Local | None, reverse: bool
    ) -> list[Local]:
        """The steps above a thread's own run. Gives the offsets that they leave, lowest first."""
        offsets: list[Local] = []
        below = None
        if carry and isinstance(levels[-1], Digit):
            levels = [*levels, None]
        for n, level in enumerate(levels, 1):
            if isinstance(level, Digit):
                offsets.append(totals)
                name = "warp_totals" if k.fits_a_warp(*level) else "tile_totals"
                totals = self._local(name, totals.digits)
                self._across_threads(level, below, offsets[-1], totals, reverse)
                below = level
                continue
            rest, is_last = [digit for digit in totals.digits if digit != level], n == len(levels)
            self.b.comment("Scan the totals of the rounds." if level else "Update the carry.")
            made = carry if is_last else self._local("round_totals", rest)
            # With an offset for each element, keeping both would take twice the registers.
            is_added_now = not is_last and totals.digits == sums.digits and len(offsets) == 1
            below_offsets = offsets.pop() if is_added_now else offsets[-1]
            with self.tile.each(self.b, rest) as outer:
                total = self._running(carry if is_last else None, outer)
                with self._along(level, reverse) as inner:
                    offset = self._combine(total, below_offsets.at(at := outer | inner))
                    if is_added_now:
                        self._set(sums, at, self._combine(offset, sums.at(at)))
                    else:
                        self._set(below_offsets, at, offset)
                    self.b.assign_each(total, self._combine(total, totals.at(at)))
                if made:
                    self._set(made, outer, total)
            totals = made or totals
        return offsets

    def _across_threads(
        self, level: Digit, below: Digit | None, values: Local, totals: Local | None, reverse: bool
    ) -> None:
        """The threads of the step below all have its total, so only one of them need pass it on."""
        is_next = below and below.extent * below.stride == level.stride
        copies = below.extent if below and is_next else 1
        made = k.several(totals.buffers if totals else ())
        self.b.emit(
            k.ThreadScan(k.several(values.buffers), made, self.op.op, *level, copies, reverse)
        )

    @contextmanager
    def _along(self, digit: Register | None, reverse: bool) -> Iterator[At]:
        with self.tile.each(self.b, [digit] if digit else []) as at:
            yield {r: r.extent - 1 - index if reverse else index for r, index in at.items()}

    def _item(self, at: At) -> Bundle:
        """A register that holds no element counts as neutral."""
        exists = self.tile.element(self.b, at).guard
        return Bundle(each(select, exists, self.items.at(at), self.op.neutral))

    def _running(self, start: Local | None, at: At) -> Bundle:
        return self.b.let_each("total", start.at(at) if start else self.op.neutral, mutable=True)

    def _local(self, name: str, digits: list[Register]) -> Local:
        return Local(self.b.allocate_each(name, self.op.dtype, shape_of(digits), "local"), digits)

    def _set(self, array: Local, at: At, value: Bundle) -> None:
        self.b.store_each(array.buffers, indices_of(array.digits, at), value)

    def _combine(self, earlier: Bundle, later: Bundle) -> Bundle:
        return self.op.emit(self.b, earlier, later)
