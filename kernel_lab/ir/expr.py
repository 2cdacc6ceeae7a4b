"""Expressions, shared by both IRs.

    Expr = Const | Var | Op | Select | Cast | Bitcast | Load

They are interned: equal expressions are one object.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable
from dataclasses import field
from functools import lru_cache, partial, reduce
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from kernel_lab.ir import dtypes
from kernel_lab.ir.dtypes import BOOL, INDEX, Number
from kernel_lab.ir.interning import interned
from kernel_lab.ir.operations import ON_BOOLS, OPERATIONS

if TYPE_CHECKING:
    from kernel_lab.ir.domain import Domain

RECENT_OPERATIONS = 8192
"""The results of `apply` that are cached, since passes build the same indices again and again."""


def _binary(name: str, is_reflected: bool = False) -> Callable[[Expr, Operand], Expr]:
    """The method for one of Python's operators. A number takes the type of the expression."""

    def method(self: Expr, other: Operand) -> Expr:
        other = as_expr(other, self.dtype)
        return _apply(name, other, self) if is_reflected else _apply(name, self, other)

    return method


class Expr:
    """A scalar value. Arithmetic on expressions builds new ones, and folds what is constant."""

    dtype: str
    operands: tuple[Expr, ...]
    variables: frozenset[Var]
    size: int
    """The number of nodes, were it written out."""
    depth: int
    is_pure: bool
    """Whether it reads neither memory nor a mutable local, and so means the same anywhere."""
    digest: int
    """A hash that is the same on every run, by which terms are put in order."""

    def _derive(self, dtype: str, label: object, operands: tuple[Expr, ...] = ()) -> None:
        variables: frozenset[Var] = frozenset()
        size, depth, is_pure, digest = 1, 0, True, zlib.crc32(str(label).encode())
        for operand in operands:
            variables |= operand.variables
            size += operand.size
            depth = max(depth, operand.depth + 1)
            is_pure &= operand.is_pure
            digest = hash((digest, operand.digest))
        vars(self).update(dtype=dtype, operands=operands, variables=variables, size=size)
        vars(self).update(depth=depth, is_pure=is_pure, digest=digest)

    def __str__(self) -> str:
        from kernel_lab.ir.expr_printer import show

        return show(self)

    def __neg__(self) -> Expr:
        return apply("negative", self)

    __add__ = _binary("add")
    __radd__ = _binary("add", is_reflected=True)
    __sub__ = _binary("subtract")
    __rsub__ = _binary("subtract", is_reflected=True)
    __mul__ = _binary("multiply")
    __rmul__ = _binary("multiply", is_reflected=True)
    __floordiv__ = _binary("floor_divide")
    __mod__ = _binary("remainder")
    __xor__ = _binary("bitwise_xor")
    __lt__ = _binary("less")
    __le__ = _binary("less_equal")
    __gt__ = _binary("greater")
    __ge__ = _binary("greater_equal")


Operand = Expr | Number


@interned
class Const(Expr):
    value: Any
    dtype: str = INDEX

    def __post_init__(self) -> None:
        if self.dtype != INDEX or type(self.value) is not int:
            vars(self)["value"] = dtypes.convert(self.value, self.dtype).item()
        self._derive(dtypes.computed_as(self.dtype), self.value)

    @staticmethod
    def _key(value: Any, dtype: str = INDEX) -> tuple[str, str]:
        """A constant is interned by its text, so 0.0 differs from -0.0, and NaN equals itself."""
        return repr(value), dtype


@interned
class Var(Expr):
    name: str
    dtype: str = INDEX
    mutable: bool = False

    def __post_init__(self) -> None:
        self._derive(self.dtype, self.name)
        vars(self).update(variables=frozenset([self]), is_pure=not self.mutable)


@interned
class Op(Expr):
    """A row of the table of operations, applied to operands of one type."""

    name: str
    args: tuple[Expr, ...]

    def __post_init__(self) -> None:
        dtype = BOOL if OPERATIONS[self.name].is_test else self.args[0].dtype
        self._derive(dtype, self.name, self.args)


@interned
class Select(Expr):
    """`then if condition else otherwise`. Only the chosen side is evaluated, so it guards loads."""

    condition: Expr
    then: Expr
    otherwise: Expr

    def __post_init__(self) -> None:
        self._derive(self.then.dtype, "select", (self.condition, self.then, self.otherwise))


@interned
class Cast(Expr):
    value: Expr
    to: str

    def __post_init__(self) -> None:
        self._derive(dtypes.computed_as(self.to), self.to, (self.value,))


@interned
class Bounded(Cast):
    """An index into a slice. To all but the checker, it is a cast that changes nothing."""

    extent: Expr

    def __post_init__(self) -> None:
        self._derive(INDEX, "bounded", (self.value, self.extent))


@interned
class Bitcast(Expr):
    value: Expr
    to: str

    def __post_init__(self) -> None:
        self._derive(self.to, f"bits {self.to}", (self.value,))


class Padding(NamedTuple):
    """A shared tile leaves `by` elements unused after `every` so many, to spread over the banks."""

    every: int
    by: int


class Swizzle(NamedTuple):
    """A shared tile permutes its `run`s of elements among so many `ways`, by exclusive or.

    The permutation changes after `every` so many elements, so that a column lies in many banks.
    """

    run: int
    ways: int
    every: int

    def __call__(self, offset: Any) -> Any:
        """Where an element lies, and also which element lies there."""
        run, ways, every = self
        moved = (offset // run % ways) ^ (offset // every % ways)
        return offset // (run * ways) * (run * ways) + moved * run + offset % run


Space = Literal["global", "shared", "fragment", "local"]


@interned
class Buffer:
    """A row-major array. One index into a buffer of several axes is an offset: `x.flat[i]`."""

    name: str
    dtype: str
    shape: tuple[Expr, ...]
    space: Space = "global"
    padding: Padding | None = None
    layout: Domain | None = None
    """For a fragment, which thread holds which element. See `layout.py`."""
    swizzle: Swizzle | None = None
    itemsize: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        vars(self)["itemsize"] = dtypes.itemsize(self.dtype)

    @property
    def length(self) -> Expr:
        """The elements that it takes up, padding included."""
        return self._padded(product(self.shape))

    def offset(self, indices: tuple[Expr, ...]) -> Expr:
        if len(indices) == 1:
            return indices[0]
        return self.placed(linearize(indices, self.shape))  # type: ignore[no-any-return]

    def placed(self, position: Any) -> Any:
        """The offset of the element at a position in row-major order."""
        return self.swizzle(position) if self.swizzle else self._padded(position)

    def unplaced(self, offset: Any) -> Any:
        """The inverse of `placed`."""
        if self.padding:
            return offset - offset // sum(self.padding) * self.padding.by
        return self.placed(offset)

    def _padded(self, offset: Expr) -> Expr:
        return offset + offset // self.padding.every * self.padding.by if self.padding else offset


@interned
class Load(Expr):
    buffer: Buffer
    indices: tuple[Expr, ...]

    def __post_init__(self) -> None:
        self._derive(dtypes.computed_as(self.buffer.dtype), self.buffer.name, self.indices)
        vars(self)["is_pure"] = False


ZERO, ONE = Const(0), Const(1)
TRUE, FALSE = Const(True, BOOL), Const(False, BOOL)
THREAD = Var("T.thread_id()")


def as_expr(value: Operand, dtype: str = INDEX) -> Expr:
    if isinstance(value, Expr):
        return value
    return (_whole_number if type(value) is int else Const)(value, dtypes.computed_as(dtype))


_whole_number = lru_cache(maxsize=RECENT_OPERATIONS)(Const)
"""Floats are not cached by value, because 0.0 equals -0.0."""


def static(expr: Expr) -> int | None:
    """The value of an extent, if it is known when compiling."""
    return int(expr.value) if isinstance(expr, Const) else None


def apply(name: str, *operands: Operand) -> Expr:
    """An operation, less whatever folds away without changing a bit of the result."""
    typed = [x for x in operands if isinstance(x, Expr)]
    dtype = typed[0].dtype if typed else INDEX
    return _apply(
        name, *typed if len(typed) == len(operands) else [as_expr(x, dtype) for x in operands]
    )


@lru_cache(maxsize=RECENT_OPERATIONS)
def _apply(name: str, *args: Expr) -> Expr:
    if args[0].dtype == BOOL:
        name = ON_BOOLS.get(name, name)
    constants = [x for x in args if isinstance(x, Const)]
    if len(constants) == len(args):
        return _fold(name, *constants)
    if constants and (folded := _fold_one(name, args[0], args[1], constants[0])) is not None:
        return folded
    return Op(name, args)


def _fold(name: str, *constants: Const) -> Const:
    row, dtype = OPERATIONS[name], constants[0].dtype
    with np.errstate(all="ignore"):
        result = row.evaluate(*(dtypes.NUMPY[dtype].type(x.value) for x in constants))
    return Const(result.item(), BOOL if row.is_test else dtype)


def _fold_one(name: str, left: Expr, right: Expr, constant: Const) -> Expr | None:
    """What an operation comes to when one operand is a constant that decides it."""
    other = right if constant is left else left
    is_integer = dtypes.is_integer(constant.dtype)
    match name, constant.value:
        case "add", 0 if is_integer or np.signbit(constant.value):
            return other
        case "subtract", 0 if is_integer and constant is right:
            return other
        case ("multiply", 1) | ("logical_and", True) | ("logical_or", False):
            return other
        case "multiply", 0 if is_integer:
            return constant
        case ("logical_and", False) | ("logical_or", True):
            return constant
        case "floor_divide", 1 if is_integer and constant is right:
            return left
        case "remainder", 1 if is_integer and constant is right:
            return Const(0, left.dtype)
    return None


def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    if isinstance(condition, Const):
        return then if condition.value else otherwise
    return then if then is otherwise else Select(condition, then, otherwise)


def cast(value: Expr, dtype: str) -> Expr:
    if value.dtype == dtype:
        return value
    return Const(value.value, dtype) if isinstance(value, Const) else Cast(value, dtype)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(partial(apply, "logical_and"), conditions, as_expr(TRUE))


def conjuncts(condition: Expr) -> list[Expr]:
    """The inverse of `all_of`."""
    if isinstance(condition, Op) and condition.name == "logical_and":
        return [part for arg in condition.args for part in conjuncts(arg)]
    return [] if condition is TRUE else [condition]


def product(extents: Iterable[Expr]) -> Expr:
    return reduce(partial(apply, "multiply"), extents, as_expr(ONE))


def ceildiv(a: Operand, b: Operand) -> Expr:
    return (as_expr(a) + (as_expr(b) - 1)) // b


def linearize(indices: Iterable[Expr], extents: Iterable[Expr]) -> Expr:
    offset: Expr = ZERO
    for index, extent in zip(indices, extents, strict=True):
        offset = offset * extent + index
    return offset


def delinearize(offset: Expr, extents: tuple[Expr, ...]) -> tuple[Expr, ...]:
    quotients = [offset // product(extents[axis + 1 :]) for axis in range(len(extents))]
    return (*quotients[:1], *(q % n for q, n in zip(quotients[1:], extents[1:], strict=True)))
