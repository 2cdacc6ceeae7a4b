"""Shared buffers overlap in an arena, so a write to one may destroy elements of another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from kernel_lab.ir.dtypes import Array
from kernel_lab.simulator.memory import View
from kernel_lab.simulator.trace.steps import Step, Touch

Lost = dict[int, list[tuple[Touch, Array]]]
"""By step: a write to some buffer, which names that buffer, and the elements that it loses."""


def lost_elements(steps: Sequence[Step]) -> Lost:
    lost: Lost = defaultdict(list)
    # For each memory and each buffer in it: a write, and the element in each cell, or -1.
    holders: dict[object, dict[str, tuple[Touch, Array]]] = defaultdict(dict)
    for number, step in enumerate(steps):
        for touch in step.writes:
            if not isinstance(view := touch.place, View) or touch.space != "shared":
                continue
            memory, firsts = touch.cells
            cells = firsts[:, None] + np.arange(view.cells_each)
            for name, (other, elements) in holders[memory].items():
                if name != touch.name and (gone := elements[cells]).max(initial=-1) >= 0:
                    lost[number].append((other, np.unique(gone[gone >= 0])))
                    elements[cells] = -1
            if touch.name not in holders[memory]:
                size = view.storage.cells // view.storage.copies
                holders[memory][touch.name] = touch, np.full(size, -1)
            holders[memory][touch.name][1][cells] = touch.elements[:, None]
    return dict(lost)
