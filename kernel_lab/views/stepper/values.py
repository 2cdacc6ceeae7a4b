"""A trace as the record that the Values tab steps through. web/trace.js reads it.

It says which written value each read saw, and which reads each write was computed from. So the
browser finds where a value came from by following pointers, and knows nothing of statements.
"""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from itertools import accumulate
from typing import Any

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.kernel_printer import module_lines
from kernel_lab.simulator import Finding, Trace
from kernel_lab.simulator.trace.overlaps import lost_elements
from kernel_lab.simulator.trace.provenance import Provenance
from kernel_lab.simulator.trace.steps import Feed, Step, Touch
from kernel_lab.support.formatting import counted
from kernel_lab.views.stepper.assets import embedded
from kernel_lab.views.stepper.lines import Record, Tables
from kernel_lab.views.stepper.verdicts import parties_of

MAX_VALUES = 1 << 19
"""The browser gets as many of a trace's first steps as hold these."""
MAX_SAVED_VALUES = 1 << 17
"""The most values in all the traces of an exported page or a saved stepper."""
_VALUES_A_STEP = 32
"""What a step takes up besides its values."""


def describe_trace(trace: Trace, finding: Finding | None = None) -> Record:
    sizes = [size for size in accumulate(map(_size, trace.steps)) if size <= MAX_VALUES]
    if not sizes:
        what = "is too large to show" if trace.steps else "does nothing"
        raise Error(f"Block {trace.block} {what} in this stage.")
    steps = trace.steps[: len(sizes)]
    writer = _Writer(steps)
    return {
        "steps": [writer.step(step, number) for number, step in enumerate(steps)],
        "places": list(writer.places.values()),
        "stepCount": len(trace.steps),
        "traceSize": sizes[-1],
        "launch": trace.launch,
        "block": trace.block,
        "fault": trace.fault and trace.fault.message,
        "finding": finding and _finding(trace, finding),
    }


def trace_in_a_cell(trace: Trace) -> dict[str, Any]:
    """A trace in a cell is a stepper with one stage and one tab, which needs no kernel."""
    bundle = {"text/plain": repr(trace)}
    if not trace.steps or _size(trace.steps[0]) > MAX_VALUES:
        return bundle
    tables = Tables()
    stage = {
        "name": trace.stage,
        "doc": f"Block {trace.block} of launch {trace.launch}, as the simulator ran it.",
        "notes": [],
        "language": "python",
        "lines": tables.rows(module_lines(trace.module)),
    }
    record = {
        "name": "Trace",
        "badges": [f"stage {trace.stage}", counted(trace.threads, "thread")],
        "stages": [stage],
        "tabs": ["values"],
        "start": {"stage": 0, "tab": "values"},
        "python": tables.cited_python(),
    } | tables.record()
    data = {"record": record, "parts": {"values/0/-1/0": describe_trace(trace)}}
    return bundle | {"text/html": embedded("mountTrace", data, f"<pre>{escape(repr(trace))}</pre>")}


def size_of(trace: Trace) -> int:
    return sum(map(_size, trace.steps))


def _size(step: Step) -> int:
    loads = (touch for touch in step.reads if touch.space == "global")
    return _VALUES_A_STEP + sum(len(touch.threads) for touch in (*loads, *step.writes))


def _finding(trace: Trace, finding: Finding) -> Record:
    """A party has no step if it is in another block, or if these data do not show the fault."""
    steps = iter(_steps_of(trace, finding))
    parties = [
        party._asdict() | {"step": next(steps, None) if party.block == trace.block else None}
        for party in parties_of(finding)
    ]
    lines = finding.message.splitlines()
    advice = lines[1].strip() if finding.kind == "mismatch" else lines[-1]
    if finding.kind == "out_of_bounds":
        event = lines[1].strip().partition("  ")[0]
        advice = f"{event[0].upper()}{event[1:]}. {advice}"
    return {"kind": finding.kind, "parties": parties, "advice": advice}


def _steps_of(trace: Trace, finding: Finding) -> list[int]:
    if finding.kind == "out_of_bounds":
        return [len(trace.steps) - 1] if trace.fault else []
    if culprit := finding.culprit:
        return [
            number
            for number, step in enumerate(trace.steps)
            if any(
                it.name == culprit.buffer and culprit.element in it.elements for it in step.writes
            )
        ][-1:]
    try:
        return [step for step, _ in trace.locate(finding)]
    except Error:
        return []


class _Writer:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._provenance = Provenance(steps)
        self._lost = lost_elements(steps)
        self.places: dict[tuple[Any, ...], Record] = {}

    def step(self, step: Step, number: int) -> Record:
        lost = self._lost.get(number, ())
        return {
            "lost": [[self._place(touch), _packed(elements)] for touch, elements in lost],
            "line": step.line,
            "noun": step.lanes.noun,
            "lanes": int(step.lanes.numbers[0, -1]) + 1,
            "active": _packed(step.active),
            "barriers": step.barriers,
            "isBarrier": isinstance(step.stmt, k.Barrier | k.WarpBarrier),
            "reads": list(map(self._read, step.reads)),
            "writes": [self._write(touch, step) for touch in step.writes],
        }

    def _read(self, read: Touch) -> Record:
        seen = self._provenance.seen_by(read)
        return self._touch(read, with_values=not seen.all()) | {"seen": _packed(seen)}

    def _write(self, write: Touch, step: Step) -> Record:
        feeds = [[step.reads.index(feed.read), _links(write, feed)] for feed in write.feeds]
        return self._touch(write, with_values=True) | {"feeds": feeds}

    def _place(self, touch: Touch) -> int:
        new = {"number": len(self.places), "name": touch.name, "space": touch.space, "shape": ()}
        place = self.places.setdefault((touch.name, touch.space, touch.shape[1:]), new)
        place["shape"] = max(place["shape"], touch.shape)
        return int(place["number"])

    def _touch(self, touch: Touch, with_values: bool) -> Record:
        """Values go as text, since JSON has neither NaN nor 64-bit integers."""
        return {
            "place": self._place(touch),
            "noun": touch.lanes.noun,
            "threads": _packed(touch.threads),
            "elements": _packed(touch.elements),
            "values": " ".join(touch.values.astype(str)) if with_values else "",
        }


def _links(write: Touch, feed: Feed) -> list[list[int]] | None:
    """For each lane of the write, the lanes of the read that flow into it. None means its own."""
    if feed.link is np.equal:
        return None
    return [_packed(np.flatnonzero(feed.link(mine, feed.read.threads))) for mine in write.threads]


def _packed(numbers: Array) -> list[int]:
    """Run-length coded differences: 4, 6, 8, 10 is `[4, 1, 2, 3]`. Most indices step evenly."""
    if not len(numbers):
        return []
    steps = np.diff(numbers.astype(np.int64), prepend=0)
    starts = np.flatnonzero(np.append(True, steps[1:] != steps[:-1]))
    counts = np.diff(starts, append=len(steps))
    packed: list[int] = np.stack([steps[starts], counts], axis=1).ravel().tolist()
    return packed
