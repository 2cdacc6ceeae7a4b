"""Plots of timings and counted bytes. Each says where its numbers came from."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from kernel_lab.errors import Error, unknown
from kernel_lab.records import Row
from kernel_lab.views.plots import tuning
from kernel_lab.views.plots.figure import new_axes, plain, side_by_side
from kernel_lab.views.plots.marks import draw
from kernel_lab.views.plots.points import KINDS, Point, by_case, noise, points_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Context(NamedTuple):
    """What the rows themselves do not say."""

    subject: str
    sweep: str
    timed_on: str
    counted_by: str


def plot(rows: Sequence[Row], kind: str | None, ax: Axes | None, context: Context) -> Figure:
    """One plot of `kind`, or with none those that the rows allow, side by side."""
    subject, sweep, timed_on, counted_by = context
    if kind is not None and kind not in (*KINDS, *tuning.TITLES):
        raise unknown("plot", kind, [*KINDS, *tuning.TITLES])
    if kind in tuning.TITLES or (not kind and tuning.is_a_search(rows)):
        return _plot_search(rows, [kind] if kind else list(tuning.TITLES), ax, context)
    wanted = [kind] if kind else ["bandwidth", "traffic"]
    panels = {name: points for name in wanted if (points := points_of(rows, name))}
    if not panels and kind == "traffic":
        raise Error("No bytes were counted. Compare again with count=True.")
    if not panels and kind:
        raise Error(f"There is no {kind} to plot. {timed_on} Try plot() with no arguments.")
    panels = panels or {"traffic": []}
    axes = [ax] if ax is not None else new_axes(list(panels.values()), sweep)
    names = list(dict.fromkeys(row.contender for row in rows if row.role != "copy"))
    captions = []
    for name, points in panels.items():
        source = counted_by if name == "traffic" else timed_on
        captions.append(_lines([*_arguments(rows), source, *_left_out(rows, points, name)]))
    subject = subject or (rows[0].case if len(by_case(rows)) == 1 else "")
    for panel, (name, points), lines in zip(axes, panels.items(), captions, strict=False):
        draw(panel, name, points, sweep, names)
        title = KINDS[name][0] + (f": {subject}" if subject else "")
        _caption(panel, title, lines + [""] * (max(map(len, captions)) - len(lines)))
    figure: Any = axes[0].figure
    return figure.figure  # type: ignore[no-any-return]


def _plot_search(
    rows: Sequence[Row], kinds: list[str], ax: Axes | None, context: Context
) -> Figure:
    if not tuning.is_a_search(rows):
        raise Error(f"plot({kinds[0]!r}) is for the results of kl.tune, with several configs.")
    axes = [ax] if ax is not None else side_by_side([3, 2][: len(kinds)], height=5.0)
    wrong = sum(row.status == "wrong" for row in rows)
    for panel, kind in zip(axes, kinds, strict=False):
        remarks = [tuning.draw(panel, kind, rows)]
        if kind == kinds[0]:
            remarks += [f"{rows[0].arguments}.", context.timed_on]
            remarks += [f"{wrong} gave a wrong answer, and are not plotted."] if wrong else []
        subject = f": {context.subject}" if context.subject and kind == kinds[0] else ""
        _caption(panel, tuning.TITLES[kind] + subject, _lines(remarks))
    figure: Any = axes[0].figure
    return figure.figure  # type: ignore[no-any-return]


def _left_out(rows: Sequence[Row], points: list[Point], kind: str) -> list[str]:
    """What a reader must know of the contenders that are missing, or were timed elsewhere."""
    drawn = {id(point.row) for point in points}
    missing = [row for row in rows if id(row) not in drawn and row.role != "copy"]
    groups = {
        "Wrong answer, not plotted": [row for row in missing if row.status == "wrong"],
        "Refused": [row for row in missing if row.status == "refused" and row.role != "strategy"],
    }
    if kind != "speedup":
        unmeasured = "Not counted" if kind == "traffic" else "Not timed"
        groups[unmeasured] = [row for row in missing if row.status == "ok"]
    # A contender that is drawn for some cases is missing only from the others.
    shown = {point.row.contender for point in points}
    remarks = [_remark(why, group, shown) for why, group in groups.items() if group]
    if any(row.is_disputed for row in rows):
        remarks.append("THE ANSWERS DISAGREE, so no variant wins. Compare again with expected=.")
    devices = dict.fromkeys(point.row.device for point in points if kind != "traffic")
    for device in devices if len(devices) > 1 else ():
        there = [point.row for point in points if point.row.device == device]
        remarks.append(_remark(f"On {device}", there))
    return remarks


def _remark(why: str, rows: Sequence[Row], shown: Collection[str] = ()) -> str:
    """Names the contenders, and for those that are `shown` elsewhere, the cases that are meant."""
    cases: dict[str, list[str]] = {}
    for row in rows:
        cases.setdefault(row.contender, []).extend([row.case] if row.contender in shown else [])
    alike: dict[str, list[str]] = {}
    for contender, where in cases.items():
        alike.setdefault((f" at {' and '.join(where)}" if where else ""), []).append(contender)
    return " ".join(f"{why}{at}: {', '.join(names)}." for at, names in alike.items())


def _arguments(rows: Sequence[Row]) -> list[str]:
    """The dtypes and shapes of one case, or of a sweep's two ends."""
    if len(by_case(rows)) == 1:
        return [f"{rows[0].arguments}."]
    if not rows or any(row.size is None for row in rows):
        return []
    ordered = sorted(rows, key=lambda row: row.size or 0)
    return [f"From {ordered[0].arguments} to {ordered[-1].arguments}."]


def _lines(remarks: list[str]) -> list[str]:
    return [line for remark in remarks for line in textwrap.wrap(remark, 62, max_lines=3)]


def _caption(ax: Axes, title: str, lines: list[str]) -> None:
    ax.annotate(
        plain("\n".join(lines)),
        (0, 1),
        xycoords="axes fraction",
        xytext=(0, 6),
        textcoords="offset points",
        va="bottom",
        fontsize=8.5,
        alpha=0.8,
    )
    ax.set_title(
        plain(title[:60]), loc="left", fontsize=11, weight="bold", pad=14 + 11 * len(lines)
    )
