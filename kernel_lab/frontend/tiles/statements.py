"""Translates Python statements into kernel IR."""

from __future__ import annotations

import ast
import functools
import inspect
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from kernel_lab.errors import OUR_BUG, Error, Origin, first_line
from kernel_lab.frontend.source import Definition, definition
from kernel_lab.frontend.tiles import (
    jumps,
    operators,
    ordering,
    syntax,
)
from kernel_lab.frontend.tiles.assignments import AssignmentParser
from kernel_lab.frontend.tiles.builder import Builder
from kernel_lab.frontend.tiles.expressions import Frame, natively, unsupported
from kernel_lab.frontend.tiles.jumps import Label
from kernel_lab.frontend.tiles.loops import Loop, counted
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import Buffer, Const, Expr, Var
from kernel_lab.ir.names import Names
from kernel_lab.ir.operator import Operator
from kernel_lab.ir.traversal import bound_by, loads

MAX_CALL_DEPTH = 24
MAX_INLINED, MAX_STATEMENTS = 4096, 50_000
"""Helpers that call helpers, and unrolled loops in one another, multiply a kernel's size."""

Rest = Sequence[ast.stmt]
"""The statements that follow, as far as a name bound here would reach."""


class Parser(AssignmentParser):
    def __init__(self, builder: Builder, on_behalf: Origin | None = None) -> None:
        super().__init__(builder)
        self.on_behalf = on_behalf
        """The user's line, when what is parsed is one of the compiler's templates."""
        self._depth = self._inlined = self._statements = 0

    # Functions

    def inline(
        self, function: Any, args: list[Any], named: dict[str, Any], wanted: str | None = None
    ) -> Any:
        if inspect.ismethod(function):
            function, args = function.__func__, [function.__self__, *args]
        if self._depth == MAX_CALL_DEPTH:
            raise Error(f"Helpers are inlined, so {function.__name__} cannot recurse this deep.")
        self._inlined += 1
        if self._inlined > MAX_INLINED:
            raise Error(f"Helpers are inlined, at most {MAX_INLINED:,} times in all. Use a loop.")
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
        body = syntax.body_of(source.node)
        self.frame.callers = ((origin.file, origin.line), *origin.callers) if origin else ()
        returned = body[-1].value if body and isinstance(body[-1], ast.Return) else None
        if isinstance(returned, ast.Name) and wanted:
            self.frame.renamed[returned.id] = wanted
        if not self.is_text:
            self.frame.own = syntax.own_names(source.node)
        changed = {name for stmt in body for name in syntax.assigned(stmt)}
        for name, value in args.items():
            # A template never keeps its caller's mutable local, so it needs no copy of one.
            is_named = isinstance(value, Var | Const) and (value.is_pure or self.on_behalf)
            is_computed = isinstance(value, Expr) and not is_named
            if (name in changed and not isinstance(value, Buffer | k.Region)) or is_computed:
                self._bind(name, value, name in changed)
            else:
                # A helper can store to memory, but it cannot assign its caller's locals.
                held = ordering.settled(self.b, value, lambda expr: any(loads(expr)))
                self.frame.scopes[0][name] = held
        label = self.frame.labels["return"] = Label(self.b, "returned")
        self._block(body, [])
        result = label.land()
        self.b.origin, self._depth = origin, self._depth - 1
        if caller:
            self.frame = caller
        return result

    def _operator(self, node: ast.FunctionDef, declared: operators.Declaration) -> Operator:
        """A function under `@T.operator`. It sees none of the kernel's local names."""
        inner = Parser(Builder(Names(), self.b.float_type, self.b.folds))
        kinds = {arg.arg: arg.annotation and self.value(arg.annotation) for arg in node.args.args}
        params = {name: operators.parameter(inner.b, name, kind) for name, kind in kinds.items()}
        returned = inner.translate(Definition(node, self.frame.listing), self.frame.outside, params)
        end = self.frame.listing.origin(node.body[-1].lineno)
        made = declared.of(node.name, inner.b, [*params.values()], returned, end)
        return self.b.operators.named(made)

    # Blocks

    def _block(self, block: Sequence[ast.stmt], after: Rest) -> None:
        following = [*block, *after]
        last_assigned = {
            name: n for n, stmt in enumerate(following) for name in syntax.assigned(stmt)
        }
        for position, stmt in enumerate(block):
            self._locate(stmt)
            again = {name for name in syntax.assigned(stmt) if last_assigned[name] > position}
            self._statements += not self.is_text
            try:
                if self._statements > MAX_STATEMENTS:
                    raise Error(f"Unrolled and inlined, this passes {MAX_STATEMENTS:,} statements.")
                rest = following[position + 1 :] if isinstance(stmt, ast.If | ast.For) else ()
                self._statement(stmt, rest, again)
            except Error as error:
                raise self.blame(error, stmt) from error.__cause__
            except (TypeError, ValueError, ArithmeticError, LookupError, AttributeError) as error:
                cause = f"This line could not be read: {first_line(error)}. {OUR_BUG}"
                raise self.blame(Error(cause), stmt) from error
            if jumps.never_ends(self.b.statements):
                break

    def _locate(self, stmt: ast.stmt) -> None:
        origin = self.frame.listing.origin(stmt.lineno)
        if self.on_behalf:
            # A template's comments go into the emitted source.
            if (above := self.frame.listing.origin(stmt.lineno - 1).text.strip()).startswith("# "):
                self.on_behalf = replace(self.on_behalf, comment=above[2:])
            self.b.origin = replace(self.on_behalf, template=origin)
        else:
            self.b.origin = replace(origin, callers=self.frame.callers)

    @contextmanager
    def _scope(self, repeats: ast.stmt | None = None) -> Iterator[None]:
        self.frame.scopes.append({})
        self.frame.loops.append(repeats)
        yield
        self.frame.scopes.pop()
        self.frame.loops.pop()

    @contextmanager
    def _nested(
        self, head: k.Stmt | None = None, repeats: ast.stmt | None = None
    ) -> Iterator[list[k.Stmt]]:
        with self._scope(repeats), self.b.block(*bound_by(head) if head else (), head=head) as body:
            yield body

    @contextmanager
    def _landing(self, flag: str, *words: str) -> Iterator[None]:
        """A jump that sets this flag goes to the end of what is emitted within the `with`."""
        outer, label = self.frame.labels, Label(self.b, flag)
        self.frame.labels = outer | dict.fromkeys(words, label)
        yield
        self.frame.labels = outer
        if label.land() is not None:
            raise Error("A grid returns nothing. It writes into the kernel's arguments.")

    def _statement(self, stmt: ast.stmt, rest: Rest, again: set[str]) -> None:
        match stmt:
            case ast.Assign(targets, value):
                self._assignment(targets, value, again)
            case ast.AnnAssign(target, _, value) if value:
                self._assignment([target], value, again)
            case ast.AugAssign(target, op, value):
                self._augment(target, op, value, again)
            case ast.Expr(value):
                if isinstance(self.value(value, wanted=""), Loop | range):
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
                self._assert(test, message)
            case ast.Return() | ast.Break() | ast.Continue():
                self._jump(type(stmt).__name__.lower(), getattr(stmt, "value", None))
            case ast.FunctionDef(name, decorator_list=[decorator]) if isinstance(
                declared := self.value(decorator), operators.Declaration
            ):
                self.frame.scopes[-1][name] = self._operator(stmt, declared)
            case ast.Pass():
                pass
            case _:
                raise unsupported(stmt)

    def _assert(self, test: ast.expr, message: ast.expr | None) -> None:
        if not isinstance(condition := self.value(test), Expr):
            if self.holds(condition):
                return
            has_jumped = any(label and label.jumps for label in self.frame.labels.values())
            if not (self.b.is_in_a_branch or (self.b.is_in_a_grid and has_jumped)):
                raise Error(f"Assertion failed: {self.value(message) if message else ''}")
            condition = False
        self.b.emit(k.Assert(self.b.truth(condition), self._message(message) if message else ""))

    def _message(self, node: ast.expr) -> str:
        """A device reports no values, so a message that needs any is quoted instead."""
        if isinstance(node, ast.Constant | ast.Name | ast.JoinedStr):
            with suppress(Error):
                if isinstance(text := self.b.apart(lambda: self.value(node))[1], str):
                    return text
        return ast.unparse(node)

    def _jump(self, word: str, result: ast.expr | None) -> None:
        if word not in self.frame.labels:
            raise Error(f"{word} stands outside any loop.")
        if (label := self.frame.labels[word]) is None:
            raise Error(
                f"The iterations of this loop are independent, so one cannot {word} for the "
                "others. To end just this one, use continue."
            )
        label.jump(result and self.value(result))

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
        with self._landing("stopped", "break"):
            with self._nested(repeats=stmt) as body:
                self._trip(stmt.body, "continue")
                if going and not jumps.never_ends(body):
                    self._locate(stmt)
                    self.b.emit(k.Assign(going, self.b.truth(self.value(stmt.test))))
            self.b.emit(k.While(going or condition, tuple(body)))

    def _trip(self, block: Rest, *words: str) -> None:
        with self._landing("returned" if "return" in words else "skipped", *words):
            self._block(block, [])

    def _for(self, stmt: ast.For, rest: Rest) -> None:
        if isinstance(over := self.value(stmt.iter), range):
            over = counted(self.b, "serial", over.start, over.stop, over.step)
        is_single = isinstance(over, Loop) and over.is_single
        if is_single and self.on_behalf and not syntax.is_left_early(stmt):
            self._assign(stmt.target, 0, set())  # A template leaves no loop of one trip behind.
            self._block(stmt.body, rest)
        elif isinstance(over, Loop):
            is_unpacked = isinstance(stmt.target, ast.Tuple)
            targets = stmt.target.elts if isinstance(stmt.target, ast.Tuple) else [stmt.target]
            if len(targets) != over.rank or (is_unpacked and over.rank == 1):
                raise Error(f"This loop gives {over.rank} indices, and needs a name for each.")
            self._loop(stmt, over, targets, stmt.body)
        elif isinstance(over, tuple | list) and not self.is_text:
            self._unroll(stmt, ordering.settled(self.b, over), rest)
        else:
            raise Error("A for runs over range, T.grid, T.forall, T.unroll or a constant tuple.")

    def _unroll(self, stmt: ast.For, items: Sequence[Any], rest: Rest) -> None:
        # What a trip binds must end with it, if a jump can skip some of it at run time.
        is_scoped = syntax.is_left_early(stmt)
        if is_scoped:
            self._make_mutable(stmt)
            for name in syntax.stored(stmt.target):
                (self.frame.scope_of(name) or {}).pop(name, None)
        with self._landing("stopped", "break"):
            for item in items:
                with (
                    self._scope() if is_scoped else nullcontext(),
                    self._landing("skipped", "continue"),
                ):
                    self._assign(stmt.target, item, set())
                    self._block(stmt.body, [*stmt.body, *rest])
                if jumps.never_ends(self.b.statements):
                    break

    def _loop(self, stmt: ast.stmt, loop: Any, targets: list[ast.expr], block: Rest) -> None:
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        if len(names) != len(targets):
            raise Error("Each index of a loop needs a plain name.")
        if not isinstance(loop, Loop) or len(names) != loop.rank:
            raise unsupported(stmt)
        if clash := set(names) & syntax.assigned(stmt):
            raise Error(f"The loop's index {min(clash)} is assigned in its body. Use a new name.")
        # Parallel iterations share nothing, so a name that they assign first is their own.
        reused = [name for name in syntax.assigned(stmt) if self.frame.scope_of(name)]
        own = set(reused) - syntax.exposed(block) if loop.is_parallel and reused else set()
        for name in names:
            self._refuse_if_carried(name)
        for name in (*names, *own):
            (self.frame.scope_of(name) or {}).pop(name, None)
        self._make_mutable(stmt)
        variables = tuple(map(self.b.names.var, names))
        head, outer = loop.around(variables, ()), self.frame.labels
        ends_a_trip = ["continue"] if variables else []
        if isinstance(head, k.Grid):
            ends_a_trip.append("return")
        is_independent = loop.is_parallel or (isinstance(head, k.For) and head.kind == "vector")
        with self._landing("stopped", *(["break"] if variables else [])):
            if is_independent:
                self.frame.labels = outer | {"break": None, "return": None}
            with self._nested(head, None if loop.is_parallel else stmt) as body:
                self.frame.scopes[-1].update(zip(names, variables, strict=True))
                self._trip(block, *ends_a_trip)
            self.b.emit(loop.around(variables, tuple(body)))

    def _refuse_if_carried(self, index: str) -> None:
        """In Python, the next trip of an outer loop would find this loop's last index."""
        scopes = self.frame.scopes
        depth = next((n for n, scope in enumerate(scopes) if index in scope), len(scopes))
        if any(loop and index in syntax.exposed([loop]) for loop in self.frame.loops[depth:]):
            raise Error(f"An outer loop reads {index}, which this loop overwrites. Use a new name.")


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
