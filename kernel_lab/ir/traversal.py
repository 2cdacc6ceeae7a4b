"""The traversals that every pass shares."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from itertools import chain, takewhile
from typing import Any, TypeVar

from kernel_lab.errors import Origin
from kernel_lab.ir import kernel as k
from kernel_lab.ir.domain import Domain
from kernel_lab.ir.expr import Buffer, Expr, Load, Var
from kernel_lab.ir.graph import Tensor
from kernel_lab.ir.kernel import Body, Stmt

N = TypeVar("N")
S = TypeVar("S", bound=Stmt)
_NO_NODE: Sequence[str] = []
_INTERNED = Expr, Buffer
_BLOCKS = ("body", "otherwise")
_NOT_OPERANDS = ("var", "vars", *_BLOCKS)


class Closed:
    """A node whose variables are its own. No traversal enters it."""


def walk(node: Any) -> Iterator[Any]:
    """Every node in either IR, parents before their children.

    Domains share their tails, so each link of one is yielded only the first time that it is met.
    """
    pending, links = [node], set[Domain]()
    while pending:
        node = pending.pop()
        if type(node) is tuple:
            pending.extend(reversed(node))
        elif (names := _fields(node)) is not _NO_NODE:
            if type(node) is Domain:
                if node in links:
                    continue
                links.add(node)
            yield node
            pending.extend(getattr(node, name) for name in reversed(names))


def rewrite(node: N, rule: Callable[[Any], Any]) -> N:
    """Apply `rule` to every node, children first, and put what it returns in the node's place.

    In place of a statement or a tensor it may return a list of any length. To keep a node, return
    it or `None`. What is new takes the origin of what it replaces.
    """
    seen: dict[Any, Any] = {}

    def visit_interned(old: Any) -> None:
        rebuilt = _rebuilt(old, _fields(old), visit)
        seen[old] = rule(rebuilt) or rebuilt

    def visit(old: Any) -> Any:
        if type(old) is tuple:
            new = []
            for item in map(visit, old):
                new += item if type(item) is list else [item]
            return old if _same(old, new) else tuple(new)
        if isinstance(old, _INTERNED):
            if old not in seen:
                visit_interned(old)
            return seen[old]
        if isinstance(old, Domain):
            # A domain may have thousands of links. From the last one back, no visit recurses.
            for link in reversed(list(takewhile(lambda link: link not in seen, old.links()))):
                visit_interned(link)
            return seen[old]
        if (names := _fields(old)) is _NO_NODE:
            return old
        rebuilt = _rebuilt(old, names, visit)
        made = rule(rebuilt)
        if made is None or made is rebuilt:
            return rebuilt
        if isinstance(old, Stmt | Tensor):
            return list(located(made if isinstance(made, Iterable) else [made], old.origin))
        return made

    result = visit(node)
    if type(result) is list:
        result = result[0] if len(result) == 1 else tuple(result)
    return result  # type: ignore[no-any-return]


def substitute(node: N, replacements: Mapping[Any, Any]) -> N:
    """Replace variables, buffers or any other expressions, all at once."""
    if isinstance(node, Expr) and not isinstance(node, Load):
        if not node.operands:
            return replacements.get(node, node)  # type: ignore[no-any-return]
        if node.is_pure and all(type(x) is Var and x not in node.variables for x in replacements):
            return node
    return rewrite(node, lambda x: replacements.get(x) if isinstance(x, _INTERNED) else None)


def located(nodes: Iterable[Any], origin: Origin | None) -> tuple[Any, ...]:
    """The statements or tensors, with `origin` for any that has none."""

    def locate(node: Any) -> Any:
        if node.origin is not None or origin is None:
            return node
        return replace(map_blocks(node, lambda block: located(block, origin)), origin=origin)

    return tuple(map(locate, nodes))


# Kernel passes mostly look at statements, and these do not pay for visiting expressions.


def once(question: Callable[[S], N]) -> Callable[[S], N]:
    """Keep an answer on the statement, which is immutable, and which most passes leave as it is."""
    key = f"_{question.__name__}"

    @functools.wraps(question)
    def remembered(stmt: S) -> N:
        known = stmt.__dict__
        if key not in known:
            known[key] = question(stmt)
        return known[key]  # type: ignore[no-any-return]

    return remembered


def blocks(stmt: Stmt) -> tuple[Body, ...]:
    if not hasattr(stmt, "body"):
        return ()
    return (stmt.body, stmt.otherwise) if isinstance(stmt, k.If) else (stmt.body,)


def map_blocks(stmt: S, change: Callable[[Body], Body]) -> S:
    if not hasattr(stmt, "body"):
        return stmt
    return _rebuilt(stmt, _BLOCKS[: len(blocks(stmt))], change)


def with_blocks(stmt: S, *new: Body) -> S:
    rest = iter(new)
    return map_blocks(stmt, lambda _: next(rest))


def statements(body: Iterable[Stmt]) -> Iterator[Stmt]:
    """The statements of a block and of all blocks within it, in the order of the text."""
    found = []
    for stmt in body:
        found.append(stmt)
        if hasattr(stmt, "body"):
            found += _within(stmt)
    return iter(found)


@once
def _within(stmt: Stmt) -> tuple[Stmt, ...]:
    return tuple(statements(chain(*blocks(stmt))))


def find_all(body: Iterable[Stmt], *kinds: type[S]) -> list[S]:
    """The statements of these kinds, at any depth."""
    return [stmt for stmt in statements(body) if isinstance(stmt, kinds)]


def map_statements(body: Body, rule: Callable[[Stmt], Iterable[Stmt] | None]) -> Body:
    """Like `rewrite`, for statements alone, and parents first: what `rule` returns is final."""
    made: list[Stmt] = []
    within = functools.partial(map_statements, rule=rule)
    for stmt in body:
        if (new := rule(stmt)) is None:
            made.append(map_blocks(stmt, within))
        else:
            made.extend(located(new, stmt.origin))
    return body if _same(body, made) else tuple(made)


def is_one_step(stmt: Stmt) -> bool:
    """Whether a compound statement counts as a single step of its block."""
    is_vector_loop = isinstance(stmt, k.For) and stmt.kind == "vector"
    return is_vector_loop or isinstance(stmt, (k.Forall, k.Independent))


def grids(module: k.Module) -> list[k.Grid]:
    return find_all(module.body, k.Grid)


@once
def operands(stmt: Stmt) -> tuple[Expr, ...]:
    """The expressions in a statement itself, and not in the blocks that it holds."""
    return tuple(_exprs([getattr(stmt, name) for name in _operand_fields(stmt)]))


def _exprs(values: Iterable[Any]) -> list[Expr]:
    found = []
    for value in values:
        if isinstance(value, Expr):
            found.append(value)
        elif type(value) is tuple:
            found += _exprs(value)
        elif type(value) in (k.Region, k.Span):
            found += _exprs([getattr(value, name) for name in _fields(value)])
    return found


def _operand_fields(stmt: Any) -> list[str]:
    return _operand_fields_of_class(stmt.__class__)


@functools.cache
def _operand_fields_of_class(kind: Any) -> list[str]:
    return [name for name in _fields_of_class(kind) if name not in _NOT_OPERANDS]


def map_operands(stmt: S, change: Callable[[Expr], Expr]) -> S:
    if changed := {old: new for old in operands(stmt) if (new := change(old)) is not old}:
        return _rebuilt(stmt, _operand_fields(stmt), functools.partial(_with_exprs, changed))
    return stmt


def map_expressions(body: Body, change: Callable[[Expr], Expr]) -> Body:
    """`map_operands` for each statement, at any depth."""
    within = functools.partial(map_expressions, change=change)
    return tuple(map_operands(map_blocks(stmt, within), change) for stmt in body)


def _with_exprs(changed: Mapping[Expr, Expr], value: Any) -> Any:
    if isinstance(value, Expr):
        return changed.get(value, value)
    if type(value) is tuple:
        return tuple([_with_exprs(changed, item) for item in value])
    if type(value) in (k.Region, k.Span):
        return _rebuilt(value, _fields(value), functools.partial(_with_exprs, changed))
    return value


def with_operands(expr: Expr, new: Iterable[Expr]) -> Expr:
    """The same kind of expression, over other operands."""
    if _same(expr.operands, new := tuple(new)):
        return expr
    rest = iter(new)

    def take(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(next(rest) for _ in value)
        return next(rest) if isinstance(value, Expr) else value

    return _rebuilt(expr, _fields(expr), take)


def loads(expr: Expr) -> Iterator[Load]:
    if not expr.is_pure:
        for operand in expr.operands:
            yield from loads(operand)
        if isinstance(expr, Load):
            yield expr


def map_loads(expr: Expr, change: Callable[[Load], Expr]) -> Expr:
    if expr.is_pure:
        return expr
    expr = with_operands(expr, [map_loads(operand, change) for operand in expr.operands])
    return change(expr) if isinstance(expr, Load) else expr


def bound_by(stmt: Stmt) -> tuple[Var, ...]:
    var = getattr(stmt, "var", None)
    return (var,) if var else getattr(stmt, "vars", ())


def declared_by(stmt: Stmt) -> tuple[Var | Buffer, ...]:
    return (stmt.buffer,) if isinstance(stmt, (k.Alloc, k.Alias)) else bound_by(stmt)


def bound_in(body: Iterable[Stmt]) -> set[Var]:
    return {var for stmt in statements(body) for var in bound_by(stmt)}


def used_in(body: Iterable[Stmt]) -> set[Var]:
    return {var for stmt in statements(body) for x in operands(stmt) for var in x.variables}


def _fields(node: Any) -> Sequence[str]:
    return _fields_of_class(node.__class__)


@functools.cache
def _fields_of_class(kind: Any) -> Sequence[str]:
    """A node is a dataclass or a named tuple. Derived fields and origins are not its children."""
    if not issubclass(kind, Closed) and is_dataclass(kind):
        return [field.name for field in fields(kind) if field.init and field.compare]
    return getattr(kind, "_fields", _NO_NODE)


def _same(old: Any, new: Any) -> bool:
    return len(old) == len(new) and all(map(operator.is_, old, new))


def _rebuilt(node: N, names: Iterable[str], change: Callable[[Any], Any]) -> N:
    changed = {}
    for name in names:
        old = getattr(node, name)
        if (new := change(old)) is not old and not (type(old) is tuple and _same(old, new)):
            changed[name] = new
    if not changed:
        return node
    # Every pass spends its time here, and `replace` would take twice as long.
    values = [changed[name] if name in changed else getattr(node, name) for name in _fields(node)]
    if isinstance(node, Stmt):
        return type(node)(*values, origin=node.origin)
    if isinstance(node, (Expr, tuple)):
        return type(node)(*values)
    return replace(node, **changed)  # type: ignore[type-var]
