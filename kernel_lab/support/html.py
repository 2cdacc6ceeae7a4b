"""Tables for a notebook. They take their colours from its theme, and all text stays text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple


class Code(NamedTuple):
    text: str


class Number(NamedTuple):
    text: str
    share: float = 0.0
    """The share of the cell that is filled by a bar."""


Cell = str | Code | Number


def table(head: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    titles = "".join(f'<th style="text-align:left">{escape(title)}</th>' for title in head)
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows)
    return f"<table><thead><tr>{titles}</tr></thead><tbody>{body}</tbody></table>"


def _cell(cell: Cell) -> str:
    if isinstance(cell, Number):
        bar = f"linear-gradient(to right,#e8733066 {cell.share:.0%},transparent 0)"
        return f'<td style="text-align:right;background:{bar}">{escape(cell.text)}</td>'
    text = code(cell.text) if isinstance(cell, Code) else escape(cell)
    return f'<td style="text-align:left">{text}</td>'


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def code(text: str) -> str:
    return f'<pre style="margin:0;background:none">{escape(text)}</pre>'


def folded(title: str, content: str) -> str:
    return f"<details><summary>{escape(title)}</summary>{content}</details>"


def fragment(parts: Iterable[str]) -> str:
    """The classes keep MathJax from reading a user's dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
