"""Plots of timings and counted bytes. Each says where its numbers came from."""

from __future__ import annotations

import functools
import io
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from kernel_lab.errors import Error, unknown
from kernel_lab.support.formatting import show_number
from kernel_lab.views.drawing import BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Yellow is too faint for a line on white. Markers differ as well as colours.
COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED, GREY)
MARKERS = "osD^vPX<>*"
CEILING = "#222222"
LABEL_LETTERS = 28
KINDS = {
    "time": ("Time", "milliseconds, lower is better"),
    "bandwidth": ("Bandwidth", "useful GB/s, higher is better"),
    "speedup": ("Speed-up", "times faster"),
    "traffic": ("Memory traffic", "bytes moved over the floor, lower is better"),
}


class Row(Protocol):
    """One contender on one case."""

    @property
    def case(self) -> str: ...
    @property
    def arguments(self) -> str: ...
    @property
    def size(self) -> int | None: ...
    @property
    def contender(self) -> str: ...
    @property
    def role(self) -> str: ...
    @property
    def status(self) -> str: ...
    @property
    def device(self) -> str | None: ...
    @property
    def median(self) -> float | None: ...
    @property
    def spread(self) -> float | None: ...
    @property
    def bandwidth(self) -> float | None: ...
    @property
    def traffic(self) -> float | None: ...


R = TypeVar("R", bound=Row)


@dataclass(frozen=True)
class Point:
    series: str
    row: Row
    value: float
    uncertainty: float = 0
    """As a share of the value."""

    @property
    def error(self) -> float:
        return self.value * min(self.uncertainty, 0.9)


def by_case(rows: Iterable[R]) -> dict[str, list[R]]:
    cases: dict[str, list[R]] = {}
    for row in rows:
        cases.setdefault(row.case, []).append(row)
    return cases


def plot(
    rows: Sequence[Row],
    kind: str | None,
    ax: Axes | None,
    sweep: str,
    timed_on: str,
    counted_by: str,
) -> Figure:
    """One plot of `kind`, or with none those that the rows allow, side by side."""
    if kind is not None and kind not in tuple(KINDS):
        raise unknown("plot", kind, KINDS)
    wanted = [kind] if kind else ["bandwidth", "traffic"]
    panels = {name: points for name in wanted if (points := _points(rows, name))}
    if not panels and kind == "traffic":
        raise Error("No bytes were counted. Compare again with count=True.")
    if not panels and kind:
        raise Error(f"There is no {kind} to plot. {timed_on} Try plot() with no arguments.")
    panels = panels or {"traffic": []}
    axes = [ax] if ax is not None else _new_axes(list(panels.values()), sweep)
    names = list(dict.fromkeys(row.contender for row in rows if row.role != "copy"))
    for panel, (name, points) in zip(axes, panels.items(), strict=False):
        source = counted_by if name == "traffic" else timed_on
        _draw(panel, name, points, sweep, names if name != "speedup" else [])
        _caption(panel, KINDS[name][0], rows, [source, *_left_out(rows, points, name)])
    figure: Any = axes[0].figure
    return figure.figure  # type: ignore[no-any-return]


def _points(rows: Sequence[Row], kind: str) -> list[Point]:
    right = [row for row in rows if row.status == "ok"]
    if kind == "traffic":
        counted = [row for row in right if row.role != "copy"]
        return [Point(row.contender, row, row.traffic) for row in counted if row.traffic]
    timed = [row for row in right if row.median]
    if kind == "speedup":
        return [point for case in by_case(timed).values() for point in _speedups(case)]
    scaled = (1e3 * (r.median or 0) if kind == "time" else (r.bandwidth or 0) / 1e9 for r in timed)
    return [Point(r.contender, r, v, noise(r)) for r, v in zip(timed, scaled, strict=True) if v]


def noise(row: Row) -> float:
    """To either side, so that an error bar is as long as the spread."""
    return (row.spread or 0) / 2 / (row.median or 1)


def _speedups(case: list[Row]) -> list[Point]:
    """Each kernel over each baseline. With no baseline, the first contender stands for one."""
    kernels = [row for row in case if row.role == "kernel"]
    baselines = [row for row in case if row.role == "baseline"] or kernels[:1]
    return [
        Point(
            f"{kernel.contender} over {baseline.contender}",
            kernel,
            (baseline.median or 0) / (kernel.median or 1),
            noise(kernel) + noise(baseline),
        )
        for baseline in baselines
        for kernel in kernels
        if kernel is not baseline
    ]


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
    devices = dict.fromkeys(point.row.device for point in points if kind != "traffic")
    for device in devices if len(devices) > 1 else ():
        groups[f"On {device}"] = [point.row for point in points if point.row.device == device]
    return [
        f"{why}: {', '.join(dict.fromkeys(row.contender for row in group))}."
        for why, group in groups.items()
        if group
    ]


def _draw(ax: Axes, kind: str, points: list[Point], sweep: str, names: list[str]) -> None:
    series: dict[str, list[Point]] = {}
    for point in sorted(points, key=lambda point: point.row.role == "copy"):
        series.setdefault(point.series, []).append(point)
    styles = {name: _style(name, group, names or list(series)) for name, group in series.items()}
    cases = list(dict.fromkeys(point.row.case for point in points))
    is_sweep = bool(sweep) and len(cases) > 1
    if kind in ("speedup", "traffic"):
        label = "the floor" if kind == "traffic" else "no faster"
        (ax.axhline if is_sweep else ax.axvline)(1, color=CEILING, ls=":", lw=1.2, label=label)
    if is_sweep:
        _lines(ax, series, styles, logarithmic=kind == "time")
        ax.set(xlabel=_plain(sweep), ylabel=KINDS[kind][1].partition(",")[0])
    elif len(cases) > 1:
        _dots(ax, series, styles, cases)
        ax.set_xlabel(KINDS[kind][1])
    else:
        _bars(ax, points, styles)
        ax.set_xlabel(KINDS[kind][1])
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="both" if len(cases) > 1 else "x", color="#888888", alpha=0.2)
    ax.set_axisbelow(True)
    if len(cases) > 1:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    elif ax.get_legend_handles_labels()[0]:
        ax.legend(loc="lower right", framealpha=1, edgecolor="none", fontsize=9)


def _style(name: str, points: list[Point], names: list[str]) -> dict[str, Any]:
    """A contender looks the same in every plot of one set of results."""
    if points[0].row.role == "copy":
        return {"color": CEILING, "marker": "|", "label": "copy (the ceiling)"}
    n = names.index(name)
    colour, marker = COLOURS[n % len(COLOURS)], MARKERS[n % len(MARKERS)]
    return {"color": colour, "marker": marker, "label": _plain(name)}


def _bars(ax: Axes, points: list[Point], styles: dict[str, dict[str, Any]]) -> None:
    """One case: a bar for each contender, and a line for the copy."""
    bars = [point for point in points if point.row.role != "copy"]
    for y, point in enumerate(bars):
        colour = styles[point.series]["color"]
        ax.barh(y, point.value, 0.6, xerr=point.error or None, color=colour, ecolor=CEILING)
        ax.annotate(
            show_number(point.value),
            (point.value + point.error, y),
            xytext=(6, 0),
            textcoords="offset points",
            va="center",
            fontsize=9,
            bbox={"color": ax.get_facecolor(), "pad": 1},
        )
    for point in points:
        if point.row.role == "copy":
            label = f"{styles[point.series]['label']}: {show_number(point.value)}"
            ax.axvline(point.value, color=CEILING, ls="--", lw=1.2, label=label)
            low, high = point.value - point.error, point.value + point.error
            ax.axvspan(low, high, color=CEILING, alpha=0.08, lw=0, zorder=0)
    ax.set_yticks(range(len(bars)), [_plain(_folded(point.series)) for point in bars])
    ax.set_ylim(len(bars) + 0.3, -0.6)
    ax.set_xlim(0, 1.15 * max([ax.get_xlim()[1], *(p.value + p.error for p in points)]))


def _dots(
    ax: Axes, series: dict[str, list[Point]], styles: dict[str, dict[str, Any]], cases: list[str]
) -> None:
    """Several cases: a line of markers for each."""
    for n, (name, points) in enumerate(series.items()):
        is_copy = points[0].row.role == "copy"
        shift = 0 if is_copy else 0.5 * ((n + 0.5) / len(series) - 0.5)
        ax.errorbar(
            [point.value for point in points],
            [cases.index(point.row.case) + shift for point in points],
            xerr=[point.error for point in points],
            **{"ls": "", "ms": 17 if is_copy else 5.5, "mew": 1.5, "lw": 0.8, **styles[name]},
        )
    ax.set_yticks(range(len(cases)), [_plain(case) for case in cases])
    ax.set_ylim(len(cases) - 0.4, -0.6)
    ax.set_xlim(left=0)


def _lines(
    ax: Axes, series: dict[str, list[Point]], styles: dict[str, dict[str, Any]], logarithmic: bool
) -> None:
    """A sweep: a line for each contender, in a band as wide as its spread."""
    for name, unsorted in series.items():
        points = sorted(unsorted, key=lambda point: point.row.size or 0)
        sizes = [point.row.size or 0 for point in points]
        style: dict[str, Any] = styles[name] | (
            {"ls": "--", "marker": ""} if points[0].row.role == "copy" else {}
        )
        ax.plot(sizes, [point.value for point in points], ms=5, **style)
        low, high = ([p.value + side * p.error for p in points] for side in (-1, 1))
        ax.fill_between(sizes, low, high, color=style["color"], alpha=0.15, lw=0)
    ticks = sorted({point.row.size or 0 for points in series.values() for point in points})
    ax.set_xscale("log" if ticks[0] else "linear")
    ticks = ticks[:: len(ticks) // 7 + 1]
    ax.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    ax.set_xticks([], minor=True)
    if logarithmic:
        from matplotlib.ticker import LogLocator, NullLocator

        ax.set_yscale("log")
        ax.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator())
        ax.yaxis.set_major_formatter(lambda value, _: show_number(value))
    else:
        ax.set_ylim(bottom=0)


def _caption(ax: Axes, title: str, rows: Sequence[Row], remarks: list[str]) -> None:
    if len(by_case(rows)) == 1:
        title += f": {rows[0].case}" * bool(rows[0].case)
        remarks = [f"{rows[0].arguments}.", *remarks]
    lines = [line for remark in remarks for line in textwrap.wrap(remark, 62, max_lines=3)]
    ax.annotate(
        _plain("\n".join(lines)),
        (0, 1),
        xycoords="axes fraction",
        xytext=(0, 6),
        textcoords="offset points",
        va="bottom",
        fontsize=8.5,
        alpha=0.8,
    )
    ax.set_title(
        _plain(title[:60]), loc="left", fontsize=11, weight="bold", pad=14 + 11 * len(lines)
    )


def _folded(name: str) -> str:
    return textwrap.fill(name, LABEL_LETTERS, max_lines=2, placeholder="…")


def _plain(text: str) -> str:
    """Escape text: Matplotlib reads `$` as mathematics, and hides a label that starts with `_`.

    An SVG file cannot hold control characters, so those are spelt as escapes.
    """
    text = "".join(c if c.isprintable() or c in "\n\u00a0" else ascii(c)[1:-1] for c in text)
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def _new_axes(panels: list[list[Point]], sweep: str) -> list[Axes]:
    cases = len({point.row.case for point in panels[0]})
    if cases > 1:
        width, height = 8.0, 4.2 if sweep else max(3.2, 1.7 + 0.36 * cases)
        shape = (len(panels), 1)
    else:
        letters = max((len(point.series) for point in panels[0]), default=0)
        width = 4.8 + 0.08 * min(letters, LABEL_LETTERS)
        height = 2.0 + 0.4 * max(map(len, panels))
        shape = (1, len(panels))
    figure = _figure_class()(figsize=(width * shape[1], height * shape[0]), layout="constrained")
    return list(figure.subplots(*shape, squeeze=False).flat)


@functools.cache
def _figure_class() -> type[Figure]:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise Error("Plots need matplotlib. Run: pip install matplotlib") from None

    class Plot(Figure):
        """Shows itself in a notebook. Made by pyplot, it would show twice and never be freed."""

        def _repr_png_(self) -> bytes:
            picture = io.BytesIO()
            self.savefig(picture, format="png")
            return picture.getvalue()

    return Plot
