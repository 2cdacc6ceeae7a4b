"""A scan and a reduction among the lanes of a warp, by shuffles."""

from __future__ import annotations

from kernel_lab import tile as T
from kernel_lab.templates.combiner import Array, Combiner, Value


def kogge_stone(
    op: Combiner, values: Array, totals: Array, lanes: int, stride: int, lane: Value, reverse: bool
) -> None:
    """Each level doubles how far back a lane has added up. `lane` counts in the scan's order."""
    from_earlier, width = T.shuffle_down if reverse else T.shuffle_up, lanes * stride
    # The lanes of a warp scan their totals with shuffles (Kogge-Stone).
    for n in T.unroll(values.size):
        inclusive = T.var(values.flat[n], op.dtype)
        for level in T.unroll(lanes.bit_length() - 1):
            earlier = from_earlier(inclusive, stride << level, width)
            if lane >= 1 << level:
                inclusive = op.combine(earlier, inclusive)
        exclusive = from_earlier(inclusive, stride, width)
        values.flat[n] = exclusive if lane > 0 else op.neutral
        last = T.shuffle(
            inclusive, T.thread_id() % stride + (0 if reverse else width - stride), width
        )
        totals.flat[n] = last


def butterfly(op: Combiner, values: Array, lanes: int, stride: int) -> None:
    """Each level swaps with a partner twice as far away, so that every lane gets the total."""
    # The lanes of a warp combine their totals with a butterfly of shuffles.
    for n in T.unroll(values.size):
        for level in T.unroll(lanes.bit_length() - 1):
            partner = T.shuffle_xor(values.flat[n], stride << level)
            values.flat[n] = op.combine(values.flat[n], partner)
