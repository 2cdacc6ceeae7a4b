"""Shadow memory, in which a race detector notes who has touched each cell."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kernel_lab.ir.dtypes import Array


class Touch(NamedTuple):
    writes: bool
    atomic: bool

    def clashes_with(self, other: Touch) -> bool:
        return (self.writes or other.writes) and not (self.atomic and other.atomic)


class Shadow:
    """For each cell and kind of access, the least and the greatest agent so far.

    An agent is a thread, an iteration, a warp or a block, and an epoch is a stretch in which
    accesses are unordered. If another agent touched a cell in this epoch, the least or the greatest
    differs from the current one. Epoch, agent and a note are packed into one integer, so that
    `np.maximum.at` updates all three.
    """

    def __init__(self, cells: int, agents: int, notes: int) -> None:
        self._cells, self._agents, self._notes = cells, agents, notes
        self._stamps: dict[Touch, Array] = {}

    def of_blocks(self, blocks: Array, count: int) -> Shadow:
        """Select some of the `count` blocks whose tiles it covers. A block may be repeated."""
        part = Shadow(self._cells // count * len(blocks), self._agents, self._notes)
        for touch, both in self._stamps.items():
            part._stamps[touch] = both.reshape(2, count, -1).take(blocks, axis=1).reshape(2, -1)
        return part

    def add(
        self, touch: Touch, cells: Array, epochs: Any, agents: Array, notes: Any
    ) -> tuple[int, int, int] | None:
        """Record accesses. For a race, give its position here, and the other agent and its note."""
        if touch not in self._stamps:
            self._stamps[touch] = np.zeros((2, self._cells), np.int64)
        first = epochs * self._agents
        # The lowest agent is the highest one when they are counted backward.
        for side, rank in enumerate((first + agents, first + (self._agents - 1) - agents)):
            stamps = rank * self._notes
            np.maximum.at(self._stamps[touch][side], cells, stamps + notes)
            for other, both in self._stamps.items():
                if not touch.clashes_with(other):
                    continue
                seen = both[side].take(cells)
                if (racing := seen - stamps >= self._notes).any():
                    # A later epoch belongs to another block or warp, and another rule covers that.
                    racing &= seen // self._notes - first < self._agents
                    if racing.any():
                        position = int(np.argmax(racing))
                        rival, note = divmod(int(seen[position]), self._notes)
                        return position, (~rival if side else rival) % self._agents, note
        return None
