"""What the workbench's buttons do, apart from any widget."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kernel_lab import runtime
from kernel_lab.bench import Results, compare
from kernel_lab.bench.tune import search
from kernel_lab.driver.outcomes import answer_of, device_of
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.records import Row, with_notes
from kernel_lab.support.formatting import counted, duration
from kernel_lab.views import counts
from kernel_lab.views.inputs import Inputs
from kernel_lab.workbench.settings import Settings

# A pin has its stages checked up to this many elements, which takes seconds.
QUICK_TO_CHECK = 1 << 17
SECONDS_TO_TUNE = 10.0


def run(program: Program, inputs: Inputs) -> str:
    device = device_of(program)
    lines = [f"Ran {f'on {device.name}' if device else 'in the simulator'}, with {inputs.source}."]
    for result in answer_of(program, inputs.make()):
        values = np.array2string(result, 100, 4, threshold=40, edgeitems=2)
        lines += [f"{result.dtype}{list(result.shape)}", values]
    return "\n".join(lines)


def profile(program: Program, inputs: Inputs) -> str:
    return f"On {inputs.source}. {program.profile(*inputs.make())!r}"


def time(program: Program, inputs: Inputs) -> str:
    timing = program.time(*inputs.make())
    device = runtime.require_device(compilation_of(program).target.kind)
    caveat = ", a software adapter and not a GPU" if device.software else ""
    caveat += f", {timing.caveat}" if isinstance(timing, runtime.HostTiming) else ""
    noise = timing.spread / 2 / timing.median if timing.median else 0
    return (
        f"{duration(timing.median)} ± {noise:.0%} on {device.name}{caveat}, with {inputs.source}. "
        "± is half the interquartile range."
    )


def tune(default: Program, inputs: Inputs) -> tuple[Results, str]:
    results = search(default, inputs.make(), SECONDS_TO_TUNE, name=default.name)
    best, first = results.best, results.rows[0]
    said = f"Tried {counted(len(results.rows), 'config')} on {best.device}, with {inputs.source}."
    if best is first or not (best.median and first.median):
        return results, f"{said} The best is {best.contender}."
    return results, (
        f"{said} The best takes {duration(best.median)}, and the default "
        f"{duration(first.median)}. It has {best.contender}."
    )


def pin(pinned: Results | None, settings: Settings, program: Program, inputs: Inputs) -> Results:
    """The results so far, and this variant: checked, and then timed, counted or both."""
    case, name = settings.case or program.name, settings.label
    new = compare({name: program}, *inputs.make(), progress=False)
    row = _with_verdict(replace(new.rows[0], case=case), program, inputs)
    rows = [it for it in (pinned.rows if pinned else ()) if (it.case, it.contender) != (case, name)]
    machine = pinned.machine if pinned and not new.machine.device else new.machine
    return Results(machine, rows=(*rows, row), subject=program.name)


def _with_verdict(row: Row, program: Program, inputs: Inputs) -> Row:
    """A read out of bounds can give the right answer, so the checker has the last word."""
    report = checked.report if (checked := compilation_of(program).checked) else None
    if report is None and row.status == "ok":
        if counts.largest_array(program, inputs) > QUICK_TO_CHECK:
            return with_notes(row, "its stages were not checked: press Check, and pin it again")
        report = inputs.check(program)
    if report is None or report.ok:
        return row
    finding = report.findings[0].message.partition("\n")[0]
    unmeasured = Row(row.case, row.arguments, row.contender, row.role, row.floor_bytes)
    return replace(unmeasured, status="wrong", note=f"{finding}, with {inputs.source}")
