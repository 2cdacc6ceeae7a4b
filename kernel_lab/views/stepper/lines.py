"""The lines of a record, with what links them to each other and to the Python. See web/links.js."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from kernel_lab.errors import Origin
from kernel_lab.frontend.source import Listing
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import INDEX
from kernel_lab.ir.graph import Argument, Graph, Tensor
from kernel_lab.ir.listing import Line

Record = dict[str, Any]


class Tables:
    """Texts and origins, each sent once however many stages have it."""

    def __init__(self) -> None:
        self.texts: dict[str, int] = {}
        self._origins: dict[tuple[Origin, object], int] = {}
        self._nodes: dict[int, int] = {}
        self._parents: list[list[int]] = [[]]
        """For each node, by its number, the nodes that it was made from."""

    def rows(self, lines: Iterable[Line]) -> list[list[Any]]:
        return [
            [
                self.texts.setdefault(line.text, len(self.texts)),
                line.origin and self._origin(line.origin),
                line.node and self._node(line.node),
                line.node.name if isinstance(line.node, Tensor) else "",
                int(_is_scaffolding(line.node)),
            ]
            for line in lines
        ]

    def _node(self, node: k.Stmt | Tensor) -> int:
        if id(node) not in self._nodes:
            origin = node.origin
            is_marked = origin and origin.nodes == (id(node),)
            parents = (origin.parents if is_marked else origin.nodes) if origin else ()
            self._parents.append([self._nodes[it] for it in parents if it in self._nodes])
            self._nodes[id(node)] = len(self._nodes) + 1
        return self._nodes[id(node)]

    def _origin(self, origin: Origin) -> int:
        return self._origins.setdefault((origin, origin.callers), len(self._origins))

    def record(self) -> Record:
        origins = self._described_origins()
        return {"texts": list(self.texts), "origins": origins, "parents": self._parents}

    def _described_origins(self) -> list[Record]:
        users: dict[tuple[str, int], int] = {}

        def user(place: tuple[str, int]) -> int:
            return users.setdefault(place, len(users))

        def quoted(origin: Origin) -> Record:
            return {"place": origin.place, "text": origin.text.strip()}

        return [
            {
                **quoted(origin),
                "user": user((origin.file, origin.line)),
                "callers": list(map(user, origin.callers)),
                "template": origin.template and quoted(origin.template),
            }
            for origin, _ in self._origins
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
        others = {(o.file, o.line): Origin(o.file, o.line, o.text) for o, _ in self._origins}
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

    def cited_python(self) -> list[Record]:
        """Only the lines that the IR came from, where the function itself is not at hand."""
        cited = {
            (o.file, o.line): Origin(o.file, o.line, o.text) for o, _ in self._origins if o.text
        }
        margin = min((len(it.text) - len(it.text.lstrip()) for it in cited.values()), default=0)
        return [self._python_row(cited[place], margin, False) for place in sorted(cited)]

    def _python_row(self, origin: Origin, margin: int, prose: bool) -> Record:
        text = origin.text.removeprefix(" " * margin)
        return {"label": origin.line, "text": text, "origin": self._origin(origin), "prose": prose}


def _is_scaffolding(node: k.Stmt | Tensor | None) -> bool:
    """Whether a line only arranges the work: it loops, declares, guards, waits or indexes."""
    match node:
        case k.Let(var) | k.Assign(var):
            return var.dtype == INDEX
        case k.Grid() | k.For() | k.Forall() | k.While() | k.If() | k.Independent():
            return True
    return isinstance(node, k.Alloc | k.Alias | k.Barrier | k.Assert)
