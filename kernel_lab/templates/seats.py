"""Who holds what: a thread's seat in its tiling, and where its items lie in the lines."""

from __future__ import annotations

from typing import NamedTuple

from kernel_lab import tile as T
from kernel_lab.ir.expr import THREAD
from kernel_lab.ir.graph import Tiling
from kernel_lab.templates.lines import Lines, Value


class Seat(NamedTuple):
    """Where a thread sits in its tiling."""

    team: Value
    warp: Value
    lane: Value
    across: Value


def seat(t: Tiling) -> Seat:
    team = THREAD // t.team_size if t.teams > 1 else 0
    warp = THREAD // (t.lanes * t.across) % t.warps
    return Seat(team, warp, THREAD // t.across % t.lanes, THREAD % t.across)


def count_strips(lines: Lines, t: Tiling) -> Value:
    """A strip is the neighbouring lines that one team scans together."""
    return lines.outer * T.ceildiv(lines.inner, t.columns)


def count_tiles(lines: Lines, t: Tiling) -> Value:
    return T.ceildiv(lines.length + (t.align - 1), t.span)


def locate(lines: Lines, t: Tiling, strip: Value) -> tuple[Value, Value]:
    """A strip's outer index, and its leftmost column."""
    o = strip // T.ceildiv(lines.inner, t.columns)
    left = strip % T.ceildiv(lines.inner, t.columns) * t.columns
    return o, left


def own_column(t: Tiling, left: Value) -> Value:
    """The first of this thread's columns."""
    return left + seat(t).across * t.width


def leads(t: Tiling) -> Value:
    """Whether this is the one thread of its team that speaks for its columns."""
    return T.thread_id() % t.team_size < t.across


def tile_start(lines: Lines, t: Tiling, o: Value, tile: Value) -> Value:
    """A reverse scan takes the tiles from the end, since subtracting from a total loses bits.

    Where lines start in the middle of a sector, their tiles start a little early, at its edge.
    """
    number = count_tiles(lines, t) - 1 - tile if lines.reverse else tile
    return number * t.span - o * lines.length % t.align


def place(lines: Lines, t: Tiling, r: Value, step: Value) -> Value:
    """Where in its tile one of this thread's items lies."""
    me = seat(t)
    ahead = ((me.warp * t.rounds + r) * t.lanes + me.lane) * t.run + step
    return t.span - 1 - ahead if lines.reverse else ahead
