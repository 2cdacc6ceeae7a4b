"""Collects what threads print. Blocks run side by side, and their lines come out in order."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kernel_lab.ir import formats
from kernel_lab.ir import kernel as k
from kernel_lab.simulator.cohort import Observer
from kernel_lab.simulator.evaluator import Evaluator
from kernel_lab.simulator.values import active

MAX_LINES = 1000


class _Line(NamedTuple):
    when: tuple[int, int, int, int]
    """The launch, the block, the statement in that block's run, and the thread."""
    format: str
    values: list[Any]


class Console(Observer):
    def __init__(self) -> None:
        self._lines: list[_Line] = []
        self._count = 0

    def after(self, run: Evaluator) -> None:
        stmt, cohort, frame = run.stmt, run.cohort, run.frame
        if not isinstance(stmt, k.Print):
            return
        data = (run.value(value, frame.mask).data for value in stmt.values)
        blocks, lanes, *columns = active(frame.mask, cohort.blocks, frame.lanes.numbers, *data)
        self._count += len(blocks)
        for at in np.lexsort((lanes, blocks))[:MAX_LINES]:
            when = run.setup.launch, int(blocks[at]), cohort.statements, int(lanes[at])
            if len(self._lines) >= MAX_LINES and when > self._lines[MAX_LINES - 1].when:
                break
            self._lines.append(_Line(when, stmt.format, [column[at] for column in columns]))
        self._lines = sorted(self._lines, key=lambda line: line.when)[:MAX_LINES]

    def close(self) -> None:
        for line in self._lines:
            print(formats.render(line.format, line.values))
        if hidden := self._count - len(self._lines):
            print(
                f"... and {hidden:,} more. The simulator prints the first {MAX_LINES:,} lines: "
                "put the print under a condition."
            )
