"""A scan and a reduction among threads of different warps, through shared memory."""

from __future__ import annotations

from kernel_lab import tile as T
from kernel_lab.templates.combiner import Array, Combiner, Value

MAX_UNROLLED = 32


def across_warps(
    op: Combiner,
    values: Array,
    totals: Array,
    groups: int,
    slots: int,
    group: Value,
    first: Value,
    apart: int,
    is_leader: Value,
) -> None:
    """Each thread adds up the totals of all `groups`, and a scan keeps the sum before its own.

    A group is the threads that hold the same values, such as a warp. Only its leader writes them.
    The groups' slots are `apart` from each other, from `first` on.
    """
    group_totals = T.shared((values.size, slots), op.dtype)
    if is_leader:
        for m in T.unroll(values.size):
            group_totals[m, first + group * apart] = values.flat[m]
    for m in T.unroll(values.size):
        so_far = T.var(op.neutral, op.dtype)
        for other in (T.unroll if groups <= MAX_UNROLLED else range)(groups):
            if totals is not None and other == group:
                values.flat[m] = so_far
            so_far = op.combine(so_far, group_totals[m, first + other * apart])
        (values if totals is None else totals).flat[m] = so_far


def block_total(op: Combiner, value: Value, threads: int, lanes: int) -> Value:
    """Reduce one value from each thread. The result comes from shared memory, so it is uniform."""
    own = T.local(1, op.dtype)
    own[0] = value
    if lanes > 1:
        T.warp_reduce(own, lanes, op=op.op)
    # The warps combine their totals through shared memory.
    warp_totals = T.shared(threads // lanes, op.dtype)
    if T.thread_id() % lanes == 0:
        warp_totals[T.thread_id() // lanes] = own[0]
    total = T.var(op.identity, op.dtype)
    for warp in range(threads // lanes):
        total = op.combine(total, warp_totals[warp])
    return total
