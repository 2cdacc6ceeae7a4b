"""Operators and calls, which CUDA C++ and WGSL write alike.

WGSL demands parentheses wherever shifts, bitwise operators, `&&` and `||` mix. A careful person
writes them in C++ too, so one set of rules serves both.
"""

from __future__ import annotations

from typing import NamedTuple

TERNARY, LOGIC, BITS, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(8)

# For each operator: how tightly it binds, and how tightly its left and right operands must.
_BINARY = {
    **dict.fromkeys(("&&", "||"), (LOGIC, COMPARISON, COMPARISON)),
    **dict.fromkeys(("&", "|", "^", "<<", ">>"), (BITS, UNARY, UNARY)),
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), (COMPARISON, SUM, SUM)),
    **dict.fromkeys(("+", "-"), (SUM, SUM, PRODUCT)),
    **dict.fromkeys(("*", "/", "%"), (PRODUCT, PRODUCT, UNARY)),
}
_CHAINS = ("&&", "||", "&", "|", "^")


class Code(NamedTuple):
    text: str
    level: int = ATOM
    operator: str = ""
    bits: str = ""
    """If this float is held as an unsigned integer, the text of that integer."""

    def __str__(self) -> str:
        return self.text

    def within(self, level: int) -> str:
        """The text for a place that binds as tightly as `level`."""
        return self.text if self.level >= level else f"({self.text})"


def call(function: str, *args: Code | str) -> Code:
    return Code(f"{function}({', '.join(map(str, args))})")


def unary(operator: str, operand: Code) -> Code:
    return Code(f"{operator}{operand.within(ATOM)}", UNARY)


def binary(left: Code, operator: str, right: Code) -> Code:
    level, *needed = _BINARY[operator]
    first, second = (
        side.text if operator in _CHAINS and side.operator == operator else side.within(least)
        for side, least in zip((left, right), needed, strict=True)
    )
    return Code(f"{first} {operator} {second}", level, operator)
