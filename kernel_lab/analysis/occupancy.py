"""How many blocks a multiprocessor holds at once, and how much of their input."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kernel_lab.analysis.walker import Threads, Walker
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import Access, accesses, all_accesses
from kernel_lab.ir.expr import THREAD, all_of
from kernel_lab.support.integers import ceil_div, round_up
from kernel_lab.target import WARP_SIZE, Target

SCHEDULERS = 4
REGISTERS_PER_SCHEDULER = 16_384
REGISTER_GRANULE = 256
"""A warp gets its registers in multiples of this, and all from one scheduler's file."""


class Occupancy(NamedTuple):
    """What holds if the launch has blocks enough to fill the device."""

    blocks: int
    share: float
    """Resident warps, over the most that a multiprocessor can hold."""
    resident_bytes: int
    """The input that those blocks hold or are loading. It is what hides the memory's latency."""
    limited_by: str
    """Each resource that has no room for another block."""


def occupancy(
    threads: int, registers: int, shared_bytes: int, input_bytes: int, target: Target
) -> Occupancy:
    """As CUDA's occupancy calculator does it. `registers` are a thread's, and bytes a block's."""
    sm = target.multiprocessor
    assert sm, "WebGPU does not tell what a core holds"
    warps = ceil_div(threads, WARP_SIZE)
    warp_registers = round_up(max(registers, 1) * WARP_SIZE, REGISTER_GRANULE)
    room = {
        "registers": REGISTERS_PER_SCHEDULER // warp_registers * SCHEDULERS // warps,
        "threads": sm.warps // warps,
        "blocks": sm.blocks,
    }
    if allocated := round_up(shared_bytes + sm.reserved_bytes, sm.shared_granule):
        room["shared memory"] = sm.shared_bytes // allocated
    blocks = min(room.values())
    limits = ", ".join(resource for resource, count in room.items() if count == blocks)
    return Occupancy(blocks, blocks * warps / sm.warps, blocks * input_bytes, limits)


def input_bytes(grid: k.Grid) -> int:
    """The bytes that one block loads from global memory at a time, which as a rule is one tile.

    A loop that is not unrolled counts for one trip. A guard counts as true, unless the thread's
    number alone decides it.
    """
    counter = _LoadCounter({THREAD.name: np.arange(grid.threads)})
    counter.follow(grid.body, Threads(np.ones(grid.threads, bool)))
    return int(np.sum(counter.loaded))


class _LoadCounter(Walker):
    loaded: Any = 0
    """The bytes of each thread."""

    def visit(self, stmt: k.Stmt, here: Threads) -> None:
        for load in filter(_is_input, accesses(stmt)):
            loaders = self.where(all_of(load.guards), here).active
            self.loaded = self.loaded + load.lanes * load.buffer.itemsize * loaders
        match stmt:
            case k.For() | k.While() if not any(map(_is_input, all_accesses(stmt.body))):
                self.forget(stmt)
            case k.For(kind="serial") | k.While():
                self.forget(stmt)
                self.follow(stmt.body, here)
            case k.If():  # A thread takes one side, so it counts for the larger.
                before, after = self.loaded, []
                for block, threads in self.sides(stmt, here):
                    self.loaded = before
                    self.follow(block, threads)
                    after.append(self.loaded)
                self.loaded = np.maximum(*after)
            case _:
                super().visit(stmt, here)


def _is_input(access: Access) -> bool:
    return access.buffer.space == "global" and not (access.writes or access.atomic)
