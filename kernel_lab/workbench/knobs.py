"""A menu for each knob of a program's config."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import ipywidgets as w

from kernel_lab.driver.configs import Configs, words_of
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.ir.config import KNOBS, SLEEPS, WORDS
from kernel_lab.passes.configs.choosing import POWERS_OF_TWO

ALL = "all kernels"


class Knobs:
    """A knob that is left at "auto" shows the value that was chosen for it."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._set: Configs = {}
        self._found: Configs = {}
        self._words: dict[str, dict[str, list[str]]] = {}
        self._is_quiet = False
        self.on_change: Callable[[], None] = lambda: None
        self.kernel = w.Dropdown(options=[ALL])
        self.kernel.observe(lambda _: None if self._is_quiet else self._refresh(), "value")
        self.menus = {knob: self._menu(knob) for knob in KNOBS}
        self.reset = w.Button(description="Reset", tooltip="Leave every knob to the compiler")
        self.reset.on_click(lambda _: self.take({}))
        self.take(given)

    @property
    def row(self) -> list[w.Widget]:
        return [self.kernel, *self.menus.values(), self.reset]

    @property
    def config(self) -> dict[str, Any]:
        """What `config=` would be."""
        own = {name: dict(knobs) for name, knobs in self._set.items() if knobs and name != ALL}
        return self._set[ALL] | own

    def take(self, config: Mapping[str, Any]) -> None:
        own = {name: dict(knobs) for name, knobs in config.items() if isinstance(knobs, Mapping)}
        self._set = {ALL: {k: v for k, v in config.items() if k not in own}, **own}
        if list(own) == list(self._found) and len(own) == 1:
            self._set = {ALL: self._set[ALL] | own.popitem()[1]}
        self._refresh()
        self.on_change()

    def show(self, program: Program) -> None:
        self._found, self._words = program.config, words_of(compilation_of(program))
        self._refresh()

    def _menu(self, knob: str) -> w.Dropdown:
        def changed(_: object) -> None:
            if not self._is_quiet:
                knobs = self._set.get(self.kernel.value, {}) | {knob: menu.value}
                self._set[self.kernel.value] = {k: v for k, v in knobs.items() if v is not None}
                self._refresh()
                self.on_change()

        menu = w.Dropdown(options=[("auto", None)], description=knob, tooltip=KNOBS[knob])
        menu.observe(changed, "value")
        return menu

    def _refresh(self) -> None:
        named = [name for name in self._set if self._set[name] and name != ALL]
        names = [*dict.fromkeys([*self._found, *named])] if len(self._found) > 1 else named
        with self._quietly():
            _fill(self.kernel, [(name, name) for name in (ALL, *names)], self.kernel.value)
            own = self._set.get(chosen := self.kernel.value, {})
            kernels = [name for name in self._found if chosen in (ALL, name)]
            for knob, menu in self.menus.items():
                found = {self._found[name][knob] for name in kernels if knob in self._found[name]}
                words = (word for name in kernels for word in self._words[name].get(knob, ()))
                values: set[Any] = {
                    *found,
                    own.get(knob),
                    *(words if knob in WORDS else POWERS_OF_TWO),
                }
                values |= {0} if knob in SLEEPS else set()
                auto = f"auto ({min(found)})" if len(found) == 1 and knob not in own else "auto"
                options = [(str(value), value) for value in sorted(values - {None})]
                _fill(menu, [(auto, None), *options], own.get(knob))
                menu.layout.display = None if found or knob in own else "none"
        self.kernel.layout.display = None if names else "none"
        self.reset.layout.display = None if self.config else "none"

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        self._is_quiet = True
        try:
            yield
        finally:
            self._is_quiet = False


def _fill(menu: w.Dropdown, options: list[tuple[str, Any]], chosen: Any) -> None:
    values = [value for _, value in options]
    with menu.hold_sync():
        if list(menu.options) != options:
            menu.options = options
        menu.index = values.index(chosen) if chosen in values else 0
