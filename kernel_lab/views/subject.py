"""What the views need to know of a program, or of a compilation that failed."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping, MutableSet, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard

from kernel_lab.analysis.launches import Launch, plan
from kernel_lab.errors import Error
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.graph import Graph
from kernel_lab.ir.kernel import Module
from kernel_lab.ir.listing import Line
from kernel_lab.target import Target

if TYPE_CHECKING:
    from kernel_lab.codegen import Source
    from kernel_lab.frontend.source import Listing
    from kernel_lab.runtime import Resources
    from kernel_lab.simulator import Profile, Report

# Numbers shift when any axis before them is added, which is no change to their line.
_AXIS_NUMBER = re.compile(r"(?<=\bi[A-Z])\d+(?=\{)")


class Stage(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def ir(self) -> Graph | Module: ...
    @property
    def lines(self) -> Sequence[Line]: ...
    @property
    def changed(self) -> bool: ...
    @property
    def notes(self) -> Sequence[str]: ...
    @property
    def doc(self) -> str: ...
    @property
    def seconds(self) -> float: ...
    def profile(self, *args: Any) -> Profile: ...


class Failure(Protocol):
    @property
    def pass_name(self) -> str: ...
    @property
    def stages(self) -> Iterable[Stage]: ...
    @property
    def _python(self) -> Listing | None: ...


class Program(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def stages(self) -> Iterable[Stage]: ...
    @property
    def _target(self) -> Target: ...
    @property
    def _emitted(self) -> Source: ...
    @property
    def _report(self) -> Report | None: ...
    @property
    def _steppers(self) -> MutableSet[Any]: ...
    @property
    def _python(self) -> Listing | None: ...
    def _bind(self, args: Sequence[Any]) -> tuple[Mapping[str, Array], Mapping[str, Any]]: ...
    def _example_arguments(self) -> Sequence[Any]: ...
    def _example_scalars(self) -> Mapping[str, Any]: ...
    def check(self, *args: Any) -> Report: ...
    def resources(self) -> Sequence[Resources]: ...


Subject = Program | Failure


def is_program(subject: object) -> TypeGuard[Program]:
    return hasattr(type(subject), "resources") and hasattr(subject, "stages")


def is_failure(subject: object) -> TypeGuard[Failure]:
    return hasattr(subject, "pass_name")


def require_program(subject: object) -> Program:
    if not is_program(subject):
        raise Error(f"Expected what kl.compile returns, and got a {type(subject).__name__}.")
    return subject


def sizes(program: Program, args: Sequence[Any]) -> Mapping[str, Any]:
    """The extents and scalars of a call, or of a small example."""
    return program._bind(args)[1] if args else program._example_scalars()


def kernel_stage(program: Program, name: str) -> Stage:
    """The stage after a kernel pass, or the last stage if that pass is not in the pipeline."""
    stages = list(program.stages)
    return next((s for s in stages if s.name == name and isinstance(s.ir, Module)), stages[-1])


def first_launches(program: Program, stage: Stage, scalars: Mapping[str, Any]) -> dict[int, Launch]:
    """The first launch of each grid, by the grid's number."""
    assert isinstance(stage.ir, Module)
    launches: dict[int, Launch] = {}
    for launch in plan(stage.ir, scalars, program._target).launches:
        launches.setdefault(launch.number, launch)
    return launches


def lines_of(stage: Stage) -> Sequence[Line]:
    """A stage that a pass left ill-formed may not even print."""
    try:
        return stage.lines
    except Exception as error:
        return [Line(f"# This stage cannot be printed: {type(error).__name__}: {error}")]


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{int(seconds < 0.00095)}f} ms"


def summary(subject: Subject) -> str:
    """The pass list as plain text, for terminals and for viewers without widgets."""
    stages = list(subject.stages)
    rows = [f"{subject.name}, for {subject._target}" if is_program(subject) else str(subject)]
    width = max((len(stage.name) for stage in stages), default=0)
    before: list[str] = []
    for position, stage in enumerate(stages):
        change = "unchanged"
        if stage.changed or not position:
            after = [_AXIS_NUMBER.sub("", line.text.strip()) for line in lines_of(stage)]
            blocks = difflib.SequenceMatcher(None, before, after).get_matching_blocks()
            kept = sum(block.size for block in blocks)
            change, before = f"+{len(after) - kept} -{len(before) - kept}", after
        time = milliseconds(stage.seconds) if position else ""
        rows.append(f"  {stage.name:{width}}  {change:>11}  {time:>7}".rstrip())
        rows += [f"      {note}" for note in stage.notes[:3]]
        if len(stage.notes) > 3:
            rows.append(f"      and {len(stage.notes) - 3} more in its notes")
    return "\n".join(rows)
