from __future__ import annotations

from dataclasses import replace

from kernel_lab.analysis.algebra import conjoin
from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import (
    Cast,
    Const,
    Expr,
    Load,
    Op,
    Select,
    Var,
    apply,
    cast,
    conjuncts,
    select,
)
from kernel_lab.ir.operations import OPERATIONS
from kernel_lab.ir.traversal import loads, statements, substitute
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.kernel.editing import map_scoped
from kernel_lab.support.graphs import reachable


def eliminate_pad_predicates(module: k.Module, ctx: PassContext) -> k.Module:
    """Drop a pad's select where the border already holds the pad value.

    Before:                                After:
        a = x[i] if i < 30 else 0.0            a = x[i] if i < 30 else 0.0
        b = a * 2.0                            b = a * 2.0
        p = b if i < 30 else 0.0               p = b

    In the border every load gives 0. The select can go if the operand then comes to the pad value
    bit for bit: so for `x * 2`, but not for `x + 1`, and not for `-x`, which gives negative zero.
    """
    setters = [stmt for stmt in statements(module.body) if isinstance(stmt, k.Let | k.Store)]
    chosen = {stmt.value.then for stmt in setters if isinstance(stmt.value, Select)}
    if chosen.isdisjoint(stmt.var for stmt in setters if isinstance(stmt, k.Let)):
        return module
    bindings: dict[Expr, Expr] = {}
    guards: dict[Expr, Expr] = {}

    def spelt_out(value: Expr) -> Expr:
        return substitute(value, guards) if guards else value

    def without_select(value: Expr, name: str, scope: Scope) -> Expr:
        pad = spelt_out(value)
        if not (isinstance(pad, Select) and _is_pad(pad)):
            return value
        chain = _chain(pad.then, bindings)
        if not any(any(loads(link)) for link in chain.values()):
            return value
        if reason := _reason_to_keep(pad, chain, scope, ctx):
            ctx.note(f"Kept the select of {name}: {reason}.")
            return value
        ctx.note(f"{name} needs no select: its border holds {pad.otherwise} anyway.")
        return pad.then

    def rule(stmt: k.Stmt, scope: Scope) -> list[k.Stmt] | None:
        if isinstance(stmt, k.Store):
            return [replace(stmt, value=without_select(stmt.value, stmt.buffer.name, scope))]
        if not isinstance(stmt, k.Let) or stmt.var.mutable:
            return None
        bindings.pop(stmt.var, None)
        guards.pop(stmt.var, None)
        made = replace(stmt, value=without_select(stmt.value, stmt.var.name, scope))
        value = bindings[stmt.var] = spelt_out(made.value)
        if value.dtype == "bool" and value.is_pure and _is_about_indices(value):
            guards[stmt.var] = value
        return [made]

    return replace(module, body=map_scoped(module.body, Scope.of(module), rule))


def _is_pad(value: Expr) -> bool:
    match value:
        case Select(inside, Var(mutable=False), fill):
            return inside.is_pure and not fill.operands and _is_about_indices(inside)
    return False


def _is_about_indices(condition: Expr) -> bool:
    return all(part.operands and part.operands[0].dtype == "index" for part in conjuncts(condition))


def _chain(operand: Expr, bindings: dict[Expr, Expr]) -> dict[Expr, Expr]:
    """The bindings that a value is computed through, in order."""
    needed = set(reachable([operand], lambda x: bindings[x].variables if x in bindings else ()))
    return {var: value for var, value in bindings.items() if var in needed}


def _reason_to_keep(pad: Select, chain: dict[Expr, Expr], scope: Scope, ctx: PassContext) -> str:
    if not isinstance(pad.otherwise, Const):
        return f"the pad value, {pad.otherwise}, is known only at run time"
    # The border is where any one of the conditions fails, so each must be covered alone.
    for side in conjuncts(scope.simplify(pad.condition)):
        border = _Border(side, scope, folds_math=ctx.target.kind == "cuda")
        culprit = None
        for var, value in chain.items():
            border.values[var] = found = border.value(value)
            if culprit is None and value.operands and found and found is not Const(0, found.dtype):
                culprit = var
        found = border.values.get(pad.then)
        if found is None:
            return f"it depends on a value that is not guarded by {side}"
        if found is Const(0, found.dtype) and found is not pad.otherwise:
            return f"the pad value is {pad.otherwise}, and a guarded load gives 0"
        if found is not pad.otherwise:
            return f"{culprit} does not preserve 0, so the border would hold {found}"
    return ""


class _Border:
    """Evaluates expressions where `inside` is false. None stands for an unknown value."""

    def __init__(self, inside: Expr, scope: Scope, folds_math: bool) -> None:
        self.inside, self.scope, self.folds_math = inside, scope, folds_math
        self.values: dict[Expr, Expr | None] = {}

    def value(self, expr: Expr) -> Expr | None:
        if isinstance(expr, Const | Var | Load):
            return expr if isinstance(expr, Const) else self.values.get(expr)
        if isinstance(expr, Select) and self._fails(expr.condition):
            return self.value(expr.otherwise)
        operands = [self.value(operand) for operand in expr.operands]
        known = [operand for operand in operands if operand is not None]
        match expr:
            case Select() if operands[1] is operands[2]:
                return operands[1]
            case _ if len(known) < len(operands):
                return None
            case Select():
                return select(*known)
            case Cast(_, to):
                return cast(known[0], to)
            # A device's library functions are sure to agree with NumPy's only at zero.
            case Op(name) if OPERATIONS[name].is_exact or (
                known[0] is Const(0, known[0].dtype) and (self.folds_math or name == "divide")
            ):
                return apply(name, *known)
        return None

    def _fails(self, condition: Expr) -> bool:
        if not condition.is_pure:
            return False
        parts = conjuncts(self.scope.simplify(self.scope.expand(condition)))
        side = self.scope.simplify(self.scope.expand(self.inside))
        return conjoin([*parts, side]) is conjoin(parts)
