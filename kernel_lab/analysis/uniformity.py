"""Which values and which branches are the same for all threads of a block."""

from __future__ import annotations

from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import accesses
from kernel_lab.ir.expr import THREAD, Buffer, Expr, Var
from kernel_lab.ir.kernel_printer import show_statement
from kernel_lab.ir.traversal import blocks, bound_by, grids, once, operands, statements


class Uniformity:
    """What is not proven uniform counts as varying."""

    def __init__(
        self, grid: k.Grid, per_warp: bool = False, distrusted: frozenset[Buffer] = frozenset()
    ) -> None:
        """`per_warp` asks only whether the lanes of one warp agree, as they do on a vote.

        A load from a `distrusted` buffer counts as varying, even at a uniform index.
        """
        self._per_warp, self._distrusted = per_warp, distrusted
        # Statements go by identity: equal ones in different scopes can mean different things.
        self._divergent: set[int] = set()
        self._varying: set[int] = set()
        self._spoiled: set[int] = set()
        """The declarations of mutable locals that are assigned something varying."""
        self.at_forall: dict[int, frozenset[Var]] = {}
        count = -1
        while count < (count := len(self._spoiled)):
            self._visit(grid.body, {THREAD}, {}, divergent=False)

    def is_divergent(self, stmt: k.Stmt) -> bool:
        """Whether some threads of a block may reach it while others do not."""
        return id(stmt) in self._divergent

    def is_varying(self, stmt: k.Stmt) -> bool:
        """Whether a statement's own operands may differ between threads."""
        return id(stmt) in self._varying

    def is_the_blocks(self, stmt: k.Stmt) -> bool:
        """Whether it is a store that all threads agree on, so that one can make it for all."""
        is_seen_by_all = isinstance(stmt, k.Store) and stmt.buffer.space != "local"
        return is_seen_by_all and not self.is_divergent(stmt) and not self.is_varying(stmt)

    def _visit(
        self, body: k.Body, varying: set[Var], declared: dict[Var, k.Let], divergent: bool
    ) -> None:
        varying = set(varying)
        for stmt in body:
            reads_a_local, used = _inputs(stmt)
            varies = reads_a_local or not varying.isdisjoint(used)
            if self._distrusted:
                varies |= any(a.buffer in self._distrusted and not a.writes for a in accesses(stmt))
            if divergent:
                self._divergent.add(id(stmt))
            if varies:
                self._varying.add(id(stmt))
            match stmt:
                case k.Let(var):
                    declared[var] = stmt
                    if varies or id(stmt) in self._spoiled:
                        varying.add(var)
                case k.Assign(target) if (varies or divergent) and target in declared:
                    self._spoiled.add(id(declared[target]))
                case k.Shuffle(mode="warp_any") if self._per_warp:
                    pass
                case k.Shuffle() | k.Atomic():
                    varying.update(bound_by(stmt))
                case k.Forall(variables, _, inner):
                    self.at_forall[id(stmt)] = frozenset(varying)
                    self._visit(inner, varying | set(variables), declared, divergent=True)
                case _ if blocks(stmt):
                    within = varying | set(bound_by(stmt)) if varies else varying
                    for block in blocks(stmt):
                        self._visit(block, within, declared, divergent or varies)


@once
def _inputs(stmt: k.Stmt) -> tuple[bool, set[Var]]:
    """Whether a statement reads a local array, and the variables that it uses."""
    is_local = any(
        access.buffer.space == "local" and not access.writes for access in accesses(stmt)
    )
    return is_local, {var for operand in operands(stmt) for var in operand.variables}


def verify_collectives(module: k.Module) -> None:
    """A forall or a tile operation is the whole block's work, so all threads must agree on it."""
    for grid in grids(module):
        collectives = [stmt for stmt in statements(grid.body) if isinstance(stmt, k.COLLECTIVE)]
        if not collectives:
            continue
        uniformity = Uniformity(grid)
        for stmt in collectives:
            per_thread = isinstance(stmt, k.Reduce) and isinstance(stmt.source, Expr)
            per_thread |= isinstance(stmt, k.ThreadScan)
            if uniformity.is_divergent(stmt) or (uniformity.is_varying(stmt) and not per_thread):
                raise Error(
                    f"All threads of a block do `{show_statement(stmt)}` together, as at a "
                    "barrier, so neither reaching it nor its extents may depend on the thread.",
                    stmt.origin,
                )
            if isinstance(stmt, k.Forall):
                _verify_forall(stmt, uniformity.at_forall[id(stmt)])


def _verify_forall(forall: k.Forall, varying: frozenset[Var]) -> None:
    own: set[str] = set()
    for stmt in statements(forall.body):
        if isinstance(stmt, k.Assign) and stmt.target.name not in own:
            raise Error(
                f"The iterations of a forall are independent, so they cannot update "
                f"{stmt.target.name}. Store into a tile and use T.sum, or loop with range.",
                stmt.origin,
            )
        used = {var.name for operand in operands(stmt) for var in operand.variables & varying}
        used |= {a.buffer.name for a in accesses(stmt) if a.buffer.space == "local"} - own
        if used:
            raise Error(
                f"Any thread may run an iteration of a forall, so it cannot use {min(used)}, "
                "which belongs to one thread. Use the forall's indices, or loop with range.",
                stmt.origin,
            )
        own.update(var.name for var in bound_by(stmt))
        if isinstance(stmt, k.Alloc):
            own.add(stmt.buffer.name)
