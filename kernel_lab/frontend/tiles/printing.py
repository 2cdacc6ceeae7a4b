"""`print`, and the strings that it takes: f-strings and `str.format` of run-time values."""

from __future__ import annotations

import string
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from kernel_lab.errors import Error
from kernel_lab.frontend.tiles import elementwise
from kernel_lab.frontend.tiles.builder import Builder
from kernel_lab.ir import formats
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import ONE, Expr

_CONVERSIONS = {"r": repr, "s": str, "a": ascii}


@dataclass(frozen=True)
class Text:
    """A string with values in it that only a thread will know."""

    format: str
    values: tuple[Expr, ...]


def field(b: Builder, value: Any, spec: Any = "", conversion: str | None = None) -> str | Text:
    """`f"{value!conversion:spec}"`."""
    if isinstance(value, elementwise.Array):
        raise Error(
            "print takes numbers, not a whole array. Print its elements in a T.forall, or see "
            "all of it with prog.trace(...).history(name)."
        )
    if not isinstance(spec, str) or (isinstance(value, Text) and spec):
        raise Error("A format must be known when compiling, and can apply only to a number.")
    if isinstance(value, Text):
        return value
    if isinstance(value, Expr):
        formats.check_spec(spec, value.dtype)
        return Text(f"{{:{spec}}}" if spec else "{}", (value,))
    if type(value) is tuple and not spec:
        items = joined((field(b, item, conversion="r") for item in value), ", ")
        return joined(["(", items, ",)" if len(value) == 1 else ")"])
    if not b.folds:  # Pasted text must not be able to ask for a huge width.
        formats.check_spec(spec, "float64" if isinstance(value, float) else "int64")
    try:
        return format(_CONVERSIONS[conversion](value) if conversion else value, spec)
    except (TypeError, ValueError, KeyError):
        raise Error(f"The format {spec!r} does not suit {value!r}.") from None


def joined(parts: Iterable[str | Text], separator: str = "") -> str | Text:
    given = list(parts)
    if all(isinstance(part, str) for part in given):
        return separator.join(map(str, given))
    texts = list(map(_as_text, given))
    form = formats.escaped(separator).join(text.format for text in texts)
    return Text(form, tuple(value for text in texts for value in text.values))


def _as_text(part: str | Text) -> Text:
    return part if isinstance(part, Text) else Text(formats.escaped(part), ())


def formatted(form: str, b: Builder, /, *args: Any, **named: Any) -> str | Text:
    """`form.format(*args, **named)`."""
    given = {str(n): arg for n, arg in enumerate(args)} | dict(named)
    numbers = iter(range(len(form)))
    parts: list[str | Text] = []
    for text, key, spec, conversion in string.Formatter().parse(form):
        parts.append(text)
        if key is not None:
            if (key := key or str(next(numbers))) not in given:
                raise Error(f"The format has a field {{{key}}}, and no argument for it.")
            parts.append(field(b, given[key], spec, conversion))
    return joined(parts)


def print_line(
    b: Builder, /, *args: Any, sep: Any = None, flush: Any = False, **others: Any
) -> None:
    if others not in ({}, {"end": "\n"}) or not isinstance(sep, str | None):
        raise Error("In a kernel, print gives a whole line for each thread. It takes only sep=.")
    text = _as_text(joined((field(b, arg) for arg in args), " " if sep is None else sep))
    stmt = k.Print(text.format, text.values, origin=b.origin)
    if b.is_in_a_grid:
        b.emit(stmt)
    else:  # One thread speaks for the host, which keeps the line in order with the launches.
        b.emit(k.Grid((block := b.names.var("_"),), (ONE,), 1, (stmt,)))
        b.names.release([block.name])
