from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from kernel_lab.analysis.footprints import Footprint
from kernel_lab.analysis.ranges import Scope
from kernel_lab.analysis.survey import Survey
from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import TRUE
from kernel_lab.ir.names import Names
from kernel_lab.ir.traversal import find_all, is_one_step, map_blocks
from kernel_lab.passes.context import PassContext, needs
from kernel_lab.passes.kernel.editing import map_grids
from kernel_lab.passes.kernel.insert_barriers.branch_splitting import split_before

Pending = frozenset[Footprint]
"""What has been touched since the last barrier."""
_NONE_NEEDED = (
    "Marked a kernel's sync as explicit without adding a barrier, since it has no hazard."
)


def insert_barriers(module: k.Module, ctx: PassContext) -> k.Module:
    """Put a barrier between two steps wherever one thread touches bytes that another one writes.

    Before:                          After:
        s[t] = x[t]                      s[t] = x[t]
        out[t] = s[63 - t]               T.barrier()
                                         out[t] = s[63 - t]

    It runs after the merge and reasons on the arena's bytes, as reuse makes new hazards. A grid
    that is already marked `sync="explicit"` is left alone, so a deleted barrier stays deleted.
    A barrier cannot stand in a branch that some threads skip, so such a branch is cut in two.
    """
    names = Names.of(module)

    def synchronize(grid: k.Grid, host: Scope) -> k.Grid:
        needs(not grid.ordered, "insert_barriers", "take_tickets", "a ticket needs a barrier too")
        while grid.sync != "explicit":
            notes: list[str] = []
            try:
                body = place_barriers(grid, host.enter(grid), notes.append)
            except _NoRoom as obstacle:
                if (body := split_before(grid.body, obstacle.stmt, names)) is grid.body:
                    raise Error(obstacle.cause, obstacle.origin) from None
                ctx.note(
                    f"Cut a divergent branch in two, to fit a barrier for a {obstacle.reason}."
                )
                grid = replace(grid, body=body)
            else:
                ctx.notes += notes or [_NONE_NEEDED]
                grid = replace(grid, body=body, sync="explicit")
        return grid

    return map_grids(module, synchronize)


class _NoRoom(Error):
    def __init__(self, stmt: k.Stmt, reason: str) -> None:
        super().__init__(
            f"A barrier is needed here ({reason}), but this is in a loop that some threads may "
            "skip or leave early. Let all threads make the same trips, with an `if` inside. If no "
            "two threads can meet here, say so with T.forall or `with T.independent():`.",
            stmt.origin,
        )
        self.stmt, self.reason = stmt, reason


def place_barriers(grid: k.Grid, scope: Scope, note: Callable[[str], None]) -> k.Body:
    survey = Survey(grid, scope, ("shared", "global") if grid.sync == "steps" else ("shared",))
    if not survey.written:
        return grid.body
    placer = _Placer(survey, note)
    placer.flow(grid.body, frozenset())
    return placer.rebuild(grid.body)


class _Placer:
    def __init__(self, survey: Survey, note: Callable[[str], None]) -> None:
        self.survey, self.note, self.uniformity = survey, note, survey.uniformity
        # Statements are keyed by `id`, since equal ones may stand in several places.
        self.before: set[int] = set()
        self.at_end: set[int] = set()
        self.hazard_free_loops: dict[int, bool] = {}
        self.loops: dict[tuple[int, Pending, int], Pending] = {}

    def flow(self, body: k.Body, pending: Pending) -> Pending:
        for stmt in body:
            if isinstance(stmt, k.Barrier) or id(stmt) in self.before:
                pending = frozenset()
            # No barrier can go inside such a statement, so its hazards need one before it.
            is_divergent = self.uniformity.is_varying(stmt) or self.uniformity.is_divergent(stmt)
            is_closed = is_one_step(stmt) or is_divergent
            own = self.survey.own(stmt)
            ahead = (
                list(self.survey.within(stmt))
                if is_closed or self.is_hazard_free_loop(stmt)
                else own
            )
            if reason := _hazard(pending, ahead):
                self.require(stmt, reason, self.before)
                pending = frozenset()
            # An asynchronous copy cannot be read before its wait, so only that makes it pending.
            done = self.survey.arriving(stmt) or (ahead if is_one_step(stmt) else own)
            pending = pending.union(it for it in done if it not in self.survey.started)
            if isinstance(stmt, k.If):
                pending = self.branches(stmt, pending)
            elif isinstance(stmt, k.For | k.While) and not is_one_step(stmt):
                # Each loop is followed twice, so without a memo the work doubles at each level.
                key = id(stmt), pending, len(self.before) + len(self.at_end)
                if key not in self.loops:
                    self.loops[key] = self.loop(stmt, pending)
                pending = self.loops[key]
        return pending

    def is_hazard_free_loop(self, stmt: k.Stmt) -> bool:
        """Whether a loop has no hazard of its own, so that any barrier belongs before it."""
        if not isinstance(stmt, k.For | k.While):
            return False
        if id(stmt) not in self.hazard_free_loops:
            inside = list(self.survey.within(stmt))
            has_barrier = bool(find_all(stmt.body, k.Barrier))
            self.hazard_free_loops[id(stmt)] = not has_barrier and not _hazard(
                frozenset(inside), inside
            )
        return self.hazard_free_loops[id(stmt)]

    def branches(self, branch: k.If, pending: Pending) -> Pending:
        """In a divergent branch both sides run, so the `else` sees the first side's accesses."""
        then = self.flow(branch.body, pending)
        before_else = then if self.uniformity.is_varying(branch) else pending
        return then | self.flow(branch.otherwise, before_else)

    def loop(self, loop: k.For | k.While, entering: Pending) -> Pending:
        """Follow the body twice, to find the hazards that are carried from one trip to the next."""
        own, leaving = self.survey.own(loop), entering
        for _ in range(2):
            leaving = self.flow(loop.body, leaving)
            if id(loop) in self.at_end:
                leaving = frozenset()
            elif reason := _hazard(leaving, own):
                self.require(loop.body[-1], reason, set())
                self.at_end.add(id(loop))
                leaving = frozenset()
            leaving = leaving.union(own)
        surely_runs = isinstance(loop, k.For) and _has_a_trip(loop)
        return leaving if surely_runs else leaving | entering

    def require(self, stmt: k.Stmt, reason: str, marks: set[int]) -> None:
        if self.uniformity.is_divergent(stmt):
            raise _NoRoom(stmt, reason)
        marks.add(id(stmt))
        where = f" in the code of Python line {stmt.origin.line}" if stmt.origin else ""
        self.note(f"Added a barrier{where}, to order a {reason}.")

    def rebuild(self, body: k.Body) -> k.Body:
        made: list[k.Stmt] = []
        for stmt in body:
            barrier, new = k.Barrier(origin=stmt.origin), map_blocks(stmt, self.rebuild)
            if isinstance(new, k.For | k.While) and id(stmt) in self.at_end:
                new = replace(new, body=(*new.body, barrier))
            made += [barrier, new] if id(stmt) in self.before else [new]
        return tuple(made)


def _has_a_trip(loop: k.For) -> bool:
    return (loop.start < loop.stop) is TRUE and (loop.step > 0) is TRUE


def _hazard(pending: Pending, ahead: list[Footprint]) -> str:
    for later in ahead:
        if clashing := [earlier.access for earlier in pending if earlier.clashes(later)]:
            first = min(clashing, key=lambda access: (not access.writes, access.buffer.name))
            kinds = ["write" if access.writes else "read" for access in (later.access, first)]
            reason = f"{kinds[0]} after {kinds[1]} on {later.access.buffer.name}"
            if first.buffer is not later.access.buffer:
                reason += f", which reuses the bytes of {first.buffer.name}"
            return reason
    return ""
