"""Edits that several kernel passes make."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from kernel_lab.analysis.ranges import Scope
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import TRUE, Expr
from kernel_lab.ir.names import Names
from kernel_lab.ir.traversal import (
    blocks,
    declared_by,
    map_blocks,
    map_statements,
    statements,
    substitute,
)

Rule = Callable[[k.Stmt, Scope], Iterable[k.Stmt] | None]


def map_grids(module: k.Module, change: Callable[[k.Grid, Scope], k.Grid]) -> k.Module:
    """Change each launch. It is given what is known on the host at that point."""

    def rule(stmt: k.Stmt, scope: Scope) -> list[k.Stmt] | None:
        return [change(stmt, scope)] if isinstance(stmt, k.Grid) else None

    return replace(module, body=map_scoped(module.body, Scope.of(module), rule, k.Grid))


def map_scoped(body: k.Body, scope: Scope, rule: Rule, kinds: Any = k.Stmt) -> k.Body:
    """`map_statements`, for a rule that needs to know the ranges of the variables.

    Blocks that hold no statement of these `kinds` are not entered.
    """

    def visit(stmt: k.Stmt) -> Iterable[k.Stmt]:
        made = rule(stmt, scope)
        if made is None and blocks(stmt) and any(isinstance(s, kinds) for s in statements([stmt])):
            scopes = (scope.enter(stmt, branch) for branch in range(2))
            made = [map_blocks(stmt, lambda block: map_scoped(block, next(scopes), rule, kinds))]
        scope.learn(stmt)
        return [stmt] if made is None else made

    return map_statements(body, visit)


def when(condition: Expr, body: Iterable[k.Stmt]) -> k.Body:
    return tuple(body) if condition is TRUE else (k.If(condition, tuple(body)),)


def without_shadowing(module: k.Module) -> k.Module:
    """Rename whatever hides another name, as can happen once a block is merged into its parent."""
    names = Names.of(module)

    def visit(body: k.Body, visible: set[str]) -> k.Body:
        visible, rest = set(visible), list(body)
        for position, stmt in enumerate(rest):
            within = visible.copy() if blocks(stmt) else visible
            for thing in declared_by(stmt):
                if (name := thing.name) in visible:
                    name = names.fresh(name)
                    end = position + 1 if blocks(stmt) else len(rest)
                    renamed = {thing: replace(thing, name=name)}
                    rest[position:end] = substitute(tuple(rest[position:end]), renamed)
                within.add(name)
            if blocks(stmt):
                rest[position] = map_blocks(rest[position], partial(visit, visible=within))
        return tuple(rest)

    outermost = {named.name for named in (*module.params, *module.symbols)}
    return replace(module, body=visit(module.body, outermost))
