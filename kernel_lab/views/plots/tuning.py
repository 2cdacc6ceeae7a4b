"""What a tuner found: the time of each config, and what turning each knob did."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kernel_lab.records import Row
from kernel_lab.support.formatting import show_number
from kernel_lab.views.drawing import BLUE, GREEN, GREY, RED
from kernel_lab.views.plots.figure import plain
from kernel_lab.views.plots.marks import CEILING, folded
from kernel_lab.views.plots.points import noise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TITLES = {"configs": "Time of each config", "knobs": "Which knobs mattered"}
MAX_BARS = 10


def is_a_search(rows: Sequence[Row]) -> bool:
    return any(row.knob for row in rows) and bool(rows[0].median)


def draw(ax: Axes, kind: str, rows: Sequence[Row]) -> str:
    """Gives a remark on what is drawn."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="x", color="#888888", alpha=0.2)
    ax.set_axisbelow(True)
    return _configs(ax, rows) if kind == "configs" else _knobs(ax, rows)


def _configs(ax: Axes, rows: Sequence[Row]) -> str:
    timed = sorted((row for row in rows if row.median), key=lambda row: row.median or 0)
    others = [row for row in timed if row is not rows[0]][: MAX_BARS - 1]
    shown = sorted([rows[0], *others], key=lambda row: row.median or 0)
    for y, row in enumerate(shown):
        value, colour = 1e3 * (row.median or 0), GREY if row is rows[0] else BLUE if y else GREEN
        error = value * noise(row)
        ax.barh(y, value, 0.6, xerr=error or None, color=colour, ecolor=CEILING)
        ax.annotate(f"  {show_number(value)}", (value + error, y), va="center", fontsize=9)
    ax.set_yticks(range(len(shown)), [plain(folded(row.contender)) for row in shown], fontsize=8.5)
    ax.set(xlabel="milliseconds, lower is better", ylim=(len(shown) - 0.4, -0.6))
    ax.margins(x=0.15)
    return f"The default, and the {len(others)} fastest of {len(timed) - 1} others."


def _knobs(ax: Axes, rows: Sequence[Row]) -> str:
    steps: dict[str, list[float]] = {}
    for row in rows:
        is_a_step = row.parent is not None and row.parent < len(rows)
        if is_a_step and row.median and (before := rows[row.parent or 0].median):
            steps.setdefault(row.knob, []).append(math.log2(row.median / before))
    knobs = sorted(steps, key=lambda knob: -max(map(abs, steps[knob])))
    for y, knob in enumerate(knobs):
        colours = [GREEN if change < 0 else RED for change in steps[knob]]
        ax.hlines(y, min(0, *steps[knob]), max(0, *steps[knob]), color=GREY, lw=1)
        ax.scatter(steps[knob], [y] * len(colours), color=colours, s=22, zorder=3)
    ax.axvline(0, color=CEILING, ls=":", lw=1.2)
    ax.set_yticks(range(len(knobs)), map(plain, knobs))
    ax.xaxis.set_major_formatter(lambda change, _: f"{2**change:.3g}")
    ax.set(xlabel="time after the step over time before it", ylim=(max(len(knobs), 1) - 0.4, -0.6))
    return "A dot for each step that the tuner took."
