"""The stepper and the graph viewer as notebook widgets."""

from __future__ import annotations

from typing import Any

import anywidget
import traitlets

from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.driver.stage import PassError
from kernel_lab.views.stepper.page import script, style
from kernel_lab.views.stepper.parts import Arguments, Parts, attempt
from kernel_lab.views.stepper.records import Record, describe, describe_report
from kernel_lab.views.subject import Subject, for_call, require_program, summary


def show(
    subject: Subject, *args: Any, stage: int | str | None = None, tab: str = "diff"
) -> Stepper:
    """The stepper for a program or a PassError, opened at a stage and a tab.

    With `args` it shows the program that runs for them, and checks, counts and draws with them.
    Without, it makes up small ones.
    """
    shown = subject if isinstance(subject, PassError) else for_call(subject, args)
    return Stepper(shown, lambda: args, stage, tab)


class _View(anywidget.AnyWidget):
    _esm = script()
    _css = style()


class Figure(_View):
    drawing = traitlets.Dict().tag(sync=True)


class Stepper(_View):
    record = traitlets.Dict().tag(sync=True)
    report = traitlets.Any().tag(sync=True)

    def __init__(
        self,
        subject: Subject,
        args: Arguments = tuple,
        stage: int | str | None = None,
        tab: str = "diff",
    ) -> None:
        record = describe(subject, stage, tab)
        super().__init__()
        self._load(subject, args, record)
        self.on_msg(self._answer)

    def load(self, subject: Subject, args: Arguments = tuple) -> None:
        """Show another program, at the pass that is being looked at."""
        self._load(subject, args, describe(subject))

    def _load(self, subject: Subject, args: Arguments, record: Record) -> None:
        self._subject, self._args, self._parts = subject, args, Parts(subject, args)
        if isinstance(subject, Program):
            compilation_of(subject).steppers.add(self)
        with self.hold_sync():
            self.record = record
            self.show_report()

    def show_report(self) -> None:
        """A program calls this after each check, in whichever cell that is made."""
        self.report = describe_report(self._subject)

    def _answer(self, _: object, question: Record, __: object) -> None:
        if "ticket" in question:
            key = question["key"]
            part = attempt(self._check) if key == "check" else self._parts[key]
            self.send({"ticket": question["ticket"], "part": part})

    def _check(self) -> Record:
        require_program(self._subject).check(*self._args())
        return describe_report(self._subject) or {}

    def __repr__(self) -> str:
        return summary(self._subject)
