"""What the workbench's buttons do, apart from any widget."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernel_lab import runtime
from kernel_lab.bench import Results, compare
from kernel_lab.bench.contenders import device_of, written_by
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.support.formatting import duration
from kernel_lab.workbench.settings import Settings


def run(program: Program, args: Sequence[Any]) -> str:
    device = device_of(program)
    returned = program.run(*args, on=device.kind if device else "sim")
    results = written_by(program, args) if returned is None else returned
    lines = [f"Ran on {device.name}." if device else "Ran in the simulator."]
    for result in results if isinstance(results, tuple | list) else [results]:
        values = np.array2string(np.asarray(result), 100, 4, threshold=40, edgeitems=2)
        lines += [f"{result.dtype}{list(result.shape)}", values]
    return "\n".join(lines)


def time(program: Program, args: Sequence[Any]) -> str:
    timing = program.time(*args)
    device = runtime.require_device(compilation_of(program).target.kind)
    caveat = ", a software adapter and not a GPU" if device.software else ""
    caveat += f", {timing.caveat}" if isinstance(timing, runtime.HostTiming) else ""
    return f"{duration(timing.median)} ± {duration(timing.spread)} on {device.name}{caveat}."


def pin(pinned: Results | None, settings: Settings, program: Program) -> Results:
    """The results so far, and this variant: checked, and then timed, counted or both."""
    case, name = settings.shapes or program.name, settings.label
    new = compare({name: program}, *settings.arguments(), progress=False)
    rows = [
        row for row in (pinned.rows if pinned else ()) if (row.case, row.contender) != (case, name)
    ]
    machine = pinned.machine if pinned and not new.machine.device else new.machine
    return Results(machine, rows=(*rows, replace(new.rows[0], case=case)))
