"""Edits that several kernel passes make, and patterns that several look for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from kernel_lab.analysis.ranges import MAX_EXPANSION, Scope
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import TRUE, Const, Expr, Space
from kernel_lab.ir.names import Names
from kernel_lab.ir.traversal import (
    blocks,
    declared_by,
    map_blocks,
    map_statements,
    statements,
    substitute,
)

Rule = Callable[[Any, Scope], Iterable[k.Stmt] | None]


def map_grids(module: k.Module, change: Callable[[k.Grid, Scope], k.Grid | k.Body]) -> k.Module:
    """Replace each launch by what `change` makes of it, given what the host knows at that point."""

    def rule(grid: k.Grid, host: Scope) -> k.Body:
        made = change(grid, host)
        return (made,) if isinstance(made, k.Grid) else made

    return replace(module, body=map_scoped(module.body, Scope.of(module), rule, k.Grid))


def map_scoped(body: k.Body, scope: Scope, rule: Rule, kinds: Any = k.Stmt) -> k.Body:
    """`map_statements`, for a rule that needs to know the ranges of the variables.

    The rule sees only statements of these `kinds`, and blocks that hold none are not entered.
    """

    def visit(stmt: k.Stmt) -> Iterable[k.Stmt]:
        made = rule(stmt, scope) if isinstance(stmt, kinds) else None
        if made is None and blocks(stmt) and any(isinstance(s, kinds) for s in statements([stmt])):
            scopes = (scope.enter(stmt, branch) for branch in range(2))
            made = [map_blocks(stmt, lambda block: map_scoped(block, next(scopes), rule, kinds))]
        scope.learn(stmt)
        return [stmt] if made is None else made

    return map_statements(body, visit)


def perfect_nest(body: k.Body, kind: k.LoopKind | None = None) -> tuple[list[k.For], k.Body]:
    """The loops that count up from 0 and hold nothing but each other, and the body within them."""
    match body:
        case [k.For(start=Const(0), step=Const(1)) as loop] if kind in (None, loop.kind):
            inner, innermost = perfect_nest(loop.body, kind)
            return [loop, *inner], innermost
    return [], body


def unrolled(loops: Sequence[k.For], body: k.Body) -> k.Body:
    """`body` in a nest of unrolled loops that have the variables and the stops of `loops`."""
    for loop in reversed(loops):
        body = (k.For(loop.var, loop.stop, body, "unroll"),) if body else ()
    return body


def only_store(body: k.Body, space: Space) -> k.Store | None:
    """If a block is bindings and then one store to `space`: that store, with them inlined."""
    if not (body and isinstance(store := body[-1], k.Store) and store.buffer.space == space):
        return None
    for binding in reversed(body[:-1]):
        if not isinstance(binding, k.Let) or store.value.size > MAX_EXPANSION:
            return None
        store = substitute(store, {binding.var: binding.value})
    return store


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
