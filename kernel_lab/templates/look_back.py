"""Decoupled look-back, after Merrill and Garland, and with the fallback of Smith, Levien and Owens.

A tile publishes its own total at once. It then looks back over the tiles before it, adding their
totals until it meets one that knows its whole prefix, and publishes its own prefix in turn.
"""

from __future__ import annotations

from kernel_lab import tile as T
from kernel_lab.target import WARP_SIZE, Target
from kernel_lab.templates.combiner import Array, Combiner, Value
from kernel_lab.templates.words import PREFIX, TOTAL, as_words, from_words, status_of

MAX_POLLS = 8
"""After so many polls that found a gap, a block that may not wait fills the gap itself."""


def lanes_for_each_column(threads: int, columns: int, target: Target) -> int:
    """The threads that poll together for one column. Without a warp's vote, a thread is alone."""
    spare = 1 << max(threads // columns, 1).bit_length() - 1
    return min(WARP_SIZE, spare) if target.blocks_may_wait else 1


def take_ticket(tickets: Array) -> Value:
    """One thread takes the block's ticket, and shares it."""
    # Blocks may start in any order, so each takes its number from an atomic ticket.
    ticket = T.shared(1, "int32")
    if T.thread_id() == 0:
        taken = T.atomic_add(tickets[0], 1)
        ticket[0] = taken
    return T.index(ticket[0])


def look_back(
    op: Combiner,
    totals: Array,
    statuses: Array,
    tile: Value,
    column: Value,
    has_column: Value,
    depth: int,
    lanes: int,
    lane: Value,
    delay: int,
    backoff: int,
    repeats: bool,
) -> None:
    """For each column, `lanes` threads read `depth` earlier tiles each, the nearest in lane 0.

    Where a search ends depends on timing, and with it how floats are grouped. If the bits must be
    the same on each run, only one tile in each window gives a prefix, and it gives nothing before.
    """
    has_total = T.uint32(TOTAL)
    has_prefix = T.uint32(PREFIX)
    columns = T.shared(totals.shape, op.dtype)
    T.copy(totals, columns)
    searching = T.var(has_column and tile > 0)
    gives_total = tile % (lanes * depth) != 0 if repeats else True
    gives_prefix = not gives_total if repeats else True
    is_one_search = lanes == WARP_SIZE  # Otherwise a warp goes on until all its columns are done.
    if searching and lane == 0 and gives_total:
        publish(statuses[:, tile], has_total, columns.flat[column])
    # Add up the totals of the earlier tiles, back to the nearest that has its prefix.
    prefix = T.var(op.neutral, op.dtype)
    watched = T.var(tile - 1 - lane * depth)
    if delay and searching:
        T.sleep(delay)
    while T.warp_any(searching):
        status = T.var(has_total if is_one_search or searching else has_prefix, "uint32")
        value = T.var(op.neutral, op.dtype)
        if is_one_search or searching:
            words = poll(statuses, watched, depth)
            for back in T.unroll(depth):
                if status == has_total:
                    status = status_of(words[back])
                    value = op.combine(from_words(words[back], op.dtype), value)
        has_a_gap = T.warp_any(status < has_total)
        if has_a_gap:
            if backoff:
                T.sleep(backoff)
        else:
            # A total extends further back, and a prefix ends the search.
            for level in T.unroll(lanes.bit_length() - 1):
                further_status = T.shuffle_down(status, 1 << level, lanes)
                further_value = T.shuffle_down(value, 1 << level, lanes)
                if status == has_total and lane + (1 << level) < lanes:
                    status = further_status
                    value = op.combine(further_value, value)
            found = T.shuffle(status, 0, lanes)
            found_value = T.shuffle(value, 0, lanes)
            searching = found == has_total
            prefix = op.combine(found_value, prefix)
            watched = watched - lanes * depth
    # Publish this tile's prefix, and hand the total of the earlier tiles to all threads.
    if has_column and lane == 0:
        if gives_prefix:
            publish(statuses[:, tile], has_prefix, op.combine(prefix, columns.flat[column]))
        columns.flat[column] = prefix
    T.copy(columns, totals)


def look_back_without_waiting(
    op: Combiner,
    totals: Array,
    statuses: Array,
    tile: Value,
    column: Value,
    has_column: Value,
    depth: int,
    total_of: Value,
) -> None:
    """A thread for each column. `total_of(tile, out)` does another block's work up to here."""
    has_total = T.uint32(TOTAL)
    has_prefix = T.uint32(PREFIX)
    columns, gaps = T.shared(totals.shape, op.dtype), T.shared(totals.shape, "int32")
    T.copy(totals, columns)
    if has_column and tile > 0:
        publish(statuses[:, tile], has_total, columns.flat[column])
    # Add up the totals of the earlier tiles, back to the nearest that has its prefix.
    prefix = T.var(op.neutral, op.dtype)
    watched = T.var(tile - 1 if has_column else -1)
    stalled = T.var(tile - 1)
    while stalled >= 0:
        polls = T.var(0)
        while watched >= 0 and polls < MAX_POLLS:
            words = poll(statuses, watched, depth)
            status = T.var(has_total, "uint32")
            for back in T.unroll(depth):
                if status == has_total:
                    status = status_of(words[back])
                    if status < has_total:
                        polls = polls + 1
                    else:
                        prefix = op.combine(from_words(words[back], op.dtype), prefix)
                        watched = watched - 1 if status == has_total else -1
        # No block may wait here, so this one computes the total of a stalled tile itself.
        if has_column:
            gaps.flat[column] = watched
        stalled = -1
        for other in range(gaps.size):
            stalled = max(stalled, T.index(gaps.flat[other]))
        if stalled >= 0:
            theirs = T.shared(totals.shape, op.dtype)
            total_of(stalled, theirs)
            if watched == stalled:
                prefix = op.combine(theirs.flat[column], prefix)
                watched = watched - 1
    # Publish this tile's prefix, and hand the total of the earlier tiles to all threads.
    if has_column:
        publish(statuses[:, tile], has_prefix, op.combine(prefix, columns.flat[column]))
        columns.flat[column] = prefix
    T.copy(columns, totals)


def poll(statuses: Array, nearest: Value, depth: int) -> Array:
    """One round trip. The first tile publishes only a prefix, so no search goes past it."""
    words = T.local((depth, statuses.shape[0]), statuses.dtype)
    for back in T.unroll(depth):
        for n in T.unroll(statuses.shape[0]):
            word = T.atomic_load(statuses[n, max(nearest - back, 0)])
            words[back, n] = word
    return words


def publish(slot: Array, status: Value, value: Value) -> None:
    for n, word in enumerate(as_words(status, value, slot)):
        T.atomic_store(slot[n], word)
