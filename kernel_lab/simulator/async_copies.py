"""Copies that are under way. Their bytes may change at any time from their start to their wait.

So each counts as two writes, one at either end, and to touch its bytes in between is a race.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kernel_lab.ir import kernel as k
from kernel_lab.simulator.cohort import Access
from kernel_lab.simulator.collectives import require_all
from kernel_lab.simulator.evaluator import Evaluator
from kernel_lab.simulator.memory import View
from kernel_lab.simulator.values import active, within


def start(run: Evaluator, stmt: k.AsyncMove) -> None:
    """Mark a copy as under way. Its values have been stored already."""
    frame, cohort = run.frame, run.cohort
    offset = run.offset(stmt.buffer, run.indices(stmt.indices, frame.mask), frame.mask, stmt.lanes)
    view, mask = frame.names[stmt.buffer], within(frame.mask, np.ones((1, 1), bool))
    cohort.copies.append([view, offset, mask, stmt.lanes, frame.lanes, cohort.commits])
    _mark(run, view, offset, mask, stmt.lanes, run.setup.listing.number(stmt))


def commit(run: Evaluator) -> None:
    require_all(run, run.frame.lanes.numbers.size, "T.commit_copies", "block")
    run.cohort.commits = run.cohort.commits + _here(run)


def wait(run: Evaluator, stmt: k.WaitCopies) -> None:
    require_all(run, run.frame.lanes.numbers.size, "T.wait_copies", "block")
    cohort, here, left = run.cohort, _here(run), []
    for view, offset, mask, width, lanes, group in cohort.copies:
        is_due = here & (group < cohort.commits - stmt.pending)
        if (due := mask & is_due).any():
            _mark(run, view, offset, due, width, 0)
            if observer := run.setup.observer:
                observer.arrival(Access(stmt, None, view, offset, due, True, cohort, lanes, width))
        if (rest := mask & ~is_due).any():
            left.append([view, offset, rest, width, lanes, group])
    cohort.copies = left


def _here(run: Evaluator) -> Any:
    """Whether each block is at this statement, or one answer for all blocks."""
    return np.atleast_2d(True if run.frame.mask is None else run.frame.mask).any(1, keepdims=True)


def _mark(run: Evaluator, view: View, offset: Any, mask: Any, width: int, line: int) -> None:
    if view.storage.awaited is None:
        view.storage.awaited = np.zeros(view.storage.cells, np.int32)
    (addresses,) = active(mask, view.address(offset, run.cohort.slots))
    view.storage.awaited[view.cells(addresses, width)] = line
