"""Decoupled look-back, after Merrill and Garland.

A tile publishes its own total at once. It then looks back over the tiles before it, adding their
totals until it meets one that knows its whole prefix, and publishes its own prefix in turn.
"""

from __future__ import annotations

from kernel_lab import tile as T
from kernel_lab.ir.dtypes import FLOATS, itemsize
from kernel_lab.templates.combiner import Array, Combiner, Value

# A tile's status. Zeroed memory reads as nothing.
NOTHING, TOTAL, PREFIX = 0, 1, 2


def take_ticket(tickets: Array) -> Value:
    """One thread takes the block's ticket, and shares it."""
    ticket = T.shared(1, "int32")
    if T.thread_id() == 0:
        ticket[0] = T.atomic_add(tickets[0], 1)
    return T.index(ticket[0])


def look_back(
    op: Combiner,
    totals: Array,
    statuses: Array,
    tile: Value,
    window: int,
    column: Value,
    lane: Value,
    has_column: Value,
) -> None:
    """For each column, `window` lanes read as many earlier tiles at once, the nearest in lane 0."""
    columns = T.shared(totals.shape, op.dtype)
    T.copy(totals, columns)
    if has_column and lane == 0:
        publish(op, statuses[:, tile], TOTAL, columns.flat[column])
    prefix = T.var(op.neutral, op.dtype)
    watched = T.var(tile - 1 - lane)
    searching = T.var(has_column and tile > 0)
    while T.warp_any(searching):
        status = T.var(PREFIX, "uint32")
        value = T.var(op.neutral, op.dtype)
        if searching and watched >= 0:
            # Two words belong together only if their statuses agree.
            low = T.atomic_load(statuses[0, watched])
            if words(op) == 1:
                status = T.uint32(low >> 32)
                value = reinterpret(op)(T.uint32(low), op.dtype)
            else:
                high = T.atomic_load(statuses[1, watched])
                status = T.uint32(low >> 32) if low >> 32 == high >> 32 else NOTHING
                value = reinterpret(op)(high << 32 | low & 0xFFFFFFFF, op.dtype)
        # A total extends further back. A prefix ends the search, and a gap makes it wait.
        for level in T.unroll(window.bit_length() - 1):
            further_status = T.shuffle_down(status, 1 << level, window)
            further_value = T.shuffle_down(value, 1 << level, window)
            if status == TOTAL and lane + (1 << level) < window:
                status = further_status
                value = op.combine(further_value, value)
        found = T.shuffle(status, 0, window)
        found_value = T.shuffle(value, 0, window)
        if searching and found != NOTHING:
            prefix = op.combine(found_value, prefix)
            watched = watched - window
            searching = found == TOTAL
    if has_column and lane == 0:
        publish(op, statuses[:, tile], PREFIX, op.combine(prefix, columns.flat[column]))
        columns.flat[column] = prefix
    T.copy(columns, totals)


# A status and 32 bits of value share one atomic word, so no fence has to order them.


def words(op: Combiner) -> int:
    return 2 if itemsize(op.dtype) == 8 else 1


def reinterpret(op: Combiner) -> Value:
    return T.bitcast if op.dtype in FLOATS else T.cast


def publish(op: Combiner, slot: Array, status: int, value: Value) -> None:
    if words(op) == 1:
        T.atomic_store(slot[0], status << 32 | T.uint64(reinterpret(op)(value, "uint32")))
    else:
        T.atomic_store(slot[0], status << 32 | reinterpret(op)(value, "uint64") & 0xFFFFFFFF)
        T.atomic_store(slot[1], status << 32 | reinterpret(op)(value, "uint64") >> 32)
