from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import THREAD, Const, Expr, Op, Var
from kernel_lab.ir.names import Names, stem_of
from kernel_lab.ir.traversal import (
    blocks,
    bound_by,
    map_blocks,
    map_operands,
    operands,
    with_operands,
)
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.dead_code import without_dead_code
from kernel_lab.passes.kernel.editing import map_grids
from kernel_lab.target import WARP_SIZE

_KNOWN = {THREAD % WARP_SIZE: "lane", THREAD // WARP_SIZE: "warp"}
_DIVISIONS = {"floor_divide": "quotient", "remainder": "rest"}
MIN_SIZE = 7
"""A smaller sum or condition is easier to read where it stands than under a name."""


def hoist_scalars(module: k.Module, ctx: PassContext) -> k.Module:
    """Name common subexpressions and loop invariants, of index arithmetic.

    Before:                                  After:
        for r in range(8):                       lane = T.thread_id() % 32
            y[r, T.thread_id() % 32] = 0.0       for r in range(8):
                                                     y[r, lane] = 0.0
    """
    given, hoister = module, _Hoister(Names.of(module))

    def hoist(grid: k.Grid, _: Scope) -> k.Grid:
        return replace(grid, body=hoister.block(grid.body, {}))

    module = map_grids(module, hoist)
    if hoister.made:
        ctx.note(f"Named {', '.join(hoister.made)}, so that each is computed only once.")
    swept = without_dead_code(module)
    if not hoister.made and swept != given:
        ctx.note("Used the names that repeated expressions have already, and dropped unused ones.")
    return swept


class _Hoister:
    def __init__(self, names: Names) -> None:
        self.names, self.made = names, list[str]()
        self._uses: dict[int, Counter[Expr]] = {}
        self._is_safe: dict[Expr, bool] = {}

    def block(self, body: k.Body, named: dict[Expr, Var]) -> k.Body:
        named, made = dict(named), list[k.Stmt]()
        ahead, twins = Counter[Expr](), dict[object, Var]()
        for stmt in body:
            ahead.update(self.uses(stmt))
        for stmt in body:
            is_its_name = isinstance(stmt, k.Let) and not stmt.var.mutable
            for expr in sorted(self.uses(stmt), key=lambda expr: expr.size):
                is_bound_here = is_its_name and operands(stmt) == (expr,)
                if ahead[expr] > 1 and expr not in named and not is_bound_here:
                    var = self.names.var(_name_for(expr), expr.dtype)
                    made.append(k.Let(var, _renamed(expr, named), origin=stmt.origin))
                    named[expr] = var
                    self.made.append(var.name)
            new = map_operands(stmt, partial(_renamed, named=named))
            made.append(map_blocks(new, partial(self.block, named=named)))
            if isinstance(stmt, k.Let) and is_its_name:
                first = stmt.var
                if self.is_candidate(stmt.value):
                    first = named.setdefault(stmt.value, stmt.var)
                elif stmt.value.is_pure:
                    # A template that is expanded twice binds `is_leader` and `is_leader_1` alike.
                    first = twins.setdefault((stem_of(stmt.var.name), stmt.value), stmt.var)
                if first is not stmt.var:
                    named[stmt.var] = first
        return tuple(made)

    def uses(self, stmt: k.Stmt) -> Counter[Expr]:
        """How often a statement evaluates each candidate that could be computed before it."""
        if id(stmt) not in self._uses:
            found = Counter(part for operand in operands(stmt) for part in self.parts(operand))
            for block in blocks(stmt):
                own = {var for inner in (stmt, *block) for var in bound_by(inner)}
                weight = 2 if isinstance(stmt, k.For | k.While | k.Forall) else 1
                for inner in block:
                    for expr, count in self.uses(inner).items():
                        if own.isdisjoint(expr.variables):
                            found[expr] += count * weight
            self._uses[id(stmt)] = found
        return self._uses[id(stmt)]

    def parts(self, expr: Expr, whole: Expr | None = None) -> Iterator[Expr]:
        """Quotients and remainders anywhere, and sums and conditions that stand on their own."""
        is_candidate = self.is_candidate(expr)
        if is_candidate and (whole is None or _is_worth_a_name(expr)):
            yield expr
        for operand in expr.operands:
            if operand.operands:
                yield from self.parts(operand, expr if is_candidate else None)

    def is_candidate(self, expr: Expr) -> bool:
        if not expr.is_pure or expr.dtype not in ("index", "bool") or not self.is_safe(expr):
            return False
        return expr.size >= MIN_SIZE or _is_worth_a_name(expr)

    def is_safe(self, expr: Expr) -> bool:
        """Whether it may be computed outside its guards, which may rule out `// 0` or `** -1`."""
        if expr not in self._is_safe:
            is_partial = isinstance(expr, Op) and expr.name in (*_DIVISIONS, "power")
            is_risky = is_partial and not isinstance(expr.operands[1], Const)
            self._is_safe[expr] = not is_risky and all(map(self.is_safe, expr.operands))
        return self._is_safe[expr]


def _is_worth_a_name(expr: Expr) -> bool:
    """A division by a power of two is a shift or a mask, which reads as well as any name."""
    match expr:
        case Op(name, (_, Const(divisor))) if name in _DIVISIONS:
            return expr in _KNOWN or divisor.bit_count() > 1
    return False


def _name_for(expr: Expr) -> str:
    if expr.dtype == "bool":
        return "inside"
    return _KNOWN.get(expr) or _DIVISIONS.get(getattr(expr, "name", ""), "offset")


def _renamed(expr: Expr, named: dict[Expr, Var]) -> Expr:
    if expr in named or not expr.operands:
        return named.get(expr, expr)
    return with_operands(expr, [_renamed(operand, named) for operand in expr.operands])
