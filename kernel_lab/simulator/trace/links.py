"""Whose values flow into whose, in the statements that combine several lanes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import Array
from kernel_lab.simulator.trace.steps import Link


def from_all(mine: int, theirs: Array) -> Array:
    return np.ones(len(theirs), bool)


def from_lanes(sources: Array) -> Link:
    """A shuffle, in which each lane takes the value of the one that `sources` names."""
    return lambda mine, theirs: np.equal(theirs, sources[mine])


def from_the_row(mine: int, theirs: Array) -> Array:
    """In `mma.sync`, four neighbouring lanes hold a row of the left factor and of the result."""
    return np.asarray(theirs // 4 == mine // 4)


def from_the_column(half: int) -> Link:
    """Four lanes hold the column of the right factor that is needed for one of a lane's pair."""
    return lambda mine, theirs: np.equal(theirs // 4, mine // 32 * 8 + mine % 4 * 2 + half)


def at_one_address(addresses: Array, includes_own: bool) -> Link:
    """An atomic update, which the lanes make in order."""
    return lambda mine, theirs: (
        (addresses[theirs] == addresses[mine]) & (theirs < mine + includes_own)
    )


def along_axis(
    stmt: k.Scan | k.Reduce, shape: tuple[int, ...], to_totals: bool, from_totals: bool
) -> Link:
    """The lanes of a tile are its elements, and those of its totals are its lines."""
    inner, length = math.prod(shape[stmt.axis + 1 :]), shape[stmt.axis]

    def line(element: Any, is_total: bool) -> Any:
        return element if is_total else element // (inner * length) * inner + element % inner

    def link(mine: int, theirs: Array) -> Array:
        in_line: Array = line(theirs, from_totals) == line(mine, to_totals)
        if to_totals or from_totals or not isinstance(stmt, k.Scan):
            return in_line
        return in_line & _is_before(theirs, mine, stmt.reverse, not stmt.exclusive)

    return link


def across_threads(stmt: k.ThreadScan, to_totals: bool) -> Link:
    group, width = stmt.threads * stmt.stride, stmt.stride // stmt.copies

    def link(mine: int, theirs: Array) -> Array:
        in_line: Array = (theirs // group == mine // group) & (theirs % stmt.stride == mine % width)
        ranks = theirs // stmt.stride, mine // stmt.stride
        return in_line if to_totals else in_line & _is_before(*ranks, stmt.reverse, False)

    return link


def _is_before(theirs: Array, mine: int, reverse: bool, includes_own: bool) -> Array:
    return (theirs > mine - includes_own) if reverse else (theirs < mine + includes_own)
