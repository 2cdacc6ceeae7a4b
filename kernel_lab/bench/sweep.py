"""Every combination of a function's constants and options, as a contender each."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernel_lab.bench.benchmark import Benchmark, Case, described, judged_together
from kernel_lab.bench.contenders import Contender
from kernel_lab.driver.answers import Answer, Reference
from kernel_lab.driver.compile import unwrapped
from kernel_lab.driver.keywords import is_argument, may_be_option, read_options
from kernel_lab.driver.nests import is_constant
from kernel_lab.driver.program import Program
from kernel_lab.driver.translation import Callee, parameters_of
from kernel_lab.errors import Error, first_line, unknown
from kernel_lab.passes.context import OPTIONS
from kernel_lab.records import Row, with_notes
from kernel_lab.support.formatting import name_of

Settings = dict[str, Any]
_EXAMPLE = 'as in sweep={"block": [64, 128], "overhang": ["guarded", "peeled"]}'


class Sweep:
    def __init__(self, fn: Any, choices: Mapping[str, Iterable[Any]], args: Sequence[Any]) -> None:
        if isinstance(fn, Program | Mapping):
            raise Error("sweep= compiles one function in many ways. Give the function itself.")
        if not isinstance(choices, Mapping) or not choices:
            raise Error(f"sweep= takes a dict of names to lists of values, {_EXAMPLE}.")
        self._fn = fn
        known = [*(parameter.name for parameter in parameters_of(fn)), *OPTIONS]
        for name in choices.keys() - known:
            raise unknown("constant or option", name, known)
        lists = {name: _values(name, given) for name, given in choices.items()}
        self._own = {name for name in lists if _is_constant(fn, args, name, lists[name])}
        for name, values in lists.items():
            _validate(name, values, name in self._own)
        combined = itertools.product(*lists.values())
        self._combinations = [dict(zip(choices, each, strict=True)) for each in combined]
        words = (_labels(name, values) for name, values in lists.items())
        self.labels = [", ".join(each) for each in itertools.product(*words)]

    def run(self, benchmark: Benchmark, case: Case, advance: Callable[[], None]) -> None:
        """Add a row for each combination, and then the copy. A refused one stops no other."""
        rows: list[Row] = []
        copies: list[Row] = []
        refusals: list[Error] = []
        first: tuple[str, Reference] | None = None
        firsts: dict[str, str] = {}
        differ = False
        try:
            for settings, label in zip(self._combinations, self.labels, strict=True):
                trial = replace(benchmark, copy=benchmark.copy and not copies, rows=[])
                try:
                    answer = self._try(trial, case, settings, label)
                except Error as error:
                    refusals.append(error)
                    row = Row(case.name, "", label, "kernel", 0, "refused", first_line(error))
                else:
                    row, *copy = trial.rows
                    copies += copy
                    # Options change no function's meaning. Its own constants may.
                    if self._own and row.status == "ok":
                        first = first or (label, _standard(answer, case))
                        if first[1].objection(answer):
                            differ = True
                            row = with_notes(row, f"its answer is not that of {first[0]}")
                    if row.program and firsts.setdefault(row.program.source, label) != label:
                        row = with_notes(row, f"the same kernel as {firsts[row.program.source]}")
                rows.append(replace(row, settings=settings, size=case.size))
                advance()
        finally:
            arguments = described(case.args, benchmark.keywords)
            rows = rows if differ else judged_together(rows)
            is_disputed = differ and case.expected is None
            rows = [replace(row, is_disputed=is_disputed and row.status == "ok") for row in rows]
            benchmark.rows += [replace(row, arguments=arguments) for row in (*rows, *copies)]
        if len(refusals) == len(rows):
            raise refusals[0]

    def _try(self, trial: Benchmark, case: Case, settings: Settings, label: str) -> Answer:
        """A swept value takes the place of an argument of that name, if one was given."""
        count = len(case.args) - len(trial.keywords)
        names = *Callee.of(unwrapped(self._fn, {})[0], count).positional, *trial.keywords
        own = {name: value for name, value in settings.items() if name in self._own}
        arguments = dict(zip(names, case.args, strict=True)) | own
        trial.options = {**trial.options, **{n: v for n, v in settings.items() if n not in own}}
        trial.keywords = tuple(arguments)[count:]
        entry = Contender(label, "kernel", functools.partial(trial.compiled, self._fn))
        return trial.run(replace(case, args=list(arguments.values())), [entry])


def _values(name: str, given: Any) -> list[Any]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    # A NumPy integer would be a run-time value, and np.arange is a natural way to list some.
    values = [it.item() if isinstance(it, np.generic) else it for it in given] if is_list else []
    if not values:
        raise Error(f"sweep= needs a list of values for {name!r}, {_EXAMPLE}.")
    return list({repr(value): value for value in values}.values())


def _is_constant(fn: Any, args: Sequence[Any], name: str, values: list[Any]) -> bool:
    """A constant that was given by position can be swept too, and an array cannot."""
    function = unwrapped(fn, {})[0]
    given = dict(zip(Callee.of(function, len(args)).positional, args, strict=False))
    if name not in given or name not in OPTIONS:
        return is_argument(function, len(args), name, values)
    if is_constant(given[name]) and may_be_option(function, name, values):
        raise Error(
            f"sweep= cannot tell the function's own {name} from the compiler's option of that "
            "name. Rename the parameter."
        )
    return is_constant(given[name])


def _validate(name: str, values: list[Any], is_own: bool) -> None:
    for value in values:
        if not is_own:
            read_options({name: value})
        elif not (is_constant(value) or isinstance(value, float)):
            raise Error(f"sweep= varies constants, and {name!r} got a {type(value).__name__}.")


def _labels(name: str, values: list[Any]) -> Iterator[str]:
    """A value with no short name of its own, such as a pipeline, is known by its position."""
    for position, text in enumerate(map(name_of, values)):
        is_short = len(text) <= 24 and "<" not in text
        yield f"{name}={text}" if is_short else f"{name} #{position}"


def _standard(answer: Answer, case: Case) -> Reference:
    return Reference(lambda *_: answer, case.args)
