"""C++ for the host, where indices have 64 bits and nvcc includes the C library's headers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from kernel_lab.codegen.cuda.printer import CudaPrinter
from kernel_lab.codegen.draft import INDENT
from kernel_lab.codegen.library import Library
from kernel_lab.codegen.syntax import ATOM, UNARY, Code, call
from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import INDEX, INTEGERS
from kernel_lab.ir.expr import Const, Expr, Op, Select
from kernel_lab.target import Target

WIDTH = 100
HOST_LIBRARY = Library("cuda", "h", {})

# Capitals may be a macro. A numbered name is let through, so that numbering one makes it safe.
_IN_HEADERS = re.compile(
    r"(?!.*_\d+$)[A-Z][A-Z0-9_]{2,}|M_PI_[24]|M_SQRT1_2|std(in|out|err)?|\w*int\w*_t|math_err\w+g"
)


class WithHeaders(CudaPrinter):
    """The same kernels, with names that stay clear of the headers' too."""

    def reserves(self, name: str) -> bool:
        return super().reserves(name) or bool(_IN_HEADERS.fullmatch(name))


class HostPrinter(WithHeaders):
    unroll_hint = ""

    def __init__(self, module: k.Module, target: Target) -> None:
        super().__init__(replace(module, index="int64"), target)

    def reserves(self, name: str) -> bool:
        return super().reserves(name) or name in HOST_LIBRARY or name == "stream"

    def type(self, dtype: str) -> str:
        return "int64_t" if dtype == INDEX else super().type(dtype)

    def public_type(self, dtype: str) -> str:
        """What a CUDA project calls it."""
        halves = {"float16": "__half", "bfloat16": "__nv_bfloat16"}
        return f"{dtype}_t" if dtype in INTEGERS else halves.get(dtype) or self.type(dtype)

    def literal(self, constant: Const) -> Code:
        if constant.dtype == INDEX and abs(constant.value) < 2**31:
            return Code(str(constant.value), UNARY if constant.value < 0 else ATOM)
        return super().literal(constant)

    def cast(self, value: Expr, to: str) -> Code:
        if to == "float16":  # A device converts with an instruction that the host lacks.
            return call("nearest_float16", self.code(value))
        return super().cast(value, to)

    def rounded(self, value: Expr) -> Code:
        """The intrinsics are the device's. Every kernel gets the host's one result anyway."""
        return self.code(value)

    def select(self, expr: Select) -> Code:
        """A choice between two literals would be an int."""
        is_narrow = expr.dtype == INDEX and not (expr.then.variables or expr.otherwise.variables)
        return call("int64_t", super().select(expr)) if is_narrow else super().select(expr)

    def operation(self, expr: Op) -> Code:
        if expr.name in ("maximum", "minimum") and dtypes.is_integer(expr.dtype):
            # With int64_t and long long mixed, plain max would be ambiguous.
            return call(
                f"std::{expr.name[:3]}<{self.type(expr.dtype)}>", *map(self.code, expr.args)
            )
        if expr.name == "left_shift" and expr.dtype == INDEX:
            return call("left_shift_i64", *map(self.code, expr.args))
        return super().operation(expr)

    def _plain_division_floors(self, left: Expr, right: Expr) -> bool:
        """A CPU traps on a division by zero, and a GPU does not."""
        may_trap = left.dtype == INDEX and not self.facts.never_negative(right - 1)
        return not may_trap and super()._plain_division_floors(left, right)

    def add_call(self, head: str, args: Sequence[object], tail: str) -> None:
        for line in wrapped(head, args, tail, WIDTH - 3 * len(INDENT)):
            self.draft.add(line)


def wrapped(head: str, items: Sequence[object], tail: str, width: int = WIDTH) -> list[str]:
    """A list with commas: on one line if it fits, and else filling the lines below its head."""
    if len(line := head + ", ".join(map(str, items)) + tail) <= width:
        return [line]
    lines: list[str] = []
    for item in items:
        if lines and len(f"{lines[-1]} {item},") <= width:
            lines[-1] += f" {item},"
        else:
            lines.append(f"{INDENT}{item},")
    return [head, *lines[:-1], lines[-1].removesuffix(",") + tail]
