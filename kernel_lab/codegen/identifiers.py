"""Names that a device compiler accepts, as close to the IR's own as can be."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kernel_lab.ir.kernel import For, Module
from kernel_lab.ir.names import Names, stem_of
from kernel_lab.ir.traversal import declared_by, find_all, grids, statements


class Identifiers:
    def __init__(self, module: Module, is_reserved: Callable[[str], bool]) -> None:
        self._names = Names.of(module)
        self._is_reserved = is_reserved
        self._spellings: dict[str, str] = {}
        self._declared: dict[str, str] = {}
        """The spelling of each name that was declared within the braces that are open."""
        self._locals: list[str] = []
        declared = [(it.name, stmt) for stmt in statements(module.body) for it in declared_by(stmt)]
        in_kernels = set(map(id, find_all(grids(module), For)))
        self._counters = {name for name, stmt in declared if id(stmt) in in_kernels}
        self._counters -= {name for name, stmt in declared if id(stmt) not in in_kernels}
        """The names that only the loops of kernels have."""

    def of(self, name: str) -> str:
        """The spelling of a name in the IR."""
        if name in self._declared:
            return self._declared[name]
        if name not in self._spellings:
            is_safe = name == _plain(name) and not self._is_reserved(name)
            self._spellings[name] = name if is_safe else self.fresh(name)
        return self._spellings[name]

    def declare(self, name: str) -> str:
        """Sibling blocks of the IR may reuse a name, and be printed without braces between them."""
        stem = stem_of(name)
        if name in self._declared or stem not in self._names:  # `lane_2` has outlived `lane`.
            self._declared[name] = self.local(stem)
        else:
            self._declared[name] = self.of(name)
        return self._declared[name]

    def declare_counter(self, name: str) -> str:
        """Spell a loop's `round_2` as `round`, unless an enclosing block uses that name."""
        if (stem := stem_of(name)) not in self._counters:
            return self.declare(name)
        spelling = stem if stem == _plain(stem) and not self._is_reserved(stem) else ""
        is_free = spelling and spelling not in self._declared.values()
        return self.alias(name, spelling if is_free else self.local(stem))

    def alias(self, name: str, spelling: str) -> str:
        self._declared[name] = spelling
        return spelling

    def is_declared(self, name: str) -> bool:
        return name in self._declared

    def local(self, wanted: str) -> str:
        """A fresh name, until the closing brace."""
        self._locals.append(self.fresh(wanted))
        return self._locals[-1]

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = self._declared, self._locals
        self._declared, self._locals = dict(self._declared), []
        yield
        self._names.release(self._locals)
        self._declared, self._locals = outer

    def fresh(self, wanted: str) -> str:
        """A name that nothing in the module has."""
        name = _plain(wanted)
        while self._is_reserved(found := self._names.fresh(name)):
            pass
        return found


def _plain(name: str) -> str:
    """The name in ASCII, without the leading and doubled underscores that compilers reserve."""
    if not name.isascii():
        name = "".join(map(_spell, unicodedata.normalize("NFKD", name)))
    if name.startswith("_") or "__" in name or not name.isidentifier():
        name = re.sub(r"[\W_]+", "_", name).strip("_")
    return name if name[:1].isalpha() else f"v{name}"


def _spell(letter: str) -> str:
    if letter.isascii():
        return letter
    if unicodedata.combining(letter):
        return ""
    description = unicodedata.name(letter, "").lower().split()
    return description[-1] if "greek" in description else f"u{ord(letter):04x}"
