"""One run of the pipeline, and all that is known about it.

This is internal. The views, the benchmarks and the workbench get it from
`program.compilation_of`, so that `Program` needs no public names for their sake.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from weakref import WeakSet

from kernel_lab import codegen
from kernel_lab.driver import specialization
from kernel_lab.driver.arguments import Call
from kernel_lab.driver.checks import Checked, Expectation, check_stages
from kernel_lab.driver.examples import Examples
from kernel_lab.driver.stage import Stages, captured_at
from kernel_lab.driver.translation import Translation
from kernel_lab.errors import Error
from kernel_lab.ir.kernel import Module
from kernel_lab.passes import pipeline as passes
from kernel_lab.passes.context import Options
from kernel_lab.simulator import Report
from kernel_lab.target import Target


class Compilation:
    def __init__(
        self,
        translation: Translation,
        target: Target,
        pipeline: passes.Pipeline,
        options: Options,
        assumed: specialization.Specialization,
        specialized_for: str = "",
    ) -> None:
        self.translation, self.target = translation, target
        self.pipeline, self.options, self.assumed = pipeline, options, assumed
        self.specialized_for = specialized_for
        """Says in words what this specialization assumes, and the user's program does not."""
        ir = specialization.under(translation.ir, assumed)
        ir = replace(ir, target=target.name) if isinstance(ir, Module) else ir
        self.stages = Stages(passes.run(pipeline, ir, target, options), translation, target)
        if not isinstance(module := self.stages[-1].ir, Module):
            raise Error("The pipeline ends in graph IR. It needs lower_to_loops.")
        self.module = module
        self.captured = captured_at(self.stages[-1])
        self.emitted = codegen.emit(module, target)
        self.checked: Checked | None = None
        """The latest check."""
        self._source = ""
        self.examples = Examples({})
        self.steppers: WeakSet[Any] = WeakSet()
        """The widgets that show this program, which are told of each check."""

    def again(
        self, translation: Translation, assumed: specialization.Specialization, words: str
    ) -> Compilation:
        """A specialization: the same target, pipeline and options, under other assumptions."""
        special = Compilation(translation, self.target, self.pipeline, self.options, assumed, words)
        special.examples = self.examples
        return special

    def with_config(self, config: Mapping[str, Any]) -> Compilation:
        options = replace(self.options, config=config, tune=False)
        about = self.translation, self.target, self.pipeline, options, self.assumed
        other = Compilation(*about, self.specialized_for)
        other.examples = self.examples
        return other

    @contextmanager
    def checking_on(self, source: str) -> Iterator[None]:
        """Marks a check that a view makes itself, whose arguments need not be the user's."""
        self._source = source
        try:
            yield
        finally:
            self._source = ""

    def check(self, call: Call, given: Sequence[Any], expected: Any = None) -> Report:
        about = self.stages, self.translation, self.target
        return check_stages(*about, call, given, expected, tuple(self.captured))

    def record(self, report: Report, given: Mapping[str, Any], is_own: bool, expected: Any) -> None:
        """Arguments that the user checked with are those that the views use from then on."""
        if is_own and not self._source:
            self.examples = Examples(given)
        source = self._source or ("your arrays" if is_own else "made-up data")
        expectation = None if expected is None else Expectation.of(expected, given)
        self.checked = Checked(report, source, expectation)
        for stepper in list(self.steppers):
            stepper.show_report()
