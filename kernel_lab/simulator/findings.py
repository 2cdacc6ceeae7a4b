"""What the checker finds, and how it says so."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from kernel_lab.errors import Error, Origin
from kernel_lab.ir.graph import Graph, Tensor
from kernel_lab.ir.graph_printer import graph_lines
from kernel_lab.ir.kernel import Module, Stmt
from kernel_lab.ir.kernel_printer import module_lines
from kernel_lab.ir.listing import Line
from kernel_lab.support import html
from kernel_lab.support.formatting import counted

Kind = Literal[
    "mismatch",
    "race",
    "out_of_bounds",
    "uninitialized",
    "misaligned",
    "divergent_barrier",
    "no_progress",
    "overflow",
    "assertion",
]
Verdict = Literal["ok", "unchanged", "bad", "not run"]
Node = Stmt | Tensor
Row = tuple[str, Node | None]
"""Something that happened, and the statement or tensor where it did."""

_QUOTE_WIDTH = 120


class Party(NamedTuple):
    """An access that a finding is about: one of a race's two, or the only one."""

    launch: int
    block: int
    """The block's number in the grid, counted in row-major order."""
    thread: int
    line: int
    buffer: str
    element: int
    """The element's position in row-major order, or -1 if it lies outside the buffer."""
    writes: bool


@dataclass(frozen=True, repr=False)
class Finding:
    kind: Kind
    message: str
    stage: str
    lines: tuple[int, ...] = ()
    """The IR lines of the stage's text that it is about, counted from 1."""
    origins: tuple[Origin, ...] = ()
    parties: tuple[Party, ...] = ()
    culprit: Party | None = None
    """The access that went out of bounds, or the store of a wrong element."""

    def __repr__(self) -> str:
        return self.message

    def for_want_of(self, name: str) -> Finding:
        """Blame a pass that did not run, and not the stage whose lines are cited."""
        message = self.message.replace(f" in stage '{self.stage}'", f" without {name}", 1)
        return replace(self, message=message)


class Fault(Error):
    """A finding after which a run cannot go on."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class Listing:
    """The printed text of one stage, for findings to point into."""

    def __init__(self, stage: str, ir: Graph | Module) -> None:
        """The IR is not printed until a line is asked for, which in most runs is never."""
        self.stage, self._ir = stage, ir
        self._places: dict[int, Node] = {}

    @cached_property
    def _lines(self) -> list[Line]:
        return graph_lines(self._ir) if isinstance(self._ir, Graph) else module_lines(self._ir)

    @cached_property
    def _numbers(self) -> dict[int, int]:
        return {id(line.node): n for n, line in reversed(list(enumerate(self._lines, 1)))}

    def printed(self, node: Node) -> Node:
        """The node on whose line this one stands."""
        return self._places.get(id(node), node)

    def number(self, node: Node) -> int:
        return self._numbers[id(self.printed(node))]

    def node_at(self, number: int) -> Node | None:
        return self._lines[number - 1].node

    def text(self, node: Node) -> str:
        return self._lines[self.number(node) - 1].text.strip()

    def place(self, node: Node, at: Node) -> None:
        """Let a node that is not printed stand on the line of one that is."""
        self._places[id(node)] = at

    def finding(self, kind: Kind, subject: str, rows: Sequence[Row], advice: str) -> Finding:
        """Say what happened, on which lines of Python and of IR, and what to do."""
        nodes = {self.number(node): node for _, node in rows if node}
        stage = f" in stage '{self.stage}'" if self.stage else ""
        text = [f"{kind}{stage}, {subject}"]
        text += _columns([[event, *_python(node.origin if node else None)] for event, node in rows])
        text += _columns(
            [[f"IR line {n}", shortened(self.text(node))] for n, node in nodes.items()]
        )
        origins = dict.fromkeys(node.origin for node in nodes.values() if node.origin)
        return Finding(kind, "\n".join([*text, advice]), self.stage, tuple(nodes), tuple(origins))

    def fault(self, kind: Kind, subject: str, rows: Sequence[Row], advice: str) -> Fault:
        return Fault(self.finding(kind, subject, rows, advice))


def element(name: str, index: Sequence[Any], flat: bool = False) -> str:
    return f"{name}{'.flat' if flat else ''}[{', '.join(str(int(i)) for i in index) or '()'}]"


def _python(origin: Origin | None) -> list[str]:
    if origin is None:
        return ["", ""]
    template = f" (from {origin.template.place})" if origin.template else ""
    return [shortened(origin.text.strip()), origin.place + template]


def shortened(text: str) -> str:
    return text if len(text) <= _QUOTE_WIDTH else f"{text[: _QUOTE_WIDTH - 3]}..."


def _columns(rows: list[list[str]]) -> list[str]:
    """A row that has only its first cell does not widen the others."""
    full = [row for row in rows if row[1]] or rows
    widths = [max(map(len, column)) for column in zip(*full, strict=True)]
    return [f"  {'    '.join(map(str.ljust, row, widths))}".rstrip() for row in rows]


@dataclass(frozen=True, repr=False)
class Report:
    """What `check` found. It is true if every stage is right."""

    stages: tuple[str, ...]
    verdicts: tuple[Verdict, ...]
    findings: list[Finding] = field(default_factory=list)
    notes: tuple[str, ...] = ()
    """What the values were compared with, and anything that could not be compared."""
    caveat: str = ""
    """Why the results may be of no use, though no stage is at fault."""
    remark: str = ""
    """Which program was checked, if that is not the one whose `check` was called."""
    missing: str = ""
    """The pass whose absence from the pipeline explains the findings."""
    judge: str = ""
    """What the input stage's results were compared with, if anything."""

    def with_remark(self, remark: str) -> Report:
        findings = [replace(it, message=f"{it.message}\n{remark}") for it in self.findings]
        return replace(self, findings=findings, remark=remark)

    @property
    def ok(self) -> bool:
        return not self.findings

    @property
    def first_bad(self) -> str | None:
        return self.missing or self.findings[0].stage if self.findings else None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if self.ok:
            return "\n".join([self._headline(), *self.notes])
        return "\n\n".join([self._headline(), *(finding.message for finding in self.findings)])

    def _repr_html_(self) -> str:
        findings = [(finding.kind, html.Code(finding.message)) for finding in self.findings]
        stages = html.table(("stage", "verdict"), zip(self.stages, self.verdicts, strict=True))
        return html.fragment(
            [
                *map(html.paragraph, [self._headline(), *(self.notes if self.ok else ())]),
                html.table(("finding", ""), findings) if findings else "",
                html.folded("Each stage", stages),
            ]
        )

    def _headline(self) -> str:
        if self.ok:
            unchanged = self.verdicts.count("unchanged")
            rest = f"; the other {unchanged} changed nothing" if unchanged else ""
            verdict = f"Warning: {self.caveat}\n" if self.caveat else "ok: "
            return (
                f"{verdict}{counted(self.verdicts.count('ok'), 'stage')} ran with no finding{rest}."
            )
        if self.missing:
            return f"The pipeline lacks {self.missing}. No pass that ran is at fault."
        before = self.verdicts.index("bad")
        good = f", after {counted(before, 'stage')} with no finding" if before else ""
        return f"The first bad stage is '{self.first_bad}'{good}."
