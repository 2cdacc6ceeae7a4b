"""One run of the pipeline, and all that is known about it.

This is internal. The views, the benchmarks and the workbench get it from
`program.compilation_of`, so that `Program` needs no public names for their sake.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any
from weakref import WeakSet

from kernel_lab import codegen, simulator
from kernel_lab.driver import specialization
from kernel_lab.driver.arguments import Call
from kernel_lab.driver.checks import Checked, Expectation
from kernel_lab.driver.examples import Examples
from kernel_lab.driver.stage import Stages, captured_at
from kernel_lab.driver.translation import Translation
from kernel_lab.errors import Error
from kernel_lab.ir.graph import Graph
from kernel_lab.ir.kernel import Module, Param
from kernel_lab.passes import pipeline as passes
from kernel_lab.passes.context import Options
from kernel_lab.simulator import Report
from kernel_lab.support.scopes import setting
from kernel_lab.target import Target

_source = ContextVar("source", default="")


def checking_on(source: str) -> AbstractContextManager[None]:
    """Marks a check that a view makes itself, whose arguments need not be the user's."""
    return setting(_source, source)


class Compilation:
    def __init__(
        self,
        translation: Translation,
        target: Target,
        pipeline: passes.Pipeline,
        options: Options,
        assumed: specialization.Specialization,
        specialized_for: str = "",
        examples: Examples | None = None,
    ) -> None:
        self.translation, self.target = translation, target
        self.pipeline, self.options, self.assumed = pipeline, options, assumed
        self.specialized_for = specialized_for
        """Says in words what this specialization assumes, and the user's program does not."""
        self.examples = Examples({}) if examples is None else examples
        ir = specialization.under(translation.ir, assumed)
        ir = replace(ir, target=target.name) if isinstance(ir, Module) else ir
        self.stages = Stages(passes.run(pipeline, ir, target, options), translation, target)
        if not isinstance(module := self.stages[-1].ir, Module):
            raise Error("The pipeline ends in graph IR. It needs lower_to_loops.")
        self.module = module
        self.captured = captured_at(self.stages[-1])
        self.emitted = codegen.emit(module, self.target)
        self.checked: Checked | None = None
        """The latest check."""
        self.steppers: WeakSet[Any] = WeakSet()
        """The widgets that show this program, which are told of each check."""

    def again(
        self, translation: Translation, assumed: specialization.Specialization, words: str
    ) -> Compilation:
        """A specialization: the same target, pipeline and options, under other assumptions."""
        same = self.target, self.pipeline, self.options
        return Compilation(translation, *same, assumed, words, self.examples)

    def with_config(self, config: Mapping[str, Any]) -> Compilation:
        options = replace(self.options, config=config, tune=False)
        same = self.translation, self.target, self.pipeline
        return Compilation(*same, options, self.assumed, self.specialized_for, self.examples)

    def check(self, call: Call, given: Sequence[Any], expected: Any = None) -> Report:
        """`call` is `given`, bound to the program's parameters."""
        translation = self.translation
        is_traced, on_host = isinstance(translation.ir, Graph), call.on_host()

        def expected_for(arrays: Mapping[str, Any]) -> Any:
            own = list(given)
            for position, slot in enumerate(translation.signature.filled_by(given).values()):
                if arrays is not on_host and isinstance(slot, Param):
                    own[position] = arrays[slot.name]
            return expected(*copy.deepcopy(translation.callee.unflattened(own)))

        report = simulator.check(
            [(stage.name, stage.ir) for stage in self.stages],
            on_host,
            call.scalars,
            self.target,
            reference=functools.partial(translation.reference, call) if is_traced else None,
            expected=expected_for if callable(expected) else expected,
            fixed=tuple(self.captured),
        )
        if is_traced and report.first_bad == "input" and translation.is_stale:
            raise Error(
                f"Something that {translation.ir.name} uses has changed since it was compiled, so "
                "the function is no longer this program's reference. Compile it again."
            )
        return report

    def record(self, report: Report, given: Mapping[str, Any], is_own: bool, expected: Any) -> None:
        """Arguments that the user checked with are those that the views use from then on."""
        if is_own and not _source.get():
            self.examples = Examples(given)
        source = _source.get() or ("your arrays" if is_own else "made-up data")
        expectation = None if expected is None else Expectation.of(expected, given)
        self.checked = Checked(report, source, expectation)
        for stepper in list(self.steppers):
            stepper.show_report()
