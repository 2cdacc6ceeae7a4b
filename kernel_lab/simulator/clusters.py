"""The blocks of a cluster meet: each offers a tile, waits for the others, and gets them all."""

from __future__ import annotations

import operator

import numpy as np

from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.expr import Const
from kernel_lab.simulator.cohort import Frame
from kernel_lab.simulator.evaluator import Evaluator
from kernel_lab.simulator.scans import Tile
from kernel_lab.simulator.values import Value, joined


class Clusters:
    """A gather stands at the top of its grid, so each block comes to it once."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._offered: dict[tuple[int, int], Value] = {}
        """The tile that each block offers, by the statement's identity and the block's number."""

    def have_met(self, run: Evaluator, frame: Frame, stmt: k.ClusterGather) -> bool:
        """The cohort's blocks arrive. Gives whether all others of their clusters have, too."""
        blocks = run.cohort.blocks[:, 0].tolist()
        if (id(stmt), blocks[0]) not in self._offered:
            run.frame, run.stmt = frame, stmt
            observer, run.setup.observer = run.setup.observer, None  # It sees the whole gather.
            tiles = Tile(run, k.Region.whole(stmt.own)).load(Const(0, stmt.own.dtype))
            run.setup.observer = observer
            for n, block in enumerate(blocks):
                self._offered[id(stmt), block] = tiles.map(operator.getitem, n)
            run.version += 1
        return all((id(stmt), other) in self._offered for other in self._members(run).flat)

    def gather(self, run: Evaluator, stmt: k.ClusterGather) -> None:
        own, parts = (Tile(run, k.Region.whole(tile)) for tile in (stmt.own, stmt.parts))
        own.load(Const(0, stmt.own.dtype))  # The race detector must see that it is read here.
        offers = [self._offered[id(stmt), block] for block in self._members(run).flat]
        parts.store(joined(offers, np.stack).map(np.reshape, (len(run.cohort), -1)))

    def _members(self, run: Evaluator) -> Array:
        """For each block of the cohort, the blocks of its cluster."""
        return np.asarray(run.cohort.blocks // self._size * self._size + np.arange(self._size))
