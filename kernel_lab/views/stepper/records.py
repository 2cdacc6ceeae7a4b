"""A program as the plain record that the stepper is built from. web/program.js reads it."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from typing import TypeVar

from kernel_lab import runtime
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.driver.stage import PassError, Stage, translation_of
from kernel_lab.errors import Error, unknown
from kernel_lab.ir.graph import Graph, Tensor
from kernel_lab.target import Target
from kernel_lab.views.difference import Difference
from kernel_lab.views.pictures.tensor_cores import pictures_of
from kernel_lab.views.stepper.lines import Record, Tables
from kernel_lab.views.stepper.verdicts import describe_check, latest_check
from kernel_lab.views.subject import (
    Subject,
    compiled_for,
    lines_of,
    milliseconds,
    require_program,
)

T = TypeVar("T")
Shown = Subject | Difference
LANGUAGES = {"cuda": ("cuda", "CUDA"), "webgpu": ("wgsl", "WGSL")}
LEVELS = {
    "lower_to_loops": "block level",
    "lower_tile_ops": "warp level",
    "lower_warp_scans": "thread level",
}
"""The pass whose result is the first stage of each level."""
_LAYOUTS = (
    "A fragment's `layout=` says which thread holds each element. It writes each axis's index as "
    "digits: in `T32 U4`, one of 32 threads, and then one of that thread's 4 registers."
)


def describe(subject: Shown, stage: int | str | None = None, tab: str = "diff") -> Record:
    """Everything that a step needs. `stage` and `tab` say where the stepper opens."""
    tables = Tables()
    if isinstance(subject, Difference):
        record, stages = _difference(subject, tables), subject.b.stages
    else:
        stages = (subject if isinstance(subject, PassError) else require_program(subject)).stages
        record = _compilation(subject, tables)
    if tab not in record["tabs"]:
        raise unknown("tab", tab, record["tabs"])
    level = "graph" if isinstance(stages[0].ir, Graph) else "block level"
    for entry in record["stages"]:
        entry["level"] = level = LEVELS.get(entry["name"], level)
    report = describe_check(latest_check(subject))
    record["start"] = {"stage": _start(record, stage, report), "tab": tab}
    record["python"] = tables.python(translation_of(stages).python, stages[0].ir)
    return record | tables.record()


def _compilation(subject: Subject, tables: Tables) -> Record:
    stages = list(subject.stages)
    tabs = ["diff", *(["graph"] if isinstance(stages[0].ir, Graph) else [])]
    record = {
        "name": stages[0].ir.name,
        "stages": [_stage(stage, before, tables) for before, stage in _with_previous(stages)],
    }
    if isinstance(subject, PassError):
        return record | {"tabs": tabs, "failure": str(subject)}
    compiled = compilation_of(subject)
    tabs += ["threads", "shared", *(["cores"] if pictures_of(subject) else [])]
    tabs += ["traffic", "values", "source"]
    return record | {
        "tabs": tabs + (["ptx", "sass"] if compiled.target.kind == "cuda" else []) + ["run"],
        "badges": compiled_for(subject),
        "remark": _runs_on(compiled.target),
        "checkable": True,
        "specializedFor": compiled.specialized_for,
        "source": _source(subject, tables),
    }


def _difference(both: Difference, tables: Tables) -> Record:
    """The record of `b`, in which each stage is set against `a`'s and not against the last."""
    stages, sides = [], {"a": both.a, "b": both.b}
    for before, pair in _with_previous(both.stages):
        a = _stage(pair.a, before.a if before else None, tables)
        b = _stage(pair.b, before.b if before else None, tables)
        own = a if pair.only_in == "a" else b
        about = {"name": pair.name, "doc": own["doc"], "notes": pair.notes, "time": ""}
        stages.append(b | about | {"changed": pair.differs, "onlyIn": pair.only_in, "rival": a})
    traits = {side: compiled_for(it) + both.traits(it) for side, it in sides.items()}
    return {
        "name": " and ".join(dict.fromkeys([both.a.name, both.b.name])),
        "stages": stages,
        "tabs": ["diff", "profiles", "source"],
        "badges": [f"{side}: {', '.join(words)}" for side, words in traits.items()],
        "source": _source(both.b, tables),
        "rivalSource": _source(both.a, tables),
    }


def _with_previous(items: Sequence[T]) -> Iterable[tuple[T | None, T]]:
    return zip([None, *items], items, strict=False)


def _source(program: Program, tables: Tables) -> Record:
    compiled = compilation_of(program)
    language, title = LANGUAGES[compiled.target.kind]
    return {"title": title, "language": language, "lines": tables.rows(compiled.emitted.lines)}


def _runs_on(target: Target) -> str:
    device = runtime.default_device(target)
    if device is None:
        return "runs in the simulator: there is no device for it here"
    return f"runs on {device.name}" + (", a software adapter" if device.software else "")


def _start(record: Record, wanted: int | str | None, report: Record | None) -> int:
    """The stage that was asked for, or else the one that went wrong, or else the first change."""
    stages = record["stages"]
    if wanted is None:
        if "failure" in record:
            return len(stages) - 1
        if report and not report["ok"]:
            return int(report["findings"][0]["stage"])
        return next((at for at, stage in enumerate(stages) if stage["changed"]), 0)
    positions = {stage["name"]: at for at, stage in enumerate(stages)}
    if isinstance(wanted, int):
        if not -len(stages) <= wanted < len(stages):
            raise Error(f"There is no stage {wanted}: this program has {len(stages)}.")
        return wanted % len(stages)
    if not isinstance(wanted, str) or wanted not in positions:
        raise unknown("stage", wanted, positions)
    return positions[wanted]


def _stage(stage: Stage, before: Stage | None, tables: Tables) -> Record:
    is_new = before is None or (stage is not before and stage.changed)
    # Even IR that prints as before may have new nodes, through which later ones descend.
    rows = tables.rows(lines_of(stage)) if not before or stage.ir is not before.ir else None
    has_first_layout = is_new and _has_layout(stage) and not (before and _has_layout(before))
    return {
        "name": stage.name,
        "doc": inspect.cleandoc(stage.doc or ""),
        "notes": [*stage.notes, *([_LAYOUTS] if has_first_layout else [])],
        "time": milliseconds(stage.seconds) if before else "",
        "changed": stage.changed,
        "language": "graph" if isinstance(stage.ir, Graph) else "python",
        "tensors": names_in(stage.ir) if isinstance(stage.ir, Graph) else None,
        "lines": rows if is_new else None,
    }


def _has_layout(stage: Stage) -> bool:
    return any("layout=(" in line.text for line in lines_of(stage))


def names_in(graph: Graph) -> list[str]:
    """A failed pass may have left anything among the tensors."""
    return [tensor.name for tensor in graph.tensors if isinstance(tensor, Tensor)]
