"""What a trace is made of. It holds the simulator's own arrays, and tidies them only when asked."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.errors import Origin
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.expr import Buffer, Var, static
from kernel_lab.simulator.cohort import Lanes
from kernel_lab.simulator.findings import Listing
from kernel_lab.simulator.memory import View
from kernel_lab.simulator.values import Mask, active

Link = Callable[[int, Array], Array]
"""Given a lane that writes and the lanes that read, it says whose values flow into that one's."""


class Feed(NamedTuple):
    read: Touch
    link: Link = np.equal


@dataclass(eq=False, repr=False)
class Touch:
    """One element for each active lane, read from or written to one scalar or buffer."""

    place: Var | Buffer | View
    """A scalar, a local array, or memory that threads share."""
    lanes: Lanes
    mask: Mask
    offset: Any
    data: Any
    feeds: list[Feed] = field(default_factory=list)
    """For a write, the reads that its values were computed from."""
    owner: Any = None
    """The lane whose copy of a scalar this is, where that is not each lane's own."""

    def __repr__(self) -> str:
        return f"<{self.name}, by {len(self.threads)} {self.lanes.noun}s>"

    @property
    def name(self) -> str:
        return (self.place.buffer if isinstance(self.place, View) else self.place).name

    @property
    def space(self) -> str:
        """`scalar`, `local`, `fragment`, `shared` or `global`."""
        if isinstance(self.place, Var):
            return "scalar"
        return self.place.buffer.space if isinstance(self.place, View) else "local"

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The whole buffer's shape. A scalar or a local array has a first axis for the lanes."""
        if isinstance(self.place, View):
            return self.place.shape
        own = () if isinstance(self.place, Var) else self.place.shape
        return int(self.lanes.numbers[0, -1]) + 1, *(static(extent) or 0 for extent in own)

    @cached_property
    def _columns(self) -> list[Array]:
        return active(self.mask, self.lanes.numbers, self.offset, self.data)

    @property
    def threads(self) -> Array:
        """The active lanes: threads, iterations or a tile's elements, as `lanes.noun` says."""
        return self._columns[0]

    @property
    def values(self) -> Array:
        return self._columns[2]

    @cached_property
    def elements(self) -> Array:
        """What each touches, counted in row-major order within `shape`."""
        threads, offsets, _ = self._columns
        if isinstance(self.place, View):
            return np.asarray(self.place.buffer.unplaced(offsets))
        owners = threads if self.owner is None else 0 * threads + self.owner
        return np.asarray(owners * np.prod(self.shape[1:], dtype=int) + offsets)

    @property
    def cells(self) -> tuple[object, Array]:
        """The elements as cells of memory, in which two shared buffers may overlap."""
        if isinstance(view := self.place, View):
            return view.storage, (view.start + self._columns[1]) * view.cells_each
        return self.place, self.elements

    def index(self, position: int) -> tuple[int, ...]:
        """The index of the element that one of `threads` touches."""
        return tuple(map(int, np.unravel_index(self.elements[position], self.shape)))


@dataclass(eq=False, repr=False)
class Step:
    """One run of one statement. A loop has a step at the start of each trip."""

    stmt: k.Stmt
    barriers: int
    """How many of its barriers the block passed before this step."""
    lanes: Lanes
    mask: Mask
    listing: Listing
    reads: list[Touch] = field(default_factory=list)
    writes: list[Touch] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<step at line {self.line}: {self.text}>"

    @property
    def line(self) -> int:
        """The line of the stage's text, counted from 1."""
        return self.listing.number(self.stmt)

    @property
    def text(self) -> str:
        return self.listing.text(self.stmt)

    @property
    def origin(self) -> Origin | None:
        return self.stmt.origin

    @property
    def active(self) -> Array:
        """The threads that run it, or within a forall the iterations."""
        return active(self.mask, self.lanes.numbers)[0]
