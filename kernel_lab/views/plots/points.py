"""From rows of results to the numbers that are plotted."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kernel_lab.records import Row

KINDS = {
    "time": ("Time", "milliseconds, lower is better"),
    "bandwidth": ("Bandwidth", "useful GB/s, higher is better"),
    "speedup": ("Speed-up", "times faster"),
    "traffic": ("Memory traffic", "bytes moved over the floor, lower is better"),
}


@dataclass(frozen=True)
class Point:
    series: str
    row: Row
    value: float
    uncertainty: float = 0
    """The uncertainty, as a share of the value."""
    looks_like: str = ""
    """The contender whose colour it has, if that is not its row's."""

    @property
    def error(self) -> float:
        return self.value * min(self.uncertainty, 0.9)


def by_case(rows: Iterable[Row]) -> dict[str, list[Row]]:
    cases: dict[str, list[Row]] = {}
    for row in rows:
        cases.setdefault(row.case, []).append(row)
    return cases


def points_of(rows: Sequence[Row], kind: str) -> list[Point]:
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
    """The noise to either side, so that an error bar is as long as the spread."""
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
            baseline.contender if len(baselines) > 1 or len(kernels) == 1 else "",
        )
        for baseline in baselines
        for kernel in kernels
        if kernel is not baseline
    ]
