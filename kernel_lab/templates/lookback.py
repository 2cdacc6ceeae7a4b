"""`lookback`: one pass over few long lines, with a block for each tile.

A tile publishes its own total at once. It then looks back over the tiles before it, adding their
totals until it meets one that knows its whole prefix, and publishes its own prefix in turn.
"""

from __future__ import annotations

from kernel_lab import tile as T
from kernel_lab.ir.dtypes import FLOATS, itemsize
from kernel_lab.ir.graph import KernelSchedule, Tiling
from kernel_lab.target import WARP_SIZE
from kernel_lab.templates.lines import Array, Lines, Value
from kernel_lab.templates.moves import load_tile, store_tile
from kernel_lab.templates.parts import add_offsets, tile_scan
from kernel_lab.templates.seats import count_strips, count_tiles, leads, locate, seat

# What a tile has published. Zeroed memory reads as nothing.
NOTHING, TOTAL, PREFIX = 0, 1, 2


def lookback(lines: Lines, kernel: KernelSchedule) -> None:
    t = kernel.tiling
    strips, tiles = count_strips(lines, t), count_tiles(lines, t)
    tickets = T.temporary(1, "int32", zeroed=True)
    # What one warp reads at once lies together: a window of tiles, for a few columns.
    few = T.warp_size // window_of(t)
    shape = strips, T.ceildiv(columns_of(lines, t), few), words(lines), tiles, few
    board = T.temporary(shape, "uint64", zeroed=True)
    for _ in T.grid(strips * tiles, threads=t.threads, sync="shared"):
        # Blocks start in any order. With tickets, a tile waits only for tiles that are running.
        ticket = T.shared(1, "int32")
        if T.thread_id() == 0:
            ticket[0] = T.atomic_add(tickets[0], 1)
        number = T.index(ticket[0]) % (strips * tiles)
        strip, tile = number % strips, number // strips
        o, left = locate(lines, t, strip)

        items = load_tile(lines, t, o, left, tile)
        offsets, totals = tile_scan(lines, t, items)

        first = seat(t).across * t.width
        tile_totals = T.shared(t.columns, lines.dtype)
        if leads(t):
            for c in T.unroll(t.width):
                tile_totals[first + c] = totals[c]
        prefixes = exchange(lines, t, board[strip], tile, tile_totals)
        for c in T.unroll(t.width):
            offsets[c] = lines.combine(prefixes[first + c], offsets[c])
        add_offsets(lines, items, offsets)
        store_tile(lines, t, o, left, tile, items)


def columns_of(lines: Lines, t: Tiling) -> Value:
    return lines.inner if t.staged else t.columns


def window_of(t: Tiling) -> int:
    """The lanes that look back together, for each column."""
    return min(WARP_SIZE, 1 << (t.threads // t.columns).bit_length() - 1)


def exchange(lines: Lines, t: Tiling, board: Array, tile: Value, tile_totals: Array) -> Array:
    """Publish each column's total, and find out what comes before it."""
    window, few = window_of(t), board.shape[-1]
    column, lane = T.thread_id() // window, T.thread_id() % window
    posts = board[column // few, :, :, column % few]
    has_column = column < columns_of(lines, t)
    speaks = has_column and lane == 0
    total = tile_totals[column] if speaks else lines.neutral
    if speaks:
        publish(lines, posts[:, tile], TOTAL, total)
    prefix = look_back(lines, posts, tile, has_column, lane, window)
    prefixes = T.shared(t.columns, lines.dtype)
    if speaks:
        publish(lines, posts[:, tile], PREFIX, lines.combine(prefix, total))
        prefixes[column] = prefix
    return prefixes


def look_back(
    lines: Lines, posts: Array, tile: Value, has_column: Value, lane: Value, window: int
) -> Value:
    """`window` lanes read as many earlier tiles at once, the nearest in the first lane."""
    prefix = T.var(lines.neutral, lines.dtype)
    watched = T.var(tile - 1 - lane)
    searching = T.var(has_column and tile > 0)
    while T.warp_any(searching):
        status = T.var(PREFIX, "uint32")
        value = T.var(lines.neutral, lines.dtype)
        if searching and watched >= 0:
            status, value = peek(lines, posts[:, watched])
        # A total extends further back. A prefix ends the search, and a gap makes it wait.
        for level in T.unroll(window.bit_length() - 1):
            further_status = T.shuffle_down(status, 1 << level, window)
            further_value = T.shuffle_down(value, 1 << level, window)
            if status == TOTAL and lane + (1 << level) < window:
                status = further_status
                value = lines.combine(further_value, value)
        found, found_value = T.shuffle(status, 0, window), T.shuffle(value, 0, window)
        if searching and found != NOTHING:
            prefix = lines.combine(found_value, prefix)
            watched = watched - window
            searching = found == TOTAL
    return prefix


# A status and 32 bits of value share one atomic word, so no fence has to order them.


def words(lines: Lines) -> int:
    return 2 if itemsize(lines.dtype) == 8 else 1


def publish(lines: Lines, slot: Array, status: int, value: Value) -> None:
    unsigned = T.uint64 if words(lines) == 2 else T.uint32
    bits = T.uint64(T.bitcast(value, unsigned) if lines.dtype in FLOATS else unsigned(value))
    for word in T.unroll(words(lines)):
        T.atomic_store(slot[word], status << 32 | bits >> 32 * word & 0xFFFFFFFF)


def peek(lines: Lines, slot: Array) -> tuple[Value, Value]:
    """Two words belong together only if their statuses agree."""
    low = T.atomic_load(slot[0])
    if words(lines) == 1:
        status, bits = T.uint32(low >> 32), T.uint32(low)
    else:
        high = T.atomic_load(slot[1])
        status = T.uint32(low >> 32) if low >> 32 == high >> 32 else NOTHING
        bits = high << 32 | low & 0xFFFFFFFF
    from_bits = T.bitcast if lines.dtype in FLOATS else T.cast
    return status, from_bits(bits, lines.dtype)
