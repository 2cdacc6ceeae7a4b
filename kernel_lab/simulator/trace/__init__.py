"""One block's run, recorded: each scalar, each buffer over time, and where each value came from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import Array
from kernel_lab.simulator.findings import Fault
from kernel_lab.simulator.launches import Simulation
from kernel_lab.simulator.progress import Progress
from kernel_lab.simulator.trace.recorder import Recorder
from kernel_lab.simulator.trace.trace import Trace, position_in
from kernel_lab.support.formatting import counted
from kernel_lab.target import Target


def record(
    module: k.Module,
    arrays: Mapping[str, Array],
    scalars: Mapping[str, Any],
    target: Target,
    stage: str,
    launch: int,
    block: int | tuple[int, ...],
) -> Trace:
    """A fault in the block ends the trace, and is kept in it: the steps before may explain it."""
    simulation = Simulation(module, arrays, scalars, target, stage=stage)
    count = len(launches := simulation.plan.launches)
    if not isinstance(launch, int | np.integer) or not -count <= launch < count:
        launched = counted(count, "launch", "launches")
        raise Error(f"This call makes {launched}, so it has no launch {launch!r}.")
    chosen = launches[launch]
    sides = chosen.extents if isinstance(block, tuple) else (chosen.blocks,)
    number = position_in("The grid", sides, block)
    recorder, finding = Recorder(simulation), None
    try:
        with Progress(f"Tracing {module.name}") as progress:
            simulation.follow(progress, recorder, launch % count, number)
    except Fault as fault:
        if not recorder.steps:
            raise
        finding = fault.finding
    where = stage, int(launch % count), number, chosen.grid.threads
    return Trace(*where, tuple(recorder.steps), finding, module, recorder.initial)
