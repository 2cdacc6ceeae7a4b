"""The stepper as a notebook widget."""

from __future__ import annotations

import time
from itertools import takewhile
from typing import Any

import anywidget
import traitlets

from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.driver.stage import PassError
from kernel_lab.errors import Error
from kernel_lab.support.progress import progress_shown_by
from kernel_lab.views.difference import Difference
from kernel_lab.views.inputs import Inputs
from kernel_lab.views.stepper import saved
from kernel_lab.views.stepper.assets import script, style
from kernel_lab.views.stepper.lines import Record
from kernel_lab.views.stepper.parts import Parts, attempt, complaint
from kernel_lab.views.stepper.records import Shown, describe
from kernel_lab.views.stepper.verdicts import describe_check, latest_check
from kernel_lab.views.subject import for_call, require_program

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
SECONDS_FOR_SAVED_GRAPHS = 2.0


def show(subject: Shown, *args: Any, stage: int | str | None = None, tab: str = "diff") -> Stepper:
    """The stepper for a program, a PassError or a diff, opened at a stage and a tab.

    With `args` it shows the program that runs for them, and checks, counts and draws with them.
    Without, it uses the arrays that the program was compiled with, and makes up data for specs.
    """
    if isinstance(subject, Difference) and args:
        raise Error("Give the arguments to kl.diff itself: kl.diff(a, b, *args).")
    if isinstance(subject, PassError | Difference):
        return Stepper(subject, None, stage, tab)
    program = for_call(subject, args)
    return Stepper(program, Inputs.of(program, args) if args else None, stage, tab)


class Stepper(anywidget.AnyWidget):
    _esm = script()
    _css = style()
    _ipython_display_ = None  # In ipywidgets 7, this would go before `_repr_mimebundle_`.

    record = traitlets.Dict().tag(sync=True)
    report = traitlets.Any().tag(sync=True)
    copy_name = traitlets.Unicode().tag(sync=True)
    """Tells the saved copy that the widget is there."""

    def __init__(
        self,
        subject: Shown,
        inputs: Inputs | None = None,
        stage: int | str | None = None,
        tab: str = "diff",
    ) -> None:
        record = describe(subject, stage, tab)
        self._copy, self._preface = saved.SavedCopy(self._saved_contents), ""
        # A view may be drawn as soon as the widget exists, so the record is in its first message.
        super().__init__(copy_name=self._copy.name, record=record)
        self._load(subject, inputs, record)
        self.on_msg(self._answer)

    def load(self, subject: Shown, inputs: Inputs | None = None) -> None:
        """Show another program, at the pass that is being looked at."""
        self._load(subject, inputs, describe(subject))

    def _load(self, subject: Shown, inputs: Inputs | None, record: Record) -> None:
        self._subject, self._parts = subject, Parts(subject, inputs)
        if isinstance(subject, Program):
            compilation_of(subject).steppers.add(self)
        with self.hold_sync():
            self.record = record
            self.show_report()

    def show_report(self) -> None:
        """A program calls this after each check, in whichever cell that is made."""
        self._parts.follow_examples()
        self.report = describe_check(latest_check(self._subject))
        self._copy.update()

    def go_to_finding(self) -> None:
        self.send({"goToFinding": self.report})

    def save_with(self, preface: str) -> None:
        """Have the saved copy show this HTML above the stepper."""
        self._preface = preface
        self._copy.update()

    def _saved_contents(self) -> Record:
        record = self.record | {"report": self.report}
        return {"record": record, "parts": self._parts.saved(), "preface": self._preface}

    def _answer(self, _: object, question: Record, __: object) -> None:
        if "ticket" not in question:
            return
        ticket, key = question["ticket"], question["key"]
        tasks = {"check": self._check, "save graphs": self._save_graphs}
        try:
            with progress_shown_by(lambda text: self.send({"ticket": ticket, "progress": text})):
                part = attempt(tasks[key]) if key in tasks else self._parts[key]
        except KeyboardInterrupt as interrupt:
            part = {"missing": complaint(interrupt), "canRetry": True}
        self.send({"ticket": ticket, "part": part})
        self._copy.update()

    def _check(self) -> Record:
        self._parts.inputs.check(require_program(self._subject))
        return describe_check(latest_check(self._subject)) or {}

    def _save_graphs(self) -> Record:
        """The browser asks for this once the stepper is up, so that showing it waits for none."""
        deadline = time.monotonic() + SECONDS_FOR_SAVED_GRAPHS
        keys = takewhile(lambda _: time.monotonic() < deadline, self._parts.graphs())
        return {"graphs": {key: self._parts[key] for key in keys}}

    def __repr__(self) -> str:
        return saved.as_text(self._subject)

    def _repr_mimebundle_(self, **options: Any) -> tuple[Record, Record]:
        self._copy.show()
        bundle, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        listing = saved.as_html(self._subject, bundle["text/plain"], self.record["start"]["stage"])
        return bundle | {"text/html": listing}, metadata
