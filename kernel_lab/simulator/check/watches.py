"""Single runs of a module that answer one question."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import Array
from kernel_lab.simulator.check.races import RaceDetector
from kernel_lab.simulator.cohort import Access, Observer
from kernel_lab.simulator.findings import Finding, Party
from kernel_lab.simulator.launches import Simulation
from kernel_lab.simulator.progress import Progress
from kernel_lab.simulator.values import active
from kernel_lab.target import Target


class LastWriter(Observer):
    """Finds the store that leaves one element of an array as it is in the end."""

    def __init__(self, simulation: Simulation, name: str, element: int) -> None:
        self._simulation, self._name, self._element = simulation, name, element
        self.found: Party | None = None

    def access(self, access: Access) -> None:
        if not access.writes or access.view.buffer.name != self._name:
            return
        wanted = access.offset, access.lanes.numbers, access.cohort.blocks
        offsets, lanes, blocks = active(access.mask, *wanted)
        covers = (offsets <= self._element) & (self._element < offsets + access.width)
        for at in np.flatnonzero(covers)[-1:]:
            setup = self._simulation.setup
            who = setup.launch, int(blocks[at]), int(lanes[at]), setup.listing.number(access.stmt)
            self.found = Party(*who, self._name, self._element, True)


class _Deadline(Progress):
    """Stops the run when its time is up."""

    def __init__(self, seconds: float) -> None:
        super().__init__("")
        self._end, self.share = time.monotonic() + seconds, 0.0

    def at(self, fraction: float) -> None:
        self.share = fraction
        if fraction < 1 and time.monotonic() > self._end:
            raise TimeoutError


def find_races(
    module: k.Module,
    arrays: Mapping[str, Array],
    scalars: Mapping[str, Any],
    target: Target,
    seconds: float,
) -> tuple[list[Finding], float]:
    """The races that a device could meet, and the share of the run that there was time to watch."""
    deadline, races = _Deadline(seconds), None
    with suppress(TimeoutError, Error):  # Races before a fault or a limit are races all the same.
        simulation = Simulation(module, arrays, scalars, target, tracks=True, on_hardware=True)
        races = RaceDetector(simulation.listing, on_hardware=True, has_steps=False)
        simulation.run(deadline, races)
        deadline.share = 1
    return races.findings if races else [], deadline.share
