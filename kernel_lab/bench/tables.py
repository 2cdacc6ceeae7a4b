"""Records as tables, in Markdown that also reads well in a terminal, or in HTML."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from kernel_lab.records import Cost, Counts, Failure, Row
from kernel_lab.runtime import HostTiming
from kernel_lab.support import html
from kernel_lab.support.formatting import duration, show_bytes
from kernel_lab.views.plots import by_case, noise


@dataclass(frozen=True)
class Table:
    """Each row maps headings to cells. A column with nothing in it is left out."""

    rows: Sequence[Mapping[str, object]]
    title: str = ""

    def _cells(self) -> list[list[str]]:
        headings = dict.fromkeys(heading for row in self.rows for heading in row)
        shown = [h for h in headings if any(row.get(h) not in (None, "") for row in self.rows)]
        return [shown, *([_cell(row.get(heading)) for heading in shown] for row in self.rows)]

    def __repr__(self) -> str:
        cells = [[cell.replace("|", r"\|") for cell in line] for line in self._cells()]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        lines = ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells]
        return "\n".join([self.title, "", *lines] if self.title else lines)

    def as_html(self, is_folded: bool) -> str:
        headings, *body = self._cells()
        table = html.table(headings, body)
        if is_folded:
            summary = self.title or f"{body[0][0]}, and {len(body) - 1} more cases"
            return html.fragment([html.folded(summary, table)])
        return html.fragment([html.paragraph(self.title), table])


def _cell(value: object) -> str:
    if isinstance(value, float):
        is_small = 0 < value < 0.1
        return f"{value:.{1 - math.floor(math.log10(value))}f}" if is_small else f"{value:,.2f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "" if value is None else " ".join(str(value).split())


def every_row(rows: Sequence[Row], title: str) -> Table:
    several = len(by_case(rows)) > 1
    return Table(
        [
            {
                "case": row.case if several else None,
                "contender": row.contender,
                "time": _time(row),
                "GB/s": row.bandwidth and row.bandwidth / 1e9,
                "counted bytes / floor": row.traffic,
                "launches": row.launches,
                "memsets": row.memsets,
                "note": row.note if row.status == "ok" else f"{row.status.upper()}: {row.note}",
            }
            for row in rows
        ],
        title,
    )


def _time(row: Row) -> str | None:
    if not row.median:
        return None
    return f"{duration(row.median)} ± {noise(row):.0%}"


def headlines(rows: Sequence[Row], title: str) -> list[Table]:
    """A line for each case: its first contender, and that one's speed-up over the others.

    Cases with the same baselines share a table.
    """
    lines: dict[tuple[str, ...], list[dict[str, object]]] = {}
    for first, *others in by_case(rows).values():
        line: dict[str, object] = {"case": first.case}
        line["input"] = "".join(first.arguments.partition("]")[:2])
        line["strategy"] = first.note.removesuffix(HostTiming.caveat).rstrip("; ")
        if first.status != "ok":
            line["strategy"] = first.status.upper()
        line |= {"time": _time(first), "GB/s": first.bandwidth and first.bandwidth / 1e9}
        line["clock"] = "the host's" if HostTiming.caveat in first.note else None
        for other in others:
            if other.status == "wrong":
                line[f"vs {other.contender}"] = "WRONG"
            elif other.role != "strategy":
                ratio = other.median / first.median if other.median and first.median else None
                line[f"vs {other.contender}"] = ratio
        baselines = tuple(other.contender for other in others if other.role == "baseline")
        lines.setdefault(baselines, []).append(line)
    return [Table(group, "" if n else title) for n, group in enumerate(lines.values())]


def counted(counts: Iterable[Counts], title: str) -> Table:
    return Table(
        [
            {
                "case": c.case,
                "input": c.arguments,
                "strategy": c.strategy,
                "launches": c.launches,
                "memsets": c.memsets,
                "bytes / floor": f"{c.traffic:.3f}",
                "coalescing": c.coalescing,
                "bank conflicts": c.bank_conflicts,
                "barriers": c.barriers,
                "threads": c.threads,
                "widest load": c.load_bytes and f"{c.load_bytes} B",
                "registers": c.registers,
                "spilled bytes": c.spill_bytes,
                "occupancy": c.occupancy and f"{c.occupancy:.0%}",
                "resident input": c.resident_bytes and show_bytes(c.resident_bytes),
                "limited by": c.limited_by,
            }
            for c in counts
        ],
        title,
    )


def missing(failures: Iterable[Failure], pending: Sequence[str]) -> Table:
    rows = [{"step": failure.step, "why": f"FAILED: {failure.cause}"} for failure in failures]
    if pending:
        more = f" and {len(pending) - 1} more" if len(pending) > 1 else ""
        rows.append({"step": pending[0] + more, "why": "the run was stopped before them"})
    return Table(rows, "Not measured.")


def spent(costs: Iterable[Cost], title: str) -> Table:
    return Table(
        [
            {
                "what": cost.what,
                "time": duration(cost.seconds),
                "peak memory": cost.peak_bytes and f"{cost.peak_bytes / 1e6:.1f} MB",
            }
            for cost in costs
        ],
        title,
    )
