"""The footprints of all of a grid's accesses to the buffers that it writes."""

from __future__ import annotations

from collections.abc import Container, Iterator

from kernel_lab.analysis.footprints import Context, Footprint, counter
from kernel_lab.analysis.ranges import Scope
from kernel_lab.analysis.uniformity import Uniformity
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import accesses, all_accesses, written_in
from kernel_lab.ir.expr import THREAD, ZERO, Buffer, Expr, Space, apply
from kernel_lab.ir.traversal import blocks, bound_by, bound_in, find_all, statements, used_in


class Survey:
    def __init__(self, grid: k.Grid, scope: Scope, spaces: Container[Space]) -> None:
        """`scope` is that at the start of the grid's body."""
        self.uniformity = Uniformity(grid)
        aliases = find_all(grid.body, k.Alias)
        self._places = {a.buffer: (a.arena, a.offset * a.arena.itemsize) for a in aliases}
        writes = written_in(grid.body)
        self.written = {self._place(buffer)[0] for buffer in writes if buffer.space in spaces}
        # Statements are keyed by `id`, since equal ones may stand in several places.
        self._own: dict[int, list[Footprint]] = {}
        self.started: dict[Footprint, Footprint] = {}
        """The writes of asynchronous copies, each with what its arrival may touch."""
        if self.written:
            used = used_in(grid.body)
            used |= {var for meaning in scope.definitions.values() for var in meaning.variables}
            inside = {THREAD, *bound_in(grid.body)}
            outermost = Context(scope.copy(), grid.threads, frozenset(used - inside))
            self._visit(grid.body, outermost, is_top=True)

    def own(self, stmt: k.Stmt) -> list[Footprint]:
        """The statement's own accesses, without those of the blocks that it holds."""
        return self._own.get(id(stmt), [])

    def arriving(self, stmt: k.Stmt) -> list[Footprint]:
        """A wait may be for any copy."""
        return list(self.started.values()) if isinstance(stmt, k.WaitCopies) else []

    def within(self, stmt: k.Stmt) -> Iterator[Footprint]:
        for inner in statements([stmt]):
            yield from self.own(inner)

    def _place(self, buffer: Buffer) -> tuple[Buffer, Expr]:
        return self._places.get(buffer, (buffer, ZERO))

    def _visit(self, body: k.Body, at: Context, is_top: bool = False) -> None:
        for position, stmt in enumerate(body):
            touched = ((access, self._place(access.buffer)) for access in accesses(stmt))
            found = [Footprint(a, at, *place) for a, place in touched if place[0] in self.written]
            if isinstance(stmt, k.AsyncMove):
                self.started[found[-1]] = _anywhere(found[-1])
            elif isinstance(stmt, k.LoadMatrices):  # Other lanes get the row that one names.
                found = list(map(_anywhere, found))
            self._own.setdefault(id(stmt), []).extend(found)
            for branch, block in enumerate(blocks(stmt)):
                if any(self._place(a.buffer)[0] in self.written for a in all_accesses(block)):
                    self._visit(block, _entered(stmt, branch, at))
            if isinstance(stmt, k.Let) and stmt.var.mutable:
                meaning = counter(stmt, body[position + 1 :], at.scope) or stmt.var
                at = at._replace(counters={**at.counters, stmt.var: meaning})
            at.scope.learn(stmt)
            is_steady = is_top and isinstance(stmt, k.Let) and not self.uniformity.is_varying(stmt)
            if is_steady:
                at = at._replace(steady=at.steady | set(bound_by(stmt)))


def _anywhere(it: Footprint) -> Footprint:
    return Footprint(it.access._replace(indices=None), it.context, it.storage, it.start)


def _entered(stmt: k.Stmt, branch: int, at: Context) -> Context:
    at = at._replace(scope=at.scope.enter(stmt, branch))
    if isinstance(stmt, k.For):
        return at._replace(loops=(*at.loops, stmt))
    if isinstance(stmt, k.If):
        condition = apply("logical_not", stmt.condition) if branch else stmt.condition
        return at._replace(conditions=(*at.conditions, condition))
    return at
