"""The stages of a compilation, each of which can be read, drawn and run."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, overload

from kernel_lab import simulator
from kernel_lab.analysis import work
from kernel_lab.driver import specialization
from kernel_lab.driver.arguments import Call
from kernel_lab.driver.sample_inputs import example_arguments
from kernel_lab.driver.translation import Translation
from kernel_lab.errors import Error, unknown
from kernel_lab.frontend.source import at_the_users_line
from kernel_lab.ir.graph import Graph
from kernel_lab.ir.graph_printer import graph_lines
from kernel_lab.ir.kernel import Module
from kernel_lab.ir.kernel_printer import module_lines
from kernel_lab.ir.listing import Line
from kernel_lab.passes.pipeline import PassFailure, Record, captured_arrays, have_equal_values
from kernel_lab.support import display
from kernel_lab.target import Target


class Stage:
    """The IR after one pass. It is printed only when someone looks."""

    def __init__(
        self, record: Record, previous: Stage | None, translation: Translation, target: Target
    ) -> None:
        self.name, self.ir = record.name, record.ir
        self.doc, self.notes, self.seconds = record.doc, list(record.notes), record.seconds
        self._previous, self._translation, self._target = previous, translation, target

    def __repr__(self) -> str:
        return f"<stage {self.name}: {'changed' if self.changed else 'unchanged'}>"

    def __str__(self) -> str:
        return self.text

    @cached_property
    def lines(self) -> list[Line]:
        """The text, line by line, with the node that each line shows."""
        if self._previous and self._previous.ir is self.ir:
            return self._previous.lines
        return graph_lines(self.ir) if isinstance(self.ir, Graph) else module_lines(self.ir)

    @cached_property
    def text(self) -> str:
        return "".join(f"{line.text}\n" for line in self.lines)

    @cached_property
    def changed(self) -> bool:
        before = self._previous
        if before is None or before.ir is self.ir:
            return False
        try:
            return before.text != self.text or not have_equal_values(before.ir, self.ir)
        except (TypeError, AttributeError, LookupError):
            return True  # A pass can leave IR so ill-formed that it does not print.

    @at_the_users_line
    def run(self, *args: Any) -> Any:
        """Run this stage in the simulator."""
        return simulate(self.ir, self._bind(args), self._translation, self._target)

    @at_the_users_line
    def profile(self, *args: Any) -> simulator.Profile:
        """Count what this stage moves, in the simulator."""
        if isinstance(self.ir, Graph):
            raise Error(f"{self.name} is graph IR, with no accesses yet. Profile a later stage.")
        call = self._bind(args or example_arguments(self._translation))
        work.check_simulated(self._translation.ir, call.scalars)
        return simulator.profile(self.ir, call.on_host(), call.scalars, self._target)

    def domains(self, mode: str = "exact") -> Any:
        """The graph of this stage's iter domains: `exact`, `broadcast` or `loop`."""
        if not isinstance(self.ir, Graph):
            raise Error(f"{self.name} is kernel IR. Only graph IR has iter domains.")
        return display.views.domain_graph(self.ir, mode)

    def _bind(self, args: Sequence[Any]) -> Call:
        call = self._translation.signature.bind(args)
        if isinstance(self.ir, Graph) and not specialization.hold(self.ir, call.scalars):
            assumed = ", ".join(map(str, self.ir.facts))
            raise Error(f"This stage assumes {assumed}. Take it from prog.specialize(*args).")
        call.arrays.update(captured_at(self))
        return call


def captured_at(stage: Stage) -> dict[str, Any]:
    """The captured arrays, as the last graph up to this stage has them. A pass may change them."""
    while isinstance(stage.ir, Module) and stage._previous:
        stage = stage._previous
    return captured_arrays(stage.ir)


def kernel_stage(stages: Stages, wanted: Stage | str | int | None) -> tuple[str, Module]:
    """The name and the IR of a stage that has threads. By default it is the first."""
    first = next(stage for stage in stages if isinstance(stage.ir, Module))
    if isinstance(wanted, Stage):  # The stage may belong to another specialization.
        stage = wanted if wanted in stages else stages[wanted.name]
    elif isinstance(wanted, str) or wanted in range(-len(stages), len(stages)):
        stage = stages[wanted if isinstance(wanted, str) else int(wanted or 0)]
    elif wanted is None:
        stage = first
    else:
        raise Error(f"stage= is a pass's name, or a position among the {len(stages)} stages.")
    if not isinstance(stage.ir, Module):
        raise Error(f"{stage.name} is graph IR, with no threads yet. Take {first.name} or later.")
    return stage.name, stage.ir


def translation_of(stages: Stages) -> Translation:
    return stages[0]._translation


def simulate(ir: Graph | Module, call: Call, translation: Translation, target: Target) -> Any:
    work.check_simulated(translation.ir, call.scalars)
    results = simulator.run(ir, call.on_host(), call.scalars, target)
    if isinstance(ir, Graph):
        return translation.deliver(call, {f"result {n}": array for n, array in enumerate(results)})
    names = (param.name for param in ir.arrays if param.role != "In")
    return translation.deliver(call, dict(zip(names, results, strict=True)))


class Stages(Sequence[Stage]):
    """By position, or by a pass's name. The name of a repeated pass means its last run."""

    def __init__(self, records: Iterable[Record], translation: Translation, target: Target) -> None:
        self._stages: list[Stage] = []
        try:
            for record in records:
                previous = self._stages[-1] if self._stages else None
                self._stages.append(Stage(record, previous, translation, target))
        except PassFailure as failure:
            raise PassError(failure, self) from failure.__cause__

    def __len__(self) -> int:
        return len(self._stages)

    def __contains__(self, wanted: object) -> bool:
        return any(wanted is stage or wanted == stage.name for stage in self._stages)

    def __repr__(self) -> str:
        return f"<stages: {', '.join(stage.name for stage in self)}>"

    @overload
    def __getitem__(self, key: int | str) -> Stage: ...
    @overload
    def __getitem__(self, key: slice) -> list[Stage]: ...
    def __getitem__(self, key: int | str | slice) -> Stage | list[Stage]:
        if not isinstance(key, str):
            return self._stages[key]
        by_name = {stage.name: stage for stage in self._stages}
        if key not in by_name:
            raise unknown("stage", key, by_name)
        return by_name[key]


class PassError(Error):
    """A pass raised, or left ill-formed IR. The stages so far can still be stepped through."""

    is_public = True

    def __init__(self, failure: PassFailure, stages: Stages) -> None:
        super().__init__(failure.cause, failure.origin)
        self.pass_name, self.stages = failure.name, stages
        self._was_shown = False

    def __repr__(self) -> str:
        return str(display.views.summary(self))

    def _render_traceback_(self) -> list[str]:
        """IPython asks for this when the error is not caught, and it asks twice."""
        if not self._was_shown:
            sys.modules["IPython.display"].display(self)
        self._was_shown = True
        return [f"PassError: {self}"]

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return display.views.show(self)._repr_mimebundle_(**options)
