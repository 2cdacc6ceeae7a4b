"""Expressions as device code: all that the two languages share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from kernel_lab.analysis.ranges import Scope
from kernel_lab.codegen.draft import Draft
from kernel_lab.codegen.facts import Facts
from kernel_lab.codegen.identifiers import Identifiers
from kernel_lab.codegen.library import Library
from kernel_lab.codegen.registers import NARROW, register, width
from kernel_lab.codegen.syntax import ATOM, SUM, UNARY, Code, binary, call, unary
from kernel_lab.errors import Error
from kernel_lab.ir import dtypes
from kernel_lab.ir.dtypes import BOOL, FLOATS, HALVES, INDEX
from kernel_lab.ir.evaluate import evaluate
from kernel_lab.ir.expr import THREAD, Bitcast, Cast, Const, Expr, Load, Op, Select, Var
from kernel_lab.ir.expr_printer import number
from kernel_lab.ir.kernel import Module

# On narrow integers, which are computed in 32 bits, the results of these must be wrapped.
_OVERFLOWING = (
    *("add", "subtract", "multiply", "negative", "absolute"),
    *("floor_divide", "power", "invert", "left_shift"),
)
# An index never overflows, so it needs no helper for these.
_PLAIN_ON_INDICES = ("add", "subtract", "multiply", "negative")
_LARGEST_FLOAT32 = float.fromhex("0x1.fffffep127")


class ExpressionPrinter(ABC):
    library: ClassVar[Library]
    suffixes: ClassVar[Mapping[str, str]]
    """What follows the digits of a literal, for each register type."""
    built_ins: ClassVar[Mapping[str, str]]
    """The language's own operator or function, for each operation."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.names = Identifiers(module, lambda name: self.reserves(name) or name in self.library)
        self.thread = self.names.fresh("thread")
        self.facts = Facts(lambda: Scope.of(module))
        self.draft = Draft()
        self.host_variables: dict[str, Var] = {}
        """The variables that the current kernel mentions, by their emitted names."""

    @abstractmethod
    def reserves(self, name: str) -> bool: ...

    @abstractmethod
    def rounded(self, value: Expr) -> Code:
        """The value, in a form that the compiler cannot merge with the operations that use it."""

    @abstractmethod
    def select(self, expr: Select) -> Code: ...

    @abstractmethod
    def load(self, expr: Load) -> Code: ...

    @abstractmethod
    def convert(self, value: Code, source: str, to: str) -> Code:
        """A number of one register type, or a bool, as a number of another."""

    @abstractmethod
    def bitcast(self, value: Code, to: str) -> Code: ...

    @abstractmethod
    def wrap(self, value: Code, dtype: str) -> Code:
        """A 32-bit integer, wrapped into the range of a narrow one."""

    def shift_count(self, count: Expr) -> Code:
        return Code(str(count.value)) if isinstance(count, Const) else self.code(count)

    def register(self, dtype: str) -> str:
        return register(dtype, self.module.index)

    def refusal(self, cause: str) -> Error:
        return Error(cause, self.draft.node.origin if self.draft.node else None)

    def code(self, expr: Expr) -> Code:
        match expr:
            case Var(name):
                if expr is THREAD:
                    return Code(self.thread)
                if not self.names.is_declared(name):
                    self.host_variables[self.names.of(name)] = expr
                return Code(self.names.of(name))
            case Const():
                return self.literal(expr)
            case Load():
                return self.load(expr)
            case _ if expr.is_pure and not expr.variables:
                # WGSL would evaluate it too, and reject one that overflows.
                return self.literal(Const(evaluate(expr, {}).item(), expr.dtype))
            case Op("rounded", (value,)):
                return self.rounded(value)
            case Op("approximate", (value,)):
                return self.approximate(value)
            case Op():
                return self.operation(expr)
            case Select():
                return self.select(expr)
            case Cast(value, to):
                return self.cast(value, to)
            case Bitcast(value, to):
                return self.bitcast(self.code(value), self.register(to))
        raise TypeError(f"{expr!r} is not an expression")

    def approximate(self, value: Expr) -> Code:
        if isinstance(value, Op):
            helper = f"approximate_{value.name}_{self.register(value.dtype)}"
            if helper in self.library:
                return call(helper, *map(self.code, value.args))
        return self.code(value)

    def literal(self, constant: Const) -> Code:
        value, held = constant.value, self.register(constant.dtype)
        if held == BOOL:
            return Code("true" if value else "false")
        if constant.dtype in FLOATS and not math.isfinite(value):
            special = call(f"{'nan' if math.isnan(value) else 'infinity'}_{held}")
            return unary("-", special) if value < 0 else special
        if constant.dtype == INDEX and not -(2**31) <= value < 2**31:
            value = self._wide_index(value)
        suffix = self.suffixes[held]
        if held[0] == "i" and value == -(2 ** (width(held) - 1)):
            # A literal has no sign, and this one's magnitude does not fit its type.
            return Code(f"{value + 1}{suffix} - 1{suffix}", SUM)
        digits = number(constant) if constant.dtype in FLOATS else str(value)
        if held == "f32" and abs(float(digits)) > _LARGEST_FLOAT32:
            digits = repr(value)  # WGSL rejects the shorter decimal, which is out of range.
        if held[0] == "u" and value > 0xFFFF:
            digits = hex(value)
        return Code(digits + suffix, UNARY if digits.startswith("-") else ATOM)

    def _wide_index(self, value: int) -> int:
        low, high = map(int, dtypes.limits(self.module.index))
        if not low <= value <= high and value not in dtypes.limits(INDEX):
            raise self.refusal(
                f"{value:,} does not fit in an index of type {self.module.index}. "
                "Convert the other operand with T.int64(...)."
            )
        # The identity of a maximum or a minimum stands for the end of the range.
        return min(max(value, low), high)

    def cast(self, value: Expr, to: str) -> Code:
        code, source = self.code(value), self.register(value.dtype)
        if to == value.dtype:
            return code
        if to == BOOL:
            return self.code(Op("not_equal", (value, Const(0, value.dtype))))
        if to == "float16" and source == "f64":
            # By way of float32, it would be rounded twice.
            return call("round_to_float16_f64", code)
        if source != self.register(to):
            code = self.convert(code, source, self.register(to))
        if to in HALVES:
            return call(f"round_to_{to}", code)
        return self.wrap(code, to) if to in NARROW and value.dtype != BOOL else code

    def operation(self, expr: Op) -> Code:
        code = self._shortcut(expr) or self._general(expr)
        overflows = expr.dtype in NARROW and expr.name in _OVERFLOWING
        return self.wrap(code, expr.dtype) if overflows else code

    def _shortcut(self, expr: Op) -> Code | None:
        """A plain operator, where what is known of the operands makes it agree with NumPy."""
        left, right, held = expr.args[0], expr.args[-1], self.register(expr.dtype)
        if expr.name == "divide" and isinstance(right, Const) and right.value != 0:
            return binary(self.code(left), "/", self.code(right))
        if not dtypes.is_integer(expr.dtype):
            return None
        constant = right.value if isinstance(right, Const) else -1
        match expr.name:
            case "floor_divide" | "remainder" if self._plain_division_floors(left, right):
                return self.divide(self.code(left), "%" if expr.name == "remainder" else "/", right)
            case "left_shift" | "right_shift" if constant == 0:
                return self.code(left)
            case "left_shift" | "right_shift":
                is_defined = expr.name == "right_shift" or held[0] == "u" or expr.dtype == INDEX
                is_known = 0 <= constant < width(held) and is_defined
                if is_known or (expr.dtype == INDEX and not isinstance(right, Const)):
                    operator = self.built_ins[expr.name]
                    return binary(self.code(left), operator, self.shift_count(right))
            case "absolute" if held[0] == "u":
                return self.code(left)
        return None

    def divide(self, left: Code, operator: str, right: Expr) -> Code:
        """`/` or `%`. By a power of two it is a shift or a mask, which floors whatever the sign."""
        if power := _power_of_two(right):
            if operator == "%":
                return binary(left, "&", self.code(Const(power - 1, right.dtype)))
            return binary(left, ">>", Code(str(power.bit_length() - 1))) if power > 1 else left
        return binary(left, operator, self.code(right))

    def _plain_division_floors(self, left: Expr, right: Expr) -> bool:
        if _power_of_two(right):
            return True
        if isinstance(right, Const) and right.value <= 0:
            return False
        if left.dtype == INDEX:
            return self.facts.never_negative(right) and self.facts.never_negative(left)
        return left.dtype.startswith("uint") and isinstance(right, Const)

    def _general(self, expr: Op) -> Code:
        dtype, args = expr.args[0].dtype, [self.code(arg) for arg in expr.args]
        helper = f"{expr.name}_{self.register(dtype)}"
        if helper in self.library and not (dtype == INDEX and expr.name in _PLAIN_ON_INDICES):
            return call(helper, *args)
        spelling = self.built_ins[expr.name]
        if spelling.isidentifier():
            return call(spelling, *args)
        return unary(spelling, *args) if len(args) == 1 else binary(args[0], spelling, args[1])


def _power_of_two(expr: Expr) -> int | None:
    if isinstance(expr, Const) and expr.value > 0 and expr.value.bit_count() == 1:
        return int(expr.value)
    return None
