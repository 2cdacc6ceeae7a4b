"""The workbench as a widget, and what happens when a control changes or a button is pressed."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import ipywidgets as w

from kernel_lab.bench import Results
from kernel_lab.driver.compile import compile, unwrapped
from kernel_lab.driver.outcomes import device_of
from kernel_lab.driver.program import Program
from kernel_lab.driver.stage import PassError
from kernel_lab.errors import Error
from kernel_lab.runtime import best_device
from kernel_lab.support.progress import progress_shown_by
from kernel_lab.views.difference import Difference
from kernel_lab.views.inputs import Inputs
from kernel_lab.views.stepper.parts import complaint
from kernel_lab.views.stepper.widget import WIDGET_VIEW, Stepper
from kernel_lab.views.subject import summary
from kernel_lab.workbench import actions
from kernel_lab.workbench.controls import Controls
from kernel_lab.workbench.settings import Settings
from kernel_lab.workbench.spelling import Speller

Action = Callable[[Program, Inputs], str]


class Workbench(w.VBox):  # type: ignore[misc]
    """`program` is what the controls compile to, or None. `pinned` holds the pinned variants.

    After Tune, `tuned` has what was tried, and `difference` sets the default against the best.
    """

    _ipython_display_ = None  # In ipywidgets 7, this would go before `_repr_mimebundle_`.

    def __init__(
        self, fn: Any, args: Sequence[Any], options: Mapping[str, Any], speller: Speller
    ) -> None:
        # A mistake in the call itself is raised. From then on, errors appear in place.
        first, options = _on_a_device(fn, args, options)
        self.program: Program | None = first
        self.pinned: Results | None = None
        self.tuned: Results | None = None
        self.difference: Difference | None = None
        self.stepper = Stepper(first)
        self._controls = controls = Controls(fn, args, options, first, speller)
        self.options, self.sizes, self.passes = controls.options, controls.sizes, controls.passes
        self.dtypes, self.constants = controls.dtypes, controls.constants
        self.kernel, self.knobs = controls.knobs.kernel, controls.knobs.menus
        self.buttons = {
            "Run": self._button("Run", "Run it, and show the result", actions.run),
            "Check": self._button("Check", "Run and compare every stage", self._check),
            "Profile": self._button("Profile", "Count its memory traffic", actions.profile),
            "Time": self._button("Time", "Time it on its device", actions.time),
            "Pin": self._button("Pin", "Measure this variant, and keep it to compare", self._pin),
        }
        if first.config:
            self.buttons["Tune"] = self._button("Tune", "Search for the fastest knobs", self._tune)
        self._search = w.VBox()
        self._unpin = w.Button(description="Clear pins")
        self._unpin.on_click(lambda _: self._show_pins(None))
        self.line, self.message, self.table, self.plot = w.HTML(), w.HTML(), w.HTML(), w.HTML()
        for title, row in controls.rows.items():
            for control in row if title != "Knobs" else ():
                control.observe(lambda _: self._recompile(), "value")
        controls.knobs.on_change = self._recompile

        rows = {**controls.rows, "Python": [self.line], "": [*self.buttons.values(), self._unpin]}
        panel = [*map(_row, rows, rows.values()), self.message, self.table, self.plot]
        super().__init__([w.VBox(panel).add_class("kl-bench"), self._search, self.stepper])
        self.add_class("kl-workbench")
        self._show_pins(None)
        self._recompile()

    @property
    def settings(self) -> Settings:
        return self._controls.settings

    def _recompile(self) -> None:
        self.program, self._search.children = None, ()
        with self._reporting("Compiling…"):
            self.line.value = ""
            try:
                settings = self.settings
                self.line.value = _preformatted(settings.python)
                program = settings.compile()
                self._running = program.specialize(*settings.argument_specs())
                self._inputs = settings.inputs(program)
                self.stepper.load(self._running, self._inputs)
                self._controls.knobs.show(self._running)
                self.program = program
            except PassError as failure:
                self.stepper.load(failure)
            except BaseException:
                self.stepper.add_class("kl-stale")
                raise
            self.stepper.remove_class("kl-stale")
            self._say("")
            self._save()

    def _button(self, name: str, tip: str, action: Action) -> w.Button:
        def clicked(_: object) -> None:
            with self._reporting(f"{name}…"):
                if self.program:
                    self._say(action(self._running, self._inputs))

        button = w.Button(description=name, tooltip=tip)
        button.on_click(clicked)
        return button

    @contextmanager
    def _reporting(self, doing: str) -> Iterator[None]:
        """An exception in a widget's callback would go to a log that nobody has open."""
        self._say(doing, "kl-busy")
        self._enable(False)
        try:
            with progress_shown_by(lambda bar: self._say(bar, "kl-busy")):
                yield
        except (Exception, KeyboardInterrupt) as error:
            self._say(complaint(error), "kl-failed")
        finally:
            self._enable(self.program is not None)

    def _enable(self, enabled: bool) -> None:
        for button in self.buttons.values():
            button.disabled = not enabled

    def _say(self, text: str, style: str = "") -> None:
        self.message.value = text and _preformatted(text, style)

    def _check(self, program: Program, inputs: Inputs) -> str:
        report = inputs.check(program)
        self.stepper.go_to_finding()
        said = repr(report) if report.ok else repr(report).partition("\n")[0]
        return f"{said}\nChecked on {inputs.source}."

    def _tune(self, program: Program, inputs: Inputs) -> str:
        """The knobs move to the best config, unless other sizes have to share them."""
        default = self.settings.default()
        self.tuned, said = actions.tune(default, inputs)
        best = self.tuned.best.program
        assert best
        if not any(isinstance(size, str) for size in self.sizes):
            self._controls.knobs.take({} if best is default else best.config)
        self.difference = Difference(default, best)
        shown = [w.HTML(self.tuned.plot()._repr_html_()).add_class("kl-bench")]
        self._search.children = shown if best is default else [*shown, Stepper(self.difference)]
        return said

    def _pin(self, program: Program, inputs: Inputs) -> str:
        self._show_pins(actions.pin(self.pinned, self.settings, program, inputs))
        return ""

    def _show_pins(self, pinned: Results | None) -> None:
        self.pinned = pinned
        self.table.value = pinned._repr_html_() if pinned else ""
        self.plot.value = pinned.plot()._repr_html_() if pinned else ""
        for widget in (self.table, self.plot, self._unpin):
            widget.layout.display = None if pinned else "none"
        self._save()

    def _save(self) -> None:
        self.stepper.save_with(self.line.value + self.table.value + self.plot.value)

    def __repr__(self) -> str:
        if self.program is None:
            return "<a workbench whose settings do not compile>"
        return f"{self.settings.python}\n{summary(self.program)}"

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The stepper's outputs, but with the whole workbench as the widget."""
        bundle, metadata = self.stepper._repr_mimebundle_(**options)
        bundle[WIDGET_VIEW] |= {"model_id": self.model_id}
        page = self.line.value + bundle["text/html"]
        return bundle | {"text/plain": repr(self), "text/html": page}, metadata


def _on_a_device(
    fn: Any, args: Sequence[Any], options: Mapping[str, Any]
) -> tuple[Program, Mapping[str, Any]]:
    """Unless a target was chosen, start on one that can be timed, even a software adapter."""
    program = compile(fn, *args, **options)
    function, chosen = unwrapped(fn, options)
    is_chosen = chosen.get("target") or getattr(function, "target", "")
    if not is_chosen and not device_of(program) and (device := best_device()):
        options_there = {**options, "target": device.kind}
        with suppress(Error):
            return compile(fn, *args, **options_there), options_there
    return program, options


def _row(title: str, controls: Iterable[w.Widget]) -> w.HBox:
    return w.HBox([w.Label(title), w.Box(list(controls))]).add_class("kl-setting")


def _preformatted(text: str, style: str = "") -> str:
    return f'<pre class="{style}">{html.escape(text)}</pre>'
