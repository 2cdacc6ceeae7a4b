"""The ranges of the variables at the statement being printed, computed only on demand."""

from __future__ import annotations

from collections.abc import Callable

from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir.expr import Expr
from kernel_lab.ir.kernel import Stmt


class Facts:
    """A lazy `Scope`. Only divisions need ranges, and most blocks have no division."""

    def __init__(self, start: Callable[[], Scope]) -> None:
        self._start = start
        self._scope: Scope | None = None
        self._unlearned: list[Stmt] = []

    def enter(self, stmt: Stmt, branch: int) -> Facts:
        return Facts(lambda: self.scope().enter(stmt, branch))

    def learn(self, stmt: Stmt) -> None:
        self._unlearned.append(stmt)

    def never_negative(self, index: Expr) -> bool:
        return self.scope().interval(index)[0] >= 0

    def scope(self) -> Scope:
        self._scope = self._scope or self._start()
        for stmt in self._unlearned:
            self._scope.learn(stmt)
        self._unlearned.clear()
        return self._scope
