"""Questions about Python syntax that the parser asks before it translates a block."""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence

JUMPS = ast.Return | ast.Break | ast.Continue


@functools.lru_cache(maxsize=4096)
def assigned(stmt: ast.stmt) -> frozenset[str]:
    """The names that assignments in a statement, or in blocks within it, give values to."""
    match stmt:
        case ast.Assign(targets):
            return frozenset(name for target in targets for name in stored(target))
        case ast.AugAssign(target) | ast.AnnAssign(target):
            return frozenset(stored(target))
    return frozenset(name for inner in _nested(stmt) for name in assigned(inner))


def rebound(stmt: ast.stmt) -> set[str]:
    """The names that get a new value by `=`. An array's `+=` works in place, and is left out."""
    if isinstance(stmt, ast.Assign | ast.AnnAssign):
        return set(assigned(stmt))
    return {name for inner in _nested(stmt) for name in rebound(inner)}


@functools.lru_cache(maxsize=256)
def own_names(function: ast.FunctionDef | ast.Lambda) -> frozenset[str]:
    """The names that Python makes local to a function."""
    names = (node for node in ast.walk(function) if isinstance(node, ast.Name))
    return frozenset(name.id for name in names if isinstance(name.ctx, ast.Store))


def surely_assigned(block: Sequence[ast.stmt]) -> set[str]:
    """The names that every path to the end of a block assigns."""
    names: set[str] = set()
    for stmt in block:
        if isinstance(stmt, ast.If):
            sides = (s for s in (stmt.body, stmt.orelse) if not (s and isinstance(s[-1], JUMPS)))
            names |= set(assigned(stmt)).intersection(*map(surely_assigned, sides))
        elif not _nested(stmt):
            names |= assigned(stmt)
    return names


def exposed(block: Sequence[ast.stmt]) -> set[str]:
    """The names that a block may read before it assigns them."""
    live: set[str] = set()
    for stmt in reversed(block):
        live -= surely_assigned([stmt])
        inner = exposed(getattr(stmt, "body", [])) | exposed(getattr(stmt, "orelse", []))
        live |= inner - set(stored(stmt.target) if isinstance(stmt, ast.For) else ())
        for part in ast.iter_child_nodes(stmt):
            names = [] if isinstance(part, ast.stmt) else ast.walk(part)
            live.update(
                n.id
                for n in names
                if isinstance(n, ast.Name)
                and (isinstance(n.ctx, ast.Load) or isinstance(stmt, ast.AugAssign))
            )
    return live


def body_of(function: ast.FunctionDef | ast.Lambda) -> list[ast.stmt]:
    if isinstance(function, ast.Lambda):
        return [ast.copy_location(ast.Return(function.body), function.body)]
    return function.body


def is_left_early(loop: ast.stmt) -> bool:
    """Whether a loop holds a `break` or a `continue` of its own."""
    inner = (stmt for stmt in _nested(loop) if not isinstance(stmt, ast.For | ast.While))
    return any(isinstance(stmt, ast.Break | ast.Continue) or is_left_early(stmt) for stmt in inner)


def _nested(stmt: ast.stmt) -> list[ast.stmt]:
    """The statements in its blocks. Those of an operator's definition are not the kernel's."""
    if isinstance(stmt, ast.FunctionDef):
        return []
    return [*getattr(stmt, "body", ()), *getattr(stmt, "orelse", ())]


def stored(target: ast.expr) -> list[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return [name for element in target.elts for name in stored(element)]
    return [target.id] if isinstance(target, ast.Name) and target.id != "_" else []
