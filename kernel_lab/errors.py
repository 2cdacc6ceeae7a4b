"""Refusals, and the places in the user's code that they point at."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import PurePath


@dataclass(frozen=True)
class Origin:
    """The line of Python that a piece of IR came from, and the template's line if there is one."""

    file: str
    line: int
    text: str
    template: Origin | None = None
    callers: tuple[tuple[str, int], ...] = field(default=(), compare=False, repr=False)
    """The other lines that it stands for: calls that led to a helper, or work that was merged."""
    nodes: tuple[int, ...] = field(default=(), compare=False, repr=False)
    """The identity of the statement or tensor that has it. See `ir/lineage.py`."""
    parents: tuple[int, ...] = field(default=(), compare=False, repr=False)
    comment: str = field(default="", compare=False, repr=False)
    """The compiler's words for the phase that the node is part of. The emitted source has them."""

    @staticmethod
    def merged(origins: Iterable[Origin | None]) -> Origin | None:
        """The origin of a node that does the work of several. The first is the one quoted."""
        if not (known := [origin for origin in origins if origin]):
            return None
        first, *others = known
        lines = (line for it in others for line in it.lines)
        nodes = (node for it in known for node in it.nodes)
        callers = tuple(dict.fromkeys((*first.callers, *lines)))
        return replace(first, callers=callers, nodes=tuple(nodes))

    @property
    def lines(self) -> tuple[tuple[str, int], ...]:
        return (self.file, self.line), *self.callers

    @property
    def place(self) -> str:
        return f"{PurePath(self.file).name}, line {self.line}"

    def quote(self, column: int | None = None) -> str:
        """The place and its line, with a caret under `column`."""
        lines = [f"  {self.place}"]
        if code := self.text.strip():
            lines.append(f"    {code[:200]}")
            indent = len(self.text) - len(self.text.lstrip())
            if column is not None and 0 <= column - indent < 200:
                lines.append(f"    {' ' * (column - indent)}^")
        return "\n".join(lines)


class Error(Exception):
    """kernel_lab refuses something. The message gives the cause and a way out."""

    is_public = True
    """A subclass is for the package's own `except` clauses, unless it says this again."""

    def __init__(self, cause: str, origin: Origin | None = None, column: int | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.origin = origin
        self.column = column

    def __str__(self) -> str:
        if self.origin is None:
            return self.cause
        return f"{self.cause}\n{self.origin.quote(self.column)}"


OUR_BUG = "This is a bug in kernel_lab, and no fault of your program. Please report it."


def hide_private_classes(error: BaseException | None) -> None:
    """Make a plain `Error` of each private one, here and among the exceptions that led here."""
    seen: set[int] = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, Error) and _is_private(type(error)):
            # The traceback would quote the line that names the class.
            error.__class__, error.__traceback__ = Error, None
        error = error.__cause__ or error.__context__


def _is_private(kind: type) -> bool:
    return kind.__module__.startswith("kernel_lab.") and "is_public" not in vars(kind)


def unknown(what: str, given: object, choices: Collection[str]) -> Error:
    """The refusal of a misspelt name, with the nearest right one."""
    nearest = difflib.get_close_matches(str(given), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listing = f" Choose from: {', '.join(choices)}." if len(choices) <= 20 else ""
    return Error(f"Unknown {what} {given!r}.{hint}{listing}")


def first_line(error: BaseException) -> str:
    """Another library's complaint, short enough to quote."""
    return str(error).strip().partition("\n")[0]
