"""A check's outcome as the stepper shows it."""

from __future__ import annotations

import zlib
from contextlib import suppress
from dataclasses import replace

from kernel_lab.driver.checks import Checked
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.errors import Error
from kernel_lab.simulator import Finding
from kernel_lab.simulator.findings import Party
from kernel_lab.support.formatting import counted
from kernel_lab.views import counts
from kernel_lab.views.inputs import MADE_UP, Inputs
from kernel_lab.views.stepper.lines import Record

_LEFT_OUT = "Its values are left out of this page. save_html(path, data=True) keeps them."


def latest_check(subject: object) -> Checked | None:
    return compilation_of(subject).checked if isinstance(subject, Program) else None


def describe_check(checked: Checked | None) -> Record | None:
    if checked is None:
        return None
    report = checked.report
    # A pass that runs twice has one name, so a finding's stage is told by the verdicts.
    bad = report.verdicts.index("bad") if "bad" in report.verdicts else len(report.verdicts) - 1
    # With a remark, the lines are those of a specialization, and cannot be lit in this program.
    findings = [
        {
            "message": finding.message,
            "stage": bad,
            "lines": [] if report.remark else list(finding.lines),
            "traced": None if report.remark else _traced(finding, bad),
        }
        for finding in report.findings
    ]
    said = "no finding" if report.ok else counted(len(findings), "finding")
    judge = f", against {report.judge or 'the input stage'}" if report.ok else ""
    return {
        "ok": report.ok,
        "summary": f"{said} on {checked.source}{judge}",
        "notes": report.notes,
        "caveat": report.caveat,
        "verdicts": report.verdicts,
        "findings": findings,
    }


def parties_of(finding: Finding) -> tuple[Party, ...]:
    return (finding.culprit,) if finding.culprit else finding.parties


def _traced(finding: Finding, stage: int) -> Record | None:
    """What the Values tab asks for, to show a finding."""
    if not parties_of(finding):
        return None
    launch, block, *_ = parties_of(finding)[-1]
    return {"stage": stage, "launch": launch, "block": block, "finding": name_of_finding(finding)}


def name_of_finding(finding: Finding) -> str:
    """A name that differs between checks, so that no cached part is taken for another finding's."""
    return f"{zlib.crc32(repr(parties_of(finding)).encode()):08x}"


def without_data(program: Program, inputs: Inputs) -> Checked | None:
    """The latest check, with none of the user's values. `inputs` are made up.

    A fault that also shows on those is shown there. Of any other, only the kind and place remain.
    """
    compiled = compilation_of(program)
    if not (checked := compiled.checked) or checked.report.ok:
        return checked
    report, kinds = checked.report, {finding.kind for finding in checked.report.findings}
    if (
        "mismatch" not in kinds
        and counts.largest_array(program, inputs) <= counts.MAX_ELEMENTS_UNASKED
    ):
        call = compiled.translation.signature.bind(given := inputs.make())
        call.arrays.update(compiled.captured)
        with suppress(Error):
            again = compiled.check(call, given)
            if again.verdicts == report.verdicts and {it.kind for it in again.findings} == kinds:
                return Checked(again, MADE_UP)
    findings = [
        Finding(it.kind, f"{it.message.splitlines()[0]}\n{_LEFT_OUT}", it.stage, it.lines)
        for it in report.findings
    ]
    return Checked(replace(report, findings=findings), checked.source)
