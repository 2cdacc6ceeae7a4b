"""Bars, dots and lines, and the colour of each contender."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

from kernel_lab.support.formatting import show_number
from kernel_lab.views.drawing import BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY
from kernel_lab.views.plots.figure import LABEL_LETTERS, plain
from kernel_lab.views.plots.points import KINDS, Point

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PURPLE, OLIVE = "#8064c8", "#8f8a1a"  # Okabe and Ito's yellow is too faint for a line on white.
LOOKS = tuple(
    zip((BLUE, ORANGE, GREEN, RED, PINK, SKY, PURPLE, OLIVE, GREY), "osD^vPX<>", strict=True)
)
USUAL = (
    "kernel_lab",
    "transpose",
    "naive_transpose",
    "serial",
    "rows",
    "columns",
    "lookback",
    "two_pass",
    "unfused",
)
"""Each of these contenders always gets the style at its position, in every plot."""
CEILING = "#222222"


def draw(ax: Axes, kind: str, points: list[Point], sweep: str, names: list[str]) -> None:
    series: dict[str, list[Point]] = {}
    for point in sorted(points, key=lambda point: point.row.role == "copy"):
        series.setdefault(point.series, []).append(point)
    looks = _looks(names)
    styles = {name: _style(group, points, looks) for name, group in series.items()}
    cases = list(dict.fromkeys(point.row.case for point in points))
    is_sweep = bool(sweep) and len(cases) > 1
    if kind in ("speedup", "traffic"):
        label = "the floor" if kind == "traffic" else "no faster"
        (ax.axhline if is_sweep else ax.axvline)(1, color=CEILING, ls=":", lw=1.2, label=label)
    if is_sweep:
        _lines(ax, series, styles, logarithmic=kind == "time")
        ax.set(xlabel=plain(sweep), ylabel=KINDS[kind][1].partition(",")[0])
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
        from matplotlib.transforms import offset_copy

        below = offset_copy(ax.transAxes, ax.get_figure(), y=-32, units="points")  # type: ignore[arg-type]
        ax.legend(
            loc="upper right",
            bbox_to_anchor=(1, 0),
            bbox_transform=below,
            frameon=False,
            fontsize=9,
            borderaxespad=0,
        )


def _looks(names: list[str]) -> dict[str, tuple[str, str]]:
    """A colour and a marker for each contender. Unusual names take those that are free."""
    # The workbench names a pin after its options, as in "webgpu, transpose".
    owners = (next((name for name in names if word in name.split(", ")), "") for word in USUAL)
    usual = {name: look for name, look in zip(owners, LOOKS, strict=True) if name}
    free = [look for look in LOOKS if look not in usual.values()] or list(LOOKS)
    others = enumerate(name for name in names if name not in usual)
    # Once the colours run out, each comes again with another marker.
    return usual | {
        name: (free[n % len(free)][0], free[(n + n // len(free)) % len(free)][1])
        for n, name in others
    }


def _style(
    series: list[Point], everything: list[Point], looks: dict[str, tuple[str, str]]
) -> dict[str, Any]:
    first = series[0]
    if first.row.role == "copy":
        copies = {point.row.case: point.row.median or 0 for point in series}
        is_beaten = any((it.row.median or 0) < copies.get(it.row.case, 0) for it in everything)
        return {
            "color": CEILING,
            "marker": "|",
            "label": "copy" if is_beaten else "copy (the ceiling)",
        }
    colour, marker = looks[first.looks_like or first.row.contender]
    return {"color": colour, "marker": marker, "label": plain(first.series)}


def _bars(ax: Axes, points: list[Point], styles: dict[str, dict[str, Any]]) -> None:
    """One case: a bar for each contender, and a line for the copy."""
    bars = [point for point in points if point.row.role != "copy"]
    for y, point in enumerate(bars):
        # The settings of a sweep are one kernel, and each bar has its label.
        colour = BLUE if point.row.settings else styles[point.series]["color"]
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
    ax.set_yticks(range(len(bars)), [plain(folded(point.series)) for point in bars])
    ax.set_ylim(max(len(bars), 1) - 0.4, -0.6)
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
    ax.set_yticks(range(len(cases)), [plain(case) for case in cases])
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


def folded(name: str) -> str:
    return textwrap.fill(name, LABEL_LETTERS, max_lines=2, placeholder="…")
