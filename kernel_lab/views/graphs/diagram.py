"""Graphs: described in DOT, and laid out by graphviz when someone looks."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from typing import Any

from kernel_lab.errors import Error
from kernel_lab.views.drawing import CHARACTER, GREY, INK, Detail, Drawing, svg_document
from kernel_lab.views.graphs.layout import lay_out
from kernel_lab.views.graphs.packing import Outline
from kernel_lab.views.stepper.assets import embedded

FONT_SIZE = 11
# Layout time grows faster than the graph, and nobody can read one this large.
MAX_NODES = 600
# DOT has no `currentColor`, so this stands for it until the SVG is there.
_INK = "#010101"
_SETTINGS = f"""\
  graph [bgcolor=transparent, ranksep=0.17, nodesep=0.14, pad=0.05, nslimit=20, newrank=true,
    fontname=Courier, fontsize={FONT_SIZE}, fontcolor="{_INK}", labeljust=l]
  node [shape=box, style="rounded,filled", margin=0, fontname=Courier, fontsize={FONT_SIZE},
    fontcolor="{_INK}"]
  edge [color="{GREY}", arrowsize=0.5]"""


class Diagram(Drawing):
    """A graph, with its description in `dot` and its picture in `svg`."""

    def __init__(self, name: str, caption: str) -> None:
        super().__init__(name, caption, "")
        self.legend: dict[str, str] = {}
        self.details: dict[str, Detail] = {}
        self._statements: list[str] = []
        self._outline = Outline()
        self._cluster: int | None = None
        self._has_changes = False

    def node(self, key: str, lines: Sequence[str], colour: str, changed: bool = False) -> None:
        """A box of text. Without a colour it has no box, and names an operation."""
        width = (max(map(len, lines)) * FONT_SIZE * CHARACTER + (12 if colour else 6)) / 72
        height = (len(lines) * 12 + (7 if colour else 1)) / 72
        style = f'color="{colour}", fillcolor="{colour}38"' if colour else 'shape=none, style=""'
        if changed:
            style += f', color="{_INK}", penwidth=1.9'
            self._has_changes = True
        label = "\\n".join(map(_quoted, lines))
        self._statements.append(
            f'{key} [id="{key}", label="{label}", width={width:.2f}, height={height:.2f}, {style}]'
        )
        self._outline.add(key, width * 72, self._cluster)

    def edge(self, tail: str, head: str, style: str = "") -> None:
        self._statements.append(f"{tail} -> {head}" + (style and f" [{style}]"))
        self._outline.edges.append((tail, head))

    def row(self, keys: Sequence[str]) -> None:
        """Put nodes side by side, in this order."""
        if len(keys) > 1:
            self._statements.append(f"{{rank=same; {' -> '.join(keys)} [style=invis]}}")
            self._outline.is_arranged = True

    @contextmanager
    def cluster(self, number: int, label: str) -> Iterator[None]:
        self._statements.append(
            f'subgraph cluster_{number} {{label="{_quoted(label)}"; style="rounded,dashed"; '
            f'color="{GREY}"'
        )
        outer, self._cluster = self._cluster, number
        yield
        self._cluster = outer
        self._statements.append("}")

    @property
    def dot(self) -> str:
        struts = [f"{above} -> {below} [style=invis]" for above, below in self._outline.struts()]
        body = "".join(f"  {statement}\n" for statement in (*self._statements, *struts))
        return f"digraph {{\n{_SETTINGS}\n{body}}}\n"

    @cached_property
    def svg(self) -> str:
        return _tidied(lay_out(self.dot))

    def record(self) -> dict[str, Any]:
        if (nodes := len(self._outline.widths)) > MAX_NODES:
            raise Error(
                f"This graph has {nodes:,} nodes, and more than {MAX_NODES} are not laid out "
                "unasked. Its `dot` is the description, and its `svg` makes the picture anyway."
            )
        details = {key: asdict(detail) for key, detail in self.details.items()}
        legend = list(self.legend.items())
        if self._has_changes:
            legend.append(("changed by this pass", ""))
        return super().record() | {"legend": legend, "details": details}

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        try:
            record = self.record()
        except Error as error:
            return {"text/plain": f"{self.caption}\n{error}"}
        bundle = super()._repr_mimebundle_(**options)
        return bundle | {"text/html": embedded("mountFigure", record, bundle["text/html"])}


def _quoted(text: str) -> str:
    """Text that graphviz takes literally. It would read `\\N` as a name, and `&lt;` as a sign."""
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def _tidied(svg: str) -> str:
    """Graphviz's SVG without its ids, which would clash between two graphs on one page."""
    found = re.search(r'viewBox="\S+ \S+ (\S+) (\S+)"[^>]*>(.*)</svg>', svg, re.DOTALL)
    assert found, "graphviz made no SVG"
    body = re.sub(r"<!--.*?-->\n?|<title>.*?</title>\n?", "", found[3], flags=re.DOTALL)
    body = re.sub(r'<g id="(\w+)" class="node">', r'<g data-node="\1">', body)
    body = re.sub(r'<g id="\w+" class="\w+"', "<g", body)
    body = re.sub(r' font-family="[^"]*"', "", body).replace(f'"{_INK}"', f'"{INK}"')
    return svg_document(float(found[1]), float(found[2]), body)
