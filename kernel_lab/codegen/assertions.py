"""How a device tells the host that an `assert` in a grid failed.

Each assertion has a word in one small buffer. A thread that breaks it sets that word and goes on,
since a trap would leave the GPU unusable. Messages stay on the host, and never enter the source.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from kernel_lab.errors import Error, Origin
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import Buffer, Const
from kernel_lab.ir.traversal import grids, statements


class Assertion(NamedTuple):
    """An `assert` as the user wrote it. The copies that passes make of one compare equal."""

    message: str
    origin: Origin | None

    def failure(self) -> Error:
        return Error(self.message or "An assertion failed. prog.check names a thread.", self.origin)


class Report(NamedTuple):
    buffer: Buffer
    """This buffer must start zeroed, or its flags mean nothing."""
    assertions: tuple[Assertion, ...]
    """One for each of the buffer's first words, in the order of the module's text."""

    @staticmethod
    def of(module: k.Module, name: str, spare_words: int) -> Report:
        in_grids = statements(grids(module))
        found = (Assertion(s.message, s.origin) for s in in_grids if isinstance(s, k.Assert))
        assertions = tuple(dict.fromkeys(found))
        return Report(Buffer(name, "uint32", (Const(len(assertions) + spare_words),)), assertions)

    def word_of(self, stmt: k.Assert) -> int:
        return self.assertions.index(Assertion(stmt.message, stmt.origin))

    def raise_first_failure(self, words: Iterable[int]) -> None:
        for assertion, has_failed in zip(self.assertions, words, strict=False):
            if has_failed:
                raise assertion.failure()
