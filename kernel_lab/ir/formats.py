"""The format of a print: that of `str.format`, as far as C's `printf` can follow it."""

from __future__ import annotations

import re
import string
from collections.abc import Sequence
from typing import Any

from kernel_lab.errors import Error
from kernel_lab.ir.dtypes import FLOATS

MAX_VALUES = 32
"""CUDA's printf takes no more."""
SPEC = re.compile(
    r"(?P<align>[<>]?)(?P<flags>[+ ]?0?)(?P<width>\d{0,2})(?P<precision>(?:\.\d{1,2})?)"
    r"(?P<kind>[dxXeEfg]?)"
)


def escaped(text: str) -> str:
    """The format that gives just this text."""
    return text.replace("{", "{{").replace("}", "}}")


def pieces(form: str) -> list[tuple[str, str | None]]:
    """Each stretch of plain text, and the spec of the field after it, if one follows."""
    return [(text, spec) for text, _, spec, _ in string.Formatter().parse(form)]


def specs(form: str) -> list[str]:
    return [spec for _, spec in pieces(form) if spec is not None]


def check_spec(spec: str, dtype: str) -> None:
    if not SPEC.fullmatch(spec):
        raise Error(
            f"A kernel cannot print with the format {spec!r}. It takes an alignment, a sign, a "
            "width, a precision and one of d, x, e, f and g, as in {value:>8.2f}."
        )
    try:
        format(1.0 if dtype in FLOATS else 1, spec)
    except ValueError:
        raise Error(f"The format {spec!r} does not suit a value of the type {dtype}.") from None


def render(form: str, values: Sequence[Any]) -> str:
    """Format NumPy scalars. A float32 gets its own shortest digits."""
    pairs = zip(values, specs(form), strict=True)
    fields = (format(value.item(), spec) if spec else str(value) for value, spec in pairs)
    return "".join(text + ("" if spec is None else next(fields)) for text, spec in pieces(form))
