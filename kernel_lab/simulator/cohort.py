"""A cohort: some blocks of a launch, which run in lockstep.

Its place in the program is an explicit stack of frames, so that it can be parked and split.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernel_lab.analysis.launches import Launch
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.expr import Expr
from kernel_lab.simulator.memory import Storage, View
from kernel_lab.simulator.values import Mask, of_blocks

if TYPE_CHECKING:
    from kernel_lab.simulator.evaluator import Evaluator


class Lanes(NamedTuple):
    """What a value's second axis counts: a block's threads, or some iterations of a forall."""

    numbers: Array
    noun: str = "thread"


@dataclass
class Frame:
    """A block of statements that is being run."""

    body: k.Body
    mask: Mask
    names: dict[Any, Any]
    """The values of variables and local arrays, the views of other buffers, and loop bounds."""
    lanes: Lanes
    in_step: bool = False
    """Whether the whole frame is part of one step."""
    loop: k.For | k.While | k.Forall | None = None
    position: int = 0
    trip: int = 0
    trips: int = 0
    """How many trips there will be, where that is known."""
    started: int = 0
    """The cohort's count of statements when the loop began."""
    state: object = None
    """What a loop that waits had in hand before its last trip."""

    def within(self, body: k.Body, mask: Mask, **changes: Any) -> Frame:
        return Frame(body, mask, self.names, self.lanes, self.in_step, **changes)


@dataclass
class Cohort:
    blocks: Array
    """The blocks' numbers in the grid, as a column."""
    slots: Array
    """For each block, which copy of each shared allocation it uses."""
    slot_count: int
    barriers: Array
    """How many each block has passed."""
    frames: list[Frame]
    synced: Any = 0
    """For each thread, the count of statements when its warp last met at any barrier."""
    storages: dict[int, Storage] = field(default_factory=dict)
    commits: Any = 0
    """How many groups of asynchronous copies each block has made."""
    copies: list[list[Any]] = field(default_factory=list)
    """The asynchronous copies that are under way."""
    statements: int = 0
    step: int = 0
    stuck_at: int | None = None
    """The version of memory in which its last trip changed nothing at all."""

    def __len__(self) -> int:
        return len(self.blocks)

    def split(self, chosen: Array) -> tuple[Cohort, Cohort]:
        """The blocks in which `chosen` holds, and the others."""
        return self._part(np.flatnonzero(chosen)), self._part(np.flatnonzero(~chosen))

    def _part(self, blocks: Array) -> Cohort:
        copies: dict[int, dict[Any, Any]] = {}
        frames = []
        for frame in self.frames:
            mask = of_blocks(frame.mask, blocks)
            if mask is not None and not mask.any():
                continue
            if id(frame.names) not in copies:
                copies[id(frame.names)] = {n: of_blocks(v, blocks) for n, v in frame.names.items()}
            frames.append(replace(frame, mask=mask, names=copies[id(frame.names)], state=None))
        return replace(
            self,
            blocks=self.blocks[blocks],
            slots=self.slots[blocks],
            barriers=self.barriers[blocks],
            frames=frames,
            synced=of_blocks(self.synced, blocks),
            commits=of_blocks(self.commits, blocks),
            copies=of_blocks(self.copies, blocks),
            stuck_at=None,
        )

    def blocks_in(self, mask: Mask) -> Array:
        """Whether each block has a lane in the mask."""
        return np.broadcast_to(True if mask is None else np.atleast_2d(mask).any(axis=1), len(self))


class Access(NamedTuple):
    """What the active lanes touch when they run one load or store."""

    stmt: k.Stmt
    site: object
    """Tells the loads of one statement apart."""
    view: View
    offset: Any
    mask: Mask
    writes: bool
    cohort: Cohort
    lanes: Lanes
    width: int = 1
    """Elements for each lane."""
    atomic: bool = False


class Observer:
    """Watches a run. The race detector, the profiler, the trace and `print` are one each."""

    def launch(self, launch: Launch) -> None:
        """A launch begins."""

    def trip(self, run: Evaluator, frame: Frame, loop: k.Stmt) -> None:
        """A grid, a `for` or a forall has bound its indices in `frame`."""

    def before(self, run: Evaluator) -> None:
        """`run.stmt` is about to run. A `while` comes again for each test of its condition."""

    def operation(self, run: Evaluator, expr: Expr, mask: Mask) -> None:
        """Called when the lanes in `mask` compute an expression from its operands."""

    def access(self, access: Access) -> None:
        """Memory is touched."""

    def arrival(self, access: Access) -> None:
        """An asynchronous copy has been waited for."""

    def after(self, run: Evaluator) -> None:
        """`run.stmt` has run, apart from the blocks that it holds."""

    def split(self, cohort: Cohort, parts: list[Cohort]) -> None:
        """Called when a cohort's blocks go on in separate parts."""

    def retire(self, cohort: Cohort) -> None:
        """Called when a cohort's blocks have finished."""


def agent(noun: str, number: int, block: int, sides: tuple[int, ...]) -> str:
    """`thread 3 of block (0, 2)`, leaving out the block where there is only one."""
    who = f"{noun} {number}"
    if max(sides) == 1:
        return who
    index = tuple(int(i) for i in np.unravel_index(block, sides))
    return f"{who} of block {index if len(index) > 1 else index[0]}"
