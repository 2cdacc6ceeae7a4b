"""`tune`: the tuner's search, as results to read, plot and save."""

from __future__ import annotations

import math
import numbers
from dataclasses import replace
from typing import Any

from kernel_lab.bench import contenders
from kernel_lab.bench.benchmark import Benchmark, described, floor_of, machine_of
from kernel_lab.bench.comparison import filled, name_of
from kernel_lab.bench.results import Results
from kernel_lab.driver import outcomes
from kernel_lab.driver.compile import unwrapped
from kernel_lab.driver.configs import changes
from kernel_lab.driver.keywords import split_keywords
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.driver.tuning import SECONDS, Trial, Tuner, require_tunable
from kernel_lab.errors import Error
from kernel_lab.frontend.source import at_the_users_line
from kernel_lab.passes.context import Options
from kernel_lab.records import Row


@at_the_users_line
def tune(
    fn: Any, /, *args: Any, seconds: float = SECONDS, progress: bool = True, **options: Any
) -> Results:
    """Search for the fastest config on a device, and give a row for each one that was tried.

    `fn`, `args` and `options` are those of `kl.compile`. The search starts from the default, which
    is the first row, and checks each answer against NumPy's. What `config=`, `scan=` and `tile=`
    set stays as it is. It ends after `seconds`, or at an interrupt.

    `.best.program` is the winner, `.best.settings` compiles it again, and so does `tune=True`.
    """
    if isinstance(fn, Program):
        raise Error("kl.tune compiles one function in many ways. Give the function itself.")
    if not (isinstance(seconds, numbers.Real) and 0 < float(seconds) < math.inf):
        raise Error(f"seconds= is the time limit, a number above 0. Got {seconds!r}.")
    named, options = split_keywords(unwrapped(fn, {})[0], len(args), options)
    given = *args, *named.values()
    benchmark = Benchmark(options | {"tune": False}, count=False, copy=False, keywords=tuple(named))
    default = benchmark.compiled(fn, *given)
    return search(default, given, float(seconds), progress, name_of(fn), tuple(named))


def search(
    default: Program,
    given: Any,
    seconds: float,
    progress: bool = True,
    name: str = "",
    keywords: tuple[str, ...] = (),
) -> Results:
    require_tunable(default)
    args, pending = filled(given, {}), list[str]()
    tuner = Tuner(default, args)
    try:
        tuner.search(seconds, progress)
    except KeyboardInterrupt:
        if not tuner.trials:
            raise
        pending.append("the rest of the search")
    floor = floor_of(default, args, outcomes.answer_of(default, args))
    blank = Row(name, described(args, keywords), "", "kernel", floor, target=default.target)
    rows = [_row(blank, trial, default) for trial in tuner.trials]
    return Results(machine_of(rows), rows=tuple(rows), pending=tuple(pending), subject=name)


def _row(blank: Row, trial: Trial, default: Program) -> Row:
    config = trial.program.config
    label = changes(config, default.config) or "default"
    options = vars(compilation_of(default).options).items()
    plain = {k: v for k, v in options if isinstance(v, int | str) and v != getattr(Options, k)}
    settings = {"config": config, **plain}
    row = replace(blank, contender=label, settings=settings, program=trial.program)
    row = replace(row, parent=trial.parent, knob=trial.step.knob if trial.step else "")
    if trial.objection:
        return replace(row, status="wrong", note=trial.objection)
    return contenders.with_timing(row, trial.timing)
