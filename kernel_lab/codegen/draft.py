"""The body of a kernel while it is written. At the end its declarations are tidied."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from kernel_lab.ir.kernel import Alias, Alloc, Stmt
from kernel_lab.ir.listing import Line

INDENT = "    "
_WORDS = re.compile(r'"(?:\\.|[^"\\])*"|//.*|(?<![\w.])([A-Za-z_]\w*)')


def words(code: str) -> set[str]:
    """The names in some code, less strings, comments and members such as the x of threadIdx.x."""
    return set(_WORDS.findall(code)) - {""}


@dataclass
class _Entry:
    depth: int
    text: str
    node: Stmt | None
    comment: str
    declares: str
    if_unused: str
    may_inline: bool


class Draft:
    def __init__(self) -> None:
        self.node: Stmt | None = None
        """The statement that the next lines come from."""
        self.comment = ""
        """The comment on the phase that they are part of."""
        self._entries: list[_Entry] = []
        self._depth = 1

    def add(
        self, text: str, declares: str = "", if_unused: str = "", may_inline: bool = False
    ) -> None:
        """Add a line. If nothing uses what it `declares`, it is dropped or reads `if_unused`."""
        entry = _Entry(self._depth, text, self.node, self.comment, declares, if_unused, may_inline)
        self._entries.append(entry)

    @contextmanager
    def block(self, head: str, declares: str = "") -> Iterator[None]:
        node, opening = self.node, f"{head} {{".lstrip()
        if head == "else":
            self._entries.pop()
            opening = f"}} {opening}"
        self.add(opening, declares, if_unused=opening)
        self._depth += 1
        yield
        self._depth -= 1
        self.node = node
        self.add("}")

    def finish(self) -> tuple[list[Line], set[str]]:
        """The lines that are needed, and the names that they use but do not declare.

        No name is shadowed, so one backward pass sees every use before its declaration.
        """
        kept: list[_Entry] = []
        users: dict[str, list[_Entry]] = defaultdict(list)
        for entry in reversed(self._entries):
            name = entry.declares
            own = users.pop(name, [])
            if name and not own:
                entry.text = entry.if_unused
            needs = words(entry.text) - {name}
            if own and _merges(entry, own, is_next=own[-1] is kept[-1]):
                entry = own[-1]
            elif entry.text:
                kept.append(entry)
            for needed in needs:
                users[needed].append(entry)
        return _commented(kept[::-1]), set(users)


def _merges(declaration: _Entry, users: list[_Entry], is_next: bool) -> bool:
    """Make one line of `float a; a = x;`, and of `float t = x; a = t;` if nothing else uses t."""
    name, first = declaration.declares, users[-1]
    target, _, value = first.text.partition(" = ")
    if first.depth != declaration.depth or not value:
        return False
    if " = " not in declaration.text and target == name and name not in words(value):
        first.text = f"{declaration.text.removesuffix(';')} = {value}"
        return True
    is_only_use = len(users) == 1 and value == f"{name};" and name not in words(target)
    if declaration.may_inline and is_next and is_only_use:
        first.text = f"{target} = {declaration.text.partition(' = ')[2]}"
        return True
    return False


def _commented(entries: list[_Entry]) -> list[Line]:
    """The lines, with a comment wherever a phase begins. A comment may quote the user's names."""
    lines, phase, depth, allocations = list[Line](), "", 0, 0
    for entry in entries:
        indent = INDENT * entry.depth
        is_step = not (entry.text.startswith("}") or isinstance(entry.node, Alias | Alloc))
        if entry.comment not in ("", phase) and is_step:
            phase = entry.comment
            comment = Line(f"{indent}// {phase.encode('ascii', 'replace').decode()}", entry.node)
            start = len(lines) - allocations  # A phase begins with the registers that it fills.
            lines[start:start] = [Line(""), comment] if depth >= entry.depth else [comment]
        lines.append(Line(indent + entry.text, entry.node))
        if isinstance(entry.node, Alloc) and entry.node.buffer.space == "local":
            allocations += 1
        else:
            depth, allocations = entry.depth, 0
    return lines
