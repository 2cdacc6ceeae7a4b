"""Translates Python statements into kernel IR."""

from __future__ import annotations

import ast
import functools
import inspect
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from kernel_lab.errors import Error, Origin
from kernel_lab.frontend.source import Definition, definition
from kernel_lab.frontend.tiles import indexing, syntax
from kernel_lab.frontend.tiles.builder import Builder
from kernel_lab.frontend.tiles.expressions import ExpressionParser, Frame, natively, unsupported
from kernel_lab.frontend.tiles.intrinsics import Loop
from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import BOOL
from kernel_lab.ir.expr import Const, Expr, Load, Var
from kernel_lab.ir.traversal import bound_by

MAX_CALL_DEPTH = 24
_NUMBERS = (bool, int, float, np.number, np.bool_)

Rest = Sequence[ast.stmt]
"""The statements that follow, as far as a name bound here would reach."""


class Parser(ExpressionParser):
    def __init__(self, builder: Builder, on_behalf: Origin | None = None) -> None:
        super().__init__(builder)
        self.on_behalf = on_behalf
        """The user's line, when what is parsed is one of the compiler's templates."""
        self.types: list[str] = []
        """The type of each mutable local that is not declared with one, in order."""
        self.is_settled = True
        """False once an assignment has widened one of `types`, so that parsing must be redone."""
        self._inferred: dict[Var, int] = {}
        self._declared = 0
        self._depth = 0

    # Functions

    def inline(
        self, function: Any, args: list[Any], named: dict[str, Any], wanted: str | None = None
    ) -> Any:
        if inspect.ismethod(function):
            function, args = function.__func__, [function.__self__, *args]
        if self._depth == MAX_CALL_DEPTH:
            raise Error(f"Helpers are inlined, so {function.__name__} cannot recurse this deep.")
        source, signature = _helper(function)
        bound = natively(signature.bind, *args, **named)
        bound.apply_defaults()
        return self.translate(source, outside_of(function), bound.arguments, wanted)

    def translate(
        self,
        source: Definition,
        outside: Mapping[str, Any],
        args: dict[str, Any],
        wanted: str | None = None,
    ) -> Any:
        """Emit a function's body, and give what it returns."""
        caller, origin = getattr(self, "frame", None), self.b.origin
        self.frame, self._depth = Frame(source.listing, outside), self._depth + 1
        body = syntax.single_exit(source.node)
        returned = body[-1].value if body and isinstance(body[-1], ast.Return) else None
        if isinstance(returned, ast.Name) and wanted:
            self.frame.renamed[returned.id] = wanted
        changed = {name for stmt in body for name in syntax.assigned(stmt)}
        for name, value in args.items():
            is_computed = isinstance(value, Expr) and (value.operands or not value.is_pure)
            if name in changed or is_computed:
                self._bind(name, value, name in changed)
            else:
                self.frame.scopes[0][name] = value
        if body and isinstance(body[-1], ast.Return):
            self._block(body[:-1], body[-1:])
            self._locate(body[-1])
        else:
            self._block(body, [])
        result = returned and self.value(returned)
        self.b.origin, self._depth = origin, self._depth - 1
        if caller:
            self.frame = caller
        return result

    # Blocks

    def _block(self, block: Sequence[ast.stmt], after: Rest) -> None:
        following = [*block, *after]
        last_assigned = {
            name: n for n, stmt in enumerate(following) for name in syntax.assigned(stmt)
        }
        for position, stmt in enumerate(block):
            self._locate(stmt)
            again = {name for name in syntax.assigned(stmt) if last_assigned[name] > position}
            try:
                rest = following[position + 1 :] if isinstance(stmt, ast.If | ast.For) else ()
                self._statement(stmt, rest, again)
            except Error as error:
                raise self.blame(error, stmt) from error.__cause__

    def _locate(self, stmt: ast.stmt) -> None:
        origin = self.frame.listing.origin(stmt.lineno)
        self.b.origin = replace(self.on_behalf, template=origin) if self.on_behalf else origin

    @contextmanager
    def _nested(self, *variables: Var) -> Iterator[list[k.Stmt]]:
        self.frame.scopes.append({})
        with self.b.block(*variables) as body:
            yield body
        self.frame.scopes.pop()

    def _statement(self, stmt: ast.stmt, rest: Rest, again: set[str]) -> None:
        match stmt:
            case ast.Assign(targets, value):
                self._assignment(targets, value, again)
            case ast.AnnAssign(target, _, value) if value:
                self._assignment([target], value, again)
            case ast.AugAssign(target, op, value):
                old = self.value(target)
                new = self.operate(op, old, self.value(value))
                if isinstance(old, Load):
                    self._store(old, new)
                else:
                    self._assign(target, new, again)
            case ast.Expr(value):
                if isinstance(self.value(value, wanted=""), Loop):
                    raise Error("This belongs in a for statement.")
            case ast.If():
                self._if(stmt, rest)
            case ast.For(orelse=[]):
                self._for(stmt, rest)
            case ast.While(orelse=[]):
                self._while(stmt)
            case ast.With([ast.withitem(context, None)], body):
                self._loop(stmt, self.value(context), [], body)
            case ast.Assert(test, message):
                if isinstance(condition := self.value(test), Expr):
                    self.b.emit(k.Assert(self.b.truth(condition)))
                elif not self.holds(condition):
                    raise Error(f"Assertion failed: {self.value(message) if message else ''}")
            case ast.Pass():
                pass
            case _:
                raise unsupported(stmt)

    def _if(self, stmt: ast.If, rest: Rest) -> None:
        if not isinstance(test := self.value(stmt.test), Expr):
            self._block(stmt.body if self.holds(test) else stmt.orelse, rest)
            return
        self._make_mutable(stmt)
        new = {name for name in syntax.surely_assigned([stmt]) if not self.frame.scope_of(name)}
        for name in sorted(new and new & syntax.exposed(rest)):
            self.frame.scopes[-1][name] = self._mutable(name, False)
        sides = []
        for side in (stmt.body, stmt.orelse):
            with self._nested() as body:
                self._block(side, [])
            sides.append(tuple(body))
        self.b.emit(k.If(self.b.truth(test), *sides))

    def _while(self, stmt: ast.While) -> None:
        self._make_mutable(stmt)
        start = len(self.b.statements)
        condition = self.b.truth(self.value(stmt.test))
        # A test that needs statements, such as an atomic, is made again at the end of each trip.
        going = self.b.let("going", condition, mutable=True) if self.b.statements[start:] else None
        with self._nested() as body:
            self._block(stmt.body, [])
            if going:
                self._locate(stmt)
                self.b.emit(k.Assign(going, self.b.truth(self.value(stmt.test))))
        self.b.emit(k.While(going or condition, tuple(body)))

    def _for(self, stmt: ast.For, rest: Rest) -> None:
        over = self.value(stmt.iter)
        if isinstance(over, Loop):
            is_unpacked = isinstance(stmt.target, ast.Tuple)
            targets = stmt.target.elts if isinstance(stmt.target, ast.Tuple) else [stmt.target]
            if len(targets) != over.rank or (is_unpacked and over.rank == 1):
                raise Error(f"This loop gives {over.rank} indices, and needs a name for each.")
            self._loop(stmt, over, targets, stmt.body)
        elif isinstance(over, tuple | list) and not self.is_text:
            for item in over:
                self._assign(stmt.target, item, set())
                self._block(stmt.body, [*stmt.body, *rest])
        else:
            raise Error("A for runs over range, T.grid, T.forall, T.unroll or a constant tuple.")

    def _loop(self, stmt: ast.stmt, loop: Any, targets: list[ast.expr], block: Rest) -> None:
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        if not isinstance(loop, Loop) or len(names) != loop.rank:
            raise unsupported(stmt)
        if clash := set(names) & syntax.assigned(stmt):
            raise Error(f"The loop's index {min(clash)} is assigned in its body. Use a new name.")
        # Parallel iterations share nothing, so a name that they assign first is their own.
        reused = [name for name in syntax.assigned(stmt) if self.frame.scope_of(name)]
        own = set(reused) - syntax.exposed(block) if loop.is_parallel and reused else set()
        for name in (*names, *own):
            (self.frame.scope_of(name) or {}).pop(name, None)
        self._make_mutable(stmt)
        variables = tuple(map(self.b.names.var, names))
        with self._nested(*variables) as body:
            self.frame.scopes[-1].update(zip(names, variables, strict=True))
            self._block(block, [])
        self.b.emit(loop.around(variables, tuple(body)))

    # Assignment

    def _assignment(self, targets: list[ast.expr], node: ast.expr, again: set[str]) -> None:
        match targets, node:
            case [ast.Name(name)], ast.Call() if not self.frame.scope_of(name):
                start = len(self.b.statements)
                value = self.value(node, wanted=self.frame.renamed.get(name, name))
                is_new = any(bound_by(s) == (value,) for s in self.b.statements[start:][-1:])
                if is_new and (value.mutable or name not in again):
                    self.frame.scopes[-1][name] = value
                else:
                    self._bind(name, value, name in again)
            case [ast.Subscript() as place], ast.IfExp(mask, source, ast.Constant(0)) if isinstance(
                vector := self.value(place), k.Region
            ):
                loaded, condition = self.value(source), self.b.truth(self.value(mask))
                self.b.emit(indexing.move(vector, loaded, condition))
            case _:
                value = self.value(node)
                for target in targets:
                    self._assign(target, self._settled(value) if targets[1:] else value, again)

    def _assign(self, target: ast.expr, value: Any, again: set[str]) -> None:
        match target:
            case ast.Name("_") if not self.is_text:
                pass
            case ast.Name(name):
                self._bind(name, value, name in again)
            case ast.Subscript():
                self._store(self.value(target), value)
            case ast.Tuple(parts) | ast.List(parts):
                if not isinstance(value, tuple | list) or len(value) != len(parts):
                    given = f"{len(value)} values" if isinstance(value, tuple) else "one value"
                    raise Error(f"Cannot unpack {given} into {len(parts)} names.")
                for part, item in zip(parts, list(map(self._settled, value)), strict=True):
                    self._unpack(part, item, again)
            case _:
                raise unsupported(target)

    def _unpack(self, target: ast.expr, value: Any, again: set[str]) -> None:
        """In `m, n = x.shape`, a new name for a named extent needs no binding."""
        match target, value:
            case ast.Name(name), Var(mutable=False) if name not in again:
                if not self.frame.scope_of(name):
                    self.frame.scopes[-1][name] = value
                    return
        self._assign(target, value, again)

    def _settled(self, value: Any) -> Any:
        """The value as it is now, whatever is assigned or stored next."""
        if not isinstance(value, Expr) or value.is_pure:
            return value
        return self.b.let(value.name if isinstance(value, Var) else "value", value)

    def _store(self, place: Any, value: Any) -> None:
        if isinstance(place, Load):
            self.b.emit(k.Store(place.buffer, place.indices, self.b.scalar(value, place.dtype)))
        elif not isinstance(place, k.Region):
            raise Error("Only the kernel's arrays can be assigned into.")
        elif isinstance(value, k.Region) and "local" in (place.buffer.space, value.buffer.space):
            self.b.emit(indexing.move(place, value))
        elif isinstance(value, indexing.Indexable):
            self.b.emit(indexing.copy(self.b, indexing.region_of(value), indexing.region_of(place)))
        else:
            self.b.emit(indexing.fill(self.b, indexing.region_of(place), self._settled(value)))

    def _bind(self, name: str, value: Any, is_assigned_again: bool) -> None:
        scope = self.frame.scope_of(name)
        old = scope and scope[name]
        if isinstance(old, Var) and old.mutable:
            self._update(old, value)
        elif scope is not None and scope is not self.frame.scopes[-1]:
            raise Error(f"What {name} stands for cannot change at run time. Use a new name.")
        elif isinstance(value, Expr):
            var = self._mutable(name, value) if is_assigned_again else self.b.let(name, value)
            self.frame.scopes[-1][name] = var
        else:
            is_tuple = type(value) is tuple
            self.frame.scopes[-1][name] = tuple(map(self._settled, value)) if is_tuple else value

    def _make_mutable(self, stmt: ast.stmt) -> None:
        """A constant becomes a local once a run-time loop or branch may assign it."""
        for name in sorted(syntax.assigned(stmt)):
            scope = self.frame.scopes[-1]
            if isinstance(scope.get(name), _NUMBERS):
                scope[name] = self._mutable(name, scope[name])

    def _mutable(self, name: str, value: Any) -> Var:
        number, self._declared = self._declared, self._declared + 1
        if number == len(self.types):
            self.types.append(self.b.common_type([value]))
        self._widen(number, value)
        var = self.b.let(name, self.b.scalar(value, self.types[number]), mutable=True)
        self._inferred[var] = number
        return var

    def _update(self, var: Var, value: Any) -> None:
        if var in self._inferred:
            self._widen(self._inferred[var], value)
            # Until the type has settled, a constant may not fit it.
            value = self.b.scalar(value) if not self.is_settled else value
        self.b.emit(k.Assign(var, self.b.scalar(value, var.dtype)))

    def _widen(self, number: int, value: Any) -> None:
        wider = dtypes.computed_as(self.b.common_type([Const(0, self.types[number]), value]))
        if wider not in (self.types[number], BOOL):
            self.types[number], self.is_settled = wider, False


def outside_of(function: Any) -> Mapping[str, Any]:
    closure = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            closure[name] = cell.cell_contents
    return ChainMap(closure, function.__globals__)


@functools.lru_cache(maxsize=256)
def _helper(function: Any) -> tuple[Definition, inspect.Signature]:
    return definition(function), inspect.signature(function)


def expand(b: Builder, template: Callable[..., Any], *args: Any) -> Any:
    """Emit one of the compiler's own functions, on behalf of the line that `b` is at.

    Templates declare their mutable locals with `T.var`, so one reading settles their types.
    """
    parser = Parser(b, on_behalf=b.origin or Origin("", 0, ""))
    result = parser.inline(template, list(args), {})
    assert parser.is_settled, f"{template.__name__} needs T.var for a local that changes type"
    return result
