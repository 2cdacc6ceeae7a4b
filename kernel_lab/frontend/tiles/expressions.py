"""Translates Python expressions. What is known when compiling stays a Python value."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import inspect
import io
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

from kernel_lab.errors import Error, first_line, unknown
from kernel_lab.frontend.source import Listing
from kernel_lab.frontend.tiles import (
    bundles,
    elementwise,
    indexing,
    library,
    loops,
    ordering,
    printing,
    products,
    spellings,
)
from kernel_lab.frontend.tiles.builder import ONLY_INSIDE, Builder, Macro
from kernel_lab.frontend.tiles.bundles import Bundle
from kernel_lab.frontend.tiles.intrinsics import ATOMICS, NAMES, Intrinsic
from kernel_lab.frontend.tiles.jumps import Label
from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import BOOL, INDEX
from kernel_lab.ir.expr import Const, Expr

_OPERATORS: dict[type[ast.AST], tuple[str, Callable[..., Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("subtract", operator.sub),
    ast.Mult: ("multiply", operator.mul),
    ast.Div: ("divide", operator.truediv),
    ast.FloorDiv: ("floor_divide", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.Pow: ("power", operator.pow),
    ast.BitAnd: ("bitwise_and", operator.and_),
    ast.BitOr: ("bitwise_or", operator.or_),
    ast.BitXor: ("bitwise_xor", operator.xor),
    ast.LShift: ("left_shift", operator.lshift),
    ast.RShift: ("right_shift", operator.rshift),
    ast.USub: ("negative", operator.neg),
    ast.Invert: ("invert", operator.invert),
    ast.Not: ("logical_not", operator.not_),
    ast.Lt: ("less", operator.lt),
    ast.LtE: ("less_equal", operator.le),
    ast.Gt: ("greater", operator.gt),
    ast.GtE: ("greater_equal", operator.ge),
    ast.Eq: ("equal", operator.eq),
    ast.NotEq: ("not_equal", operator.ne),
    ast.Is: ("", operator.is_),
    ast.IsNot: ("", operator.is_not),
    ast.In: ("", lambda a, b: a in b),
    ast.NotIn: ("", lambda a, b: a not in b),
}
_RUN_TIME = Expr | elementwise.Array | Macro | Bundle | printing.Text

# All that printed IR can reach. It is never executed, and it has no way to any other object.
TEXT_NAMES = {"T": SimpleNamespace(), **{f.__name__: f for f in (range, min, max, abs, len, print)}}


@dataclass
class Frame:
    """One function that is being translated."""

    listing: Listing
    outside: Mapping[str, Any]
    """The function's closure and globals."""
    scopes: list[dict[str, Any]] = field(default_factory=lambda: [{}])
    """The function's own names, with a scope for each block that is decided at run time."""
    renamed: dict[str, str] = field(default_factory=dict)
    """A helper's local that is returned takes the name that the caller assigns it to."""

    own: frozenset[str] = frozenset()
    """The names that it binds anywhere. As in Python, they hide the globals throughout."""
    loops: list[ast.stmt | None] = field(default_factory=list)
    """For each scope but the first, its statement if that is a serial loop."""
    labels: dict[str, Label | None] = field(default_factory=dict)
    """Where `return`, `break` and `continue` go. None if a parallel loop is in the way."""
    callers: tuple[tuple[str, int], ...] = ()
    """The calls that led to this function, as in `Origin`."""

    def scope_of(self, name: str) -> dict[str, Any] | None:
        return next((scope for scope in reversed(self.scopes) if name in scope), None)


class ExpressionParser:
    frame: Frame

    def __init__(self, builder: Builder) -> None:
        self.b = builder

    @property
    def is_text(self) -> bool:
        return self.frame.outside is TEXT_NAMES

    def inline(
        self, function: Any, args: list[Any], named: dict[str, Any], wanted: str | None = None
    ) -> Any:
        raise NotImplementedError

    def blame(self, error: Error, node: ast.expr | ast.stmt) -> Error:
        if error.origin is None:
            error.origin = self.frame.listing.origin(node.lineno)
            before = error.origin.text.encode()[: node.col_offset]  # Python counts bytes.
            error.column = len(before.decode(errors="ignore"))
        return error

    def value(self, node: ast.expr, wanted: str | None = None) -> Any:
        """`wanted` is the name that it will be assigned to, for a call that declares something."""
        try:
            value = self._call(node, wanted) if isinstance(node, ast.Call) else self._value(node)
        except Error as error:
            raise self.blame(error, node) from error.__cause__
        if isinstance(value, Const) and value.dtype in (INDEX, BOOL) and self.b.folds:
            return value.value
        return value

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self._lookup(name)
            case ast.Constant(constant):
                return constant
            case ast.Attribute(owner, name):
                return self._attribute(self.value(owner), name)
            case ast.BinOp(left, op, right):
                return self.operate(op, *self.values([left, right]))
            case ast.Subscript(owner, key):
                return self._subscript(*self.values([owner, key]))
            case ast.Tuple(elements) | ast.List(elements):
                return self.values(elements)
            case ast.Slice(start, stop, step):
                return slice(*self.values([start, stop, step]))
            case ast.UnaryOp(op, operand):
                value = self.value(operand)
                return value if isinstance(op, ast.UAdd) else self.operate(op, value)
            case ast.Compare(left, ops, rights):
                return self._compare(self.value(left), ops, rights)
            case ast.BoolOp(op, [first, *rest]):
                value = self.value(first)
                for operand in rest:
                    later = functools.partial(self.value, operand)
                    value = self._logical(isinstance(op, ast.And), value, later)
                return value
            case ast.IfExp(test, then, otherwise):
                sides = (functools.partial(self.value, side) for side in (then, otherwise))
                return self._choose(self.value(test), *sides)
            case ast.JoinedStr(parts):
                return printing.joined(self.values(parts))
            case ast.FormattedValue(inner, conversion, spec):
                value, form = self.values([inner, spec])
                return printing.field(
                    self.b, value, form or "", chr(conversion) if conversion > 0 else None
                )
        raise unsupported(node)

    def values(
        self,
        nodes: Sequence[ast.expr | None],
        place: Any = None,
        wanted: Mapping[Any, str | None] = {},
    ) -> tuple[Any, ...]:
        """Evaluate from left to right. The node `place` names an element, and does not read it."""
        values: tuple[Any, ...] = ()
        for node in nodes:
            if isinstance(node, ast.Starred):
                values, items = self.after(values, node.value)
                values += natively(tuple, items)
            else:
                values, value = self.after(values, node, wanted.get(node))
                values += (indexing.place_of(value) if place and node is place else value,)
        return values

    def after(
        self, earlier: Any, node: ast.expr | None, wanted: str | None = None
    ) -> tuple[Any, Any]:
        """Give `earlier`, safe from the node's side effects, and the node's value."""
        if node is None or type(node) in (ast.Name, ast.Constant):  # These have no effects.
            return earlier, node and self.value(node)
        return ordering.then(self.b, earlier, lambda: self.value(node, wanted))

    def _lookup(self, name: str) -> Any:
        if (scope := self.frame.scope_of(name)) is not None:
            return scope[name]
        if name not in self.frame.own:
            if name in self.frame.outside:
                return self.frame.outside[name]
            if not self.is_text and hasattr(builtins, name):
                return getattr(builtins, name)
            if pointer := spellings.pointer(name):
                raise Error(f"There is no {name}.{pointer}")
        raise Error(
            f"{name} is used before it is bound. A name that is assigned in a loop or in only one "
            "branch ends there; to keep it, give it a value before."
        )

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Bundle):
            parts = bundles.each(self._attribute, owner, name)
            return parts if name in ("flat", "dtype") else parts[0]
        if isinstance(owner, elementwise.Array):
            return indexing.attribute(self.b, owner, name)
        if isinstance(owner, Expr) and name == "dtype":
            return NAMES[INDEX] if owner.dtype == INDEX else dtypes.NUMPY[owner.dtype]
        if owner is TEXT_NAMES["T"] or getattr(owner, "__name__", "") == "kernel_lab.tile":
            if name not in NAMES:
                if pointer := spellings.pointer(name):
                    raise Error(f"There is no T.{name}.{pointer}")
                raise unknown("name in the tile language:", name, NAMES)
            return NAMES[name]
        if isinstance(owner, str) and name == "format":
            return Macro(functools.partial(printing.formatted, owner))
        if self.is_text or isinstance(owner, Expr):
            raise Error(f"This value has no attribute {name} in a kernel.")
        return natively(getattr, owner, name)

    def _subscript(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, Bundle):
            return bundles.each(self._subscript, owner, key)
        if isinstance(owner, elementwise.Array):
            return indexing.subscript(self.b, owner, key)
        if _is_run_time(key) or isinstance(owner, Expr):
            raise Error("Only the kernel's arrays can be indexed at run time. Pass it as one.")
        return natively(operator.getitem, owner, key)

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        if isinstance(op, ast.MatMult):
            return products.dot.build(self.b, *operands)
        if type(op) not in _OPERATORS:
            raise unsupported(op)
        name, function = _OPERATORS[type(op)]
        if name and any(isinstance(operand, _RUN_TIME) for operand in operands):
            return elementwise.mapped(self.b, functools.partial(library.operator, name), *operands)
        if not isinstance(op, ast.Is | ast.IsNot | ast.Add) and _is_run_time(operands):
            raise Error("This comparison needs values that are known when compiling.")
        if self.is_text:
            _refuse_huge(name, operands)
        return natively(function, *operands)

    # Only the side that is needed gets evaluated, as in Python.

    def _compare(self, left: Any, ops: list[ast.cmpop], rights: list[ast.expr]) -> Any:
        left, right = self.after(left, rights[0])
        holds = self.operate(ops[0], left, right)
        if len(ops) == 1:
            return holds
        return self._logical(True, holds, lambda: self._compare(right, ops[1:], rights[1:]))

    def _logical(self, is_and: bool, first: Any, second: Callable[[], Any]) -> Any:
        if not isinstance(first, Expr):
            return second() if self.holds(first) == is_and else first
        condition = self.b.truth(first)
        body, value = self.b.apart(second)
        if not body and self.b.common_type([first, value]) == BOOL:
            return self.b.apply("logical_and" if is_and else "logical_or", condition, value)
        sides = [(body, value), ([], first if first.dtype != BOOL else not is_and)]
        return self._branch(condition, sides if is_and else sides[::-1])

    def _choose(self, test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if not isinstance(test, Expr):
            return then() if self.holds(test) else otherwise()
        return self._branch(self.b.truth(test), [self.b.apart(then), self.b.apart(otherwise)])

    def holds(self, constant: Any) -> bool:
        if isinstance(constant, _RUN_TIME):
            self.b.scalar(constant)
        return bool(natively(bool, constant))

    def _branch(self, condition: Expr, sides: list[tuple[list[k.Stmt], Any]]) -> Any:
        if not any(body for body, _ in sides):
            choose = functools.partial(elementwise.mapped, self.b, Builder.where)
            return bundles.each(choose, condition, sides[0][1], sides[1][1])
        dtype = self.b.either_type([value for _, value in sides])
        with self.b.ahead_of([stmt for body, _ in sides for stmt in body]):
            chosen = self.b.let("chosen", Const(0, dtype), mutable=True)
        then, otherwise = (
            (*body, k.Assign(chosen, self.b.scalar(value, dtype), origin=self.b.origin))
            for body, value in sides
        )
        self.b.emit(k.If(condition, then, otherwise))
        return chosen

    # Calls

    def _call(self, node: ast.Call, wanted: str | None) -> Any:
        function, args, named = self._arguments(node)
        if isinstance(function, Macro):
            return function.expand(self.b, *args, **named)
        if function is print:
            return printing.print_line(self.b, *args, **named)
        if isinstance(function, Intrinsic):
            build = functools.partial(self._build, function, named)
            return bundles.each(build, bundles.named(wanted, *args), *args)
        if self.is_text and not any(function is known for known in TEXT_NAMES.values()):
            raise Error("This is not a function of the tile language.")
        is_static = not _is_run_time((*args, *named.values()))
        if function is range and not named and (self.is_text or not is_static):
            return loops.counted(self.b, "serial", *args)
        if type(function) is type and function in loops.ITERATORS:
            if any(isinstance(arg, _RUN_TIME) for arg in args):
                raise Error(f"{function.__name__} takes tuples here. Loop over range, and index.")
            return natively(loops.iterate, function, args, named)
        if not isinstance(function, FunctionType | MethodType):
            if is_static:
                return natively(function, *args, **named)
            return library.call(self.b, function, args, named)
        if is_static:
            try:
                return self._call_now(function, args, named)
            except Exception as error:
                # The helper uses the tile language. If not, inlining points at the bad line.
                if isinstance(error, Error) and not error.cause.endswith(ONLY_INSIDE):
                    raise
        return self.inline(function, args, named, wanted)

    def _call_now(self, function: Any, args: list[Any], named: dict[str, Any]) -> Any:
        """What a helper prints is printed when a thread gets here, as if it had been inlined."""
        if (function.__module__ or "").startswith("kernel_lab."):
            return function(*args, **named)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            result = function(*args, **named)
        for line in printed.getvalue().splitlines():
            printing.print_line(self.b, line)
        return result

    def _arguments(self, node: ast.Call) -> tuple[Any, list[Any], dict[str, Any]]:
        function, count = self.value(node.func), len(node.keywords)
        if any(keyword.arg is None for keyword in node.keywords):
            raise Error("The tile language has no ** in calls.")
        nodes = {str(keyword.arg): keyword.value for keyword in node.keywords}
        is_atomic = isinstance(function, Intrinsic) and function in ATOMICS
        element = nodes.get("element", next(iter(node.args), None)) if is_atomic else None
        values = list(self.values([*node.args, *nodes.values()], place=element))
        first = len(values) - count
        return function, values[:first], dict(zip(nodes, values[first:], strict=True))

    def _build(self, function: Intrinsic, named: dict[str, Any], wanted: Any, *args: Any) -> Any:
        self.b.wanted = wanted
        try:
            if function.is_elementwise:
                return elementwise.mapped(self.b, function.build, *args, **named)
            return function.build(self.b, *args, **named)
        except (TypeError, ValueError, ArithmeticError) as error:
            usage = ", ".join(inspect.signature(function).parameters)
            complaint = first_line(error).removeprefix(f"{function.build.__qualname__}() ")
            raise Error(f"Wrong arguments for {function}({usage}): {complaint}") from None
        finally:
            self.b.wanted = None


def natively(function: Any, *args: Any, **named: Any) -> Any:
    try:
        return function(*args, **named)
    except Error:
        raise
    except Exception as error:
        raise Error(f"{type(error).__name__}: {first_line(error)}") from None


def _is_run_time(value: Any) -> bool:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    return any(map(_is_run_time, value)) if type(value) is tuple else isinstance(value, _RUN_TIME)


def _refuse_huge(name: str, operands: tuple[Any, ...]) -> None:
    """Pasted text must not be able to keep the parser busy, as `9 ** 9 ** 9` would."""
    if not all(isinstance(x, int | float) for x in operands):
        if name not in ("equal", "not_equal"):
            raise Error("Arithmetic takes numbers.")
    elif any(isinstance(x, int) and abs(x) >> 128 for x in operands) or (
        name in ("power", "left_shift") and abs(operands[1]) > 128
    ):
        raise Error("This number is too large.")


def unsupported(node: ast.AST) -> Error:
    words = {
        "FunctionDef": "nested functions. Define the helper outside the kernel",
        "Lambda": "lambdas. Define the helper outside the kernel",
        **dict.fromkeys(("For", "While"), "else on a loop"),
        "With": "`with`, but for T.independent(). A launch is `for b in T.grid(...)`",
    }
    kind = type(node).__name__
    return Error(f"The tile language has no {words.get(kind, f'{kind} syntax')}.")
