"""The workbench's controls, and what happens when one changes."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import ipywidgets as w

from kernel_lab.bench import Results
from kernel_lab.bench.contenders import has_scan
from kernel_lab.driver.compile import compile
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.driver.sample_inputs import example_arguments, example_scalars
from kernel_lab.driver.stage import PassError
from kernel_lab.ir import kernel as k
from kernel_lab.ir.graph import Graph
from kernel_lab.passes.context import BASELINES, OVERHANGS, STRATEGIES
from kernel_lab.views.stepper.parts import complaint
from kernel_lab.views.stepper.widget import Stepper
from kernel_lab.views.subject import summary
from kernel_lab.workbench import actions
from kernel_lab.workbench.settings import NAMED_SIZE, Settings, Size, is_array, sizes_of

TARGETS = ("cuda:sm_75", "cuda:sm_80", "cuda:sm_90", "webgpu")
TILES = tuple(2**power for power in range(4, 14))


class Workbench(w.VBox):  # type: ignore[misc]
    """`program` is what the controls compile to, or None. `pinned` holds the pinned variants."""

    def __init__(self, fn: Any, args: Sequence[Any], options: Mapping[str, Any]) -> None:
        # A mistake in the call itself is raised. From then on, errors appear in place.
        first = compile(fn, *args, **options)
        args = args or example_arguments(compilation_of(first).translation)
        self._fn, self._args, self._given = fn, args, options
        self.program: Program | None = first
        self.pinned: Results | None = None
        self.stepper = Stepper(first)

        scans = isinstance(first.stages[0].ir, Graph) and has_scan(first)
        target = options.get("target") or first.target
        self.options = {
            "target": _menu("target", TARGETS, target),
            "scan": _menu("strategy", [None, *STRATEGIES, *BASELINES], options.get("scan"), scans),
            "tile": _menu("tile", [None, *TILES], options.get("tile"), scans),
            "overhang": _menu("overhang", [None, *OVERHANGS], options.get("overhang")),
        }
        self.sizes = _size_fields(first, args)
        names = dict.fromkeys(stage.name for stage in list(first.stages)[1:])
        self.passes = {name: w.Checkbox(True, description=name, indent=False) for name in names}
        self.buttons = {
            "Run": self._button("Run", "Run it, and show the result", self._run),
            "Check": self._button("Check", "Run and compare every stage", self._check),
            "Profile": self._button("Profile", "Count its memory traffic", self._profile),
            "Time": self._button("Time", "Time it on its device", self._time),
            "Pin": self._button("Pin", "Measure this variant, and keep it to compare", self._pin),
        }
        self._unpin = w.Button(description="Clear pins")
        self._unpin.on_click(lambda _: self._show_pins(None))
        self.line, self.message, self.table = w.HTML(), w.HTML(), w.HTML()
        self.plot = w.Image(format="png")
        for control in (*self.options.values(), *self.sizes.values(), *self.passes.values()):
            control.observe(lambda _: self._recompile(), "value")

        controls = [
            _row("Options", self.options.values()),
            _row("Sizes", self.sizes.values()),
            _row("Passes", self.passes.values()),
            _row("Python", [self.line]),
            _row("", [*self.buttons.values(), self._unpin]),
            self.message,
            self.table,
            self.plot,
        ]
        super().__init__([w.VBox(controls).add_class("kl-bench"), self.stepper])
        self._show_pins(None)
        self._recompile()

    @property
    def settings(self) -> Settings:
        chosen = {**self._given, **{key: menu.value for key, menu in self.options.items()}}
        options = {key: value for key, value in chosen.items() if value is not None}
        sizes = {size: field.value for size, field in self.sizes.items()}
        skipped = tuple(name for name, box in self.passes.items() if not box.value)
        return Settings(self._fn, self._args, options, sizes, skipped)

    def _recompile(self) -> None:
        self.program, settings = None, self.settings
        with self._reporting("Compiling…"):
            self.line.value = ""
            self.line.value = _preformatted(settings.python)
            try:
                program = settings.compile()
                shown = program.specialize(*settings.argument_specs())
            except PassError as failure:
                self.stepper.load(failure)
                self.stepper.remove_class("kl-stale")
                self._say("")
                return
            except Exception:
                self.stepper.add_class("kl-stale")
                raise
            self.stepper.load(shown, settings.arguments)
            self.stepper.remove_class("kl-stale")
            self.program = program
            self._say("")

    def _button(self, name: str, tip: str, action: Callable[[Program], str]) -> w.Button:
        def clicked(_: object) -> None:
            with self._reporting(f"{name}…"):
                if self.program:
                    self._say(action(self.program))

        button = w.Button(description=name, tooltip=tip)
        button.on_click(clicked)
        return button

    @contextmanager
    def _reporting(self, doing: str) -> Iterator[None]:
        """An exception in a widget's callback would go to a log that nobody has open."""
        self._say(doing)
        self._enable(False)
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            self._say(complaint(error), failed=True)
        finally:
            self._enable(self.program is not None)

    def _enable(self, enabled: bool) -> None:
        for button in self.buttons.values():
            button.disabled = not enabled

    def _say(self, text: str, failed: bool = False) -> None:
        self.message.value = text and _preformatted(text, "kl-failed" * failed)

    def _run(self, program: Program) -> str:
        return actions.run(program, self.settings.arguments())

    def _check(self, program: Program) -> str:
        report = program.check(*self.settings.arguments())
        return repr(report) if report.ok else repr(report).partition("\n")[0]

    def _profile(self, program: Program) -> str:
        return repr(program.profile(*self.settings.arguments()))

    def _time(self, program: Program) -> str:
        return actions.time(program, self.settings.arguments())

    def _pin(self, program: Program) -> str:
        self._show_pins(actions.pin(self.pinned, self.settings, program))
        return ""

    def _show_pins(self, pinned: Results | None) -> None:
        self.pinned = pinned
        self.table.value = pinned._repr_html_() if pinned else ""
        figure: Any = pinned and pinned.plot()
        self.plot.value = figure._repr_png_() if figure else b""
        for widget in (self.table, self.plot, self._unpin):
            widget.layout.display = None if pinned else "none"

    def __repr__(self) -> str:
        return "\n".join([self.settings.python, *([summary(self.program)] if self.program else [])])


def _menu(label: str, values: Sequence[Any], chosen: Any, applies: bool = True) -> w.Dropdown:
    options = [("auto" if v is None else str(v), v) for v in dict.fromkeys([*values, chosen])]
    index = [value for _, value in options].index(chosen)
    return w.Dropdown(options=options, index=index, description=label, disabled=not applies)


def _size_fields(program: Program, args: Sequence[Any]) -> dict[Size, w.IntText]:
    params = program.stages[0].ir.params
    names = [param if isinstance(param, str) else param.name for param in params]
    arrays = [n for n, p in zip(names, params, strict=True) if isinstance(p, str | k.Param)]
    named = example_scalars(compilation_of(program).translation)
    fields: dict[Size, w.IntText] = {}
    for name, arg in zip(arrays, (arg for arg in args if is_array(arg)), strict=False):
        for axis, size in enumerate(sizes_of(arg)):
            if size in fields:
                continue
            if isinstance(size, str):
                fields[size] = w.IntText(named.get(size, NAMED_SIZE), description=size)
            else:
                fields[size] = w.IntText(size[1], description=f"{name}.shape[{axis}]")
    return fields


def _row(title: str, controls: Any) -> w.HBox:
    return w.HBox([w.Label(title), w.Box(list(controls))]).add_class("kl-setting")


def _preformatted(text: str, style: str = "") -> str:
    return f'<pre class="{style}">{html.escape(text)}</pre>'
