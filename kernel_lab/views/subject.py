"""What all views ask of their subject: a program, or a compilation that failed."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kernel_lab.analysis.launches import Launch, plan
from kernel_lab.driver.configs import in_words
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.driver.stage import PassError, Stage
from kernel_lab.errors import Error
from kernel_lab.ir.graph import Accumulate, Graph
from kernel_lab.ir.kernel import Module
from kernel_lab.ir.listing import Line
from kernel_lab.passes.context import Options
from kernel_lab.passes.pipeline import Pipeline
from kernel_lab.support.formatting import name_of

Subject = Program | PassError

# A new axis renumbers all later ones. That does not count as a change to their lines.
_AXIS_NUMBER = re.compile(r"(?<=\bi[A-Z])\d+(?=\{)")


def require_program(subject: object) -> Program:
    if not isinstance(subject, Program):
        raise Error(f"Expected what kl.compile returns, and got a {type(subject).__name__}.")
    return subject


def for_call(subject: object, args: Sequence[Any]) -> Program:
    """The program that runs for these arguments, or without any the program itself."""
    program = require_program(subject)
    if any(isinstance(arg, Program) for arg in args):
        raise Error("This shows one program, for its arguments. To see two, call kl.diff(a, b).")
    return program.specialize(*args) if args else program


def kernel_stage(program: Program, name: str) -> Stage:
    """The stage after a kernel pass, or the last stage if that pass is not in the pipeline."""
    stages = list(program.stages)
    return next((s for s in stages if s.name == name and isinstance(s.ir, Module)), stages[-1])


def first_launches(program: Program, stage: Stage, scalars: Mapping[str, Any]) -> dict[int, Launch]:
    """The first launch of each grid, by the grid's number."""
    assert isinstance(stage.ir, Module)
    launches: dict[int, Launch] = {}
    for launch in plan(stage.ir, scalars, compilation_of(program).target).launches:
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


def changed_lines(before: Stage | None, after: Stage) -> str:
    """How many lines were added and removed, as in "+3 -1"."""
    old, new = (
        [_AXIS_NUMBER.sub("", line.text.strip()) for line in (lines_of(stage) if stage else ())]
        for stage in (before, after)
    )
    kept = sum(
        block.size for block in difflib.SequenceMatcher(None, old, new).get_matching_blocks()
    )
    return f"+{len(new) - kept} -{len(old) - kept}"


def summary(subject: Subject) -> str:
    """The pass list as plain text, for terminals."""
    stages = list(subject.stages)
    rows = [title_of(subject) if isinstance(subject, Program) else str(subject)]
    width = max((len(stage.name) for stage in stages), default=0)
    for before, stage in zip([None, *stages], stages, strict=False):
        change = changed_lines(before, stage) if stage.changed or not before else "unchanged"
        time = milliseconds(stage.seconds) if before else ""
        rows.append(f"  {stage.name:{width}}  {change:>11}  {time:>7}".rstrip())
        rows += [f"      {note}" for note in stage.notes[:3]]
        if len(stage.notes) > 3:
            rows.append(f"      and {len(stage.notes) - 3} more in its notes")
    return "\n".join(rows)


def choices_of(program: Program) -> list[str]:
    """The options and the passes in which it departs from the default."""
    compiled, usual = compilation_of(program), Pipeline.default().names
    options = (item for item in vars(compiled.options).items() if item[0] != "config")
    words = [f"{k}={name_of(v)}" for k, v in options if v != getattr(Options, k)]
    words += [in_words(compiled.options.config)] if compiled.options.config else []
    words += [f"no {name}" for name in usual if name not in compiled.pipeline.names]
    words += [f"with {name}" for name in compiled.pipeline.names if name not in usual]
    return list(dict.fromkeys(words))


def compiled_for(program: Program) -> list[str]:
    """The target, and then the facts that the program is specialized for, if there are any."""
    compiled = compilation_of(program)
    facts = compiled.specialized_for
    return [str(compiled.target), *([f"specialized for {facts}"] if facts else [])]


def title_of(program: Program) -> str:
    return f"{program.name}, for {', '.join(compiled_for(program))}"


def strategies_of(stages: Iterable[Stage]) -> str:
    """The strategies that were chosen for a program's scans."""
    graphs = [stage.ir for stage in stages if isinstance(stage.ir, Graph)]
    if not graphs:
        return ""
    scans = (t for t in graphs[-1].tensors if isinstance(t, Accumulate) and t.kernel is not None)
    return " + ".join(dict.fromkeys(graphs[-1].kernels[t.kernel or 0].strategy for t in scans))
