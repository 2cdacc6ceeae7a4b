"""Expressions and memory accesses in WGSL.

WGSL has nothing narrower than 32 bits that every adapter supports. So bools and narrow integers
take a word each in memory, and the runtime converts them on the way in and out. In global memory,
16-bit floats are packed two to a word.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from kernel_lab.codegen import reserved
from kernel_lab.codegen.library import Library
from kernel_lab.codegen.printer import Printer
from kernel_lab.codegen.registers import is_one_register, width
from kernel_lab.codegen.syntax import ATOM, SUM, TERNARY, Code, binary, call
from kernel_lab.codegen.wgsl.infinities import Infinities
from kernel_lab.codegen.wgsl.memory import MemoryUse, holds_pairs
from kernel_lab.ir import dtypes
from kernel_lab.ir.dtypes import BOOL
from kernel_lab.ir.expr import (
    FALSE,
    TRUE,
    ZERO,
    Buffer,
    Const,
    Expr,
    Load,
    Op,
    Select,
    Var,
    apply,
    cast,
    select,
    static,
)
from kernel_lab.ir.operations import OPERATIONS
from kernel_lab.ir.traversal import loads, with_operands

_TYPES = {name: name for name in ("i32", "u32", "i64", "u64", "f32", "f64")}


class Place(NamedTuple):
    """Where a buffer's elements are: in the variable called `name`, from `start` on."""

    name: str
    start: Code | None = None
    more: tuple[str, ...] = ()
    """The other parts of an array that is too large for one binding."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.more


class WgslExpressions(Printer):
    library = Library("wgsl", "wgsl", _TYPES)
    suffixes = {"i32": "", "u32": "u", "i64": "li", "u64": "lu", "f32": "f", "f64": "lf"}  # noqa: RUF012
    built_ins = {name: row.wgsl for name, row in OPERATIONS.items()}  # noqa: RUF012

    group: str
    """The name of the workgroup's number."""
    infinities: Infinities
    memory: MemoryUse
    as_integers: set[Buffer]
    """The roots whose floats are stored as their bits."""
    places: dict[Buffer, Place]
    constants: dict[Var, Expr]
    """The values of the variables of unrolled loops, and of bindings that follow from them."""

    def reserves(self, name: str) -> bool:
        return name in reserved.WGSL

    def code(self, expr: Expr) -> Code:
        code = super().code(expr := self.folded(expr))
        is_held_as_bits = isinstance(expr, Var) and self.may_be_infinite(expr)
        return from_bits(code, self.register(expr.dtype)) if is_held_as_bits else code

    def folded(self, expr: Expr) -> Expr:
        if not self.constants or self.constants.keys().isdisjoint(expr.variables):
            return expr
        if isinstance(expr, Var):
            return self.constants[expr]
        return _rebuilt(expr, *map(self.folded, expr.operands))

    # Floats that a driver must not touch

    def may_be_infinite(self, value: Expr | Buffer) -> bool:
        return self.infinities.reach(value, self.grid)

    def held(self, value: Expr, like: Expr) -> Code:
        """The value in the form that `like` has: as bits, if that may be infinite."""
        code = self.code(value)
        return as_bits(code, self.register(value.dtype)) if self.may_be_infinite(like) else code

    def literal(self, constant: Const) -> Code:
        code = super().literal(constant)
        if not self.may_be_infinite(constant):
            return code
        unsigned = f"uint{width(self.register(constant.dtype))}"
        bits = np.array(constant.value, constant.dtype).view(unsigned).item()
        return code._replace(bits=self.literal(Const(bits, unsigned)).text)

    def rounded(self, value: Expr) -> Code:
        """WGSL's `fma` may round once or twice, so the product in a sum is pinned too."""
        if isinstance(value, Op) and value.name in ("add", "subtract"):
            is_product = [isinstance(x, Op) and x.name == "multiply" for x in value.args]
            terms = zip(value.args, is_product, strict=True)
            value = Op(value.name, tuple(Op("rounded", (x,)) if pin else x for x, pin in terms))
        # No dispatch has a third dimension, and no compiler can know it.
        return call(f"rounded_{self.register(value.dtype)}", self.code(value), f"{self.group}.z")

    def _on_bits(self, expr: Op) -> Code | None:
        register = self.register(expr.args[0].dtype)
        helper = f"{expr.name}_bits_{register}"
        if helper not in self.library or not any(map(self.may_be_infinite, expr.args)):
            return None
        result = call(helper, *(as_bits(self.code(arg), register) for arg in expr.args))
        return result if expr.dtype == BOOL else from_bits(result, register)

    # Short-circuit evaluation

    def select(self, expr: Select) -> Code:
        chosen = self._choose(expr)
        is_held_as_bits = self.may_be_infinite(expr)
        return from_bits(chosen, self.register(expr.dtype)) if is_held_as_bits else chosen

    def _choose(self, expr: Select) -> Code:
        condition, then, otherwise = expr.operands
        if not _guards_a_load(expr):
            # A bare `a < b, c > d` would be read as the template `a<b, c>`.
            level = SUM if expr.dtype == BOOL else TERNARY
            sides = [self.held(side, expr).within(level) for side in (otherwise, then)]
            return call("select", *sides, self.code(condition))
        # select() evaluates both sides, and a load out of bounds may end the invocation.
        test, name = self.code(condition), self.names.local("chosen")
        if is_simple := isinstance(otherwise, Const | Var):
            self.draft.add(f"var {name} = {self.held(otherwise, expr)};")
        else:
            kind = self.register(expr.dtype)
            self.draft.add(
                f"var {name}: {_unsigned(kind) if self.may_be_infinite(expr) else kind};"
            )
        with self.braces(f"if {test}"):
            self.draft.add(f"{name} = {self.held(then, expr)};")
        if not is_simple:
            with self.braces("else"):
                self.draft.add(f"{name} = {self.held(otherwise, expr)};")
        return Code(name)

    def operation(self, expr: Op) -> Code:
        if expr.name in ("logical_and", "logical_or") and needs_statements(expr.args[1]):
            first, second = expr.args
            sides = (second, FALSE) if expr.name == "logical_and" else (TRUE, second)
            return self.select(Select(first, *sides))
        return self._on_bits(expr) or super().operation(expr)

    # Types

    def shift_count(self, count: Expr) -> Code:
        code = super().shift_count(count)
        return code if isinstance(count, Const) else call("u32", code)

    def convert(self, value: Code, source: str, to: str) -> Code:
        if source in ("i32", "u32") and to in ("i64", "u64"):
            # Widen first, so that the sign is extended as the source has it.
            value, source = call("widen" if source == "i32" else "u64", value), f"{source[0]}64"
        return value if source == to else call(to, value)

    def bitcast(self, value: Code, to: str) -> Code:
        return call(f"bitcast<{to}>", value.bits or value)

    def wrap(self, value: Code, dtype: str) -> Code:
        return call(f"wrap_to_{dtype}", value)

    def stored_type(self, buffer: Buffer) -> str:
        return "u32" if buffer.dtype == BOOL or holds_pairs(buffer) else self.register(buffer.dtype)

    def declared_type(self, buffer: Buffer) -> str:
        stored = self.stored_type(buffer)
        return _unsigned(stored) if self._holds_bits(buffer) else stored

    def _holds_bits(self, buffer: Buffer) -> bool:
        return self.memory.root(buffer) in self.as_integers and self.stored_type(buffer)[0] == "f"

    def from_memory(self, buffer: Buffer, word: Code) -> Code:
        return from_bits(word, self.stored_type(buffer)) if self._holds_bits(buffer) else word

    def to_memory(self, buffer: Buffer, value: Code) -> Code:
        return as_bits(value, self.stored_type(buffer)) if self._holds_bits(buffer) else value

    # Memory

    def is_atomic(self, buffer: Buffer) -> bool:
        return self.memory.root(buffer) in self.memory.atomic

    def position(self, buffer: Buffer, offset: Expr) -> Code:
        start = self.places[buffer].start
        if start is None:
            return self.code(offset)
        return start if offset is ZERO else _sum(start, self.code(offset))

    def element(self, buffer: Buffer, offset: Expr) -> Code:
        if is_one_register(buffer):
            return Code(self.places[buffer].name)
        offset = self.folded(offset)
        position = self.position(buffer, offset)
        if isinstance(offset, Const) and not 0 <= offset.value < _most_elements(buffer):
            # The access is guarded, but WGSL rejects a constant index out of bounds anywhere.
            name = self.names.local("beyond")
            self.draft.add(f"var {name} = {position};", name)
            position = Code(name)
        elif isinstance(offset, Const) and not self.places[buffer].start:
            return Code(f"{self.places[buffer].name}[{offset}]")
        if self.module.index != "int32":
            position = call("i32", position)
        return Code(f"{self.places[buffer].name}[{position}]")

    def read(self, buffer: Buffer, offset: Expr) -> Code:
        """A word, in the buffer's stored type."""
        element = self.fetch(buffer, offset)
        word = call("atomicLoad", f"&{element}") if self.is_atomic(buffer) else element
        return self.from_memory(buffer, word)

    def write(self, buffer: Buffer, offset: Expr, value: Code) -> None:
        word = self.to_memory(buffer, value)
        if self.is_atomic(buffer):
            self.draft.add(f"atomicStore(&{self.element(buffer, offset)}, {word});")
        else:
            self.assign(buffer, offset, word)

    def fetch(self, buffer: Buffer, offset: Expr) -> Code:
        """An element of the binding. Of an array in parts, each is read, and one is chosen."""
        if not self.places[buffer].more:
            return self.element(buffer, offset)
        (_, value), *others = self._in_parts(buffer, offset)
        for is_there, element in others:
            value = call("select", value, element, is_there)
        return value

    def assign(self, buffer: Buffer, offset: Expr, value: Code) -> None:
        if not self.places[buffer].more:
            self.draft.add(f"{self.element(buffer, offset)} = {value};")
            return
        for is_there, element in self._in_parts(buffer, offset):
            self.draft.add(f"if {is_there} {{ {element} = {value}; }}")

    def _in_parts(self, buffer: Buffer, offset: Expr) -> Iterator[tuple[str, Code]]:
        """For each part of a large array: whether it has the element, and the access there."""
        size = max(dtypes.stored_size(buffer.dtype, self.target), 4) * self.memory.lanes(buffer)
        at = call("u32", self.code(offset))
        count = self.target.max_binding_bytes // size
        for n, name in enumerate(self.places[buffer].names):
            element = Code(f"{name}[min({at} % {count}u, arrayLength(&{name}) - 1u)]")
            yield f"{at} / {count}u == {n}u", element

    def write_half(self, buffer: Buffer, offset: Expr, value: Code) -> None:
        """Two atomics change one half of a word, whatever happens to the other meanwhile."""
        word = self.temporary("word", Code(f"&{self.element(buffer, offset // 2)}"))
        shift = self.temporary("shift", self._shift_of_half(offset))
        bits = self.temporary("bits", call(f"to_{buffer.dtype}", value))
        self.draft.add(f"atomicAnd({word}, ~(0xffffu << {shift}));")
        self.draft.add(f"atomicOr({word}, {bits} << {shift});")

    def _shift_of_half(self, offset: Expr) -> Code:
        return self.code(cast(offset % 2 * 16, "uint32"))

    def load(self, expr: Load) -> Code:
        buffer, offset = expr.buffer, offset_of(expr.buffer, expr.indices)
        if holds_pairs(buffer):
            word = self.read(buffer, offset // 2)
            return call(f"from_{buffer.dtype}", binary(word, ">>", self._shift_of_half(offset)))
        stored = self.read(buffer, offset)
        return binary(stored, "!=", Code("0u")) if expr.dtype == BOOL else stored


def _unsigned(register: str) -> str:
    return f"u{width(register)}"


def as_bits(value: Code, register: str) -> Code:
    """A float as an unsigned integer. One that is held so never becomes a float on the way."""
    return Code(value.bits) if value.bits else call(f"bitcast<{_unsigned(register)}>", value)


def from_bits(bits: Code, register: str) -> Code:
    return call(f"bitcast<{register}>", bits)._replace(bits=bits.within(ATOM))


# The copies of an unrolled loop ask for the same few offsets again and again.
offset_of = lru_cache(maxsize=1024)(Buffer.offset)


@lru_cache(maxsize=4096)
def _rebuilt(expr: Expr, *operands: Expr) -> Expr:
    if isinstance(expr, Select):
        return select(*operands)
    return apply(expr.name, *operands) if isinstance(expr, Op) else with_operands(expr, operands)


def needs_statements(expr: Expr) -> bool:
    """Whether an `if` must be printed ahead of the statement that the expression is in."""
    if expr.is_pure:
        return False
    return _guards_a_load(expr) or any(map(needs_statements, expr.operands))


def _guards_a_load(expr: Expr) -> bool:
    if not isinstance(expr, Select):
        return False
    reads = (*loads(expr.then), *loads(expr.otherwise))
    return any(load.buffer.space != "local" or load.variables for load in reads)


@lru_cache(maxsize=256)
def _most_elements(buffer: Buffer) -> float:
    return static(buffer.length) or math.inf


def _sum(start: Code, offset: Code) -> Code:
    if offset.operator in ("+", "-"):
        return Code(f"{start} + {offset}", offset.level, "+")
    return binary(start, "+", offset)
