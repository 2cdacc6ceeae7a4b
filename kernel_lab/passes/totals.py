"""A scan or a reduction on its way through the tiles of a line."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernel_lab.frontend.tiles.bundles import Bundle, each
from kernel_lab.ir import kernel as k
from kernel_lab.ir.config import Config
from kernel_lab.ir.expr import Load, select
from kernel_lab.passes.building import Indices, load_each
from kernel_lab.passes.tile_loops import TileLoops
from kernel_lab.templates.combiner import Combiner


@dataclass
class Totals:
    """If a reduction commutes, each thread keeps partial totals, and threads meet once, at the end.

    If not, each tile is scanned, which keeps the order, and only the carry is used.
    """

    loops: TileLoops
    op: Combiner
    exclusive: bool = False
    reverse: bool = False
    is_scan: bool = False
    name: str = "totals"
    carry: Bundle | None = None
    """What comes before the first tile, if anything does."""
    looks_back: Config | None = None
    """The config, if a block scans its one tile first and then looks back for the earlier tiles."""
    join: Callable[[Totals, Bundle], Bundle] | None = None
    """Turns a chunk's totals into its line's, or for a scan into those of the earlier chunks."""

    def __post_init__(self) -> None:
        loops, op, self._b = self.loops, self.op, self.loops.b
        self._is_ordered = self.is_scan or not op.operator.commutes
        self._adds_up = loops.has_steps and not self._is_ordered
        self._is_given = False
        self.items = loops.fragment("partial", op.dtype, op.neutral) if self._adds_up else Bundle()
        if (
            self._is_ordered
            and (loops.has_steps or self.join or not self.is_scan)
            and not self.carry
        ):
            self.carry = loops.per_line(
                "carry" if self.is_scan else self.name, op.dtype, op.neutral
            )

    def begin_tile(self, operands: Bundle | None = None) -> None:
        """`operands` are fragments that will hold the tile anyway, and must not be changed."""
        self._is_given = bool(operands) and not (self._is_ordered or self._adds_up)
        if operands and self._is_given:
            self.items = operands
        elif not self._adds_up:
            self.items = self.loops.fragment("items", self.op.dtype)

    def put(self, element: Indices, value: Bundle) -> None:
        if self._adds_up:
            value = self.op.emit(self._b, load_each(self.items, element), value)
        if not self._is_given:
            self._b.store_each(self.items, element, value)

    def take_staged(self, staged: Bundle) -> None:
        """A whole tile, from shared memory. One that is no fragment is scanned where it lies."""
        if self.loops.threads:
            self.items = staged
            return
        self.begin_tile()
        if self._adds_up:
            with self.loops.elements() as (element, _):
                self.put(element, load_each(staged, element))
        else:
            self._b.copy_each(staged, self.items)

    def end_tile(self) -> None:
        if self.looks_back:
            self.carry = self.loops.per_line("carry", self.op.dtype, self.op.neutral)
        if self._is_ordered:
            tile, carry = k.several(map(k.Region.whole, self.items)), k.several(self.carry or ())
            axis = self.loops.tiles.axis
            self._b.emit(k.Scan(tile, axis, self.op.op, self.exclusive, self.reverse, carry))
            if f := self.looks_back:
                self._b.emit(k.LookBack(carry, self.op.op, f.window, f.delay, f.backoff))
        if self.is_scan and self.join and self.carry:
            before = self.join(self, self.carry)
            with self.loops.elements() as (element, _):
                own = load_each(before, self.loops.line_of(element)), load_each(self.items, element)
                self._b.store_each(self.items, element, self.op.emit(self._b, *own))

    def scanned(self, element: Indices) -> Bundle:
        own = load_each(self.items, element)
        if not (self.looks_back and self.carry):
            return own
        return self.op.emit(self._b, load_each(self.carry, self.loops.line_of(element)), own)

    def staged(self) -> Bundle:
        """The scanned tile, in shared memory."""
        if self.loops.threads:
            return self.items
        tiles = self._b.allocate_each("results", self.op.stored, self.loops.shape, "shared")
        if self.looks_back:
            with self.loops.elements() as (element, _):
                self._b.store_each(tiles, element, self.scanned(element))
        else:
            self._b.copy_each(self.items, tiles)
        return tiles

    def finish(self) -> Bundle:
        """A reduction's result."""
        if not (totals := self.carry):
            totals, axis = self.loops.per_line(self.name, self.op.dtype), self.loops.tiles.axis
            self._b.emit(k.Reduce(None, self.op.op, k.several(self.items), axis, k.several(totals)))
        return self.join(self, totals) if self.join else totals

    def go_through(self, regions: Sequence[k.Region]) -> None:
        """Reduce what is in memory, or scan it in place. The loops start from the regions' axes."""
        b, loops, domain = self._b, self.loops, self.loops.tiles.domain
        with loops.steps(self.reverse):
            loops.name_start()
            self.begin_tile()
            with loops.elements() as (element, at):
                indices, exists = b.indexer(at)(domain)
                found = Bundle(Load(region.buffer, region.at(indices)) for region in regions)
                self.put(element, Bundle(each(select, exists, found, self.op.neutral)))
            self.end_tile()
            if self.is_scan:
                self._store(regions)

    def _store(self, regions: Sequence[k.Region]) -> None:
        b, domain = self._b, self.loops.tiles.domain
        with self.loops.elements() as (element, at), b.guarded(b.indexer(at)(domain).guard):
            indices, values = b.indexer(at)(domain).indices, self.scanned(element)
            if self.exclusive:
                (axis,) = self.loops.tiles.along
                length = domain.axes[axis].extent
                values = self.op.starting(indices[axis], length, self.reverse, values)
            for region, value in zip(regions, values, strict=True):
                b.emit(k.Store(region.buffer, region.at(indices), value))
