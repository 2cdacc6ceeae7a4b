"""The tuner: a best-first search from the default config, through neighbours, on a device."""

from __future__ import annotations

import functools
import json
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernel_lab.driver import outcomes
from kernel_lab.driver.answers import Reference
from kernel_lab.driver.configs import Step, changes, steps_from
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.errors import Error
from kernel_lab.frontend.specs import Spec
from kernel_lab.runtime import Device, Timing, timing
from kernel_lab.support import cache
from kernel_lab.support.formatting import duration
from kernel_lab.support.installation import installed_version
from kernel_lab.support.progress import bar

SECONDS = 30.0
HOPELESS = 1.3
"""A config that takes so many times as long as the best is timed only briefly."""
PATIENCE = 0.04
"""A config counts as this much slower for each neighbour that is no faster. Others get a turn."""
MOST_BEHIND = 2.0
"""The neighbours of a config that is slower than the best by this factor are not tried."""
FINALISTS, FINAL_ROUNDS, FINAL_SHARE = 3, 3, 0.15
"""The fastest few are timed again in turn, in this share of the time, since a device drifts."""


@dataclass(eq=False)
class Trial:
    program: Program
    objection: str = ""
    """What is wrong with its answer."""
    timings: list[Timing] = field(default_factory=list)
    parent: int | None = None
    """The position of the trial that it is a `step` from."""
    step: Step | None = None
    pending: list[Step] = field(default_factory=list)
    misses: int = 0

    @property
    def timing(self) -> Timing:
        """The best, since whatever else a machine does can only slow a kernel down."""
        return min(self.timings)

    @property
    def seconds(self) -> float:
        return self.timing.median if self.timings else math.inf


class Tuner:
    """The knobs that `default` was compiled with stay as they are."""

    def __init__(self, default: Program, args: Sequence[Any]) -> None:
        self.default, self.args, self.trials = default, args, list[Trial]()
        self._cache, self._sources = _entry(default), {default.source}

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.seconds)

    def search(self, seconds: float, progress: bool = True) -> None:
        """Even after an interrupt, `trials` has what was finished, and the cache the best."""
        start = time.monotonic()
        layout = "tune: {percentage:3.0f}%|{bar}| {desc}"
        try:
            with bar(total=seconds, bar_format=layout, disable=not progress) as meter:
                self._try(self.default)
                while time.monotonic() < start + (1 - FINAL_SHARE) * seconds and self._go_on():
                    meter.set_description_str(self._status(), refresh=False)
                    meter.update(min(time.monotonic() - start, seconds) - meter.n)
                self._final(start + seconds)
        finally:
            if self.trials and self.best.timings:
                winner = self.best.program
                parts = {"config": json.dumps(winner.config), "source": winner.source}
                cache.store(self._cache, {name: text.encode() for name, text in parts.items()})

    def _status(self) -> str:
        words = changes(self.best.program.config, self.default.config) or "the default"
        return f"{len(self.trials)} tried, best {duration(self.best.seconds)} with {words}"

    def _go_on(self) -> bool:
        """Tries one more neighbour of the most promising config, if there is one."""
        limit = MOST_BEHIND * self.best.seconds
        if not (alive := [t for t in self.trials if t.pending and t.seconds <= limit]):
            return False
        parent = min(alive, key=lambda trial: trial.seconds * (1 + PATIENCE * trial.misses))
        step = parent.pending.pop(0)
        with suppress(Error):  # The target, the device or the options rule it out.
            program = Program(compilation_of(self.default).with_config(step.config))
            if program.source not in self._sources:
                self._sources.add(program.source)
                trial = self._try(program, self.trials.index(parent), step)
                parent.misses += trial.seconds >= parent.seconds
        return True

    def _try(self, program: Program, parent: int | None = None, step: Step | None = None) -> Trial:
        objection = self._reference.objection(outcomes.answer_of(program, self.args))
        trial = Trial(program, objection or "", parent=parent, step=step)
        if not objection:
            with timing.giving_up_above(HOPELESS * self.best.seconds if self.trials else math.inf):
                trial.timings.append(program.time(*self.args))
            steps = filter(self._keeps_the_given_knobs, steps_from(compilation_of(program)))
            # A knob that has just helped is turned further before the others.
            trial.pending = sorted(steps, key=lambda it: not step or it[:2] != step[:2])
            if step and step.knob == "strategy":
                trial.pending = [it for it in trial.pending if it[:2] != step[:2]]
        self.trials.append(trial)
        return trial

    @functools.cached_property
    def _reference(self) -> Reference:
        return Reference(functools.partial(outcomes.with_numpy, self.default), self.args)

    def _keeps_the_given_knobs(self, step: Step) -> bool:
        given = compilation_of(self.default).options.config or {}
        before, after = self.default.config[step.kernel], step.config[step.kernel]
        return all(after.get(k) == before.get(k) for k in (*given, *given.get(step.kernel, ())))

    def _final(self, deadline: float) -> None:
        fastest = sorted(self.trials, key=lambda trial: trial.seconds)[:FINALISTS]
        finalists = [t for t in self.trials if t.timings and (t in fastest or t.parent is None)]
        for _ in range(FINAL_ROUNDS - 1 if len(finalists) > 1 else 0):
            for trial in finalists:
                if time.monotonic() < deadline:
                    trial.timings.append(trial.program.time(*self.args))


def require_tunable(default: Program) -> Device:
    compiled = compilation_of(default)
    if not default.config:
        raise Error(
            "A tile kernel has no knobs, since it says itself what each block does. To time its "
            'own constants, use kl.compare(kernel, *args, sweep={"block": [64, 128]}).'
        )
    if symbols := compiled.translation.ir.symbols:
        raise Error(f"The best config depends on the sizes, so give one in place of {symbols[0]}.")
    if not (device := outcomes.device_of(default)):
        raise Error(
            f"Tuning times kernels, and there is no device for {default.target}. The simulator's "
            "time says nothing of a kernel's. Choose a target from kl.devices()."
        )
    return device


def _entry(default: Program) -> Path:
    """The file in which a program's winning config is cached."""
    compiled, device = compilation_of(default), require_tunable(default)
    specs = [x for x in compiled.translation.given.values() if isinstance(x, Spec)]
    chosen = compiled.options
    options = (
        chosen.scan,
        chosen.tile,
        chosen.deterministic,
        json.dumps(chosen.config, sort_keys=True),
    )
    machine = device.name, device.driver, installed_version("kernel-lab")
    return cache.entry("tuned", *machine, default.target, default.source, specs, options)


def cached_winner(default: Program) -> Program | None:
    """None if the entry is missing or damaged, or its config no longer gives the same code."""
    if not (parts := cache.load(_entry(default), "config", "source")):
        return None
    with suppress(Error, ValueError):
        winner = Program(compilation_of(default).with_config(json.loads(parts[0])))
        return winner if winner.source.encode() == parts[1] else None
    return None
