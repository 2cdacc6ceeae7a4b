"""Expressions as Python text, which the parser reads back to the same expressions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from kernel_lab.ir.dtypes import BOOL, INDEX
from kernel_lab.ir.expr import Bitcast, Bounded, Buffer, Cast, Const, Expr, Load, Op, Select, Var
from kernel_lab.ir.operations import OPERATIONS

_LEVELS = ("if", "or", "and", "not", "< <= > >= == !=", "|", "^", "&", "<< >>", "+ -", "* / // %")
_PRECEDENCE = {symbol: level for level, row in enumerate(_LEVELS) for symbol in row.split()}
_UNARY, _POWER, _ATOM = range(len(_LEVELS), len(_LEVELS) + 3)


def show(expr: Expr) -> str:
    """The text for a place that implies the type, so that a constant can go bare."""
    return _text(expr)[0]


def show_typed(expr: Expr) -> str:
    """The text for a place that implies nothing."""
    return f"T.{expr.dtype}({number(expr)})" if isinstance(expr, Const) else show(expr)


def show_tuple(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def show_element(buffer: Buffer, indices: Sequence[str]) -> str:
    flat = ".flat" if len(indices) != len(buffer.shape) else ""
    return f"{buffer.name}{flat}[{', '.join(indices) or '()'}]"


def number(constant: Const) -> str:
    value = constant.value
    if isinstance(value, float) and not math.isfinite(value):
        return {math.inf: "T.inf", -math.inf: "-T.inf"}.get(value, "T.nan")
    # The shortest digits that give this float32, and not those of the nearest float64.
    return repr(float(str(np.float32(value))) if constant.dtype == "float32" else value)


def _text(expr: Expr) -> tuple[str, int]:
    match expr:
        case Const():
            text = number(expr)
            return text, _UNARY if text.startswith("-") else _ATOM
        case Var(name):
            return name, _ATOM
        case Load(buffer, indices):
            return show_element(buffer, [show(index) for index in indices]), _ATOM
        case Bounded(value, _, extent):
            return f"T.bounded({show(value)}, {show(extent)})", _ATOM
        case Cast(value, to):
            if to == value.dtype and not isinstance(value, Const):
                return _text(value)
            return f"T.{to}({show_typed(value)})", _ATOM
        case Bitcast(value, to):
            return f'T.bitcast({show_typed(value)}, "{to}")', _ATOM
        case Select(condition, then, otherwise):
            sides = _operands((then, otherwise), (1, 0), bare=(INDEX, BOOL))
            return f"{sides[0]} if {_operands((condition,), (1,))[0]} else {sides[1]}", 0
        case Op(name, args):
            return _operation(name, args)
    raise TypeError(f"{expr!r} is not an expression")


def _operation(name: str, args: tuple[Expr, ...]) -> tuple[str, int]:
    row = OPERATIONS[name]
    symbol = row.python
    if not symbol:
        return f"T.{name}({', '.join(_operands(args, [0] * len(args)))})", _ATOM
    if len(args) == 1:
        level = _PRECEDENCE["not"] if symbol == "not" else _UNARY
        space = " " if symbol == "not" else ""
        return f"{symbol}{space}{_operands(args, [level])[0]}", level
    level = _POWER if symbol == "**" else _PRECEDENCE[symbol]
    left, right = _operands(args, [level + (row.is_test or symbol == "**"), level + 1])
    return f"{left} {symbol} {right}", level


def _operands(args: Sequence[Expr], levels: Sequence[int], bare: Sequence[str] = ()) -> list[str]:
    """A constant takes its type from the operand beside it. With only constants, one must tell."""
    texts = [_text(arg) for arg in args]
    if all(isinstance(arg, Const) for arg in args) and args[0].dtype not in bare:
        texts[0] = show_typed(args[0]), _ATOM
    pairs = zip(texts, levels, strict=True)
    return [text if level >= needed else f"({text})" for (text, level), needed in pairs]
