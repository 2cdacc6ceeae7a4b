"""A program as the plain record that the stepper is built from. web/program.js reads it."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

from kernel_lab import runtime
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.driver.stage import PassError, Stage, python_of
from kernel_lab.errors import Error, Origin, unknown
from kernel_lab.frontend.source import Listing
from kernel_lab.ir import kernel as k
from kernel_lab.ir.graph import Argument, Graph, Tensor
from kernel_lab.ir.listing import Line
from kernel_lab.ir.traversal import bound_by
from kernel_lab.target import Target
from kernel_lab.views.subject import (
    Subject,
    lines_of,
    milliseconds,
    require_program,
)

Record = dict[str, Any]
LANGUAGES = {"cuda": ("cuda", "CUDA"), "webgpu": ("wgsl", "WGSL")}


def describe(subject: Subject, stage: int | str | None = None, tab: str = "diff") -> Record:
    """Everything that a step needs. `stage` and `tab` say where the stepper opens."""
    failed = isinstance(subject, PassError)
    listing = python_of((subject if failed else require_program(subject)).stages)
    stages, tables = list(subject.stages), _Tables()
    tabs = ["diff", *["graph"] * isinstance(stages[0].ir, Graph)]
    record: Record = {
        "name": stages[0].ir.name,
        "stages": [_stage(it, position, tables) for position, it in enumerate(stages)],
    }
    if isinstance(subject, Program):
        compiled = compilation_of(subject)
        target = compiled.target
        language, title = LANGUAGES[target.kind]
        tabs += ["threads", "shared", "traffic", "source", *["ptx", "sass"] * (language == "cuda")]
        record |= {"name": subject.name, "target": str(target), "runsOn": _runs_on(target)}
        record |= {
            "sourceName": title,
            "checkable": True,
            "specializedFor": compiled.specialized_for,
        }
        record["source"] = {"language": language, "lines": tables.rows(compiled.emitted.lines)}
    else:
        record["failure"] = str(subject)
    if tab not in tabs:
        raise unknown("tab", tab, tabs)
    start = {"stage": _position(stages, stage, failed), "tab": tab}
    record |= {"tabs": tabs, "start": start, "python": tables.python(listing, stages[0].ir)}
    return record | {"texts": list(tables.texts), "origins": tables.origins()}


def describe_report(subject: Subject) -> Record | None:
    """The outcome of a program's latest check, if it has had one."""
    if not isinstance(subject, Program) or (report := compilation_of(subject).report) is None:
        return None
    # A pass that runs twice has one name, so a finding's stage is told by the verdicts.
    bad = report.verdicts.index("bad") if "bad" in report.verdicts else 0
    # With a remark, the lines are those of a specialization, and cannot be lit in this program.
    findings = [
        {
            "message": finding.message,
            "stage": bad,
            "lines": [] if report.remark else list(finding.lines),
        }
        for finding in report.findings
    ]
    ran = sum(verdict == "ok" for verdict in report.verdicts)
    said = f"{ran} stages ran with no finding" if report.ok else repr(report).partition("\n")[0]
    return {"ok": report.ok, "summary": said, "verdicts": report.verdicts, "findings": findings}


def _runs_on(target: Target) -> str:
    device = runtime.default_device(target)
    if device is None:
        return "runs in the simulator: there is no device for it here"
    return f"runs on {device.name}" + (", a software adapter" if device.software else "")


def _position(stages: Sequence[Stage], wanted: int | str | None, failed: bool) -> int:
    if wanted is None:
        changed = (at for at, stage in enumerate(stages) if at and stage.changed)
        return len(stages) - 1 if failed else next(changed, 0)
    positions = {stage.name: at for at, stage in enumerate(stages)}
    if isinstance(wanted, int):
        if not -len(stages) <= wanted < len(stages):
            raise Error(f"There is no stage {wanted}: this program has {len(stages)}.")
        return wanted % len(stages)
    if not isinstance(wanted, str) or wanted not in positions:
        raise unknown("stage", wanted, positions)
    return positions[wanted]


def _stage(stage: Stage, position: int, tables: _Tables) -> Record:
    return {
        "name": stage.name,
        "doc": inspect.cleandoc(stage.doc or ""),
        "notes": list(stage.notes),
        "time": milliseconds(stage.seconds) if position else "",
        "changed": stage.changed,
        "language": "graph" if isinstance(stage.ir, Graph) else "python",
        "tensors": names_in(stage.ir) if isinstance(stage.ir, Graph) else None,
        "lines": tables.rows(lines_of(stage)) if stage.changed or not position else None,
    }


def names_in(graph: Graph) -> list[str]:
    """A failed pass may have left anything among the tensors."""
    return [tensor.name for tensor in graph.tensors if isinstance(tensor, Tensor)]


class _Tables:
    """Texts and origins, each sent once however many stages have it."""

    def __init__(self) -> None:
        self.texts: dict[str, int] = {}
        self._origins: dict[Origin, int] = {}
        self._nodes: dict[int, int] = {}

    def rows(self, lines: Iterable[Line]) -> list[list[Any]]:
        return [
            [
                self.texts.setdefault(line.text, len(self.texts)),
                line.origin and self._origin(line.origin),
                line.node and self._nodes.setdefault(id(line.node), len(self._nodes) + 1),
                _defined(line.node),
            ]
            for line in lines
        ]

    def _origin(self, origin: Origin) -> int:
        return self._origins.setdefault(origin, len(self._origins))

    def origins(self) -> list[Record]:
        users: dict[tuple[str, int], int] = {}

        def quoted(origin: Origin) -> Record:
            return {"place": origin.place, "text": origin.text.strip()}

        return [
            {
                **quoted(origin),
                "user": users.setdefault((origin.file, origin.line), len(users)),
                "template": origin.template and quoted(origin.template),
            }
            for origin in self._origins
        ]

    def python(self, listing: Listing | None, ir: Graph | k.Module) -> list[Record]:
        """The user's function, and then the lines of any function that it calls."""
        if listing is None:
            return []
        own = [listing.origin(listing.first_line + at) for at in range(len(listing.lines))]
        shown = {(origin.file, origin.line) for origin in own}
        # An argument comes from the line that called `compile`, which is no part of the program.
        arguments = (
            (t for t in ir.tensors if isinstance(t, Argument)) if isinstance(ir, Graph) else ()
        )
        shown |= {(t.origin.file, t.origin.line) for t in arguments if t.origin}
        others = {(o.file, o.line): Origin(o.file, o.line, o.text) for o in self._origins}
        margin = len(own[0].text) - len(own[0].text.lstrip())
        rows, in_docstring = [], False
        for origin in own:
            quotes = origin.text.count('"""')
            rows.append(self._python_row(origin, margin, in_docstring or quotes > 0))
            in_docstring ^= quotes % 2 == 1
        file = None
        for place in sorted(others.keys() - shown):
            if place[0] != file:
                file = place[0]
                rows.append({"label": "", "text": f"# elsewhere, in {PurePath(file).name}"})
            rows.append(self._python_row(others[place], 0, False))
        return rows

    def _python_row(self, origin: Origin, margin: int, prose: bool) -> Record:
        text = origin.text.removeprefix(" " * margin)
        return {"label": origin.line, "text": text, "origin": self._origin(origin), "prose": prose}


def _defined(node: k.Stmt | Tensor | None) -> str:
    """The name that a line gives a value to, which outlives the passes that rewrite the line."""
    match node:
        case Tensor():
            return node.name
        case k.Assign(target):
            return target.name
        case k.Store(buffer) | k.Move(buffer) | k.Alloc(buffer) | k.Alias(buffer):
            return buffer.name
        case k.Stmt():
            return ", ".join(var.name for var in bound_by(node))
    return ""
