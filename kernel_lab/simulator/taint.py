"""Follows values that were read before anything was written there.

Such a read is harmless by itself: a kernel may load a whole tile and use a part. So the value
carries a taint, which is reported only if it reaches a result, an index or a branch.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import Buffer, static
from kernel_lab.simulator.cohort import Lanes
from kernel_lab.simulator.findings import Finding, Listing, Node, element
from kernel_lab.simulator.memory import MAX_ELEMENTS, View, subject

# A taint is one number with three digits: the site of the read, the lane, and the offset.
_LANES = 2**20


class Taints:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._numbers: dict[tuple[int, Buffer], int] = {}
        self._sites: list[tuple[k.Stmt, Buffer, View | None, str]] = []
        self._found: dict[int, Finding] = {}

    @property
    def findings(self) -> list[Finding]:
        return list(self._found.values())

    def source(
        self, stmt: k.Stmt, buffer: Buffer, view: View | None, lanes: Lanes, offset: Any
    ) -> Any:
        """The taint of a read that finds nothing written."""
        if (key := (id(stmt), buffer)) not in self._numbers:
            self._sites.append((stmt, buffer, view, lanes.noun))
            self._numbers[key] = len(self._sites)
        lane = lanes.numbers.astype(np.int64) % _LANES
        return (self._numbers[key] * _LANES + lane) * MAX_ELEMENTS + offset

    def report(self, taint: int, event: str, stmt: Node | None) -> None:
        rest, offset = divmod(int(taint), MAX_ELEMENTS)
        site, lane = divmod(rest, _LANES)
        if site in self._found:
            return
        reader, buffer, view, noun = self._sites[site - 1]
        if isinstance(reader, k.Shuffle):
            about, place = "in a shuffle", "a lane that the block does not have"
            advice = "Give the block a whole number of warps, or do not use that lane's value."
        else:
            shape = [static(n) or 1 for n in buffer.shape]
            about = subject(buffer)
            place = (
                view.element(offset)
                if view
                else element(buffer.name, np.unravel_index(offset, shape))
            )
            advice = f"Nothing had been stored in {place}. Write it first, or guard the read."
        rows = [(f"{noun} {lane} reads {place}", reader), (event, stmt)]
        self._found[site] = self._listing.finding("uninitialized", about, rows, advice)
