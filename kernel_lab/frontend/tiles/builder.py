"""Collects statements, and gives scalars the types that NumPy would."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernel_lab.analysis.ranges import Scope
from kernel_lab.errors import Error, Origin
from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import BOOL, FLOATS, INDEX, INTEGERS
from kernel_lab.ir.expr import Buffer, Cast, Const, Expr, Op, Select, Var, apply, cast, select
from kernel_lab.ir.names import Names, OperatorNames
from kernel_lab.ir.operations import ON_BOOLS, OPERATIONS
from kernel_lab.ir.traversal import blocks, declared_by, statements

MAX_NESTING = 60
MAX_DEPTH, MAX_SIZE = 120, 100_000
ONLY_INSIDE = "works only inside a function that is marked @T.kernel."
"""How the refusal ends when something of the tile language is called as ordinary Python."""


@dataclass(frozen=True)
class Macro:
    """A Python function that a kernel calls to have IR built. It is given the builder first."""

    expand: Callable[..., Any]

    def __call__(self, *args: Any) -> Any:
        raise Error(f"A macro {ONLY_INSIDE}")


class Builder:
    def __init__(self, names: Names, float_type: str = "float32", folds: bool = True) -> None:
        self.names, self.operators = names, OperatorNames(names)
        self.float_type = float_type
        """What an index becomes when it meets a Python float."""
        self.folds = folds
        """Printed IR is read back exactly as it stands, without folding."""
        self.origin: Origin | None = None
        self.block_shape: tuple[int, ...] = (1,)
        """The threads of the latest grid, along each axis."""
        self.carried: set[Buffer] = set()
        """The fragments of names that a run-time loop or branch assigns, and so overwrites."""
        self.wanted: str | None = None
        """The name that the value being built will be assigned to. Empty if it is dropped."""
        self._blocks: list[list[k.Stmt]] = [[]]
        self._heads: list[k.Stmt | None] = [None]

    # Statements

    @property
    def statements(self) -> list[k.Stmt]:
        """The open block, so far."""
        return self._blocks[-1]

    def emit(self, stmt: k.Stmt, origin: Origin | None = None) -> None:
        if stmt.origin is None:
            vars(stmt)["origin"] = origin or self.origin
        self.statements.append(stmt)

    @contextmanager
    def block(self, *variables: Var, head: k.Stmt | None = None) -> Iterator[list[k.Stmt]]:
        """Collect a nested block. Its names, and those of its loop `variables`, end with it.

        `head` is that loop, as yet without a body.
        """
        if len(self._blocks) > MAX_NESTING:
            raise Error(f"Blocks are nested more than {MAX_NESTING} deep.")
        origin = self.origin
        body: list[k.Stmt] = []
        self._blocks.append(body)
        self._heads.append(head)
        yield body
        self._blocks.pop()
        self._heads.pop()
        self.origin = origin
        ended = (it.name for stmt in body if not blocks(stmt) for it in declared_by(stmt))
        self.names.release([*(var.name for var in variables), *ended])

    def apart(self, evaluate: Callable[[], Any]) -> tuple[list[k.Stmt], Any]:
        """Call `evaluate`. Give the statements that it built, not yet emitted, and its value."""
        start = len(self.statements)
        value = evaluate()
        body = self.statements[start:]
        del self.statements[start:]
        return body, value

    @contextmanager
    def ahead_of(self, body: Sequence[k.Stmt]) -> Iterator[None]:
        """Bind names that will stand before `body`, and so must differ from all within it."""
        nested = (inner for stmt in body if blocks(stmt) for inner in statements([stmt]))
        reserved = [self.names.fresh(it.name) for stmt in nested for it in declared_by(stmt)]
        yield
        self.names.release(reserved)

    def in_sight(self) -> list[k.Stmt]:
        """The statements of all open blocks."""
        return [stmt for block in self._blocks for stmt in block]

    def let(self, name: str, value: Expr, mutable: bool = False, at: Origin | None = None) -> Var:
        var = self.names.var(name, value.dtype, mutable)
        self.emit(k.Let(var, value), at)
        return var

    def name(self, otherwise: str) -> str:
        return self.names.fresh(self.wanted or otherwise)

    def known(self) -> Scope:
        """What the loops and the bindings in sight say."""
        scope = Scope()
        for head, block in zip(self._heads, self._blocks, strict=True):
            scope = scope.enter(head) if head else scope
            for stmt in block:
                scope.learn(stmt)
        return scope

    @property
    def is_in_a_grid(self) -> bool:
        return any(isinstance(head, k.Grid) for head in self._heads)

    @property
    def is_in_a_branch(self) -> bool:
        """Whether a loop or a branch within a grid decides who gets here."""
        return self.is_in_a_grid and not isinstance(self._heads[-1], k.Grid)

    @property
    def threads(self) -> int:
        return math.prod(self.block_shape)

    # Scalars

    def scalar(self, value: Any, dtype: str | None = None) -> Expr:
        """`value` as an expression, converted to `dtype` if one is given."""
        if isinstance(value, np.generic):
            value = Const(value.item(), dtypes.name_of(value.dtype))
        if isinstance(value, Expr):
            return self.cast(value, dtype) if dtype else value
        dtype = dtype or self.common_type([value])
        if not isinstance(value, bool | int | float):
            raise not_a_scalar(value)
        if dtype not in FLOATS and dtype != BOOL:
            if not _fits(value, dtype):
                raise Error(f"{value} does not fit {dtype}.")
            value = int(value)
        elif isinstance(value, int) and abs(value) > sys.float_info.max:
            raise Error("This number is too large for a float.")
        return Const(float(value) if dtype in FLOATS else value, dtype)

    def index(self, value: Any) -> Expr:
        expr = self.scalar(value)
        if not dtypes.is_integer(expr.dtype):
            raise Error(f"An index or an extent must be an integer, and {expr} is {expr.dtype}.")
        return self.cast(expr, INDEX)

    def truth(self, value: Any) -> Expr:
        expr = self.scalar(value)
        return expr if expr.dtype == BOOL else self.apply("not_equal", expr, 0)

    def cast(self, value: Expr, dtype: str) -> Expr:
        return cast(value, dtype) if self.folds or value.dtype == dtype else Cast(value, dtype)

    def where(self, condition: Any, then: Any, otherwise: Any) -> Expr:
        test = self.truth(condition)
        dtype = self.either_type([then, otherwise])
        sides = self.scalar(then, dtype), self.scalar(otherwise, dtype)
        return _shallow((select if self.folds else Select)(test, *sides))

    def apply(self, name: str, *values: Any) -> Expr:
        row, dtype = OPERATIONS[name], self.common_type(values)
        if len(values) != row.ufunc.nin:
            raise Error(f"{name} takes {row.ufunc.nin} operands.")
        if row.accepts == "b":
            values, dtype = tuple(map(self.truth, values)), BOOL
        elif dtype == BOOL and name in ON_BOOLS:
            name = ON_BOOLS[name]
        elif row.is_test and dtype in INTEGERS and not all(_fits(v, dtype) for v in values):
            dtype = INDEX if dtypes.itemsize(dtype) < 4 else "int64"
        elif name in ("floor", "ceil", "trunc") and dtypes.is_integer(dtype):
            return self.scalar(values[0])  # By way of a float, it would lose digits.
        elif not row.takes(dtype):
            if dtype in FLOATS:
                raise Error(f"{name} takes integers, not {dtype}.")
            dtype = INDEX if "i" in row.accepts else self.float_for(dtype)
        args = tuple(self.scalar(value, dtype) for value in values)
        return _shallow(apply(name, *args) if self.folds else Op(name, args))

    def common_type(self, values: Sequence[Any]) -> str:
        """Python numbers and indices are weak, as in NumPy 2: they take the other side's type."""
        strong, weak = set(), BOOL
        for value in values:
            if isinstance(value, Expr | np.generic):
                strong.add(value.dtype if isinstance(value, Expr) else self.scalar(value).dtype)
            elif isinstance(value, float):
                weak = "float"
            elif not isinstance(value, int):
                raise not_a_scalar(value)
            elif weak == BOOL and not isinstance(value, bool):
                weak = INDEX
        if INDEX in strong:
            strong.remove(INDEX)
            weak = INDEX if weak == BOOL else weak
        if len(strong) > 1:
            strong = {dtypes.name_of(np.result_type(*strong))}
        dtype = strong.pop() if strong else BOOL
        if weak == "float" and dtype not in FLOATS:
            return self.float_type if dtype == BOOL else "float64"
        return weak if dtype == BOOL else dtype

    def either_type(self, values: Sequence[Any]) -> str:
        """The type for a choice between values. No index wraps to suit a narrow integer."""
        dtype = self.common_type(values)
        is_narrow = dtype in INTEGERS and dtypes.itemsize(dtype) < 4
        return INDEX if is_narrow and not all(_fits(v, dtype) for v in values) else dtype

    def float_for(self, dtype: str) -> str:
        if dtype in FLOATS:
            return dtype
        if dtype in (INDEX, BOOL):
            return self.float_type
        return "float32" if dtypes.itemsize(dtype) < 4 else "float64"


def _fits(value: Any, dtype: str) -> bool:
    """Whether converting to `dtype` keeps this operand's value."""
    if isinstance(value, Const) and value.dtype == INDEX:
        value = value.value
    if isinstance(value, Expr):
        return value.dtype != INDEX or dtype in ("int32", "int64", "uint64")
    low, high = dtypes.limits(dtype)
    return bool(low <= value <= high)


def _shallow(expr: Expr) -> Expr:
    if expr.size > MAX_SIZE:
        raise Error(f"Written out, an expression has over {MAX_SIZE:,} parts. Name some of them.")
    if expr.depth > MAX_DEPTH:
        raise Error(f"An expression is nested more than {MAX_DEPTH} deep. Name some of its parts.")
    return expr


def not_a_scalar(value: Any) -> Error:
    if isinstance(value, np.ndarray):
        return Error("A kernel cannot use an array from outside. Pass it as an argument.")
    if isinstance(value, str):
        return Error('A number is needed here, not a str. To format a value, write f"{value}".')
    if hasattr(value, "shape"):
        return Error("A number is needed here, not a whole array. Index it, or use T.sum or T.max.")
    return Error(f"A number is needed here, not a {type(value).__name__}.")
