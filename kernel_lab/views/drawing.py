"""A picture as SVG, and the few shapes that pictures are made of.

Text and lines are `currentColor`, and fills are translucent, so one picture suits any theme.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from html import escape
from typing import Any

from kernel_lab.errors import Error
from kernel_lab.support.files import write_text

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, PINK = "#0072b2", "#e69f00", "#009e73", "#cc79a7"
SKY, YELLOW, RED, GREY = "#56b4e9", "#c9bb1e", "#d55e00", "#8a8a8a"
SERIES = (BLUE, ORANGE, GREEN, PINK, SKY, YELLOW)
INK = "currentColor"
FONT = "ui-monospace, Menlo, Consolas, monospace"
CHARACTER = 0.61
"""The width of a character, over the font's size."""
_ON_PAPER = ' style="background: white"'


@dataclass(frozen=True)
class Detail:
    """What a click on a node reveals."""

    title: str
    rows: list[tuple[str, str]]
    tensor: str = ""


class Drawing:
    """A picture with a caption. It shows itself in a notebook, and prints as its caption."""

    def __init__(self, name: str, caption: str, svg: str) -> None:
        self.name, self.caption, self._svg = name, caption, svg

    @property
    def svg(self) -> str:
        return self._svg

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture as an SVG file."""
        if str(path).lower().endswith((".png", ".jpg", ".jpeg", ".pdf")):
            raise Error(f"A picture is saved as SVG, so {path} needs the ending .svg.")
        write_text(path, self.svg)

    def record(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "caption": self.caption,
            "svg": self.svg,
            "legend": [],
            "details": {},
        }

    def __repr__(self) -> str:
        return self.caption

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        inline = self.svg.replace(_ON_PAPER, ' style="max-width: 100%; height: auto"', 1)
        html = f'<p style="max-width: 820px; text-align: left">{escape(self.caption)}</p>{inline}'
        return {"text/plain": repr(self), "text/html": html, "image/svg+xml": self.svg}


def svg_document(width: float, height: float, body: str) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height:g}" '
        f'viewBox="0 0 {width:g} {height:g}" font-family="{FONT}"{_ON_PAPER}>{body}</svg>'
    )


class Canvas:
    def __init__(self) -> None:
        self._shapes: list[str] = []

    def box(
        self,
        x: float,
        y: float,
        width: float,
        height: float,
        colour: str,
        opacity: float = 0.45,
        *,
        outline: str = "",
        tip: str = "",
    ) -> None:
        """A filled rectangle, whose `outline` may be "solid" or "dashed"."""
        stroke = f' stroke="{colour}"' if outline else ""
        stroke += ' stroke-dasharray="2 2"' if outline == "dashed" else ""
        self._shapes.append(
            f'<rect x="{x:.5g}" y="{y:.5g}" width="{width:.4g}" height="{height:.4g}" '
            f'fill="{colour}" fill-opacity="{opacity}"{stroke}>'
            f"{tip and f'<title>{escape(tip)}</title>'}</rect>"
        )

    def text(
        self,
        x: float,
        y: float,
        text: object,
        size: float = 11,
        anchor: str = "start",
        *,
        colour: str = INK,
        bold: bool = False,
    ) -> None:
        """Text whose middle is at the height `y`."""
        weight = ' font-weight="bold"' if bold else ""
        self._shapes.append(
            f'<text x="{x:.5g}" y="{y + size * 0.35:.5g}" font-size="{size}" fill="{colour}" '
            f'text-anchor="{anchor}" pointer-events="none"{weight}>{escape(str(text))}</text>'
        )

    def label(self, x: float, y: float, width: float, *choices: object, size: float = 10) -> None:
        """The first of `choices` that fits, in the middle of `width`."""
        for text in choices:
            if len(str(text)) * size * CHARACTER <= width:
                self.text(x + width / 2, y, text, size, "middle")
                return

    def line(self, x: float, y: float, to_x: float, to_y: float, opacity: float = 0.35) -> None:
        self._shapes.append(
            f'<path d="M{x:.5g} {y:.5g}L{to_x:.5g} {to_y:.5g}" stroke="{INK}" '
            f'stroke-opacity="{opacity}"/>'
        )

    def key(self, x: float, y: float, text: str, colour: str, outline: str = "") -> float:
        """An entry of a legend. Gives the place of the next one."""
        self.box(x, y - 5, 10, 10, colour, 0.08 if outline else 0.45, outline=outline)
        self.text(x + 14, y, text, 10)
        return x + 28 + len(text) * 10 * CHARACTER

    def svg(self, width: float, height: float) -> str:
        return svg_document(width, height, "".join(self._shapes))
