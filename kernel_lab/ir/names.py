"""Fresh names."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from kernel_lab.ir.dtypes import INDEX
from kernel_lab.ir.expr import Var
from kernel_lab.ir.graph import Graph
from kernel_lab.ir.kernel import Module, Stmt
from kernel_lab.ir.operator import Operator
from kernel_lab.ir.traversal import blocks, declared_by, once

# Printed IR uses these words itself, so no variable may have one as its name.
RESERVED = frozenset(["T", "range", "print", *keyword.kwlist])


class Names:
    """Hands out names that nothing has yet, as close to the wanted one as can be."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken) | RESERVED
        self._last: dict[str, int] = {}

    @staticmethod
    def of(program: Module | Graph) -> Names:
        taken = [x if isinstance(x, str) else x.name for x in (*program.params, *program.symbols)]
        if isinstance(program, Graph):
            taken += [op.name for op in program.operators]
            taken += [loop.trip.name for loop in program.loops]
            return Names([*taken, *(tensor.name for tensor in program.tensors)])
        return Names([*taken, *chain.from_iterable(map(_names_in, program.body))])

    def __contains__(self, name: str) -> bool:
        return name in self._taken

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            stem = stem_of(wanted)
            self._last[stem] = self._last.get(stem, 0) + 1
            name = f"{stem}_{self._last[stem]}"
        self._taken.add(name)
        return name

    def var(self, wanted: str, dtype: str = INDEX, mutable: bool = False) -> Var:
        return Var(self.fresh(wanted), dtype, mutable)

    def release(self, names: Iterable[str]) -> None:
        """Let names be used again, because their scope has ended."""
        self._taken.difference_update(names)
        self._last.clear()


class OperatorNames:
    """Gives each operator a name of its own, under which it is printed."""

    def __init__(self, names: Names) -> None:
        self._names, self._known = names, dict[Operator, Operator]()

    def named(self, op: Operator) -> Operator:
        if op not in self._known:
            self._known[op] = replace(op, name=self._names.fresh(op.name))
        return self._known[op]


@once
def _names_in(stmt: Stmt) -> set[str]:
    """The names that a statement binds at any depth, and the names of its operators."""
    names = {thing.name for thing in declared_by(stmt)}
    if isinstance(op := getattr(stmt, "op", None), Operator):
        names.add(op.name)
    for block in blocks(stmt):
        names.update(*map(_names_in, block))
    return names


def stem_of(name: str) -> str:
    """The name without the number that made it fresh."""
    return re.sub(r"(?<=.)_\d+$", "", name)


def identifier(text: str, fallback: str) -> str:
    """`text` as a name that Python reads back unchanged."""
    name = re.sub(r"\W", "_", unicodedata.normalize("NFKC", text))
    return name if name.isidentifier() and not text.startswith("<") else fallback
